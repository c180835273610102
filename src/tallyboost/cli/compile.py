"""`tallyboost compile` fills the cache of CPU kernels, with code that any CPU of the same family can run.

Numba compiles for one CPU in a process. So another process runs this module, which fits and predicts with
small tables of every kind.
"""

import argparse
import os
import subprocess
import sys
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.backends.cpu.runtime import kernel_cache
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.distribution import TallyDistributionRegressor
from tallyboost.estimators.gam import TallyGAMRegressor
from tallyboost.estimators.ranker import TallyRanker
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.estimators.survival import TallySurvival
from tallyboost.losses.ranking import RANKING_LOSSES
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.losses.survival import SURVIVAL_LOSSES
from tallyboost.params import LARGE_TABLE
from tallyboost.prediction.first_calls import COMPILATION

_SMALL: dict[str, Any] = {"n_estimators": 4, "max_depth": 3, "device": "cpu"}
_FEW, _MANY = 3, 20_000


def run_compile(arguments: argparse.Namespace) -> None:
    if not (folder := kernel_cache.writable_folder()):
        raise OSError("no folder for the cache can be written: name one in NUMBA_CACHE_DIR")
    level = kernel_cache.portable_levels()[0]
    print(f"compiling for {level} CPUs", flush=True)
    environment = os.environ | {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise RuntimeError(f"compiling failed: {reason}")
    print(f"the kernels are in {folder.parents[1] if folder.name == '__pycache__' else folder}")


def _use_every_kernel() -> None:
    random = np.random.default_rng(0)
    table = random.random((2 * LARGE_TABLE, 24))
    table[:, 0] = np.floor(table[:, 0] * 10)
    target = table[:, 1] + table[:, 2]
    for dtype in (np.float32, np.float64):
        by_row, by_column = table.astype(dtype), np.asfortranarray(table, dtype)
        for X in (by_row, by_column, by_column[:, :3], np.asfortranarray(by_row[:1000]), by_row[:, :-1]):
            _predict(TallyRegressor(**_SMALL).fit(X, target[: len(X)]), X)
    X, y = table[:1000], target[:1000]
    for loss in REGRESSION_LOSSES:
        TallyRegressor(**_SMALL, loss=loss).fit(X, y / 2, eval_set=[(X, y / 2)]).predict(X)
    sampled: dict[str, Any] = {"subsample": 0.5, "sampling_method": "gradient_based", "colsample_bytree": 0.5}
    metrics = ["rmse", "mse", "mae", "r2"]
    TallyRegressor(**_SMALL, **sampled, eval_metric=metrics).fit(X, y, eval_set=[(X, y)])
    for labels, metrics in ((y > 1, ["auc"]), ((y * 6).astype(int), []), (X[:, 1:4] > 0.5, [])):
        classifier = TallyClassifier(**_SMALL, eval_metric=["logloss", "accuracy", *metrics])
        _predict(classifier.fit(X, labels, eval_set=[(X, labels)]), table)
        TallyClassifier(effort="fast", device="cpu").fit(X, labels).predict_proba(X)
    _predict(TallyRegressor(effort="fast", device="cpu").fit(X, y), table)
    TallyDistributionRegressor(**_SMALL).fit(X, y, eval_set=[(X, y)]).predict(X)
    for loss in RANKING_LOSSES:
        TallyRanker(**_SMALL, loss=loss).fit(X, y, qid=X[:, 0], position=X[:, 0])
    bounds = np.column_stack([y, y])
    for loss in SURVIVAL_LOSSES:
        TallySurvival(**_SMALL, loss=loss).fit(X, bounds, eval_set=[(X, bounds)])
    words = sparse.csr_array((target, (np.arange(len(target)), np.arange(len(target)) % 200)))
    for max_bin in (2, 255):  # histograms, and sorted entries
        TallyRegressor(**_SMALL, max_bin=max_bin).fit(words, target).predict(words)
    TallyGAMRegressor(n_estimators=200, interactions=1, device="cpu").fit(X[:, :4], y)


def _predict(model: Any, X: np.ndarray) -> None:
    for rows in (X[:1], X[:_FEW], X[:100], X[:_MANY], X):
        getattr(model, "predict_proba", model.predict)(rows)
    model.apply(X[:_FEW]), model.apply(X[:_MANY]), model.shap_values(X[:_FEW]), model.shap_values(X[:100])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    COMPILATION.is_awaited = True
    _use_every_kernel()
