"""Placing the cuts between a column's bins.

A column with at most `max_bin` distinct values gets a bin for each, however rare. Other columns get
weighted quantiles of a sample of rows.

A cut between numbers lies on a boundary of rounding to float32, so that float64 rows, their float32 copies
and the exports all agree. Only a cut between values that round to the same float32 cannot.

The loops are Numba's, imported on first use. As chains of short NumPy calls, they would keep threads
waiting for the GIL.
"""

from itertools import pairwise

import numpy as np

from tallyboost.data.binning.convert import float_type
from tallyboost.exact import hashing
from tallyboost.exact.weights import Weights
from tallyboost.model import rounding
from tallyboost.model.schema import BINS, Column
from tallyboost.utils.arrays import read_only, row_ranges
from tallyboost.utils.threads import ThreadPool

SAMPLE_ROWS = 1 << 17
_ROWS_PER_TASK = 1 << 16
_MAX_HASHING_THREADS = 8  # each takes 8 bytes for each row of its task
_NOISE = 2.0**-40  # thousands of float64 steps
_FEW_VALUES = 8
_KEY = hashing.draws_key(0, hashing.Purpose.CUT_SAMPLE)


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

    threads.run(search, range(len(tasks)), _MAX_HASHING_THREADS)
    return np.concatenate(found)


def hits(start: int, stop: int, n_positive: int) -> np.ndarray:
    """Return the row numbers in a range whose hashes are small enough for the sample of so many rows."""
    from tallyboost.backends.cpu.kernels.binning import find_hits

    found = np.empty(stop - start, np.int64)
    return found[: find_hits(_KEY, _limit(n_positive), start, stop, found)].copy()


def are_hits(numbers: np.ndarray, n_positive: int) -> np.ndarray:
    return hashing.draw(_KEY, numbers.astype(np.uint64)) <= _limit(n_positive)


def _limit(n_positive: int) -> np.uint64:
    return hashing.threshold(SAMPLE_ROWS / max(n_positive, 1))


def value_counts(
    values: np.ndarray, weights: np.ndarray | None, buffers: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values other than NaN, in order and as floats, and the integer weight of each.

    They are views of `buffers`, int64 `(2, at least as many as the values)`, if that is given.
    """
    from tallyboost.backends.cpu.kernels.binning import merge_repeats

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
    ends = _bin_ends(distinct, totals, max_bin)
    return _halfway(distinct[ends], distinct[ends + 1])


def column_cuts(column: Column, distinct: np.ndarray, totals: np.ndarray, max_bin: int) -> np.ndarray:
    """Return a column's cuts, which lie on float32's boundaries if the values are the user's own numbers."""
    if column.kind == "time" or column.origin:
        return place_cuts(distinct, totals, max_bin)
    ends = _bin_ends(distinct, totals, max_bin)
    inside = np.flatnonzero(rounding.rounded(distinct[ends]) == rounding.rounded(distinct[ends + 1]))
    if len(inside):
        movable = int(totals.sum()) // (2 * max_bin) if len(distinct) > max_bin else 0
        ends[inside] = _moved_to_boundaries(ends[inside], distinct, totals, movable)
        ends = np.unique(ends[(ends >= 0) & (ends < len(distinct) - 1)])
    return _cuts_after(ends, distinct)


def cuts_of_columns(
    starts: np.ndarray, distinct: np.ndarray, totals: np.ndarray, max_bin: int
) -> list[np.ndarray]:
    """Return the `column_cuts` of many columns of plain numbers, whose values begin at `starts`."""
    from tallyboost.backends.cpu.kernels.binning import find_all_bin_ends

    ends, end_starts = np.empty(len(distinct), np.int64), np.zeros_like(starts)
    find_all_bin_ends(starts, totals, max_bin, ends, end_starts)
    ends = ends[: end_starts[-1]]
    flat = _cuts_after(ends, distinct)
    found = [flat[start:stop] for start, stop in pairwise(end_starts.tolist())]
    inside = ends[rounding.rounded(distinct[ends]) == rounding.rounded(distinct[ends + 1])]
    for position in np.unique(starts.searchsorted(inside, "right") - 1).tolist():
        own = slice(starts[position], starts[position + 1])
        found[position] = column_cuts(Column("number"), distinct[own], totals[own], max_bin)
    return found


def _cuts_after(ends: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    low, high = rounding.rounded(distinct[ends]), rounding.rounded(distinct[ends + 1])
    boundaries = rounding.boundary_above(rounding.rounded_down(_halfway(low, high)))
    return np.where(low < high, boundaries, _halfway(distinct[ends], distinct[ends + 1]))


def _bin_ends(distinct: np.ndarray, totals: np.ndarray, max_bin: int) -> np.ndarray:
    """Return the position of the last value in each bin but the last."""
    if len(distinct) <= max_bin:
        return np.arange(len(distinct) - 1)
    from tallyboost.backends.cpu.kernels.binning import find_bin_ends

    ends = np.empty(max_bin - 1, np.int64)
    return ends[: find_bin_ends(totals, max_bin, ends)]


def _moved_to_boundaries(
    ends: np.ndarray, distinct: np.ndarray, totals: np.ndarray, movable: int
) -> np.ndarray:
    """Move each end out of its run of values that round to one float32, unless that would lose detail.

    Little is lost if the end passes a weight of at most `movable`. Nothing is if the run is one number with
    the noise of arithmetic, such as 0.3 and 0.1 + 0.2, in a column that has more to tell.
    """
    shared = rounding.rounded(distinct[ends])
    starts = distinct.searchsorted(rounding.boundary_below(shared), "right")
    stops = distinct.searchsorted(rounding.boundary_above(shared), "right")
    # The values of a difference, for one, have the noise of its larger operands.
    sizes = np.maximum(np.abs(distinct[ends]), abs(distinct[len(distinct) // 2]))
    is_noise = distinct[stops - 1] - distinct[starts] < np.minimum(_NOISE * sizes, 1)
    is_noise &= len(distinct) - (stops - starts) > _FEW_VALUES
    moved = ends.copy()
    for i, (start, end, stop) in enumerate(zip(starts, ends, stops, strict=True)):
        before, after = totals[start : end + 1].sum(), totals[end + 1 : stop].sum()
        if is_noise[i] or min(before, after) <= movable:
            moved[i] = start - 1 if before < after else stop - 1
    return moved


def bin_medians(cuts: np.ndarray, distinct: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each bin's median, from the `distinct` values and their integer weights."""
    running = totals.cumsum()
    bounds = np.r_[0, running[distinct.searchsorted(cuts, "right") - 1], running[-1]]
    medians = distinct[running.searchsorted((bounds[:-1] + bounds[1:] + 1) // 2)]
    return medians.astype(np.float64) + 0.0  # which clears the sign of -0.0


def bins_of(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the bins of float64 `values`. `searchsorted` takes six times as long, as it branches."""
    from tallyboost.backends.cpu.kernels.binning import bin_block

    padded, bins = np.full((1, BINS), np.inf), np.empty((len(values), 1), np.uint8)
    padded[0, : len(cuts)] = cuts
    bin_block(read_only(values[:, None]), padded, bins, 0)
    return bins[:, 0]


def _halfway(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a float64 cut with `low <= cut < high`, halfway where there is room."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = np.minimum(low / 2 + high / 2, np.finfo(np.float64).max)
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return cuts + 0.0  # adding zero clears the sign of -0.0
