"""Class labels: finding them, numbering them and weighting them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tallyboost.collective import Shard
from tallyboost.data.vectors import read_weight
from tallyboost.weights import Weights

_FIRST_ROWS = 4096
_FEW_CLASSES = 8


def has_soft_labels(y: np.ndarray) -> bool:
    """Say whether `y` holds probabilities of class 1, not all of them 0 or 1."""
    return y.dtype.kind == "f" and bool(((y > 0) & (y < 1)).any() and y.min() >= 0 and y.max() <= 1)


def find_classes(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return the sorted labels of the rows that count."""
    y = y if weight is None else y[weight > 0]
    if y.dtype.kind == "O":
        try:
            return np.array(sorted(set(y.tolist())), object)
        except TypeError as error:
            raise ValueError(f"Unknown label type: y mixes labels that have no order ({error})") from None
    classes = np.unique(y[:_FIRST_ROWS])  # sorting all of y would take longer than many trees
    classes = np.union1d(classes, y[_positions(y, classes) < 0])
    if classes.dtype.kind == "f" and (classes != np.floor(classes)).any():
        raise ValueError(
            "Unknown label type: y is continuous. Use TallyRegressor, "
            "or give whole numbers, text, or probabilities from 0 to 1"
        )
    return classes


def class_numbers(y: np.ndarray, weight: np.ndarray | None, classes: np.ndarray, name: str) -> np.ndarray:
    positions = _positions(y, classes)
    unknown = positions < 0 if weight is None else (positions < 0) & (weight > 0)
    if unknown.any():
        raise ValueError(
            f"{name} has the label {y[unknown][:1].tolist()[0]!r}, "
            f"which is not among the training labels {classes[:20].tolist()}"
        )
    return np.maximum(positions, 0, out=positions)


def _positions(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's position in `classes`, or -1."""
    if y.dtype.kind not in "biuf" or classes.dtype.kind not in "biuf":
        known = {label: position for position, label in enumerate(classes.tolist())}
        return np.array([known.get(label, -1) for label in y.tolist()], np.int32)
    if len(classes) <= _FEW_CLASSES:
        positions = np.full(len(y), -1, np.int8)
        for position, label in enumerate(classes):
            positions += (y == label) * np.int8(position + 1)
        return positions
    nearest = classes.searchsorted(y).clip(max=len(classes) - 1)
    return np.where(classes[nearest] == y, nearest, -1)


def weigh_classes(
    class_weight: Mapping[Any, float] | str,
    classes: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    shard: Shard,
) -> np.ndarray:
    """Return `weight` times the weight of each row's class."""
    weights = Weights.of(weight, shard)  # scaled first, so that weights of 1e-9 still act as 1
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        # A fold may lack a rare class. Only when a class also lacks a weight is a label likely mistyped.
        if unknown and any(label not in class_weight for label in labels):
            raise ValueError(f"class_weight has the label {unknown[0]!r}, which is not among {labels[:20]}")
        factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    else:
        totals = weights.group_totals(y, len(classes))  # a warm start's rows may lack a class
        factors = weights.total / (np.count_nonzero(totals) * np.where(totals > 0, totals, 1))
    weighted = factors[y] if weights.values is None else factors[y] * weights.values
    return read_weight(weighted, len(y), "sample_weight times class_weight")
