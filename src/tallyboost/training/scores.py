"""Keeping the raw scores of the training and eval sets in step with the trees."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tallyboost import phases
from tallyboost.arrays import row_ranges
from tallyboost.backends.protocol import Backend, Forest
from tallyboost.backends.workspace import Rows
from tallyboost.model.ensemble import Tree
from tallyboost.training.dropout import Dropout, reweighted, shrunk

DROPS_PER_PASS = 8
"""Dropped rounds share a pass over the bins, but not so many that a GPU's plan would grow with the model."""


class Scores:
    """Call `drop` and then `add` for every round. The same calls give the same bits, so a replay is exact."""

    def __init__(self, backend: Backend, train: Rows, evals: Iterable[Rows], dropout: Dropout) -> None:
        self._backend, self._dropout, self._train = backend, dropout, [train]
        self._evals = [rows for rows in evals if rows.scores is not train.scores]
        self._rounds: list[list[Tree]] = []
        self._weights: list[float] = []
        self._dropped: list[int] = []

    def drop(self) -> None:
        """Take the rounds that sit out the next one out of the training scores."""
        self._dropped = self._dropout.dropped(len(self._rounds)).tolist()
        if self._dropped:
            with phases.step("scores", "drop"):
                self._add_dropped(-self._dropped_weights(), self._train)

    @phases.timed("scores", "add")
    def add(self, trees: list[Tree], shortcut: Callable[[Forest], bool] = lambda _: False) -> None:
        """`shortcut` may add the trees to the training scores, and says whether it did."""
        if self._dropped:
            before = self._dropped_weights()
            after = shrunk(before, trees[0].weight)
            self._add_dropped(after, self._train)
            self._add_dropped(after - before, self._evals)
            for number, weight in zip(self._dropped, after.tolist(), strict=True):
                self._weights[number] = weight
        forest = self._backend.forest_of(trees)
        self._add(forest, self._evals if shortcut(forest) else self._train + self._evals)
        self._rounds.append(trees)
        self._weights.append(trees[0].weight)

    def _dropped_weights(self) -> np.ndarray:
        return np.array([self._weights[number] for number in self._dropped], np.float32)

    def _add_dropped(self, weights: np.ndarray, sets: Sequence[Rows]) -> None:
        for some in row_ranges(len(weights), DROPS_PER_PASS) if sets else ():
            chosen = zip(self._dropped[some], weights[some].tolist(), strict=True)
            trees = [tree for n, weight in chosen for tree in reweighted(self._rounds[n], weight)]
            self._add(self._backend.forest_of(trees), sets)

    def _add(self, forest: Forest, sets: Sequence[Rows]) -> None:
        for rows in sets:
            self._backend.add_trees(forest, rows.bins, rows.scores)
