"""The ranker beside LightGBM's and XGBoost's: held-out NDCG@10 and time, at each library's defaults."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.quality.tables import Table
from benchmarks.scoring import QUERY_ROWS, ndcg
from benchmarks.speed.data import generate
from benchmarks.text import format_table

TASKS = ("ranking",)
TABLES = ("lambdarank", "mq2008", "mslr_sample", "generated")
_FOLDS = 4
_MANY_ROWS = 100_000
"""A larger table has one fold scored. A smaller one has all, in so many shuffles:"""
_SHUFFLES = 3


def generated(seed: int) -> Table:
    X, y = generate("ranking", 400_000, 60, seed)
    return Table("generated", "ranking", pd.DataFrame(X), y, qid=np.arange(len(y)) // QUERY_ROWS)


def _tallyboost(X: np.ndarray, y: np.ndarray, qid: np.ndarray, threads: int) -> Any:
    import tallyboost as tb

    return tb.TallyRanker(device="cpu", n_jobs=threads).fit(X, y, qid=qid)


def _regression(X: np.ndarray, y: np.ndarray, qid: np.ndarray, threads: int) -> Any:
    import tallyboost as tb

    return tb.TallyRegressor(device="cpu", n_jobs=threads).fit(X, y, groups=qid)


def _lightgbm(X: np.ndarray, y: np.ndarray, qid: np.ndarray, threads: int) -> Any:
    import lightgbm

    return lightgbm.LGBMRanker(n_jobs=threads, verbose=-1).fit(X, y, group=np.unique_counts(qid).counts)


def _xgboost(X: np.ndarray, y: np.ndarray, qid: np.ndarray, threads: int) -> Any:
    import xgboost

    return xgboost.XGBRanker(n_jobs=threads).fit(X, y, qid=qid)


CONTENDERS: dict[str, Callable[..., Any]] = {
    "tallyboost": _tallyboost,
    "tallyboost-regression": _regression,
    "lightgbm": _lightgbm,
    "xgboost": _xgboost,
}


def compare(tables: Sequence[Table], names: Sequence[str], threads: int, seed: int) -> str:
    rows = [["table", "contender", "NDCG@10", "seconds for a fit"]]
    for table in tables:
        for name in names:
            try:
                value, seconds = _cross_validated(CONTENDERS[name], table, threads, seed)
            except ImportError as error:
                print(f"{table.name}: {name} not run: {error}", flush=True)
                continue
            rows.append([table.name, name, f"{value:.4f}", f"{seconds:.2f}"])
            print(*rows[-1], flush=True)
    return format_table(rows)


def _cross_validated(fit: Callable[..., Any], table: Table, threads: int, seed: int) -> tuple[float, float]:
    """Return the mean over the folds, which are of whole queries, and the median time of a fit."""
    together = np.argsort(table.qid, kind="stable")  # as the other libraries need
    X, y, qid = table.X.to_numpy(np.float32)[together], table.y[together], table.qid[together]
    rng, found = np.random.default_rng(seed), []
    for _ in range(1 if len(y) > _MANY_ROWS else _SHUFFLES):
        folds = rng.permutation(qid.max() + 1)[qid] % _FOLDS
        for fold in range(1 if len(y) > _MANY_ROWS else _FOLDS):
            train, test, start = folds != fold, folds == fold, time.perf_counter()
            model = fit(X[train], y[train], qid[train], threads)
            seconds = time.perf_counter() - start
            found.append((ndcg(y[test], model.predict(X[test]), qid[test]), seconds))
    values, seconds = zip(*found, strict=True)
    return float(np.mean(values)), float(np.median(seconds))
