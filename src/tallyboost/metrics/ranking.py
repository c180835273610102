"""The ROC and precision-recall curves, on either device.

Sorting is the work, and both array libraries do it well. The sums are integers, so their order, and
the order of tied rows, cannot change the result.
"""

from typing import Any

import numpy as np

from tallyboost.arrays import Array
from tallyboost.collective import Shard
from tallyboost.fixed_point import term_scale
from tallyboost.metrics.truth import Truth
from tallyboost.weights import Weights


class Curve:
    """The negative and the positive rows of one output. Results stay on the device."""

    def __init__(
        self, xp: Any, negative: np.ndarray, positive: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self._xp = xp
        self._negative, self._positive = _Side(xp, negative, weights), _Side(xp, positive, weights)

    def area_under_roc(self, scores: Array) -> Array:
        negative, positive = _Sorted(self._negative, scores), _Sorted(self._positive, scores)
        twice_beaten = negative.below(positive.keys, "left") + negative.below(positive.keys, "right")
        twice_the_pairs = 2.0 * self._negative.total * self._positive.total
        if positive.weights is None:
            return twice_beaten.sum() / twice_the_pairs
        return self._share(twice_beaten, positive.weights, twice_the_pairs)

    def average_precision(self, scores: Array) -> Array:
        negative, positive = _Sorted(self._negative, scores), _Sorted(self._positive, scores)
        found = self._positive.total - positive.below(positive.keys, "left")
        mistaken = self._negative.total - negative.below(positive.keys, "left")
        return self._share(found / (found + mistaken), positive.weights, float(self._positive.total))

    def _share(self, values: Array, weights: Array | None, most: float) -> Array:
        """Return the weighted sum of `values`, over the `most` that it can be."""
        scale = term_scale(most, 1)
        terms = values * scale if weights is None else values * scale * weights
        return self._xp.rint(terms).astype(np.int64).sum() / (scale * most)


def curves_by_output(xp: Any, truth: Truth) -> dict[int, Curve]:
    """Outputs that lack a class have no curve."""
    weights, _ = truth.weights.integers()
    return {
        output: Curve(xp, negative, positive, weights)
        for output, (negative, positive) in enumerate(truth.sides())
        if negative.any() and positive.any()
    }


def pooled_curve(xp: Any, truth: Truth) -> Curve:
    """One curve for all cells, output after output."""
    negative, positive = map(np.concatenate, zip(*truth.sides(), strict=True))
    repeated = None if truth.weights.values is None else np.tile(truth.weights.values, truth.n_outputs)
    return Curve(xp, negative, positive, Weights.of(repeated, Shard.whole(len(negative))).integers()[0])


class _Side:
    def __init__(self, xp: Any, chosen: np.ndarray, weights: np.ndarray | None) -> None:
        rows = np.flatnonzero(chosen)
        self.xp, self.rows = xp, xp.asarray(rows)
        self.weights = None if weights is None else xp.asarray(weights[rows])
        self.total = len(rows) if weights is None else int(weights[rows].sum())


class _Sorted:
    """A side in the order of its scores. Searches for sorted keys stay in the cache."""

    def __init__(self, side: _Side, scores: Array) -> None:
        self._xp = xp = side.xp
        keys = _as_ordered_integers(xp, scores[side.rows])
        if side.weights is None:
            self.keys, self.weights = xp.sort(keys), None
        else:
            order = xp.argsort(keys)
            self.keys, self.weights = keys[order], side.weights[order]
            self._before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(self.weights)])

    def below(self, keys: Array, side: str) -> Array:
        """Return the weight below each of `keys`. With "right", ties count too."""
        positions = self._xp.searchsorted(self.keys, keys, side)
        return positions if self.weights is None else self._before[positions]


def _as_ordered_integers(xp: Any, scores: Array) -> Array:
    """CuPy's float comparisons flush tiny values to zero."""
    bits = scores.view(f"i{scores.itemsize}")
    return xp.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)
