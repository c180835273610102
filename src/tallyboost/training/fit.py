"""Setting a fit up: from checked examples to rows on the device, ready for the boosting loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tallyboost import metrics
from tallyboost.arrays import Array
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.data.binning import BinnedTable, learn_bins
from tallyboost.data.dataset import Examples
from tallyboost.data.target_means import encode_levels
from tallyboost.losses import Link, Loss
from tallyboost.params import Parameters
from tallyboost.training.boosting import Booster
from tallyboost.training.callbacks import Callback, EarlyStopping, FitState
from tallyboost.training.collective import Alone
from tallyboost.training.evaluation import Evaluator
from tallyboost.training.holdout import held_out_rows
from tallyboost.weights import Weights

HELD_OUT = "valid_0"


class _Targets:
    """One set's targets, weights and margins, in the forms that the kernels take."""

    def __init__(self, examples: Examples, loss: Loss, base_score: np.ndarray | None = None) -> None:
        self.y, margin = examples.target, examples.margin
        self.weights = weights = Weights.of(examples.weight, len(self.y))
        if loss.link is Link.IDENTITY:
            self.y, margin = weights.tamed(self.y), None if margin is None else weights.tamed(margin)
        self.base_score = loss.base_score(self.y, weights, margin) if base_score is None else base_score
        try:
            self.target, self._scores = loss.start(self.y, self.base_score, margin)
        except ValueError as error:
            raise ValueError(f"{examples.prefix}{error}") from None

    def rows(self, backend: Backend, bins: Array, scores: Array | None = None) -> Rows:
        if scores is None and self._scores is None:
            scores = backend.zeros((len(self.base_score), len(self.y)), np.float32)
        elif scores is None:
            scores = backend.asarray(self._scores)
        values = None if self.weights.values is None else backend.asarray(self.weights.values)
        return Rows(
            bins, backend.asarray(self.target), scores, backend.asarray(self.base_score), self.weights, values
        )


def fit(
    backend: Backend,
    params: Parameters,
    loss: Loss,
    train: Examples,
    evals: Mapping[str, Examples],
    keep: Callable[[FitState], None],
) -> None:
    """Train, and hand the result to `keep`, also when an error or Ctrl-C follows the first round.

    An eval set that has the training set's own table and margin shares its scores.
    """
    chosen = metrics.resolve(params.eval_metric, loss)
    cut_weights = Weights.of(train.weight, train.table.n_rows)
    held_out = None
    if params.early_stopping_rounds and not evals:
        held_out = held_out_rows(
            params, cut_weights, train.table.n_rows, None if loss.link is Link.IDENTITY else train.y
        )
        train, validation = _split(train, held_out)
        evals = {HELD_OUT: validation}
    targets = _Targets(train, loss)
    eval_targets = {name: _Targets(examples, loss, targets.base_score) for name, examples in evals.items()}
    for name, own in eval_targets.items():
        if metrics.AUC in chosen and np.ptp(own.weights.positive(own.y)) == 0:
            raise ValueError(f"eval_metric='auc' needs both classes, but the eval set {name!r} has only one")

    table = train.table
    if not isinstance(table, BinnedTable):
        table = learn_bins(table, cut_weights, params.max_bin, params.categorical_features, backend)
    encodings, encoded = encode_levels(
        table,
        targets.target,
        targets.weights,
        loss,
        params.random_state or 0,
        params.time_ordered,
        backend.threads,
    )
    schema = replace(table.schema, encodings=encodings)
    rows = targets.rows(backend, table.features(backend, encoded))

    evaluators = {}
    for name, examples in evals.items():
        if held_out is not None:
            own_rows = eval_targets[name].rows(backend, rows.bins[backend.asarray(held_out)])
        elif examples.table is train.table and examples.margin is train.margin:
            own_rows = eval_targets[name].rows(backend, rows.bins, rows.scores)
        else:
            bins = examples.binned_like(schema, backend).features_for(schema, backend)
            own_rows = eval_targets[name].rows(backend, bins)
        evaluators[name] = Evaluator(backend, own_rows, eval_targets[name].y, loss.link, chosen)

    history: dict[str, dict[str, list[float]]] = {
        name: {metric.name: [] for metric in chosen} for name in evals
    }
    state = FitState(params.n_estimators, history, schema, loss.link, targets.base_score)
    if params.verbose and not evals:
        state._measure_training = Evaluator(backend, rows, targets.y, loss.link, chosen).measure
    del table, encoded, targets, eval_targets, cut_weights
    booster = Booster(backend, params, loss, schema, rows, Alone())
    try:
        booster.run(state, evaluators, _callbacks(params, list(evals), chosen[0]))
    finally:
        if state.iteration >= 0:
            keep(state)


def _split(examples: Examples, held_out: np.ndarray) -> tuple[Examples, Examples]:
    """Held-out rows stay in the training table with weight 0, which saves copying the others."""
    y, weight, margin = (
        None if v is None else v[held_out] for v in (examples.y, examples.weight, examples.margin)
    )
    remaining = np.ones(examples.table.n_rows) if examples.weight is None else examples.weight.copy()
    remaining[held_out] = 0
    return replace(examples, weight=remaining), replace(examples, y=y, weight=weight, margin=margin)


def _callbacks(params: Parameters, eval_names: list[str], metric: metrics.Metric) -> list[Callback]:
    callbacks: list[Callback] = []
    if patience := params.early_stopping_rounds:
        callbacks.append(EarlyStopping(patience, eval_names[-1], metric.name, metric.greater_is_better))
    if params.verbose:
        from tallyboost.training.progress import reporter  # Rich is slow to import

        callbacks.append(reporter(params.verbose, params.n_estimators))
    return [*callbacks, *(params.callbacks or ())]
