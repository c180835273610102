"""One round of boosting: grow the trees, add them to the scores, and measure the eval sets."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.state import Measured, TrainingState
from tallyboost.training.tree.builder import TreeBuilder
from tallyboost.utils import phases


class Observer(Protocol):
    """An object that follows the new rounds of a fit, and may end it by setting `is_over`."""

    state: TrainingState | None
    """The fit's state, once the observer has seen it, so that the rounds so far outlive an error."""

    def observing(self, state: TrainingState) -> AbstractContextManager[None]: ...

    def after_round(self) -> None: ...


class Measurer(Protocol):
    def measure(self, iteration: int) -> dict[str, float]: ...


@dataclass(frozen=True)
class Member:
    """One booster of a bag, or the only one, with its own scores of the training rows."""

    params: Parameters
    builder: TreeBuilder
    rows: Rows


@dataclass(frozen=True)
class Booster:
    """The boosting loop's body: it adds rounds to `state`, and keeps every set's raw scores in step.

    A bag's members take turns. The model is their mean, so it has their trees at a share of the weight.
    """

    backend: Backend
    state: TrainingState
    members: list[Member]
    evaluators: Mapping[str, Measurer]
    eval_rows: Sequence[Rows]
    """The eval sets that have scores of their own."""
    hooks: list[RoundHook] = field(default_factory=list)

    def member(self, iteration: int) -> Member:
        return self.members[iteration % len(self.members)]

    def learning_rate(self, iteration: int) -> float:
        return learning_rate_of(self.member(iteration).params, iteration // len(self.members))

    @phases.timed(*phases.ROUND)
    def add_round(self) -> None:
        rate = self.learning_rate(iteration := len(self.state.rounds))
        round_ = Round(iteration, rate, rate)
        for hook in self.hooks:
            hook.before_trees(round_)
        last_turn = iteration - len(self.members)
        before = self.state.rounds[last_turn] if last_turn >= 0 else []
        trees = self.member(iteration).builder.grow_round(round_, before)
        self._finish(round_, _scaled(trees, 1 / len(self.members)), None, is_new=True)

    def replay_round(self, trees: list[Tree], measured: Measured | None) -> None:
        """Add a round that was grown before, with the bits that it gave then."""
        round_ = Round(len(self.state.rounds), trees[0].weight, trees[0].weight)
        for hook in self.hooks:
            hook.before_trees(round_)
        self._finish(round_, trees, measured, is_new=False)

    def _finish(self, round_: Round, trees: list[Tree], measured: Measured | None, is_new: bool) -> None:
        for hook in self.hooks:
            hook.after_trees(round_, trees)
        self._add_to_scores(self.member(round_.iteration), trees, is_new)
        if measured is None:
            measured = {name: each.measure(round_.iteration) for name, each in self.evaluators.items()}
        self.state.record(trees, measured)
        for hook in self.hooks:
            hook.after_round(round_)

    @phases.timed("scores", "add")
    def _add_to_scores(self, member: Member, trees: list[Tree], is_new: bool) -> None:
        backend, own = self.backend, _scaled(trees, len(self.members))
        forest = backend.forest_of(own)
        if not (is_new and member.builder.add_grown(forest)):
            backend.add_trees(forest, member.rows.bins, member.rows.scores)
        if self.eval_rows and own is not trees:
            forest = backend.forest_of(trees)
        for rows in self.eval_rows:
            backend.add_trees(forest, rows.bins, rows.scores)


def _scaled(trees: list[Tree], factor: float) -> list[Tree]:
    """Return the trees at other weights. These are rounded as a model's are, so that a replay is exact."""
    if factor == 1:
        return trees
    return [replace(tree, weight=float(np.float32(tree.weight * factor))) for tree in trees]
