"""From scores to integer pairs. Each kernel works on the rows from `start` to `stop`.

`weights` is empty where all are 1. With `repeats`, weights multiply after rounding, else before.
"""

import numpy as np

from tallyboost.backends.cpu.jit import (
    flattened,
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
    helper,
    inline,
    kernel,
)
from tallyboost.backends.cpu.portable import exp, larger, logistic
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.fixed_point import MAGNITUDE_BITS, MAX_BITS, MEAN_BITS
from tallyboost.losses import Link

TILE = 512
_MANTISSA = (1 << 52) - 1
_MAGNITUDE = 0x7FFFFFFF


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


@helper
def _store(
    g: np.ndarray, h: np.ndarray, weights: np.ndarray, repeats: bool, out: np.ndarray, largest: np.ndarray
) -> None:
    if len(weights):
        for i in range(len(g)):
            factor = np.float64(weights[i] > 0) if repeats else np.float64(weights[i])
            g[i] *= factor
            h[i] *= factor
    # Magnitudes are ordered like their bits, and NaN is above all.
    largest_g, largest_h = np.int32(largest[GRADIENT]), np.int32(largest[HESSIAN])
    flat = flattened(out)
    for i in range(len(g)):
        g_bits, h_bits = float32_bits(g[i]), float32_bits(h[i])
        flat[2 * i + HESSIAN], flat[2 * i + GRADIENT] = h_bits, g_bits
        largest_g = max(largest_g, np.int32(g_bits & _MAGNITUDE))
        largest_h = max(largest_h, np.int32(h_bits & _MAGNITUDE))
    largest[GRADIENT], largest[HESSIAN] = largest_g, largest_h


@kernel
def compute_gradients(
    link: int,
    scores: np.ndarray,
    base: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    repeats: bool,
    start: int,
    stop: int,
    pairs: np.ndarray,
    largest: np.ndarray,
) -> None:
    scratch = np.empty((4, TILE))
    for first in range(start, stop, TILE):
        n = min(TILE, stop - first)
        g, h, tops, totals = scratch[0, :n], scratch[1, :n], scratch[2, :n], scratch[3, :n]
        y = target[first:]
        if link == Link.SOFTMAX.value:
            softmax_tile(scores, base, first, tops, totals)
        for k in range(len(base)):
            tile, offset = scores[k, first:], base[k]
            if link == Link.IDENTITY.value:
                for i in range(n):
                    g[i], h[i] = np.float64(tile[i]) - y[i], 1.0
            elif link == Link.LOGISTIC.value:
                for i in range(n):
                    no, yes = logistic(offset + tile[i])
                    g[i], h[i] = yes - y[i], yes * no
            else:
                for i in range(n):
                    p = exp((offset + tile[i]) - tops[i]) / totals[i]
                    g[i], h[i] = p - (1.0 if y[i] == k else 0.0), p * (1.0 - p)
            _store(g, h, weights[first:], repeats, pairs[k, first:], largest[k])


@inline
def _power_of_two_above(x: float) -> float:
    return float64_from_bits((float64_bits(x) + _MANTISSA) & ~_MANTISSA) if x > 0 else 1.0


@inline
def _magnitude_scale(largest_bits: int) -> float:
    return (1 << MAGNITUDE_BITS) / _power_of_two_above(np.float64(float32_from_bits(largest_bits)))


@inline
def _magnitude(bits: int, scale: float) -> np.int32:
    return np.int32(np.float64(float32_from_bits(bits & _MAGNITUDE)) * scale)


@kernel
def sum_magnitudes(
    pairs: np.ndarray, repeats: np.ndarray, start: int, stop: int, largest: np.ndarray, sums: np.ndarray
) -> None:
    counts = repeats[start:stop]
    for k in range(len(largest)):
        flat = flattened(pairs[k, start:stop])
        scale_h, scale_g = _magnitude_scale(largest[k, HESSIAN]), _magnitude_scale(largest[k, GRADIENT])
        sum_h = sum_g = 0
        for i in range(stop - start):
            count = np.int32(counts[i]) if len(counts) else np.int32(1)
            sum_h += _magnitude(flat[2 * i + HESSIAN], scale_h) * count
            sum_g += _magnitude(flat[2 * i + GRADIENT], scale_g) * count
        sums[k, HESSIAN] += sum_h
        sums[k, GRADIENT] += sum_g


@kernel
def choose_steps(
    magnitudes: np.ndarray, total_repeats: float, most_repeats: float, steps: np.ndarray
) -> None:
    for k in range(len(steps)):
        for lane in range(2):
            bits = magnitudes[0, k, lane]
            largest = np.float64(float32_from_bits(bits))
            mean = magnitudes[1, k, lane] / _magnitude_scale(bits) / total_repeats
            least = larger(mean / (1 << MEAN_BITS), largest * most_repeats / (1 << MAX_BITS))
            steps[k, lane] = _power_of_two_above(least) if largest < np.inf else np.inf


@kernel
def quantize(
    pairs: np.ndarray, weights: np.ndarray, repeats: bool, start: int, stop: int, steps: np.ndarray
) -> None:
    counts = weights[start:stop]
    for k in range(len(steps)):
        flat = flattened(pairs[k, start:stop])
        scale_h, scale_g = 1.0 / steps[k, HESSIAN], 1.0 / steps[k, GRADIENT]
        for i in range(stop - start):
            # A Hessian of at least 1 makes a positive sum mean that a bin has rows.
            h = np.rint(larger(float32_from_bits(flat[2 * i + HESSIAN]) * scale_h, 1.0))
            g = np.rint(float32_from_bits(flat[2 * i + GRADIENT]) * scale_g)
            count = np.float64(counts[i]) if repeats and len(counts) else 1.0
            flat[2 * i + HESSIAN], flat[2 * i + GRADIENT] = np.int32(h * count), np.int32(g * count)
