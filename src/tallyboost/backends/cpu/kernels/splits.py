"""The kernels that search each new node's features and choose its split. Ties go to the lowest feature."""

from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends.cpu.kernels import small_nodes
from tallyboost.backends.cpu.kernels.gain_bounds import is_too_light, may_beat
from tallyboost.backends.cpu.kernels.histogram import take_rows
from tallyboost.backends.cpu.kernels.sampling import may_split_on, threshold_offset
from tallyboost.backends.cpu.kernels.split_search import SCRATCH_ROWS, best_split, bounded
from tallyboost.backends.cpu.runtime.formulas import larger
from tallyboost.backends.cpu.runtime.intrinsics import flattened
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN, LOWER, NONE, UPPER
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS

RowSource: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""What small nodes are summed from: bins, pairs, `row_order`, `ranges`, and the most rows that are small."""


@inline
def bounds_of(nodes: np.ndarray, index: int, k: int, side_bounds: np.ndarray) -> tuple[float, float]:
    parent = nodes[index].parent
    if parent == NONE:
        return -np.inf, np.inf
    own = side_bounds[parent, index - nodes[parent].left, k]
    return own[LOWER], own[UPPER]


@inline
def _subtract(parent: np.ndarray, child: np.ndarray, feature: int, n_bins: int) -> None:
    """Turn the parent's histogram into the sibling's."""
    for k in range(len(parent)):
        out, part = flattened(parent[k, feature]), flattened(child[k, feature])
        for i in range(2 * n_bins):
            out[i] -= part[i]


@helper
def _list_numbers_first(features: np.ndarray, start: int, stop: int, listed: np.ndarray) -> None:
    """List numeric features before categorical ones: with a gain to beat, few categories need sorting."""
    count = 0
    for is_category in range(2):
        for f in range(start, stop):
            if features[f].is_category == is_category:
                listed[count] = f
                count += 1


@inline
def _copy_rows(source: RowSource, index: int, out: np.ndarray) -> int:
    return take_rows(source[2], source[3][index], np.int64(0), np.int64(0), out)[0]


@helper
def _search_build(
    build: np.record,
    start: int,
    stop: int,
    first_feature: int,
    settings: np.record,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    first_new: int,
    source: RowSource,
    rules: tuple[np.ndarray, np.ndarray, np.ndarray],
    buffers: tuple[Any, ...],
) -> None:
    """Search the features from `start` to `stop`, for a build's node and for its sibling."""
    (sketch_outputs, groups, side_bounds), (bins, pairs) = rules, source[:2]
    scratch, orders, bounds, to_beat, turns, rows, listed_histogram, zeros = buffers
    step, sketch_output, listed = steps[0], sketch_outputs[0], orders[2]
    uses_gain_bounds = settings.n_sketch_outputs == 1 and not settings.is_monotone
    all_are_allowed = settings.features_per_node == settings.n_features and not settings.group_words
    _list_numbers_first(features, start, stop, turns)
    is_small, both = small_nodes.is_small(nodes, build.node, source[4][0]), (build.node, build.sibling)
    for side in range((1 + (build.sibling != NONE)) * is_small):
        _copy_rows(source, np.int64(both[side]), rows[side])
    to_beat[0] = to_beat[1] = -1.0
    for turn in range(stop - start):
        f = np.int64(turns[turn])
        feature, column = features[f], flattened(bins)[first_feature + f :]
        if build.sibling != NONE and not is_small:
            _subtract(pool[build.sibling_slot], pool[build.slot], f, feature.n_bins)
        for side in range(1 + (build.sibling != NONE)):
            index = both[side]
            split, gain = splits[index - first_new, f], to_beat[side]
            split.gain = 0.0
            if gain == np.inf or not (
                all_are_allowed or may_split_on(settings, groups, nodes, index, first_feature + f)
            ):
                continue
            histogram, place, n_bins = pool[nodes[index].slot], int(f), int(np.int64(feature.n_bins))
            if is_small:
                own, width = rows[side, : np.int64(nodes[index].n_rows)], np.uint64(bins.shape[1])
                lists_gaps = feature.is_category + settings.n_thresholds > 0
                histogram, place = listed_histogram, 0
                n_bins = small_nodes.list_histogram(
                    column, width, own, pairs, n_bins, lists_gaps, zeros, listed, histogram
                )
            cells = flattened(histogram[0, place])[: 2 * n_bins]
            if uses_gain_bounds and gain < 0 and is_too_light(settings, cells, step, sketch_output):
                to_beat[side] = np.inf
                continue
            to_beat[side] = gain = larger(gain, 0.0)
            if uses_gain_bounds and not may_beat(
                gain, settings, feature, cells, step, sketch_output, scratch
            ):
                continue
            for k in range(len(bounds)):
                bounds[k, LOWER], bounds[k, UPPER] = bounds_of(nodes, index, k, side_bounds)
            offset = -1.0
            if settings.n_thresholds and not feature.is_category:
                offset = threshold_offset(nodes[index].key, first_feature + f)
            best_split(
                settings,
                histogram,
                place,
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
            if is_small and split.gain >= gain and split.gain > 0:
                small_nodes.spread_mask(split.right_bins, listed[:n_bins])
            to_beat[side] = larger(gain, split.gain)


@Parallel
def find_splits(
    task: Task,
    builds: np.ndarray,
    first_feature: int,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    source: RowSource,
    sketch_outputs: np.ndarray,
    groups: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Find each feature's best split, unless it cannot win. A unit is one build and one of `features`."""
    settings, n_features, orders = device_settings[0], len(features), np.empty((3, BINS), np.uint8)
    for b in range(BINS):
        orders[0, b] = b
    buffers = (
        np.empty((SCRATCH_ROWS, BINS)),
        orders,
        np.empty((settings.n_sketch_outputs * settings.is_monotone, 2)),
        np.empty(2),
        np.empty(n_features, np.int32),
        np.empty((2, small_nodes.MAX_ROWS), np.uint32),
        np.empty((min(settings.n_pairs, small_nodes.MAX_PAIRS), 1, BINS, 2), np.int64),
        (np.zeros(BINS + 1, np.uint8), np.zeros(2 * BINS, np.int64)),
    )
    rules, first_new = (sketch_outputs, groups, side_bounds), statuses[0].first_new
    for number in range(task.start // n_features, -(-task.stop // n_features)):
        start, stop = (
            max(task.start - number * n_features, 0),
            min(task.stop - number * n_features, n_features),
        )
        _search_build(
            builds[number],
            start,
            stop,
            first_feature,
            settings,
            nodes,
            features,
            steps,
            pool,
            splits,
            first_new,
            source,
            rules,
            buffers,
        )


@helper
def divide_bounds(
    settings: np.record,
    direction: int,
    bounds: tuple[float, float],
    sums: np.ndarray,
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Give each side of one sketch output its bounds. `sums` and `out` are `(2 sides, 2 halves)`."""
    penalties = (settings.reg_lambda, settings.reg_alpha, settings.max_delta_step)
    left_g, left_h = sums[0, GRADIENT] * steps[GRADIENT], sums[0, HESSIAN] * steps[HESSIAN]
    right_g, right_h = sums[1, GRADIENT] * steps[GRADIENT], sums[1, HESSIAN] * steps[HESSIAN]
    left = bounded(left_g, left_h, penalties, bounds)[0]
    right = bounded(right_g, right_h, penalties, bounds)[0]
    parent = bounded(left_g + right_g, left_h + right_h, penalties, bounds)[0]
    middle = parent if direction * (right - left) < 0 else (left + right) / 2
    for side in range(2):
        rise = direction * (2 * side - 1)
        out[side, LOWER] = middle if rise > 0 else bounds[LOWER]
        out[side, UPPER] = middle if rise < 0 else bounds[UPPER]


@helper
def sum_sides(cells: np.ndarray, right_bins: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    total_h = total_g = right_h = right_g = 0
    for word in range(-(-len(cells) // 64)):
        own, bits = cells[64 * word : 64 * word + 64], np.int64(right_bins[word])
        for b in range(len(own) // 2):
            h, g, goes_right = own[2 * b + HESSIAN], own[2 * b + GRADIENT], -(bits >> b & 1)
            total_h, total_g = total_h + h, total_g + g
            right_h, right_g = right_h + (h & goes_right), right_g + (g & goes_right)
    left[HESSIAN], left[GRADIENT] = total_h - right_h, total_g - right_g
    right[HESSIAN], right[GRADIENT] = right_h, right_g


@Parallel
def choose_splits(
    task: Task,
    first_feature: int,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    steps: np.ndarray,
    pool: np.ndarray,
    splits: np.ndarray,
    source: RowSource,
    side_sums: np.ndarray,
    side_bounds: np.ndarray,
) -> None:
    """Give nodes their best split so far, and its sums. A unit is one of the wave's new nodes."""
    settings, status, rows = device_settings[0], statuses[0], np.empty(small_nodes.MAX_ROWS, np.uint32)
    bins, pairs, max_small_rows = source[0], source[1], source[4][0]
    for index in range(status.first_new + task.start, status.first_new + task.stop):
        node, candidates, best = nodes[index], splits[index - status.first_new], 0
        for feature in range(len(features)):
            if candidates[feature].gain > candidates[best].gain:
                best = feature
        if first_feature and not candidates[best].gain > node.gain:
            continue
        node.feature, node.gain = first_feature + best, candidates[best].gain
        for word in range(MASK_WORDS):
            node.right_bins[word] = candidates[best].right_bins[word] if node.gain > 0 else 0
        is_small = small_nodes.is_small(nodes, index, max_small_rows)
        if is_small:
            column, own = flattened(bins)[node.feature :], rows[: _copy_rows(source, index, rows)]
            small_nodes.sum_sides(
                column, np.uint64(bins.shape[1]), own, pairs, node.right_bins, side_sums[index]
            )
        for k in range(side_sums.shape[2]):
            if not is_small:
                cells = flattened(pool[node.slot, k, best])[: 2 * features[best].n_bins]
                sum_sides(cells, node.right_bins, side_sums[index, 0, k], side_sums[index, 1, k])
            if settings.is_monotone and node.gain > 0:
                direction, bounds = features[best].direction, bounds_of(nodes, index, k, side_bounds)
                divide_bounds(
                    settings, direction, bounds, side_sums[index, :, k], steps[k], side_bounds[index, :, k]
                )
