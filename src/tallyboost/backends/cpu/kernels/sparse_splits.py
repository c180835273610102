"""Split search on the histograms of `sparse_histogram`. It visits only the features with occupied cells."""

from typing import Any

import numpy as np

from tallyboost.backends.cpu.kernels import small_nodes
from tallyboost.backends.cpu.kernels.gain_bounds import SLACK
from tallyboost.backends.cpu.kernels.sampling import may_split_on, threshold_offset
from tallyboost.backends.cpu.kernels.sparse_bounds import (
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
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import CELL_GROUP, GRADIENT, HESSIAN, LOWER, NONE, UPPER
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS, MISSING_BIN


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
def _search_feature(
    index: int,
    f: int,
    found: np.ndarray,
    slot: np.ndarray,
    table: tuple[Any, ...],
    buffers: tuple[Any, ...],
    best: np.record,
) -> bool:
    """Search a feature's listed histogram, and say whether its split has become the `best`."""
    settings, nodes, features, steps, sketch_outputs, _, _ = table
    (scratch, orders, bounds, _, histogram, totals, splits), feature = buffers, features[f]
    split, listed = splits[0], orders[2]
    n_bins, place = _list_bins(found, feature, settings.n_thresholds > 0, listed)
    for k in range(len(slot)):
        for half in range(2):
            rest = totals[k, half]
            for j in range(n_bins):
                histogram[k, 0, j, half] = slot[k, feature.first_cell + listed[j], half]
                rest -= histogram[k, 0, j, half]
            histogram[k, 0, place, half] = rest
    offset = threshold_offset(nodes[index].key, f) if settings.n_thresholds else -1.0
    best_split(
        settings,
        histogram,
        np.int64(0),
        feature,
        n_bins,
        offset,
        sketch_outputs,
        steps,
        bounds,
        orders,
        scratch,
        split,
    )
    if not split.gain > best.gain:
        return False
    small_nodes.spread_mask(split.right_bins, listed[:n_bins])
    for word in range(MASK_WORDS):
        best.right_bins[word] = split.right_bins[word]
    best.gain = split.gain
    return True


@helper
def _search_span(
    index: int,
    span: tuple[int, int],
    slot: np.ndarray,
    bits: np.ndarray,
    to_beat: float,
    table: tuple[Any, ...],
    buffers: tuple[Any, ...],
    best: np.record,
) -> int:
    """Write a node's `best` split among some features, if that may reach `to_beat`. Return its feature."""
    settings, nodes, features, steps, sketch_outputs, groups, side_bounds = table
    bounds, found, totals = buffers[2], buffers[3], buffers[5][0]
    cells, step, output = flattened(slot[0]), steps[0], sketch_outputs[0]
    uses_gain_bounds = settings.n_sketch_outputs == 1 and not settings.is_monotone
    least = SLACK * settings.min_child_weight / output.share if settings.n_sketch_outputs == 1 else 0.0
    if totals[HESSIAN] * step[HESSIAN] < 2 * least:
        return 0
    for k in range(len(bounds)):
        bounds[k, LOWER], bounds[k, UPPER] = bounds_of(nodes, index, k, side_bounds)
    goal = goal_of(to_beat / output.gain_weight, settings, totals, step)
    (word, last_word), f, winner = words_of(features, span[0], span[1], len(bits)), span[0], 0
    left, fetched = bits[word] if word < last_word else 0, word
    while word < last_word:
        if not left:
            word += 1
            left = bits[word] if word < last_word else 0
            continue
        if word >= fetched:
            fetched = fetch(cells, bits, word, last_word)
        f = _owner(features, f, span[1], 64 * word + trailing_zeros(left))
        first, default, count, h, g, size = (
            np.int64(features[f].first_cell),
            features[f].default_bin,
            np.uint64(0),
            0,
            0,
            0,
        )
        while True:
            n_left = first + features[f].n_bins - 64 * word
            own = left if n_left >= 64 else left & (1 << n_left) - 1
            left ^= own
            while own:
                cell, own = 64 * word + trailing_zeros(own), own & own - 1
                found[count], count, own_g = (
                    cell - first,
                    count + np.uint64(1),
                    cells[np.uint64(2 * cell + GRADIENT)],
                )
                h, g, size = h + cells[np.uint64(2 * cell + HESSIAN)], g + own_g, size + abs(own_g)
            if n_left <= 64:
                break
            word += 1
            left = bits[word]
        if h * step[HESSIAN] < least or (
            uses_gain_bounds and not any_subset_reaches((h, g, size), least, step, goal)
        ):
            continue
        listed, has_missing = found[: np.int64(count)], found[0] == MISSING_BIN or default == MISSING_BIN
        if uses_gain_bounds and not (
            has_missing
            or any_threshold_reaches(listed, default, cells[2 * first :], (h, g, size), least, step, goal)
        ):
            continue
        gain = larger(to_beat, best.gain)
        if settings.n_sketch_outputs > 1 and not outputs_may_beat(
            gain, listed, first, slot, buffers[5], table
        ):
            continue
        if may_split_on(settings, groups, nodes, index, f) and _search_feature(
            index, f, listed, slot, table, buffers, best
        ):
            winner, goal = (
                f,
                goal_of(larger(to_beat, best.gain) / output.gain_weight, settings, totals, step),
            )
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
    settings, n_spans, orders = device_settings[0], winners.shape[1], np.empty((3, BINS), np.uint8)
    for b in range(BINS):
        orders[0, b] = b
    totals, n_groups = np.empty((settings.n_pairs, 2), np.int64), -(-len(features) // CELL_GROUP)
    buffers = (
        np.empty((SCRATCH_ROWS, BINS)),
        orders,
        np.empty((settings.n_sketch_outputs * settings.is_monotone, 2)),
        np.empty(BINS, np.uint8),
        np.empty((settings.n_pairs, 1, BINS, 2), np.int64),
        totals,
        np.empty(1, splits.dtype),
    )
    table = (settings, nodes, features, steps, sketch_outputs, groups, side_bounds)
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
            own, to_beat = splits[index - statuses[0].first_new], 0.0
            for other in range(n_spans):  # other threads may be raising these, which only saves work
                to_beat = larger(to_beat, own[other].gain)
            for k in range(len(totals)):
                for half in range(2):
                    totals[k, half] = pool[slot, k, TOTALS, half] - side * child[k, TOTALS, half]
            winners[index - statuses[0].first_new, number] = _search_span(
                np.int64(index), span, pool[slot], occupied[slot], to_beat, table, buffers, own[number]
            )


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
            node, candidates, best = nodes[index], splits[index - first_new], 0
            for span in range(winners.shape[1]):
                if candidates[span].gain > candidates[best].gain:
                    best = span
            node.gain, node.feature = candidates[best].gain, winners[index - first_new, best]
            for word in range(MASK_WORDS):
                node.right_bins[word] = candidates[best].right_bins[word] if node.gain > 0 else 0
            feature, sums = features[node.feature], side_sums[index]
            default_side = node.right_bins[feature.default_bin >> 5] >> (feature.default_bin & 31) & 1
            for k in range(sums.shape[1]):
                cells = flattened(pool[node.slot, k])[2 * feature.first_cell :]
                sum_sides(cells[: 2 * feature.n_bins], node.right_bins, sums[0, k], sums[1, k])
                for half in range(2):
                    sums[default_side, k, half] = (
                        pool[node.slot, k, TOTALS, half] - sums[1 - default_side, k, half]
                    )
                if settings.is_monotone and node.gain > 0:
                    bounds = bounds_of(nodes, index, k, side_bounds)
                    divide_bounds(
                        settings, feature.direction, bounds, sums[:, k], steps[k], side_bounds[index, :, k]
                    )
