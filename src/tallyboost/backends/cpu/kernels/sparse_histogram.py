"""Histograms and split search on `SparseBins`, in time that follows the cells that a node's rows touch.

A slot is `(pairs, cells, 2)`. Its first cell has the node's totals, and each feature has its bins from its
`first_cell` on. A default bin is never summed: it is the totals less the other bins. `occupied` has a bit for
each of a slot's cells, and the features' cells without one are zero.

Threads take spans of whole groups of `CELL_GROUP` features, whose cells share no word of bits with others.
"""

from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends.cpu.kernels import small_nodes, waves
from tallyboost.backends.cpu.kernels.gain_bounds import needed_score
from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.kernels.sampling import may_split_on, threshold_offset
from tallyboost.backends.cpu.kernels.sparse_rows import Stored, count_below
from tallyboost.backends.cpu.kernels.split_search import SCRATCH_ROWS, best_split
from tallyboost.backends.cpu.kernels.splits import bounds_of, divide_bounds, sum_sides
from tallyboost.backends.cpu.runtime.formulas import larger
from tallyboost.backends.cpu.runtime.intrinsics import flattened, prefetch, trailing_zeros
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import BIN_BITS, CELL_GROUP, GRADIENT, HESSIAN, LOWER, NONE, UPPER
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS, MISSING_BIN

_TOTALS = 0
_QUEUE = 32
_FETCHED_LINES = 64
_SLACK = 1 - 1e-9

Goal: TypeAlias = tuple[float, float, float, float]
"""The score that a split needs, the L2 penalty, and the node's Hessian and gradient."""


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
    build, search, choose, scans = (
        steps[waves.BUILD],
        steps[waves.SEARCH],
        steps[waves.CHOOSE],
        status.n_builds * n_words,
    )
    build.n_units, build.cost = status.n_builds * n_build_spans, 8 * n_built * row_work + scans
    search.n_units = status.n_builds * n_search_spans
    search.cost = 8 * min(n_searched * row_work, 128 * scans) + scans
    steps[waves.MERGE].n_units, choose.n_units, choose.cost = 0, status.n_builds, 0


@inline
def _words_of(features: np.ndarray, start: int, stop: int, n_words: int) -> tuple[int, int]:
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
def _fetch(cells: np.ndarray, bits: np.ndarray, word: int, last_word: int) -> int:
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
def _clear(slot: np.ndarray, bits: np.ndarray, words: tuple[int, int]) -> None:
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
                    _add(queue[place], queue[place + np.uint64(1)], cells, bits)
                queue[place], queue[place + np.uint64(1)], count = cell, pair, count + np.uint64(1)
    for i in range(min(np.int64(count), _QUEUE)):
        _add(queue[2 * i], queue[2 * i + 1], cells, bits)


@inline
def _add(cell: int, pair: int, cells: np.ndarray, bits: np.ndarray) -> None:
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
        _clear(slot, bits, _words_of(features, start, stop, len(bits)))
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
                slot[k, _TOTALS, HESSIAN], slot[k, _TOTALS, GRADIENT] = h, g


@helper
def _mark_occupied(slot: np.ndarray, bits: np.ndarray, words: tuple[int, int]) -> None:
    for k in range(len(slot)):
        for cell in range(64 * words[0], 64 * words[1]):
            bits[cell >> 6] |= np.int64((slot[k, cell, HESSIAN] | slot[k, cell, GRADIENT]) != 0) << (
                cell & 63
            )


@helper
def _subtract(
    parent: np.ndarray, parent_bits: np.ndarray, child: np.ndarray, bits: np.ndarray, words: tuple[int, int]
) -> None:
    """Turn the parent's histogram into the sibling's, but for the totals."""
    fetched = words[0]
    for word in range(words[0], words[1]):
        left, kept = bits[word], 0
        if left and word >= fetched:
            _fetch(flattened(child[0]), bits, word, words[1])
            fetched = _fetch(flattened(parent[0]), bits, word, words[1])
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
def _reaches(h: float, g: float, goal: Goal) -> bool:
    """Say whether a split of which one side has these sums might score enough, as `gain_bounds` does."""
    needed, reg_lambda, total_h, total_g = goal
    own, other = h + reg_lambda, total_h - h + reg_lambda
    return g * g * other + (total_g - g) * (total_g - g) * own >= needed * own * other


@inline
def _any_subset_reaches(sums: tuple[int, int, int], least: float, step: np.ndarray, goal: Goal) -> bool:
    """Try the corners that the sums of Hessians, gradients and their sizes give, as scores are convex."""
    h, g, size = sums[0] * step[HESSIAN], sums[1] * step[GRADIENT], sums[2] * step[GRADIENT]
    low, high = (g - size) / 2, (g + size) / 2
    return (
        _reaches(least, low, goal)
        | _reaches(least, high, goal)
        | _reaches(h, low, goal)
        | _reaches(h, high, goal)
    )


@inline
def _any_threshold_reaches(
    found: np.ndarray,
    default: int,
    cells: np.ndarray,
    sums: tuple[int, int, int],
    least: float,
    step: np.ndarray,
    goal: Goal,
) -> bool:
    """Try each threshold by the side that lacks the default bin. No value may be missing."""
    (rest_h, rest_g, _), h, g, n_above = sums, 0, 0, 0
    for b in found:
        own_h, own_g = cells[np.uint64(2 * b + HESSIAN)], cells[np.uint64(2 * b + GRADIENT)]
        h, g = (h + own_h, g + own_g) if b < default else (rest_h, rest_g)
        rest_h, rest_g = rest_h - own_h, rest_g - own_g
        n_above += _reaches(h * step[HESSIAN], g * step[GRADIENT], goal) & (h * step[HESSIAN] >= least)
    return n_above > 0


