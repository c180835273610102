"""The search for one node's best split on one feature. A histogram is `(pairs, features, BINS, 2)`.

A split sends a leading stretch of the bins left: in their own order for numbers, and sorted by leaf
value for categories. Missing values lead the numbers; a second pass tries them on the right.
Ties go to the shortest stretch, then the first pass.

Under monotone constraints each node bounds its leaves' values, and a split on a constrained feature divides
those bounds between its sides. A sketch output whose sides are in the wrong order gains nothing.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.gain_bounds import score
from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import flattened, float64_bits, float64_from_bits
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.layout import GRADIENT, HESSIAN, LOWER, RELATIVE_NOISE, UPPER
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS, MISSING_BIN

_MAGNITUDE = (1 << 63) - 1
_LARGEST = (1 << 31) - 1
_FEW, _VECTORS = 8, 32  # beyond a few, whole vectors of keys take less time than a loop over the last ones

# Rows of the float scratch. Scores and weights have one for each pass.
_G, _H, _SCORE, _WEIGHT, _DRAWN, SCRATCH_ROWS = 0, 1, 2, 4, 6, 7


@helper
def _seen_bins(histogram: np.ndarray, feature: int, n_bins: int, out: np.ndarray) -> int:
    """List the bins that hold rows, and count them."""
    count = 0
    for b in range(n_bins):
        out[count] = b
        count += histogram[0, feature, b, HESSIAN] > 0
    return count


@helper
def _sort_categories(
    histogram: np.ndarray,
    feature: int,
    sketch_outputs: np.ndarray,
    steps: np.ndarray,
    smoothing: float,
    scratch: np.ndarray,
    order: np.ndarray,
) -> None:
    """Sort the bins in `order` by smoothed leaf value, for the sketch output on which they differ most."""
    keys, strongest, most = scratch[0], 0, 0.0
    for k in range(len(steps) if len(steps) > 1 else 0):
        spread = 0.0
        for b in order:
            g = histogram[k, feature, b, GRADIENT] * steps[k, GRADIENT]
            spread += g * g / (histogram[k, feature, b, HESSIAN] * steps[k, HESSIAN] + smoothing)
        spread *= sketch_outputs[k].gain_weight
        if spread > most:
            strongest, most = k, spread
    for b in order:
        g = histogram[strongest, feature, b, GRADIENT] * steps[strongest, GRADIENT]
        h = histogram[strongest, feature, b, HESSIAN] * steps[strongest, HESSIAN]
        keys[b] = g / (h + smoothing)
    _sort_by(keys, order, scratch[1].view(np.int32))


@helper
def _sort_by(keys: np.ndarray, order: np.ndarray, rough: np.ndarray) -> None:
    """Sort ascending bins stably by their `keys`.

    Counting ranks has no branches, and takes many 32-bit lanes at once. So it goes by a key's first three
    bytes and then the bin, which leaves little for an insertion sort to mend.
    """
    for i in range(len(order)):
        bits = float64_bits(keys[order[i]])
        rough[i] = (bits ^ (bits >> 63 & _MAGNITUDE)) >> 40 << 8 | order[i]
    padded = -(-len(order) // _VECTORS) * _VECTORS if len(order) > _FEW else len(order)
    rough[len(order) : padded] = _LARGEST
    for i in range(len(order)):
        rank, own = np.int32(0), rough[i]
        for other in range(padded):
            rank = np.int32(rank + (rough[other] < own))
        order[rank] = own & 0xFF
    for i in range(1, len(order)):
        place, b = i, order[i]
        while place and (keys[order[place - 1]], order[place - 1]) > (keys[b], b):
            order[place] = order[place - 1]
            place -= 1
        order[place] = b


@inline
def bounded(
    g: float, h: float, penalties: tuple[float, float, float], bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return the best leaf value within `bounds`, and its score."""
    reg_lambda, reg_alpha, max_delta_step = penalties
    stiffness = h + reg_lambda
    size = smaller(larger(abs(g) - reg_alpha, 0.0) / stiffness, max_delta_step)
    value = smaller(larger(-size if g > 0 else size, bounds[LOWER]), bounds[UPPER])
    return value, -(value * ((g + g) + stiffness * value) + (reg_alpha + reg_alpha) * abs(value))


@inline
def _running_sums(cells: np.ndarray, order: np.ndarray, g: np.ndarray, h: np.ndarray) -> None:
    sum_g = sum_h = 0
    for i in range(len(order)):
        sum_g += cells[np.uint64(2 * order[i] + GRADIENT)]
        sum_h += cells[np.uint64(2 * order[i] + HESSIAN)]
        g[i], h[i] = sum_g, sum_h


@inline
def _draw_thresholds(through: np.ndarray, n_thresholds: int, offset: float, out: np.ndarray) -> None:
    """Mark both edges of the bins that hold evenly spaced quantiles. `through` has the running Hessians."""
    scale = n_thresholds / through[-1]
    out[0], out[len(through) - 1] = 1, 1  # missing values can always go to a side of their own
    for i in range(1, len(through) - 1):
        out[i] = np.floor(through[i + 1] * scale + offset) > np.floor(through[i - 1] * scale + offset)


