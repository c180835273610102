"""The columns of some files that make up `X`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallyboost.data.columns import Categories, Values, storage
from tallyboost.data.files.cells import Cells, respelled
from tallyboost.data.files.dialect import UNNAMED
from tallyboost.data.files.table import FileTable, listed
from tallyboost.data.table import Table
from tallyboost.model.schema import Column, Kind, Level, Schema


@dataclass
class Features:
    names: tuple[str, ...]
    wanted: list[tuple[Cells, Kind]]
    spellings: dict[int, dict[str, Level]] = field(default_factory=dict)
    """For columns of text that training has seen: the level that each text stands for."""
    n_unseen: Counter[int] = field(default_factory=Counter)
    """For those columns: how many of the cells read so far had any other text."""
    first_unseen: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of_kinds(cls, table: FileTable, kinds: Mapping[str, Kind]) -> "Features":
        return cls(tuple(kinds), list(zip(table.select(list(kinds)), kinds.values(), strict=True)))

    @classmethod
    def as_trained(cls, table: FileTable, schema: Schema, taken: Collection[str] = ()) -> "Features":
        """Without names in `schema`, they are the columns besides `taken`, in order."""
        names = schema.names or tuple(map(str, range(len(schema.columns))))
        by_name = schema.names is not None or set(names) <= set(table.names)
        found = table.select(names) if by_name else _by_position(table, len(names), taken)
        kinds = list(map(_kind_in_files, schema.columns))
        spellings = {
            position: {str(level).strip(): level for level in column.levels}
            | {str(level): level for level in column.levels}
            for position, column in enumerate(schema.columns)
            if kinds[position] == "category"
        }
        return cls(names, list(zip(found, kinds, strict=True)), spellings)

    def table(self, batch: Sequence[Values]) -> Table:
        columns = [
            self._as_levels(position, column)
            if position in self.spellings and isinstance(column, Categories)
            else column
            for position, column in enumerate(batch)
        ]
        return Table(len(storage(columns[0])), len(columns), self.names, columns.__getitem__)

    def _as_levels(self, position: int, column: Categories) -> Categories:
        known = respelled(column, list(map(self.spellings[position].get, column.levels)))
        if len(unseen := np.flatnonzero((known.codes < 0) & (column.codes >= 0))):
            self.n_unseen[position] += len(unseen)
            self.first_unseen.setdefault(position, column.levels[column.codes[unseen[0]]])
        return known


def guess_kinds(
    table: FileTable, taken: Collection[str], categorical: Collection[str], remedy: str
) -> dict[str, Kind]:
    """Return how to read each column besides `taken`. `remedy` is for a column of mixed cells."""
    table.select([*table.names, *categorical])
    table.survey()
    kinds = {
        cells.name: cells.kind_of_labels() if cells.name in categorical else cells.guess_kind(remedy)
        for cells in table.columns
        if cells.name not in taken
    }
    # A separator at the end of each line makes a column that later files should not have to hold.
    kinds = {name: kind for name, kind in kinds.items() if kind != "empty" or not name.startswith(UNNAMED)}
    if not kinds:
        raise ValueError(f"{table.path} has no column besides the target {listed(list(taken))}")
    return kinds


def _kind_in_files(column: Column) -> Kind:
    is_numbered = column.kind == "category" and not any(isinstance(level, str) for level in column.levels)
    return "number" if is_numbered else column.kind


def _by_position(table: FileTable, n_columns: int, taken: Collection[str]) -> list[Cells]:
    columns = [cells for cells in table.columns if cells.name not in taken]
    if len(columns) != n_columns:
        raise ValueError(
            f"the model was trained without column names, so it takes exactly {n_columns} columns, "
            f"in order, but {table.path} has {len(columns)}: {listed([cells.name for cells in columns])}"
        )
    # With no names to look for, a first row of data would pass for the header and get no prediction.
    if numbers := table.numbers_in_header:
        raise ValueError(
            f"the first line of {table.path} holds the number {numbers[0]}, so it looks like data: "
            "add a line above it that names the columns"
        )
    return columns
