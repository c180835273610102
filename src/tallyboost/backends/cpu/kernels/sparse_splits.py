"""Split search on the histograms of `sparse_histogram`. It visits only the features with occupied cells."""

from typing import Any, NamedTuple

import numpy as np

from tallyboost.backends.cpu.kernels import small_nodes
from tallyboost.backends.cpu.kernels.gain_bounds import SLACK
from tallyboost.backends.cpu.kernels.sampling import may_split_on, threshold_offset
from tallyboost.backends.cpu.kernels.sparse_bounds import (
    Sums,
    any_subset_reaches,
    any_threshold_reaches,
    goal_of,
    outputs_may_beat,
)
from tallyboost.backends.cpu.kernels.sparse_histogram import TOTALS, fetch, mark_occupied, subtract, words_of
from tallyboost.backends.cpu.kernels.split_search import SCRATCH_ROWS, best_split
from tallyboost.backends.cpu.kernels.splits import bounds_of, divide_bounds, sum_sides
from tallyboost.backends.cpu.runtime.formulas import larger
from tallyboost.backends.cpu.runtime.intrinsics import flattened, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import allocator, helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import CELL_GROUP, GRADIENT, HESSIAN, LOWER, NONE, UPPER
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS, MISSING_BIN


class Tree(NamedTuple):
    """The parts of the workspace that a search reads, here or in `sorted_splits`."""

    settings: Any
    nodes: np.ndarray
    features: np.ndarray
    steps: np.ndarray
    sketch_outputs: np.ndarray
    groups: np.ndarray
    side_bounds: np.ndarray


class Buffers(NamedTuple):
    """A task's own arrays. The first three are those of `best_split`."""

    scratch: np.ndarray
    orders: np.ndarray
    bounds: np.ndarray
    found: np.ndarray
    histogram: np.ndarray
    totals: np.ndarray
    splits: np.ndarray


@allocator
def new_buffers(settings: np.record, splits: np.ndarray) -> Buffers:
    orders = np.empty((3, BINS), np.uint8)
    for b in range(BINS):
        orders[0, b] = b
    return Buffers(
        np.empty((SCRATCH_ROWS, BINS)),
        orders,
        np.empty((settings.n_sketch_outputs * settings.is_monotone, 2)),
        np.empty(BINS, np.uint8),
        np.empty((settings.n_pairs, 1, BINS, 2), np.int64),
        np.empty((settings.n_pairs, 2), np.int64),
        np.empty(1, splits.dtype),
    )


@inline
def start_search(index: int, candidates: np.ndarray, tree: Tree, own: Buffers) -> float:
    """Note a node's bounds, and return its spans' best gain. Others may raise that, which only saves work."""
    for k in range(len(own.bounds)):
        own.bounds[k, LOWER], own.bounds[k, UPPER] = bounds_of(tree.nodes, index, k, tree.side_bounds)
    gain = 0.0
    for span in range(len(candidates)):
        gain = larger(gain, candidates[span].gain)
    return gain


@inline
def _list_bins(
    found: np.ndarray, feature: np.record, lists_gaps: bool, listed: np.ndarray
) -> tuple[int, int]:
    """List the `found` bins and the default as `small_nodes` would. Return their count, and its place."""
    count, place, i = 1, -1, 0
    listed[0] = 0
    while i < len(found) or place < 0:
        is_default = place < 0 and (i == len(found) or found[i] > feature.default_bin)
        b = np.int64(feature.default_bin) if is_default else np.int64(found[i])
        if lists_gaps and listed[count - 1] < b - 1:
            listed[count], count = b - 1, count + 1
        if b:
            listed[count], count = b, count + 1
        place, i = (count - 1, i) if is_default else (place, i + 1)
    if listed[count - 1] < feature.n_bins - 1:
        listed[count], count = feature.n_bins - 1, count + 1
    return count, place


@inline
def _owner(features: np.ndarray, f: int, stop: int, cell: int) -> int:
    """Return the feature that has `cell`, which is `f` or a later one."""
    while f + CELL_GROUP < stop and features[f + CELL_GROUP].first_cell <= cell:
        f += CELL_GROUP
    while f + 8 < stop and features[f + 8].first_cell <= cell:
        f += 8
    while features[f].first_cell + features[f].n_bins <= cell:
        f += 1
    return f


