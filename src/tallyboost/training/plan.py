"""From shapes and parameters to the settings that size every buffer and steer every kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallyboost import hashing
from tallyboost.backends import layout
from tallyboost.backends.workspace import Rows
from tallyboost.losses.objective import Objective
from tallyboost.losses.regression import SquaredError
from tallyboost.model.schema import BINS
from tallyboost.params import Parameters
from tallyboost.training.features import Features
from tallyboost.training.sketch import Sketch

POOL_BYTES = 1 << 30
"""Past this, histograms are evicted and rebuilt from rows, which costs time and changes no model."""

_LARGEST_WAVE = 1024
_LEAF_LIMITED_WAVES = 8
_LEAST_NODE_FEATURES = 5
_UNLIMITED_DEPTH = 2**30
_ROUNDING_SLACK = 1 - 2.0**-20  # three thirds of five rows must pass for five


@dataclass(frozen=True)
class Shape:
    n_rows: int
    """This worker's, which are numbered from `first_row`. The totals are over all workers."""
    n_features: int
    first_row: int
    total_rows: int
    total_repeats: int
    """The rows that count, each as often as its weight if weights are repeats."""
    total_weight: float
    is_uneven: bool
    """Some rows have weights or gaps."""

    @classmethod
    def of(cls, rows: Rows, n_features: int) -> "Shape":
        weights = rows.weights
        repeats = int(weights.total) if weights.most_repeats else weights.n_positive
        is_uneven = weights.values is not None or rows.has_gaps
        totals = (weights.shard.total_rows, repeats, round(min(weights.total, 2**40)))
        return cls(len(rows.bins), n_features, 0, *totals, is_uneven)


def plan_trees(
    params: Parameters,
    loss: Objective,
    typical_hessian: float,
    shape: Shape,
    features: Features,
    sketches: Sequence[Sketch],
) -> np.ndarray:
    """Return one `layout.SETTINGS` record."""
    settings = np.zeros(1, layout.SETTINGS)
    plan = settings.view(np.recarray)[0]
    plan.n_rows, plan.first_row = shape.n_rows, shape.first_row
    plan.n_channels = max(sketch.n_channels for sketch in sketches)
    plan.is_monotone, plan.group_words = features.records["direction"].any(), features.groups.shape[1]
    _plan_penalties(plan, params, loss, sketches)
    _plan_leaf_sizes(plan, params, loss, typical_hessian, shape)
    _plan_sampling(plan, params, shape.n_features)
    _plan_waves(plan, params, shape.total_rows)
    return settings


def _plan_penalties(plan: Any, params: Parameters, loss: Objective, sketches: Sequence[Sketch]) -> None:
    plan.reg_lambda, plan.reg_alpha = params.reg_lambda, params.reg_alpha
    plan.min_split_loss = params.min_split_loss
    # A limit on leaf values means nothing to a search whose own values are in other units.
    is_mixed = any(sketch.method == "random_projection" for sketch in sketches)
    other_units = (
        is_mixed
        or loss._levels(1) is not None
        or (params.constant_hessian and not loss._has_constant_hessian)
    )
    plan.max_delta_step = math.inf if other_units else params.max_delta_step or loss._largest_step


def _plan_leaf_sizes(
    plan: Any, params: Parameters, loss: Objective, typical_hessian: float, shape: Shape
) -> None:
    least_weight = params.min_child_weight
    if least_weight is None:
        searched = SquaredError() if params.constant_hessian and not loss.link.has_scale else loss
        least_weight = searched._least_leaf_weight(shape.total_weight, typical_hessian)
    reweighs = params.sampling_method == "gradient_based"
    hessian_counts_rows = loss._has_constant_hessian and not shape.is_uneven and not reweighs
    plan.min_child_weight = max(
        float(least_weight), params.min_samples_leaf if hessian_counts_rows else math.ulp(0)
    )
    if plan.n_channels > 1:
        plan.min_child_weight *= _ROUNDING_SLACK
    plan.min_child_rows = params.min_samples_leaf
    plan.n_pairs = plan.n_channels + (params.min_samples_leaf > 1 and not hessian_counts_rows)


def _plan_sampling(plan: Any, params: Parameters, n_features: int) -> None:
    plan.row_threshold = hashing.threshold(params.subsample if params.sampling_method == "uniform" else 1)
    plan.n_features = per_tree = _share(params.colsample_bytree, n_features)
    if params.colsample_bynode is not None:
        plan.features_per_node = _share(params.colsample_bynode, per_tree)
    elif plan.group_words:  # a node may have few features left to choose from
        plan.features_per_node = per_tree
    else:
        plan.features_per_node = max(_share(0.5, per_tree), min(per_tree, _LEAST_NODE_FEATURES))


def _plan_waves(plan: Any, params: Parameters, total_rows: int) -> None:
    plan.max_depth = depth = min(int(params.max_depth or _UNLIMITED_DEPTH), _UNLIMITED_DEPTH)
    plan.by_depth = params.grow_policy == "depthwise"
    if params.max_leaves and int(params.max_leaves) < min(2 ** min(depth, 31), total_rows):
        plan.max_splits = splits = int(params.max_leaves) - 1
        wave = max(splits // 2 if plan.by_depth else (splits + 1) // _LEAF_LIMITED_WAVES, min(splits, 4), 1)
        capacity = 1 + 6 * splits + 2 * wave  # two thirds are for guesses that the tree leaves out
        slots = splits + 1 + 2 * wave
    else:
        plan.max_splits = layout.NONE
        slots = min(2 ** min(depth - 1, 31), total_rows)  # the deepest nodes need no histograms
        capacity, wave = 2 * slots + 1, slots // 2
    slot_bytes = int(plan.n_pairs) * int(plan.n_features) * BINS * 2 * 8
    plan.node_capacity = min(capacity, 2**31 - 1)
    plan.n_slots = max(min(slots, POOL_BYTES // slot_bytes, 8 * _LARGEST_WAVE), 2)
    plan.wave_size = max(min(wave, _LARGEST_WAVE, plan.n_slots // 2), 1)


def _share(fraction: float, count: int) -> int:
    return max(math.floor(float(fraction) * count + 0.5), 1)
