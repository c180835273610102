"""The last stage of a fit: from bins to rounds of trees."""

from dataclasses import replace
from functools import partial
from itertools import count

from tallyboost.backends.protocol import Backend
from tallyboost.training.automatic.out_of_fold import FoldScores
from tallyboost.training.automatic.recipe import RecipeReport
from tallyboost.training.automatic.stopping import AutomaticStopping
from tallyboost.training.binning import Bins
from tallyboost.training.boosting import Booster, Measurer, Observer
from tallyboost.training.early_stopping import stopping_rules, watched_set
from tallyboost.training.evaluation.evaluator import Evaluator, only_defined
from tallyboost.training.members import AllRows, make_member
from tallyboost.training.plan import Plan
from tallyboost.training.problem import Problem
from tallyboost.training.resume import identity, warm_start
from tallyboost.training.resume.user_code import UserCodeCheck
from tallyboost.training.state import TrainingState, values_at
from tallyboost.training.tree.features import Features
from tallyboost.training.variants.calibration_rows import CalibrationRows
from tallyboost.training.variants.dart import Dart, at_birth
from tallyboost.training.variants.gam import TermSelector, lead_in
from tallyboost.training.variants.position_bias import PositionBias
from tallyboost.utils.tiles import Tiling


def train(backend: Backend, plan: Plan, bins: Bins, observer: Observer) -> TrainingState:
    """Replay the rounds of a checkpoint or a warm start, and add the rest. All workers take part."""
    params, schedule = plan.problem.params, plan.memory.schedule
    state = _initial_state(backend, plan, bins)
    try:
        with backend.scheduled(schedule.n_threads, schedule.page_bytes) as backend:
            booster, folds = _resumed_booster(backend, plan, bins, state)
            plan.problem.sets.release(backend, plan.memory.total)
            with observer.observing(state):
                while not state.is_over and len(state.rounds) < params.n_estimators:
                    booster.add_round()
                    backend.threads.limit.check()  # a GPU's rounds do not pass through the pool's own checks
                    observer.after_round()
            state.out_of_fold = folds.gathered() if folds else None
    finally:
        state.training_metrics = None  # it holds the buffers
        state.memory = replace(plan.memory.report, peak=backend.meter.peak)
    return state


def _initial_state(backend: Backend, plan: Plan, bins: Bins) -> TrainingState:
    problem = plan.problem
    state = TrainingState(
        int(problem.params.n_estimators),
        bins.schema,
        problem.loss.link.name.lower(),
        plan.targets.base_score,
        {name: {metric: [] for metric in problem.metrics} for name in bins.evals},
        {name: metric.greater_is_better for name, metric in problem.metrics.items()},
        memory=plan.memory.report,
        attributes={**problem.attributes, "device_": backend.name},
        n_inherited=problem.initial_model.n_inherited if problem.initial_model else 0,
        target_digest=plan.target_digest,
    )
    if evals := {name: (bins.evals[name], targets) for name, targets in plan.eval_targets.items()}:
        plain_columns = [column for column in range(len(bins.schema.columns)) if column not in plan.masks]
        state.watched_set = watched_set((bins.train, plan.targets), evals, plain_columns)
    if recipe := problem.recipe:
        names = bins.schema.feature_names[bins.schema.n_features - len(recipe.crosses) :]
        state.attributes["_recipe"] = RecipeReport.of(recipe, plan.memory.spec.n_features, names)
        if recipe.stops_by_folds:
            state.watched_set = next(name for name in map("valid_{}".format, count()) if name not in evals)
            state.history[state.watched_set] = {metric: [] for metric in problem.metrics}
    if problem.loss.is_distribution and (unseen := _calibrating_set(problem, state)) in evals:
        state.calibration_rows = CalibrationRows.of(backend, *evals[unseen])
    if problem.loss.is_survival and not plan.is_probe:
        state.calibration_rows = CalibrationRows.by_event(backend, bins.train, plan.targets)
    return state


def _calibrating_set(problem: Problem, state: TrainingState) -> str:
    return state.watched_set if problem.recipe else problem.sets.last_unseen() or ""


