"""Finding the levels of a category, and their weights.

In a column with more levels than bins, a level that has one row teaches nothing, as that row may not see its
own target. Such levels are left out. An id has millions of them, so they are filtered out by their hashes.
"""

import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np

from tallyboost.data.binning import cuts
from tallyboost.data.inputs.columns import (
    Categories,
    Numbers,
    Times,
    Values,
    canonical_level,
    is_among,
    sorted_distinct,
)
from tallyboost.data.inputs.survey import Survey
from tallyboost.data.text.words import TextSize
from tallyboost.exact.communicator import Communicator
from tallyboost.model.matching import merged_order
from tallyboost.model.schema import BINS, Column, Level
from tallyboost.utils import limits

_MAX_UNFILTERED_BYTES = 2 << 20
_ENTRY_BYTES = 128  # for each level of a counter, besides the level itself
_COMMON_ROWS = 20
_EXCHANGES = 16  # workers compare their hashes in so many ranges, one at a time


class LevelCounts(NamedTuple):
    """The total weight of each level, and its number of rows of positive weight."""

    weights: dict[Level, float]
    rows: dict[Level, float]
    is_filtered: bool
    """The column has more levels than bins, and most of those with one row are not here."""
    survey: Survey | None = None
    """This has the formats of all levels, if some are not here."""
    size: TextSize | None = None
    """This is the size of all levels, if some are not here."""

    def measured(self) -> TextSize:
        return self.size or TextSize.of(self.rows, np.fromiter(self.rows.values(), np.int64))

    def surveyed(self) -> Survey:
        if (survey := self.survey) is None:
            (survey := Survey()).add(list(self.rows), list(self.rows.values()))
        return survey


