"""Choosing, from a fit's shapes, its device and the fastest schedule that keeps to a memory limit.

As the limit tightens, the histogram pool shrinks, then features are searched in blocks, then the bins are
paged, and last a CPU uses fewer threads. None of this changes the model.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from tallyboost.backends import planned_device, with_environment
from tallyboost.backends.device import nbytes
from tallyboost.backends.layout import ENTRY_ROW_BITS
from tallyboost.data.binning.sparse_binner import is_mostly_zeros
from tallyboost.data.inputs.table import MAX_ROWS
from tallyboost.exact.communicator import Communicator, SingleProcess
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics.custom import Metric, listed, resolve
from tallyboost.params import (
    ClassifierParameters,
    Parameters,
    holds_rows_out,
    is_auto,
    resolved,
    weighs_classes,
)
from tallyboost.training.automatic.recipe import first_recipe, obstacle
from tallyboost.training.automatic.shapes import with_recipe
from tallyboost.training.memory.budget import Budget, MemoryPlan, budget_of
from tallyboost.training.memory.shapes import allows_sparse_bins, most_column_bins
from tallyboost.training.memory.spec import HELD_OUT, FitSpec, SetShape
from tallyboost.training.tree.settings import MIN_POOL, Schedule, ample_pool
from tallyboost.utils import sizes
from tallyboost.utils.threads import ThreadPool

SMALL_FIT = 250_000
"""Below so many rows times columns times outputs, "auto" is the CPU. No real GPU has confirmed the figure.

