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
from benchmarks.speed import gpu, memory
from benchmarks.speed.contenders import BINNERS, TRAINERS, VARIANTS, Job
from benchmarks.speed.data import Rows, generate
from benchmarks.speed.targets import Measurement, Measurements
from benchmarks.speed.turns import time_rounds
from benchmarks.speed.workloads import Workload

WARM_UP_ROWS = 200_000
WARM_UP_ROUNDS = 3
MEMORY_WARM_UP_ROWS = 2_000  # few, as a library's own allocator may keep their memory for the real fit

_generate = lru_cache(maxsize=1)(generate)  # successive workloads of one shape share a table


def measure(
    workload: Workload, *, repeats: int, threads: int, seed: int, caps: Mapping[str, int]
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
    held_out = table.take(workload.rows + workload.eval_rows, len(table.X))
    warm_up = _make_job(workload.capped(WARM_UP_ROWS, WARM_UP_ROUNDS), table, threads)
    job = _make_job(workload, table, threads)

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
    for name in _still_running(workload.contenders, measurements):
        _measure_memory(name, workload, threads, seed, measurements[name])
    return measurements


def _table(workload: Workload, seed: int, threads: int) -> Rows:
    n_rows = workload.rows + workload.eval_rows + workload.held_out_rows
    return _generate(workload.task, n_rows, workload.columns, seed, threads, workload.outputs)


def _measure_memory(name: str, workload: Workload, threads: int, seed: int, measurement: Measurement) -> None:
    """In a fresh process, where no other contender has left memory behind. A failure leaves the times."""
    if workload.device == "cuda":
        gpu.release_memory()
    workload = workload.capped(workload.rows, measurement.capped_at or workload.rounds)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measurement.peak_bytes = process.submit(_peak_bytes, name, workload, threads, seed).result()
    except Exception as error:
        _log(name, f"memory not measured: {_describe(error)}")
    else:
        measurement.bytes_per_cell = measurement.peak_bytes / workload.cells
        _log(name, f"peak memory {measurement.peak_bytes / 2**20:,.1f} MiB")


def _peak_bytes(name: str, workload: Workload, threads: int, seed: int) -> int:
    contender, table = _contender(name, workload), _table(workload, seed, threads)
    contender(_make_job(workload.capped(MEMORY_WARM_UP_ROWS, WARM_UP_ROUNDS), table, threads))
    growth = memory.device_growth if workload.device == "cuda" else memory.resident_growth
    return growth(partial(contender, _make_job(workload, table, threads)))


def _contender(name: str, workload: Workload) -> Callable[[Job], Any]:
    return (TRAINERS if workload.rounds else BINNERS)[name]


def _make_job(workload: Workload, table: Rows, threads: int) -> Job:
    train = table.take(0, workload.rows)
    evals = [table.take(workload.rows, workload.rows + workload.eval_rows)] if workload.eval_set else []
    return Job(workload, gpu.upload(train) if workload.cupy_input else train, evals, threads)


def _run(name: str, job: Job, held_out: Rows, measurement: Measurement) -> None:
    if measurement.capped_at:
        measurement.runs.append(_estimate(name, job, measurement.capped_at))
        return
    seconds, predict = _time(name, job)
    measurement.runs.append(seconds)
    if job.workload.rounds and measurement.loss is None:
        measurement.loss = loss(job.workload.task, held_out.y, predict(held_out.X))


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
    contender = _contender(name, job.workload)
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
