"""The boosting loop."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from tallyboost import hashing
from tallyboost.backends.layout import HESSIAN
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.losses import Loss
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters
from tallyboost.training.callbacks import Callback, FitState
from tallyboost.training.collective import Collective
from tallyboost.training.evaluation import Evaluator
from tallyboost.training.grower import Grower
from tallyboost.training.plan import Shape, describe_features, plan_trees


class Booster:
    def __init__(
        self,
        backend: Backend,
        params: Parameters,
        loss: Loss,
        schema: Schema,
        train: Rows,
        collective: Collective,
    ) -> None:
        self._backend, self._params, self._loss = backend, params, loss
        self._train, self._collective = train, collective
        n_rows, weights = len(train.target), train.weights
        repeats = int(weights.total) if weights.most_repeats else weights.n_positive
        totals = np.array([n_rows, repeats, round(min(weights.total, 2**40)), weights.values is not None])
        collective.all_reduce(totals)
        total_rows, self._total_repeats, total_weight, weighted = totals.tolist()

        shape = Shape(n_rows, schema.n_features, collective.first_row, total_rows, total_weight, weighted > 0)
        settings = plan_trees(params, loss, shape)
        self._work = work = Workspace(backend, settings, describe_features(schema))
        work.pairs[loss.n_outputs :, :, HESSIAN] = 1  # the pair that counts rows, if there is one
        self._gradients = backend.gradient_kernels(work, train)
        self._grower = Grower(backend, work, train, collective)

    def run(
        self, state: FitState, evaluators: Mapping[str, Evaluator], callbacks: Sequence[Callback]
    ) -> None:
        """Add trees and their metrics to `state`, which stays whole if this is interrupted."""
        params = self._params
        scored = [
            self._train,
            *(e.rows for e in evaluators.values() if e.rows.scores is not self._train.scores),
        ]
        with ExitStack() as stack:
            for callback in callbacks:
                callback.before_fit(state)
                stack.callback(callback.after_fit, state)
            for iteration in range(params.n_estimators):
                key = hashing.draws(
                    params.random_state or 0, hashing.Purpose.TREES, iteration, iteration + 1
                )[0]
                self._update_gradients()
                tree = self._grower.grow(key, params.learning_rate)
                forest = self._backend.forest_of_tree(tree)
                for rows in scored:
                    self._backend.add_trees(forest, rows.bins, rows.scores)
                state._record(tree, {name: evaluator.measure() for name, evaluator in evaluators.items()})
                stop_requests = [callback.after_round(state) for callback in callbacks]
                if any(stop_requests):
                    break

    def _update_gradients(self) -> None:
        largest, sums = self._work.magnitudes[0], self._work.magnitudes[1]
        self._gradients.compute(self._loss.link)
        self._collective.all_reduce(largest, "max")
        self._gradients.sum_magnitudes()
        self._collective.all_reduce(sums)
        self._gradients.quantize(float(self._total_repeats))
