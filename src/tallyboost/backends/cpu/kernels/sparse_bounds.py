"""Upper bounds on a sparse feature's gain, from its occupied cells. Like `gain_bounds`, they change no split.

One side of any split lacks the default bin, and so is a subset of those cells.
"""

from typing import TypeAlias

import numpy as np

from tallyboost.backends.cpu.kernels.gain_bounds import SLACK, needed_score
from tallyboost.backends.cpu.runtime.formulas import larger
from tallyboost.backends.cpu.runtime.intrinsics import flattened
from tallyboost.backends.cpu.runtime.jit import inline
from tallyboost.backends.layout import GRADIENT, HESSIAN

Sums: TypeAlias = tuple[int, int, int]
"""Those of some cells' Hessians, gradients and sizes of gradients."""
Goal: TypeAlias = tuple[float, float, float, float]
"""The score that a split needs, the L2 penalty, and the node's Hessian and gradient."""


@inline
def _reaches(h: float, g: float, goal: Goal) -> bool:
    """Say whether a split of which one side has these sums might score enough, as `gain_bounds` does."""
    needed, reg_lambda, total_h, total_g = goal
    own, other = h + reg_lambda, total_h - h + reg_lambda
    return g * g * other + (total_g - g) * (total_g - g) * own >= needed * own * other


@inline
def any_subset_reaches(sums: Sums, least: float, step: np.ndarray, goal: Goal) -> bool:
    """Try the corners that the sums allow, as scores are convex."""
    h, g, size = sums[0] * step[HESSIAN], sums[1] * step[GRADIENT], sums[2] * step[GRADIENT]
    low, high = (g - size) / 2, (g + size) / 2
    return (
        _reaches(least, low, goal)
        | _reaches(least, high, goal)
        | _reaches(h, low, goal)
        | _reaches(h, high, goal)
    )


@inline
def any_threshold_reaches(
    found: np.ndarray,
    default: int,
    cells: np.ndarray,
    sums: Sums,
    least: float,
    step: np.ndarray,
    goal: Goal,
) -> bool:
    """Try each threshold by the side that lacks the default bin. No value may be missing."""
    (rest_h, rest_g, _), h, g, n_above = sums, 0, 0, 0
    for b in found:
        own_h, own_g = cells[np.uint64(2 * b + HESSIAN)], cells[np.uint64(2 * b + GRADIENT)]
        h, g = (h + own_h, g + own_g) if b < default else (rest_h, rest_g)
        rest_h, rest_g = rest_h - own_h, rest_g - own_g
        n_above += _reaches(h * step[HESSIAN], g * step[GRADIENT], goal) & (h * step[HESSIAN] >= least)
    return n_above > 0


@inline
def outputs_may_beat(
    gain: float,
    found: np.ndarray,
    first: int,
    slot: np.ndarray,
    totals: np.ndarray,
    settings: np.record,
    steps: np.ndarray,
    outputs: np.ndarray,
) -> bool:
    """Add up each sketch output's weight, and its gain at the best of those corners."""
    weight = most = 0.0
    for k in range(settings.n_sketch_outputs):
        cells, step, sum_h, sum_g, size = flattened(slot[k])[2 * first :], steps[k], 0, 0, 0
        for b in found:
            own_g = cells[np.uint64(2 * b + GRADIENT)]
            sum_h, sum_g, size = sum_h + cells[np.uint64(2 * b + HESSIAN)], sum_g + own_g, size + abs(own_g)
        (needed, reg_lambda, total_h, total_g), best = goal_of(0.0, settings, totals[k], step), 0.0
        for corner in range(4):
            h, g = (
                (corner & 1) * sum_h * step[HESSIAN],
                (sum_g + ((corner & 2) - 1) * size) * step[GRADIENT] / 2,
            )
            best = larger(best, g * g / (h + reg_lambda) + (total_g - g) ** 2 / (total_h - h + reg_lambda))
        weight, most = (
            weight + outputs[k].share * sum_h * step[HESSIAN],
            most + outputs[k].gain_weight * (best - needed),
        )
    has_bound = settings.reg_lambda > 0 and not settings.is_monotone
    return weight >= SLACK * settings.min_child_weight and (most >= SLACK * gain or not has_bound)


@inline
def goal_of(gain: float, settings: np.record, totals: np.ndarray, step: np.ndarray) -> Goal:
    h, g = totals[HESSIAN] * step[HESSIAN], totals[GRADIENT] * step[GRADIENT]
    return needed_score(gain, settings, g, h), settings.reg_lambda, h, g
