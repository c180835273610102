"""Row weights, which act as repeated rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallyboost.exact.communicator import Communicator, Shard
from tallyboost.exact.fixed_point import addend_scales, from_words, sum_in_words
from tallyboost.utils.arrays import row_ranges

# A rounded gradient times its repeats must fit an int32, with room for thousands of them in a sum.
_MAX_REPEATS = 1024
_MAX_MEAN_REPEATS = 16
_TINY = 2.0**-500
_TILE_ROWS = 1 << 15


@dataclass(frozen=True)
class Weights:
    """The weights of a worker's rows, with their totals over all workers."""

    values: np.ndarray | None
    """A float32 for each of this worker's rows, or None if all workers' are 1."""
    n_positive: int
    total: float
    max_repeats: int
    """The largest weight if all are small whole numbers, else 0.

    Such weights multiply gradients after rounding, which makes weight 3 exactly three copies.
    """
    shard: Shard

    @classmethod
    def of(cls, given: np.ndarray | None, shard: Shard, name: str = "sample_weight") -> "Weights":
        """Prepare finite, non-negative weights of any type. All workers take part."""
        if given is None:
            return cls(None, shard.total_rows, float(shard.total_rows), 1, shard)
        comm, tiles = shard.comm, row_ranges(len(given), _TILE_ROWS)
        check_some_positive(given, comm, name)
        largest, n_positive = _largest_and_count(given, comm)
        unit = _TINY if largest < _TINY else 1.0  # else too small to sum in fixed point

        def read(rows: slice) -> np.ndarray:
            return given[rows].astype(np.float64) if unit == 1 else given[rows] / unit

        mean = _exact_sum(read, tiles, largest / unit, comm) / n_positive
        if mean < 1:  # regularisers are in units of weight, and would swamp weights that sum to 1
            values = np.empty(len(given), np.float32)
            for rows in tiles:
                values[rows] = read(rows) / mean
        else:
            values = np.require(given, np.float32, ["C", "A", "W"])  # as kernels are compiled for
        largest, n_positive = _largest_and_count(values, comm)
        total = _exact_sum(lambda rows: values[rows].astype(np.float64), tiles, largest, comm)
        is_small = largest <= _MAX_REPEATS and mean <= _MAX_MEAN_REPEATS
        whole_tiles = ((values[rows] == np.rint(values[rows])).all() for rows in tiles)
        is_whole = is_small and all(comm.all_gather(all(whole_tiles)))
        if is_whole and largest == 1 and n_positive == shard.total_rows:
            return cls.of(None, shard)
        return cls(values, n_positive, total, int(largest) if is_whole else 0, shard)

    @property
    def has_zeros(self) -> bool:
        return self.n_positive < self.shard.total_rows

    @property
    def n_addends(self) -> int:
        """The rows that count, each as often as its weight if weights are repeats."""
        return int(self.total) if self.max_repeats else self.n_positive

    def positive(self, array: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Of `array`, which has an entry for each of `rows`, return those for the rows that count."""
        return array if self.values is None or not self.has_zeros else array[self.values[rows] > 0]

    def counted(self, rows: slice) -> slice | np.ndarray:
        """Return an index of those of `rows` that count."""
        if self.values is None or not self.has_zeros:
            return rows
        return np.flatnonzero(self.values[rows] > 0) + rows.start

    def ranked_tiles(self, size: int) -> list[tuple[slice, range]]:
        """Cut this worker's rows into ranges, and number those that count as if there were no others.

        The numbers are in the whole set, so all workers take part. No range spans two parts.
        """
        parts = self.shard.parts()
        counted = self.shard.subset([self._count(part) for part in parts]) if self.has_zeros else self.shard
        tiles = []
        for part, rank in zip(parts, counted.firsts.tolist(), strict=True):
            for start in range(part.start, part.stop, size):
                rows = slice(start, min(start + size, part.stop))
                tiles.append((rows, range(rank, rank := rank + self._count(rows))))
        return tiles

    def _count(self, rows: slice) -> int:
        return rows.stop - rows.start if self.values is None else _count_positive(self.values[rows])

    def integers(self, rows: slice | np.ndarray) -> np.ndarray | None:
        """Return some rows' weights times `integer_scale`, as int64 whose sums are exact even in float64."""
        if self.values is None:
            return None
        scaled = np.multiply(self.values[rows], self.integer_scale, dtype=np.float64)
        return np.ceil(scaled, out=scaled).astype(np.int64)

    def integers_or_ones(self, rows: np.ndarray) -> np.ndarray:
        """Return `integers` of the rows at these positions, or 1 for each if the set has no weights."""
        integers = self.integers(rows)
        return np.ones(len(rows), np.int64) if integers is None else integers

    @property
    def integer_scale(self) -> float:
        return self.integer_scale_for(self.total)

    def integer_scale_for(self, total: float) -> float:
        """Return the `integer_scale` of some of the rows, whose weights sum to `total`."""
        return 1.0 if self.max_repeats else math.ldexp(1.0, 51 - math.frexp(total)[1])

    def group_totals(self, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Return the weight of each group over all workers. Rows of weight 0 may have any group number."""
        totals = np.zeros(n_groups, np.int64)
        for tile in row_ranges(len(groups), max(_TILE_ROWS // 2, n_groups)):
            rows = self.counted(tile)
            totals += np.bincount(groups[rows].astype(np.intp), self.integers(rows), n_groups).astype(int)
        self.shard.comm.all_reduce(totals)
        return totals / self.integer_scale


def check_some_positive(given: np.ndarray | None, comm: Communicator, name: str = "sample_weight") -> None:
    """Refuse weights that are zero in every row of every worker."""
    if given is not None and not any(comm.all_gather(bool(given.max(initial=0) > 0))):
        raise ValueError(f"{name} is zero for every row: at least one weight must be positive")


def editable(given: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Return weights in which to write zeros. Ones are float32, to serve as `Weights.values` too."""
    return np.ones(n_rows, np.float32) if given is None else given.copy()


def _count_positive(values: np.ndarray) -> int:
    """Count the positive values, as booleans, which NumPy counts many times faster than floats."""
    return sum(int(np.count_nonzero(values[rows] > 0)) for rows in row_ranges(len(values), 8 * _TILE_ROWS))


def _largest_and_count(values: np.ndarray, comm: Communicator) -> tuple[float, int]:
    own = float(values.max(initial=0)), _count_positive(values)
    largest, counts = zip(*comm.all_gather(own), strict=True)
    return max(largest), sum(counts)


def _exact_sum(
    read: Callable[[slice], np.ndarray], tiles: list[slice], largest: float, comm: Communicator
) -> float:
    scales, words = addend_scales(np.array([largest]), 1), np.zeros((2, 1), np.int64)
    for rows in tiles:
        words += sum_in_words(read(rows)[None], scales)
    comm.all_reduce(words)
    return float(from_words(words, scales)[0])
