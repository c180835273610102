"""Bins that leave out the cells of a sparse matrix's zeros. They give the same model as dense ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallyboost.backends.layout import BIN_BITS
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, row_ranges, weighted_ranges
from tallyboost.utils.caching import cached_property

_TILE_ENTRIES = 1 << 13


@dataclass(frozen=True, eq=False)
class SparseBins:
    """Rows in compressed form. Kernels take them on any device, and the methods here work on the host."""

    starts: Array
    """int64: where each row starts in `entries`, and where the last one ends."""
    entries: Array
    """uint32 `feature << BIN_BITS | bin`, ascending within a row."""
    defaults: Array
    """The uint8 bin of each padded feature in the rows that have no entry for it, and only in those."""
    original: "SparseBins | None" = field(default=None, repr=False)
    """The host's bins, of which these are a copy on a GPU."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.defaults)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.starts, self.entries, self.defaults

    @property
    def on_host(self) -> "SparseBins":
        return self if self.original is None else self.original

    def moved(self, upload: Callable[[np.ndarray], Array]) -> "SparseBins":
        own = self.on_host
        return SparseBins(upload(own.starts), upload(own.entries), upload(own.defaults), own)

    @classmethod
    def joined(cls, parts: Sequence["SparseBins"]) -> "SparseBins":
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        return cls(starts, np.concatenate([part.entries for part in parts]), parts[0].defaults)

    def rows(self, rows: slice) -> "SparseBins":
        """Return a range of rows on the host, which shares their entries."""
        own = self.on_host
        starts = own.starts[rows.start : rows.stop + 1]
        return SparseBins(starts - starts[0], own.entries[starts[0] : starts[-1]], own.defaults)

    def tiles(
        self, size: int = _TILE_ENTRIES, rows: slice | None = None
    ) -> Iterator[tuple[slice, "SparseBins"]]:
        """Yield ranges of one row, or of at most `size` rows and `size` entries, among `rows` or all."""
        first, last = (rows.start, rows.stop) if rows else (0, len(self))
        for some in weighted_ranges(self.on_host.starts[first : last + 1], size, max(size, 1)):
            yield some, self.rows(slice(first + some.start, first + some.stop))

    def release(self, rows: slice) -> None:
        """Take some rows out of memory until they are next used, if they are mapped from a file."""
        own = self.on_host
        paging.release(own.entries[own.starts[rows.start] : own.starts[rows.stop]])
        paging.release(own.starts[rows.start : rows.stop + 1])

    def dense(self, rows: slice) -> np.ndarray:
        bins = np.tile(self.on_host.defaults, (rows.stop - rows.start, 1))
        for some, tile in self.tiles(rows=rows):
            numbers = np.repeat(np.arange(some.start, some.stop), np.diff(tile.starts))
            bins[numbers, tile.entries >> BIN_BITS] = tile.entries.astype(np.uint8)
        self.release(rows)
        return bins

    @cached_property
    def longest_row(self) -> int:
        starts = self.on_host.starts
        lengths = (np.diff(starts[own.start : own.stop + 1]) for own in row_ranges(len(self), _TILE_ENTRIES))
        return max((int(some.max()) for some in lengths), default=0)

    def take(self, rows: np.ndarray) -> "SparseBins":
        own = self.on_host
        starts = np.append(0, (own.starts[rows + 1] - own.starts[rows]).cumsum())
        entries = np.empty(starts[-1], np.uint32)
        for some in weighted_ranges(starts, _TILE_ENTRIES):
            first, last = starts[some.start], starts[some.stop]
            shifts = np.repeat(
                own.starts[rows[some]] - starts[some], np.diff(starts[some.start : some.stop + 1])
            )
            entries[first:last] = own.entries[np.arange(first, last) + shifts]
        return SparseBins(starts, entries, own.defaults)

    def column(self, feature: int) -> np.ndarray:
        bins = np.full(len(self), self.on_host.defaults[feature])
        for rows, tile in self.tiles():
            starts, entries, _ = tile.arrays
            found = np.flatnonzero(entries >> BIN_BITS == feature)
            bins[rows][starts.searchsorted(found, "right") - 1] = entries[found].astype(np.uint8)
        return bins

    def dot(self, factors: np.ndarray) -> np.ndarray:
        """Return each row's sum of its bins times their features' uint64 `factors`, which wraps around."""
        defaults = self.on_host.defaults
        sums = np.full(len(self), defaults @ factors)
        for rows, tile in self.tiles():
            starts, entries, _ = tile.arrays
            features, running = entries >> BIN_BITS, np.zeros(len(entries) + 1, np.uint64)
            changes = entries.astype(np.uint8).astype(np.uint64) - defaults[features]
            np.cumsum(changes * factors[features], out=running[1:])
            sums[rows] += np.diff(running[starts])
        return sums

    def dot_words(self, factors: np.ndarray) -> np.ndarray:
        """Return what `dot` gives if each four bins are read as one uint32."""
        return self.dot((factors[:, None] << np.arange(0, 32, BIN_BITS, dtype=np.uint64)).ravel())
