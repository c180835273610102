"""Target encoding of columns with more levels than bins, by each level's smoothed mean and its weight.

A training row never sees its own target. Its mean comes from the other folds or, for rows in time
order, from earlier rows, and never from its own group. All other rows get the whole training set's means.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tallyboost.data.binning import cuts
from tallyboost.data.encoding.grouping import deal, draws_of
from tallyboost.data.encoding.level_sums import (
    FOLDS,
    WORDS_PER_SUM,
    CodedColumns,
    EarlierRows,
    LevelSums,
    OtherFolds,
    TargetStatistics,
    VisibleSums,
    count_statistics,
)
from tallyboost.data.encoding.masking import LevelMask
from tallyboost.exact import hashing
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Schema
from tallyboost.params import MAX_BINS
from tallyboost.utils.arrays import row_ranges
from tallyboost.utils.caching import cached_property
from tallyboost.utils.threads import ThreadPool
from tallyboost.utils.tiles import MIN_BUDGET, Tiling

MAX_SMOOTHING = 20.0
"""Each level's mean is pulled to the overall mean by this much weight, or less if its rows are much alike."""
_FEWEST_TILE_ROWS = 1 << 12
_MAX_TILE_ROWS = 1 << 16


def count_encodings(schema: Schema, n_targets: int) -> int:
    """Return how many encodings the columns with many levels get, for so many classes or columns of y."""
    return len(schema.many_level_columns) * count_statistics(n_targets)


def min_scratch(n_codes: Sequence[int], n_rows: int, total_rows: int, n_targets: int, has_both: bool) -> int:
    """Return the least `scratch` for columns of so many codes. `has_both` means time order and groups."""
    if not n_codes:
        return 0
    needs = _Needs.of(n_codes, n_rows, total_rows, n_targets, has_both)
    return needs.shared + needs.thread


