"""Ordered features for columns with more levels than bins: each level's smoothed target mean, and its weight.

A training row never sees its own target. Its mean comes from the other folds or, for rows in time
order, from earlier rows. All other rows get the means of the whole training set.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tallyboost.arrays import row_ranges
from tallyboost.backends.threads import ThreadPool
from tallyboost.data import cuts
from tallyboost.data.level_sums import FOLDS, WORDS_PER_SUM, EarlierRows, Levels, LevelSums, OtherFolds, Seen
from tallyboost.data.target_signals import Terms, count_terms
from tallyboost.model.schema import Encoding, Schema
from tallyboost.params import MOST_BINS
from tallyboost.tiles import LEAST_BUDGET, Tiling
from tallyboost.weights import Weights

SMOOTHING = 20.0
"""Each level's mean is pulled to the overall mean by this much weight."""
_FEWEST_TILE_ROWS = 1 << 12
_MOST_TILE_ROWS = 1 << 16


def count_encodings(schema: Schema, n_targets: int) -> int:
    """Return how many `encode_levels` makes for so many classes or columns of y."""
    return sum(column.has_many_levels for column in schema.columns) * count_terms(n_targets)


def least_scratch(schema: Schema, n_rows: int, total_rows: int, n_targets: int) -> int:
    """Return the least `scratch` that `encode_levels` can keep to."""
    if not count_encodings(schema, n_targets):
        return 0
    needs = _Needs.of(schema, n_rows, total_rows, n_targets)
    return needs.shared + needs.thread


@dataclass(frozen=True)
class _Needs:
    """Bytes: whatever the threads, for each thread at least, and for each row of a thread's tile."""

    shared: int
    thread: int
    row: int

    @classmethod
    def of(cls, schema: Schema, n_rows: int, total_rows: int, n_targets: int) -> "_Needs":
        n_codes = [len(column.levels) + 1 for column in schema.columns if column.has_many_levels]
        n_terms, n_encodings = count_terms(n_targets), count_encodings(schema, n_targets)
        sample = min(total_rows, cuts.SAMPLE_ROWS * 17 // 16)  # its size is random
        sums = sum(n_codes) * n_terms * (8 * WORDS_PER_SUM + 1)
        own_sample = min(sample, n_rows) * 8 * (n_encodings + 1)
        folds_and_tiles = n_rows + n_rows // 8
        row = 48 * n_terms + 96 + 2 * n_encodings
        thread = max(56 * sample, 32 * max(n_codes), row * _FEWEST_TILE_ROWS, LEAST_BUDGET)
        return cls(sums + own_sample + 8 * sample + folds_and_tiles + LEAST_BUDGET // 4, thread, row)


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
    All workers take part, also in going through the ranges to their end.
    """
    if not all_codes:
        return (), iter(())
    shard = weights.shard
    needs = _Needs.of(schema, shard.n_rows, shard.total_rows, n_classes or len(target))
    spare = max(scratch - needs.shared, needs.thread)
    n_threads = min(threads.size, spare // needs.thread)
    tile_rows = min(spare // n_threads // needs.row, _MOST_TILE_ROWS)
    sample = cuts.sample_rows(weights, threads)
    terms = Terms(target, weights, n_classes, seed, Tiling(threads, spare))
    bounds = np.cumsum([0, *(len(schema.columns[column].levels) + 1 for column in all_codes)]).tolist()
    levels = Levels(list(all_codes.values()), bounds, terms, threads, n_threads, tile_rows)
    sums = EarlierRows(levels, shard) if time_ordered else OtherFolds(levels, weights, seed)
    found = _place_cuts(_sampled_features(levels, sums, sample), weights, sample, levels)
    # A training row sees all folds but one, so the whole set's weights are scaled to match.
    share = 1 if time_ordered else 1 - 1 / FOLDS
    encodings = tuple(
        Encoding(column, cuts.bins_of(values * (1 if term else share), found[position * len(terms) + term]))
        for position, column in enumerate(all_codes)
        for term, values in enumerate(_features(sums.totals[:, levels.of(position)], terms))
    )
    return encodings, _row_bins(levels, sums, found, encodings, weights)


def _features(sums: np.ndarray, terms: Terms) -> Iterator[np.ndarray]:
    """Yield the weight, and then each signal's smoothed mean."""
    mass = sums[0] / terms.scales[0]
    yield mass
    for total, scale in zip(sums[1:], terms.scales[1:], strict=True):
        yield total / scale / (mass + SMOOTHING)


def _sampled_features(levels: Levels, sums: LevelSums, sample: np.ndarray) -> np.ndarray:
    """Return `(encodings, rows of the sample)`."""
    features = np.empty((len(levels.codes) * len(levels.terms), len(sample)))

    def record(rows: slice, seen: Seen, column: int) -> None:
        own = slice(*sample.searchsorted(np.array([rows.start, rows.stop], sample.dtype)))
        values = _features(seen(column, sample[own] - rows.start), levels.terms)
        for encoding, feature in enumerate(values, column * len(levels.terms)):
            features[encoding, own] = feature

    for rows, seen in sums.sweep():
        levels.for_each_column(partial(record, rows, seen))
    return features


def _place_cuts(
    features: np.ndarray, weights: Weights, sample: np.ndarray, levels: Levels
) -> list[np.ndarray]:
    team, integers = weights.shard.team, weights.integers(sample)[0]
    integers = None if integers is None else np.concatenate(team.all_gather(integers))

    def place(values: np.ndarray) -> np.ndarray:
        return cuts.place_cuts(*cuts.tally(values, integers), MOST_BINS)

    return [
        found
        for group in row_ranges(len(features), levels.n_threads)
        for found in levels.threads.map(
            place, [np.concatenate(team.all_gather(own)) for own in features[group]]
        )
    ]


def _row_bins(
    levels: Levels,
    sums: LevelSums,
    found: list[np.ndarray],
    encodings: tuple[Encoding, ...],
    weights: Weights,
) -> Iterator[tuple[slice, np.ndarray]]:
    """Rows of weight 0 are binned as new rows are."""

    def write(bins: np.ndarray, rows: slice, seen: Seen, column: int) -> None:
        absent = np.flatnonzero([] if weights.values is None else weights.values[rows] == 0)
        codes = levels.codes[column][rows][absent]
        values = _features(seen(column, slice(None)), levels.terms)
        for encoding, feature in enumerate(values, column * len(levels.terms)):
            bins[:, encoding] = cuts.bins_of(feature, found[encoding])
            bins[absent, encoding] = encodings[encoding].level_bins[codes]

    for rows, seen in sums.sweep():
        bins = np.empty((rows.stop - rows.start, len(encodings)), np.uint8)
        levels.for_each_column(partial(write, bins, rows, seen))
        yield rows, bins
