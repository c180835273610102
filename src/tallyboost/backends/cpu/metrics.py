"""Summing a metric's terms in fixed point."""

import numpy as np

from tallyboost.backends.cpu.jit import float64_bits, float64_from_bits, helper, kernel
from tallyboost.backends.cpu.losses import TILE
from tallyboost.backends.cpu.portable import exp, larger, log, nearest_integer, smaller, softmax_tile
from tallyboost.metrics import Term
from tallyboost.portable import LARGEST_LOG_LOSS


@helper
def _terms(
    term: int,
    scores: np.ndarray,
    base: np.ndarray,
    y: np.ndarray,
    first: int,
    tops: np.ndarray,
    out: np.ndarray,
) -> None:
    tile, offset = scores[0, first:], base[0]
    if term in (Term.SQUARED_ERROR.value, Term.ABSOLUTE_ERROR.value):
        for i in range(len(out)):
            error = abs(np.float64(tile[i]) - y[i])
            out[i] = error * error if term == Term.SQUARED_ERROR.value else error
    elif term == Term.LOGISTIC_LOSS.value:
        for i in range(len(out)):
            raw = offset + tile[i]
            out[i] = smaller((larger(raw, 0.0) - raw * y[i]) + log(1.0 + exp(-abs(raw))), LARGEST_LOG_LOSS)
    elif term == Term.LOGISTIC_HIT.value:
        for i in range(len(out)):
            out[i] = (offset + tile[i] > 0) == (y[i] > 0)
    elif term == Term.SOFTMAX_LOSS.value:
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


@kernel
def sum_terms(
    term: int,
    scores: np.ndarray,
    base: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    scale: float,
    start: int,
    stop: int,
) -> tuple[float, int]:
    scratch = np.empty((2, TILE))
    largest_bits = total = 0
    for first in range(start, stop, TILE):
        n = min(TILE, stop - first)
        terms, factors = scratch[0, :n], weights[first:]
        _terms(term, scores, base, target[first:], first, scratch[1, :n], terms)
        for i in range(n):
            weighted = terms[i] * factors[i] if len(factors) else terms[i]
            largest_bits = max(largest_bits, float64_bits(abs(weighted)))
            total += nearest_integer(weighted * scale)
    return float64_from_bits(largest_bits), total
