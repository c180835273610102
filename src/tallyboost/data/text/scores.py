"""Making the features of a column of free text: its length, its commonest terms, and linear scores.

The scores come from ridge regression of the targets' signals on TF-IDF vectors, by conjugate gradients. The
first step follows each term's covariance with the signal, much as naive Bayes does, and is a score too.
As with target means, a training row's scores come from the other folds or from earlier rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tallyboost.data.binning import cuts
from tallyboost.data.encoding.grouping import deal, draws_of, first_rows, keys_of
from tallyboost.data.encoding.level_sums import FOLDS, TargetStatistics, count_statistics
from tallyboost.data.text.documents import Documents
from tallyboost.data.text.lookup import TextLookup
from tallyboost.exact import hashing
from tallyboost.exact.fixed_point import addend_scales
from tallyboost.exact.weights import Weights
from tallyboost.model.text import TextFeature, Vocabulary, term_feature
from tallyboost.utils.arrays import ratios

N_TERM_FEATURES = 64
"""So many terms are features by themselves, for their interactions. Hundreds make a model worse."""

_STEPS = {1: "affinity", 12: "score"}
"""The weights after these steps give a score each."""
_PENALTY = 2.0
_N_MODELS = FOLDS + 1  # the last learns from all rows
_MATRIX_TERMS = 1 << 18
_MIN_ADDENDS = 1 << 24  # so that the sums of a tile's rows are exact in float64


def count_features(vocabulary: Vocabulary, n_targets: int) -> int:
    n_scores = len(_STEPS) * (count_statistics(n_targets) - 1)
    return 1 + min(len(vocabulary), N_TERM_FEATURES) + n_scores if len(vocabulary) else 0


def scratch_bytes(vocabulary: Vocabulary, documents: Documents) -> int:
    """Return the most that `TextEncoder.encode` takes, beside its result."""
    tile = 24 * min(len(documents.terms), _MATRIX_TERMS) + 40 * _N_MODELS * min(
        len(documents), _MATRIX_TERMS // 4
    )
    return 80 * _N_MODELS * len(vocabulary) + tile + 64 * len(documents)


def assign_folds(weights: Weights, groups: np.ndarray | None, seed: int, time_ordered: bool) -> np.ndarray:
    """Return the model that scores each row: its fold's, or the last if it has no weight."""
    draws = draws_of(weights, groups, seed, hashing.Purpose.FOLDS)
    if time_ordered:
        n_rows = np.uint64(weights.n_positive if groups is None else weights.shard.total_rows)
        firsts = None if groups is None else first_rows(groups, weights)
        draws = keys_of(weights, firsts, lambda numbers: numbers * np.uint64(FOLDS) // n_rows)
    folds = deal(draws, weights, FOLDS)
    if weights.values is not None:
        folds[weights.values == 0] = FOLDS
    return folds


@dataclass(frozen=True)
class TextEncoder:
    """A maker of text features from the rows that have weight. All workers take part."""

    statistics: TargetStatistics
    weights: Weights
    folds: np.ndarray
    time_ordered: bool
    sample: np.ndarray
    max_bin: int

    def encode(
        self, column: int, vocabulary: Vocabulary, documents: Documents
    ) -> tuple[list[TextFeature], np.ndarray]:
        """Return a column's features, and the training rows' bins of them, `(rows, features)`."""
        features = [TextFeature(column, vocabulary, self._cuts(documents.lengths))]
        commonest = vocabulary.rarities.argsort(kind="stable")[:N_TERM_FEATURES]
        features += (term_feature(column, vocabulary, term) for term in commonest.tolist())
        bins = np.empty((len(documents), count_features(vocabulary, len(self.statistics) - 1)), np.uint8)
        lookup, ridge = TextLookup(features), _Ridge(self, vocabulary, documents)
        for rows, tile in documents.tiles():
            bins[rows, : len(features)] = lookup.bins(tile)
        for signal in range(1, len(self.statistics)):
            for label, weights in zip(_STEPS.values(), ridge.solve(signal), strict=True):
                thresholds = self._cuts(scores := ridge.scores(weights))
                bins[:, len(features)] = cuts.bins_of(scores, thresholds)
                label += str(signal) * (len(self.statistics) > 2)
                features.append(
                    TextFeature(column, vocabulary, thresholds, None, weights[:, -1].copy(), label)
                )
        return features, bins

    def _cuts(self, values: np.ndarray) -> np.ndarray:
        comm, integers = self.weights.shard.comm, self.weights.integers(self.sample)
        integers = None if integers is None else np.concatenate(comm.all_gather(integers))
        sampled = np.concatenate(comm.all_gather(values[self.sample]))
        return cuts.place_cuts(*cuts.value_counts(sampled, integers), self.max_bin)


class _Ridge:
    """The regressions of all folds at once, as the columns of `(terms, models)`.

    Sums over rows are integers, and other sums have one order, so no division of the rows changes a bit.
    """

    def __init__(self, encoder: TextEncoder, vocabulary: Vocabulary, documents: Documents) -> None:
        self._statistics, self._weights, self._folds = encoder.statistics, encoder.weights, encoder.folds
        self._documents, self._norms = documents, documents.norms(vocabulary)
        self._rarities = vocabulary.rarities[:, None].astype(np.float64)
        self._ones = np.ones(max(min(len(documents.terms), _MATRIX_TERMS), len(vocabulary)))
        models = np.arange(_N_MODELS)
        self._teaches = models[:, None] < models if encoder.time_ordered else models[:, None] != models
        """Whether the rows of each fold teach each model."""

    def solve(self, signal: int) -> Iterator[np.ndarray]:
        """Yield the int16 weights after each of `_STEPS`."""
        penalty = _PENALTY * self._weights.total / self._weights.n_positive
        largest_weight = self._largest(0)
        residual = self._sum_rows(lambda rows, _: self._statistic(signal, rows), self._largest(signal))
        solution, direction, size = np.zeros_like(residual), residual.copy(), _dots(residual, residual)
        for step in range(1, max(_STEPS) + 1):
            image = self._gram_times(direction, largest_weight) + penalty * direction
            length = ratios(size, _dots(direction, image))  # 0 once a model has converged, or without rows
            solution += length * direction
            residual -= length * image
            size, before = _dots(residual, residual), size
            direction = residual + ratios(size, before) * direction
            if step in _STEPS:
                weights = solution * self._rarities
                yield np.rint(weights / (np.abs(weights).max() or 1) * np.iinfo(np.int16).max).astype(
                    np.int16
                )

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Return each row's score by its own model."""
        scores, floats = np.empty(len(self._documents)), weights.astype(np.float64)
        for rows, matrix in self._matrices():
            scores[rows] = np.take_along_axis(matrix @ floats, self._folds[rows, None], 1)[:, 0]
        return scores / self._norms

    def _gram_times(self, vectors: np.ndarray, largest_weight: float) -> np.ndarray:
        scaled = vectors * self._rarities

        def weighted_scores(rows: slice, matrix: sparse.csr_array) -> np.ndarray:
            return matrix @ scaled * (self._statistic(0, rows) / self._norms[rows, None])

        # A row's vector has a norm of 1, so no score passes the norm of the weights.
        return self._sum_rows(weighted_scores, largest_weight * np.sqrt(_dots(vectors, vectors)))

    def _sum_rows(
        self, factors: Callable[[slice, sparse.csr_array], np.ndarray], largest: float | np.ndarray
    ) -> np.ndarray:
        """Sum the vectors of the rows that teach each model, times `factors` that do not pass `largest`."""
        shard = self._weights.shard
        scales = addend_scales(np.asarray(largest), max(shard.total_rows, _MIN_ADDENDS))
        sums = np.zeros((len(self._rarities), _N_MODELS), np.int64)
        for rows, matrix in self._matrices():
            own = factors(rows, matrix) / self._norms[rows, None] * scales * self._teaches[self._folds[rows]]
            sums += (matrix.T @ np.rint(own)).astype(np.int64)
        shard.comm.all_reduce(sums)
        return sums / scales * self._rarities

    def _matrices(self) -> Iterator[tuple[slice, sparse.csr_array]]:
        for rows, tile in self._documents.tiles(_MATRIX_TERMS):
            arrays = self._ones[: len(tile.terms)], tile.terms.astype(np.int32), tile.starts.astype(np.int32)
            yield rows, sparse.csr_array(arrays, (len(tile), len(self._rarities)))

    def _statistic(self, number: int, rows: slice) -> np.ndarray:
        """Return `(rows, 1)`: the weights, or a centred signal times those."""
        return self._statistics[rows][number, :, None] / self._statistics.scales[number]

    def _largest(self, number: int) -> float:
        own = (np.abs(self._statistic(number, rows)).max() for rows, _ in self._documents.tiles())
        return max(self._weights.shard.comm.all_gather(float(max(own, default=0))))


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the columns' dot products. Unlike `sum`, a running total has the same order everywhere."""
    return (first * second).cumsum(axis=0)[-1].copy()
