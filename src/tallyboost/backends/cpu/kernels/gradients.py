"""The kernels that turn scores into quantised gradient pairs. A task's units are rows.

`weights` is empty where all are 1. With `repeats`, weights multiply after rounding, else before.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.losses import TILE, Source, derivatives, weigh
from tallyboost.backends.cpu.kernels.row_sampling import draw_factors, find_sizes
from tallyboost.backends.cpu.kernels.sampling import part_of
from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import (
    atomic_add,
    atomic_max,
    flattened,
    float32_bits,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
)
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN, MIN_CHANCE, SMALLEST_STEP
from tallyboost.exact.fixed_point import MAGNITUDE_BITS, MAX_BITS, MEAN_BITS

_MANTISSA = (1 << 52) - 1
_MAGNITUDE = 0x7FFFFFFF


@helper
def _store(g: np.ndarray, h: np.ndarray, out: np.ndarray, largest: np.ndarray) -> None:
    # Magnitudes are ordered like their bits, and NaN is above all.
    largest_g, largest_h = np.int32(largest[GRADIENT]), np.int32(largest[HESSIAN])
    flat = flattened(out)
    for i in range(len(g)):
        g_bits, h_bits = float32_bits(g[i]), float32_bits(h[i])
        flat[2 * i + HESSIAN], flat[2 * i + GRADIENT] = h_bits, g_bits
        largest_g = max(largest_g, np.int32(g_bits & _MAGNITUDE))
        largest_h = max(largest_h, np.int32(h_bits & _MAGNITUDE))
    largest[GRADIENT], largest[HESSIAN] = largest_g, largest_h


@helper
def _note_largest(own: np.ndarray, largest: np.ndarray) -> None:
    for i in range(own.size):
        atomic_max(flattened(largest), i, flattened(own)[i])


@Parallel
def project_gradients(
    task: Task,
    source: Source,
    weights: np.ndarray,
    repeats: bool,
    sketch_outputs: np.ndarray,
    coefficients: np.ndarray,
    pairs: np.ndarray,
    largest: np.ndarray,
) -> None:
    scratch, own_largest = np.empty((4, TILE)), np.zeros(largest.shape, np.int64)
    for first in range(task.start, task.stop, TILE):
        n = min(TILE, task.stop - first)
        g, h, mixed_g, mixed_h = scratch[0, :n], scratch[1, :n], scratch[2, :n], scratch[3, :n]
        for c in range(len(sketch_outputs)):
            sketch_output = sketch_outputs[c]
            mixed_g[:], mixed_h[:] = 0.0, sketch_output.fixed_hessian
            for j in range(sketch_output.first, sketch_output.last):
                derivatives(source, np.int64(coefficients[j].output), first, g, h)
                g_factor, h_factor = coefficients[j].gradient_factor, coefficients[j].hessian_factor
                for i in range(n):
                    mixed_g[i] += g_factor * g[i]
                    mixed_h[i] += h_factor * h[i]
            weigh(mixed_g, mixed_h, weights[first:], repeats)
            _store(mixed_g, mixed_h, pairs[c, first:], own_largest[c])
    _note_largest(own_largest, largest)


@inline
def _power_of_two_above(x: float) -> float:
    return float64_from_bits((float64_bits(x) + _MANTISSA) & ~_MANTISSA) if x > 0 else 1.0


@inline
def _magnitude_scale(largest_bits: int) -> float:
    return (1 << MAGNITUDE_BITS) / _power_of_two_above(np.float64(float32_from_bits(largest_bits)))


@inline
def _magnitude(bits: int, scale: float) -> np.int32:
    return np.int32(np.float64(float32_from_bits(bits & _MAGNITUDE)) * scale)


@inline
def _total_magnitude(magnitudes: np.ndarray, k: int, half: int) -> float:
    return magnitudes[1, k, half] / _magnitude_scale(magnitudes[0, k, half])


@Parallel
def sum_magnitudes(
    task: Task, pairs: np.ndarray, repeats: np.ndarray, largest: np.ndarray, sums: np.ndarray
) -> None:
    counts = repeats[task.start : task.stop]
    for k in range(len(largest)):
        flat = flattened(pairs[k, task.start : task.stop])
        scale_h, scale_g = _magnitude_scale(largest[k, HESSIAN]), _magnitude_scale(largest[k, GRADIENT])
        sum_h = sum_g = 0
        for i in range(task.stop - task.start):
            count = np.int32(counts[i]) if len(counts) else np.int32(1)
            sum_h += _magnitude(flat[2 * i + HESSIAN], scale_h) * count
            sum_g += _magnitude(flat[2 * i + GRADIENT], scale_g) * count
        atomic_add(sums[k], HESSIAN, sum_h)
        atomic_add(sums[k], GRADIENT, sum_g)


@kernel
def choose_steps(
    magnitudes: np.ndarray, samples: np.ndarray, total_repeats: float, max_repeats: float, steps: np.ndarray
) -> None:
    sample = samples[0]
    share, least_chance = (sample.share, MIN_CHANCE * sample.share) if sample.slope else (1.0, 1.0)
    for k in range(len(steps)):
        for half in range(2):
            largest = np.float64(float32_from_bits(magnitudes[0, k, half])) / least_chance
            mean = _total_magnitude(magnitudes, k, half) / total_repeats / share
            least = larger(mean / (1 << MEAN_BITS), largest * max_repeats / (1 << MAX_BITS))
            steps[k, half] = _power_of_two_above(larger(least, SMALLEST_STEP)) if largest < np.inf else np.inf
            magnitudes[0, k, half] = magnitudes[1, k, half] = 0  # for the next tree


@Parallel
def quantize(
    task: Task,
    parts: np.ndarray,
    samples: np.ndarray,
    sketch_outputs: np.ndarray,
    pairs: np.ndarray,
    repeats: np.ndarray,
    steps: np.ndarray,
) -> None:
    scratch, first = np.empty(TILE), task.start
    for i in range(TILE):
        scratch[i] = 1.0
    while first < task.stop:
        part_end, number = part_of(parts, first)
        factors, counts = scratch[: min(task.stop, part_end) - first], repeats[first:]
        if samples[0].slope:
            find_sizes(sketch_outputs, pairs, repeats, first, factors)
            draw_factors(samples[0], number, factors)
        for k in range(len(steps)):
            flat = flattened(pairs[k, first:])
            scale_h, scale_g = 1.0 / steps[k, HESSIAN], 1.0 / steps[k, GRADIENT]
            if scale_h == 0 or scale_g == 0:  # an overflow, which the grower reports: NaN fits no histogram
                flat[: 2 * len(factors)] = 1
                continue
            for i in range(len(factors)):
                # A Hessian of at least 1 makes a positive sum mean that a bin has rows.
                h = float32_from_bits(flat[2 * i + HESSIAN]) * scale_h * factors[i]
                h = np.rint(larger(h, smaller(factors[i], 1.0)))
                g = np.rint(float32_from_bits(flat[2 * i + GRADIENT]) * scale_g * factors[i])
                count = np.float64(counts[i]) if len(counts) else 1.0
                flat[2 * i + HESSIAN], flat[2 * i + GRADIENT] = np.int32(h * count), np.int32(g * count)
        first += len(factors)


@kernel
def sample_within(
    key: np.uint64,
    noise: float,
    least_share: float,
    most_share: float,
    n_rows: int,
    sketch_outputs: np.ndarray,
    magnitudes: np.ndarray,
    samples: np.ndarray,
) -> None:
    """A share p adds `spread * (1 / p - 1)` to a gain, if the chances are in proportion to the sizes."""
    spread = mean_size = 0.0
    for k in range(len(sketch_outputs)):
        size = np.sqrt(sketch_outputs[k].gain_weight) * _total_magnitude(magnitudes, k, np.int64(GRADIENT))
        hessian = _total_magnitude(magnitudes, k, np.int64(HESSIAN))
        mean_size += size / n_rows
        spread += size / n_rows * size / hessian if size else 0.0
    sample = samples[0]
    sample.key, sample.share = key, larger(least_share, spread / (spread + noise))
    sample.slope = sample.share / mean_size if sample.share <= most_share and spread > 0 else 0.0
