"""Files with the same columns, as one table: choosing its columns, and reading them in batches."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from tallyboost.data.files import arrays, parts, paths
from tallyboost.data.files.column import FileColumn
from tallyboost.data.files.options import Conventions, Options, ReadContext, listed
from tallyboost.data.files.parts import File, Part
from tallyboost.data.files.text_table import UNNAMED
from tallyboost.data.inputs.columns import storage
from tallyboost.data.inputs.embeddings import Embedding
from tallyboost.data.inputs.formats import NUMBERS, folded
from tallyboost.data.inputs.survey import NEEDS, Survey
from tallyboost.data.inputs.table import Table
from tallyboost.model.elements import embedding_lengths, user_names
from tallyboost.model.schema import Kind, Schema
from tallyboost.utils.threads import ThreadPool

Wanted: TypeAlias = Sequence[tuple[FileColumn, Kind | None]]
"""These are columns with the kinds to read them as. None asks for the Arrow array as the file has it."""
Features: TypeAlias = dict[str, tuple[FileColumn, Kind]]


class FileTable:
    """Files that act as one table. Their headers should hold the `expected` names."""

    def __init__(
        self,
        files: Sequence[Path],
        n_jobs: int | None,
        options: Options,
        expected: Sequence[str] = (),
        trained: Conventions | None = None,
    ) -> None:
        use_threads = ThreadPool(n_jobs).size >= pa.cpu_count()  # Arrow's pool belongs to the whole process
        self.context, self._n_jobs = ReadContext(options, trained or Conventions(), use_threads), n_jobs
        self._files = [parts.open_file(path, user_names(expected), self.context) for path in files]
        first, folders = self._files[0], list(map(paths.partitions, files))
        self.path, self.has_header, self.n_stored = first.path, first.has_header, len(first.names)
        self.columns: list[FileColumn] = []
        for name, *positions in zip(first.names, *(_positions(f, first) for f in self._files), strict=True):
            if None not in positions:
                self._add(name, list(map(Part, self._files, positions)))
        self._spare, self._surveyed = set(first.index), set[FileColumn]()
        """An index, or a folder that all files share, is a column only for those who ask for it by name."""
        for name in dict.fromkeys(key for own in folders for key in own if key not in first.names):
            cells = [own.get(name) for own in folders]
            self._add(name, [Part(file, None, cell) for file, cell in zip(self._files, cells, strict=True)])
            self._spare.update([name] if len(set(cells)) == 1 else [])
        self.names = [column.name for column in self.columns]

    def _add(self, name: str, own: list[Part]) -> None:
        self.columns.append(FileColumn(f"column {name!r}", name, own, self.context))

    def select(self, names: Sequence[str]) -> list[FileColumn]:
        """Return the column of each name or, failing that, the only one that differs just in letter case."""
        found = _matches(names, self.names)
        if absent := [name for name, own in zip(names, found, strict=True) if not own]:
            spell = self.context.options.spell
            hint = f". If that row is not the header, pass {spell(header=False)} or {spell(skip_lines=1)}"
            if not self.has_header or self._files[0].is_typed or len(absent) < len(names):
                hint = ""
            raise ValueError(f"{self.path} has no column {listed(absent)}. It has {listed(self.names)}{hint}")
        for name, own in zip(names, found, strict=True):
            if len(alike := {self.names[position] for position in own}) > 1:
                raise ValueError(f"{self.path} has columns {listed(sorted(alike))}: {name!r} could be either")
            if len(own) > 1:
                raise ValueError(f"{self.path} has more than one column named {name!r}: rename one")
        return [self.columns[position] for (position,) in found]

    def find(self, name: str) -> FileColumn:
        return self.select([name])[0]

    def others(self, needed: Collection[str]) -> list[str]:
        """Return the names of the columns that are not `needed` elsewhere, spare or ignored."""
        left_out = {*needed, *self._ignored(needed), *self._spare}
        return [name for name in self.names if name not in left_out]

    def _ignored(self, needed: Collection[str]) -> set[str]:
        """Return the names of the columns that the user leaves out, and refuse any that is `needed`."""
        options, known = self.context.options, set(self.names)
        ignored = {name if name in known else self.find(name).name for name in options.ignore}
        if both := ignored.intersection(needed):
            raise ValueError(f"{options.spell(ignore=min(both))} leaves out a column that is needed")
        return ignored

    def guess_kinds(self, taken: Collection[str], categorical: Collection[str]) -> dict[str, Kind]:
        """Return how to read each column that is not `taken` or left out."""
        ignored = self._ignored([column.name for column in self.select(list(categorical))])
        columns, kinds = self.select(self.others(taken)), dict[str, Kind]()
        self.survey([*columns, *self.select(list(taken))])
        for column in columns:
            if column.holds_lists:
                if column.name in categorical:
                    raise ValueError(f"{self.path}: {column.label} holds lists, which cannot be categories")
                kinds[column.name] = "number"
                continue
            column.category_hint = f"list the column in {self.context.options.listing}"
            kind = column.kind_of_labels() if column.name in categorical else column.guess_kind()
            if not column.parts[0].is_typed and column.name not in categorical:
                column.warn_of_other_case()
            # A separator at the end of each line makes a column that later files should not have to hold.
            if kind != "empty" or not column.name.startswith(UNNAMED):
                kinds[column.name] = kind
        for name in self._files[0].index:
            if name not in (*taken, *ignored):
                self.context.note("left out the index, which is no feature", name)
        if not kinds:
            but = ", but for those that are ignored" if ignored else ""
            raise ValueError(f"{self.path} has no column besides the target {listed(list(taken))}{but}")
        return kinds

    def features_of(self, kinds: Mapping[str, Kind]) -> Features:
        pairs = zip(kinds.items(), self.select(list(kinds)), strict=True)
        return {name: _feature(column, kind) for (name, kind), column in pairs}

    def features_as_trained(self, schema: Schema, taken: Collection[str] = ()) -> Features:
        """Find a model's features. If it has no names, they are the columns besides `taken`, in order."""
        every = schema.names or tuple(map(str, range(len(schema.columns))))
        names, others, lengths = user_names(every), self.others(taken), embedding_lengths(every)
        by_name = set(names) <= set(self.names) or (self.has_header and schema.names is not None)
        if not self.has_header:  # the features may be in their old places, despite any that are left out
            by_name &= self.n_stored in (self.context.trained.n_columns, len(names))
            if by_name and (both := set(names) & {*taken, *self._ignored(())}) and len(others) == len(names):
                raise ValueError(
                    f"{self.path} has no header, so {min(both)!r} could be a feature, as in training, or a "
                    f"further column beside the features. Add a header that names them: {listed(names)}"
                )
        if not by_name and len(others) != len(names):
            cause = "the model has no column names" if self.has_header else "the file has no header"
            raise ValueError(
                f"{cause}, so the model takes exactly {len(names)} columns, in order, "
                f"but {self.path} has {len(others)}: {listed(others)}"
            )
        left_out = set(self.names).difference(others)
        found = self.select(names) if by_name else [own for own in self.columns if own.name not in left_out]
        self._ignored([column.name for column in found])
        features, columns = Features(), dict(zip(every, schema.columns, strict=True))
        for name, column in zip(names, found, strict=True):
            if name in lengths:
                features[name] = _feature(column, "number")
                continue
            column.trained = name, (trained := columns[name])
            is_numbered = trained.kind == "category" and "text" not in trained.level_types
            features[name] = column, "number" if is_numbered else trained.kind
        return features

    def survey(self, columns: Sequence[FileColumn]) -> None:
        """Look at every cell of those columns that hold text, in one pass over each file."""
        columns = [column for column in dict.fromkeys(columns) if column not in self._surveyed]
        self._surveyed.update(columns)
        for file in range(len(self._files)):
            if texts := [column for column in columns if column.parts[file].is_text]:
                for _ in self._converted(file, texts, [partial(_survey, column, file) for column in texts]):
                    pass

    def reader(self, wanted: Wanted, n_outputs: int = 0) -> Callable[[], Iterator[list[Any]]]:
        """Check that the columns can be read as those kinds, and return what starts a pass over them."""
        self.survey(
            [own for own, kind in wanted if kind in NEEDS or (kind == "category" and not own.trained)]
        )
        others = Survey.joined(column.survey for column in self._surveyed if column.survey.found <= NUMBERS)
        as_they_are = [lambda array: array] * len(self._files)
        readers = [column.readers(kind, others) if kind else as_they_are for column, kind in wanted]

        def batches() -> Iterator[list[Any]]:
            batch, columns = None, [column for column, _ in wanted]
            for file, own in enumerate(zip(*readers, strict=True)):
                for batch in self._converted(file, columns, own, n_outputs):
                    yield batch
            if batch is None:
                more = (
                    f", and neither have the {len(self._files) - 1:,} other files" if self._files[1:] else ""
                )
                raise ValueError(f"{self.path} has no data rows{more}")

        return batches

    def _converted(
        self,
        file: int,
        columns: Sequence[FileColumn],
        readers: Sequence[Callable[..., Any]],
        n_outputs: int = 0,
    ) -> Iterator[list[Any]]:
        n_outputs += sum(column.length for column in columns)
        with closing(ThreadPool(self._n_jobs)) as threads:
            for batch in parts.batches([column.parts[file] for column in columns], n_outputs):
                yield threads.map(call, list(map(partial, readers, batch)))


