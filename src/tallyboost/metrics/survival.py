"""The metrics of censored times. Harrell's concordance takes n log n time, on either device.

A pair is comparable if one row's event surely came first: by the other's lower bound, which only an exact
event reaches. For each event, the later rows are a prefix of one fixed order. A wavelet matrix counts those
of lower risk in all prefixes at once, with a pass for each bit of the risks' ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tallyboost.exact.communicator import SharedRows
from tallyboost.exact.weights import Weights
from tallyboost.losses.survival import LOWER, UPPER
from tallyboost.metrics.builtin import BuiltIn
from tallyboost.metrics.order import running_sums, sortable, total_share
from tallyboost.utils.arrays import Array, namespace

KEPT_BYTES, WORKING_BYTES = 48, 144
"""For each row of all workers: what `ComparablePairs` keeps, and the most that it takes besides."""


@dataclass(frozen=True)
class SurvivalMetric(BuiltIn):
    is_concordance: bool
    """Otherwise it is the loss's own negative log-likelihood."""


METRICS = {"nll": SurvivalMetric(False), "concordance": SurvivalMetric(True, greater_is_better=True)}


class ComparablePairs:
    """One set's comparable pairs, each with the product of its rows' weights. All workers take part."""

    def __init__(self, y: np.ndarray, weights: Weights, upload: Callable[[np.ndarray], Array]) -> None:
        rows, comm = weights.positive(np.arange(len(y), dtype=np.int32)), weights.shard.comm
        lower, upper = y[rows].astype(np.float64).T[[LOWER, UPPER]]
        own_weights = weights.integers_or_ones(rows)
        own = np.where(upper > lower, np.nextafter(lower, np.inf), lower), own_weights
        starts, all_weights = map(np.concatenate, zip(*comm.all_gather(own), strict=True))
        shared, order = SharedRows.of(rows, comm), np.argsort(-starts)
        n_later = (-starts[order]).searchsorted(-upper)
        events = np.flatnonzero(n_later) + shared.own.start
        n_later, shares = n_later[n_later > 0], all_weights[events] / float(all_weights.sum()) ** 2
        self.total = total_share(shares * running_sums(all_weights[order])[n_later], comm)
        """Their share of all ordered pairs."""
        self._shared, self._weights = shared.moved(upload), None
        self._order, self._events, self._n_later, self._shares = map(upload, (order, events, n_later, shares))
        if weights.values is not None:
            self._weights = upload(all_weights[order])

    def concordance(self, risks: Array) -> float:
        """Return the share of pairs whose earlier row is the riskier. A tie, or no pair, gives a half."""
        xp, keys = namespace(risks), sortable(self._shared.gather(risks))
        ranks = xp.searchsorted(xp.sort(keys), keys).astype(np.int32)
        own, ranks, weights = ranks[self._events], ranks[self._order], self._weights
        first, stop, n_lower = xp.zeros(len(own), np.int64), self._n_later, xp.zeros(len(own), np.int64)
        for bit in reversed(range(len(ranks).bit_length())):
            is_low, is_high = ranks >> bit & 1 == 0, own >> bit & 1 == 1
            n_low = running_sums(is_low)
            low_weight = n_low if weights is None else running_sums(weights * is_low)
            n_lower += is_high * (low_weight[stop] - low_weight[first])
            first, stop = (xp.where(is_high, n_low[-1] + i - n_low[i], n_low[i]) for i in (first, stop))
            low_first = xp.concatenate([xp.flatnonzero(is_low), xp.flatnonzero(~is_low)])
            ranks, weights = ranks[low_first], None if weights is None else weights[low_first]
        n_tied = stop - first if weights is None else (sums := running_sums(weights))[stop] - sums[first]
        found = total_share((2 * n_lower + n_tied) * self._shares, self._shared.comm)
        return found / (2 * self.total) if self.total else 0.5
