"""A set's rows, listed by query. A query is whole on every worker that holds any of its rows."""

from dataclasses import dataclass

import numpy as np

from tallyboost.exact import hashing
from tallyboost.exact.communicator import Communicator, SharedRows
from tallyboost.exact.fixed_point import addend_scale
from tallyboost.exact.weights import Weights

LISTING_BYTES = 96
"""The most that `Queries.of`, and the gains that follow from it, take for each row."""


@dataclass(frozen=True, eq=False)
class Queries:
    """The queries of positive weight that a worker has rows of."""

    rows: np.ndarray
    """int32 positions in `shared.appended_to(scores)`, one query after another.

    A query's order breaks ties. It is random, so that a table sorted by relevance tells nothing.
    """
    starts: np.ndarray
    """Where each query starts in `rows`, and where the last one ends."""
    labels: np.ndarray
    """The float64 label of each of `rows`."""
    weights: np.ndarray
    """Each query's weight as `Weights.integers` gives it, or 0 if another worker counts it."""
    shared: SharedRows
    scale: float
    """The factor that makes integers of terms up to 1, one for each row of the set."""

    @classmethod
    def of(cls, qid: np.ndarray, labels: np.ndarray, weights: Weights) -> "Queries":
        """List the queries. All workers take part."""
        shard = weights.shard
        rows = weights.positive(np.arange(shard.n_rows, dtype=np.int32))
        keys, labels = qid[rows], labels[rows].astype(np.float64)
        is_shared = is_in_shared_query(keys, shard.comm)
        shared = SharedRows.of(rows[is_shared], shard.comm)
        if shared.total:
            numbers = shard.numbers(rows)
            sent = shard.comm.all_gather((keys[is_shared], labels[is_shared], numbers[is_shared]))
            all_keys, all_labels, all_numbers = map(np.concatenate, zip(*sent, strict=True))
            is_needed = np.isin(all_keys, keys[is_shared])
            is_needed[shared.own] = False
            in_order = np.argsort(np.append(numbers, all_numbers[is_needed]))
            rows = np.append(rows, shard.n_rows + np.flatnonzero(is_needed)).astype(np.int32)[in_order]
            keys = np.append(keys, all_keys[is_needed])[in_order]
            labels = np.append(labels, all_labels[is_needed])[in_order]
        order, starts = _by_query(keys)
        firsts = (rows := rows[order])[starts[:-1]]
        is_own = firsts < shard.n_rows
        own_weights = is_own.astype(np.int64)
        if weights.values is not None:
            own_weights[is_own] = weights.integers(firsts[is_own])
        return cls(rows, starts, labels[order], own_weights, shared, addend_scale(1.0, weights.n_positive))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def places(self) -> np.ndarray:
        """The position of each of `rows` within its query."""
        return np.arange(len(self.rows)) - self.spread(self.starts[:-1])

    def spread(self, by_query: np.ndarray) -> np.ndarray:
        """Give each of `rows` its query's value."""
        return np.repeat(by_query, self.sizes)

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.starts[:-1])

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Return each query's exact sum of terms from 0 to 1."""
        return self.reduce(np.add, np.rint(terms * self.scale).astype(np.int64)) / self.scale

    def descending(self, values: np.ndarray) -> np.ndarray:
        """Return `values` sorted within each query."""
        return values[np.lexsort((-values, self.spread(np.arange(len(self.weights)))))]


def is_in_shared_query(qid: np.ndarray, comm: Communicator) -> np.ndarray:
    """Mark the rows whose query has rows on another worker too. All workers take part."""
    if comm.size == 1:
        return np.zeros(len(qid), bool)
    keys, n_holders = np.unique(np.concatenate(comm.all_gather(np.unique(qid))), return_counts=True)
    return np.isin(qid, keys[n_holders > 1])


def _by_query(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order of the rows that does not depend on how queries are interleaved, and their starts."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    starts, numbers = np.append(np.flatnonzero(is_first), len(keys)), is_first.cumsum() - 1
    draws = hashing.draw(keys, (np.arange(len(keys)) - starts[numbers]).astype(np.uint64))
    return order[np.argsort(numbers << 32 | (draws >> np.uint64(32)).astype(np.int64), kind="stable")], starts
