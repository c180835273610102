"""The histograms of small nodes, which split search makes for itself and never stores.

About half of a tree's nodes may have fewer rows than a feature has bins. For those, clearing, subtracting and
scanning all bins costs more than summing the rows again. So one feature at a time is summed in the L1 cache,
and packed to a *listed* histogram: of its occupied bins, its first and its last. The search takes that for a
feature with fewer bins, and a bin that is not listed goes to the side of the next that is.

The children of a small node are small, so none of them misses its parent's histogram.
"""

import numpy as np

from tallyboost.backends.cpu.runtime.intrinsics import flattened, nonzero_bytes, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.layout import GRADIENT, HESSIAN, NONE
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS

MAX_PAIRS = 8


def max_rows(n_bins: float) -> int:
    """Return the rows of two siblings at which both ways cost the same, for features of so many bins."""
    return int(30 + 0.7 * n_bins)


MAX_ROWS = max_rows(BINS)


@inline
def is_small(nodes: np.ndarray, index: int, limit: int) -> bool:
    """Say whether a node and its sibling together have at most `limit` rows."""
    if nodes[index].parent == NONE:
        return False
    left = nodes[nodes[index].parent].left
    return nodes[left].n_rows + nodes[left + 1].n_rows <= limit


@helper
def list_histogram(
    column: np.ndarray,
    width: np.uint64,
    rows: np.ndarray,
    pairs: np.ndarray,
    n_bins: int,
    lists_gaps: bool,
    scratch: tuple[np.ndarray, np.ndarray],
    listed: np.ndarray,
    histogram: np.ndarray,
) -> int:
    """Fill `listed` and `histogram`, `(pairs, 1, BINS, 2)`, and return their length.

    Categories and random thresholds tell an empty bin from the next, so `lists_gaps` lists each gap's last.
    `scratch` has `BINS + 1` flags and two sums for each bin, and is all zeros before and after.
    """
    (flags, cells), count = scratch, np.uint64(0)
    for k in range(len(pairs)):
        own, out = flattened(pairs[k]), flattened(histogram[k])
        for i in range(len(rows)):
            b, pair = np.uint64(column[rows[i] * width]), np.uint64(2) * rows[i]
            cells[np.uint64(2) * b] += own[pair]
            cells[np.uint64(2) * b + np.uint64(1)] += own[pair + np.uint64(1)]
            flags[b] = 1
        if k == 0:
            count = np.uint64(_list_bins(flags, n_bins, lists_gaps, listed))
        for j in range(count):
            cell, place = np.uint64(2) * listed[j], np.uint64(2) * j
            out[place], out[place + np.uint64(1)] = cells[cell], cells[cell + np.uint64(1)]
            cells[cell] = cells[cell + np.uint64(1)] = flags[listed[j]] = 0
    return int(np.int64(count))


@inline
def _list_bins(flags: np.ndarray, n_bins: int, lists_gaps: bool, listed: np.ndarray) -> int:
    count, last = np.uint64(0), n_bins - 1
    for first in range(0, n_bins, 64):
        bits = nonzero_bytes(flags, first) | (nonzero_bytes(flags, first + 1) if lists_gaps else 0)
        bits |= (first == 0) | (last - first < 64) << (last & 63)
        while bits:
            listed[count] = first + trailing_zeros(bits)
            count, bits = count + np.uint64(1), bits & bits - 1
    return int(np.int64(count))


@helper
def spread_mask(mask: np.ndarray, listed: np.ndarray) -> None:
    """Turn a mask of the places in `listed` into one of the bins. No place is above its bin."""
    place = len(listed) - 1  # it only falls, so the words that it reads are not yet written
    for word in range(MASK_WORDS - 1, -1, -1):
        bits = 0
        for b in range(min(32 * word + 31, listed[len(listed) - 1]), 32 * word - 1, -1):
            place -= place > 0 and listed[place - 1] == b
            bits |= (mask[place >> 5] >> (place & 31) & 1) << (b & 31)
        mask[word] = bits


@helper
def sum_sides(
    column: np.ndarray,
    width: np.uint64,
    rows: np.ndarray,
    pairs: np.ndarray,
    mask: np.ndarray,
    out: np.ndarray,
) -> None:
    """Sum the pairs that a split sends left and right into `out`, `(2 sides, sketch outputs, 2)`."""
    for k in range(out.shape[1]):
        out[0, k, HESSIAN] = out[0, k, GRADIENT] = out[1, k, HESSIAN] = out[1, k, GRADIENT] = 0
        for row in rows:
            b = column[row * width]
            sums = out[mask[b >> 5] >> (b & 31) & 1, k]
            sums[HESSIAN] += pairs[k, row, HESSIAN]
            sums[GRADIENT] += pairs[k, row, GRADIENT]
