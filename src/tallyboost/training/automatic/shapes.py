"""A recipe as the memory plan sees it."""

import math
from dataclasses import replace

import numpy as np

from tallyboost.backends.device import Footprint, in_turn, nbytes
from tallyboost.data.encoding import crossing, target_means
from tallyboost.data.encoding.level_sums import count_statistics
from tallyboost.model.schema import Schema, row_width
from tallyboost.params import is_auto
from tallyboost.training.automatic.recipe import Recipe
from tallyboost.training.evaluation import evaluator
from tallyboost.training.memory.spec import FitSpec
from tallyboost.utils import paging

MAX_CANDIDATES = 4
"""A probe tries at most so many times as many features of categories as may be kept."""


def with_recipe(spec: FitSpec, recipe: Recipe, schema: Schema | None = None) -> FitSpec:
    """Return the spec of a recipe or, if probes are still to refine it, a spec that covers all they may do.

    Without a `schema`, all columns count as numbers.
    """
    n_numbers = sum(isinstance(each.formula, str) for each in recipe.crosses)
    n_categories = len(recipe.crosses) - n_numbers
    if recipe.is_probed:
        n_numbers, n_categories = _most_crosses(spec, recipe, schema)
    train, evals, held_out = spec.train, dict(spec.evals), None
    if recipe.fraction:
        total = min(
            math.ceil(train.total_rows * recipe.fraction + spec.n_outputs) * len(recipe.kinds),
            train.total_rows,
        )
        has_weights = (spec.held_out or train).has_weights  # the user's, and not those of an earlier recipe
        held_out = replace(train, n_rows=min(total, train.n_rows), total_rows=total, has_weights=has_weights)
        train = replace(train, has_weights=True)
    if n_numbers + n_categories:
        train, evals = train.made(), {name: rows.made() for name, rows in evals.items()}
    n_features, n_old = spec.n_columns + spec.n_encodings + n_numbers + n_categories, spec.n_old_encodings
    shares = [recipe.params_of(kind, n_features).colsample_bytree for kind in recipe.kinds]
    copied = [row_width(math.ceil(share * n_features)) for share in shares if share < 1 and not n_old]
    return replace(
        spec,
        n_copied_features=sum(copied) * is_auto(recipe.given.colsample_bytree),
        params=recipe.largest_params,
        train=train,
        evals=evals,
        held_out=held_out,
        n_members=len(recipe.kinds),
        may_split_outputs=recipe.has_few_targets and len(recipe.kinds) > 1,
        n_number_crosses=n_numbers,
        n_category_crosses=n_categories,
    )


def without_recipe(spec: FitSpec) -> FitSpec:
    return replace(
        spec, held_out=None, n_members=1, n_copied_features=0, n_number_crosses=0, n_category_crosses=0
    )


def _most_crosses(spec: FitSpec, recipe: Recipe, schema: Schema | None) -> tuple[int, int]:
    effort, wanted = recipe.effort, recipe.given.crosses
    n_numbers = sum(map(crossing.is_crossable_number, schema.columns)) if schema else spec.n_columns
    n_pairs = math.comb(min(n_numbers, effort.n_leading), 2) * (wanted in ("auto", "numbers"))
    has_categories = (
        schema
        and wanted in ("auto", "categories")
        and any(map(crossing.is_crossable_category, schema.columns))
    )
    return n_pairs * len(crossing.FORMULAS), MAX_CANDIDATES * effort.n_crosses * bool(has_categories)


def bins_footprint(spec: FitSpec, is_paged: bool) -> Footprint:
    """Return the bins of all boosters but the first, which differ only in target means, and their copies."""
    size = spec.train.n_rows * row_width(spec.n_stored_features) * (spec.n_members - 1)
    size *= spec.n_encodings + spec.n_category_crosses > 0
    size += spec.train.n_rows * spec.n_copied_features * (not spec.is_sparse)
    if not is_paged:
        return Footprint({"bags' bins": size})
    edges = spec.device.host_bytes(paging.EDGE_BYTES * (size > 0))
    return Footprint({"a page of bins": edges}, on_disk=spec.device.host_bytes(size))


def folds_footprint(spec: FitSpec) -> Footprint:
    """Return each row's fold, each booster's weights on the host, and the crosses' tables."""
    if spec.held_out is None:
        return Footprint()
    n_weights = spec.n_members - (not spec.held_out.has_weights)  # one array counts as the training set's
    folds = spec.train.n_rows * (1 + nbytes(np.float32, n_weights))
    # Each row may have its own combination, whose key serves two crosses at least.
    tables = spec.n_category_crosses * 6 * spec.train.total_rows + spec.n_number_crosses * 1024
    return Footprint({"folds": spec.device.host_bytes(folds), "crosses": spec.device.host_bytes(tables)})


def held_out_footprint(spec: FitSpec, n_threads: int) -> Footprint:
    """Return what `FoldScores` takes."""
    if (rows := spec.held_out) is None:
        return Footprint()
    device, n_outputs = spec.device, spec.n_outputs
    on_device = nbytes(np.float32, 3 * n_outputs + 1) + nbytes(np.int64, 2)
    on_host = nbytes(np.float64, spec.n_targets + n_outputs * rows.has_margin + 2) + nbytes(
        np.float32, n_outputs
    )
    kept = rows.n_rows * (on_device + device.host_bytes(on_host))
    gathering = device.host_bytes(3 * nbytes(np.float64, rows.total_rows, n_outputs + 4))
    own = Footprint({"held-out rows": kept}, max(gathering, nbytes(np.float32, rows.n_rows, 4 * n_outputs)))
    return in_turn(own, evaluator.footprint(spec, replace(rows, has_weights=True), n_threads))


def crossing_scratch(spec: FitSpec) -> int:
    """Return the least host memory for making the crosses, one at a time, and each booster's target means."""
    n_rows, total_rows = spec.train.n_rows, spec.train.total_rows
    encoders = n_rows * (2 + spec.n_members) * (spec.held_out is not None) + spec.encoding_scratch // 4
    if not spec.n_crosses:
        return encoders * (spec.n_members > 1 or spec.held_out is not None)
    n_targets, n_codes = spec.loss.n_classes or spec.n_targets, total_rows + 1
    means = target_means.min_scratch([n_codes], n_rows, total_rows, n_targets, spec.params.time_ordered)
    means += nbytes(np.int64, n_codes, count_statistics(n_targets))  # the whole set's totals
    sources = nbytes(np.int32, n_rows, min(spec.n_columns, 2 * spec.n_crosses))
    return encoders + sources + crossing.ROW_BYTES * total_rows + means * (spec.n_category_crosses > 0)
