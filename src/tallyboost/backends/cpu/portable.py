"""`exp` and `log` with the same bits as the GPU's. Branch-free, so that loops over them vectorise."""

import numpy as np

from tallyboost import portable
from tallyboost.backends.cpu.jit import float64_bits, float64_from_bits, helper, inline
from tallyboost.fixed_point import ROUNDER


@inline
def larger(a: float, b: float) -> float:
    return a if a > b else b


@inline
def smaller(a: float, b: float) -> float:
    return a if a < b else b


@inline
def nearest_integer(x: float) -> int:
    return float64_bits(x + ROUNDER) - float64_bits(ROUNDER)


@inline
def _polynomial(series: tuple[float, ...], x: float) -> float:
    """Two terms at a time, which halves the chain of dependent operations."""
    square, total = x * x, series[0] * x + series[1]
    for term in range(2, len(series), 2):
        total = total * square + (series[term] * x + series[term + 1])
    return total


@inline
def exp(x: float) -> float:
    x = smaller(larger(x, -portable.LARGEST_EXPONENT), portable.LARGEST_EXPONENT)
    shifted = x * portable.LOG2_E + ROUNDER
    exponent = shifted - ROUNDER
    remainder = (x - exponent * portable.LN2_HIGH) - exponent * portable.LN2_LOW
    mantissa = _polynomial(portable.EXP_SERIES, remainder)
    return float64_from_bits(float64_bits(mantissa) + (float64_bits(shifted) << 52))


@inline
def log(x: float) -> float:
    """For x that is positive, finite and not subnormal."""
    whole = (float64_bits(x) - portable.SQRT_HALF_BITS) >> 52
    mantissa = float64_from_bits(float64_bits(x) - (whole << 52))
    exponent = float64_from_bits(float64_bits(ROUNDER) + whole) - ROUNDER
    s = (mantissa - 1.0) / (mantissa + 1.0)
    small_part = s * _polynomial(portable.ATANH_SERIES, s * s) + exponent * portable.LN2_LOW
    return small_part + exponent * portable.LN2_HIGH


@inline
def logistic(x: float) -> tuple[float, float]:
    """Return the probabilities of class 0 and class 1, each to full precision."""
    odds = exp(-abs(x))
    likely = 1.0 / (1.0 + odds)
    unlikely = odds * likely
    return (unlikely if x >= 0 else likely), (likely if x >= 0 else unlikely)


@helper
def softmax_tile(
    scores: np.ndarray, base: np.ndarray, start: int, tops: np.ndarray, totals: np.ndarray
) -> None:
    """Find each row's largest raw score, and its sum of exp(raw - largest)."""
    tops[:] = -np.inf
    totals[:] = 0.0
    for k in range(len(base)):
        tile, offset = scores[k, start:], base[k]
        for i in range(len(tops)):
            tops[i] = larger(offset + tile[i], tops[i])
    for k in range(len(base)):
        tile, offset = scores[k, start:], base[k]
        for i in range(len(tops)):
            totals[i] += exp((offset + tile[i]) - tops[i])
