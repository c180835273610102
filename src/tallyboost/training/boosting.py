"""The boosting loop."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.callbacks import Callback, FitState
from tallyboost.training.evaluation import Evaluator
from tallyboost.training.tree_builder import TreeBuilder


class Booster:
    """Adds rounds and their metrics to `state`, which stays whole if this is interrupted."""

    def __init__(
        self, backend: Backend, train: Rows, evaluators: Mapping[str, Evaluator], state: FitState
    ) -> None:
        self._backend, self._evaluators, self._state = backend, evaluators, state
        self._scored = [train, *(e.rows for e in evaluators.values() if e.rows.scores is not train.scores)]

    def run(self, params: Parameters, builder: TreeBuilder, callbacks: Sequence[Callback]) -> None:
        state = self._state
        with ExitStack() as stack:
            for callback in callbacks:
                callback.before_fit(state)
                stack.callback(callback.after_fit, state)
            for iteration in range(state.iteration + 1, params.n_estimators):
                self.add(builder.grow_round(iteration, learning_rate_of(params, iteration)))
                stop_requests = [callback.after_round(state) for callback in callbacks]
                if any(stop_requests):
                    break

    def add(self, trees: list[Tree]) -> None:
        """Add one round: a new one, or one of the model that a warm start continues."""
        forest = self._backend.forest_of(trees)
        for rows in self._scored:
            self._backend.add_trees(forest, rows.bins, rows.scores)
        iteration = self._state.iteration + 1
        self._state._record(trees, {name: e.measure(iteration) for name, e in self._evaluators.items()})
