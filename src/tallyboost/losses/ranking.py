"""The losses that order each query's rows: LambdaMART for NDCG and MAP, RankNet's pairs, and ListNet.

LambdaMART (Burges, 2010) weighs each pair's logistic loss by what a swap would change in the metric. Only
pairs with a row among the query's `TOP_ROWS` best scores count, and the other rows share one discount. So a
query costs time in proportion to its rows, and needs no sort.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tallyboost.distributions.special import log
from tallyboost.exact import formulas, portable
from tallyboost.exact.column_statistics import Columns
from tallyboost.exact.communicator import Shard
from tallyboost.exact.formulas import Number, larger, smaller
from tallyboost.losses.objective import Objective, Prepared, RowBytes
from tallyboost.losses.queries import LISTING_BYTES, Queries, is_in_shared_query
from tallyboost.losses.statistics import NON_NEGATIVE, check_range

TOP_ROWS = 32
LARGEST_GRADE = 31
"""Larger labels are amounts, such as seconds watched, so by default their gains are not exponential."""
_NEARLY_LINEAR = 1e-7


class Ranking(IntEnum):
    """A ranking loss, as the kernels know it."""

    NDCG = 0
    MAP = 1
    PAIRWISE = 2
    LISTWISE = 3


@dataclass(frozen=True)
class RankingLoss(Objective):
    """A loss that compares the rows of each query, by one of the `Ranking` methods."""

    method: Ranking
    has_exponential_gain: bool = True

    task, kernels, metric, domain = "ranking", "queries", "ndcg@10", NON_NEGATIVE
    largest_step = 4.0  # a pair that is far in the wrong order has a gradient, and next to no Hessian

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.method.name.lower()

    def prepare(
        self, y: Columns, margin: np.ndarray | None, base_score: np.ndarray | None, name: Callable[[int], str]
    ) -> Prepared:
        check_range(y.highs[0], name(0))
        return Prepared(np.zeros(1), y, None, np.ones(1))

    def row_bytes(self, n_columns: int, has_weights: bool, on_gpu: bool) -> RowBytes:
        """A row has two derivatives, its place, its gain, its key in samples, and half a query's entries."""
        return RowBytes(resident=2 * 4 + 4 + 3 * 8, temporary=0 if on_gpu else LISTING_BYTES)

    def n_borrowed_rows(self, qid: np.ndarray | None, shard: Shard) -> int:
        assert qid is not None
        return sum(shard.comm.all_gather(int(is_in_shared_query(qid, shard.comm).sum())))

    def gains(self, queries: Queries) -> np.ndarray:
        """Return what the kernels compare of each row. It differs only among the rows of unlike worth."""
        if self.method is Ranking.PAIRWISE:
            return np.unique(queries.labels, return_inverse=True)[1].astype(np.float64)
        if self.method is Ranking.MAP:
            return _safe_divide(queries.labels > 0, queries.spread(count_relevant(queries, TOP_ROWS)))
        gains = relative_gains(queries, self.has_exponential_gain)
        if self.method is Ranking.LISTWISE:
            return _safe_divide(gains, queries.spread(queries.totals(gains)))
        return _safe_divide(gains, queries.spread(ideal_dcg(queries, gains, TOP_ROWS)))


RANKING_LOSSES = {method.name.lower(): method for method in Ranking}


def discounts(n_ranks: int) -> np.ndarray:
    """Return 1 / log2(1 + rank) for the ranks from 1."""
    logarithms = log(np.arange(2.0, n_ranks + 3))
    return logarithms[0] / logarithms[:-1]


def tail_discounts(sizes: np.ndarray) -> np.ndarray:
    """Return, for queries of so many rows, the mean discount of those below the top."""
    n_below = np.maximum(sizes - TOP_ROWS, 1)
    return discounts(TOP_ROWS + int(n_below.max(initial=1)))[TOP_ROWS:].cumsum()[n_below - 1] / n_below


def relative_gains(queries: Queries, is_exponential: bool) -> np.ndarray:
    """Return each label, or 2^label - 1, in units that keep its query's gains at most 1."""
    labels, tops = queries.labels, queries.spread(queries.reduce(np.maximum, queries.labels))
    if not is_exponential:
        return _safe_divide(labels, tops)
    gains = portable.exp((labels - tops) / portable.LOG2_E) - portable.exp(-tops / portable.LOG2_E)
    gains = np.where(tops < _NEARLY_LINEAR, labels, gains)  # where that difference cancels
    return _safe_divide(gains, queries.spread(queries.reduce(np.maximum, gains)))


def ideal_dcg(queries: Queries, gains: np.ndarray, cutoff: int) -> np.ndarray:
    """Return each query's discounted cumulative gain up to the cutoff, with its rows in the best order."""
    places = queries.places
    by_rank = discounts(int(queries.sizes.max(initial=0)))
    return queries.totals(queries.descending(gains) * by_rank[places] * (places < cutoff))


def count_relevant(queries: Queries, cutoff: int) -> np.ndarray:
    """Return the most relevant rows that each query can have up to the cutoff."""
    return np.minimum(queries.reduce(np.add, (queries.labels > 0).astype(np.int64)), cutoff)


def _safe_divide(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return values / np.where(totals > 0, totals, 1)


def pair_derivatives(
    gain_gap: Number, discount_gap: Number, score_gap: Number, upper_odds: Number, lower_odds: Number
) -> tuple[Number, Number]:
    """Return a pair's gradient for its upper row, and its Hessian. The odds are exponentials of the scores.

    Dividing by the gap between the scores favours the pairs that a small step would swap.
    """
    stake = smaller(larger(gain_gap, -1.0), 1.0) * discount_gap / score_gap
    wrong = np.where(gain_gap > 0, lower_odds, upper_odds) / (upper_odds + lower_odds)
    return -stake * wrong, abs(stake) * wrong * (1.0 - wrong)


def damping(total: Number) -> Number:
    """Return the factor on a query whose gradients add up to `total`, lest a few queries drown the rest."""
    return formulas.log1p(total) * portable.LOG2_E / larger(total, 1e-300)
