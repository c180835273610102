"""The normalised Gini coefficient of a numeric target, on either device.

It is the covariance of y with the ranks of the predictions, over that with its own ranks. Ranks are by
weight, and tied rows share theirs. For y of 0 and 1, that is twice the AUC, less 1.
"""

from collections.abc import Callable

import numpy as np

from tallyboost.exact.communicator import SharedRows
from tallyboost.exact.weights import Weights
from tallyboost.metrics.order import running_sums, sortable, total_share
from tallyboost.utils.arrays import Array, namespace

KEPT_BYTES, WORKING_BYTES = 32, 96
"""For each row of all workers: what `LorenzCurve` keeps, and the most that it takes besides, but to sort."""


class LorenzCurve:
    """One set's targets, for scores that lack any `margin`. All workers take part."""

    def __init__(
        self,
        y: np.ndarray,
        margin: np.ndarray | None,
        weights: Weights,
        upload: Callable[[np.ndarray], Array],
    ) -> None:
        rows, comm = weights.positive(np.arange(len(y), dtype=np.int32)), weights.shard.comm
        own_weights = weights.integers_or_ones(rows)
        own = y[rows, 0].astype(np.float64), own_weights
        targets, all_weights = map(np.concatenate, zip(*comm.all_gather(own), strict=True))
        self._total = float(all_weights.sum())
        shares = own_weights / self._total * ((own[0] - targets.min()) / (np.ptp(targets) or 1.0))
        self._shared = SharedRows.of(rows, comm).moved(upload)
        self._weights, self._shares = upload(all_weights), upload(shares)
        self._margin = None if margin is None else upload(margin[:, 0].astype(np.float64))
        self._best = self._covariance(upload(targets))

    def gini(self, scores: Array) -> float:
        """Return 0 if y is constant."""
        predictions = self._shared.gather(scores if self._margin is None else scores + self._margin)
        return self._covariance(predictions) / self._best if self._best else 0.0

    def _covariance(self, values: Array) -> float:
        xp, keys = namespace(values), sortable(values)
        order = xp.argsort(keys)
        ascending, before, own = keys[order], running_sums(self._weights[order]), keys[self._shared.own]
        below, up_to = (before[xp.searchsorted(ascending, own, side)] for side in ("left", "right"))
        return total_share((below - (before[-1] - up_to)) / self._total * self._shares, self._shared.comm)
