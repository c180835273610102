"""Deciding what each column of a training table is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tallyboost.data.columns import Ordered, Times
from tallyboost.model.schema import Column

_EXACT_INTEGERS = 2**53


def categorical_positions(
    names: tuple[str, ...] | None, n_columns: int, categorical_features: Sequence[Any] | None
) -> set[int]:
    entries = [] if categorical_features is None else list(categorical_features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_columns:
            raise ValueError(f"categorical_features has {len(entries)} booleans for {n_columns} columns")
        return set(np.flatnonzero(entries).tolist())
    return {column_position(names, n_columns, entry, "categorical_features") for entry in entries}


def column_position(names: tuple[str, ...] | None, n_columns: int, column: str | int, parameter: str) -> int:
    if isinstance(column, str):
        if names is None or column not in names:
            raise ValueError(f"{parameter} names {column!r}, which is not a column of X")
        return names.index(column)
    if not 0 <= column < n_columns:
        raise ValueError(f"{parameter} has position {column}, but X has {n_columns} columns")
    return int(column)


def describe(sample: Ordered) -> Column:
    """Return a column of numbers or times, without cuts as yet."""
    if isinstance(sample, Times):
        origin = _middle(sample.ticks.present()) // sample.per_second
        return Column("time", origin=origin, is_duration=sample.is_duration)
    if _has_huge_integers(sample.values) and _has_huge_integers(present := sample.present()):
        return Column("number", origin=int(float(_middle(present))))
    return Column("number")


def _has_huge_integers(array: np.ndarray) -> bool:
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.size:
        return False
    return max(int(array.max()), -int(array.min())) > _EXACT_INTEGERS


def _middle(integers: np.ndarray) -> int:
    """Return the median of the distinct values: neither repeated rows nor a common placeholder move it."""
    distinct = sorted_distinct(integers)
    return int(distinct[len(distinct) // 2]) if len(distinct) else 0


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """Like `np.unique`, which hashes integers and so is many times slower."""
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
