"""Building a `Dataset`: binning rows once, within a memory limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from tallyboost import params
from tallyboost.backends import open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.data.binning.batches import Batches
from tallyboost.data.binning.binner import BinnedTable
from tallyboost.data.binning.inference import SchemaInference
from tallyboost.data.binning.scratch import cuts_bytes, min_scratch, min_sparse_scratch
from tallyboost.data.binning.sparse_binner import Nonzeros, has_plain_numbers, most_column_bins
from tallyboost.data.examples import Codes, Examples
from tallyboost.data.text.prose import ProseColumns
from tallyboost.exact.weights import check_some_positive
from tallyboost.model.schema import Schema, row_width
from tallyboost.utils import paging, sizes
from tallyboost.utils.arrays import Array, row_ranges

_AMPLE_SCRATCH = 128 << 20
_MIN_SET_ASIDE = 128 << 20

Room: TypeAlias = Callable[[dict[str, int], int], int]
"""Given the bytes that are held and the least scratch, it returns what is left of the limit, or refuses."""


@dataclass(frozen=True)
class Binning:
    """The options of a `Dataset`, which say how its rows are binned and with which resources."""

    max_bin: int
    categorical_features: Sequence[str | int] | None
    reference: BinnedTable | None
    device: str
    n_jobs: int | None
    memory_limit: int | str | None
    text_features: Sequence[str | int] | str | None = "auto"

    def __post_init__(self) -> None:
        if self.reference:
            self.reference.check_agrees(self.max_bin, self.categorical_features, self.text_features)

    @property
    def n_bins(self) -> int:
        """The `max_bin` that the rows get."""
        return self.reference.max_bin if self.reference else min(int(self.max_bin), params.MAX_BINS)

    def table(self, schema: Schema, bins: Array, codes: Codes) -> BinnedTable:
        return BinnedTable(schema, bins, codes, self.n_bins, self.reference is not None)

    def build(self, given: Examples) -> Examples:
        """Return the rows with their table binned: like the reference, or with cuts of its own."""
        if self.reference:
            given = given.aligned(*self.reference.layout, "the reference")
        with open_backend(self.device, self.n_jobs, given.gpu_array) as backend:
            return _build(given, self, backend)


def _build(given: Examples, options: Binning, backend: Backend) -> Examples:
    reference, comm = options.reference, given.shard.comm
    check_some_positive(given.info.weight, comm)
    named = sizes.parse(options.memory_limit)
    limit = named or backend.free_bytes() // 2  # the fit needs some too
    # Vectors, codes and the sample stay on the host, which a GPU's limit does not count.
    prepared_weights = 0 if given.info.weight is None else 4 * given.shard.n_rows
    held = {} if backend.on_gpu else {"targets and weights": given.info.nbytes + prepared_weights}
    room_beside = partial(_room, limit, named is not None, given.shard.n_rows)
    lists_any = any(map(params.lists_columns, (options.categorical_features, options.text_features)))
    is_plain = has_plain_numbers(reference.schema) if reference else not lists_any
    nonzeros = given.count_nonzeros() if is_plain else None
    # A tight limit may have no room to copy CSC by row.
    if nonzeros and all(comm.all_gather(backend.on_gpu or 2 * nonzeros.copy_bytes <= limit)):
        table = _sparse_table(given, nonzeros, options, backend, room_beside, held)
    else:
        table = _dense_table(given, options, backend, room_beside, held)
    if isinstance(given.table, Batches) and not backend.on_gpu:
        given = replace(given, info=given.info.map(_set_aside))
    return replace(given, table=table, prefix="")


def _sparse_table(
    given: Examples,
    nonzeros: Nonzeros,
    options: Binning,
    backend: Backend,
    room_beside: Room,
    held: dict[str, int],
) -> BinnedTable:
    schema, shard, n_columns = options.reference and options.reference.schema, given.shard, given.layout[1]
    on_gpu, host_bytes = backend.on_gpu, backend.device.host_bytes
    size = 4 * nonzeros.n_entries + 8 * (shard.n_rows + 1) + row_width(n_columns)
    writing = min_sparse_scratch(0, n_columns, nonzeros.longest_row, on_gpu)
    pages = host_bytes(2 * paging.EDGE_BYTES)  # of the starts and of the entries
    held["CSC by row"] = host_bytes(nonzeros.copy_bytes)
    if not schema:
        inferring = min_sparse_scratch(shard.total_rows, n_columns, nonzeros.longest_row, on_gpu)
        n_cuts = most_column_bins(n_columns, nonzeros.n_entries * shard.comm.size, options.n_bins)
        held["cuts"] = host_bytes(cuts_bytes(n_columns, 2 * n_cuts))  # with each bin's median
        room = room_beside(held, max(inferring, writing + min(size, pages)))
        scratch = max(min(room, _AMPLE_SCRATCH), inferring)
        schema = given.sparse_schema(given.weights(), options.n_bins, backend, scratch, keeps_values=True)
    n_cuts = sum(map(len, schema.feature_cuts))  # of which the binner has a copy
    held["cuts"] = host_bytes(
        cuts_bytes(0, n_cuts) + cuts_bytes(n_columns, 2 * n_cuts) * (not options.reference)
    )
    room = room_beside(held, writing + min(size, pages))
    backend.trim(size)
    fits = room - size >= writing
    scratch = max(min(room - (size if fits else pages), _AMPLE_SCRATCH), writing)
    bins = given.host_sparse_bins(schema, backend, scratch, is_paged=not (fits or on_gpu))
    return options.table(schema, bins.moved(backend.asarray) if on_gpu and fits else bins, {})


def _dense_table(
    given: Examples, options: Binning, backend: Backend, room_beside: Room, held: dict[str, int]
) -> BinnedTable:
    reference, max_bin = options.reference, options.n_bins
    schema = reference.schema if reference else None
    n_rows, n_columns, on_gpu = given.shard.n_rows, given.layout[1], backend.on_gpu
    writing = min_scratch(n_rows, 0, n_columns, on_gpu)
    size, pages = n_rows * row_width(n_columns), 0 if on_gpu else 2 * paging.FOLIO_BYTES
    min_to_write = writing + min(size, pages)
    inferring = min_scratch(n_rows, given.shard.total_rows, n_columns, on_gpu) if schema is None else 0
    room = room_beside(held, max(inferring, min_to_write))
    if room - size < writing and not on_gpu:
        paging.check_room(size)
    if schema is None:
        if isinstance(given.table, Batches) and not on_gpu:
            if room - given.table.sample_bytes < inferring:
                given.table.first_pass = None  # further passes take its place
            room -= given.table.sample_bytes
        assert not isinstance(given.table, BinnedTable)
        arguments = max_bin, options.categorical_features, backend, max(min(room, _AMPLE_SCRATCH), inferring)
        prose = ProseColumns(given.layout, options.text_features, None, None if on_gpu else room)
        inference = SchemaInference(given.table, given.weights(), *arguments, keeps_values=True, prose=prose)
        schema = given.with_notations(inference.run())
    documents = given.documents(schema, backend, max(min(room, _AMPLE_SCRATCH), writing))
    if not on_gpu:
        held["terms of text"] = sum(own.nbytes for own in documents.values())
        held["category codes"] = 4 * n_rows * len(schema.many_level_columns)
    room, shape = room_beside(held, min_to_write), (n_rows, row_width(n_columns))
    backend.trim(size + inferring)
    if room - size >= writing:
        bins, room = backend.zeros(shape, np.uint8), room - size
    else:
        bins = backend.paged_bins(shape)
    codes = given.write_bins(
        schema, backend, bins, max(min(room, _AMPLE_SCRATCH), writing), warns=bool(reference)
    )
    return replace(options.table(schema, bins, codes), documents=documents)


def _set_aside(vector: np.ndarray) -> np.ndarray:
    """Move a long vector to a temporary file, if there is room: a fit reads it only to make its own copy."""
    if vector.nbytes < _MIN_SET_ASIDE or vector.dtype.kind not in "biuf":
        return vector
    try:
        copy = paging.temporary_bytes(vector.nbytes).view(vector.dtype).reshape(vector.shape)
    except OSError:
        return vector
    for rows in row_ranges(len(vector), paging.FOLIO_BYTES // vector[:1].nbytes):
        copy[rows] = vector[rows]
        paging.release(copy[rows])
    return copy


def _room(limit: int, is_named: bool, n_rows: int, held: dict[str, int], min_scratch: int) -> int:
    """Return what `held` leaves of a limit that the user may have named. `min_scratch` must fit in that."""
    needs = held | {"scratch": min_scratch}
    if (need := sum(needs.values())) > limit:
        size = sizes.describe(limit)
        parts = ", ".join(f"{name} {sizes.describe(own)}" for name, own in needs.items() if own)
        subject = f"memory_limit={size}" if is_named else f"half of the free memory, {size},"
        remedy = "Raise it" if is_named else "Set memory_limit, free some memory"
        raise sizes.MemoryLimitError(
            f"{subject} is too small: a Dataset of {n_rows:,} rows needs "
            f"{sizes.describe(need, round_up=True)} even with its bins paged ({parts}). "
            f"{remedy} or use more workers."
        )
    return limit - sum(held.values())
