"""Files with the same columns, as one table: finding its columns by name, and reading them in batches."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tallyboost import sizes
from tallyboost.backends.threads import ThreadPool
from tallyboost.data.columns import Values
from tallyboost.data.files import database
from tallyboost.data.files.cells import Cells, Part, ReadAs
from tallyboost.data.files.options import Conventions, Options
from tallyboost.data.files.sources import Source

_MOST_LISTED = 12
_THREAD_BYTES, _COLUMN_BYTES = 48 << 20, 2 << 20
"""About what each of DuckDB's threads holds, and more for each column: wide tables get fewer threads."""
_AMPLE_BYTES = 512 << 20


@dataclass(frozen=True)
class FileTable:
    sources: list[Source]
    """The files that have rows."""
    columns: list[Cells]
    options: Options
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def conventions(self) -> Conventions:
        return Conventions()

    @property
    def path(self) -> Path:
        """The file that stands for all, in errors about their columns."""
        return self.sources[0].path

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def numbers_in_header(self) -> list[str]:
        """These suggest that a CSV file has no header, and that its first row was taken for one."""
        names = [] if self.sources[0].typed else self.names
        return [name for name in names if re.fullmatch(r"[-+]?\.?\d[-+.\deE]*", name)]

    def select(self, names: Sequence[str]) -> list[Cells]:
        counts = Counter(self.names)
        if absent := [name for name in names if not counts[name]]:
            hint = "" if self.sources[0].typed else " (a CSV file's first line must name the columns)"
            raise ValueError(f"{self.path} has no column {listed(absent)}. It has {listed(self.names)}{hint}")
        if repeated := [name for name in names if counts[name] > 1]:
            raise ValueError(f"{self.path} has more than one column named {repeated[0]!r}: rename one")
        by_name = dict(zip(self.names, self.columns, strict=True))
        return [by_name[name] for name in names]

    def find(self, name: str) -> Cells:
        """Return the column of that name or, failing that, the only one that differs just in letter case."""
        alike = [own for own in self.names if own.casefold() == name.casefold()]
        return self.select(alike if len(alike) == 1 else [name])[0]

    def survey(self) -> None:
        """Look at all columns of the CSV files at once, where guessing their kinds would take a pass each."""
        for source in self.sources:
            source.survey([] if source.typed else range(len(source.names)))

    def reader(
        self, wanted: Sequence[tuple[Cells, ReadAs]], n_outputs: int = 0
    ) -> Callable[[], Iterator[list[Values]]]:
        """Check that the columns can be read as those kinds, and return what starts a pass over them.

        Batches are shorter if the caller will make `n_outputs` further values for each row.
        """
        for i, source in enumerate(self.sources):
            source.survey(
                cells.parts[i].position for cells, kind in wanted if not cells.parts[i].stores(kind)
            )
        readings = [cells.reading(kind) for cells, kind in wanted]

        def batches() -> Iterator[list[Values]]:
            for i, source in enumerate(self.sources):
                for batch in source.select([reading.expressions[i] for reading in readings], n_outputs):
                    yield [own.finish(column, source) for own, column in zip(readings, batch, strict=True)]

        return batches


@contextmanager
def open_table(
    paths: Sequence[Path],
    n_jobs: int | None,
    memory_limit: int | str | None = None,
    options: Options | None = None,
    expected: Sequence[str] = (),
    trained: Conventions | None = None,
) -> Iterator[FileTable]:
    room = min(sizes.parse(memory_limit) or _AMPLE_BYTES, _AMPLE_BYTES)
    with database.connect(f"read {paths[0]}") as connection:
        first, *others = sources = [Source.open(connection, path) for path in paths]
        positions = {source: _positions(source, first) for source in sources}
        if not (filled := [source for source in sources if source.n_rows != 0]):
            more = f", and neither have the {len(others):,} other files" if others else ""
            raise ValueError(f"{first.path} has no data rows{more}")
        n_threads = min(room // (_THREAD_BYTES + _COLUMN_BYTES * len(first.names)), ThreadPool(n_jobs).size)
        with database.explaining(f"read {first.path}"):
            connection.execute(f"SET threads = {max(n_threads, 1)}")
        columns = [
            Cells(name, [Part(source, positions[source][column]) for source in filled])
            for column, name in enumerate(first.names)
        ]
        yield FileTable(filled, columns, options or Options())


def _positions(source: Source, first: Source) -> Sequence[int]:
    """Return where `source` has each column of `first`."""
    if source.names == first.names:
        return range(len(first.names))
    own, wanted = Counter(source.names), Counter(first.names)
    if own != wanted:
        differences = {"lacks": list(wanted - own), "adds": list(own - wanted)}
        told = " and ".join(f"{verb} {listed(names)}" for verb, names in differences.items() if names)
        raise ValueError(f"{source.path} has other columns than {first.path}: it {told}")
    positions = {name: position for position, name in enumerate(source.names)}
    return [positions[name] for name in first.names]


def listed(items: Sequence[object]) -> str:
    shown = ", ".join(repr(item)[:80] for item in items[:_MOST_LISTED])
    return shown if len(items) <= _MOST_LISTED else f"{shown} and {len(items) - _MOST_LISTED:,} more"
