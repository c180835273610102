"""The estimators' `score`: scikit-learn's metrics, made to skip unknown targets."""

from typing import Any

import numpy as np
from sklearn import metrics

from tallyboost.collective import Alone
from tallyboost.data.vectors import read_target, read_weight
from tallyboost.weights import check_some_positive


def read(y: Any, weight: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    y = read_target(y, n_rows, "y", warn=False)
    y = y.astype(np.float32) if y.dtype == np.float16 else y
    if weight is None:
        return y, None
    weight = read_weight(weight, n_rows, "sample_weight")
    check_some_positive(weight, Alone())
    return y, weight.astype(np.float64, copy=False)


def r2(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> float:
    if y.shape != predicted.shape:
        raise ValueError(
            f"score compares y with the predictions, but their shapes are {y.shape} and {predicted.shape}: "
            "use a scorer of your own"
        )
    if y.dtype.kind != "f" or not np.isnan(y).any():
        return float(metrics.r2_score(y, predicted, sample_weight=weight))
    scores = [
        metrics.r2_score(
            y[known, k], predicted[known, k], sample_weight=None if weight is None else weight[known]
        )
        for k, known in enumerate(~np.isnan(y.T))
        if known.sum() > 1
    ]
    return float(np.mean(scores))


def pinball_d2(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None, levels: np.ndarray) -> float:
    pairs = zip(predicted.T, levels, strict=True)
    return float(
        np.mean([metrics.d2_pinball_score(y, p, sample_weight=weight, alpha=level) for p, level in pairs])
    )


def accuracy(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None, is_binary: bool) -> float:
    """A soft label counts as its likelier class."""
    if is_binary and y.dtype.kind == "f":
        y = np.where((y > 0) & (y < 1), np.rint(y), y)
    if y.ndim > 1 and y.shape == predicted.shape and (unknown := np.isnan(y)).any():
        y, weight = np.where(unknown, predicted, y), ~unknown.all(axis=1) * (1 if weight is None else weight)
    return float(metrics.accuracy_score(y, predicted, sample_weight=weight))
