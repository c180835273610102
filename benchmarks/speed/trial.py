"""One timed run, inside a contender's process.

The table is read afresh for each, so an idle process holds none, and no run inherits a favourable address.
"""

import hashlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from benchmarks.scoring import loss
from benchmarks.speed import gpu, memory, serving
from benchmarks.speed.contenders import BINNERS, TRAINERS, VARIANTS, Job
from benchmarks.speed.data import Rows
from benchmarks.speed.measurement import Measurement
from benchmarks.speed.search import SEARCHERS
from benchmarks.speed.small import FRAME_TRAINERS
from benchmarks.speed.startup import STARTUPS, time_scikit_learn
from benchmarks.speed.turns import time_rounds
from benchmarks.speed.worker import SOURCE
from benchmarks.speed.workload import Workload

MODULES = ("tallyboost", "xgboost", "lightgbm", "catboost", "py_boost", "numpy", "numba", "cupy")


@dataclass(frozen=True)
class Trial:
    contender: str
    workload: Workload
    table: Path
    threads: int
    seed: int
    source: Path = SOURCE


def seconds(trial: Trial) -> float:
    if trial.workload.name == "startup":
        is_ours = trial.contender == "tallyboost"
        return (STARTUPS[trial.workload.case] if is_ours else time_scikit_learn)(trial.source)
    return _time(_prepare(trial)[0], trial.workload.device)[0]


def examine(trial: Trial) -> Measurement:
    """A timed run that also gives every other figure."""
    workload, found = trial.workload, Measurement()
    if workload.name == "startup":
        found.add_run(seconds(trial))
        return found
    work, held_out = _prepare(trial)
    growth = memory.resident_growth() if workload.device == "cpu" else None
    elapsed, result = _time(work, workload.device)
    found.add_run(elapsed)
    found.peak_bytes = growth and growth()
    found.loss = _held_out_loss(workload, result, held_out)
    if trial.contender.startswith("tallyboost"):
        found.fingerprint = _fingerprint(trial, result)
    if workload.model:
        found.leaves_per_tree = serving.leaves(_library(trial), _model(trial)) / workload.model.rounds
    return found


def device_bytes(trial: Trial) -> int:
    """Measure GPU memory in a separate run, because polling it slows the host."""
    return memory.device_growth(_prepare(trial)[0])


def rounds_in_turns(trial: Trial) -> dict[str, list[float] | Exception]:
    """The seconds of each round of each of the workload's contenders."""
    job = _job(trial, joblib.load(trial.table))
    fits = {name: partial(VARIANTS[name], job) for name in trial.workload.contenders}
    return time_rounds(fits, partial(_clock, trial.workload.device))


def versions() -> dict[str, str]:
    """Return the versions of the libraries that this process has imported."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in MODULES}
    return {name: text for name, text in loaded.items() if text}


def _prepare(trial: Trial) -> tuple[Callable[[], Any], Rows]:
    """Return the work to time, and the held-out rows."""
    workload, table = trial.workload, joblib.load(trial.table)
    job = _job(trial, table)
    if workload.model:
        return partial(serving.contender(trial.contender, job, _model(trial)), job), table
    routes = {"binning": BINNERS, "search": SEARCHERS, "small": FRAME_TRAINERS}.get(workload.name, TRAINERS)
    held_out = table.take(workload.rows + workload.eval_rows, len(table.y))
    return partial(routes[trial.contender], job), held_out


def _job(trial: Trial, table: Rows) -> Job:
    workload = trial.workload
    train = table.take(0, workload.rows)
    evals = [table.take(workload.rows, workload.rows + workload.eval_rows)] if workload.eval_set else []
    weight = None
    if workload.weighted:
        weight = np.random.default_rng(trial.seed).lognormal(0, 0.5, workload.rows).astype(np.float32)
    train = gpu.upload(train) if workload.cupy_input else train
    return Job(workload, train, evals, workload.threads or trial.threads, weight)


def _library(trial: Trial) -> str:
    return trial.contender.partition("-")[0]


def _model(trial: Trial) -> Any:
    """Return the model to predict with, which each library trains once for all routes and workloads."""
    settings = (_library(trial), trial.workload.model, trial.threads, trial.seed)
    path = trial.table.with_name(f"{joblib.hash(repr((settings, trial.source)))}.model")
    if not path.exists():
        joblib.dump(serving.train(*settings), path)
    return _load_once(path)


_load_once = cache(joblib.load)


def _time(work: Callable[[], Any], device: str) -> tuple[float, Any]:
    memory.release(device)
    start = _clock(device)
    result = work()
    elapsed = _clock(device) - start
    if device == "cuda":
        gpu.release_memory()  # for the next contender
    return elapsed, result


def _clock(device: str) -> float:
    if device == "cuda":
        gpu.synchronize()
    return time.perf_counter()


def _held_out_loss(workload: Workload, result: Any, held_out: Rows) -> float | None:
    """Return the test loss: for a search, of its best candidate, and for SHAP values, of their sums."""
    if workload.model:
        answers = gpu.download(result)
        return loss(workload.task, held_out.y, answers.reshape(len(answers), -1).sum(axis=1))
    if not workload.rounds:
        return None
    models = result if workload.name == "search" else [result]
    return min(loss(workload.task, held_out.y, predict(held_out.X)) for predict in models)


def _fingerprint(trial: Trial, result: Any) -> str:
    """Hash the model or its predictions. For SHAP values, whose bits are not promised, hash the model."""
    import tallyboost as tb

    match trial.workload.name:
        case "predict":
            return hashlib.sha256(gpu.download(result).tobytes()).hexdigest()
        case "explain" | "interactions":
            estimators = [_model(trial)]
        case "binning":
            estimator = tb.TallyRegressor(n_estimators=2, max_depth=8, device=trial.workload.device)
            estimators = [estimator.fit(result)]
        case "search":
            estimators = [predict.__self__ for predict in result]
        case _:
            estimators = [result.__self__]
    fingerprints = [estimator.model_.fingerprint() for estimator in estimators]
    return (
        fingerprints[0] if len(fingerprints) == 1 else hashlib.sha256(repr(fingerprints).encode()).hexdigest()
    )
