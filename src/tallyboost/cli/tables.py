"""A file's columns: finding them by name, and joining them into an estimator's `X`."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tallyboost.cli import database, sources
from tallyboost.cli.cells import Cells
from tallyboost.model.schema import Level

_MOST_LISTED = 12


@dataclass(frozen=True)
class TableFile:
    path: Path
    n_rows: int
    columns: list[Cells]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def numbers_in_header(self) -> list[str]:
        """These suggest that a CSV file has no header, and that its first row was taken for one."""
        return [c.name for c in self.columns if not c.typed and re.fullmatch(r"[-+]?\.?\d[-+.\deE]*", c.name)]

    def select(self, names: Sequence[str]) -> list[Cells]:
        counts = Counter(self.names)
        if absent := [name for name in names if not counts[name]]:
            hint = "" if self.columns[0].typed else " (a CSV file's first line must name the columns)"
            raise ValueError(f"{self.path} has no column {listed(absent)}. It has {listed(self.names)}{hint}")
        if repeated := [name for name in names if counts[name] > 1]:
            raise ValueError(f"{self.path} has more than one column named {repeated[0]!r}: rename one")
        by_name = dict(zip(self.names, self.columns, strict=True))
        return [by_name[name] for name in names]

    def find(self, name: str) -> Cells:
        """Return the column of that name or, failing that, the only one that differs just in letter case."""
        alike = [own for own in self.names if own.casefold() == name.casefold()]
        return self.select(alike if len(alike) == 1 else [name])[0]


@contextmanager
def open_table(path: Path, threads: int | None) -> Iterator[TableFile]:
    with database.connect(f"read {path}", threads) as connection:
        names, typed = sources.load(connection, path)
        cells = connection.table("cells")
        if not len(cells):
            raise ValueError(f"{path} has no data rows")
        described = zip(names, cells.columns, cells.types, strict=True)
        columns = [
            Cells(connection, path, name, field, stored.id, typed) for name, field, stored in described
        ]
        yield TableFile(path, len(cells), columns)


def joined(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return a structured array: the one form of named, typed columns that needs no data frame library."""
    n_rows = len(next(iter(columns.values())))
    table = np.empty(n_rows, [(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        table[name] = values
    return table


def read_as_levels(cells: Cells, levels: Sequence[Level]) -> np.ndarray:
    """Read categories in the spelling that training gave them, and warn if most are new."""
    if not any(isinstance(level, str) for level in levels):
        return cells.read("number")
    known = {str(level).strip(): level for level in levels} | {str(level): level for level in levels}
    texts = cells.read("category").tolist()
    unseen = [text for text in texts if text is not None and text not in known]
    if 2 * len(unseen) > len(texts):
        warn(
            f"{cells.path}: in {len(unseen):,} of {len(texts):,} rows, column "
            f"{cells.name!r} has a value that training never saw, such as {unseen[0]!r}. "
            "Such values count as missing."
        )
    return np.array([known.get(text) for text in texts], object)


def warn(message: str) -> None:
    print(f"tallyboost: warning: {message}", file=sys.stderr)


def listed(items: Sequence[object]) -> str:
    shown = ", ".join(repr(item)[:80] for item in items[:_MOST_LISTED])
    return shown if len(items) <= _MOST_LISTED else f"{shown} and {len(items) - _MOST_LISTED:,} more"