class LevelCounter:
    """A counter numbers one column's levels as they turn up, chunk after chunk, and totals their weights.

    With `hashes`, from a `RepeatFinder`, it takes only the levels that have one of them.
    """

    def __init__(
        self,
        hashes: np.ndarray | None = None,
        survey: Survey | None = None,
        size: TextSize | None = None,
    ) -> None:
        self._hashes, self._survey, self._size = hashes, survey, size
        self._clear()
        self.has_overflowed = False
        """The counter has given up, as it was filling with levels of one row."""

    def _clear(self) -> None:
        self._numbers: dict[Any, int] = defaultdict(count().__next__)
        self._totals = np.zeros((2, 0))
        """The first row has the weights, and the second the numbers of rows."""
        self._last_levels: Sequence[Any] | None = None
        self._last_numbers = np.zeros(0, np.int32)

    def add(
        self, label: str, values: Values, weights: np.ndarray | None, codes: np.ndarray | None = None
    ) -> None:
        """Count rows, by their integer `weights`. `codes` gets their positions in `levels`."""
        if self.has_overflowed:
            return
        given = _as_categories(values)
        if self._hashes is not None:
            given = _only(given, is_among(_hashes_of(given.levels), self._hashes))
        if given.levels is not self._last_levels:
            numbers = np.fromiter(map(self._numbers.__getitem__, given.levels), np.int32, len(given.levels))
            self._last_levels, self._last_numbers = given.levels, numbers
            remedy = "if it is an id, leave it out"
            limits.check(self.n_levels, limits.MAX_CATEGORIES, label, "or more categories", remedy)
        if (n_held := self._totals.shape[1]) < self.n_levels:
            self._totals = np.pad(self._totals, ((0, 0), (0, 2 * self.n_levels - n_held)))
        rows = _count_rows(given, weights)
        np.add.at(self._totals[0], self._last_numbers, rows if weights is None else given.totals(weights))
        np.add.at(self._totals[1], self._last_numbers, rows)
        if codes is not None:
            codes[:] = given.look_up(self._last_numbers, -1)
        if self._hashes is None and self._is_overfull(given.levels[:16]):
            self._clear()
            self.has_overflowed = True

    def _is_overfull(self, examples: Sequence[Any]) -> bool:
        level_bytes = _ENTRY_BYTES + max(map(sys.getsizeof, examples), default=0)
        n_lone = int(np.count_nonzero(self._totals[1] == 1))
        return n_lone > max(_MAX_UNFILTERED_BYTES // level_bytes, self.n_levels // 2, 4 * BINS)

    @property
    def n_levels(self) -> int:
        return len(self._numbers)

    @property
    def levels(self) -> list[Any]:
        """The levels are spelled as they were given."""
        return list(self._numbers)

    def counts(self) -> LevelCounts:
        weights, rows = self._totals[:, : self.n_levels]
        levels = list(compress(self._numbers, (rows > 0).tolist()))
        is_canonical = set(map(type, levels)) <= {str, int}

        def by_level(totals: np.ndarray) -> dict[Level, float]:
            present = totals[rows > 0].tolist()
            if is_canonical:
                return dict(zip(levels, present, strict=True))
            return _summed(zip(map(canonical_level, levels), present, strict=True))

        by_rows = by_level(rows)
        by_weight = by_rows if np.array_equal(weights, rows) else by_level(weights)
        return LevelCounts(by_weight, by_rows, self._hashes is not None, self._survey, self._size)


class RepeatFinder:
    """A search for the levels that may have several rows, which keeps at most four bytes for each row."""

    def __init__(self, survey: Survey | None = None) -> None:
        self._pieces, self._survey, self._size = [np.empty(0, np.uint32)], survey, TextSize()

    def add(self, values: Values, weights: np.ndarray | None) -> None:
        given = _as_categories(values)
        rows = _count_rows(given, weights).astype(np.int64)
        if self._survey:
            self._survey.add(given.levels, rows)
        self._size = self._size.plus(TextSize.of(given.levels, rows))
        hashes = _hashes_of(list(compress(given.levels, (rows > 0).tolist())))
        self._pieces.append(hashes.repeat(np.minimum(rows[rows > 0], 2)))

    def counter(self, comm: Communicator) -> LevelCounter:
        """Return a counter of the levels whose hashes several rows have. All workers take part."""
        hashes, found = np.concatenate(self._pieces), []
        self._pieces.clear()
        hashes.sort()
        starts = (np.arange(1, _EXCHANGES) * (2**32 // _EXCHANGES)).astype(np.uint32)
        for own in np.split(hashes, hashes.searchsorted(starts)):
            joined = np.sort(np.concatenate(comm.all_gather(own)), kind="stable")
            found.append(sorted_distinct(joined[1:][joined[1:] == joined[:-1]]))
        return LevelCounter(np.concatenate(found), self._survey, self._size)


def count_distinct(counts: Sequence[LevelCounts], n_rows: int) -> int:
    """Count the levels of `n_rows` rows on all workers. Any that were filtered out have one row each."""
    rows = _merged([own.rows for own in counts])
    return len(rows) + n_rows - int(sum(rows.values()))


def category(counts: Sequence[LevelCounts], max_bin: int) -> Column:
    """Return a column of all workers' levels, in order of value or, if they outnumber the bins, of weight."""
    weights = _merged([own.weights for own in counts])
    if has_many := counts[0].is_filtered or len(weights) > max_bin:
        rows = _merged([own.rows for own in counts])
        weights = {level: weight for level, weight in weights.items() if rows[level] > 1}
        # One common level among ids, such as "guest", needs no target mean to be told from them.
        has_many = len(weights) != 1 or max(rows.values()) < _COMMON_ROWS
    # Otherwise two levels share a bin, however few are left, which marks the column as one of many levels.
    if (n_bins := min(len(weights) - has_many, max_bin)) < 1:
        return Column("empty")
    numbers = [level for level in weights if not isinstance(level, str)]
    levels: list[Level] = [*sorted(numbers), *sorted(weights.keys() - numbers if numbers else weights)]
    if has_many:
        levels.sort(key=weights.__getitem__, reverse=True)  # ties keep their order
    return Column("category", np.arange(n_bins - 1) + 0.5, levels=tuple(levels))


def ordered_category(
    counts: Sequence[LevelCounts], max_bin: int, declared: Iterable[Sequence[object]], label: str
) -> Column:
    """Return a column with every level of the orders that its parts have `declared`, even if unused.

    If the levels outnumber the bins, neighbours share one, by their rows on all workers.
    """
    seen = set[Level]().union(*(own.rows for own in counts))
    has_many = counts[0].is_filtered or len(seen) > max_bin
    if not (seen or has_many):
        return Column("empty")
    levels = merged_order(*(list(dict.fromkeys(map(canonical_level, own))) for own in declared))
    if levels is None or seen.difference(levels):
        raise ValueError(
            f"{label} is an ordered categorical, but its parts do not agree on one order of all its "
            "categories: give them all the same type"
        )
    found = np.arange(len(levels) - 1) + 0.5
    if len(levels) > max_bin:
        rows = np.array([sum(own.rows.get(level, 0) for own in counts) for level in levels], np.int64)
        rows = rows.clip(int(has_many))  # the filter cannot tell one row from none
        held = np.flatnonzero(rows)
        found = np.floor(cuts.place_cuts(held.astype(np.float64), rows[held], max_bin)) + 0.5
    return Column("category", found, levels=levels, is_ordered=True)


def _as_categories(values: Values) -> Categories:
    if isinstance(values, Times):  # they are all missing, or else will be refused
        values = values.ticks
    return values.as_categories() if isinstance(values, Numbers) else values


def _count_rows(given: Categories, weights: np.ndarray | None) -> np.ndarray:
    return given.totals(None if weights is None else np.minimum(weights, 1)).astype(np.float64)


def _hashes_of(levels: Sequence[Any]) -> np.ndarray:
    """Return hashes that, unlike those of `hash`, are the same in every process."""
    texts = (str(canonical_level(level)).encode(errors="surrogatepass") for level in levels)
    return np.fromiter(map(zlib.crc32, texts), np.uint32, len(levels))


def _only(given: Categories, is_kept: np.ndarray) -> Categories:
    """Make the rows of the other levels missing."""
    codes = given.look_up(np.where(is_kept, is_kept.cumsum(dtype=np.int32) - 1, -1), -1)
    return Categories(codes, list(compress(given.levels, is_kept.tolist())))


def _merged(totals: Sequence[dict[Level, float]]) -> dict[Level, float]:
    return totals[0] if len(totals) == 1 else _summed(pair for own in totals for pair in own.items())


def _summed(pairs: Iterable[tuple[Level, float]]) -> dict[Level, float]:
    weights: dict[Level, float] = {}
    for level, weight in pairs:
        weights[level] = weights.get(level, 0) + weight
    return weights
