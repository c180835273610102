"""The stage between planning and binning, in which short fits choose an automatic fit's rate and crosses.

A probe runs the same stages as the fit itself, on the first of its folds. It depends only on the data and the
seed, so a resumed fit simply probes again.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.encoding import crossing
from tallyboost.data.encoding.crossing import Candidate
from tallyboost.data.encoding.level_sums import count_statistics
from tallyboost.metrics.custom import resolve
from tallyboost.model.ensemble import Model
from tallyboost.params import is_auto
from tallyboost.training import holdout
from tallyboost.training.automatic.recipe import PROBE_KIND, Recipe, kinds_of, obstacle
from tallyboost.training.automatic.shapes import MAX_CANDIDATES
from tallyboost.training.binning import bin_sets, has_unseen_set
from tallyboost.training.plan import Plan, replanned
from tallyboost.training.state import TrainingState
from tallyboost.training.train import train
from tallyboost.training.tree.features import constrained_columns, interaction_masks
from tallyboost.utils import phases

_RATE, _MAX_ROUNDS, _PATIENCE = 0.25, 80, 8
_MUCH_TO_LEARN = 76
"""If a probe is best after so many rounds, the boosters get deeper trees."""
_ENOUGH_ROWS = 3_000
"""A probe takes folds until they hold so many rows, or until the effort allows no more."""
_PATH_FACTOR = 1.5
"""A fit's learning rate times its best round is about this multiple of the same product in a probe."""
_N_IN_TRIPLES = 5


def choose_recipe(backend: Backend, plan: Plan) -> Plan:
    """Return the plan with its folds and its final recipe, if it is automatic. All workers take part."""
    problem = plan.problem
    if not (recipe := problem.recipe):
        return plan
    is_unseen, n_rows = has_unseen_set(backend, plan), plan.targets.weights.n_positive
    if reason := obstacle(recipe.given, problem.loss, n_rows, is_unseen, bool(problem.initial_model)):
        return _as_plain(plan, recipe, reason)
    recipe = replace(recipe, stops_by_folds=not is_unseen)
    if recipe.fraction:
        examples = plan.problem.sets.train
        folds = holdout.folds_of(
            recipe.largest_params, examples, plan.targets.weights, len(recipe.kinds), plan.has_copies
        )
        if not folds:
            return _without_folds(plan, recipe)
        plan = replace(plan, folds=folds)
    if recipe.is_probed:
        with phases.opaque_step("set-up", "probes"):
            recipe = _Prober(backend, plan, replace(recipe, is_probed=False)).refine()
    if plan.targets.traits.has_outliers:  # a split must be free to part them from the other rows
        recipe = replace(recipe, kinds=tuple(kind.exact() for kind in recipe.kinds))
    if len(recipe.kinds) == 1 and not recipe.stops_by_folds:
        plan, recipe = replace(plan, folds=None), replace(recipe, fraction=0.0)
    return replanned(plan, recipe)


def _without_folds(plan: Plan, recipe: Recipe) -> Plan:
    """Fall back on the eval set, or else on a plain booster."""
    reason = (
        f"no {'row' if plan.problem.sets.train.info.groups is None else 'group'} can be spared from training"
    )
    if not recipe.stops_by_folds:
        lone = replace(recipe, kinds=recipe.kinds[:1], fraction=0.0, is_probed=False)
        return replanned(plan, lone.because(n_bags=reason, learning_rate=reason, crosses=reason))
    if recipe.given.early_stopping_rounds and not plan.problem.sets.evals:
        raise ValueError(f"early_stopping_rounds needs rows to hold out, and {reason}: pass an eval_set")
    return _as_plain(plan, recipe, reason)


def _as_plain(plan: Plan, recipe: Recipe, reason: str) -> Plan:
    return replanned(replace(plan, problem=plan.problem.as_plain(recipe.given, reason)), None)


@dataclass(frozen=True)
class _Outcome:
    loss: float
    """The best value of the first metric, negated if greater is better."""
    n_rounds: float
    """The rounds that each booster took to reach it."""
    model: Model


class _NullObserver:
    """The observer of a probe, which no callback sees."""

    state: TrainingState | None = None

    @contextmanager
    def observing(self, state: TrainingState) -> Iterator[None]:
        yield

    def after_round(self) -> None:
        pass