@inline
def _outputs_may_beat(
    gain: float, found: np.ndarray, first: int, slot: np.ndarray, totals: np.ndarray, table: tuple[Any, ...]
) -> bool:
    """Add up each sketch output's weight, and its gain at the best of those corners."""
    settings, steps, outputs, weight, most = table[0], table[3], table[4], 0.0, 0.0
    for k in range(settings.n_sketch_outputs):
        cells, step, sum_h, sum_g, size = flattened(slot[k])[2 * first :], steps[k], 0, 0, 0
        for b in found:
            own_g = cells[np.uint64(2 * b + GRADIENT)]
            sum_h, sum_g, size = sum_h + cells[np.uint64(2 * b + HESSIAN)], sum_g + own_g, size + abs(own_g)
        (needed, reg_lambda, total_h, total_g), best = _goal_of(0.0, settings, totals[k], step), 0.0
        for corner in range(4):
            h, g = (
                (corner & 1) * sum_h * step[HESSIAN],
                (sum_g + ((corner & 2) - 1) * size) * step[GRADIENT] / 2,
            )
            best = larger(best, g * g / (h + reg_lambda) + (total_g - g) ** 2 / (total_h - h + reg_lambda))
        weight, most = (
            weight + outputs[k].share * sum_h * step[HESSIAN],
            most + outputs[k].gain_weight * (best - needed),
        )
    has_bound = settings.reg_lambda > 0 and not settings.is_monotone
    return weight >= _SLACK * settings.min_child_weight and (most >= _SLACK * gain or not has_bound)


@inline
def _goal_of(gain: float, settings: np.record, totals: np.ndarray, step: np.ndarray) -> Goal:
    h, g = totals[HESSIAN] * step[HESSIAN], totals[GRADIENT] * step[GRADIENT]
    return needed_score(gain, settings, g, h), settings.reg_lambda, h, g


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
    """Write a node's `best` split among some features, if that may reach `to_beat`. Return its feature.

    One side of any split lacks the default bin. So the sums of the occupied cells rule most features out.
    """
    settings, nodes, features, steps, sketch_outputs, groups, side_bounds = table
    bounds, found, totals = buffers[2], buffers[3], buffers[5][0]
    cells, step, output = flattened(slot[0]), steps[0], sketch_outputs[0]
    uses_gain_bounds = settings.n_sketch_outputs == 1 and not settings.is_monotone
    least = _SLACK * settings.min_child_weight / output.share if settings.n_sketch_outputs == 1 else 0.0
    if totals[HESSIAN] * step[HESSIAN] < 2 * least:
        return 0
    for k in range(len(bounds)):
        bounds[k, LOWER], bounds[k, UPPER] = bounds_of(nodes, index, k, side_bounds)
    goal = _goal_of(to_beat / output.gain_weight, settings, totals, step)
    (word, last_word), f, winner = _words_of(features, span[0], span[1], len(bits)), span[0], 0
    left, fetched = bits[word] if word < last_word else 0, word
    while word < last_word:
        if not left:
            word += 1
            left = bits[word] if word < last_word else 0
            continue
        if word >= fetched:
            fetched = _fetch(cells, bits, word, last_word)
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
            uses_gain_bounds and not _any_subset_reaches((h, g, size), least, step, goal)
        ):
            continue
        listed, has_missing = found[: np.int64(count)], found[0] == MISSING_BIN or default == MISSING_BIN
        if uses_gain_bounds and not (
            has_missing
            or _any_threshold_reaches(listed, default, cells[2 * first :], (h, g, size), least, step, goal)
        ):
            continue
        gain = larger(to_beat, best.gain)
        if settings.n_sketch_outputs > 1 and not _outputs_may_beat(
            gain, listed, first, slot, buffers[5], table
        ):
            continue
        if may_split_on(settings, groups, nodes, index, f) and _search_feature(
            index, f, listed, slot, table, buffers, best
        ):
            winner, goal = (
                f,
                _goal_of(larger(to_beat, best.gain) / output.gain_weight, settings, totals, step),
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
        child, words = pool[build.slot], _words_of(features, span[0], span[1], occupied.shape[1])
        if is_shared:
            _mark_occupied(child, occupied[build.slot], words)
        if build.sibling != NONE:
            _subtract(
                pool[build.sibling_slot], occupied[build.sibling_slot], child, occupied[build.slot], words
            )
        for side in range(1 + (build.sibling != NONE)):
            index, slot = (build.sibling, build.sibling_slot) if side else (build.node, build.slot)
            own, to_beat = splits[index - statuses[0].first_new], 0.0
            for other in range(n_spans):  # other threads may be raising these, which only saves work
                to_beat = larger(to_beat, own[other].gain)
            for k in range(len(totals)):
                for half in range(2):
                    totals[k, half] = pool[slot, k, _TOTALS, half] - side * child[k, _TOTALS, half]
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
                pool[build.sibling_slot, k, _TOTALS, half] -= pool[build.slot, k, _TOTALS, half]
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
                        pool[node.slot, k, _TOTALS, half] - sums[1 - default_side, k, half]
                    )
                if settings.is_monotone and node.gain > 0:
                    bounds = bounds_of(nodes, index, k, side_bounds)
                    divide_bounds(
                        settings, feature.direction, bounds, sums[:, k], steps[k], side_bounds[index, :, k]
                    )
