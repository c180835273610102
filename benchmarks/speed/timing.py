"""Time one workload: a warm-up each, then interleaved runs, so that drift in the machine hits all alike.

Memory is measured apart, in one more run, so that watching it costs no time.
"""

import gc
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from statistics import median
from typing import Any

from benchmarks.scoring import loss
from benchmarks.speed import gpu, memory, serving
from benchmarks.speed.contenders import BINNERS, TRAINERS, VARIANTS, Job
from benchmarks.speed.data import Rows, generate
from benchmarks.speed.search import SEARCHERS
from benchmarks.speed.targets import Measurement, Measurements
from benchmarks.speed.turns import time_rounds
from benchmarks.speed.workloads import Workload

WARM_UP_ROWS = 200_000
MEMORY_WARM_UP_ROWS = 2_000  # few, as a library's own allocator may keep their memory for the real fit

_generate = lru_cache(maxsize=1)(generate)  # successive workloads of one shape share a table


def measure(
    workload: Workload, *, repeats: int, threads: int, seed: int, caps: Mapping[str, int], with_memory: bool
) -> Measurements:
    """`caps` holds the most rounds that some contenders may run."""
    names = dict.fromkeys(workload.contenders + workload.variants)
    if not names:
        return {}
    if workload.device == "cuda":
        try:
            gpu.name()
        except Exception as error:
            return {name: Measurement(not_run=f"no GPU: {_describe(error)}") for name in names}

    table = _table(workload, seed, threads)
    held_out = table if workload.model else table.take(workload.rows + workload.eval_rows, len(table.X))
    warm_up = _make_job(workload.warm_up(WARM_UP_ROWS), table, threads, seed)
    job = _make_job(workload, table, threads, seed)

    measurements = {name: Measurement() for name in names}
    for name in _still_running(workload.contenders, measurements):
        measurements[name].capped_at = (
            caps[name] if caps.get(name, workload.rounds) < workload.rounds else None
        )
        with _recording_failure(name, measurements):
            _log(name, f"warm-up {_time(name, warm_up)[0]:.3f} s")
    for repeat in range(repeats):
        for name in _still_running(workload.contenders, measurements):
            with _recording_failure(name, measurements):
                _run(name, job, held_out, measurements[name])
                _log(name, f"run {repeat + 1}/{repeats} {_progress(measurements[name])}")
        if variants := _still_running(workload.variants, measurements):
            _run_in_turns(variants, job, measurements)
    if with_memory:
        for name in _still_running(workload.contenders, measurements):
            _measure_memory(name, job, measurements[name])
    return measurements


def _table(workload: Workload, seed: int, threads: int) -> Rows:
    start = workload.model.rows if workload.model else 0  # past the rows that trained it
    stop = start + workload.rows + workload.eval_rows + workload.held_out_rows
    return _generate(workload.task, stop, workload.columns, seed, threads, workload.outputs).take(start, stop)


def _measure_memory(name: str, job: Job, measurement: Measurement) -> None:
    """In a fresh process, where no other contender has left memory behind. A failure leaves the times."""
    if job.workload.device == "cuda":
        gpu.release_memory()
    workload = job.workload.capped(job.workload.rows, measurement.capped_at or job.workload.rounds)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(_peak_bytes, _contender(name, job), workload, job.threads, job.seed)
            measurement.peak_bytes = peak.result()
    except Exception as error:
        _log(name, f"memory not measured: {_describe(error)}")
    else:
        measurement.bytes_per_cell = measurement.peak_bytes / workload.cells
        _log(name, f"peak memory {measurement.peak_bytes / 2**20:,.1f} MiB")


def _peak_bytes(contender: Callable[[Job], Any], workload: Workload, threads: int, seed: int) -> int:
    table = _table(workload, seed, threads)
    contender(_make_job(workload.warm_up(MEMORY_WARM_UP_ROWS), table, threads, seed))
    growth = memory.device_growth if workload.device == "cuda" else memory.resident_growth
    return growth(partial(contender, _make_job(workload, table, threads, seed)))


def _contender(name: str, job: Job) -> Callable[[Job], Any]:
    if job.workload.model:
        return serving.contender(name, job)
    return {"binning": BINNERS, "search": SEARCHERS}.get(job.workload.name, TRAINERS)[name]


def _make_job(workload: Workload, table: Rows, threads: int, seed: int) -> Job:
    train = table.take(0, workload.rows)
    evals = [table.take(workload.rows, workload.rows + workload.eval_rows)] if workload.eval_set else []
    return Job(workload, gpu.upload(train) if workload.cupy_input else train, evals, threads, seed)


def _run(name: str, job: Job, held_out: Rows, measurement: Measurement) -> None:
    if measurement.capped_at:
        measurement.runs.append(_estimate(name, job, measurement.capped_at))
        return
    seconds, result = _time(name, job)
    measurement.runs.append(seconds)
    if measurement.loss is None:
        measurement.loss = _held_out_loss(job.workload, result, held_out)
        if job.workload.model:
            measurement.leaves_per_tree = serving.leaves_per_tree(name, job)


def _held_out_loss(workload: Workload, result: Any, held_out: Rows) -> float | None:
    """A search counts by its best candidate, and SHAP values by their sums."""
    if workload.model:
        answers = gpu.download(result)
        return loss(workload.task, held_out.y, answers.sum(axis=1) if workload.name == "explain" else answers)
    if not workload.rounds:
        return None
    models = result if workload.name == "search" else [result]
    return min(loss(workload.task, held_out.y, predict(held_out.X)) for predict in models)


def _estimate(name: str, job: Job, cap: int) -> float:
    """A whole fit's seconds, by a line through fits of 1 and `cap` rounds, so that binning counts once."""
    workload = job.workload
    one, some = (_time(name, replace(job, workload=workload.capped(workload.rows, n)))[0] for n in (1, cap))
    return some + max(some - one, 0) / (cap - 1) * (workload.rounds - cap)


def _run_in_turns(names: list[str], job: Job, measurements: Measurements) -> None:
    fits = {name: partial(VARIANTS[name], job) for name in names}
    for name, rounds in time_rounds(fits, partial(_clock, job.workload.device)).items():
        with _recording_failure(name, measurements):
            if isinstance(rounds, Exception):
                raise rounds
            measurements[name].rounds += rounds
            _log(name, f"{median(rounds) * 1e3:.2f} ms a round")


def _time(name: str, job: Job) -> tuple[float, Any]:
    contender = _contender(name, job)
    gc.collect()
    if job.workload.device == "cuda":
        gpu.release_memory()
    start = _clock(job.workload.device)
    result = contender(job)
    return _clock(job.workload.device) - start, result


def _clock(device: str) -> float:
    if device == "cuda":
        gpu.synchronize()
    return time.perf_counter()


def _still_running(names: tuple[str, ...], measurements: Measurements) -> list[str]:
    return [name for name in names if measurements[name].not_run is None]


@contextmanager
def _recording_failure(name: str, measurements: Measurements) -> Iterator[None]:
    """A contender that fails drops out with its reason, and the others go on."""
    try:
        yield
    except Exception as error:
        measurements[name] = Measurement(not_run=_describe(error))
        _log(name, f"not run: {_describe(error)}")


def _describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _progress(measurement: Measurement) -> str:
    held_out = "" if measurement.loss is None else f", held-out loss {measurement.loss:.5f}"
    return f"{measurement.runs[-1]:.3f} s{held_out}"


def _log(name: str, message: str) -> None:
    print(f"  {name}: {message}", flush=True)
