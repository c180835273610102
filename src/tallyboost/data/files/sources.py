"""Finding files, and running queries over one of them."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tallyboost import limits
from tallyboost.data.columns import Categories, Numbers, storage
from tallyboost.data.files import database, forms, stream
from tallyboost.data.files.database import Connection
from tallyboost.data.files.findings import Findings
from tallyboost.data.files.forms import FORM_BITS, Form
from tallyboost.data.files.tidying import CsvFile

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
    findings: Findings
    names: list[str]
    types: Sequence[str]
    """DuckDB's name for each column's type."""
    csv: CsvFile | None = None
    n_rows: int | None = None
    """Known once the file has been read to its end."""
    number_forms: set[Form] = field(default_factory=set)
    """Those in its surveyed columns that hold only numbers."""
    _censuses: dict[int, Census] = field(default_factory=dict)
    _rough: dict[Form, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each form, the columns in which a first census found it."""

    @classmethod
    def open(
        cls,
        connection: Connection,
        path: Path,
        expected: Sequence[str],
        findings: Findings,
        cleanup: ExitStack,
    ) -> "Source":
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot read {path}: it is a folder, a pipe or a device, not a file")
        with path.open("rb") as file:
            start = file.read(len(_PARQUET))
        if start == _PARQUET:
            with database.explaining(f"read {path}"):
                source = cls(connection, path, findings, *_describe_parquet(connection, path))
                is_empty = not connection.sql(f"SELECT 1 FROM {source.rows} LIMIT 1").fetchall()
        else:
            csv = CsvFile.open(path, start, expected, findings, cleanup)
            names = csv.dialect.names
            source = cls(connection, path, findings, names, ["varchar"] * len(names), csv)
            is_empty = csv.is_empty
        source.n_rows = 0 if is_empty else None
        return source

    @property
    def typed(self) -> bool:
        """Whether the types are the file's own. A CSV file has only text."""
        return self.csv is None

    @property
    def rows(self) -> str:
        """SQL for the file's rows, whose columns are `c0`, `c1` and so on."""
        if self.csv:
            return self.csv.rows
        return f"{_parquet(self.path)} AS file({', '.join(f'c{i}' for i in range(len(self.names)))})"

    @property
    def decimal_marks(self) -> set[str]:
        """Those that its surveyed columns of numbers show, or else the one that its format implies."""
        marks = {mark for mark, signs in forms.MARKS.items() if self.number_forms & signs}
        return marks or ({"."} if self.csv is None or self.csv.dialect.separator == "," else set())

    @property
    def doubts_points(self) -> bool:
        """Whether its first rows leave it open that a point separates thousands."""
        return self.csv is not None and self.csv.dialect.doubts_points

    def field(self, position: int) -> str:
        """Return the SQL for a column, less the words that were declared missing."""
        if not (words := sorted(self.findings.missing)):
            return f"c{position}"
        text = f"c{position}::VARCHAR"
        is_missing = f"{forms.trimmed(text)} IN ({', '.join(map(database.quoted, words))})"
        if numbers := [word for word in words if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", word)]:
            written = "|".join(
                re.escape(n).replace(r"\.", "[.,]") + ("0*" if "." in n else "([.,]0+)?") for n in numbers
            )
            is_missing += f" OR regexp_full_match({text}, ' *({written}) *')"  # -999 is also -999.0
        return f"(CASE WHEN {is_missing} THEN NULL ELSE c{position} END)"

    def select(self, expressions: Sequence[str], n_outputs: int) -> Iterator[list[Numbers | Categories]]:
        listed = ", ".join(f"{expression} AS x{i}" for i, expression in enumerate(expressions))
        return self._batches(lambda rows: f"SELECT {listed} FROM {rows}", len(expressions) + n_outputs)

    def cell(self, position: int, row: int) -> str:
        if self.csv:
            return self.csv.row(row).cells[position].strip(forms.SPACES)
        query = f"SELECT {forms.trimmed(f'c{position}::VARCHAR')} FROM {self.rows} LIMIT 1 OFFSET {row}"
        with database.explaining(f"read {self.path}"):
            return self.connection.sql(query).fetchall()[0][0] or ""

    def place(self, row: int, position: int) -> str:
        return f"line {self.csv.row(row).line_of(position)}" if self.csv else f"row {row + 1:,}"

    def census(self, position: int) -> Census:
        self.survey([position])
        return self._censuses[position]

    def survey(self, positions: Iterable[int]) -> None:
        """Take the census of many columns in one pass."""
        if wanted := sorted({position for position in positions if position not in self._censuses}):
            self._survey(wanted, closely=False)
            for position in wanted:
                for form in _forms_in(self._censuses[position]):
                    self._rough[form].append(position)
            self.look_closely(Form.UNCLEAR_DATE)

    def look_closely(self, form: Form) -> None:
        """Take the census again for the columns that have `form`, which the first does not split up."""
        if wanted := self._rough.pop(form, None):
            self._survey(wanted, closely=True)

    def _survey(self, wanted: Sequence[int], closely: bool) -> None:
        query = partial(forms.query, [f"{self.field(position)}::VARCHAR" for position in wanted], closely)
        censuses: list[Census] = [{} for _ in wanted]
        first_cell = 0
        for (codes,) in self._batches(query, width=1, results_per_row=len(wanted)):
            _count(storage(codes), first_cell, censuses)
            first_cell += len(storage(codes))
        self._censuses.update(zip(wanted, censuses, strict=True))
        found = map(_forms_in, self._censuses.values())
        self.number_forms = {form for own in found if own <= forms.NUMBERS for form in own}

    def _batches(
        self, query: Callable[[str], str], width: int, results_per_row: int = 1
    ) -> Iterator[list[Numbers | Categories]]:
        """`query` makes the SQL from that for the rows."""
        n_results = 0
        while True:
            rest = query(self.rows) + (f" OFFSET {n_results}" if n_results else "")
            try:
                with database.explaining(f"read {self.path}"), database.cursor(self.connection) as cursor:
                    for batch in stream.batches(cursor.sql(rest), max(_BATCH_CELLS // width, _FEWEST_ROWS)):
                        n_results += len(storage(batch[0]))
                        yield batch
                break
            except ValueError:
                if self.csv is None or self.csv.copy:
                    raise
            self.csv.tidy()  # this names the fault or, if it is one such as mixed line ends, removes it
        n_rows = n_results // results_per_row
        if self.n_rows not in (None, n_rows):
            raise ValueError(
                f"{self.path} changed while it was read: from {self.n_rows:,} rows to {n_rows:,}"
            )
        self.n_rows = n_rows


def _forms_in(census: Census) -> set[Form]:
    return {Form(code & FORM_BITS) for code in census} - {Form.MISSING}


def _count(codes: np.ndarray, first_cell: int, censuses: Sequence[Census]) -> None:
    """`codes` run through the columns row after row, and may begin and end within a row."""
    for offset in range(min(len(censuses), len(codes))):
        first_row, column = divmod(first_cell + offset, len(censuses))
        own, census = codes[offset :: len(censuses)], censuses[column]
        counts = np.bincount(own)
        for code in np.flatnonzero(counts).tolist():
            count, first = census.get(code) or (0, first_row + int((own == code).argmax()))
            census[code] = count + int(counts[code]), first


def _parquet(path: Path) -> str:
    return f"read_parquet({database.location(path)}, hive_partitioning = false)"


def _describe_parquet(connection: Connection, path: Path) -> tuple[list[str], list[str]]:
    """Return the columns' names and types."""
    schema = f"SELECT name, num_children FROM parquet_schema({database.location(path)})"
    (_, n_columns), *stored = connection.sql(schema).fetchall()
    limits.check(n_columns, limits.MOST_FILE_COLUMNS, str(path), "columns")
    rows = connection.sql(f"FROM {_parquet(path)}")
    # DuckDB renames the second of `a` and `A`. Unless columns nest, the file's schema lists the true names.
    names = [name for name, _ in stored] if len(stored) == n_columns else rows.columns
    return names, [own.id for own in rows.types]
