"""Split search on `sorted_entries`. A feature gets a histogram only if its bound says that it may win."""

import numpy as np

from tallyboost.backends.cpu.kernels.sampling import may_split_on
from tallyboost.backends.cpu.kernels.sorted_bounds import (
    TILE,
    Tile,
    bound_scores,
    may_reach,
    needed_for,
    new_tile,
)
from tallyboost.backends.cpu.kernels.sorted_entries import (
    FEATURE_SHIFT,
    ROW,
    RUN_SHIFT,
    bin_of,
    divide,
    take_sample,
)
from tallyboost.backends.cpu.kernels.sparse_histogram import TOTALS, add_pair, clear
from tallyboost.backends.cpu.kernels.sparse_splits import (
    Buffers,
    Tree,
    best_span,
    finish_split,
    new_buffers,
    search_feature,
    start_search,
)
from tallyboost.backends.cpu.runtime.formulas import larger
from tallyboost.backends.cpu.runtime.intrinsics import flattened, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.model.schema import BINS

_WORDS = BINS // 64


@inline
def _feature_at(entries: np.ndarray, position: int, features: np.ndarray) -> tuple[int, int, int]:
    """Return an entry's feature among the tree's, and where that starts and stops in `entries`."""
    stored, start, stop = entries[position] >> FEATURE_SHIFT, position, position + 1
    while start and entries[start - 1] >> FEATURE_SHIFT == stored:
        start -= 1
    while stop < len(entries) and entries[stop] >> FEATURE_SHIFT == stored:
        stop += 1
    low, high = 0, min(stored, len(features) - 1)
    while features[high].stored != stored:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if features[middle].stored < stored else (low, middle)
    return high, start, stop


@helper
def _sum_feature(entries: np.ndarray, pairs: np.ndarray, histogram: np.ndarray, bits: np.ndarray) -> None:
    """Write one feature's histogram, `(pairs, BINS, 2)`, over the one whose bins are in `bits`."""
    clear(histogram, bits, (np.int64(0), np.int64(_WORDS)))
    for k in range(len(pairs)):
        for entry in entries:
            add_pair(bin_of(entry), pairs[k, entry & ROW], flattened(histogram[k]), bits)


@inline
def _list_occupied(bits: np.ndarray, out: np.ndarray) -> int:
    count = 0
    for word in range(len(bits)):
        left = bits[word]
        while left:
            out[count] = 64 * word + trailing_zeros(left)
            count, left = count + 1, left & left - 1
    return count


@helper
def _search_span(
    index: int,
    entries: np.ndarray,
    pairs: np.ndarray,
    to_beat: float,
    tree: Tree,
    own: Buffers,
    scratch: tuple[Tile, np.ndarray, np.ndarray],
    best: np.record,
) -> int:
    """Write a node's `best` split among some entries, if that may reach `to_beat`. Return where it is."""
    (tile, histogram, bits), winner, position = scratch, 0, 0
    needed = needed_for(to_beat, own.totals, tree)
    for first in range(0, len(entries), TILE):
        some = entries[first : first + TILE]
        before = entries[first - 1] if first else entries[0] ^ 1 << RUN_SHIFT  # which is of another run
        if not bound_scores(some, before, pairs, own.totals, tree, tile, needed):
            continue
        for i in range(len(some)):
            if not may_reach(needed, tile.scores[i], some[i]) or first + i < position:
                continue
            f, start, position = _feature_at(entries, first + i, tree.features)
            if not may_split_on(tree.settings, tree.groups, tree.nodes, index, f):
                continue
            _sum_feature(entries[start:position], pairs, histogram, bits)
            found = own.found[: _list_occupied(bits, own.found)]
            if search_feature(index, f, found, histogram, np.int64(0), tree, own, best):
                winner, needed = start, needed_for(larger(to_beat, best.gain), own.totals, tree)
    return winner


@Parallel
def find_splits(
    task: Task,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    winners: np.ndarray,
    source: tuple[np.ndarray, np.ndarray, np.ndarray],
    division: tuple[np.ndarray, ...],
    sketch_outputs: np.ndarray,
    groups: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Divide a parent's entries in a span, and search its children's. A unit is a parent and a span."""
    (entries, spans, pairs), (all_entries, cuts, first_cells, sides, right) = source, division
    settings, first_new, n_spans = device_settings[0], statuses[0].first_new, splits.shape[1]
    own = new_buffers(settings, splits)
    tree = Tree(settings, nodes, features, steps, sketch_outputs, groups, side_bounds)
    scratch = new_tile(len(pairs)), np.zeros((len(pairs), BINS, 2), np.int64), np.zeros(_WORDS, np.int64)
    for unit in range(task.start, task.stop):
        left, span = first_new + unit // n_spans * 2, unit % n_spans
        if left:
            begin, end = spans[nodes[left].parent, span, 0], spans[nodes[left].parent, span, 1]
            middle = begin + divide(entries[begin:end], sides, right[task.thread])
            spans[left + 1, span, 0], spans[left + 1, span, 1] = middle, end
        else:
            begin, end = cuts[span], cuts[span + 1]
            middle = begin + take_sample(all_entries[begin:end], sides, first_cells, entries[begin:])
        spans[left, span, 0], spans[left, span, 1] = begin, middle
        for index in range(left, left + 1 + (left > 0)):
            begin, end, candidates = spans[index, span, 0], spans[index, span, 1], splits[index - first_new]
            if begin < end:
                for k in range(len(pairs)):
                    for half in range(2):
                        own.totals[k, half] = pool[nodes[index].slot, k, TOTALS, half]
                to_beat = start_search(index, candidates, tree, own)
                winners[index - first_new, span] = begin + _search_span(
                    index, entries[begin:end], pairs, to_beat, tree, own, scratch, candidates[span]
                )


@Parallel
def choose_splits(
    task: Task,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    winners: np.ndarray,
    source: tuple[np.ndarray, np.ndarray, np.ndarray],
    side_sums: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Give nodes their best split and its sums. A unit is one of the wave's new nodes."""
    (entries, spans, pairs), bits = source, np.zeros(_WORDS, np.int64)
    histogram = np.zeros((len(pairs), BINS, 2), np.int64)
    for number in range(task.start, task.stop):
        index = statuses[0].first_new + number
        node, span = nodes[index], best_span(nodes[index], splits[number])
        node.feature = 0
        if node.gain > 0:
            own = entries[winners[number, span] : spans[index, span, 1]]
            node.feature, _, stop = _feature_at(own, np.int64(0), features)
            _sum_feature(own[:stop], pairs, histogram, bits)
        cells, out = (histogram, np.int64(0), pool[node.slot]), (side_sums, side_bounds)
        finish_split(device_settings[0], nodes, index, features[node.feature], cells, steps, out)
