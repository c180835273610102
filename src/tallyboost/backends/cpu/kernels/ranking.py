"""The gradients of the ranking losses. A unit is a query, and `ranking.cu` is the twin.

A query's top rows come first in the scratch, by rank, and its other rows pass through the rest of it. The
loop over one top row's partners is then contiguous, and vectorises. Sums over pairs are integers.
A row past the end of `gradient` is another worker's, which has a score but gets no derivatives.
"""

import numpy as np

from tallyboost.backends.cpu.runtime.formulas import exp, inlined, larger, nearest_integer
from tallyboost.backends.cpu.runtime.intrinsics import float32_bits
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN, LEAST_SCORE_GAP, QUERY_BITS
from tallyboost.losses import ranking
from tallyboost.losses.ranking import TOP_ROWS, Ranking

_WIDTH = 256
_LANES = 8
_LAST_PLACE = (1 << 31) - 1
# Rows of the scratch. MAP has one discount for where the upper row is relevant, and one for where it is not.
_SCORE, _ODDS, _GAIN, _DISCOUNT, _N_VALUES = 0, 1, 2, 3, 5

_pair_derivatives, _damping = inlined(ranking.pair_derivatives), inlined(ranking.damping)


@inline
def _key(score: np.float32, place: int) -> np.int64:
    """Return an integer that is larger for a row that ranks higher."""
    bits = np.int64(float32_bits(score))
    return (-(bits & _LAST_PLACE) if bits < 0 else bits) << 32 | _LAST_PLACE - place


@inline
def _sum_scale(n_rows: int) -> float:
    return (1 << QUERY_BITS) / max(n_rows, 1 << 10)


@helper
def _find_top(scores: np.ndarray, rows: np.ndarray, keys: np.ndarray, top: np.ndarray) -> int:
    """List the keys of the best rows in descending order, and count them. Counting ranks has no branches."""
    n_top = count = 0
    for place in range(len(rows)):
        keys[count] = _key(scores[np.uint32(rows[place])], place)
        count += n_top == 0 or keys[count] > top[TOP_ROWS - 1]
        if count == 2 * TOP_ROWS or place + 1 == len(rows):
            for i in range(count):
                rank, own = 0, keys[i]
                for other in range(count):
                    rank += keys[other] > own
                top[rank] = own
            n_top = count = min(count, TOP_ROWS)
            for i in range(n_top):
                keys[i] = top[i]
    return n_top


@helper
def _set_discounts(method: int, discounts: np.ndarray, tail: float, n_top: int, values: np.ndarray) -> float:
    """Write the top rows' discounts, and return that of the others."""
    n_relevant = precisions = 0.0
    for rank in range(n_top):
        if method == Ranking.MAP.value:
            inverse, is_relevant = 1.0 / (rank + 1), values[_GAIN, rank] > 0
            values[_DISCOUNT, rank] = (n_relevant + 1.0) * inverse - precisions
            values[_DISCOUNT + 1, rank] = n_relevant * inverse - precisions
            n_relevant, precisions = n_relevant + is_relevant, precisions + inverse * is_relevant
        else:
            values[_DISCOUNT, rank] = values[_DISCOUNT + 1, rank] = discounts[rank]
    return -precisions if method == Ranking.MAP.value else tail


