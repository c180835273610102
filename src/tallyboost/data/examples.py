"""A set of rows, as the user gives it and as checked input. Fits and predictions all start from these."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.batches import CHUNK_BYTES, Batches, MakeBatches
from tallyboost.data.binning.binner import BinnedTable, Binner
from tallyboost.data.binning.scratch import ScratchBudget
from tallyboost.data.binning.sparse_binner import Nonzeros, is_mostly_zeros, sparse_binner, tile_entries
from tallyboost.data.binning.sparse_cuts import SparseCuts
from tallyboost.data.files.options import Conventions
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.parts import Parts
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.data.inputs.table import Table, as_table, open_table
from tallyboost.data.inputs.vectors import is_copy
from tallyboost.data.text.documents import Documents, read_documents
from tallyboost.exact.communicator import Communicator, Shard
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Schema, row_width
from tallyboost.utils import paging, sizes
from tallyboost.utils.arrays import Array, row_ranges, to_host, weighted_ranges

_MAX_TILE_BYTES = 32 << 20

Codes: TypeAlias = dict[int, np.ndarray]
"""These are `BinnedTable.codes`, on the host."""


@dataclass(frozen=True, eq=False)
class RawExamples:
    """The arguments that give one training set or eval set, before any is checked."""

    X: Any
    info: MetaInfo = field(default_factory=MetaInfo)
    prefix: str = ""
    """Errors name the set by this, as in "eval_set[0]'s "."""

    @property
    def qid_column(self) -> str | None:
        if isinstance(self.info.qid, str):
            return self.info.qid
        return getattr(self.X, "qid_column", None) if self._is_read else None

    @property
    def _is_read(self) -> bool:
        return hasattr(type(self.X), "as_examples") or isinstance(self.X, Examples)

    def or_queries_in(self, column: Any) -> "RawExamples":
        """Take a table's queries from the column of this name, unless they are given."""
        return self if self._is_read else replace(self, info=MetaInfo(qid=column) | self.info)

    def read(self) -> "Examples":
        """Check the arguments. If `X` is `Examples` or a `Dataset`, `info` overrides the fields it holds."""
        held = self.X.as_examples() if hasattr(type(self.X), "as_examples") else self.X
        if not isinstance(held, Examples):
            table, info = self.info.taken_from(as_table(self.X, f"{self.prefix}X"), f"{self.prefix}X")
            held = replace(Examples.of_table(table, MetaInfo()), qid_column=self.qid_column)
        elif (info := self.info).named_columns():
            raise TypeError(
                f"{self.prefix}X is a Dataset, whose columns are features already: name the qid column when "
                "you make it, or pass arrays"
            )
        info = info.read(held.table.n_rows, self.prefix, queries=held.info.qid)
        copies = {name for name, array in info.arrays().items() if is_copy(array, getattr(self.info, name))}
        return replace(held, info=held.info | info, prefix=self.prefix, copies=frozenset(copies))


