"""Survival models beside scikit-survival's booster, by its own metrics, at each library's defaults."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks.quality.tables import Table
from benchmarks.text import format_table

TASKS = ("survival",)
TABLES = ("support", "rotterdam")
_FOLDS, _N_TIMES = 4, 50


def _tallyboost(loss: str, X: pd.DataFrame, threads: int) -> tuple[Any, pd.DataFrame]:
    import tallyboost as tb

    return tb.TallySurvival(loss=loss, device="cpu", n_jobs=threads), X


def _scikit_survival(X: pd.DataFrame, threads: int) -> tuple[Any, pd.DataFrame]:
    """It takes no categories and no missing values, so those become indicators and medians."""
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis

    numbers = pd.get_dummies(X).astype(float)
    return GradientBoostingSurvivalAnalysis(random_state=0), numbers.fillna(numbers.median())


CONTENDERS: dict[str, Callable[..., tuple[Any, pd.DataFrame]]] = {
    "tallyboost": partial(_tallyboost, "cox"),
    **{f"tallyboost-{loss}": partial(_tallyboost, loss) for loss in ("weibull", "lognormal", "loglogistic")},
    "scikit-survival": _scikit_survival,
}


def compare(tables: Sequence[Table], names: Sequence[str], threads: int, seed: int) -> str:
    rows = [["table", "contender", "concordance", "integrated Brier score", "seconds for a fit"]]
    for table in tables:
        y = np.rec.fromarrays([table.y[:, 1] > 0, table.y[:, 0]])
        folds = list(StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(y, y["f0"]))
        for name in names:
            found = [_measure(*CONTENDERS[name](table.X, threads), y, *fold) for fold in folds]
            concordance, brier, seconds = np.transpose(found)
            rows.append(
                [
                    table.name,
                    name,
                    f"{concordance.mean():.4f}",
                    f"{brier.mean():.4f}",
                    f"{np.median(seconds):.2f}",
                ]
            )
            print(*rows[-1], flush=True)
    return format_table(rows)


def _measure(model: Any, X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> list[float]:
    """The Brier score runs from the first to the ninth decile of the test rows' times."""
    from sksurv.metrics import concordance_index_censored, integrated_brier_score

    start = time.perf_counter()
    model.fit(X.iloc[train], y[train])
    seconds, X, held_out = time.perf_counter() - start, X.iloc[test], y[test]
    times = np.linspace(*np.quantile(held_out["f1"], [0.1, 0.9]), _N_TIMES)
    curves = np.array([curve(times) for curve in model.predict_survival_function(X)])
    concordance = concordance_index_censored(held_out["f0"], held_out["f1"], model.predict(X))[0]
    return [concordance, integrated_brier_score(y, held_out, curves, times), seconds]