class _Prober:
    """A runner of the short fits that refine one recipe."""

    def __init__(self, backend: Backend, plan: Plan, recipe: Recipe) -> None:
        self._backend, self._recipe, self._effort, problem = backend, recipe, recipe.effort, plan.problem
        self._schema, self._n_statistics = (
            plan.schema,
            count_statistics(plan.targets.n_classes or problem.n_targets),
        )
        self._constrained = constrained_columns(plan.schema.layout, problem.params)
        self._groups = interaction_masks(plan.schema, problem.params.interaction_constraints)

        given = copy.copy(recipe.given)
        given.learning_rate, given.early_stopping_rounds, given.verbose = _RATE, _PATIENCE, False
        wanted = math.ceil(_ENOUGH_ROWS / (recipe.fraction * plan.targets.weights.n_positive))
        kinds = (PROBE_KIND,) * min(wanted, self._effort.n_probe_folds, len(recipe.kinds))
        self._probe = replace(recipe, given=given, kinds=kinds, max_rounds=_MAX_ROUNDS, stops_by_folds=True)
        is_users = problem.loss.runs_user_code and not problem.loss.is_distribution
        metrics = problem.metrics if is_users else resolve(None, problem.loss, True, True)
        problem = replace(problem, sets=replace(problem.sets, evals={}), metrics=metrics, checkpoint=None)
        self._plan = replace(plan, problem=problem, eval_targets={}, is_probe=True)

    def refine(self) -> Recipe:
        """Return the recipe with the crosses that helped a probe, and the rate and depth that suit it."""
        best = plain = self._run(())
        gains = np.bincount(plain.model.schema.feature_columns + 1, _gains(plain.model))[1:]  # but for words
        ranked = [
            p for p in np.argsort(-gains, kind="stable").tolist() if gains[p] and p not in self._constrained
        ]
        kept, verdicts = list[Candidate](), []
        for kind, candidates in (
            ("categories", self._category_candidates(ranked)),
            ("numbers", self._number_candidates(ranked)),
        ):
            if self._recipe.given.crosses not in ("auto", kind) or not (
                candidates := self._allowed(candidates)
            ):
                continue
            outcome = self._run([*kept, *candidates])
            change = (outcome.loss - best.loss) / (abs(best.loss) or 1)
            verdicts.append(f"those of {kind} changed a probe's loss by {change:+.1%}")
            if outcome.loss < best.loss:
                best, kept = outcome, kept + self._strongest(outcome.model, candidates)
        low, high = self._effort.rates
        rate = min(max(_PATH_FACTOR * _RATE * best.n_rounds / self._effort.n_rounds, low), high)
        rate = (
            float(f"{rate:.2g}") if is_auto(self._recipe.given.learning_rate) else self._recipe.learning_rate
        )
        usual = kinds_of(len(self._recipe.kinds))
        kinds = self._recipe.kinds if best.n_rounds >= _MUCH_TO_LEARN else usual
        return replace(self._recipe, kinds=kinds, learning_rate=rate, crosses=tuple(kept)).because(
            max_depth="the usual" if kinds == usual else "deeper, as the probe was still learning at its end",
            learning_rate=f"a probe at {_RATE} was best after {best.n_rounds:.0f} rounds",
            crosses=", and ".join(verdicts) or "there were none to try",
        )

    def _run(self, crosses: Sequence[Candidate]) -> _Outcome:
        plan = replanned(self._plan, replace(self._probe, crosses=tuple(crosses)))
        state = train(self._backend, plan, bin_sets(self._backend, plan), _NullObserver())
        assert state.best_score is not None
        sign, model = -1 if next(iter(state.greater_is_better.values())) else 1, state.unpruned_model()
        return _Outcome(
            sign * state.best_score, (len(model.round_starts) - 1) / len(self._probe.kinds), model
        )

    def _number_candidates(self, ranked: list[int]) -> list[Candidate]:
        numbers = [p for p in ranked if crossing.is_crossable_number(self._schema.columns[p])]
        return crossing.number_candidates(numbers[: self._effort.n_leading])

    def _category_candidates(self, ranked: list[int]) -> list[Candidate]:
        categories = [p for p in ranked if crossing.is_crossable_category(self._schema.columns[p])]
        sets = crossing.category_sets(self._schema, categories[: self._effort.n_leading], _N_IN_TRIPLES)
        n_sets = MAX_CANDIDATES * self._effort.n_crosses // self._n_statistics
        return [Candidate(own, statistic) for own in sets[:n_sets] for statistic in range(self._n_statistics)]

    def _allowed(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates whose columns `interaction_constraints` lets interact."""
        if not self._groups.size:
            return candidates
        return [each for each in candidates if np.bitwise_and.reduce(self._groups[list(each.columns)]).any()]

    def _strongest(self, model: Model, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates with the most gain, in their order. They are the model's last features."""
        gains = _gains(model)[-len(candidates) :]
        chosen = np.sort(np.argsort(-gains, kind="stable")[: self._effort.n_crosses])
        return [candidates[position] for position in chosen.tolist() if gains[position] > 0]


def _gains(model: Model) -> np.ndarray:
    """Return each feature's total gain."""
    return np.bincount(model.nodes["feature"], model.gains, model.schema.n_features)
