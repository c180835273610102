"""Summing a metric's terms in fixed point, a tile of rows at a time. `metrics.cu` is the twin."""

import numpy as np

from tallyboost.backends.cpu.atomics import atomic_add, atomic_max
from tallyboost.backends.cpu.jit import float64_bits, helper, inline
from tallyboost.backends.cpu.launch import Parallel, Task
from tallyboost.backends.cpu.losses import TILE
from tallyboost.backends.cpu.portable import exp, larger, log, nearest_integer, smaller, softmax_tile
from tallyboost.metrics.terms import Term
from tallyboost.portable import LARGEST_LOG_LOSS

_SMALLEST_DIVISOR = 2.0**-52  # scikit-learn's


@inline
def _log1p(x: float) -> float:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1.0 + x
    return x if rounded == 1.0 else log(rounded) * (x / (rounded - 1.0))


@helper
def _error_terms(term: int, argument: float, values: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    if term <= Term.ABSOLUTE_ERROR.value:
        for i in range(len(out)):
            error = abs(np.float64(values[i]) - y[i])
            out[i] = error * error if term == Term.SQUARED_ERROR.value else error
    elif term == Term.HUBER_LOSS.value:
        for i in range(len(out)):
            error = abs(np.float64(values[i]) - y[i])
            out[i] = smaller(error, argument) * (error - 0.5 * smaller(error, argument))
    else:
        for i in range(len(out)):
            out[i] = abs(np.float64(values[i]) - y[i]) * (argument if y[i] > values[i] else 1.0 - argument)


@helper
def _deviances(power: float, values: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    """`log(0)` is finite here, and is multiplied by 0."""
    for i in range(len(out)):
        out[i] = log(y[i]) - log(values[i]) if power in (1.0, 2.0) else log(values[i])
    if power == 1.0:
        for i in range(len(out)):
            out[i] = y[i] * out[i] + (values[i] - y[i])
    elif power == 2.0:
        for i in range(len(out)):
            out[i] = (y[i] / values[i] - 1.0) - out[i]
    else:
        a, b = 1.0 - power, 2.0 - power
        for i in range(len(out)):
            out[i] = y[i] * exp(a * log(y[i])) / (a * b) + exp(a * out[i]) * (values[i] / b - y[i] / a)
    for i in range(len(out)):
        out[i] = np.inf if values[i] <= 0 else 2.0 * out[i]


@helper
def _prediction_terms(term: int, argument: float, values: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    if term <= Term.PINBALL_LOSS.value:
        _error_terms(term, argument, values, y, out)
    elif term == Term.RELATIVE_ERROR.value:
        for i in range(len(out)):
            out[i] = abs(values[i] - y[i]) / larger(abs(y[i]), _SMALLEST_DIVISOR)
    elif term == Term.SQUARED_LOG_ERROR.value:
        for i in range(len(out)):
            error = _log1p(values[i]) - _log1p(y[i])
            out[i] = np.inf if values[i] <= -1 else error * error
    elif term == Term.DEVIANCE.value:
        _deviances(argument, values, y, out)
    else:
        for i in range(len(out)):
            out[i] = (values[i] == argument) & ((term == Term.CLASS_PREDICTED.value) | (y[i] == argument))


@helper
def _label_terms(term: int, offset: float, scores: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    if term == Term.LOGISTIC_LOSS.value:
        for i in range(len(out)):
            raw = offset + scores[i]
            out[i] = smaller((larger(raw, 0.0) - raw * y[i]) + log(1.0 + exp(-abs(raw))), LARGEST_LOG_LOSS)
    else:
        for i in range(len(out)):
            out[i] = (offset + scores[i] > 0) & ((term == Term.LABEL_PREDICTED.value) | (y[i] > 0))


@helper
def _label_hits(
    scores: np.ndarray, base: np.ndarray, target: np.ndarray, first: int, n_wrong: np.ndarray, out: np.ndarray
) -> None:
    """A row is a hit if it has known labels, and all of them are right."""
    n_wrong[:] = out[:] = 0.0
    for k in range(len(base)):
        tile, y, offset = scores[k, first:], target[k, first:], base[k]
        for i in range(len(out)):
            out[i] += y[i] == y[i]
            n_wrong[i] += (y[i] == y[i]) & ((offset + tile[i] > 0) != (y[i] > 0))
    for i in range(len(out)):
        out[i] = (out[i] > 0) & (n_wrong[i] == 0)


@helper
def _softmax_terms(
    term: int,
    scores: np.ndarray,
    base: np.ndarray,
    first: int,
    tops: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
) -> None:
    if term == Term.SOFTMAX_LOSS.value:
        softmax_tile(scores, base, first, tops, out)
        for i in range(len(out)):
            label = np.uint32(y[i])
            out[i] = smaller(
                (tops[i] - (base[label] + scores[label, first + i])) + log(out[i]), LARGEST_LOG_LOSS
            )
    else:
        for i in range(len(out)):
            best = 0
            for k in range(1, len(base)):
                if base[k] + scores[k, first + i] > base[best] + scores[best, first + i]:
                    best = k
            out[i] = best == y[i]


@helper
def _forget_unknown(y: np.ndarray, terms: np.ndarray) -> None:
    for i in range(len(terms)):
        terms[i] = terms[i] if y[i] == y[i] else 0.0


@inline
def _weighted(term: float, weight: float) -> float:
    """A row without weight adds nothing, even if its term is not finite."""
    product = term * weight
    return product if weight > 0 else 0.0


@helper
def _tally(terms: np.ndarray, weights: np.ndarray, scale: float, so_far: tuple[int, int]) -> tuple[int, int]:
    largest_bits, total = so_far
    for i in range(len(terms)):
        weighted = _weighted(terms[i], weights[i]) if len(weights) else terms[i]
        largest_bits = max(largest_bits, float64_bits(abs(weighted)))
        total += nearest_integer(weighted * scale)
    return largest_bits, total


@Parallel
def sum_over_scores(
    task: Task,
    term: int,
    scores: np.ndarray,
    base: np.ndarray,
    target: np.ndarray,
    has_gaps: bool,
    weights: np.ndarray,
    arguments: np.ndarray,
    scales: np.ndarray,
    result: np.ndarray,
) -> None:
    """`result` is int64 `(2, sums)`: the bits of the largest weighted terms, then the sums."""
    scratch = np.empty((2, TILE))
    for k in range(len(scales)):
        own = np.int64(0), np.int64(0)
        for first in range(task.start, task.stop, TILE):
            n = min(TILE, task.stop - first)
            terms, spare, tile, y = scratch[0, :n], scratch[1, :n], scores[k, first:], target[k, first:]
            if term <= Term.PINBALL_LOSS.value:
                _error_terms(term, arguments[k], tile, y, terms)
            elif term <= Term.LOGISTIC_LOSS.value:
                _label_terms(term, base[k], tile, y, terms)
            elif term == Term.LOGISTIC_HIT.value:
                _label_hits(scores, base, target, first, spare, terms)
            else:
                _softmax_terms(term, scores, base, first, spare, y, terms)
            if has_gaps and term < Term.LOGISTIC_HIT.value:
                _forget_unknown(y, terms)
            own = _tally(terms, weights[first:], scales[k], own)
        atomic_max(result[0], k, own[0])
        atomic_add(result[1], k, own[1])


@Parallel
def sum_over_predictions(
    task: Task,
    term: int,
    predictions: np.ndarray,
    target: np.ndarray,
    has_gaps: bool,
    weights: np.ndarray,
    arguments: np.ndarray,
    scales: np.ndarray,
    result: np.ndarray,
) -> None:
    """Like `sum_over_scores`, for float64 arrays `(sums or 1, rows)`."""
    scratch = np.empty(TILE)
    for k in range(len(scales)):
        own = np.int64(0), np.int64(0)
        for first in range(task.start, task.stop, TILE):
            terms, y = scratch[: min(TILE, task.stop - first)], target[k % len(target), first:]
            _prediction_terms(term, arguments[k], predictions[k % len(predictions), first:], y, terms)
            if has_gaps:
                _forget_unknown(y, terms)
            own = _tally(terms, weights[first:], scales[k], own)
        atomic_max(result[0], k, own[0])
        atomic_add(result[1], k, own[1])
