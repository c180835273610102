"""The boosting loop."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from tallyboost import phases
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.callbacks import Callback
from tallyboost.training.evaluation import Evaluator
from tallyboost.training.scores import Scores
from tallyboost.training.state import FitState, History, values_at
from tallyboost.training.tree_builder import TreeBuilder


@dataclass(frozen=True)
class Booster:
    """Adds rounds and their metrics to `state`, which stays whole if this is interrupted."""

    state: FitState
    builder: TreeBuilder
    scores: Scores
    evaluators: Mapping[str, Evaluator]

    def run(self, params: Parameters, callbacks: Sequence[Callback]) -> None:
        state = self.state
        with ExitStack() as stack:
            state._begin(callbacks, stack)
            while not state._is_over and (iteration := state.iteration + 1) < params.n_estimators:
                self._add_round(params, iteration)
                state._ask(callbacks)

    @phases.timed(*phases.ROUND)
    def _add_round(self, params: Parameters, iteration: int) -> None:
        weight = self.state._dropout.birth_weight(iteration, learning_rate_of(params, iteration))
        self.scores.drop()
        self.builder.choose_term(iteration)
        trees = self.builder.grow_round(iteration, weight)
        self.scores.add(trees, self.builder.add_grown)
        self.state._record(trees, self._measure(iteration))

    def replay(self, rounds: Sequence[list[Tree]], history: History | None = None) -> None:
        """Add the rounds of a warm start, or those of a checkpoint with their `history`."""
        for iteration, trees in enumerate(rounds):
            self.scores.drop()
            self.builder.choose_term(iteration)
            self.scores.add(trees)
            measured = self._measure(iteration) if history is None else values_at(history, iteration)
            self.state._record(trees, measured)

    def _measure(self, iteration: int) -> dict[str, dict[str, float]]:
        return {name: evaluator.measure(iteration) for name, evaluator in self.evaluators.items()}
