"""Sums over each leaf's rows, for leaf values that histograms cannot give."""

import numpy as np

from tallyboost.backends.cpu.jit import add_pair, flattened, float32_bits, float64_bits, kernel
from tallyboost.backends.cpu.losses import TILE, Source, derivatives, weigh
from tallyboost.backends.cpu.portable import nearest_integer
from tallyboost.backends.layout import GRADIENT, HESSIAN


@kernel
def sum_by_leaf(
    source: Source,
    weights: np.ndarray,
    repeats: bool,
    outputs: np.ndarray,
    leaves: np.ndarray,
    scales: np.ndarray,
    squared: bool,
    start: int,
    stop: int,
    largest: np.ndarray,
    sums: np.ndarray,
) -> None:
    scratch, rounded = np.empty((2, TILE)), np.empty((TILE, 2), np.int64)
    flat = flattened(rounded)
    for j in range(len(outputs)):
        scale_h, scale_g, own_sums = scales[j, HESSIAN], scales[j, GRADIENT], sums[j]
        largest_h = largest_g = 0
        for first in range(start, stop, TILE):
            n, factors, nodes = min(TILE, stop - first), weights[first:], leaves[first:]
            g, h = scratch[0, :n], scratch[1, :n]
            derivatives(source, np.int64(outputs[j]), first, g, h)
            for i in range(n if squared else 0):
                g[i] *= g[i]
            weigh(g, h, factors, repeats)
            for i in range(n):
                largest_h = max(largest_h, float64_bits(abs(h[i])))
                largest_g = max(largest_g, float64_bits(abs(g[i])))
                flat[2 * i + HESSIAN] = nearest_integer(h[i] * scale_h)
                flat[2 * i + GRADIENT] = nearest_integer(g[i] * scale_g)
            for i in range(n if repeats and len(factors) else 0):
                flat[2 * i + HESSIAN] *= np.int64(factors[i])
                flat[2 * i + GRADIENT] *= np.int64(factors[i])
            for i in range(n):
                add_pair(own_sums, nodes[i], rounded, i)
        largest[j, HESSIAN], largest[j, GRADIENT] = largest_h, largest_g


@kernel
def count_residuals(
    scores: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    weight_scale: float,
    outputs: np.ndarray,
    leaves: np.ndarray,
    prefixes: np.ndarray,
    shift: int,
    bits: int,
    start: int,
    stop: int,
    counts: np.ndarray,
) -> None:
    nodes, factors = leaves[start:stop], weights[start:stop]
    for j in range(len(outputs)):
        score, y, own_counts = scores[outputs[j], start:], target[outputs[j], start:], flattened(counts[j])
        for i in range(len(nodes)):
            residual, node = y[i] - score[i], np.uint32(nodes[i])
            signed = float32_bits(residual)
            key = ((1 << 31) + (-(signed & 0x7FFFFFFF) if signed < 0 else signed)) >> shift
            if key >> bits == prefixes[j, node] and residual == residual:
                weight = np.int64(np.ceil(factors[i] * weight_scale)) if len(factors) else 1
                own_counts[np.uint64((node << bits) + (key & ((1 << bits) - 1)))] += weight