@helper
def search_feature(
    index: int,
    f: int,
    found: np.ndarray,
    slot: np.ndarray,
    first: int,
    tree: Tree,
    own: Buffers,
    best: np.record,
) -> bool:
    """Search a feature whose cells start at `first`, and say whether its split has become the `best`."""
    settings, feature, split, listed = tree.settings, tree.features[f], own.splits[0], own.orders[2]
    n_bins, place = _list_bins(found, feature, settings.n_thresholds > 0, listed)
    for k in range(len(slot)):
        for half in range(2):
            rest = own.totals[k, half]
            for j in range(n_bins):
                own.histogram[k, 0, j, half] = slot[k, first + listed[j], half]
                rest -= own.histogram[k, 0, j, half]
            own.histogram[k, 0, place, half] = rest
    offset = threshold_offset(tree.nodes[index].key, f) if settings.n_thresholds else -1.0
    best_split(
        settings,
        own.histogram,
        np.int64(0),
        feature,
        n_bins,
        offset,
        tree.sketch_outputs,
        tree.steps,
        own.bounds,
        own.orders,
        own.scratch,
        split,
    )
    if not split.gain > best.gain:
        return False
    small_nodes.spread_mask(split.right_bins, listed[:n_bins])
    for word in range(MASK_WORDS):
        best.right_bins[word] = split.right_bins[word]
    best.gain = split.gain
    return True


@inline
def _find_cells(
    feature: np.record, cells: np.ndarray, bits: np.ndarray, word: int, left: int, found: np.ndarray
) -> tuple[int, int, int, Sums]:
    """List a feature's occupied bins, from the bits `left` of a `word` on.

    Return where to go on, likewise, and then their count and their sums.
    """
    first, count, h, g, size = np.int64(feature.first_cell), np.uint64(0), 0, 0, 0
    while True:
        n_left = first + feature.n_bins - 64 * word
        own = left if n_left >= 64 else left & (1 << n_left) - 1
        left ^= own
        while own:
            cell, own = 64 * word + trailing_zeros(own), own & own - 1
            found[count], count = cell - first, count + np.uint64(1)
            gradient = cells[np.uint64(2 * cell + GRADIENT)]
            h, g, size = h + cells[np.uint64(2 * cell + HESSIAN)], g + gradient, size + abs(gradient)
        if n_left <= 64:
            break
        word += 1
        left = bits[word]
    return word, left, int(np.int64(count)), (h, g, size)


@helper
def _search_span(
    index: int,
    span: tuple[int, int],
    slot: np.ndarray,
    bits: np.ndarray,
    to_beat: float,
    tree: Tree,
    own: Buffers,
    best: np.record,
) -> int:
    """Write a node's `best` split among some features, if that may reach `to_beat`. Return its feature."""
    settings, features, outputs, totals = tree.settings, tree.features, tree.sketch_outputs, own.totals
    cells, step, is_alone = flattened(slot[0]), tree.steps[0], settings.n_sketch_outputs == 1
    least = SLACK * settings.min_child_weight / outputs[0].share if is_alone else 0.0
    if totals[0, HESSIAN] * step[HESSIAN] < 2 * least:
        return 0
    goal = goal_of(to_beat / outputs[0].gain_weight, settings, totals[0], step)
    word, last_word = words_of(features, span[0], span[1], len(bits))
    f, winner, fetched, left = span[0], 0, word, bits[word] if word < last_word else 0
    while word < last_word:
        if not left:
            word += 1
            left = bits[word] if word < last_word else 0
            continue
        if word >= fetched:
            fetched = fetch(cells, bits, word, last_word)
        f = _owner(features, f, span[1], 64 * word + trailing_zeros(left))
        word, left, count, sums = _find_cells(features[f], cells, bits, word, left, own.found)
        found, first, default = own.found[:count], np.int64(features[f].first_cell), features[f].default_bin
        if not is_alone:
            may_beat = outputs_may_beat(to_beat, found, first, slot, totals, settings, tree.steps, outputs)
        elif sums[0] * step[HESSIAN] < least:
            continue
        elif settings.is_monotone:
            may_beat = True
        else:
            may_beat = any_subset_reaches(sums, least, step, goal)
            if may_beat and found[0] != MISSING_BIN and default != MISSING_BIN:
                may_beat = any_threshold_reaches(found, default, cells[2 * first :], sums, least, step, goal)
        may_beat = may_beat and may_split_on(settings, tree.groups, tree.nodes, index, f)
        if may_beat and search_feature(index, f, found, slot, first, tree, own, best):
            winner, to_beat = f, larger(to_beat, best.gain)
            goal = goal_of(to_beat / outputs[0].gain_weight, settings, totals[0], step)
    return winner