@dataclass(frozen=True)
class Examples:
    """One worker's rows of a set, checked: a table of features, and the `MetaInfo` that goes with it."""

    table: Table | Parts | Batches | BinnedTable
    info: MetaInfo
    shard: Shard
    prefix: str = ""
    copies: frozenset[str] = frozenset()
    """These fields of `info` could not be read in place."""
    conventions: Conventions | None = None
    """If the rows came from files, this is how those were read."""
    qid_column: str | None = None
    """The name of the column that the queries came from."""

    @classmethod
    def of_table(cls, table: Table | Batches | BinnedTable, info: MetaInfo) -> "Examples":
        """Return a set whose rows are all in this process."""
        return cls(table, info, Shard.whole(table.n_rows))

    @classmethod
    def without_table(cls, info: MetaInfo, shard: Shard) -> "Examples":
        """Return a set that has no columns, for work on its targets alone."""
        return cls(open_table(np.empty((shard.n_rows, 0)), "X"), info, shard)

    @classmethod
    def of_parts(
        cls, parts: Mapping[int, tuple[Any, MetaInfo]], n_parts: int, comm: Communicator, prefix: str = ""
    ) -> "Examples":
        """Check this worker's partitions, which are keyed by their numbers. All workers take part."""
        return cls(*Parts.read(parts, n_parts, comm, prefix), prefix)

    @classmethod
    def of_batches(
        cls,
        make_batches: MakeBatches,
        categorical: Sequence[Any] | None,
        keeps_sample: bool,
        limit: int | str | None,
    ) -> "Examples":
        """Make the first pass over batches. Their shape is not known yet, so it takes shares of `limit`."""
        size = sizes.parse(limit)
        scratch, sample_limit = (CHUNK_BYTES, None) if size is None else (size // 4, size // 2)
        return cls.of_table(*Batches.read(make_batches, scratch, categorical, keeps_sample, sample_limit))

    def with_info(self, **arrays: np.ndarray | None) -> "Examples":
        """Return the same rows with some fields of `info` replaced."""
        return replace(self, info=replace(self.info, **arrays))

    @property
    def target(self) -> np.ndarray:
        if self.info.y is None:
            raise ValueError(f"fit requires y to be passed, but the target {self.prefix}y is None")
        return self.info.y

    def weights(self) -> Weights:
        """Return the weights as sums over rows take them. All workers take part."""
        return Weights.of(self.info.weight, self.shard, f"{self.prefix}sample_weight")

    @property
    def copied_info(self) -> MetaInfo:
        """The fields that take memory of their own, as groups and queries always do, being hashed."""
        return self.info.only({*self.copies, "groups", "qid"})

    @property
    def gpu_array(self) -> Array | None:
        return self.table.gpu_array

    def aligned(self, names: tuple[str, ...] | None, n_columns: int, expecter: str) -> "Examples":
        if isinstance(self.table, BinnedTable):
            return self
        return replace(self, table=self.table.aligned(names, n_columns, f"{self.prefix}X", expecter))

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.table.layout

    @property
    def binned(self) -> BinnedTable | None:
        return self.table if isinstance(self.table, BinnedTable) else None

    @property
    def sparse_matrices(self) -> list[tuple[int, SparseRows]] | None:
        """Each of this worker's matrices with its first row, if all are sparse and in memory."""
        if not isinstance(self.table, Table | Parts):
            return None
        tables = list(self.table.tables())
        found = [(first, table.sparse) for first, table in tables if table.sparse]
        return found if len(found) == len(tables) else None

    def _matrices(self) -> Iterable[tuple[int, SparseRows]]:
        return self.table.matrices() if isinstance(self.table, Batches) else self.sparse_matrices or ()

    @property
    def _nonzeros(self) -> Nonzeros | None:
        if isinstance(self.table, Batches | BinnedTable):
            return self.table.nonzeros
        if (matrices := self.sparse_matrices) is None:
            return None
        return reduce(Nonzeros.plus, (matrix for _, matrix in matrices), Nonzeros())

    def count_nonzeros(self) -> Nonzeros | None:
        """Return this worker's entries, if sparse bins would pay. All workers take part."""
        own = self._nonzeros
        counts = [found.n_entries for found in self.shard.comm.all_gather(own) if found]
        pays = self.binned or is_mostly_zeros(self.shard.total_rows, self.layout[1], sum(counts))
        return own if pays and len(counts) == self.shard.comm.size else None

    def sparse_schema(
        self, weights: Weights, max_bin: int, backend: Backend, scratch: int, keeps_values: bool = False
    ) -> Schema:
        """Find the cuts of rows that have `count_nonzeros`. All workers take part."""
        names, n_columns = self.layout
        scratch = ScratchBudget.for_sparse(scratch, n_columns, backend.on_gpu)
        matrices: Any = self.sparse_matrices
        if isinstance(self.table, Batches):
            matrices = self.table.repeatable(tile_entries(scratch // 4))
        search = SparseCuts(matrices, n_columns, weights, max_bin, scratch, keeps_values)
        return self.with_notations(replace(search.schema(backend.threads), names=names))

    def sparse_bins(self, schema: Schema, backend: Backend, scratch: int, rows: slice | None = None) -> Array:
        """Return the features of rows that have `count_nonzeros`, on the device."""
        bins, table = self.host_sparse_bins(schema, backend, scratch, rows), self.binned
        is_held = table and bins is table.bins.on_host and backend.holds(table.storage)
        return table.bins if table and is_held else backend.held_bins(bins)

    def host_sparse_bins(
        self,
        schema: Schema,
        backend: Backend,
        scratch: int,
        rows: slice | None = None,
        is_paged: bool = False,
    ) -> SparseBins:
        """Return them on the host. Only a lone matrix or a Dataset can give some `rows`."""
        scratch = ScratchBudget.for_sparse(scratch, self.layout[1], backend.on_gpu)
        if self.binned:
            return self.binned.sparse_features(schema, scratch, rows or slice(0, self.table.n_rows))
        binner, nonzeros = sparse_binner(schema), self._nonzeros
        assert nonzeros is not None
        n_rows, n_entries = self.table.n_rows, nonzeros.n_entries
        if rows:
            ((_, matrix),) = self._matrices()
            n_rows, n_entries = rows.stop - rows.start, matrix.count(rows)
        # Unlike a loop, `map` holds no batch while the source makes the next.
        tiles = map(lambda own: binner.tiles_of(own[1], scratch, rows), self._matrices())  # noqa: C417
        return binner.bin(chain.from_iterable(tiles), n_rows, n_entries, is_paged)

    def with_notations(self, schema: Schema) -> Schema:
        """Add those of the files that the rows came from, so that a frame's text will be read alike."""
        if not (found := self.conventions) or not (found.day_first or found.decimal):
            return schema
        pairs = zip(schema.column_names, schema.columns, strict=True)
        return replace(
            schema,
            columns=tuple(replace(c, notation=found.notation(name, c.kind)) for name, c in pairs),
        )

    def release(self) -> None:
        """Take what has been read of a Dataset's file out of memory, until it is next used."""
        if self.binned:
            for array in (*self.binned.arrays(), *self.info.arrays().values()):
                paging.release(array)

    def check_bins(self, schema: Schema) -> None:
        """Refuse rows that are binned already, unless their bins settle those of `schema`."""
        if self.binned and not self.binned.gives_features_of(schema):
            raise ValueError(
                f"{self.prefix}Dataset has other bins than the training data: "
                "make it with Dataset(X, y, reference=the_training_dataset), or pass the raw table, "
                "which a model needs once warm_start has taken it to rows with other bins"
            )

    def write_features(
        self,
        schema: Schema,
        backend: Backend,
        bins: Array,
        scratch: int,
        codes: Codes | None = None,
        warns: bool = False,
    ) -> None:
        """Write the features of `schema` to the first columns of `bins`, and fill any `codes` of columns.

        With `warns`, tell of columns whose values are mostly no levels of `schema`.
        """
        codes, n_rows = codes or {}, self.table.n_rows
        if isinstance(self.table, BinnedTable):
            return self.table.copy_features(schema, backend, bins, codes, scratch, slice(0, n_rows))
        binner, scratch = Binner(schema, warns=warns), self._beside_kept_columns(backend, scratch)
        for first, table in self.table.tables():
            own = slice(first, first + table.n_rows)
            own_codes = {position: array[own] for position, array in codes.items()}
            binner.write(table, slice(0, table.n_rows), backend, bins[own], own_codes, scratch)
            table.kept.clear()
            if own.stop == n_rows:
                binner.warn_of_unseen(table)
            del table  # before the source makes the next batch

    def write_bins(
        self, schema: Schema, backend: Backend, bins: Array, scratch: int, warns: bool = False
    ) -> Codes:
        """Write the features, and return the codes that target encoding needs."""
        coded, n_rows = schema.many_level_columns, self.table.n_rows
        held = self.binned.codes_for(schema) if self.binned else {}
        codes = {position: np.empty(n_rows, np.int32) for position in coded if position not in held}
        self.write_features(schema, backend, bins, scratch, codes, warns)
        return {position: to_host((held | codes)[position]) for position in coded}

    def documents(self, schema: Schema, backend: Backend, scratch: int) -> dict[int, Documents]:
        """Return the terms of each column of free text, in a pass of their own."""
        vocabularies, scratch = schema.vocabularies, ScratchBudget.of(scratch, 0, backend.on_gpu).host
        if isinstance(self.table, BinnedTable):
            rows = slice(0, self.table.n_rows)
            return {position: self.table.documents_of(position, rows) for position in vocabularies}
        parts: dict[int, list[Documents]] = {position: [] for position in vocabularies}
        for _, table in self.table.tables() if vocabularies else ():
            for position, vocabulary in vocabularies.items():
                chunks = read_documents(table, position, vocabulary, slice(0, table.n_rows), scratch // 2)
                parts[position] += (documents for _, documents in chunks)
            del table  # before the source makes the next batch
        return {position: Documents.joined(parts.pop(position)) for position in vocabularies}

    def tiles(self, schema: Schema, backend: Backend, scratch: int) -> Iterator[tuple[slice, Array, Codes]]:
        """Yield ranges of rows with what `write_bins` would make of them, in one pass that keeps no bins."""
        width, coded = row_width(schema.n_features), schema.many_level_columns
        scratch = self._beside_kept_columns(backend, scratch)
        size = min(scratch // 4, _MAX_TILE_BYTES) // (4 * width + 4 * len(coded) + 48)
        binner = Binner(schema)
        for first, table in [(0, self.table)] if isinstance(self.table, BinnedTable) else self.table.tables():
            for rows in row_ranges(table.n_rows, size):
                bins = backend.zeros((rows.stop - rows.start, width), np.uint8)
                codes = {position: np.empty(len(bins), np.int32) for position in coded}
                if isinstance(table, BinnedTable):
                    table.copy_features(schema, backend, bins, codes, scratch // 2, rows)
                else:
                    binner.write(table, rows, backend, bins, codes, scratch // 2)
                yield slice(first + rows.start, first + rows.stop), bins, codes
            del table  # before the source makes the next batch

    def sparse_tiles(
        self, schema: Schema, backend: Backend, scratch: int
    ) -> Iterator[tuple[slice, Array, Codes]]:
        """Yield what `tiles` does, with `SparseBins` on the host."""
        scratch = ScratchBudget.for_sparse(scratch, self.layout[1], backend.on_gpu)
        if self.binned:
            for rows in weighted_ranges(self.binned.bins.on_host.starts, scratch // 32, scratch // 256):
                yield rows, self.binned.sparse_features(schema, scratch // 2, rows), {}
                self.binned.bins.release(rows)
            return
        binner = sparse_binner(schema)
        for first, matrix in self._matrices():
            for rows in weighted_ranges(matrix.starts, scratch // 32, scratch // 256):
                tiles = binner.tiles_of(matrix, scratch // 2, rows)
                bins = binner.bin(tiles, rows.stop - rows.start, matrix.count(rows))
                yield slice(first + rows.start, first + rows.stop), bins, {}
            del matrix  # before the source makes the next batch

    def _beside_kept_columns(self, backend: Backend, scratch: int) -> int:
        """Return what is left of `scratch` beside the columns that tables keep, or drop those."""
        tables = [table for _, table in self.table.tables()] if isinstance(self.table, Table | Parts) else []
        kept = 0 if backend.on_gpu else sum(table.kept_bytes for table in tables)
        if kept <= scratch // 2:
            return scratch - kept
        for table in tables:
            table.kept.clear()
        return scratch
