"""Summing a metric's terms in fixed point, a tile of rows at a time. `metrics.cu` is the twin."""

import numpy as np

from tallyboost.backends.cpu.jit import float64_bits, helper, inline, kernel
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
def _cell_terms(term: int, argument: float, values: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    if term <= Term.ABSOLUTE_ERROR.value:
        for i in range(len(out)):
            error = abs(values[i] - y[i])
            out[i] = error * error if term == Term.SQUARED_ERROR.value else error
    elif term == Term.HUBER_LOSS.value:
        for i in range(len(out)):
            error = abs(values[i] - y[i])
            out[i] = smaller(error, argument) * (error - 0.5 * smaller(error, argument))
    elif term == Term.PINBALL_LOSS.value:
        for i in range(len(out)):
            out[i] = abs(values[i] - y[i]) * (argument if y[i] > values[i] else 1.0 - argument)
    elif term == Term.RELATIVE_ERROR.value:
        for i in range(len(out)):
            out[i] = abs(values[i] - y[i]) / larger(abs(y[i]), _SMALLEST_DIVISOR)
    elif term == Term.SQUARED_LOG_ERROR.value:
        for i in range(len(out)):
            error = _log1p(values[i]) - _log1p(y[i])
            out[i] = np.inf if values[i] <= -1 else error * error
    elif term == Term.DEVIANCE.value:
        _deviances(argument, values, y, out)
    elif term <= Term.CLASS_FOUND.value:
        for i in range(len(out)):
            out[i] = (values[i] == argument) & ((term == Term.CLASS_PREDICTED.value) | (y[i] == argument))
    elif term <= Term.LABEL_FOUND.value:
        for i in range(len(out)):
            out[i] = (values[i] > 0) & ((term == Term.LABEL_PREDICTED.value) | (y[i] > 0))
    else:
        for i in range(len(out)):
            raw = values[i]
            out[i] = smaller((larger(raw, 0.0) - raw * y[i]) + log(1.0 + exp(-abs(raw))), LARGEST_LOG_LOSS)


@helper
def _label_hits(
    scores: np.ndarray, base: np.ndarray, target: np.ndarray, first: int, y: np.ndarray, out: np.ndarray
) -> None:
    """A row is a hit if all its known labels are right. `y` stays NaN only where none is known."""
    out[:] = 1.0
    for k in range(len(base)):
        tile, labels, offset = scores[k, first:], target[k, first:], base[k]
        for i in range(len(out)):
            known = labels[i] == labels[i]
            out[i] = 0.0 if known & ((offset + tile[i] > 0) != (labels[i] > 0)) else out[i]
            y[i] = 0.0 if known else y[i]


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
def _load(
    own_values: np.ndarray, own_y: np.ndarray, offset: float, values: np.ndarray, y: np.ndarray
) -> None:
    for i in range(len(y)):
        values[i], y[i] = offset + own_values[i], own_y[i]


@helper
def _tally(terms: np.ndarray, y: np.ndarray, weights: np.ndarray, scale: float) -> tuple[int, int]:
    """Cells that are unknown or have no weight add nothing, even if their term is not finite."""
    for i in range(len(terms) if len(weights) else 0):
        terms[i] = terms[i] * weights[i] if weights[i] > 0 else 0.0
    largest_bits = total = 0
    for i in range(len(terms)):
        counted = terms[i] if y[i] == y[i] else 0.0
        largest_bits = max(largest_bits, float64_bits(abs(counted)))
        total += nearest_integer(counted * scale)
    return largest_bits, total


@kernel
def sum_terms(
    term: int,
    scores: np.ndarray,
    base: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    given_values: np.ndarray,
    given_y: np.ndarray,
    arguments: np.ndarray,
    scales: np.ndarray,
    start: int,
    stop: int,
    result: np.ndarray,
) -> None:
    """`weights` and the given arrays may be empty. `result` is int64 `(2, sums)`, and starts at zero."""
    scratch = np.empty((3, TILE))
    for k in range(len(scales)):
        offset = base[k] if term >= Term.LABEL_PREDICTED.value else 0.0
        for first in range(start, stop, TILE):
            n = min(TILE, stop - first)
            values, y, terms = scratch[0, :n], scratch[1, :n], scratch[2, :n]
            if len(given_y):
                _load(
                    given_values[k % len(given_values), first:],
                    given_y[k % len(given_y), first:],
                    0.0,
                    values,
                    y,
                )
            else:
                _load(scores[k, first:], target[k, first:], offset, values, y)
            if term < Term.LOGISTIC_HIT.value:
                _cell_terms(term, arguments[k], values, y, terms)
            elif term == Term.LOGISTIC_HIT.value:
                _label_hits(scores, base, target, first, y, terms)
            else:
                _softmax_terms(term, scores, base, first, values, y, terms)
            largest_bits, total = _tally(terms, y, weights[first:], scales[k])
            result[0, k] = max(result[0, k], largest_bits)
            result[1, k] += total
