"""The ROC and precision-recall curves, on either device.

Sorting is the work, and both array libraries do it well. The sums are integers, so their order, and
the order of tied rows, cannot change the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallyboost.exact.fixed_point import addend_scale
from tallyboost.utils.arrays import Array, namespace


@dataclass(frozen=True)
class Side:
    """The negative or the positive rows, in the order of their scores."""

    keys: Array
    """Ascending integers."""
    before: Array | None
    """The whole-numbered weight before each key, and after the last. None where all weights are 1."""
    total: int

    def below(self, keys: Array, side: str) -> Array:
        """Return the weight below each of `keys`. With "right", ties count too."""
        positions = namespace(keys).searchsorted(self.keys, keys, side)
        return positions if self.before is None else self.before[positions]


@dataclass(frozen=True)
class Curve:
    """Results stay on the device."""

    negative: Side
    positive: Side
    parts: list[slice]
    """Ranges of the positive rows to take at a time. Searches for sorted keys stay in the cache."""

    def area_under_roc(self) -> Array:
        def twice_beaten(keys: Array) -> Array:
            return self.negative.below(keys, "left") + self.negative.below(keys, "right")

        twice_the_pairs = 2.0 * self.negative.total * self.positive.total
        if self.positive.before is None:
            return sum(twice_beaten(self.positive.keys[part]).sum() for part in self.parts) / twice_the_pairs
        return self._share(twice_beaten, twice_the_pairs)

    def gini(self) -> Array:
        return 2 * self.area_under_roc() - 1

    def average_precision(self) -> Array:
        def precision(keys: Array) -> Array:
            found = self.positive.total - self.positive.below(keys, "left")
            return found / (found + (self.negative.total - self.negative.below(keys, "left")))

        return self._share(precision, float(self.positive.total))

    def _share(self, value_of: Callable[[Array], Array], most: float) -> Array:
        """Return the weighted sum of a value of each positive row, over the `most` that it can be."""
        scale, keys, before = addend_scale(most, 1), self.positive.keys, self.positive.before

        def sum_over(part: slice) -> Array:
            terms = value_of(keys[part]) * scale
            if before is not None:
                terms *= before[1:][part] - before[part]
            return namespace(terms).rint(terms).astype(np.int64).sum()

        return sum(map(sum_over, self.parts)) / (scale * most)
