"""The area under the ROC curve, on either device.

Sorting is the work, and both array libraries do it well. The sums are integers, so their order, and
the order of tied rows, cannot change the result.
"""

from typing import Any

import numpy as np

from tallyboost.arrays import Array
from tallyboost.fixed_point import term_scale
from tallyboost.weights import Weights


class AreaUnderCurve:
    def __init__(self, xp: Any, y: np.ndarray, weights: Weights) -> None:
        self._xp = xp
        integers, _ = weights.integers()
        counted = True if integers is None else integers > 0
        negative, positive = (np.flatnonzero((y == label) & counted) for label in (0, 1))
        self._negative, self._positive = xp.asarray(negative), xp.asarray(positive)
        self._weighted = integers is not None
        self._n_pairs = float(len(negative) * len(positive))
        if integers is not None:
            self._negative_weights, self._positive_weights = (
                xp.asarray(integers[r]) for r in (negative, positive)
            )
            self._n_pairs = float(integers[negative].sum()) * float(integers[positive].sum())

    def __call__(self, scores: Array) -> float:
        xp = self._xp
        negative, positive = self._ordered(scores[self._negative]), self._ordered(scores[self._positive])
        if not self._weighted:
            negative, positive = xp.sort(negative), xp.sort(positive)  # searches in order stay in the cache
            below, not_above = (xp.searchsorted(negative, positive, side) for side in ("left", "right"))
            return int((below + not_above).sum()) / (2 * self._n_pairs)
        by_score, positive_by_score = xp.argsort(negative), xp.argsort(positive)
        negative, positive = negative[by_score], positive[positive_by_score]
        before = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(self._negative_weights[by_score])])
        below, not_above = (before[xp.searchsorted(negative, positive, side)] for side in ("left", "right"))
        scale = term_scale(2 * self._n_pairs, 1)
        wins = (below + not_above) * scale * self._positive_weights[positive_by_score]
        return int(xp.rint(wins).astype(np.int64).sum()) / scale / (2 * self._n_pairs)

    def _ordered(self, scores: Array) -> Array:
        """Map float32 to int32 in the same order: CuPy's float comparisons flush tiny values to zero."""
        bits = scores.view(np.int32)
        return self._xp.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
