"""Finding files, and running queries over one of them."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tallyboost.data.columns import Categories, Numbers, storage
from tallyboost.data.files import database, dialect, forms, stream
from tallyboost.data.files.database import Connection

Location: TypeAlias = str | os.PathLike[str]
Census: TypeAlias = dict[int, tuple[int, int]]
"""For each code of `forms`: how many cells have it, and the first row that does."""

_PARQUET = b"PAR1"
_BATCH_CELLS = 1 << 21
_FEWEST_ROWS = 1024


def find(given: Location | Iterable[Location]) -> list[Path]:
    """Return the files in the order given, and a pattern's sorted. A name that exists is no pattern."""
    paths = []
    for entry in [given] if isinstance(given, str | os.PathLike) else given:
        name = os.fspath(entry)
        if os.path.lexists(name) or glob.escape(name) == name:
            paths.append(Path(name))
        elif matches := sorted(filter(os.path.isfile, glob.glob(name, recursive=True))):
            paths += map(Path, matches)
        else:
            raise FileNotFoundError(f"no file matches {name}")
    if not paths:
        raise ValueError("the list of files is empty")
    return paths


@dataclass(eq=False)
class Source:
    connection: Connection
    path: Path
    rows: str
    """SQL for the file's rows, whose columns are `c0`, `c1` and so on."""
    names: list[str]
    types: Sequence[str]
    """DuckDB's name for each column's type."""
    typed: bool
    """Whether those types are the file's own. A CSV file has only text."""
    n_rows: int | None = None
    """Known once the file has been read to its end."""
    _censuses: dict[int, Census] = field(default_factory=dict)

    @classmethod
    def open(cls, connection: Connection, path: Path) -> "Source":
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot read {path}: it is a folder, a pipe or a device, not a file")
        with path.open("rb") as file:
            start = file.read(len(_PARQUET))
        with database.explaining(f"read {path}"):
            typed = start == _PARQUET
            names, rows = _describe_parquet(connection, path) if typed else dialect.describe(path, start)
            types = [stored.id for stored in connection.sql(f"FROM {rows}").types]
            has_rows = connection.sql(f"SELECT 1 FROM {rows} LIMIT 1").fetchall()
        return cls(connection, path, rows, names, types, typed, None if has_rows else 0)

    def select(self, expressions: Sequence[str], n_outputs: int) -> Iterator[list[Numbers | Categories]]:
        listed = ", ".join(f"{expression} AS x{i}" for i, expression in enumerate(expressions))
        return self._batches(f"SELECT {listed} FROM {self.rows}", len(expressions) + n_outputs)

    def cell(self, position: int, row: int) -> str | None:
        query = f"SELECT {forms.trimmed(f'c{position}::VARCHAR')} FROM {self.rows} LIMIT 1 OFFSET {row}"
        with database.explaining(f"read {self.path}"):
            return self.connection.sql(query).fetchall()[0][0]

    def census(self, position: int) -> Census:
        self.survey([position])
        return self._censuses[position]

    def survey(self, positions: Iterable[int]) -> None:
        """Take the census of many columns in one pass."""
        if not (wanted := sorted(set(positions) - self._censuses.keys())):
            return
        query = forms.query([f"c{position}::VARCHAR" for position in wanted], self.rows)
        censuses: list[Census] = [{} for _ in wanted]
        first_cell = 0
        for (codes,) in self._batches(query, width=1, results_per_row=len(wanted)):
            _count(storage(codes), first_cell, censuses)
            first_cell += len(storage(codes))
        self._censuses.update(zip(wanted, censuses, strict=True))

    def _batches(
        self, query: str, width: int, results_per_row: int = 1
    ) -> Iterator[list[Numbers | Categories]]:
        n_results = 0
        with database.explaining(f"read {self.path}"), database.cursor(self.connection) as cursor:
            for batch in stream.batches(cursor.sql(query), max(_BATCH_CELLS // width, _FEWEST_ROWS)):
                n_results += len(storage(batch[0]))
                yield batch
        n_rows = n_results // results_per_row
        if self.n_rows not in (None, n_rows):
            raise ValueError(
                f"{self.path} changed while it was read: from {self.n_rows:,} rows to {n_rows:,}"
            )
        self.n_rows = n_rows


def _count(codes: np.ndarray, first_cell: int, censuses: Sequence[Census]) -> None:
    """`codes` run through the columns row after row, and may begin and end within a row."""
    for offset in range(min(len(censuses), len(codes))):
        first_row, column = divmod(first_cell + offset, len(censuses))
        own, census = codes[offset :: len(censuses)], censuses[column]
        counts = np.bincount(own)
        for code in np.flatnonzero(counts).tolist():
            count, first = census.get(code) or (0, first_row + int((own == code).argmax()))
            census[code] = count + int(counts[code]), first


def _describe_parquet(connection: Connection, path: Path) -> tuple[list[str], str]:
    rows = f"read_parquet({database.location(path)}, hive_partitioning = false)"
    names = connection.sql(f"FROM {rows}").columns
    aliases = ", ".join(f"c{position}" for position in range(len(names)))
    # DuckDB renames the second of `a` and `A`. Unless columns nest, the file's schema lists the true names.
    _root, *stored = connection.sql(f"SELECT name FROM parquet_schema({database.location(path)})").fetchall()
    return [name for (name,) in stored] if len(stored) == len(names) else names, f"{rows} AS file({aliases})"
