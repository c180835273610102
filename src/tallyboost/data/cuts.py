"""Placing the cuts between a column's bins.

A column with at most `max_bin` distinct values gets a bin for each, however rare. Other columns get
weighted quantiles of a sample of rows.

The loops are Numba's, imported on first use. As chains of short NumPy calls, they would keep threads
waiting for the GIL.
"""

import functools

import numpy as np

from tallyboost import hashing
from tallyboost.arrays import read_only, row_ranges
from tallyboost.backends.threads import ThreadPool
from tallyboost.data.convert import float_type
from tallyboost.model.schema import BINS
from tallyboost.weights import Weights

SAMPLE_ROWS = 1 << 17
_ROWS_PER_TASK = 1 << 16
_MOST_HASHING_THREADS = 8  # each takes 8 bytes for each row of its task


def sample_rows(weights: Weights, threads: ThreadPool) -> np.ndarray:
    """Return this worker's rows in the sample, which has about `SAMPLE_ROWS` rows of positive weight."""
    shard = weights.shard
    if weights.n_positive <= SAMPLE_ROWS:
        hits(0, 0, 2 * SAMPLE_ROWS)  # compiling this later would add to a large fit's peak memory
        return np.arange(shard.n_rows) if weights.values is None else np.flatnonzero(weights.values)
    tasks = [
        (part.start, first, rows)
        for part, first in zip(shard.parts(), shard.firsts.tolist(), strict=True)
        for rows in row_ranges(part.stop - part.start, _ROWS_PER_TASK)
    ]
    found = [np.empty(0, np.int64)] * (len(tasks) + 1)

    def search(task: int, _: int) -> None:
        start, first, rows = tasks[task]
        own = hits(first + rows.start, first + rows.stop, weights.n_positive) + (start - first)
        found[task] = own if weights.values is None else own[weights.values[own] > 0]

    threads.run(search, range(len(tasks)), _MOST_HASHING_THREADS)
    return np.concatenate(found)


def hits(start: int, stop: int, n_positive: int) -> np.ndarray:
    """Return the row numbers in a range whose hashes are small enough for the sample of so many rows."""
    from tallyboost.backends.cpu.binning import find_hits

    found = np.empty(stop - start, np.int64)
    return found[: find_hits(_key(), _limit(n_positive), start, stop, found)].copy()


def are_hits(numbers: np.ndarray, n_positive: int) -> np.ndarray:
    return hashing.draw(_key(), numbers.astype(np.uint64)) <= _limit(n_positive)


@functools.cache
def _key() -> np.uint64:
    return hashing.draws_key(0, hashing.Purpose.CUT_SAMPLE)


def _limit(n_positive: int) -> np.uint64:
    return hashing.threshold(SAMPLE_ROWS / max(n_positive, 1))


def tally(
    values: np.ndarray, weights: np.ndarray | None, buffers: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values other than NaN, in order and as floats, and the integer weight of each.

    They are views of `buffers`, int64 `(2, at least as many as the values)`, if that is given.
    """
    from tallyboost.backends.cpu.binning import merge_repeats

    buffers = np.empty((2, len(values)), np.int64) if buffers is None else buffers
    ordered, totals = buffers[0].view(float_type(values.dtype))[: len(values)], buffers[1, : len(values)]
    ordered[:] = values
    if weights is None:
        totals[:] = 1
    else:
        weights.take(ordered.argsort(), out=totals, mode="clip")  # other modes fill a copy first
    ordered.sort()
    count = merge_repeats(ordered, totals)
    return ordered[:count], totals[:count]


def place_cuts(distinct: np.ndarray, totals: np.ndarray, max_bin: int) -> np.ndarray:
    """Return cuts that share the weight evenly, without spending more than one bin on any value."""
    if len(distinct) <= max_bin:
        return between(distinct[:-1], distinct[1:])
    from tallyboost.backends.cpu.binning import find_bin_ends

    ends = np.empty(max_bin - 1, np.int64)
    ends = ends[: find_bin_ends(totals, max_bin, ends)]
    return between(distinct[ends], distinct[ends + 1])


def bins_of(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the bins of float64 `values`. `searchsorted` takes six times as long, as it branches."""
    from tallyboost.backends.cpu.binning import bin_block

    padded, bins = np.full((1, BINS), np.inf), np.empty((len(values), 1), np.uint8)
    padded[0, : len(cuts)] = cuts
    bin_block(read_only(values[:, None]), padded, bins, 0)
    return bins[:, 0]


def between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a float64 cut with `low <= cut < high`, halfway where there is room."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = np.minimum(low / 2 + high / 2, np.finfo(np.float64).max)
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return cuts + 0.0  # adding zero clears the sign of -0.0
