"""Ordered features for columns with more levels than bins: each level's smoothed target mean, and its weight.

A training row never sees its own target. Its mean comes from the other folds or, for rows in time
order, from earlier rows. All other rows get the means of the whole training set.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tallyboost import hashing
from tallyboost.arrays import to_host
from tallyboost.backends.threads import ThreadPool
from tallyboost.data import cuts
from tallyboost.fixed_point import to_integers
from tallyboost.model.schema import Encoding, Schema
from tallyboost.params import MOST_BINS
from tallyboost.weights import Weights

FOLDS = 5
SMOOTHING = 20.0
"""Each level's mean is pulled to the overall mean by this much weight."""
MOST_SIGNALS = 8
"""With more classes than this, the means are of random halves of them; with more outputs, of random sums."""


def count_encodings(schema: Schema, n_targets: int) -> int:
    """Return how many `encode_levels` makes for so many classes or columns of y."""
    return sum(column.has_many_levels for column in schema.columns) * (1 + min(n_targets, MOST_SIGNALS))


def least_scratch(schema: Schema, n_rows: int, total_rows: int, n_targets: int) -> int:
    """Return the least `scratch` that `encode_levels` can keep to."""
    return 0


def encode_levels(
    schema: Schema,
    all_codes: Mapping[int, np.ndarray],
    target: np.ndarray,
    weights: Weights,
    n_classes: int | None,
    seed: int,
    time_ordered: bool,
    threads: ThreadPool,
    scratch: int,
) -> tuple[tuple[Encoding, ...], Iterator[tuple[slice, np.ndarray]]]:
    """Return the encodings for new rows, and then the training rows' own bins, a range of rows at a time.

    `target` is `(outputs, rows)`, or with `n_classes` one row of class numbers. Bins are `(rows, encodings)`.
    """
    if not all_codes:
        return (), iter(())
    n_rows = weights.shard.n_rows
    folds = (weights.draws(seed, hashing.Purpose.FOLDS, n_rows) % np.uint64(FOLDS)).astype(np.int64)
    sample = cuts.sample_rows(n_rows, weights, threads)
    row_weights = np.ones(n_rows) if weights.values is None else weights.values
    sample_weights = weights.integers(sample)[0]
    signals = [
        to_integers((signal - weights.mean(signal)) * row_weights)
        for signal in _signals(target, weights, n_classes, seed)
    ]
    masses, mass_scale = to_integers(row_weights)

    def encode(item: tuple[int, np.ndarray]) -> list[tuple[Encoding, np.ndarray]]:
        column, codes = item
        n_codes = len(schema.columns[column].levels) + 1
        sums = _EarlierRows(codes, n_codes) if time_ordered else _Folds(codes, n_codes, folds)

        def feature(by_level: np.ndarray, by_row: np.ndarray) -> tuple[Encoding, np.ndarray]:
            by_row = np.where(row_weights > 0, by_row, by_level[codes])
            found = cuts.place_cuts(*cuts.tally(by_row[sample], sample_weights), MOST_BINS)
            level_bins, row_bins = ((found.searchsorted(v) + 1).astype(np.uint8) for v in (by_level, by_row))
            return Encoding(column, level_bins), row_bins

        level_mass, row_mass = (total / mass_scale for total in sums(masses))
        # A training row sees all folds but one, so the whole set's weights are scaled to match.
        features = [feature(level_mass * (1 if time_ordered else 1 - 1 / FOLDS), row_mass)]
        for signal, scale in signals:
            level_sum, row_sum = (total / scale for total in sums(signal))
            features.append(feature(level_sum / (level_mass + SMOOTHING), row_sum / (row_mass + SMOOTHING)))
        return features

    columns = [(column, to_host(codes)) for column, codes in all_codes.items()]
    features = [feature for group in threads.map(encode, columns) for feature in group]
    return tuple(encoding for encoding, _ in features), iter(
        [(slice(0, n_rows), np.column_stack([row_bins for _, row_bins in features]))]
    )


def _signals(target: np.ndarray, weights: Weights, n_classes: int | None, seed: int) -> Iterator[np.ndarray]:
    bits = hashing.draws(seed, hashing.Purpose.CLASS_SKETCH, 0, n_classes or len(target))
    if n_classes:
        return _class_signals(target[0].astype(np.int64), n_classes, bits)
    if len(target) == 1:
        return iter(target.astype(np.float64))
    signs = np.where(bits & np.uint64(1), 1.0, -1.0)
    groups = (range(first, len(target), MOST_SIGNALS) for first in range(min(len(target), MOST_SIGNALS)))
    return (np.asarray(sum(signs[k] * _standardized(target[k], weights) for k in group)) for group in groups)


def _standardized(values: np.ndarray, weights: Weights) -> np.ndarray:
    """Unknown values count as average."""
    known = ~np.isnan(values)
    if not (own_weights := weights.subset(known)).n_positive:
        return np.zeros(len(values))
    centred = np.where(known, values.astype(np.float64) - own_weights.mean(values[known]), 0)
    return centred / (np.sqrt(weights.mean(centred * centred)) or 1)


def _class_signals(classes: np.ndarray, n_classes: int, bits: np.ndarray) -> Iterator[np.ndarray]:
    for signal in range(min(n_classes, MOST_SIGNALS)):
        members = np.arange(n_classes) == signal if n_classes <= MOST_SIGNALS else (bits >> signal) & 1
        yield members.astype(np.float64)[classes]


class _Folds:
    def __init__(self, codes: np.ndarray, n_codes: int, folds: np.ndarray) -> None:
        self._codes, self._n_codes, self._cells = codes, n_codes, codes.astype(np.int64) * FOLDS + folds

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum for each level, and for each row that of its level's rows in other folds."""
        by_cell = np.zeros(self._n_codes * FOLDS, np.int64)
        np.add.at(by_cell, self._cells, values)
        by_level = by_cell.reshape(-1, FOLDS).sum(axis=1)
        return by_level, by_level[self._codes] - by_cell[self._cells]


class _EarlierRows:
    def __init__(self, codes: np.ndarray, n_codes: int) -> None:
        self._codes, self._order = codes, np.argsort(codes, kind="stable")
        self._bounds = codes[self._order].searchsorted(np.arange(n_codes + 1))

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum for each level, and for each row that of its level's earlier rows."""
        before = np.concatenate([[0], values[self._order].cumsum()])
        by_row = np.empty_like(values)
        by_row[self._order] = before[:-1]
        return np.diff(before[self._bounds]), by_row - before[self._bounds][self._codes]
