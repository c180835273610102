"""The histograms of `SparseBins`, in time that follows the cells that a node's rows touch.

A slot is `(pairs, cells, 2)`. Its first cell has the node's totals, and each feature has its bins from its
`first_cell` on. A default bin is never summed: it is the totals less the other bins. `occupied` has a bit for
each of a slot's cells, and the features' cells without one are zero.

Threads take spans of whole groups of `CELL_GROUP` features, whose cells share no word of bits with others.
"""

import numpy as np

from tallyboost.backends.cpu.kernels import waves
from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.kernels.sparse_rows import Stored, count_below
from tallyboost.backends.cpu.runtime.intrinsics import flattened, prefetch, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import BIN_BITS, CELL_GROUP, GRADIENT, HESSIAN, NONE
from tallyboost.model.schema import BINS

TOTALS = 0
_QUEUE, _FETCHED_LINES = 32, 64


@Parallel
def plan_search(
    task: Task,
    statuses: np.ndarray,
    builds: np.ndarray,
    ranges: np.ndarray,
    splits: np.ndarray,
    sizes: tuple[int, int, int, int],
    steps: np.ndarray,
) -> None:
    """`sizes` has the spans of a build and of a search, a row's mean work, and a slot's words of bits."""
    status, (n_build_spans, n_search_spans, row_work, n_words), n_built, n_searched = statuses[0], sizes, 0, 0
    for b in range(status.n_builds):
        n_rows = count_rows(ranges[builds[b].node], np.int64(0), ranges.shape[1])
        n_built, n_searched = n_built + n_rows, n_searched + n_rows
        if builds[b].sibling != NONE:
            n_searched += count_rows(ranges[builds[b].sibling], np.int64(0), ranges.shape[1])
    for node in range(status.n_nodes - status.first_new):
        for span in range(n_search_spans):
            splits[node, span].gain = 0.0
    build, search, choose = steps[waves.BUILD], steps[waves.SEARCH], steps[waves.CHOOSE]
    scans = status.n_builds * n_words
    build.n_units, build.cost = status.n_builds * n_build_spans, 8 * n_built * row_work + scans
    search.n_units = status.n_builds * n_search_spans
    search.cost = 8 * min(n_searched * row_work, 128 * scans) + scans
    steps[waves.MERGE].n_units, choose.n_units, choose.cost = 0, status.n_builds, 0


@inline
def words_of(features: np.ndarray, start: int, stop: int, n_words: int) -> tuple[int, int]:
    """Return the range of words of bits of a span. The spans of all features cover all but the first."""
    first = features[start].first_cell >> 6 if start < len(features) else n_words
    return first, features[stop].first_cell >> 6 if stop < len(features) else n_words


