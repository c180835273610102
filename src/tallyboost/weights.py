"""Row weights, which act as repeated rows."""

import math
from dataclasses import dataclass

import numpy as np

from tallyboost import hashing
from tallyboost.collective import Shard
from tallyboost.fixed_point import exact_sum

# A rounded gradient times its repeats must fit an int32, with room for thousands of them in a sum.
_MOST_REPEATS = 1024
_MOST_MEAN_REPEATS = 16
_TINY = 2.0**-500


@dataclass(frozen=True)
class Weights:
    values: np.ndarray | None
    """One float32 for each of this worker's rows, or None when all workers' are 1. The rest is over all."""
    n_positive: int
    total: float
    most_repeats: int
    """The largest weight if all are small whole numbers, else 0.

    Such weights multiply gradients after rounding, which makes weight 3 exactly three copies.
    """
    shard: Shard

    @classmethod
    def of(cls, given: np.ndarray | None, shard: Shard) -> "Weights":
        """Prepare finite, non-negative weights, of which some are positive."""
        if given is None:
            return cls(None, shard.total_rows, float(shard.total_rows), 1, shard)
        if given.max() < _TINY:  # too small to sum in fixed point
            given = given / _TINY
        mean = exact_sum(given) / np.count_nonzero(given)
        # Regularisers are in units of weight, and would swamp weights that sum to 1.
        values = (given / mean if mean < 1 else given).astype(np.float32)
        if (values == 1).all():
            return cls.of(None, shard)
        largest = float(values.max())
        whole = largest <= _MOST_REPEATS and mean <= _MOST_MEAN_REPEATS and (values == np.rint(values)).all()
        return cls(
            values, int(np.count_nonzero(values)), exact_sum(values), int(largest) if whole else 0, shard
        )

    def draws(self, seed: int, purpose: hashing.Purpose, n_rows: int) -> np.ndarray:
        """Return a hash for each row, as if the rows of weight 0 were not there."""
        draws = hashing.draws(seed, purpose, 0, self.n_positive)
        return draws if self.values is None or len(draws) == n_rows else draws[(self.values > 0).cumsum() - 1]

    def positive(self, array: np.ndarray) -> np.ndarray:
        """Return the entries of `array` for rows that count."""
        if self.values is None or self.n_positive == len(array):
            return array
        return array[self.values > 0]

    def tamed(self, array: np.ndarray) -> np.ndarray:
        """Give rows of weight 0 the entry of a row that counts, so that they cannot overflow anything."""
        if self.values is None or self.n_positive == len(array):
            return array
        array = array.copy()
        array[self.values == 0] = array[self.values.argmax()]
        return array

    def subset(self, chosen: np.ndarray) -> "Weights":
        """Return the weights of the rows that the mask `chosen` marks, on the same scale."""
        if self.values is None:
            return Weights.of(None, Shard.whole(int(np.count_nonzero(chosen))))
        values = self.values[chosen]
        return Weights(
            values,
            int(np.count_nonzero(values)),
            exact_sum(values),
            self.most_repeats,
            Shard.whole(len(values)),
        )

    def mean(self, values: np.ndarray) -> float:
        """Return the weighted mean of `values`, with the same bits in any order of rows."""
        if self.values is None and values.dtype.kind in "bi" and values.itemsize == 1:  # labels: just count
            least = int(values.min())
            return least + (int(values.sum(dtype=np.int64)) - least * len(values)) / self.total
        values = self.positive(values)
        origin = float(values.min())  # so that a large common offset costs no precision
        weights = None if self.values is None else self.positive(self.values)
        if weights is None or self.most_repeats:
            return origin + exact_sum(values, weights, origin) / self.total
        return origin + exact_sum(np.subtract(values, origin, dtype=np.float64) * weights) / self.total

    def quantile(self, values: np.ndarray, level: float) -> float:
        """Return the constant with the least pinball loss; where there is a range of them, its middle."""
        integers, _ = self.integers()
        if integers is None:
            rank = level * len(values)
            bounds = [math.ceil(rank) - 1, min(math.floor(rank), len(values) - 1)]
            low, high = np.partition(values, bounds)[bounds].tolist()
        else:
            order = np.argsort(values)
            through = integers[order].cumsum()
            rank = level * through[-1]
            low, high = values[order[through.searchsorted([rank, min(rank + 1, through[-1]) // 1])]].tolist()
        return low / 2 + high / 2

    def integers(self, rows: slice | np.ndarray = slice(None)) -> tuple[np.ndarray | None, float]:
        """Return some rows' weights as int64 whose sums are exact even in float64, and their scale."""
        scale = self.integer_scale
        if self.values is None:
            return None, scale
        return np.ceil(self.values[rows].astype(np.float64) * scale).astype(np.int64), scale

    @property
    def integer_scale(self) -> float:
        return 1.0 if self.most_repeats else math.ldexp(1.0, 51 - math.frexp(self.total)[1])

    def group_totals(self, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Return the weight of each group, given each row's group number."""
        integers, scale = self.integers()
        return np.bincount(groups, integers, n_groups) / scale