def _survey(column: FileColumn, file: int, array: pa.Array) -> None:
    arrays.add_to_survey(column.survey, column.cleaned(column.parts[file], array))


def _feature(column: FileColumn, kind: Kind) -> tuple[FileColumn, Kind]:
    """Prepare a feature that may hold lists of numbers. If none has any, it is empty."""
    if kind != "number" or not column.holds_lists:
        return column, kind
    column.measure_lists()
    return column, "number" if column.length else "empty"


def table_of(features: Features, columns: Sequence[Any]) -> Table:
    """Return a batch as a table. Each of the `columns` is `Values` or an `Embedding`."""
    embeddings = {position: own for position, own in enumerate(columns) if isinstance(own, Embedding)}
    n_rows = embeddings[0].n_rows if 0 in embeddings else len(storage(columns[0]))
    return Table(n_rows, len(columns), tuple(features), columns.__getitem__).expanded(embeddings, "the file")


def _positions(file: File, first: File) -> Sequence[int | None]:
    """Return where `file` has each column of `first`. Only an index may be in just one of them."""
    if file.names == first.names:
        return range(len(first.names))
    found = [own[0] if len(own) == 1 else None for own in _matches(first.names, file.names)]
    lacks = [name for name, own in zip(first.names, found, strict=True) if own is None]
    uses = Counter(found)
    adds = [name for position, name in enumerate(file.names) if uses[position] != 1]
    lacks, adds = ([name for name in own if name not in (*first.index, *file.index)] for own in (lacks, adds))
    if told := [f"{verb} {listed(names)}" for verb, names in {"lacks": lacks, "adds": adds}.items() if names]:
        raise ValueError(f"{file.path} has other columns than {first.path}: it {' and '.join(told)}")
    return found


def _matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Return where `names` has each wanted name or, failing that, one like it that is not wanted itself."""
    exact, alike, taken = defaultdict(list), defaultdict(list), set(wanted)
    for position, name in enumerate(names):
        exact[name].append(position)
        if name not in taken:
            alike[folded(name)].append(position)
    return [exact[name] or alike[folded(name)] for name in wanted]