Two cores take about a millisecond for a round of this size. A GPU's launches and waits take as long whatever
the size, and starting CUDA takes as long as hundreds of rounds.
"""

_PAGES, _MIN_PAGE = [1 << bits for bits in range(28, 20, -2)], 1 << 20
_PAGES_IN_LIMIT = 4
_ENTRIES_PER_CELL = 6
"""Up to so many entries for each histogram cell, sorted ones are as fast as the usual pool, and no larger."""

_REMEDIES = {
    "scores": "fewer outputs at a time",
    "histograms": "a sketch of fewer outputs",
    "nodes": "a lower max_depth or max_leaves",
    "scratch": "a lower max_depth, or a lighter eval_metric",
    "metrics": "a lighter eval_metric",
    "loss": "a built-in loss",
}


def device_for(params: Parameters, loss: Objective, n_rows: int, n_columns: int, n_targets: int) -> str:
    """Return "cpu" or `params.device`. A `memory_limit` that suits a GPU may be too small for the host."""
    is_free = with_environment(params.device) == "auto" and params.memory_limit is None
    is_small = n_rows * n_columns * loss.n_outputs(n_targets) < SMALL_FIT
    # A user's code gets the training device's arrays, so their type must not depend on the table's size.
    metrics = [] if params.eval_metric is None else listed(params.eval_metric)
    gets_arrays = loss.runs_user_code or any(isinstance(each, Metric) and not each.host for each in metrics)
    return "cpu" if is_free and is_small and not gets_arrays else params.device


def choose_budget(spec: FitSpec, limit: int | None, comm: Communicator, spent: int = 0) -> Budget:
    """Return the fastest budget within `limit`. Workers exchange histograms, so all take the least pool."""
    max_pool, given, layouts = None, spec, _layouts(spec)
    spec = next((own for own in layouts[:-1] if _fits_sparse(own, limit, spent)), layouts[-1])
    has_sparse_set = any(rows.n_nonzeros is not None for rows in spec.sets)
    if has_sparse_set and not all(comm.all_gather(_fits_sparse(spec, limit, spent))):
        spec = spec.with_dense_bins()
    while True:
        if not (budget := _fastest(spec, limit, max_pool, spent)):
            raise _refusal(given, limit, spent)
        pools = comm.all_gather(budget.schedule.pool)
        if min(pools) == max(pools):
            return budget
        max_pool = min(pools)


def _layouts(spec: FitSpec) -> list[FitSpec]:
    """Return the fit with histograms, which workers need. If sorted entries pay, those come first."""
    spec = replace(spec, sorts_entries=False)
    if not (spec.is_sparse and spec.device.is_host and spec.n_workers == 1):
        return [spec]
    most = min(_ENTRIES_PER_CELL * spec.n_cells, 2**30)
    pays = spec.train.n_rows < 2**ENTRY_ROW_BITS and spec.n_entries(spec.train) <= most
    return [replace(spec, sorts_entries=True), spec] if pays else [spec]


def _fits_sparse(spec: FitSpec, limit: int | None, spent: int) -> bool:
    """Sparse bins are neither paged nor searched in blocks. So under the tightest limits, they are dense."""
    least = Schedule(_min_pool(spec), None, spec.n_threads)
    return spec.n_cells < 2**31 and (limit is None or budget_of(spec, least, limit, spent).total <= limit)


def _min_pool(spec: FitSpec) -> int:
    return 2 * spec.n_features if spec.is_sparse else MIN_POOL


def _fastest(spec: FitSpec, limit: int | None, max_pool: int | None, spent: int) -> Budget | None:
    def attempt(schedule: Schedule, pool: int) -> Budget | None:
        budget = budget_of(spec, replace(schedule, pool=pool), limit, spent)
        return budget if limit is None or budget.total <= limit else None

    for schedule in _schedules(spec, limit):
        too_large = max_pool or ample_pool(spec, schedule)
        if best := attempt(schedule, too_large):
            return best
        best = attempt(schedule, _min_pool(spec))
        while best and too_large - best.schedule.pool > 1:
            middle = (best.schedule.pool + too_large) // 2
            if larger := attempt(schedule, middle):
                best = larger
            else:
                too_large = middle
        if best:
            return best
    return None


def _schedules(spec: FitSpec, limit: int | None) -> Iterator[Schedule]:
    """Yield the ways to work, from the fastest. Only on the host do pages and threads take memory."""
    is_host = spec.device.is_host
    pages = [page for page in _PAGES if is_host and page * _PAGES_IN_LIMIT <= (limit or 0)]
    for halvings in range(spec.n_threads.bit_length() if is_host else 1):
        for page_bytes in (None, *pages, _MIN_PAGE):
            yield Schedule(MIN_POOL, page_bytes, spec.n_threads >> halvings)


def _refusal(spec: FitSpec, limit: int | None, spent: int) -> sizes.MemoryLimitError:
    plans = [budget_of(spec.with_dense_bins(), own, limit, spent).report for own in _schedules(spec, limit)]
    smallest = Schedule(_min_pool(spec), None, spec.n_threads)
    plans += [budget_of(own, smallest, limit, spent).report for own in _layouts(spec)]
    least = min(plans, key=lambda plan: plan.total)
    largest = Counter(least.buffers).most_common(4)
    parts = ", ".join(f"{name} {sizes.describe(size)}" for name, size in largest)
    size, device = sizes.describe(limit or 0), least.device
    problem, advice = f"memory_limit={size} is too small", "Raise it"
    if spec.params.memory_limit is None:
        problem, advice = f"only {size} is free on {device}", "Free some memory"
    remedies = "fewer rows or more workers"
    if (heaviest := largest[0][0].split()[-1]) in _REMEDIES and (heaviest != "scores" or spec.n_outputs > 1):
        remedies = f"{_REMEDIES[heaviest]}, {remedies}"
    return sizes.MemoryLimitError(
        f"{problem}: {spec.train.n_rows:,} rows of {spec.n_columns:,} columns need at least "
        f"{sizes.describe(least.total, round_up=True)} ({parts}). "
        f"{advice}, or use {remedies}."
    )


def plan_without_data(
    params: Parameters,
    loss_for: Callable[[int], Objective],
    n_rows: int,
    n_features: int,
    n_outputs: int,
    eval_rows: Sequence[int] | int,
    multilabel: bool = False,
    n_nonzeros: int | None = None,
) -> MemoryPlan:
    """Return the plan for unweighted arrays of numbers that have these sizes."""
    eval_rows = [eval_rows] if isinstance(eval_rows, int | Integral) else list(eval_rows)
    counts = [("n_rows", n_rows), ("n_features", n_features), ("n_outputs", n_outputs)]
    for name, count in [*counts, *(("eval_rows", rows) for rows in eval_rows)]:
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} needs whole numbers of at least 1, not {count!r}")
        if count > MAX_ROWS:
            raise ValueError(f"{name} is {count:,}, and the limit is {MAX_ROWS:,} on each worker")
    n_nonzeros = _if_sparse(n_nonzeros, params, int(n_rows), int(n_features))
    has_classes = isinstance(params, ClassifierParameters) and not multilabel
    loss = loss_for(2 if multilabel else int(n_outputs))
    n_targets = 1 if has_classes or loss.link is Link.SORTED else int(n_outputs)
    if loss.only_orders_rows and n_outputs > 1:
        raise ValueError(f"n_outputs is {n_outputs}, but a model for {loss.task} has one")
    n_targets += loss.is_survival
    # A query's hash, which is also its group; or the bounds that a structured array is read as.
    read_bytes = 2 * nbytes(np.float64) * loss.only_orders_rows
    label_bytes = np.min_scalar_type(-int(n_outputs)).itemsize * has_classes

    def shape(rows: int, weight_bytes: int = 0) -> SetShape:
        vector_bytes = rows * (label_bytes + read_bytes + weight_bytes)
        own = None if n_nonzeros is None else -(-n_nonzeros * rows // int(n_rows))
        entries: dict[str, Any] = {"n_nonzeros": own, "longest_row": -(-(own or 0) // rows)}
        return SetShape(rows, rows, has_weights=weight_bytes > 0, vector_bytes=vector_bytes, **entries)

    evals = {f"valid_{i}": shape(int(rows)) for i, rows in enumerate(eval_rows)}
    recipe = None
    if is_auto(params.n_estimators) and not obstacle(params, loss, int(n_rows), bool(evals), False):
        recipe = first_recipe(params, loss, (int(n_rows), int(n_features), n_targets), bool(evals), False)
    params = resolved(params)
    holds_out = holds_rows_out(params, n_rows) and not (evals or recipe)
    weight_bytes = nbytes(np.float64 if weighs_classes(params) else np.float32)  # for each derived array
    if holds_out:  # those rows have a copy of their number, weight and y, which may be float64
        held = shape(int(n_rows * params.validation_fraction) + int(n_outputs))
        row_bytes = nbytes(np.int64) + weight_bytes + (label_bytes or nbytes(np.float64, n_targets))
        evals = {HELD_OUT: replace(held, vector_bytes=held.n_rows * row_bytes)}
    train = shape(int(n_rows), weight_bytes * (weighs_classes(params) + holds_out))
    metrics = resolve(params.eval_metric, loss, loss.matches_outputs(n_targets), bool(evals or recipe))
    all_rows = sum(map(int, [n_rows, *eval_rows]))
    device = device_for(params, loss, all_rows, int(n_features), n_targets)
    resources = (planned_device(device), ThreadPool(params.n_jobs).size, 1)
    spec = FitSpec(params, loss, metrics, *resources, int(n_features), n_targets, train, evals)
    spec = replace(spec, n_column_bins=most_column_bins(spec.n_columns, n_nonzeros or 0, params.max_bin))
    spec = with_recipe(spec, recipe) if recipe else spec
    return choose_budget(spec, sizes.parse(params.memory_limit), SingleProcess()).report


def _if_sparse(n_nonzeros: Any, params: Parameters, n_rows: int, n_columns: int) -> int | None:
    """Check a count of non-zeros, and return it if such a matrix would get sparse bins."""
    if n_nonzeros is None:
        return None
    is_whole = isinstance(n_nonzeros, Integral) and not isinstance(n_nonzeros, bool)
    if not (is_whole and 0 <= (count := int(n_nonzeros)) <= n_rows * n_columns):
        raise ValueError(
            f"n_nonzeros must be a whole number from 0 to rows times features, not {n_nonzeros!r}"
        )
    return count if allows_sparse_bins(params) and is_mostly_zeros(n_rows, n_columns, count) else None
