"""Rows with their targets and weights, from files that are read again for each pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tallyboost.data.columns import Categories, Numbers, Values
from tallyboost.data.files.cells import Cells
from tallyboost.data.files.features import Features
from tallyboost.data.files.forms import MISSING_AMONG_TEXT
from tallyboost.data.files.parts import ReadAs
from tallyboost.data.files.table import FileTable
from tallyboost.data.table import Table
from tallyboost.model.schema import Kind

Batch: TypeAlias = tuple[Table, np.ndarray | None, np.ndarray | None]
MakeBatches: TypeAlias = Callable[[], Iterator[Batch]]


def find_targets(table: FileTable, names: Sequence[str]) -> list[Cells]:
    return list({cells.name: cells for cells in map(table.find, names)}.values())


def guess_target_kind(targets: Sequence[Cells], remedy: str) -> Kind:
    """`remedy` tells how to take any cells for labels."""
    if len(targets) != 1:
        return "number"
    kind = targets[0].guess_kind(remedy)
    if kind == "time":
        raise targets[0].refusal(0, f"numbers or labels. To take dates as labels, {remedy}")
    return kind


def batch_maker(
    table: FileTable, features: Features, targets: Sequence[Cells], kind: Kind, weight: Cells | None = None
) -> MakeBatches:
    """`y` is `(rows,)` for one target, and else `(rows, targets)` with NaN for what is not known."""
    weights: list[tuple[Cells, ReadAs]] = [(weight, "number")] if weight else []
    start = table.reader([*((cells, kind) for cells in targets), *weights, *features.wanted])

    def make_batches() -> Iterator[Batch]:
        first_row, batches = 0, start()
        for batch in batches:
            X, y, own_weights = features.table(batch[len(targets) + len(weights) :]), None, None
            if len(targets) == 1:
                y = _only_target(targets[0], batch[0], first_row, batches)
            elif targets:
                y = np.column_stack([_floats(column) for column in batch[: len(targets)]])
                refuse_first(targets, np.isinf(y), "a finite number, or nothing", first_row)
            if weight:
                own_weights = _floats(batch[len(targets)])
                faulty = ~np.isfinite(own_weights) | (own_weights < 0)
                refuse_first([weight], faulty, "a finite weight of at least 0", first_row)
            yield X, y, own_weights
            first_row += X.n_rows

    return make_batches


def refuse_first(columns: Sequence[Cells], faulty: np.ndarray, needed: str, first_row: int = 0) -> None:
    if faulty.any():
        row, column = divmod(int(faulty.argmax()), len(columns))
        raise columns[column].refusal(first_row + row, needed)


def _only_target(cells: Cells, column: Any, first_row: int, later: Iterator[list[Values]]) -> np.ndarray:
    if (unusable := _unusable(column)).any():
        count = unusable.sum() + sum(_unusable(batch[0]).sum() for batch in later)
        needed = f"a target in every row: fill in or remove such rows ({count:,} in all)"
        if isinstance(column, Categories):
            part, row = cells.locate(first_row + int(unusable.argmax()))
            if (word := part.cell(row)) and word in MISSING_AMONG_TEXT:
                needed += f". If it is a label, pass {part.source.findings.options.spell(not_missing=word)}"
        refuse_first([cells], unusable, needed, first_row)
    return np.array(column.levels, object)[column.codes] if isinstance(column, Categories) else column.values


def _unusable(column: Values) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Categories) else ~np.isfinite(_floats(column))


def _floats(column: Values) -> np.ndarray:
    assert isinstance(column, Numbers)
    values = column.values.astype(np.float64, copy=False)
    return values if column.missing is None else np.where(column.missing, np.nan, values)
