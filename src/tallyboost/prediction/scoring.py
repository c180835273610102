"""The estimators' `score`: scikit-learn's metrics, made to skip unknown targets and to span workers.

`predicted` has a row for each of the shard's, and all workers take part.
"""

from functools import partial

import numpy as np
import sklearn  # it loads `metrics` on first use, which takes a tenth of a second

from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.vectors import as_numbers, read_target, read_weight
from tallyboost.exact.column_statistics import Columns, difference
from tallyboost.exact.communicator import Shard
from tallyboost.exact.weights import Weights, check_some_positive
from tallyboost.utils.tiles import Tiling


def accuracy(info: MetaInfo, predicted: np.ndarray, shard: Shard, is_binary: bool) -> float:
    """Return the weighted share of right labels. A soft label counts as its likelier class."""
    y, weight = _read(info, shard)
    if is_binary and y.dtype.kind == "f":
        y = np.where((y > 0) & (y < 1), np.rint(y), y)
    if y.ndim > 1 and y.shape == predicted.shape and (unknown := np.isnan(y)).any():
        y, weight = np.where(unknown, predicted, y), ~unknown.all(axis=1) * (1 if weight is None else weight)
    total = len(y) if weight is None else weight.sum()
    if is_opaque(y) and is_opaque(predicted):
        y, predicted = y == predicted, np.ones(len(y), bool)
    own = sklearn.metrics.accuracy_score(y, predicted, sample_weight=weight) if total else 0.0
    shares, totals = np.array(shard.comm.all_gather((own, total))).T
    if not totals.any():
        raise ValueError("y is NaN in every row that has weight: nothing is known")
    return float(shares @ (totals / totals.sum()))


def is_opaque(labels: np.ndarray) -> bool:
    """Say whether they are objects other than text, such as dates, which scikit-learn cannot read."""
    return labels.dtype.kind == "O" and labels.size > 0 and not isinstance(labels.flat[0], str)


def explained(info: MetaInfo, predicted: np.ndarray, shard: Shard, levels: np.ndarray | None) -> float:
    """Return R², or pinball D² for the quantiles at `levels`."""
    y, weight = _read(info, shard)
    if y.shape != (predicted.shape if levels is None else predicted.shape[:1]):
        raise ValueError(
            f"score compares y with the predictions, but their shapes are {y.shape} and {predicted.shape}: "
            "use a scorer of your own"
        )
    if shard.comm.size > 1:
        return _explained_by_sums(y, predicted, Weights.of(weight, shard), levels)
    if levels is None:
        return _r2(y, predicted, weight)
    d2 = partial(sklearn.metrics.d2_pinball_score, y, sample_weight=weight)
    return float(np.mean([d2(own, alpha=level) for own, level in zip(predicted.T, levels, strict=True)]))


def _read(info: MetaInfo, shard: Shard) -> tuple[np.ndarray, np.ndarray | None]:
    y = read_target(info.y, shard.n_rows, "y", warn=False)
    y = y.astype(np.float32) if y.dtype == np.float16 else y
    if info.weight is None:
        return y, None
    weight = read_weight(info.weight, shard.n_rows, "sample_weight")
    check_some_positive(weight, shard.comm)
    return y, weight.astype(np.float64, copy=False)


def _r2(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None) -> float:
    if y.dtype.kind != "f" or not np.isnan(y).any():
        return float(sklearn.metrics.r2_score(y, predicted, sample_weight=weight))
    scores = [
        sklearn.metrics.r2_score(
            y[known, k], predicted[known, k], sample_weight=None if weight is None else weight[known]
        )
        for k, known in enumerate(~np.isnan(y.T))
        if known.sum() > 1
    ]
    return float(np.mean(scores))


def _explained_by_sums(
    y: np.ndarray, predicted: np.ndarray, weights: Weights, levels: np.ndarray | None
) -> float:
    """Compare each output's loss with the best constant's. scikit-learn would need all rows in one place."""
    y = as_numbers(y, "y")[:, None] if y.ndim == 1 else y
    predicted = predicted.reshape(len(y), -1)
    columns = Columns.of(np.broadcast_to(y, predicted.shape), weights, Tiling())

    def mean_loss(guesses: np.ndarray) -> np.ndarray:
        errors = columns.derive(difference, guesses)
        return (errors.derive(np.square) if levels is None else errors.derive(_pinball, levels)).means()

    left = mean_loss(predicted)
    whole = mean_loss(columns.means() if levels is None else columns.quantiles(levels))
    scores = 1 - np.divide(left, whole, out=np.sign(left), where=whole > 0)
    n_known = (~np.isnan(y)).sum(axis=0, dtype=np.int64)
    weights.shard.comm.all_reduce(n_known)
    return float(scores[np.resize(n_known > 1, len(scores))].mean())


def _pinball(errors: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.maximum(levels * errors, (levels - 1) * errors)
