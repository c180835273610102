"""Looking up the bins of a schema's crosses, from their columns' bins and codes.

All crosses share one table of each kind, so a lone row takes a dozen array calls, however many there are.
"""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.model.crosses import MAX_COLUMNS, CategoryCross, NumberCross
from tallyboost.model.schema import Schema
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, beside, namespace, row_ranges, taken_to

_HOST_TILE_BYTES = 1 << 20
_NUMBER_BYTES, _TABLE_BYTES, _CATEGORY_BYTES = 32, 96, 24  # for each row of a tile, and each such thing

WriteColumns: TypeAlias = Callable[[slice, Array, Mapping[int, np.ndarray], int], None]
"""Given rows, their bins, the codes to fill and scratch, it writes all features but the crosses."""


class CrossLookup:
    """The tables of one schema's crosses. Threads may share them."""

    def __init__(self, schema: Schema) -> None:
        numbers = {f: cross for f, cross in schema.crosses.items() if isinstance(cross, NumberCross)}
        categories = {f: cross for f, cross in schema.crosses.items() if isinstance(cross, CategoryCross)}
        self.coded = sorted({position for cross in categories.values() for position in cross.columns})
        """The columns whose codes `write` needs."""
        self._numbers = _NumberTables(numbers, schema) if numbers else None
        self._categories = _CategoryTables(categories, schema, self.coded) if categories else None
        self.row_bytes = _NUMBER_BYTES * len(numbers) + _CATEGORY_BYTES * len(categories)
        self.row_bytes += _TABLE_BYTES * len(schema.combinations)

    def write(self, bins: Array, codes: Array) -> None:
        """Fill in the crosses of `bins`. `codes` is `(rows, coded columns)`, on the same device."""
        if self._numbers:
            self._numbers.write(bins)
        if self._categories:
            self._categories.write(bins, codes)

    def write_after(
        self,
        write_columns: WriteColumns,
        rows: slice,
        backend: Backend,
        bins: Array,
        codes: Mapping[int, np.ndarray],
        scratch: int,
    ) -> None:
        """Call `write_columns` on ranges of `rows`, and follow each with the crosses."""
        if not self.row_bytes:
            return write_columns(rows, bins, codes, scratch)
        for part in row_ranges(len(bins), scratch // 4 // (4 * len(self.coded) + 1)):
            found = np.empty((len(self.coded), part.stop - part.start), np.int32)
            wanted = {position: own[part] for position, own in codes.items()}
            among_all = slice(rows.start + part.start, rows.start + part.stop)
            crossed = dict(zip(self.coded, found, strict=True))
            write_columns(among_all, bins[part], wanted | crossed, scratch - found.nbytes)
            for position in wanted.keys() & crossed.keys():
                wanted[position][:] = crossed[position]
            self._write_tiles(backend, bins[part], found.T, scratch // 2)

    def _write_tiles(self, backend: Backend, bins: Array, codes: np.ndarray, scratch: int) -> None:
        def write(rows: slice, _: int) -> None:
            self.write(bins[rows], taken_to(bins, codes[rows]))
            paging.release(bins[rows])

        n_threads = 1 if backend.on_gpu else backend.threads.size
        size = scratch if backend.on_gpu else min(scratch // n_threads, _HOST_TILE_BYTES)
        with beside(bins):
            backend.threads.run(write, row_ranges(len(bins), size // self.row_bytes), n_threads)


class _NumberTables:
    def __init__(self, crosses: Mapping[int, NumberCross], schema: Schema) -> None:
        tables = [cross.table(schema.feature_cuts) for cross in crosses.values()]
        firsts, seconds = np.array([cross.features for cross in crosses.values()]).T
        widths, cells = np.array([t.shape[1] for t in tables]), np.concatenate([t.ravel() for t in tables])
        self._arrays = (np.array(list(crosses)), firsts, seconds, widths, _starts(tables), cells)

    def write(self, bins: Array) -> None:
        features, firsts, seconds, widths, starts, cells = (taken_to(bins, own) for own in self._arrays)
        bins[:, features] = cells[bins[:, firsts] * widths + bins[:, seconds] + starts]


class _CategoryTables:
    """Each table of combinations gets a range of keys of its own, so one search serves them all."""

    def __init__(self, crosses: Mapping[int, CategoryCross], schema: Schema, coded: list[int]) -> None:
        tables, first_key, keys = schema.combinations, 0, []
        parts, part_columns = list[np.ndarray](), list[int]()  # for each digit: what each code adds to a key
        for table in tables:
            own = [d * np.int64(stride) for d, stride in zip(table.digits, table.strides, strict=True)]
            spare = MAX_COLUMNS - len(own)
            parts += [own[0] + first_key, *own[1:], *[np.zeros_like(own[0])] * spare]
            part_columns += map(coded.index, [*table.columns, *table.columns[:1] * spare])
            keys.append(table.keys + first_key)
            first_key += math.prod(table.radices)
        sources = np.array([tables.index(cross.combinations) for cross in crosses.values()])
        cells = [cross.bins for cross in crosses.values()]
        self._to_keys = (np.array(part_columns), _starts(parts), np.concatenate(parts))
        self._to_codes = (np.concatenate([*keys, [first_key]]), _starts(keys) - 1)
        self._to_bins = (np.array(list(crosses)), sources, _starts(cells), np.concatenate(cells))

    def write(self, bins: Array, codes: Array) -> None:
        columns, starts, parts = (taken_to(bins, own) for own in self._to_keys)
        added = parts[codes[:, columns] + starts]
        keys = sum(added[:, place::MAX_COLUMNS] for place in range(MAX_COLUMNS))
        known, before = (taken_to(bins, own) for own in self._to_codes)
        places = namespace(bins).searchsorted(known, keys)
        found = (places - before) * (known[places] == keys)
        features, sources, starts, cells = (taken_to(bins, own) for own in self._to_bins)
        bins[:, features] = cells[found[:, sources] + starts]


def _starts(arrays: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *(array.size for array in arrays[:-1])])
