"""Bins that leave out the cells of a sparse matrix's zeros. They give the same model as dense ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tallyboost.backends.layout import BIN_BITS
from tallyboost.utils.arrays import Array, weighted_ranges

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
        for rows, starts, entries in self._tiles():
            found = np.flatnonzero(entries >> BIN_BITS == feature)
            bins[rows][starts.searchsorted(found, "right") - 1] = entries[found].astype(np.uint8)
        return bins

    def dot(self, factors: np.ndarray) -> np.ndarray:
        """Return each row's sum of its bins times their features' uint64 `factors`, which wraps around."""
        defaults = self.on_host.defaults
        sums = np.full(len(self), defaults @ factors)
        for rows, starts, entries in self._tiles():
            features, running = entries >> BIN_BITS, np.zeros(len(entries) + 1, np.uint64)
            changes = entries.astype(np.uint8).astype(np.uint64) - defaults[features]
            np.cumsum(changes * factors[features], out=running[1:])
            sums[rows] += np.diff(running[starts])
        return sums

    def dot_words(self, factors: np.ndarray) -> np.ndarray:
        """Return what `dot` gives if each four bins are read as one uint32."""
        return self.dot((factors[:, None] << np.arange(0, 32, BIN_BITS, dtype=np.uint64)).ravel())

    def _tiles(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        own = self.on_host
        for rows in weighted_ranges(own.starts, _TILE_ENTRIES):
            starts = own.starts[rows.start : rows.stop + 1]
            yield rows, starts - starts[0], own.entries[starts[0] : starts[-1]]
