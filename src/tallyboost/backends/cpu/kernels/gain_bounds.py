"""Upper bounds on a feature's gain, which rule it out cheaply in unconstrained trees with one sketch output.

Once a node has tried some features, few of the others can beat its best gain. The tests here leave out
whatever can only lower a gain, and allow for rounding, so they never change which split wins.
"""

import numpy as np

from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import prefetch
from tallyboost.backends.cpu.runtime.jit import inline
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.model.schema import BINS, MISSING_BIN

SLACK = 1 - 1e-9


@inline
def score(g: float, h: float, penalties: tuple[float, float, float]) -> float:
    """Return twice the fall in the loss that the best leaf value brings."""
    reg_lambda, reg_alpha, max_delta_step = penalties
    pull, stiffness = larger(abs(g) - reg_alpha, 0.0), h + reg_lambda
    value = smaller(pull / stiffness, max_delta_step)
    return value * ((pull + pull) - stiffness * value)


@inline
def needed_score(gain: float, settings: np.record, g: float, h: float) -> float:
    """Return a little less than the sum of two sides' scores that would gain so much."""
    return SLACK * (score(g, h, (settings.reg_lambda, settings.reg_alpha, settings.max_delta_step)) + gain)


@inline
def _numbers_may_beat(
    gain: float,
    settings: np.record,
    n_bins: int,
    cells: np.ndarray,
    step: np.ndarray,
    share: float,
    sums: np.ndarray,
) -> bool:
    """Say whether any threshold might reach `gain`, by trying each without division."""
    left_g, left_h, sum_g, sum_h = sums[0], sums[1], 0, 0
    for i in range(n_bins):
        prefetch(cells, np.uint64(16 * (BINS + i)))  # the next feature's
        sum_h += cells[2 * i + HESSIAN]
        sum_g += cells[2 * i + GRADIENT]
        left_g[i], left_h[i] = sum_g, sum_h
    step_g, step_h, reg_lambda = step[GRADIENT], step[HESSIAN], settings.reg_lambda
    total_g, total_h = sum_g * step_g, sum_h * step_h
    needed, min_weight, n_above = (
        needed_score(gain, settings, total_g, total_h),
        settings.min_child_weight,
        0,
    )
    for side in range(1 + (left_h[MISSING_BIN] > 0)):
        moved_g, moved_h = side * left_g[MISSING_BIN], side * left_h[MISSING_BIN]
        for i in range(n_bins):
            g, h = (left_g[i] - moved_g) * step_g, (left_h[i] - moved_h) * step_h
            other_g, other_h = total_g - g, total_h - h
            left, right = h + reg_lambda, other_h + reg_lambda
            is_above = g * g * right + other_g * other_g * left >= needed * left * right
            n_above += is_above & (smaller(share * h, share * total_h - share * h) >= min_weight)
    return n_above > 0


@inline
def _categories_may_beat(
    gain: float, settings: np.record, n_bins: int, cells: np.ndarray, step: np.ndarray
) -> bool:
    """Say whether categories might reach `gain`.

    No split in two scores more than a leaf for each category would, if those shared one leaf's penalty.
    """
    step_g, step_h, penalty = step[GRADIENT], step[HESSIAN], settings.reg_lambda / n_bins
    sum_g = sum_h = n_seen = 0
    most = 0.0
    for i in range(n_bins):
        g, h = cells[2 * i + GRADIENT], cells[2 * i + HESSIAN]
        sum_g, sum_h, n_seen = sum_g + g, sum_h + h, n_seen + (h > 0)
        most += (g * step_g) * (g * step_g) / (max(h, 1) * step_h + penalty)
    needed = gain * larger(n_seen / settings.free_levels, 1.0)
    return n_seen > 1 and most >= needed_score(needed, settings, sum_g * step_g, sum_h * step_h)


@inline
def is_too_light(settings: np.record, cells: np.ndarray, step: np.ndarray, sketch_output: np.record) -> bool:
    """Tell from any one feature's histogram whether a node weighs less than two leaves must."""
    sum_h = 0
    for i in range(len(cells) // 2):
        sum_h += cells[2 * i + HESSIAN]
    return sketch_output.share * (sum_h * step[HESSIAN]) < SLACK * 2 * settings.min_child_weight


@inline
def may_beat(
    gain: float,
    settings: np.record,
    feature: np.record,
    cells: np.ndarray,
    step: np.ndarray,
    sketch_output: np.record,
    scratch: np.ndarray,
) -> bool:
    """Tell whether a feature, whose flat histogram is `cells`, could have a split that gains `gain`."""
    n_bins, gain = len(cells) // 2, gain / sketch_output.gain_weight
    if feature.is_category:
        return _categories_may_beat(gain, settings, n_bins, cells, step)
    return _numbers_may_beat(gain, settings, n_bins, cells, step, sketch_output.share, scratch)
