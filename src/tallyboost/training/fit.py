"""Setting a fit up: from checked examples to rows on the device, ready for the boosting loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tallyboost import sizes
from tallyboost.arrays import Array
from tallyboost.backends.protocol import Backend
from tallyboost.data import target_means
from tallyboost.data.examples import Examples
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics.choice import Metrics, resolve
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters, is_monotone
from tallyboost.training import holdout, warm_start
from tallyboost.training.boosting import Booster
from tallyboost.training.callbacks import Callback, EarlyStopping, FitState, watchers_of
from tallyboost.training.evaluation import Evaluator, check_defined, only_defined
from tallyboost.training.features import Features
from tallyboost.training.job import HELD_OUT, Job, SetShape, matches_outputs
from tallyboost.training.placement import Placer
from tallyboost.training.planner import Choice, Limit, choose
from tallyboost.training.releasing import releasing
from tallyboost.training.shapes import shape_of
from tallyboost.training.targets import Targets, without_unknown_rows
from tallyboost.training.tree_builder import TreeBuilder
from tallyboost.weights import Weights


def fit(
    backend: Backend,
    params: Parameters,
    loss: Objective,
    train: Examples,
    evals: Mapping[str, Examples],
    keep: Callable[[FitState], None],
    earlier: Model | None = None,
    watchers: Sequence[Callback] | None = None,
) -> None:
    """Train, and hand the result to `keep`, also when an error or Ctrl-C follows the first round.

    With `earlier`, the fit goes on from that model's last round. `watchers` take the place of the progress
    report and of the user's callbacks.
    """
    run = _Fit(backend, params, loss, train, evals, earlier)
    try:
        with releasing(backend, lambda: run.n_rounds):
            run.train(watchers)
    finally:
        run.finish()
        if run.n_rounds:
            keep(run.state)


class _Fit:
    """Holds no buffers, so that they all go when `train` ends."""

    state: FitState

    def __init__(
        self,
        backend: Backend,
        params: Parameters,
        loss: Objective,
        train: Examples,
        evals: Mapping[str, Examples],
        earlier: Model | None,
    ) -> None:
        self._backend, self._params, self._loss, self._earlier = backend, params, loss, earlier
        known = without_unknown_rows(train)
        n_targets = _check_outputs(params, loss, known, evals, earlier)
        self._uncut, self._held_out = known, None
        """Held-out rows have a say in the cuts."""
        self._train, self._evals = known, evals
        if params.early_stopping_rounds and not evals:
            has_classes = (
                not loss.link.has_scale and known.target.ndim == 1 and known.target.dtype.kind == "i"
            )
            self._train, validation, self._held_out = holdout.split(params, known, has_classes)
            self._evals = {HELD_OUT: validation}
        self._metrics = resolve(params.eval_metric, loss, matches_outputs(loss, n_targets), bool(self._evals))

        reweighed = (known is not train) + (self._train is not known)
        reweighed += getattr(params, "class_weight", None) is not None
        resources = (backend.name, backend.threads.size, train.shard.team.size)
        shapes = shape_of(self._train, params, backend, reweighed), self._eval_shapes()
        job = Job(params, loss, self._metrics, *resources, train.layout[1], n_targets, *shapes)
        named = sizes.parse(params.memory_limit)
        self._choice = self._follow(job, Limit(named or backend.free_bytes(), named is not None))

    @property
    def n_rounds(self) -> int:
        return self.state.iteration + 1 if hasattr(self, "state") else 0

    def train(self, watchers: Sequence[Callback] | None) -> None:
        booster, builder = self._set_up()
        self._trim()
        booster.run(
            self._params, builder, _callbacks(self._params, list(self._evals), self._metrics, watchers)
        )

    def finish(self) -> None:
        if hasattr(self, "state"):
            self.state._training_metrics = None
            self.state._memory = replace(self._choice.plan(), peak=self._backend.meter.peak)
        self._trim()

    def _set_up(self) -> tuple[Booster, TreeBuilder]:
        backend, params, loss, earlier = self._backend, self._params, self._loss, self._earlier
        targets = Targets(self._train, loss, backend.threads, earlier.base_score.copy() if earlier else None)
        eval_targets = {
            n: Targets(e, loss, backend.threads, targets.base_score) for n, e in self._evals.items()
        }
        self._trim()
        for name, own in eval_targets.items():
            check_defined(self._metrics, own, name)
        schema = earlier.schema if earlier else self._learn_schema()
        for examples in (self._train, *self._evals.values()):
            examples.check_bins(schema)
        self._replan(schema, targets)

        placer = Placer(backend, self._choice.budget.binning_scratch)
        schema, n_retired, bins = placer.training(
            params, self._train, targets, schema, self._choice.job.n_encodings
        )
        features = Features(schema, params, n_retired)
        old_rounds = warm_start.rounds_under(earlier, features.records["direction"]) if earlier else []
        eval_bins = {
            name: self._eval_bins(placer, examples, schema, bins) for name, examples in self._evals.items()
        }
        self._trim()

        rows, evaluators = targets.rows(backend, bins), {}
        for name, own in eval_targets.items():
            scores = rows.scores if self._choice.job.evals[name].shares_scores else None
            evaluators[name] = Evaluator(
                backend, name, own.rows(backend, eval_bins[name], scores), own, self._metrics
            )
        for own_rows in (rows, *(evaluator.rows for evaluator in evaluators.values())):
            backend.meter.add(own_rows.target)
            if own_rows.weight_values is not None:
                backend.meter.add(own_rows.weight_values)
        for examples in (self._train, *self._evals.values()) if backend.name == "cpu" else ():
            for name in examples.copies:
                backend.meter.add(getattr(examples, name))
        history: dict[str, dict[str, list[float]]] = {n: {m: [] for m in self._metrics} for n in evaluators}
        state = FitState(params.n_estimators, history, schema, loss.link, targets.base_score)
        state._memory = self._choice.plan()
        if params.verbose and not evaluators:
            defined = only_defined(self._metrics, targets)
            state._training_metrics = Evaluator(backend, "train", rows, targets, defined).measure
        builder = TreeBuilder(backend, self._choice.job, self._choice.schedule, targets, features, rows)
        booster = Booster(backend, rows, evaluators, state)
        for trees in old_rounds:
            booster.add(trees)
        self.state = state  # not before, or a failure would cost a warm start some of its rounds
        return booster, builder

    def _eval_shapes(self) -> dict[str, SetShape]:
        shapes = {}
        for name, examples in self._evals.items():
            shape = shape_of(examples, self._params, self._backend)
            if self._held_out is not None:
                vectors = (examples.y, examples.weight, examples.margin, self._held_out)
                shape = replace(
                    shape, bins="made", vector_bytes=sum(v.nbytes for v in vectors if v is not None)
                )
            elif self._is_training_set(examples):
                shape = replace(shape, bins="given", shares_scores=True)
            shapes[name] = shape
        return shapes

    def _is_training_set(self, examples: Examples) -> bool:
        return examples.table is self._train.table and examples.margin is self._train.margin

    def _learn_schema(self) -> Schema:
        params, examples = self._params, self._uncut
        if examples.binned:
            return examples.binned.schema
        weights, options = (
            Weights.of(examples.weight, examples.shard),
            (params.max_bin, params.categorical_features),
        )
        return examples.learn_schema(weights, *options, self._backend, self._choice.budget.schema_scratch)

    def _replan(self, schema: Schema, targets: Targets) -> None:
        """Plan with what only the data could tell."""
        job, shard = self._choice.job, self._train.shard
        n_signals = targets.n_outputs if self._loss.link is Link.SOFTMAX else job.n_targets
        n_encodings = target_means.count_encodings(schema, n_signals)
        has_codes = self._train.binned and not job.train.copies_file
        has_weights = targets.weights.values is not None
        if (
            n_encodings
            or (targets.coverage < 1).any()
            or targets.has_gaps
            or has_weights != job.train.has_weights
        ):
            job = replace(
                job,
                train=replace(job.train, has_weights=has_weights),
                has_gaps=targets.has_gaps,
                coverage=targets.coverage,
                n_coded=0 if has_codes else sum(column.has_many_levels for column in schema.columns),
                n_encodings=n_encodings,
                n_old_encodings=len(schema.encodings),
                encoding_scratch=target_means.least_scratch(
                    schema, shard.n_rows, shard.total_rows, n_signals
                ),
            )
            self._choice = self._follow(job, self._choice.limit, self._choice.budget.spent_on_schema)
        self._trim()

    def _follow(self, job: Job, limit: Limit, spent: int = 0) -> Choice:
        choice = choose(job, limit, self._train.shard.team, spent)
        self._backend.page_bytes = choice.schedule.page_bytes
        self._backend.threads.size = choice.schedule.n_threads
        return choice

    def _eval_bins(self, placer: Placer, examples: Examples, schema: Schema, training_bins: Array) -> Array:
        if self._held_out is not None:
            return placer.rows_of(training_bins, self._held_out)
        return training_bins if self._is_training_set(examples) else placer.features(examples, schema)

    def _trim(self) -> None:
        """Between steps, so that what one freed is not held beside what the next allocates."""
        for examples in (self._uncut, *self._evals.values()):
            examples.release()
        self._backend.trim(self._choice.budget.total)


def _check_outputs(
    params: Parameters, loss: Objective, train: Examples, evals: Mapping[str, Examples], earlier: Model | None
) -> int:
    """Return the columns of y."""
    n_columns = train.target.shape[1] if train.target.ndim > 1 else 1
    for examples in evals.values():
        if examples.target.shape[1:] != train.target.shape[1:]:
            raise ValueError(
                f"{examples.prefix}y has shape {examples.target.shape}, "
                f"but the training y has {n_columns} column(s)"
            )
    if loss.link is Link.SOFTMAX and is_monotone(params):
        raise ValueError(
            "monotone_constraints cannot hold for more than two classes, whose probabilities sum to 1"
        )
    if earlier:
        warm_start.check(earlier, params.n_estimators, loss.link, loss._n_outputs(n_columns))
    return n_columns


def _callbacks(
    params: Parameters, eval_names: list[str], chosen: Metrics, watchers: Sequence[Callback] | None
) -> list[Callback]:
    callbacks: list[Callback] = []
    if patience := params.early_stopping_rounds:
        name, metric = next(iter(chosen.items()))
        callbacks.append(EarlyStopping(patience, eval_names[-1], name, metric.greater_is_better))
    return [*callbacks, *(watchers_of(params) if watchers is None else watchers)]