@inline
def _group_at(features: np.ndarray, stored: int) -> int:
    """Return the first feature of the first group that starts at or after a feature of the bins."""
    low, high = 0, -(-len(features) // CELL_GROUP)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if features[middle * CELL_GROUP].stored < stored else (low, middle)
    return min(low * CELL_GROUP, len(features))


@inline
def fetch(cells: np.ndarray, bits: np.ndarray, word: int, last_word: int) -> int:
    """Prefetch some occupied cells from `word` on, and return the next word. Branches would hide them."""
    n_lines = 0
    while word < last_word and n_lines < _FETCHED_LINES:
        left = bits[word] | bits[word] >> 1
        left = (left | left >> 2) & 0x1111111111111111  # a cache line has four cells
        while left:
            prefetch(cells, np.uint64(16 * (64 * word + trailing_zeros(left))))
            left, n_lines = left & left - 1, n_lines + 1
        word += 1
    return word


@helper
def clear(slot: np.ndarray, bits: np.ndarray, words: tuple[int, int]) -> None:
    for k in range(len(slot)):
        cells = flattened(slot[k])
        for word in range(words[0], words[1]):
            left = bits[word]
            while left:
                cell = np.uint64(2 * (64 * word + trailing_zeros(left)))
                cells[cell] = cells[cell + np.uint64(1)] = 0
                left &= left - 1
    bits[words[0] : words[1]] = 0


@helper
def _add_rows(
    rows: np.ndarray,
    bins: Stored,
    span: tuple[int, int],
    first_cells: np.ndarray,
    pairs: np.ndarray,
    cells: np.ndarray,
    bits: np.ndarray,
    queue: np.ndarray,
) -> None:
    """Most cells are not in the cache. So each is fetched at once, and added to `_QUEUE` entries later."""
    (starts, entries, _), count = bins, np.uint64(0)
    for i in range(len(rows)):
        ahead = np.uint64(4 * starts[rows[min(i + 4, len(rows) - 1)]])
        for line in range(4):
            prefetch(entries, ahead + np.uint64(64 * line))
        own, pair = entries[starts[rows[i]] : starts[rows[i] + 1]], pairs[rows[i]]
        for entry in own[count_below(own, span[0]) : count_below(own, span[1])]:
            first = first_cells[entry >> BIN_BITS]
            if first != NONE:
                cell, place = first + np.int64(entry & BINS - 1), np.uint64(2) * (count % np.uint64(_QUEUE))
                prefetch(cells, np.uint64(16 * cell))
                if count >= _QUEUE:
                    add_pair(queue[place], queue[place + np.uint64(1)], cells, bits)
                queue[place], queue[place + np.uint64(1)], count = cell, pair, count + np.uint64(1)
    for i in range(min(int(np.int64(count)), _QUEUE)):
        add_pair(queue[2 * i], queue[2 * i + 1], cells, bits)


@inline
def add_pair(cell: int, pair: int, cells: np.ndarray, bits: np.ndarray) -> None:
    cells[np.uint64(2 * cell + HESSIAN)] += pair & 0xFFFFFFFF
    cells[np.uint64(2 * cell + GRADIENT)] += pair >> 32
    bits[np.uint64(cell >> 6)] |= 1 << (cell & 63)


@Parallel
def build_histograms(
    task: Task,
    builds: np.ndarray,
    cuts: np.ndarray,
    features: np.ndarray,
    first_cells: np.ndarray,
    bins: Stored,
    pairs: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    pool: np.ndarray,
    occupied: np.ndarray,
) -> None:
    """A unit is a build and a span. The spans lie near `cuts`, which are features of the bins."""
    queue = np.empty(2 * _QUEUE, np.int64)
    for unit in range(task.start, task.stop):
        build, span = builds[unit // (len(cuts) - 1)], unit % (len(cuts) - 1)
        start, stop = _group_at(features, cuts[span]), _group_at(features, cuts[span + 1])
        slot, bits, own = pool[build.slot], occupied[build.slot], ranges[build.node]
        clear(slot, bits, words_of(features, start, stop, len(bits)))
        for k in range(len(pairs)):
            h = g = 0
            for segment in range(len(own)):
                rows = row_order[own[segment, 0] : own[segment, 1]]
                for i in range(len(rows) if span == 0 else 0):
                    h, g = h + (pairs[k, rows[i]] & 0xFFFFFFFF), g + (pairs[k, rows[i]] >> 32)
                if start < stop:
                    stored = np.int64(features[start].stored), features[stop - 1].stored + 1
                    _add_rows(rows, bins, stored, first_cells, pairs[k], flattened(slot[k]), bits, queue)
            if span == 0:
                slot[k, TOTALS, HESSIAN], slot[k, TOTALS, GRADIENT] = h, g


@helper
def mark_occupied(slot: np.ndarray, bits: np.ndarray, words: tuple[int, int]) -> None:
    for k in range(len(slot)):
        for cell in range(64 * words[0], 64 * words[1]):
            bits[cell >> 6] |= np.int64((slot[k, cell, HESSIAN] | slot[k, cell, GRADIENT]) != 0) << (
                cell & 63
            )


@helper
def subtract(
    parent: np.ndarray, parent_bits: np.ndarray, child: np.ndarray, bits: np.ndarray, words: tuple[int, int]
) -> None:
    """Turn the parent's histogram into the sibling's, but for the totals."""
    fetched = words[0]
    for word in range(words[0], words[1]):
        left, kept = bits[word], 0
        if left and word >= fetched:
            fetch(flattened(child[0]), bits, word, words[1])
            fetched = fetch(flattened(parent[0]), bits, word, words[1])
        while left:
            bit, rest = trailing_zeros(left), 0
            cell = np.uint64(64 * word + bit)
            for k in range(len(parent)):
                parent[k, cell, HESSIAN] -= child[k, cell, HESSIAN]
                parent[k, cell, GRADIENT] -= child[k, cell, GRADIENT]
                rest |= parent[k, cell, HESSIAN] | parent[k, cell, GRADIENT]
            kept, left = kept | np.int64(rest != 0) << bit, left & left - 1
        if bits[word]:
            parent_bits[word] = parent_bits[word] & ~bits[word] | kept
