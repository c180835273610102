"""Which terms an additive model has, and whose turn each round is.

A round's trees each take the one column that gains most at the root. After a lead-in of such rounds the
pairs are chosen. They cannot compete at the root, where a pure interaction gains nothing. So a round goes to
the pair, or to the single columns, whose last round gained most, and every few go in turn to keep that fresh.
All of this follows from the rounds so far, so a replay restores it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tallyboost.data.inputs.table import column_position
from tallyboost.model.ensemble import Tree
from tallyboost.model.schema import Schema
from tallyboost.model.terms import Term, term_of
from tallyboost.params import Parameters, finds_pairs, max_pairs, seed_of
from tallyboost.training.boosting import Booster
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.tree.features import interaction_masks
from tallyboost.training.variants.interactions import CellWeights, InteractionSearch
from tallyboost.utils import phases

_LEAD_IN = 100
_ROUNDS_PER_TURN = 4


def lead_in(params: Parameters) -> int:
    """Return the rounds before the first pair's."""
    return min(_LEAD_IN, int(params.n_estimators) // 2) if max_pairs(params) else 0


class TermSelector(RoundHook):
    """A hook that gives each round its term, and keeps `state.term_weights` up to date."""

    def __init__(
        self, booster: Booster, params: Any, cell_weights: CellWeights, initial: Sequence[list[Tree]]
    ) -> None:
        self._params, self._cell_weights, self._builder = params, cell_weights, booster.member(0).builder
        self._backend, self._state, self._rows = booster.backend, booster.state, booster.member(0).rows
        self._schema = schema = booster.state.schema
        self._start, self._groups = lead_in(params), interaction_masks(schema, params.interaction_constraints)
        self._gains: dict[Term | None, float] = {}
        """The gain of each pair's last round. None stands for the single columns."""
        columns = schema.feature_columns
        terms = dict.fromkeys(term_of(tree, columns) for trees in initial for tree in trees)
        used = [term for term in terms if len(term) > 1]
        self._adopt(used if finds_pairs(params) else self._named())
        if len(used) > max_pairs(params) or not set(used) <= set(self._pairs):
            raise ValueError(
                f"warm_start cannot drop pairs that the model's trees use, but interactions="
                f"{params.interactions!r} has no room for all {len(used)}: see interactions_"
            )

    @phases.timed("pair search", "terms")
    def before_trees(self, round_: Round) -> None:
        if round_.iteration == self._start:
            if finds_pairs(self._params):
                self._find_interactions(round_.iteration)
            self._gains = dict.fromkeys([*self._pairs, None], math.inf) if self._pairs else {}
        if turns := list(self._gains):
            turn, rest = divmod(round_.iteration - self._start, _ROUNDS_PER_TURN)
            round_.columns = max(turns, key=self._gains.__getitem__) if rest else turns[turn % len(turns)]

    def after_trees(self, round_: Round, trees: list[Tree]) -> None:
        if self._gains:
            self._gains[round_.columns] = _total_gain(trees)

    def _find_interactions(self, iteration: int) -> None:
        """Take the strongest pairs, in that order. Those of a warm start keep their places."""
        columns = self._schema.columns
        weights = [self._state.term_weights[position,] for position in range(len(columns))]
        search = InteractionSearch(self._backend, self._rows, columns, weights, seed_of(self._params))
        for work, gain_weights in self._builder.gradient_pairs(iteration):
            search.add(work, gain_weights)
        n_columns = len(search.strengths)
        order = np.argsort(-search.strengths, axis=None, kind="stable")
        ranked = (divmod(int(cell), n_columns) for cell in order)
        fresh = (p for p in ranked if p[0] < p[1] and p not in self._pairs and self._may_interact(p))
        pairs = [*self._pairs, *itertools.islice(fresh, max_pairs(self._params) - len(self._pairs))]
        self._adopt(sorted(pairs, key=lambda pair: (-search.strengths[pair], pair)))

    def _adopt(self, pairs: list[Term]) -> None:
        singles = [(position,) for position in range(len(self._schema.columns))]
        self._pairs = pairs
        self._state.term_weights = self._cell_weights.of_terms([*singles, *pairs], self._rows.bins)

    def _may_interact(self, pair: Term) -> bool:
        return not self._groups.size or bool((self._groups[pair[0]] & self._groups[pair[1]]).any())

    def _named(self) -> list[Term]:
        pairs: list[Term] = []
        for given in self._params.interactions if max_pairs(self._params) else ():
            pair = tuple(sorted(columns_named(self._schema, given, "interactions")))
            if pair in pairs:
                raise ValueError(f"interactions has the pair {given!r} twice")
            if not self._may_interact(pair):
                raise ValueError(
                    f"interactions has the pair {given!r}, which interaction_constraints forbids"
                )
            pairs.append(pair)
        return pairs


def columns_named(schema: Schema, columns: Sequence[str | int], parameter: str) -> Term:
    positions = [column_position(*schema.layout, column, parameter) for column in columns]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{parameter} has {columns!r}, but a pair needs two different columns")
    return tuple(positions)


def _total_gain(trees: Sequence[Tree]) -> float:
    try:
        return math.fsum(gain for tree in trees for gain in tree.gains)
    except OverflowError:  # as with the gains in a damaged file
        return math.inf
