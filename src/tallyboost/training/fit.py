"""Setting a fit up: from checked examples to rows on the device, ready for the boosting loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tallyboost.arrays import Array
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.data.examples import Examples
from tallyboost.data.target_means import count_encodings, encode_levels
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics.choice import Metrics, resolve
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Schema, row_width
from tallyboost.params import Parameters, is_monotone
from tallyboost.training import holdout, warm_start
from tallyboost.training.boosting import Booster
from tallyboost.training.callbacks import Callback, EarlyStopping, FitState
from tallyboost.training.evaluation import Evaluator, check_defined, only_defined
from tallyboost.training.features import Features
from tallyboost.training.targets import Targets, without_unknown_rows
from tallyboost.training.tree_builder import TreeBuilder
from tallyboost.weights import Weights

HELD_OUT = "valid_0"
_SCRATCH = 128 << 20


def fit(
    backend: Backend,
    params: Parameters,
    loss: Objective,
    train: Examples,
    evals: Mapping[str, Examples],
    keep: Callable[[FitState], None],
    earlier: Model | None = None,
) -> None:
    """Train, and hand the result to `keep`, also when an error or Ctrl-C follows the first round.

    With `earlier`, the fit goes on from that model's last round.
    """
    train = without_unknown_rows(train)
    _check_outputs(params, loss, train, evals, earlier)
    cut_weights = Weights.of(train.weight, train.shard)
    held_out = None
    if params.early_stopping_rounds and not evals:
        has_classes = not loss.link.has_scale and train.target.ndim == 1 and train.target.dtype.kind == "i"
        train, validation, held_out = holdout.split(params, train, has_classes)
        evals = {HELD_OUT: validation}
    targets = Targets(train, loss, backend.threads, earlier.base_score.copy() if earlier else None)
    eval_targets = {name: Targets(e, loss, backend.threads, targets.base_score) for name, e in evals.items()}
    chosen = resolve(params.eval_metric, loss, targets.matches_outputs, bool(evals))
    for name, own in eval_targets.items():
        check_defined(chosen, own, name)

    schema, features, bins = _features(backend, params, train, targets, cut_weights, earlier)
    old_rounds = warm_start.rounds_under(earlier, features.records["direction"]) if earlier else []
    rows = targets.rows(backend, bins)
    evaluators = {
        name: Evaluator(
            backend, name, _eval_rows(backend, schema, train, rows, evals[name], own, held_out), own, chosen
        )
        for name, own in eval_targets.items()
    }
    history: dict[str, dict[str, list[float]]] = {name: {metric: [] for metric in chosen} for name in evals}
    state = FitState(params.n_estimators, history, schema, loss.link, targets.base_score)
    if params.verbose and not evals:
        state._training_metrics = Evaluator(
            backend, "train", rows, targets, only_defined(chosen, targets)
        ).measure
    builder = TreeBuilder(backend, params, targets, features, rows, train.shard.team)
    del targets, eval_targets, cut_weights

    booster = Booster(backend, rows, evaluators, state)
    for trees in old_rounds:
        booster.add(trees)
    try:
        booster.run(params, builder, _callbacks(params, list(evals), chosen))
    finally:
        if state.iteration >= 0:
            keep(state)


def _check_outputs(
    params: Parameters, loss: Objective, train: Examples, evals: Mapping[str, Examples], earlier: Model | None
) -> None:
    n_columns = train.target[0].size if train.target.ndim > 1 else 1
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


def _features(
    backend: Backend,
    params: Parameters,
    train: Examples,
    targets: Targets,
    cut_weights: Weights,
    earlier: Model | None,
) -> tuple[Schema, Features, Array]:
    """Return the schema, its features, and the training rows' bins."""
    schema = (
        earlier.schema
        if earlier
        else train.learn_schema(cut_weights, params.max_bin, params.categorical_features, backend, _SCRATCH)
    )
    train.check_bins(schema)
    n_classes = targets.n_outputs if targets.loss.link is Link.SOFTMAX else None
    target = targets.target[: targets.y.shape[1]]
    n_new = count_encodings(schema, n_classes or len(target))
    bins = backend.zeros((train.shard.n_rows, row_width(schema.n_features + n_new)), np.uint8)
    codes = train.write_bins(schema, backend, bins, _SCRATCH)
    options = (n_classes, params.random_state or 0, params.time_ordered, backend.threads, _SCRATCH)
    encodings, encoded = encode_levels(schema, codes, target, targets.weights, *options)
    retired = warm_start.retired_encodings(schema.encodings, encodings)
    schema = replace(schema, encodings=retired + encodings)
    for rows, own in encoded:
        bins[rows, schema.n_features - n_new : schema.n_features] = backend.asarray(own)
    return schema, Features(schema, params, len(retired)), bins


def _eval_rows(
    backend: Backend,
    schema: Schema,
    train: Examples,
    rows: Rows,
    examples: Examples,
    targets: Targets,
    held_out: np.ndarray | None,
) -> Rows:
    """An eval set that has the training set's own table and margin shares its scores."""
    if held_out is not None:
        return targets.rows(backend, rows.bins[backend.asarray(held_out)])
    if examples.table is train.table and examples.margin is train.margin:
        return targets.rows(backend, rows.bins, rows.scores)
    examples.check_bins(schema)
    bins = backend.zeros((examples.shard.n_rows, row_width(schema.n_features)), np.uint8)
    examples.write_features(schema, backend, bins, _SCRATCH)
    return targets.rows(backend, bins)


def _callbacks(params: Parameters, eval_names: list[str], chosen: Metrics) -> list[Callback]:
    callbacks: list[Callback] = []
    if patience := params.early_stopping_rounds:
        name, metric = next(iter(chosen.items()))
        callbacks.append(EarlyStopping(patience, eval_names[-1], name, metric.greater_is_better))
    if params.verbose:
        from tallyboost.training.progress import reporter  # Rich is slow to import

        callbacks.append(reporter(params.verbose, params.n_estimators))
    return [*callbacks, *(params.callbacks or ())]