def _resumed_booster(
    backend: Backend, plan: Plan, bins: Bins, state: TrainingState
) -> tuple[Booster, FoldScores | None]:
    """Return a booster that has the rounds of any checkpoint or warm start, and is ready to add more."""
    params, sets, initial = plan.problem.params, plan.problem.sets, plan.problem.initial_model
    features, saved = Features(bins.schema, params, bins.n_retired), None
    rounds = warm_start.rounds_under(initial, features.records["direction"]) if initial else []
    state.n_initial = len(rounds)
    state.dropout, rounds = at_birth(params, rounds)
    if checkpoint := plan.problem.checkpoint:
        data = {"": (bins.train, plan.targets)}
        data |= {f"{name}'s ": (bins.evals[name], targets) for name, targets in plan.eval_targets.items()}
        digests = identity.of_data(
            bins.schema, initial, data, sets.train.info.groups, Tiling(backend.threads)
        )
        rounds, saved = checkpoint.restore(state, digests, sets, initial) or rounds, checkpoint.saved

    booster, folds = _booster(backend, plan, bins, features, state)
    if state.dropout.rate:  # it comes first, as the other hooks look at the scores that it leaves
        rows = booster.member(0).rows
        booster.hooks.append(Dart(backend, state.dropout, state.rounds, rows, booster.eval_rows))
    if bins.cell_weights:
        booster.hooks.append(TermSelector(booster, params, bins.cell_weights, rounds[: state.n_initial]))
    if checkpoint:
        booster.hooks.append(UserCodeCheck(booster, plan.problem, saved))
    if (recipe := plan.problem.recipe) and not params.early_stopping_rounds:
        rejoin = (
            AllRows(backend, plan, features, state, booster.members, folds)
            if folds and recipe.rejoins
            else None
        )
        booster.hooks.append(AutomaticStopping(state, recipe, rejoin))
    else:
        booster.hooks.extend(stopping_rules(params, state, lead_in(params), len(booster.members)))
    booster.hooks.extend([folds] if folds else [])
    if plan.targets.position is not None:  # it comes after the hook that chooses the best round
        booster.hooks.append(PositionBias(booster, plan.targets.position))

    for iteration, trees in enumerate(rounds):
        booster.replay_round(trees, values_at(saved.history, iteration) if saved else None)
    return booster, folds


def _booster(
    backend: Backend, plan: Plan, bins: Bins, features: Features, state: TrainingState
) -> tuple[Booster, FoldScores | None]:
    """Allocate the scores, the evaluators and each member's workspace."""
    spec, problem, metrics = plan.memory.spec, plan.problem, plan.problem.metrics
    weights = plan.folds.weights[: spec.n_members] if plan.folds else [plan.targets.weights]
    targets = list(map(plan.targets.weighted, weights))
    rows = [own.rows(backend, own_bins) for own, own_bins in zip(targets, bins.members, strict=True)]
    rows[0].by_column = bins.by_column
    evaluators: dict[str, Measurer] = {}
    eval_rows = []
    for name, eval_targets in plan.eval_targets.items():
        shared_scores = rows[0].scores if spec.evals[name].shares_scores else None
        eval_rows.append(eval_targets.rows(backend, bins.evals[name], shared_scores))
        evaluators[name] = Evaluator(backend, name, eval_rows[-1], eval_targets, metrics)
    vectors = [vector for each in (*rows, *eval_rows) for vector in (each.target, each.weight_values)]
    vectors += [array for each in problem.sets.every for array in each.copied_info.arrays().values()]
    for vector in vectors:  # a CPU uses them where the host made them, so the meter has not seen them yet
        if vector is not None and backend.holds(vector):
            backend.meter.add(vector)
    folds = None
    if plan.folds:
        folds = FoldScores(
            backend, state, problem.sets.train, plan.targets, plan.folds, [r.scores for r in rows]
        )
        if state.watched_set not in evaluators:
            evaluators[state.watched_set] = folds.measured_as(state.watched_set, metrics)
    if spec.params.verbose and not evaluators:
        defined = only_defined(metrics, targets[0])
        state.training_metrics = Evaluator(backend, "train", rows[0], targets[0], defined).measure
    members = list(map(partial(make_member, backend, plan, features), count(), targets, rows))
    own_scores = [each for each in eval_rows if each.scores is not rows[0].scores]
    return Booster(backend, state, members, evaluators, own_scores), folds