@helper
def _add_pairs(
    method: int, values: np.ndarray, n_top: int, first: int, stop: int, scale: float, sums: np.ndarray
) -> int:
    """Pair the top rows with those from `first` to `stop`, and return the sum of the gradients' sizes."""
    scores, odds, gains, total = values[_SCORE], values[_ODDS], values[_GAIN], 0
    least_gap = LEAST_SCORE_GAP if scores[0] > scores[n_top - 1] else 1.0
    least_discount = np.float64(method == Ranking.PAIRWISE.value)
    for i in range(first, stop):
        odds[i] = exp(scores[i] - scores[0])
    gradients, hessians, end = sums[GRADIENT], sums[HESSIAN], np.uint64(-(-stop // _LANES) * _LANES)
    for upper in range(n_top):
        discounts, start = values[_DISCOUNT + (gains[upper] > 0)], max(upper + 1, first)
        score, own_odds, gain, discount = scores[upper], odds[upper], gains[upper], discounts[upper]
        sum_g = sum_h = 0
        for i in range(np.uint64(start // _LANES * _LANES), end):  # whole vectors, so there is no remainder
            gaps = larger(abs(discount - discounts[i]), least_discount), least_gap + (score - scores[i])
            g, h = _pair_derivatives(gain - gains[i], gaps[0], gaps[1], own_odds, odds[i])
            counts = -np.int64((np.int64(i) >= start) & (np.int64(i) < stop))
            whole_g, whole_h = nearest_integer(g * scale) & counts, nearest_integer(h * scale) & counts
            gradients[i] -= whole_g
            hessians[i] += whole_h
            sum_g, sum_h, total = sum_g + whole_g, sum_h + whole_h, total + abs(whole_g)
        gradients[upper] += sum_g
        hessians[upper] += sum_h
    return total


@helper
def _move_sums(
    sums: np.ndarray, rows: np.ndarray, first: int, stop: int, outs: tuple[np.ndarray, ...]
) -> None:
    gradient, hessian = outs
    for i in range(first, stop):
        if rows[i] < len(gradient):
            gradient[rows[i]], hessian[rows[i]] = sums[GRADIENT, i], sums[HESSIAN, i]
        sums[GRADIENT, i] = sums[HESSIAN, i] = 0


@Parallel
def pair_gradients(
    task: Task,
    method: int,
    spans: np.ndarray,
    all_rows: np.ndarray,
    all_gains: np.ndarray,
    discounts: np.ndarray,
    tail_discounts: np.ndarray,
    scores: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> None:
    keys, top = np.empty(2 * TOP_ROWS, np.int64), np.empty(2 * TOP_ROWS, np.int64)
    values, sums = np.zeros((_N_VALUES, _WIDTH)), np.zeros((2, _WIDTH), np.int64)
    held, outs = np.empty(_WIDTH, np.uint32), (gradient, hessian)
    for query in range(task.start, task.stop):
        rows, gains = all_rows[spans[query, 0] : spans[query, 1]], all_gains[spans[query, 0] :]
        n_top, scale = _find_top(scores, rows, keys, top), _sum_scale(len(rows))
        for rank in range(n_top):
            place = _LAST_PLACE - (top[rank] & _LAST_PLACE)
            held[rank], values[_GAIN, rank] = rows[place], gains[place]
            values[_SCORE, rank] = scores[held[rank]]
        tail = _set_discounts(method, discounts, tail_discounts[query], n_top, values)
        total, first, count = 0, 0, n_top
        for place in range(len(rows)):
            held[count], values[_GAIN, count] = rows[place], gains[place]
            values[_SCORE, count] = score = scores[held[count]]
            values[_DISCOUNT, count] = values[_DISCOUNT + 1, count] = tail
            count += _key(score, place) < top[n_top - 1]
            if count == _WIDTH or place + 1 == len(rows):
                total += _add_pairs(method, values, n_top, first, count, scale, sums)
                _move_sums(sums, held, n_top, count, outs)
                first = count = n_top
        _move_sums(sums, held, np.int64(0), n_top, outs)
        factor = _damping(2 * total / scale) / scale
        for row in rows:
            if row < len(gradient):
                gradient[row], hessian[row] = gradient[row] * factor, hessian[row] * factor


@Parallel
def list_gradients(
    task: Task,
    spans: np.ndarray,
    all_rows: np.ndarray,
    all_gains: np.ndarray,
    scores: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> None:
    for query in range(task.start, task.stop):
        rows, gains = all_rows[spans[query, 0] : spans[query, 1]], all_gains[spans[query, 0] :]
        top, total, scale = -np.inf, 0, _sum_scale(len(rows))
        for row in rows:
            top = larger(scores[np.uint32(row)], top)
        for row in rows:
            total += nearest_integer(exp(scores[np.uint32(row)] - top) * scale)
        for place, row in enumerate(rows):
            if row < len(gradient):
                share = exp(scores[np.uint32(row)] - top) * (scale / total)
                gradient[row], hessian[row] = share - gains[place], share * larger(1.0 - share, 0.0)
