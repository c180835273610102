"""NDCG, MAP and MRR, on either device.

Rows with equal scores count as the mean over all their orders (McSherry and Najork, 2008). A query with no
relevant row is left out. Sorting is the work, and all sums are integers.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tallyboost.distributions.special import log
from tallyboost.exact import portable
from tallyboost.losses import ranking
from tallyboost.losses.queries import Queries
from tallyboost.metrics.builtin import BuiltIn
from tallyboost.metrics.order import running_sums, sortable, total_share
from tallyboost.utils.arrays import Array, namespace

NAMES = "ndcg, map or mrr, each also with a cutoff as in ndcg@10"
KEPT_BYTES, METRIC_BYTES, WORKING_BYTES = 12, 40, 128
"""For each row: what a set keeps, what each metric adds, and the most that measuring takes besides."""

_NO_CUTOFF = 2**31


@dataclass(frozen=True)
class RankMetric(BuiltIn):
    kind: str
    cutoff: int
    has_exponential_gain: bool

    @classmethod
    def named(cls, name: str, has_exponential_gain: bool) -> "RankMetric | None":
        if not (match := re.fullmatch(r"(ndcg|map|mrr)(?:@([1-9][0-9]{0,8}))?", name)):
            return None
        return cls(match[1], int(match[2] or _NO_CUTOFF), has_exponential_gain, greater_is_better=True)


class RankedQueries:
    """One set's ranking metrics. `upload` takes an array to the scores' device. All workers take part."""

    def __init__(
        self, queries: Queries, metrics: Mapping[str, RankMetric], upload: Callable[[np.ndarray], Array]
    ) -> None:
        self._shared, self._rows = queries.shared.moved(upload), upload(queries.rows)
        self._numbers = upload(queries.spread(np.arange(len(queries.weights), dtype=np.int64) << 32))
        weights = queries.weights * (queries.reduce(np.maximum, queries.labels) > 0)
        total = sum(self._shared.comm.all_gather(int(weights.sum())))
        shares = queries.spread(weights / max(total, 1))
        self._sums = {name: _RankSum(queries, shares, metric, upload) for name, metric in metrics.items()}

    def measure(self, scores: Array) -> dict[str, float]:
        """Return each metric of float32 `scores`, which is 0 if no query has a relevant row."""
        keys = self._numbers - sortable(self._shared.appended_to(scores)[self._rows])
        order = namespace(keys).argsort(keys)
        keys = keys[order]
        terms = {name: each.terms(keys, order) for name, each in self._sums.items()}
        return {name: min(total_share(own, self._shared.comm), 1.0) for name, own in terms.items()}


class _RankSum:
    """A metric as a sum over the ranks up to its cutoff, of a fixed factor times what is expected there."""

    def __init__(
        self, queries: Queries, shares: np.ndarray, metric: RankMetric, upload: Callable[[np.ndarray], Array]
    ) -> None:
        self._kind, places, longest = metric.kind, queries.places, int(queries.sizes.max(initial=0))
        ranks = np.flatnonzero((places < metric.cutoff) & (shares > 0))
        gains, factors = queries.labels > 0, shares[ranks] / (places[ranks] + 1)
        if metric.kind == "ndcg":
            gains = ranking.relative_gains(queries, metric.has_exponential_gain)
            ideal = queries.spread(ranking.ideal_dcg(queries, gains, metric.cutoff))[ranks]
            factors = shares[ranks] * ranking.discounts(longest)[places[ranks]] / (ideal * queries.scale)
            gains = np.rint(gains * queries.scale)
        elif metric.kind == "map":
            factors /= queries.spread(ranking.count_relevant(queries, metric.cutoff))[ranks]
        else:
            self._log_factorials = upload(log(np.maximum(np.arange(longest + 1.0), 1)).cumsum())
        self._gains, self._ranks, self._factors = map(upload, (gains.astype(np.int64), ranks, factors))
        self._starts = upload(ranks - places[ranks])

    def terms(self, keys: Array, order: Array) -> Array:
        """Return the terms, given the rows' sorted keys and their order."""
        xp, gains = namespace(keys), running_sums(self._gains[order])
        first, stop = (xp.searchsorted(keys, keys[self._ranks], side) for side in ("left", "right"))
        n_tied, tied_gain = stop - first, gains[stop] - gains[first]
        if self._kind == "ndcg":
            return tied_gain / n_tied * self._factors
        n_before, n_tied_before = gains[first] - gains[self._starts], self._ranks - first
        if self._kind == "map":
            n_through = n_before + 1 + n_tied_before * (tied_gain - 1) / xp.maximum(n_tied - 1, 1)
            return tied_gain / n_tied * n_through * self._factors
        # The chance that the first relevant row of a tie is here.
        logs, n_left, n_others = self._log_factorials, n_tied - n_tied_before, n_tied - tied_gain
        odds = (logs[n_left - 1] - logs[n_tied]) + (logs[n_others] - logs[xp.maximum(n_left - tied_gain, 0)])
        is_possible = (n_before == 0) & (tied_gain <= n_left)
        return xp.where(is_possible, tied_gain * portable.exp(odds), 0.0) * self._factors
