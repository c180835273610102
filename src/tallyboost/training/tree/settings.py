"""From shapes and parameters to the settings that size every buffer and steer every kernel."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallyboost.backends import layout
from tallyboost.backends.device import nbytes
from tallyboost.exact import hashing
from tallyboost.losses.regression import SquaredError
from tallyboost.model.schema import BINS, ROW_ALIGNMENT, row_width
from tallyboost.params import Parameters, depth_of, is_auto, is_monotone, max_pairs
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.tree import row_sampling
from tallyboost.training.tree.features import group_words, listed_groups

POOL_BYTES = 1 << 30
"""Past this, histograms are evicted and rebuilt from rows, which costs time and changes no model."""

MIN_POOL = 2 * ROW_ALIGNMENT

_THRIFTY_POOL_BYTES = 16 << 20
_NODES_PER_THREAD = 4
_MAX_WAVE = 1024
_LEAF_LIMITED_WAVES = 8
_UNLIMITED_DEPTH = 2**30
_ROUNDING_SLACK = 1 - 2.0**-20  # three thirds of five rows must pass for five

_CATEGORY_SMOOTHING = 10.0
"""So many typical rows keep a rare category from the extremes of the order that splits follow."""

_FREE_LEVELS = 8.0
"""The best subset of pure noise gains in proportion to the categories in the node. Without a discount for
more than so many, it would beat every honest split."""


@dataclass(frozen=True)
class Schedule:
    """The choices that trade memory for time, and never change the model."""

    pool: int
    """The histogram pool's size in features. With less than two nodes', features are searched in blocks.

    A histogram of sparse bins counts as all features, however few of them a tree samples.
    """
    page_bytes: int | None
    """The bytes of paged bins that a CPU holds at once, or None if the bins are not paged."""
    n_threads: int


def settings_for(
    spec: FitSpec,
    schedule: Schedule,
    total_weight: int = 0,
    typical_hessian: float = 1.0,
    reg_lambda: float = 1.0,
    n_addends: int = 0,
) -> Any:
    """Return one `layout.SETTINGS` record. No buffer's size depends on the last four arguments."""
    settings, params = np.zeros(1, layout.SETTINGS).view(np.recarray)[0], spec.params
    if params.constant_hessian:  # split search then has other units than the leaves
        typical_hessian, reg_lambda = (
            1.0,
            spec.defaults.penalty_rows if params.reg_lambda is None else reg_lambda,
        )
    settings.n_rows, settings.n_parts = spec.train.n_rows, spec.train.n_parts
    settings.n_cells, settings.n_stored = spec.n_cells, row_width(spec.n_stored_features) * spec.is_sparse
    settings.n_entries = max(spec.n_entries(spec.train), 1) * spec.sorts_entries
    settings.n_sketch_outputs = max(sketch.n_sketch_outputs for sketch in spec.sketches)
    settings.is_monotone = is_monotone(params)
    settings.group_words = group_words(listed_groups(params), spec.n_columns)
    _set_penalties(settings, spec, reg_lambda)
    settings.category_smoothing, settings.free_levels = _CATEGORY_SMOOTHING * typical_hessian, _FREE_LEVELS
    _set_leaf_sizes(settings, spec, total_weight or spec.train.total_rows, typical_hessian)
    _set_sampling(settings, spec, n_addends)
    if spec.isolates_outliers:
        _set_for_outliers(settings, params, typical_hessian)
    _set_waves(settings, spec, schedule.pool)
    return settings