@helper
def _search(
    settings: np.record,
    histogram: np.ndarray,
    feature: int,
    order: np.ndarray,
    n_passes: int,
    offset: float,
    sketch_outputs: np.ndarray,
    steps: np.ndarray,
    direction: int,
    bounds: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, int, int, bool]:
    """Return the best gain, its last position on the left, its pass, and whether the right is heavier."""
    n, left_g, left_h = len(order), scratch[_G], scratch[_H]
    penalties = (settings.reg_lambda, settings.reg_alpha, settings.max_delta_step)
    parent_score = bounded_score = total_weight = 0.0
    for k in range(settings.n_sketch_outputs):
        _running_sums(flattened(histogram[k, feature]), order, left_g, left_h)
        if k == 0 and offset >= 0:
            _draw_thresholds(left_h[:n], settings.n_thresholds, offset, scratch[_DRAWN])
        step_g, step_h = steps[k, GRADIENT], steps[k, HESSIAN]
        total_g, total_h = left_g[n - 1] * step_g, left_h[n - 1] * step_h
        gain_weight, share = sketch_outputs[k].gain_weight, sketch_outputs[k].share
        total_weight += share * total_h
        # Bounded scores may be negative, so they are summed as gains over the parent's.
        own_bounds = (bounds[k, LOWER], bounds[k, UPPER]) if len(bounds) else (0.0, 0.0)
        unsplit = bounded(total_g, total_h, penalties, own_bounds)[1]
        if len(bounds):
            bounded_score += gain_weight * abs(unsplit)
        else:
            parent_score += gain_weight * score(total_g, total_h, penalties)
        for side in range(n_passes):
            moved_g, moved_h = side * left_g[MISSING_BIN], side * left_h[MISSING_BIN]
            scores, weights = scratch[_SCORE + side], scratch[_WEIGHT + side]
            for i in range(n):
                g, h = (left_g[i] - moved_g) * step_g, (left_h[i] - moved_h) * step_h
                if len(bounds):
                    left, left_score = bounded(g, h, penalties, own_bounds)
                    right, right_score = bounded(total_g - g, total_h - h, penalties, own_bounds)
                    own = 0.0 if direction * (right - left) < 0 else (left_score + right_score) - unsplit
                else:
                    own = score(g, h, penalties) + score(total_g - g, total_h - h, penalties)
                own, weight = gain_weight * own, share * h
                scores[i], weights[i] = (scores[i] + own, weights[i] + weight) if k else (own, weight)

    counts_rows = settings.n_pairs > settings.n_sketch_outputs
    if counts_rows:
        _running_sums(flattened(histogram[settings.n_sketch_outputs, feature]), order, left_g, left_h)
    best, best_position, best_side = 0.0, 0, 0
    min_weight, min_rows = settings.min_child_weight, settings.min_child_rows
    for side in range(n_passes):
        scores, weights = scratch[_SCORE + side], scratch[_WEIGHT + side]
        for i in range(n if counts_rows else 0):
            count = left_h[i] - side * left_h[MISSING_BIN]
            scores[i] = scores[i] if smaller(count, left_h[n - 1] - count) >= min_rows else 0.0
        for i in range(n if offset >= 0 else 0):
            scores[i] = scores[i] if scratch[_DRAWN, i] else 0.0
        top_bits = 0  # as integers, so that the search for the largest vectorises
        for i in range(n):
            is_allowed = smaller(weights[i], total_weight - weights[i]) >= min_weight
            bits = float64_bits(scores[i]) & -np.int64(is_allowed)  # a choice would become a branch
            scores[i], top_bits = float64_from_bits(bits), max(top_bits, bits)
        top, position = float64_from_bits(top_bits), n - 1
        for i in range(n):
            position = min(position, i if scores[i] == top else BINS)
        if top > best or (top == best and position < best_position):
            best, best_position, best_side = top, position, side
    gain, weight = best - parent_score, scratch[_WEIGHT + best_side, best_position]
    worthwhile = gain > settings.min_split_loss and gain > (best + bounded_score) * RELATIVE_NOISE
    return gain if worthwhile else 0.0, best_position, best_side, total_weight - weight > weight


@inline
def _set_bit(mask: np.ndarray, bit: int, value: bool) -> None:
    mask[bit >> 5] = (mask[bit >> 5] & ~(1 << (bit & 31))) | (np.int64(value) << (bit & 31))


@inline
def _set_run(mask: np.ndarray, start: int, stop: int) -> None:
    """Set the bits from `start` to `stop`, and clear the others."""
    for word in range(MASK_WORDS):
        low, high = min(max(start - 32 * word, 0), 32), min(max(stop - 32 * word, 0), 32)
        mask[word] = (1 << high) - (1 << low)


@helper
def best_split(
    settings: np.record,
    histogram: np.ndarray,
    feature: int,
    described: np.record,
    n_bins: int,
    offset: float,
    sketch_outputs: np.ndarray,
    steps: np.ndarray,
    bounds: np.ndarray,
    orders: np.ndarray,
    scratch: np.ndarray,
    split: np.record,
) -> None:
    order = orders[0, :n_bins]
    has_missing = histogram[0, feature, MISSING_BIN, HESSIAN] > 0
    if described.is_category:
        order = orders[1, : _seen_bins(histogram, feature, n_bins, orders[1])]
        if len(order) < 2:
            return
        _sort_categories(
            histogram, feature, sketch_outputs, steps, settings.category_smoothing, scratch, order
        )
    n_passes = 2 if has_missing and not described.is_category else 1
    split.gain, position, side, right_is_heavier = _search(
        settings,
        histogram,
        feature,
        order,
        n_passes,
        offset,
        sketch_outputs,
        steps,
        described.direction,
        bounds,
        scratch,
    )
    # Values that this node has not seen follow the heavier side.
    mask = split.right_bins
    if described.is_category:
        _set_run(mask, np.int64(0), n_bins * right_is_heavier)
        for i in range(len(order)):
            _set_bit(mask, np.int64(order[i]), i > position)
        split.gain *= smaller(settings.free_levels / len(order), 1.0)
    else:
        _set_run(mask, position + 1, np.int64(n_bins))
        _set_bit(mask, np.int64(MISSING_BIN), side == 1 if has_missing else right_is_heavier)
