"""Gradient-based sampling: the rows' sizes and chances, and the slope between them that keeps a given share.

`repeats` is empty unless weights are repeats, which the pairs do not include yet.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.losses import TILE
from tallyboost.backends.cpu.kernels.sampling import draw
from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import (
    flattened,
    float32_from_bits,
    float64_bits,
    float64_from_bits,
)
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import (
    CHANCE_BITS,
    GRADIENT,
    MIN_CHANCE,
    N_SIZES,
    ROW_KEY,
    SIZE_SHIFT,
    SLOPE_BITS,
    SMALLEST_STEP,
)


@helper
def find_sizes(
    sketch_outputs: np.ndarray, pairs: np.ndarray, repeats: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Sum the magnitudes of each row's gradients, for the rows from `first` on."""
    counts = repeats[first:]
    for k in range(len(sketch_outputs)):
        flat, factor = flattened(pairs[k, first:]), np.sqrt(sketch_outputs[k].gain_weight)
        for i in range(len(out)):
            out[i] = (out[i] if k else 0.0) + factor * abs(float32_from_bits(flat[2 * i + GRADIENT]))
    for i in range(len(out) if len(counts) else 0):
        out[i] *= counts[i]


@inline
def _leading_bits(size: float) -> int:
    return float64_bits(size) >> SIZE_SHIFT & N_SIZES - 1


@inline
def _chance(slope: float, share: float, leading_bits: int) -> float:
    size = larger(float64_from_bits((2 * leading_bits + 1) << SIZE_SHIFT - 1), SMALLEST_STEP)
    return smaller(larger(slope * size, MIN_CHANCE * share), 1.0)


@helper
def draw_factors(sample: np.record, first_number: np.uint64, sizes: np.ndarray) -> None:
    """Replace each size with 1 over its chance if the row is drawn, and else with 0."""
    key, slope, share = draw(sample.key, np.uint64(ROW_KEY)), sample.slope, sample.share
    for i in range(len(sizes)):
        uniform = np.int32(draw(key, first_number + np.uint64(i)) >> np.uint64(33)) * 2.0**-31
        chance = _chance(slope, share, _leading_bits(sizes[i]))
        sizes[i] = (uniform < chance) / chance


@Parallel
def count_sizes(
    task: Task,
    sketch_outputs: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    repeats: np.ndarray,
    counts: np.ndarray,
) -> None:
    scratch = np.empty(TILE)
    for first in range(task.start, task.stop, TILE):
        sizes, own = scratch[: task.stop - first], weights[first:]
        find_sizes(sketch_outputs, pairs, repeats, first, sizes)
        for i in range(len(sizes)):
            counts[task.thread, _leading_bits(sizes[i])] += len(own) == 0 or own[i] > 0


@kernel
def sample_share(key: np.uint64, counts: np.ndarray, share: float, samples: np.ndarray) -> None:
    """Find the slope's bits from the top down. The rows kept are summed as integers, in any order."""
    bits, wanted = 0, np.int64(share * (1 << CHANCE_BITS))
    for bit in range(62, 62 - SLOPE_BITS, -1):
        slope, excess = float64_from_bits(bits | 1 << bit), 0
        for size in range(N_SIZES):
            if counts[size]:
                excess += counts[size] * (np.int64(_chance(slope, share, size) * (1 << CHANCE_BITS)) - wanted)
        bits |= (excess <= 0 and slope < np.inf) << bit
    sample = samples[0]
    sample.slope, sample.share, sample.key = float64_from_bits(bits), share, key
