"""Sums over each leaf's rows, for leaf values that histograms cannot give."""

import numpy as np

from tallyboost.backends.cpu.kernels.losses import TILE, Source, derivatives, weigh
from tallyboost.backends.cpu.runtime.formulas import nearest_integer
from tallyboost.backends.cpu.runtime.intrinsics import flattened, float32_bits, float64_bits
from tallyboost.backends.cpu.runtime.jit import helper
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN


@helper
def _add(
    values: np.ndarray,
    scale: float,
    counts: np.ndarray,
    leaves: np.ndarray,
    rounded: np.ndarray,
    totals: np.ndarray,
) -> int:
    """Add a tile's values to their leaves' totals, and return the bits of the largest magnitude."""
    largest = 0
    for i in range(len(values)):
        largest = max(largest, float64_bits(abs(values[i])))
        rounded[i] = nearest_integer(values[i] * scale)
    for i in range(len(values) if len(counts) else 0):
        rounded[i] *= np.int64(counts[i])
    for i in range(len(values)):
        totals[np.uint32(leaves[i])] += rounded[i]
    return largest


@Parallel
def sum_by_leaf(
    task: Task,
    source: Source,
    weights: np.ndarray,
    repeats: bool,
    has_constant_hessian: bool,
    outputs: np.ndarray,
    leaves: np.ndarray,
    scales: np.ndarray,
    squared: bool,
    largest: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A unit is one of `outputs` in one stretch of rows, and the results are `(stretches, outputs, ...)`."""
    scratch, rounded = np.empty((2, TILE)), np.empty(TILE, np.int64)
    totals = np.empty((2, sums.shape[2]), np.int64)
    for unit in range(task.start, task.stop):
        stretch, j = divmod(unit, len(outputs))
        start, stop = stretch * len(leaves) // len(sums), (stretch + 1) * len(leaves) // len(sums)
        tops, out = largest[stretch], sums[stretch, j]
        # A constant Hessian has the same sums for every output.
        known = (
            j > 0
            and unit > task.start
            and has_constant_hessian
            and scales[j, HESSIAN] == scales[j - 1, HESSIAN]
        )
        totals[GRADIENT] = 0
        if known:
            tops[j, HESSIAN] = tops[j - 1, HESSIAN]
        else:
            totals[HESSIAN] = 0
        for first in range(start, stop, TILE):
            n, factors = min(TILE, stop - first), weights[first:]
            g, h = scratch[GRADIENT, :n], scratch[HESSIAN, :n]
            derivatives(source, np.int64(outputs[j]), first, g, h)
            for i in range(n if squared else 0):
                g[i] *= g[i]
            weigh(g, h, factors, repeats)
            counts = factors if repeats else factors[:0]
            for half in range(GRADIENT if known else HESSIAN, 2):
                top = _add(scratch[half, :n], scales[j, half], counts, leaves[first:], rounded, totals[half])
                tops[j, half] = max(tops[j, half], top)
        for node in range(totals.shape[1]):
            out[node, HESSIAN], out[node, GRADIENT] = totals[HESSIAN, node], totals[GRADIENT, node]


@Parallel
def count_residuals(
    task: Task,
    scores: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    weight_scale: float,
    outputs: np.ndarray,
    leaves: np.ndarray,
    prefixes: np.ndarray,
    shift: int,
    bits: int,
    counts: np.ndarray,
) -> None:
    """The units, and the first two axes of `counts`, are those of `sum_by_leaf`."""
    for unit in range(task.start, task.stop):
        stretch, j = divmod(unit, len(outputs))
        start, stop = stretch * len(leaves) // len(counts), (stretch + 1) * len(leaves) // len(counts)
        nodes, factors, own_counts = leaves[start:stop], weights[start:stop], flattened(counts[stretch, j])
        score, y = scores[outputs[j], start:], target[outputs[j], start:]
        for i in range(len(nodes)):
            residual, node = y[i] - score[i], np.uint32(nodes[i])
            signed = float32_bits(residual)
            key = ((1 << 31) + (-(signed & 0x7FFFFFFF) if signed < 0 else signed)) >> shift
            if key >> bits == prefixes[j, node] and residual == residual:
                weight = np.int64(np.ceil(factors[i] * weight_scale)) if len(factors) else 1
                own_counts[np.uint64((node << bits) + (key & ((1 << bits) - 1)))] += weight
