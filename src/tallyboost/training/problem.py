"""The first stage of a fit: what is to be learned, with every check that needs no device."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tallyboost.data.examples import Examples
from tallyboost.losses.objective import Objective
from tallyboost.metrics.custom import Metrics, resolve
from tallyboost.model.ensemble import Model
from tallyboost.params import (
    AUTO_ROUNDS,
    FEW_OUTPUTS_THRESHOLDS,
    Parameters,
    is_additive,
    is_auto,
    is_monotone,
    lever_in_use,
    resolved,
)
from tallyboost.training.automatic.recipe import Recipe, RecipeReport, first_recipe, has_few_targets, obstacle
from tallyboost.training.resume import warm_start
from tallyboost.training.resume.checkpoint import OpenCheckpoint
from tallyboost.training.sets import Sets, has_size_of
from tallyboost.utils import phases


@dataclass(frozen=True)
class Problem:
    """A fit's parameters, loss, metrics and rows, and what it goes on from."""

    params: Parameters
    """A copy of the user's, with numbers for "auto". With a `recipe`, they are its largest booster's."""
    loss: Objective
    metrics: Metrics
    sets: Sets
    n_targets: int
    """The number of columns of y."""
    initial_model: Model | None = None
    """The model that a warm start continues."""
    checkpoint: OpenCheckpoint | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """The estimator's fitted attributes that the rows have settled, such as `classes_`."""
    recipe: Recipe | None = None
    """None for a plain booster."""

    @property
    def n_initial(self) -> int:
        return len(self.initial_model.round_starts) - 1 if self.initial_model else 0

    def following(self, recipe: Recipe) -> "Problem":
        params = recipe.largest_params
        params.n_estimators += self.n_initial
        return replace(self, params=params, recipe=recipe)

    def as_plain(self, given: Parameters, reason: str | None = None) -> "Problem":
        """Return the problem of one plain booster. An automatic fit has a `reason` to fall back on that."""
        # Each split suits some targets better than others, and random thresholds spread that error out.
        is_smoothed = has_few_targets(self.loss, self.n_targets) and given.colsample_bynode is None
        n_thresholds = FEW_OUTPUTS_THRESHOLDS if is_smoothed and not is_additive(given) else None
        params = resolved(given, n_estimators=self.n_initial + AUTO_ROUNDS, random_thresholds=n_thresholds)
        report = RecipeReport.plain(params.n_estimators, reason) if reason else None
        if report and (lever := lever_in_use(given)):
            warnings.warn(f"{lever} has no effect: the fit is {report.reasons['n_estimators']}", stacklevel=2)
        return replace(self, params=params, recipe=None, attributes={**self.attributes, "_recipe": report})


def make_problem(
    params: Parameters,
    loss: Objective,
    train: Examples,
    evals: Mapping[str, Examples],
    initial_model: Model | None = None,
    checkpoint: OpenCheckpoint | None = None,
) -> Problem:
    """Check that the parts fit together, and hold rows out for early stopping. All workers take part."""
    n_targets = train.target.shape[1] if train.target.ndim > 1 else 1
    for examples in evals.values():
        if examples.target.shape[1:] != train.target.shape[1:]:
            raise ValueError(
                f"{examples.prefix}y has shape {examples.target.shape}, "
                f"but the training y has {n_targets} column(s)"
            )
    if loss.n_classes and is_monotone(params):
        raise ValueError(
            "monotone_constraints cannot hold for more than two classes, whose probabilities sum to 1"
        )
    if train.info.groups is None:
        train = train.with_info(groups=train.info.qid)
    if checkpoint and checkpoint.version_1_schema:
        train = train.with_info(groups=None)  # `cross_validate` did not pass them on then
        params = resolved(params, subsample=1.0)
        params.max_drop = None  # its trees' weights follow from the drops of the time
    with phases.step("ingest", "holding out"):
        problem = Problem(
            params, loss, {}, Sets.of(params, train, evals), n_targets, initial_model, checkpoint
        )
        problem = _automatic(problem) if is_auto(params.n_estimators) else problem.as_plain(params)
        sets = (
            replace(problem.sets, is_automatic=True)
            if problem.recipe
            else problem.sets.for_early_stopping(problem.params)
        )
    if initial_model:
        warm_start.check(initial_model, problem.params.n_estimators, loss.link, loss.n_outputs(n_targets))
    is_measured = bool(sets.evals or problem.recipe)
    metrics = resolve(params.eval_metric, loss, loss.matches_outputs(n_targets), is_measured)
    return replace(problem, sets=sets, metrics=metrics)


def _automatic(problem: Problem) -> Problem:
    """Return the problem with its first recipe, unless it must be a plain booster. All workers take part.

    An eval set of the training set's size may be a copy, which only its bins will tell. Until then, the
    recipe has folds if it can.
    """
    given, loss, sets, is_warm = problem.params, problem.loss, problem.sets, bool(problem.initial_model)
    weights = sets.train.weights()
    if reason := obstacle(given, loss, weights.n_positive, bool(sets.evals), is_warm):
        return problem.as_plain(given, reason)
    is_unseen = not all(has_size_of(weights, each.weights()) for each in sets.evals.values())
    is_unseen |= obstacle(given, loss, weights.n_positive, False, is_warm) is not None
    shape = weights.n_positive, sets.train.layout[1], problem.n_targets
    return problem.following(first_recipe(given, loss, shape, is_unseen, is_warm))
