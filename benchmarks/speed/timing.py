"""Time one workload: a warm-up each, then interleaved runs, so that drift in the machine hits all alike."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from benchmarks.scoring import loss
from benchmarks.speed import gpu
from benchmarks.speed.contenders import BINNERS, TRAINERS, Job
from benchmarks.speed.data import Rows, generate
from benchmarks.speed.targets import Measurement, Measurements
from benchmarks.speed.workloads import Workload

WARM_UP_ROWS = 200_000
WARM_UP_ROUNDS = 3

_generate = lru_cache(maxsize=1)(generate)  # successive workloads of one shape share a table


def measure(workload: Workload, *, repeats: int, threads: int, seed: int) -> Measurements:
    if workload.device == "cuda":
        try:
            gpu.name()
        except Exception as error:
            return {name: Measurement(not_run=f"no GPU: {_describe(error)}") for name in workload.contenders}

    n_rows = workload.rows + workload.eval_rows + workload.held_out_rows
    table = _generate(workload.task, n_rows, workload.columns, seed, threads, workload.outputs)
    held_out = table.take(n_rows - workload.held_out_rows, n_rows)
    warm_up = _make_job(workload.capped(WARM_UP_ROWS, WARM_UP_ROUNDS), table, threads)
    job = _make_job(workload, table, threads)

    measurements = {name: Measurement() for name in workload.contenders}
    for name in _still_running(measurements):
        with _recording_failure(name, measurements):
            _log(name, f"warm-up {_time(name, warm_up)[0]:.3f} s")
    for repeat in range(repeats):
        for name in _still_running(measurements):
            with _recording_failure(name, measurements):
                _run(name, job, held_out, measurements[name])
                _log(name, f"run {repeat + 1}/{repeats} {_progress(measurements[name])}")
    return measurements


def _make_job(workload: Workload, table: Rows, threads: int) -> Job:
    train = table.take(0, workload.rows)
    evals = [table.take(workload.rows, workload.rows + workload.eval_rows)] if workload.eval_set else []
    return Job(workload, gpu.upload(train) if workload.cupy_input else train, evals, threads)


def _run(name: str, job: Job, held_out: Rows, measurement: Measurement) -> None:
    seconds, predict = _time(name, job)
    measurement.runs.append(seconds)
    if job.workload.rounds and measurement.loss is None:
        measurement.loss = loss(job.workload.task, held_out.y, predict(held_out.X))


def _time(name: str, job: Job) -> tuple[float, Any]:
    contender = (TRAINERS if job.workload.rounds else BINNERS)[name]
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


def _still_running(measurements: Measurements) -> list[str]:
    return [name for name, measurement in measurements.items() if measurement.not_run is None]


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