@Parallel
def find_splits(
    task: Task,
    builds: np.ndarray,
    is_shared: bool,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    winners: np.ndarray,
    occupied: np.ndarray,
    sketch_outputs: np.ndarray,
    groups: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Find each span's best split, unless it cannot win. A unit is a build and a span.

    If the histograms are shared, other workers have added to them.
    """
    settings, n_spans, n_groups = device_settings[0], winners.shape[1], -(-len(features) // CELL_GROUP)
    buffers = new_buffers(settings, splits)
    table = Tree(settings, nodes, features, steps, sketch_outputs, groups, side_bounds)
    for unit in range(task.start, task.stop):
        build, number = builds[unit // n_spans], unit % n_spans
        start, stop = (
            number * n_groups // n_spans * CELL_GROUP,
            (number + 1) * n_groups // n_spans * CELL_GROUP,
        )
        span = start, min(stop, len(features))
        child, words = pool[build.slot], words_of(features, span[0], span[1], occupied.shape[1])
        if is_shared:
            mark_occupied(child, occupied[build.slot], words)
        if build.sibling != NONE:
            subtract(
                pool[build.sibling_slot], occupied[build.sibling_slot], child, occupied[build.slot], words
            )
        for side in range(1 + (build.sibling != NONE)):
            index, slot = (build.sibling, build.sibling_slot) if side else (build.node, build.slot)
            own, totals = splits[index - statuses[0].first_new], buffers.totals
            to_beat = start_search(np.int64(index), own, table, buffers)
            for k in range(len(totals)):
                for half in range(2):
                    totals[k, half] = pool[slot, k, TOTALS, half] - side * child[k, TOTALS, half]
            winners[index - statuses[0].first_new, number] = _search_span(
                np.int64(index), span, pool[slot], occupied[slot], to_beat, table, buffers, own[number]
            )


@helper
def best_span(node: np.record, candidates: np.ndarray) -> int:
    """Give a node the gain and the bins of its best span's split, and return that span."""
    best = 0
    for span in range(len(candidates)):
        if candidates[span].gain > candidates[best].gain:
            best = span
    node.gain = candidates[best].gain
    for word in range(MASK_WORDS):
        node.right_bins[word] = candidates[best].right_bins[word] if node.gain > 0 else 0
    return best


@helper
def finish_split(
    settings: np.record,
    nodes: np.ndarray,
    index: int,
    feature: np.record,
    cells: tuple[np.ndarray, int, np.ndarray],
    steps: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    """Write a split's sums and bounds, from a histogram, the feature's first cell in it, and the slot."""
    (histogram, first, slot), node, sums, side_bounds = cells, nodes[index], out[0][index], out[1]
    default_side = node.right_bins[feature.default_bin >> 5] >> (feature.default_bin & 31) & 1
    for k in range(sums.shape[1]):
        own = flattened(histogram[k])[2 * first : 2 * (first + feature.n_bins)]
        sum_sides(own, node.right_bins, sums[0, k], sums[1, k])
        for half in range(2):
            sums[default_side, k, half] = slot[k, TOTALS, half] - sums[1 - default_side, k, half]
        if settings.is_monotone and node.gain > 0:
            bounds = bounds_of(nodes, index, k, side_bounds)
            divide_bounds(settings, feature.direction, bounds, sums[:, k], steps[k], side_bounds[index, :, k])


@Parallel
def choose_splits(
    task: Task,
    builds: np.ndarray,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    winners: np.ndarray,
    side_sums: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Finish the subtraction, and give nodes their best split and its sums. A unit is a build."""
    settings, first_new = device_settings[0], statuses[0].first_new
    for number in range(task.start, task.stop):
        build = builds[number]
        for k in range(pool.shape[1] if build.sibling != NONE else 0):
            for half in range(2):
                pool[build.sibling_slot, k, TOTALS, half] -= pool[build.slot, k, TOTALS, half]
        for side in range(1 + (build.sibling != NONE)):
            index = build.sibling if side else build.node
            node = nodes[index]
            node.feature = winners[index - first_new, best_span(node, splits[index - first_new])]
            feature, slot = features[node.feature], pool[node.slot]
            cells, out = (slot, np.int64(feature.first_cell), slot), (side_sums, side_bounds)
            finish_split(settings, nodes, np.int64(index), feature, cells, steps, out)
