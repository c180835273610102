"""Rows that name their own cells: dicts, pandas Series, named tuples, dataclasses and database rows."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import chain
from keyword import iskeyword
from typing import Any

import numpy as np

from tallyboost.data.inputs.frames import library_of
from tallyboost.model.elements import embedding_lengths

_NEVER_RECORDS = (list, tuple, np.ndarray, float, int, str)


def has_records(data: Any) -> bool:
    """Say whether `data` is a list, tuple or deque in which any row is a record."""
    if not isinstance(data, list | tuple | deque) or set(map(type, data)).issubset(_NEVER_RECORDS):
        return False
    return any(_cells(row) is not None for row in data)


def read_records(rows: Sequence[Any], name: str) -> tuple[list[Any], np.ndarray]:
    """Return the columns' labels in the order that they turn up, and `(rows, columns)` objects.

    A dict may leave a cell out, which is then missing.
    """
    records: list[dict[Any, Any]] = []
    for number, row in enumerate(rows):
        if (cells := _cells(row)) is None:
            raise TypeError(f"{name} has rows with named cells, but row {number} has no names to match")
        records.append(record := dict(cells))
        if len(record) < len(cells):
            raise ValueError(f"row {number} of {name} has more than one cell with the same name")
        if not isinstance(row, Mapping) and (odd := record.keys() ^ records[0].keys()):
            raise ValueError(f"only one of rows 0 and {number} of {name} has a cell named {odd.pop()!r}")
    labels = list(dict.fromkeys(chain.from_iterable(records)))
    values = (record.get(label) for record in records for label in labels)
    return labels, np.fromiter(values, object, len(records) * len(labels)).reshape(len(records), len(labels))


def as_rows(X: Any, names: Sequence[str] | None) -> Any:
    """Return one record as a list of one row, if it has any of the columns `names`. Else return `X`.

    Without those names, a Series could as well be a column.
    """
    if not names or (cells := _cells(X)) is None:
        return X
    wanted = set(names)
    values = [value for label, value in cells if str(label) in wanted]
    is_known = values or not embedding_lengths(names).keys().isdisjoint(str(label) for label, _ in cells)
    is_row = is_known and all(isinstance(v, str | bytes) or not hasattr(v, "__len__") for v in values)
    return [X] if is_row else X


def is_renamed(labels: Sequence[str], names: Sequence[str]) -> bool:
    """Say whether they are a named tuple's fields for `names`, in which "unit price" becomes, say, `_3`."""
    return len(labels) == len(names) and all(
        label == name or (label == f"_{i}" and (not name.isidentifier() or iskeyword(name) or name[0] == "_"))
        for i, (label, name) in enumerate(zip(labels, names, strict=True))
    )


def _cells(row: Any) -> list[tuple[Any, Any]] | None:
    """Return each cell with its label, or None if `row` is no record."""
    if type(row) in _NEVER_RECORDS:
        return None
    if isinstance(row, Mapping):
        return list(row.items())
    if hasattr(type(row), "iloc"):
        is_series = library_of(row) == "pandas" and row.ndim == 1
        return list(zip(row.index.tolist(), row.tolist(), strict=True)) if is_series else None
    if isinstance(row, np.void) and row.dtype.names:
        return [(label, row[label]) for label in row.dtype.names]
    if dataclasses.is_dataclass(row) and not type(row).__module__.startswith("tallyboost."):  # our tables
        return [(field.name, getattr(row, field.name)) for field in dataclasses.fields(row)]
    if not isinstance(row, Sequence):
        return None
    labels = row._fields if hasattr(row, "_fields") else row.keys() if hasattr(row, "keys") else ()
    # A named tuple calls a field `_0` if its label is no identifier, such as a frame's column 0.
    is_named = any(label != f"_{position}" for position, label in enumerate(labels))
    return list(zip(labels, row, strict=True)) if is_named else None
