"""For each training row, the sums of the terms of the other rows of its level that it may see."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np

from tallyboost import hashing
from tallyboost.arrays import row_ranges
from tallyboost.backends.threads import ThreadPool
from tallyboost.collective import Shard
from tallyboost.column_statistics import Index
from tallyboost.data.target_signals import Terms
from tallyboost.weights import Weights

FOLDS = 5
WORDS_PER_SUM = FOLDS + 1
"""The most int64 that are kept for each term of each level."""

Seen: TypeAlias = Callable[[int, Index], np.ndarray]
"""Given a column's position and some rows of a tile, returns int64 `(terms, rows)`."""


@dataclass(frozen=True)
class Levels:
    """Columns of codes, whose levels are numbered end to end, and the terms to sum for each."""

    codes: Sequence[np.ndarray]
    bounds: Sequence[int]
    """Where each column's levels begin, and where the last end."""
    terms: Terms
    threads: ThreadPool
    n_threads: int
    tile_rows: int

    def of(self, column: int) -> slice:
        return slice(self.bounds[column], self.bounds[column + 1])

    def numbers(self, column: int, rows: slice, picked: Index = slice(None)) -> np.ndarray:
        return np.add(self.codes[column][rows][picked], self.bounds[column], dtype=np.int64)

    def for_each_column(self, work: Callable[[int], object]) -> None:
        shares = [range(first, len(self.codes), self.n_threads) for first in range(self.n_threads)]
        self.threads.run(lambda share, _: list(map(work, share)), shares[: len(self.codes)])

    def zeros(self, cells_per_level: int = 1) -> np.ndarray:
        return np.zeros((len(self.terms), self.bounds[-1] * cells_per_level), np.int64)

    def add(self, tiles: list[slice], cells: Callable[[int, slice], np.ndarray], sums: np.ndarray) -> None:
        def add_column(rows: slice, terms: np.ndarray, column: int) -> None:
            own = cells(column, rows)
            for total, values in zip(sums, terms, strict=True):
                np.add.at(total, own, values)

        for rows in tiles:
            self.for_each_column(partial(add_column, rows, self.terms[rows]))


class LevelSums(Protocol):
    totals: np.ndarray
    """Over all rows, once a sweep has ended: int64 `(terms, levels)`."""

    def sweep(self) -> Iterator[tuple[slice, Seen]]:
        """Yield this worker's tiles in order, to be asked once for each column. All workers take part."""


class OtherFolds:
    def __init__(self, levels: Levels, weights: Weights, seed: int) -> None:
        self._levels, self._folds, self._tiles = levels, np.zeros(weights.shard.n_rows, np.uint8), []
        for rows, ranks in weights.ranked_tiles(levels.tile_rows):
            draws = hashing.draws(seed, hashing.Purpose.FOLDS, ranks.start, ranks.stop)
            self._folds[weights.counted(rows)] = draws % np.uint64(FOLDS)
            self._tiles.append(rows)
        self._others = levels.zeros(FOLDS)
        levels.add(self._tiles, self._cells, self._others)
        weights.shard.team.all_reduce(self._others)
        by_fold = self._others.reshape(len(levels.terms), -1, FOLDS)
        self.totals = by_fold.sum(axis=2)
        np.subtract(self.totals[..., None], by_fold, out=by_fold)

    def sweep(self) -> Iterator[tuple[slice, Seen]]:
        return ((rows, partial(self._seen, rows)) for rows in self._tiles)

    def _seen(self, rows: slice, column: int, picked: Index) -> np.ndarray:
        return self._others.take(self._cells(column, rows, picked), axis=1)

    def _cells(self, column: int, rows: slice, picked: Index = slice(None)) -> np.ndarray:
        return self._levels.numbers(column, rows, picked) * FOLDS + self._folds[rows][picked]


class EarlierRows:
    """Workers sum their next rows all at once, and then tell each other those sums in the set's order."""

    def __init__(self, levels: Levels, shard: Shard) -> None:
        self._levels, self._team, self._turns = levels, shard.team, _turns(shard)
        self.totals = levels.zeros()

    def sweep(self) -> Iterator[tuple[slice, Seen]]:
        levels, team, start = self._levels, self._team, 0
        before, running, own = levels.zeros(), levels.zeros(), levels.zeros()
        for turn in self._turns:
            n_rows = turn.get(team.rank, 0)
            tiles = [slice(start + r.start, start + r.stop) for r in row_ranges(n_rows, levels.tile_rows)]
            start += n_rows
            own[...] = 0
            levels.add(tiles, levels.numbers, own)
            for rank in turn:
                if rank == team.rank:
                    running[...] = before
                sums = own if rank == team.rank else levels.zeros()
                team.all_reduce(sums)
                before += sums
            for rows in tiles:
                yield rows, partial(self._seen, running, rows, levels.terms[rows])
        self.totals = before

    def _seen(
        self, running: np.ndarray, rows: slice, terms: np.ndarray, column: int, picked: Index
    ) -> np.ndarray:
        """Also add the tile to the `running` sums."""
        keys = self._levels.numbers(column, rows) << 32 | np.arange(terms.shape[1])
        keys.sort()  # many times faster than a stable argsort
        levels, order = keys >> 32, keys & 0xFFFFFFFF
        firsts = np.flatnonzero(np.diff(levels, prepend=-1))
        present, lengths = levels[firsts], np.diff(firsts, append=len(levels))
        seen = np.empty_like(terms)
        for sums, values, out in zip(running, terms, seen, strict=True):
            before = np.concatenate([[0], values[order].cumsum()])
            offsets = sums[present] - before[firsts]
            out[order] = before[:-1] + offsets.repeat(lengths)
            sums[present] = offsets + before[firsts + lengths]
        return seen[:, picked]


def _turns(shard: Shard) -> list[dict[int, int]]:
    """Cut the set into stretches in which each worker's rows are adjacent. Return their numbers by rank."""
    owners = np.zeros_like(shard.lengths)
    owners[shard.own] = shard.team.rank
    shard.team.all_reduce(owners)
    turns: list[dict[int, int]] = [{}]
    for (previous, rank), length in zip(
        pairwise([-1, *owners.tolist()]), shard.lengths.tolist(), strict=True
    ):
        if rank != previous and rank in turns[-1]:
            turns.append({})
        turns[-1][rank] = turns[-1].get(rank, 0) + length
    return turns
