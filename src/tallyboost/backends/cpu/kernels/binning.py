"""The kernels that choose cuts and turn floats into bins. `block` is `(rows, columns)` in any layout."""

import numpy as np

from tallyboost.backends.cpu.kernels.sampling import draw
from tallyboost.backends.cpu.runtime.intrinsics import float64_bits, prefetch
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel, kernel_for_any_layout
from tallyboost.exact.hashing import GOLDEN
from tallyboost.model.schema import MISSING_BIN

_TILE = 256
_HASH_BITS = 9


@kernel
def find_hits(key: np.uint64, limit: np.uint64, start: int, stop: int, hits: np.ndarray) -> int:
    """List the rows whose draws are at most `limit`, and return their number."""
    count = 0
    for row in range(start, stop):
        if draw(key, np.uint64(row)) <= limit:
            hits[count] = row
            count += 1
    return count


@kernel_for_any_layout
def merge_repeats(ordered: np.ndarray, weights: np.ndarray) -> int:
    """Move the distinct values before the first NaN, and their total weights, to the front. Count them."""
    count = 0
    for i in range(len(ordered)):
        value, weight = ordered[i], weights[i]
        if value != value:
            break
        if count == 0 or value != ordered[count - 1]:
            ordered[count], weights[count] = value, 0
            count += 1
        weights[count - 1] += weight
    return count


@helper
def _share_of_a_bin(totals: np.ndarray, max_bin: int) -> float:
    """Return a bin's share of the weight. A heavier value takes a whole bin, and others share the rest."""
    most, before = 1 << 62, -1
    while True:
        weight, n_bins = 0, max_bin
        for total in totals:
            weight += total if total <= most else 0
            n_bins -= total > most
        if n_bins == before:
            return weight / n_bins
        most, before = weight // n_bins, n_bins


@kernel
def find_bin_ends(totals: np.ndarray, max_bin: int, ends: np.ndarray) -> int:
    """List the last value of each bin but the last, given more values than bins, and return their number."""
    return _bin_ends(totals, max_bin, ends)


@helper
def _bin_ends(totals: np.ndarray, max_bin: int, ends: np.ndarray) -> int:
    share = _share_of_a_bin(totals, max_bin)
    count, position, through = 0, -1, 0.0
    for cut in range(1, max_bin):
        goal = share * cut
        while through < goal and position + 1 < len(totals):
            position += 1
            through += min(totals[position], share)
        cut_before_it = through - goal > min(totals[position], share) / 2
        end = min(max(position - cut_before_it, 0), len(totals) - 2)
        if count == 0 or end != ends[count - 1]:
            ends[count] = end
            count += 1
    return count


@kernel
def find_all_bin_ends(
    starts: np.ndarray, totals: np.ndarray, max_bin: int, ends: np.ndarray, end_starts: np.ndarray
) -> None:
    """List those of many columns, as positions in `totals`. A column of few values has a bin for each."""
    for column in range(len(starts) - 1):
        own, out = totals[starts[column] : starts[column + 1]], ends[end_starts[column] :]
        count = _bin_ends(own, max_bin, out) if len(own) > max_bin else max(len(own) - 1, 0)
        for i in range(count):
            out[i] = starts[column] + (out[i] if len(own) > max_bin else i)
        end_starts[column + 1] = end_starts[column] + count


@kernel
def bin_entries(
    features: np.ndarray, values: np.ndarray, cut_starts: np.ndarray, cuts: np.ndarray, bins: np.ndarray
) -> None:
    """Bin single cells. All features' cuts lie end to end."""
    for i in range(len(values)):
        ahead = features[min(i + 8, len(values) - 1)]
        start, size = cut_starts[ahead], cut_starts[ahead + 1] - cut_starts[ahead]
        for eighth in range(1, 8):  # most columns are rare, and so not in the cache
            prefetch(cuts, np.uint64(8 * start + eighth * size))
        value, first = values[i], cut_starts[features[i]]
        low, count = first, cut_starts[features[i] + 1] - first
        while count > 1:
            low += count // 2 * (cuts[np.uint64(low + count // 2 - 1)] < value)
            count -= count // 2
        bins[i] = (
            low - first + 1 + (count and cuts[np.uint64(low)] < value) if value == value else MISSING_BIN
        )


@inline
def _rank_tile(
    block: np.ndarray,
    start: int,
    count: int,
    column: int,
    cuts: np.ndarray,
    values: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Count the cuts below each value. All rows take each step together, so their loads overlap."""
    for i in range(count):
        values[i] = block[np.uint64(start + i), column]
        ranks[i] = 0
    step = np.uint32(128)
    while step > 0:
        if cuts[step - 1] < np.inf:  # columns with few cuts skip the long steps
            probes = cuts[step - 1 :]
            for i in range(count):
                ranks[i] += step * np.uint32(probes[ranks[i]] < values[i])
        step = np.uint32(step >> 1)


@kernel_for_any_layout
def bin_block(block: np.ndarray, cuts: np.ndarray, bins: np.ndarray, first_column: int) -> None:
    values, ranks = np.empty(_TILE, block.dtype), np.empty(_TILE, np.uint32)
    for start in range(0, len(block), _TILE):
        count = min(_TILE, len(block) - start)
        for column in range(block.shape[1]):
            _rank_tile(block, start, count, column, cuts[column], values, ranks)
            own = np.uint64(first_column + column)
            for i in range(count):
                bins[np.uint64(start + i), own] = ranks[i] + 1 if values[i] == values[i] else MISSING_BIN


@inline
def _is_listed(value: float, listed: np.ndarray) -> bool:
    rank = 0
    for bit in range(7, -1, -1):
        rank += (listed[np.uint64(rank + (1 << bit) - 1)] < value) << bit
    return value == listed[np.uint64(rank)]


@kernel_for_any_layout
def find_unlisted(
    block: np.ndarray,
    columns: np.ndarray,
    listed: np.ndarray,
    weights: np.ndarray,
    found: np.ndarray,
    n_found: np.ndarray,
) -> None:
    """Collect the values that `listed` lacks. A hash table of those met before spares most cells a search."""
    met = np.full((len(columns), 1 << _HASH_BITS), np.nan, block.dtype)

    def look(row: int, j: int) -> None:
        value = block[np.uint64(row), np.uint64(columns[j])]
        slot = np.uint64(float64_bits(value)) * GOLDEN >> np.uint64(64 - _HASH_BITS)
        if value == met[j, slot] or value != value:
            return
        if _is_listed(value, listed[j]):
            met[j, slot] = value
        elif n_found[j] < found.shape[1] and (len(weights) == 0 or weights[row] > 0):
            found[j, n_found[j]] = value
            n_found[j] += 1

    if block.strides[0] > block.strides[1]:  # in the order of memory
        for row in range(len(block)):
            for j in range(len(columns)):
                look(row, j)
    else:
        for j in range(len(columns)):
            for row in range(len(block)):
                look(row, j)
