"""From shapes and parameters to the settings that size every buffer and steer every kernel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallyboost import hashing
from tallyboost.backends import layout
from tallyboost.losses import Loss
from tallyboost.model.schema import BINS, Schema
from tallyboost.params import Parameters

POOL_BYTES = 1 << 30
"""Past this, histograms are evicted and rebuilt from rows, which costs time and changes no model."""

_LARGEST_WAVE = 1024
_LEAF_LIMITED_WAVES = 8
_LEAST_NODE_FEATURES = 5
_UNLIMITED_DEPTH = 2**30


@dataclass(frozen=True)
class Shape:
    n_rows: int
    """This worker's, which are numbered from `first_row`. The totals are over all workers."""
    n_features: int
    first_row: int
    total_rows: int
    total_weight: float
    weighted: bool


def describe_features(schema: Schema) -> np.ndarray:
    columns = [(len(column.cuts) + 2, column.kind == "category") for column in schema.columns]
    encodings = [(BINS, False)] * len(schema.encodings)
    return np.array(columns + encodings, layout.FEATURE)


def plan_trees(params: Parameters, loss: Loss, shape: Shape) -> np.ndarray:
    """Return one `layout.SETTINGS` record."""
    settings = np.zeros(1, layout.SETTINGS)
    plan = settings.view(np.recarray)[0]
    plan.n_rows, plan.first_row = shape.n_rows, shape.first_row
    plan.n_features, plan.n_outputs = shape.n_features, loss.n_outputs
    _plan_splits(plan, params, loss, shape)
    _plan_sampling(plan, params)
    _plan_waves(plan, params, shape.total_rows)
    return settings


def _plan_splits(plan: Any, params: Parameters, loss: Loss, shape: Shape) -> None:
    plan.reg_lambda, plan.reg_alpha = params.reg_lambda, params.reg_alpha
    plan.min_split_loss, plan.max_delta_step = params.min_split_loss, params.max_delta_step or math.inf
    least_weight = params.min_child_weight
    if least_weight is None:
        least_weight = loss.default_min_child_weight(shape.total_weight)
    hessian_counts_rows = loss.constant_hessian and not shape.weighted
    plan.min_child_weight = max(
        float(least_weight), params.min_samples_leaf if hessian_counts_rows else math.ulp(0)
    )
    plan.min_child_rows = params.min_samples_leaf
    plan.n_pairs = loss.n_outputs + (params.min_samples_leaf > 1 and not hessian_counts_rows)


def _plan_sampling(plan: Any, params: Parameters) -> None:
    plan.row_threshold = hashing.threshold(params.subsample)
    plan.features_per_tree = per_tree = _share(params.colsample_bytree, int(plan.n_features))
    if params.colsample_bynode is None:
        plan.features_per_node = max(_share(0.5, per_tree), min(per_tree, _LEAST_NODE_FEATURES))
    else:
        plan.features_per_node = _share(params.colsample_bynode, per_tree)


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