def ample_pool(spec: FitSpec, schedule: Schedule) -> int:
    """Return the pool for a fit that has memory to spare.

    A GPU wants a whole level in each wave. So do paged bins, which each wave reads again, and workers, which
    wait for each other in each. Else a CPU loses about a twentieth with only a few nodes for each thread.
    """
    settings = settings_for(spec, replace(schedule, pool=sys.maxsize))
    n_slots, wave_size = int(settings.n_slots), int(settings.wave_size)
    slot_bytes = nbytes(np.int64, settings.n_pairs, spec.n_cells or int(settings.n_features) * BINS, 2)
    wants_levels = spec.device.is_queued or schedule.page_bytes or spec.n_workers > 1
    if settings.max_splits == layout.NONE and not wants_levels:
        busy = _slots_for_wave(
            settings, spec, 1 if spec.is_sparse else min(_NODES_PER_THREAD * schedule.n_threads, wave_size)
        )
        n_slots = min(n_slots, max(busy, _THRIFTY_POOL_BYTES // slot_bytes))
    return max(min(n_slots, POOL_BYTES // slot_bytes), 2) * _slot_features(settings, spec)


def _slot_features(settings: Any, spec: FitSpec) -> int:
    return spec.n_features if spec.is_sparse else int(settings.n_features)


def max_tree_leaves(settings: Any, spec: FitSpec) -> int:
    min_rows = math.ceil(settings.min_child_weight * 0.999) if _hessian_counts_rows(spec) else 1
    by_rows = max(spec.train.total_rows // max(min_rows, int(settings.min_child_rows)), 2)
    return min(by_rows, 2 ** min(int(settings.max_depth), 31), int(spec.params.max_leaves or by_rows))


def _set_penalties(settings: Any, spec: FitSpec, reg_lambda: float) -> None:
    params, loss = spec.params, spec.loss
    settings.reg_lambda, settings.reg_alpha = reg_lambda, params.reg_alpha
    settings.min_split_loss = params.min_split_loss
    # A limit on leaf values means nothing to a search whose own values are in other units.
    is_mixed = any(sketch.method == "random_projection" for sketch in spec.sketches)
    ignores_hessians = params.constant_hessian and not loss.has_constant_hessian
    other_units = is_mixed or ignores_hessians or loss.leaf_quantiles(1) is not None
    settings.max_delta_step = math.inf if other_units else params.max_delta_step or loss.largest_step


def _hessian_counts_rows(spec: FitSpec) -> bool:
    is_reweighted = row_sampling.has_fixed_share(spec) or row_sampling.adapts(spec)
    is_uneven = spec.train.has_weights or spec.has_missing_y or is_reweighted
    return spec.loss.has_constant_hessian and not is_uneven


def _set_leaf_sizes(settings: Any, spec: FitSpec, total_weight: int, typical_hessian: float) -> None:
    params, loss, hessian_counts_rows = spec.params, spec.loss, _hessian_counts_rows(spec)
    min_weight = params.min_child_weight
    if min_weight is None:
        searched = SquaredError() if params.constant_hessian and not loss.link.has_scale else loss
        min_weight = searched.min_leaf_weight(total_weight, typical_hessian) * spec.defaults.leaf_size
    floor = params.min_samples_leaf if hessian_counts_rows else math.ulp(0)
    settings.min_child_weight = max(float(min_weight), floor)
    if settings.n_sketch_outputs > 1:
        settings.min_child_weight *= _ROUNDING_SLACK
    settings.min_child_rows = params.min_samples_leaf
    settings.n_pairs = settings.n_sketch_outputs + (params.min_samples_leaf > 1 and not hessian_counts_rows)


def _set_sampling(settings: Any, spec: FitSpec, n_addends: int) -> None:
    params, n_features = spec.params, spec.n_features
    is_uniform = params.sampling_method == "uniform" and not is_auto(params.subsample)
    settings.row_threshold = hashing.threshold(params.subsample if is_uniform else 1)
    settings.n_thresholds = params.random_thresholds or 0
    least = min(2 if max_pairs(params) else 1, n_features)
    settings.n_features = per_tree = max(_share(params.colsample_bytree, n_features), least)
    if params.colsample_bynode is not None:
        settings.features_per_node = _share(params.colsample_bynode, per_tree)
    elif (
        settings.group_words or n_addends >= spec.defaults.many_rows
    ):  # constraints may leave few to choose from
        settings.features_per_node = per_tree
    else:
        settings.features_per_node = max(
            _share(spec.defaults.node_share, per_tree), min(per_tree, spec.defaults.min_node_features)
        )


def _set_for_outliers(settings: Any, params: Parameters, typical_hessian: float) -> None:
    """Lift the defaults that could keep a split from parting a few huge targets from the other rows.

    A leaf that holds both moves its ordinary rows by many times their own spread.
    """
    if params.colsample_bynode is None:
        settings.features_per_node = settings.n_features
    if params.min_child_weight is None:
        fewest_rows = params.min_samples_leaf * typical_hessian * _ROUNDING_SLACK
        settings.min_child_weight = min(settings.min_child_weight, fewest_rows)
    settings.free_levels = BINS


def _set_waves(settings: Any, spec: FitSpec, pool: int) -> None:
    params, n_features = spec.params, int(settings.n_features)
    settings.max_depth = depth = min(int(depth_of(params) or _UNLIMITED_DEPTH), _UNLIMITED_DEPTH)
    settings.by_depth = params.grow_policy == "depthwise"
    n_blocks = 1 if pool >= 2 * n_features else -(-n_features // (pool // MIN_POOL * ROW_ALIGNMENT))
    settings.block_features = min(row_width(-(-n_features // n_blocks)), n_features)
    max_slots = min(max(pool // _slot_features(settings, spec), 2), 8 * _MAX_WAVE)
    leaves = max_tree_leaves(settings, spec)
    if leaves == params.max_leaves and leaves < min(2 ** min(depth, 31), spec.train.total_rows):
        settings.max_splits = splits = leaves - 1
        wave = max(splits // 2 if settings.by_depth else leaves // _LEAF_LIMITED_WAVES, min(splits, 4), 1)
        slots = leaves + 2 * wave
        wave = min(wave if slots <= max_slots else max(min(wave, max_slots // 4), 1), _MAX_WAVE)
        capacity = 1 + 6 * splits + 2 * wave  # two thirds are for guesses that the tree leaves out
    else:
        settings.max_splits = layout.NONE
        widest = min(2 ** min(depth - 1, 31), leaves)  # the deepest nodes need no histograms
        wave = min(1 << max(widest - 1, 1).bit_length() - 1, _MAX_WAVE)
        while wave > 1 and _slots_for_wave(settings, spec, wave) > max_slots:
            wave //= 2
        slots, capacity = _slots_for_wave(settings, spec, wave), 2 * widest + 1
    settings.node_capacity = min(capacity, 2**31 - 1)
    settings.n_slots, settings.wave_size = max(min(slots, max_slots), 2), wave


def _slots_for_wave(settings: Any, spec: FitSpec, wave: int) -> int:
    """Count `wave` waiting nodes at each depth that has more. Trees seldom pass twice the least depth."""
    leaves = max_tree_leaves(settings, spec)
    depth = min(int(settings.max_depth), 2 * leaves.bit_length())
    return max(min(wave * (depth + 1 - wave.bit_length()), leaves + wave), 2 * wave)


def _share(fraction: float, count: int) -> int:
    return max(math.floor(float(fraction) * count + 0.5), 1)
