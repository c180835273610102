"""Split search on `sorted_entries`.

One pass without branches bounds the score of a split after every entry, as `gain_bounds` does. Only a feature
that may win then gets a histogram, and the usual search.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.gain_bounds import SLACK, needed_score
from tallyboost.backends.cpu.kernels.sampling import may_split_on
from tallyboost.backends.cpu.kernels.sorted_entries import (
    FEATURE_SHIFT,
    HAS_MISSING,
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
from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import flattened, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.model.schema import BINS

_TILE = 256
_WORDS = BINS // 64


@inline
def _running_sums(
    entries: np.ndarray, before: int, pairs: np.ndarray, carried: np.ndarray, sums: np.ndarray
) -> None:
    """Sum each run as far as each entry. `carried` has the sums as far as the entry `before`."""
    h, g, run, all_h, all_g = carried[HESSIAN], carried[GRADIENT], before >> RUN_SHIFT, sums[0], sums[1]
    for i in range(len(entries)):
        pair, own = pairs[np.uint64(entries[i] & ROW)], entries[i] >> RUN_SHIFT
        kept, run = ~((run - own) >> 63), own
        h, g = (h & kept) + (pair & 0xFFFFFFFF), (g & kept) + (pair >> 32)
        all_h[i], all_g[i] = h, g
    carried[HESSIAN], carried[GRADIENT] = h, g


@helper
def _bound_scores(
    entries: np.ndarray,
    before: int,
    pairs: np.ndarray,
    totals: np.ndarray,
    tree: Tree,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    needed: float,
) -> int:
    """Bound the score of a split after each of a tile's entries, and count those that may reach `needed`."""
    (carried, sums, tile), settings, n = scratch, tree.settings, len(entries)
    all_h, all_g, scores, weights, total_weight = sums[0], sums[1], tile[0], tile[1], 0.0
    reg_lambda, least = settings.reg_lambda, SLACK * settings.min_child_weight
    for k in range(settings.n_sketch_outputs):
        _running_sums(entries, before, pairs[k], carried[k], sums)
        step_h, step_g = tree.steps[k, HESSIAN], tree.steps[k, GRADIENT]
        total_h, total_g = totals[k, HESSIAN] * step_h, totals[k, GRADIENT] * step_g
        gain_weight, share = tree.sketch_outputs[k].gain_weight, tree.sketch_outputs[k].share
        total_weight += share * total_h
        for i in range(n):
            h, g = all_h[i] * step_h, all_g[i] * step_g
            own, other = h + reg_lambda, total_h - h + reg_lambda
            score = gain_weight * (g * g * other + (total_g - g) * (total_g - g) * own) / (own * other)
            scores[i], weights[i] = (scores[i] + score, weights[i] + share * h) if k else (score, share * h)
    for k in range(settings.n_sketch_outputs, len(pairs)):
        _running_sums(entries, before, pairs[k], carried[k], sums)
        total, fewest = totals[k, HESSIAN], settings.min_child_rows
        for i in range(n):
            weights[i] = weights[i] if min(all_h[i], total - all_h[i]) >= fewest else -1.0
    count = 0
    for i in range(n):
        is_heavy = smaller(weights[i], total_weight - weights[i]) >= least
        scores[i] = score = scores[i] + (0.0 if is_heavy else -np.inf)
        count += (not score < needed) | (entries[i] & HAS_MISSING > 0)
    return count


@inline
def _needed(gain: float, totals: np.ndarray, tree: Tree) -> float:
    """Return a little less than the score of a split that gains so much. Monotone trees have no bound."""
    settings = tree.settings
    needed = SLACK * larger(gain, settings.min_split_loss)
    for k in range(settings.n_sketch_outputs):
        h, g = totals[k, HESSIAN] * tree.steps[k, HESSIAN], totals[k, GRADIENT] * tree.steps[k, GRADIENT]
        needed += tree.sketch_outputs[k].gain_weight * needed_score(0.0, settings, g, h)
    return 0.0 if settings.is_monotone else needed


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


@helper
def _search_span(
    index: int,
    entries: np.ndarray,
    pairs: np.ndarray,
    to_beat: float,
    tree: Tree,
    own: Buffers,
    scratch: tuple[np.ndarray, ...],
    best: np.record,
) -> int:
    """Write a node's `best` split among some entries, if that may reach `to_beat`. Return one of its own."""
    (carried, sums, tile, histogram, bits), winner, position = scratch, 0, 0
    needed, scores = _needed(to_beat, own.totals, tree), tile[0]
    for first in range(0, len(entries), _TILE):
        some, before = entries[first : first + _TILE], entries[first - 1] if first else -1
        if not _bound_scores(some, before, pairs, own.totals, tree, (carried, sums, tile), needed):
            continue
        for i in range(len(some)):
            if (scores[i] < needed and not some[i] & HAS_MISSING) or first + i < position:
                continue
            f, start, position = _feature_at(entries, first + i, tree.features)
            if not may_split_on(tree.settings, tree.groups, tree.nodes, index, f):
                continue
            _sum_feature(entries[start:position], pairs, histogram, bits)
            count = 0
            for word in range(_WORDS):
                left = bits[word]
                while left:
                    own.found[count], count, left = (
                        64 * word + trailing_zeros(left),
                        count + 1,
                        left & left - 1,
                    )
            if search_feature(index, f, own.found[:count], histogram, np.int64(0), tree, own, best):
                winner, needed = start, _needed(larger(to_beat, best.gain), own.totals, tree)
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
    scratch = (
        np.empty((len(pairs), 2), np.int64),
        np.empty((2, _TILE), np.int64),
        np.empty((2, _TILE)),
        np.zeros((len(pairs), BINS, 2), np.int64),
        np.zeros(_WORDS, np.int64),
    )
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
