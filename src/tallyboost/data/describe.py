"""Deciding what each column of a training table is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from tallyboost.arrays import Array, namespace, to_host
from tallyboost.data.columns import Categories, Numbers, Times, Values, canonical_level
from tallyboost.data.table import Table
from tallyboost.model.schema import Column, Level
from tallyboost.weights import Weights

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


def describe_columns(
    table: Table, categorical: set[int], weights: Weights, sample: np.ndarray, max_bin: int
) -> tuple[list[Column], dict[int, Values]]:
    """Return the columns, without cuts as yet, and the values of those that need converting."""
    to_read = categorical.union(_unplain_columns(table))
    columns, loaded = [], {}
    for position in range(table.n_columns):
        if position not in to_read:
            columns.append(Column("number"))
            continue
        values = table.column(position)
        if position in categorical and isinstance(values, Times):
            raise ValueError(
                f"categorical_features lists {table.label(position)}, which holds dates or durations"
            )
        if position in categorical and isinstance(values, Numbers):
            values = values.as_categories()
        columns.append(_describe(values, weights, sample, max_bin))
        loaded[position] = values
    return columns, loaded


def _describe(values: Values, weights: Weights, sample: np.ndarray, max_bin: int) -> Column:
    if isinstance(values, Categories):
        levels = _levels(values, weights, max_bin)
        return Column("category", np.arange(min(len(levels), max_bin) - 1) + 0.5, levels=levels)
    if isinstance(values, Times):
        return Column("time", origin=_middle(values.ticks.present(sample)) // values.per_second)
    # The sample decides, as it has no rows of weight 0.
    if _has_huge_integers(values.values) and _has_huge_integers(sampled := values.present(sample)):
        return Column("number", origin=int(float(_middle(sampled))))
    return Column("number")


def _unplain_columns(table: Table) -> Sequence[int]:
    """Return the columns that may be anything but numbers that a float64 holds."""
    matrix = table.matrix
    if matrix is None or not sparse.issparse(matrix):
        return range(table.n_columns) if matrix is None or _has_huge_integers(matrix) else ()
    if not _has_huge_integers(matrix.data):
        return ()
    return np.unique(matrix.indices[np.abs(matrix.data.astype(np.float64)) >= _EXACT_INTEGERS]).tolist()


def _has_huge_integers(array: Array) -> bool:
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.size:
        return False
    return max(int(array.max()), -int(array.min())) > _EXACT_INTEGERS


def _middle(integers: np.ndarray) -> int:
    """Return the median of the distinct values: neither repeated rows nor a common placeholder move it."""
    ordered = np.sort(integers)  # np.unique hashes integers, which is many times slower
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    return int(distinct[len(distinct) // 2]) if len(distinct) else 0


def _levels(values: Categories, weights: Weights, max_bin: int) -> tuple[Level, ...]:
    """Return the levels that occur, by value. If they outnumber the bins, by weight: the rarest share one."""
    xp = namespace(values.codes)
    integers, _ = weights.integers()
    row_weights = None if integers is None else xp.asarray(integers)
    totals = to_host(xp.bincount(values.codes.astype(np.int32) + 1, row_weights, len(values.levels) + 1))
    weight_of: dict[Level, float] = {}
    for level, total in zip(map(canonical_level, values.levels), totals[1:].tolist(), strict=True):
        if total > 0:
            weight_of[level] = weight_of.get(level, 0) + total
    levels = sorted(weight_of, key=lambda level: (isinstance(level, str), level))
    if len(levels) > max_bin:
        levels.sort(key=lambda level: -weight_of[level])
    return tuple(levels)
