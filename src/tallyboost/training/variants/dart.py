"""DART: which earlier rounds sit out each round, and the weights that follow (Rashmi and Gilad-Bachrach).

A tree grown while k rounds sit out gets the weight rate / (k + rate), and theirs shrink by that share,
as in XGBoost. So the weights at any round follow from the seed and from those that the trees were born with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.exact import hashing
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of, seed_of
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.utils import phases
from tallyboost.utils.arrays import row_ranges

DROPS_PER_PASS = 8
"""Dropped rounds share a pass over the bins, but not so many that a GPU's plan would grow with the model."""


@dataclass(frozen=True)
class Dropout:
    """The rule for which rounds DART drops, and for the weights that follow."""

    rate: float = 0.0
    seed: int = 0
    max_drop: int | None = None
    first: int = 0
    """The first round that may drop others. Earlier ones came with a warm start, at their final weights."""

    def dropped(self, iteration: int) -> np.ndarray:
        """Return the earlier rounds that sit out."""
        if not self.rate or iteration < self.first:
            return np.empty(0, np.intp)
        key = hashing.draws(self.seed, hashing.Purpose.DROPS, iteration, iteration + 1)
        draws = hashing.draw(key, np.arange(iteration, dtype=np.uint64))
        dropped = np.flatnonzero(draws <= hashing.threshold(self.rate))
        return np.sort(dropped[np.argsort(draws[dropped], kind="stable")[: self.max_drop]])

    def birth_weight(self, iteration: int, learning_rate: float) -> float:
        n_dropped = len(self.dropped(iteration))
        return learning_rate / (n_dropped + learning_rate) if n_dropped else learning_rate

    def settled(self, rounds: Sequence[list[Tree]]) -> list[list[Tree]]:
        """Given rounds at their birth weights, return them as they stand after the last."""
        if not self.rate:
            return list(rounds)
        weights = np.array([trees[0].weight for trees in rounds], np.float32)
        for iteration in range(self.first, len(rounds)):
            dropped = self.dropped(iteration)
            weights[dropped] = shrunk(weights[dropped], weights[iteration])
        return list(map(reweighted, rounds, weights.tolist()))


def shrunk(weights: np.ndarray, birth_weight: float) -> np.ndarray:
    """Return the float32 weights of dropped rounds, once the new one has joined them."""
    return weights * (np.float32(1) - np.float32(birth_weight))


def reweighted(trees: list[Tree], weight: float) -> list[Tree]:
    return [replace(tree, weight=weight) for tree in trees]


class Dart(RoundHook):
    """A hook that takes a round's dropped trees out of the scores, and puts them back shrunk."""

    def __init__(
        self, backend: Backend, dropout: Dropout, rounds: list[list[Tree]], train: Rows, evals: Sequence[Rows]
    ) -> None:
        self._backend, self._dropout, self._rounds = backend, dropout, rounds
        self._train, self._evals = [train], evals
        self._weights = np.empty(0, np.float32)
        """Each round's present weight."""

    @phases.timed("scores", "drop")
    def before_trees(self, round_: Round) -> None:
        self._dropped = self._dropout.dropped(round_.iteration)
        round_.weight = self._dropout.birth_weight(round_.iteration, round_.learning_rate)
        self._add_dropped(-self._weights[self._dropped], self._train)

    @phases.timed("scores", "add")
    def after_trees(self, round_: Round, trees: list[Tree]) -> None:
        before = self._weights[self._dropped]
        self._weights[self._dropped] = after = shrunk(before, trees[0].weight)
        self._weights = np.append(self._weights, np.float32(trees[0].weight))
        self._add_dropped(after, self._train)
        self._add_dropped(after - before, self._evals)

    def _add_dropped(self, weights: np.ndarray, sets: Sequence[Rows]) -> None:
        for part in row_ranges(len(weights), DROPS_PER_PASS) if sets else ():
            chosen = zip(self._dropped[part].tolist(), weights[part].tolist(), strict=True)
            trees = [tree for n, weight in chosen for tree in reweighted(self._rounds[n], weight)]
            forest = self._backend.forest_of(trees)
            for rows in sets:
                self._backend.add_trees(forest, rows.bins, rows.scores)


def at_birth(params: Parameters, rounds: list[list[Tree]]) -> tuple[Dropout, list[list[Tree]]]:
    """Return the fit's dropout, and the rounds to replay under it.

    If these parameters explain the rounds' weights, their drops are made again, since that rounds the scores
    as an unbroken fit does. Otherwise the rounds are taken as they stand.
    """
    dropout = Dropout(float(params.drop_rate), seed_of(params), params.max_drop)
    if not dropout.rate:
        return dropout, rounds
    weights = (dropout.birth_weight(i, learning_rate_of(params, i)) for i in range(len(rounds)))
    born = list(map(reweighted, rounds, weights))
    if all(a[0].weight == b[0].weight for a, b in zip(dropout.settled(born), rounds, strict=True)):
        return dropout, born
    return replace(dropout, first=len(rounds)), rounds
