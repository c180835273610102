"""A model's float64 cuts, as thresholds for inputs of another precision."""

import warnings
from dataclasses import replace

import numpy as np

from tallyboost.model import rounding
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Column, Schema
from tallyboost.model.splits import Splits, splits_by_feature

_FEW_STEPS = 256
"""Rounding moves about 0.2% of the rows of a bin that spans so many values of a type."""


def column_label(schema: Schema, position: int) -> str:
    """Return the words that name a column in an error."""
    return f"column {schema.names[position]!r}" if schema.names else f"column {position}"


def thresholds_for(model: Model, splits: Splits, dtypes: list[np.dtype], remedy: str) -> np.ndarray:
    """Return each node's largest input that goes left, where `dtypes` has each column's type of input.

    Every input then goes the way that `predict` sends it. As in `Splits`, NaN means that none goes left.
    """
    schema, thresholds, all_cuts = model.schema, splits.thresholds.copy(), model.schema.feature_cuts
    tested = np.flatnonzero(~np.isnan(thresholds) & (thresholds != np.inf))
    for feature, among in splits_by_feature(model.nodes[tested]).items():
        nodes = tested[among]
        position = int(splits.columns[nodes[0]])
        column, dtype = replace(schema.columns[position], cuts=all_cuts[feature]), dtypes[position]
        rounded, used = _round_down(column, dtype), column.cuts.searchsorted(thresholds[nodes])
        thresholds[nodes] = rounded[used]
        _check_precision(column, rounded, used, column_label(schema, position), remedy)
    return thresholds


def cuts_for(schema: Schema, feature: int, dtype: np.dtype, remedy: str) -> np.ndarray:
    """Return, for each of a feature's cuts, the largest input that is not above it."""
    position = int(schema.feature_columns[feature])
    column = replace(schema.columns[position], cuts=schema.feature_cuts[feature])
    rounded = _round_down(column, dtype)
    _check_precision(column, rounded, np.arange(len(rounded)), column_label(schema, position), remedy)
    return rounded


def _round_down(column: Column, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        nearest = (column.cuts + float(column.origin)).astype(dtype)
        is_above = nearest.astype(np.float64) - float(column.origin) > column.cuts
        return np.where(is_above, np.nextafter(nearest, dtype.type(-np.inf)), nearest)


def _check_precision(column: Column, rounded: np.ndarray, used: np.ndarray, name: str, remedy: str) -> None:
    """Raise if rounding empties a bin beside one of the `used` cuts, and warn if it may move rows."""

    def beside(bins: np.ndarray) -> np.ndarray:
        """Given a flag for each bin between two cuts, flag the used cuts that border a flagged bin."""
        padded = np.pad(bins, 1)
        return padded[used] | padded[used + 1]

    dtype, cuts = rounded.dtype, column.cuts[used] + float(column.origin)
    advice = f": {remedy}" if dtype == np.float32 else ": subtract an offset from it before fitting"
    is_empty = beside(rounded[1:] == rounded[:-1])
    with np.errstate(over="ignore", invalid="ignore"):
        steps = (np.nextafter(rounded, dtype.type(np.inf)) - rounded).astype(np.float64)
        excess = column.cuts - (rounded.astype(np.float64) - float(column.origin))
        is_narrow = beside(np.diff(column.cuts) < _FEW_STEPS * steps[1:]) if len(steps) > 1 else steps > 1
    # Data of this type needs no rounding. Its cuts are on or halfway between its values, or beside infinity.
    is_own = (excess == 0) | (excess == steps / 2) | (np.abs(column.cuts) >= np.finfo(np.float64).max)
    is_exact = rounding.is_boundary(column.cuts) & (dtype == np.float32 and not column.origin)
    # Among cuts on float32's boundaries, one that is not parts values that round alike.
    is_coarse = (is_narrow | is_exact.any()) & ~(is_own | is_exact)[used]
    if is_empty.any():
        raise ValueError(
            f"{name} has values near {cuts[is_empty][0]:.17g} that the model tells apart and {dtype} "
            f"cannot{advice}"
        )
    if is_coarse.any():
        warnings.warn(
            f"{name} is split near {cuts[is_coarse][0]:.17g}, where rounding to {dtype} can move rows across "
            f"the threshold{advice}",
            stacklevel=5,
        )
