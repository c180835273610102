"""The columns to predict: how they are read, and the task that they imply."""

from collections.abc import Sequence

import numpy as np

from tallyboost.cli.cells import Cells
from tallyboost.losses.choice import REGRESSION_LOSSES
from tallyboost.model.schema import Kind


def guess_kind(targets: Sequence[Cells], task: str | None) -> Kind:
    if task == "regression" or len(targets) > 1:
        return "number"
    (target,) = targets
    if task == "classification":
        return target.kind_of_labels()
    kind = target.guess_kind("pass --task classification")
    if kind == "time":
        raise target.refusal(0, "numbers or labels. To take dates as labels, pass --task classification")
    return kind


def read(targets: Sequence[Cells], kind: Kind) -> np.ndarray:
    """Return `(rows,)` for one target, and else `(rows, targets)` with NaN for what is not known."""
    if len(targets) == 1:
        return _read_only_target(targets[0], kind)
    y = np.column_stack([target.read(kind).astype(np.float64) for target in targets])
    _refuse_first(targets, np.isinf(y), "a finite number, or nothing")
    return y


def _read_only_target(target: Cells, kind: Kind) -> np.ndarray:
    y = target.read(kind)
    unusable = np.equal(y, np.array(None)) if y.dtype == object else ~np.isfinite(y)
    if unusable.any():
        needed = f"a target in every row: fill in or remove such rows ({unusable.sum():,} in all)"
        raise target.refusal(int(unusable.argmax()), needed)
    return y


def guess_task(y: np.ndarray) -> str:
    if y.ndim > 1:
        return "classification" if ((y == 0) | (y == 1) | np.isnan(y)).all() else "regression"
    return "classification" if y.dtype.kind in "bO" or len(np.unique(y)) == 2 else "regression"


def check_domain(targets: Sequence[Cells], y: np.ndarray, task: str, loss: str | None) -> None:
    """The estimator checks this too, but knows neither the file nor the columns' names."""
    if task == "classification":
        if y.ndim > 1:
            _refuse_first(targets, (y < 0) | (y > 1), "a label from 0 to 1, as one of several to classify")
    elif loss is not None:
        objective = REGRESSION_LOSSES[loss]
        outside = ~(np.isnan(y) | objective._admits(y))
        _refuse_first(targets, outside, f"{objective._domain} for --loss {loss}")


def _refuse_first(targets: Sequence[Cells], faulty: np.ndarray, needed: str) -> None:
    if faulty.any():
        row, column = divmod(int(faulty.argmax()), len(targets))
        raise targets[column].refusal(row, needed)