@dataclass(frozen=True)
class _Needs:
    """The bytes that encoding needs once, for each thread at least, and for each row of a thread's tile."""

    shared: int
    thread: int
    row: int

    @classmethod
    def of(
        cls, n_codes: Sequence[int], n_rows: int, total_rows: int, n_targets: int, has_both: bool
    ) -> "_Needs":
        n_stats = count_statistics(n_targets)
        n_encodings = len(n_codes) * n_stats
        sample = min(total_rows, cuts.SAMPLE_ROWS * 17 // 16)  # its size is random
        sums = sum(n_codes) * n_stats * (8 * WORDS_PER_SUM * (1 + FOLDS * has_both) + 1)
        own_sample = min(sample, n_rows) * 8 * (n_encodings + 1)
        folds_and_tiles = n_rows + n_rows // 8
        row = 48 * n_stats + 96 + 2 * n_encodings
        thread = max(56 * sample, 32 * max(n_codes), row * _FEWEST_TILE_ROWS, MIN_BUDGET)
        return cls(sums + own_sample + 8 * sample + folds_and_tiles + MIN_BUDGET // 4, thread, row)


@dataclass(frozen=True)
class Levels:
    """The training rows' codes in a column or a cross, and those that count as unknown."""

    codes: np.ndarray
    n_codes: int
    mask: LevelMask | None = None
    is_masked: Callable[[slice, np.ndarray], np.ndarray] | None = None
    """Given some rows and their codes, it marks those that are binned as a new level is."""


@dataclass(frozen=True)
class Encoded:
    """Some columns' encodings: for each column in turn, one for each statistic."""

    cuts: list[np.ndarray]
    level_bins: list[np.ndarray]
    """The bins that new rows get, by their codes."""
    row_bins: Iterator[tuple[slice, np.ndarray]]
    """The training rows' own bins, `(rows, encodings)`, a range at a time. All workers go to its end."""
    n_rows: int
    """The number of rows that count, on all workers."""


@dataclass(frozen=True)
class TargetEncoder:
    """An encoder of levels by the targets of the rows that have weight. All workers take part."""

    target: np.ndarray
    """`(outputs, rows)`, or with `n_classes` one row of class numbers."""
    weights: Weights
    n_classes: int | None
    seed: int
    time_ordered: bool
    threads: ThreadPool
    scratch: int
    groups: np.ndarray | None = None

    def encode(
        self, columns: Sequence[Levels], max_bin: int = MAX_BINS, like: Encoded | None = None
    ) -> Encoded:
        """Encode the columns. Trees that are grown on bins `like` those of more rows can be run on those."""
        levels, shard = self._coded(columns), self.weights.shard
        sums: LevelSums
        if self._folds is None or self.time_ordered:
            sums = EarlierRows(levels, shard, self._folds)
        else:
            sums = OtherFolds(levels, shard, self._folds)
        stretch = like.n_rows / self.weights.n_positive if like else 1.0
        passes = _Passes(columns, levels, sums, self.weights, stretch)
        if like:
            deque(sums.sweep(), 0)  # for its totals
        found = like.cuts if like else passes.place_cuts(self._sample, max_bin)
        # A training row sees all folds but one, so the whole set's weights are scaled to match.
        share, level_bins = 1 if self._folds is None else 1 - 1 / FOLDS, list[np.ndarray]()
        for position, column in enumerate(columns):
            totals = sums.totals[:, levels.of(position)]
            if column.mask:
                totals[:, column.mask.is_unknown] = 0
            for index, values in enumerate(passes.features(position, totals)):
                level_bins.append(cuts.bins_of(values * (1 if index else share), found[len(level_bins)]))
        return Encoded(found, level_bins, passes.row_bins(found, level_bins), self.weights.n_positive)

    def _coded(self, columns: Sequence[Levels]) -> CodedColumns:
        shard, n_codes = self.weights.shard, [column.n_codes for column in columns]
        has_both, n_targets = (
            self.time_ordered and self.groups is not None,
            self.n_classes or len(self.target),
        )
        needs = _Needs.of(n_codes, shard.n_rows, shard.total_rows, n_targets, has_both)
        spare = max(self.scratch - needs.shared, needs.thread)
        n_threads = min(self.threads.size, spare // needs.thread)
        tile_rows = min(spare // n_threads // needs.row, _MAX_TILE_ROWS)
        codes, bounds = [column.codes for column in columns], np.cumsum([0, *n_codes]).tolist()
        return CodedColumns(codes, bounds, self._statistics, self.threads, n_threads, tile_rows)

    @cached_property
    def _statistics(self) -> TargetStatistics:
        tiling = Tiling(self.threads, max(self.scratch // 2, MIN_BUDGET))
        return TargetStatistics(self.target, self.weights, self.n_classes, self.seed, tiling)

    @cached_property
    def _sample(self) -> np.ndarray:
        return cuts.sample_rows(self.weights, self.threads)

    @cached_property
    def _folds(self) -> np.ndarray | None:
        if self.time_ordered and self.groups is None:
            return None
        return deal(
            draws_of(self.weights, self.groups, self.seed, hashing.Purpose.FOLDS), self.weights, FOLDS
        )


def _smoothing(mask: LevelMask | None) -> float:
    """Return more than the Bayesian weight, which is the noise: trees can undo only too strong a pull."""
    return min(1 + 4 * mask.noise, MAX_SMOOTHING) if mask else MAX_SMOOTHING


@dataclass(frozen=True)
class _Passes:
    """The passes that turn the sums that training rows may see into cuts, and then into bins."""

    columns: Sequence[Levels]
    levels: CodedColumns
    sums: LevelSums
    weights: Weights
    stretch: float
    """The factor on the weight that a level is said to have."""

    def features(self, column: int, sums: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the values of a column's encodings: the weight, and then each signal's smoothed mean."""
        scales = self.levels.stats.scales
        mass = sums[0] / scales[0]
        yield mass * self.stretch
        for total, scale in zip(sums[1:], scales[1:], strict=True):
            yield total / scale / (mass + _smoothing(self.columns[column].mask))

    def place_cuts(self, sample: np.ndarray, max_bin: int) -> list[np.ndarray]:
        """Return each encoding's cuts, from its values in the sampled rows of all workers."""
        sampled, comm, found = self._sampled_features(sample), self.weights.shard.comm, []
        integers = self.weights.integers(sample)
        integers = None if integers is None else np.concatenate(comm.all_gather(integers))

        def place(values: np.ndarray) -> np.ndarray:
            return cuts.place_cuts(*cuts.value_counts(values, integers), max_bin)

        for group in row_ranges(len(sampled), self.levels.n_threads):
            gathered = (np.concatenate(comm.all_gather(own)) for own in sampled[group])
            found += self.levels.threads.map(place, list(gathered))
        return found

    def _sampled_features(self, sample: np.ndarray) -> np.ndarray:
        sampled = np.empty((len(self.levels.codes) * len(self.levels.stats), len(sample)))

        def record(rows: slice, visible: VisibleSums, column: int) -> None:
            own = slice(*sample.searchsorted(np.array([rows.start, rows.stop], sample.dtype)))
            values = self.features(column, visible(column, sample[own] - rows.start))
            for encoding, feature in enumerate(values, column * len(self.levels.stats)):
                sampled[encoding, own] = feature

        for rows, visible in self.sums.sweep():
            self.levels.for_each_column(partial(record, rows, visible))
        return sampled

    def row_bins(
        self, found: list[np.ndarray], level_bins: list[np.ndarray]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the bins. Rows of weight 0 are binned as new rows, and masked rows as a new level's."""

        def write(bins: np.ndarray, rows: slice, visible: VisibleSums, column: int) -> None:
            codes, first = self.levels.codes[column][rows], column * len(self.levels.stats)
            absent = np.flatnonzero([] if self.weights.values is None else self.weights.values[rows] == 0)
            is_masked = self.columns[column].is_masked
            masked = np.flatnonzero(is_masked(rows, codes) if is_masked else [])
            for encoding, feature in enumerate(self.features(column, visible(column, slice(None))), first):
                bins[:, encoding] = cuts.bins_of(feature, found[encoding])
                bins[absent, encoding] = level_bins[encoding][codes[absent]]
                bins[masked, encoding] = level_bins[encoding][0]

        for rows, visible in self.sums.sweep():
            bins = np.empty((rows.stop - rows.start, len(found)), np.uint8)
            self.levels.for_each_column(partial(write, bins, rows, visible))
            yield rows, bins
