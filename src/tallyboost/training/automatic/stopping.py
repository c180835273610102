"""When an automatic fit ends, and which of its rounds the model keeps."""

import math
from typing import Protocol

from tallyboost.training.automatic.recipe import Recipe
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.state import TrainingState

_PATIENCE = 0.7
"""A booster stops once the learning rates of its rounds without progress add up to this."""
_MIN_PATIENCE = 7  # rounds
_PATIENCE_SHARE = 0.1  # of the rounds up to the last progress, if that is longer
_EVAL_SET_PATIENCE = 3
"""The factor on the patience with an eval set. The rounds past its best are dropped, so they do no harm."""


class Rejoining(Protocol):
    """The last rounds of a fit, which hold no row out."""

    def begin(self, iteration: int) -> None:
        """Called after the round at which the fit would have stopped."""

    def end(self) -> None: ...


class AutomaticStopping(RoundHook):
    """A hook that ends the fit when the watched metric stalls, and keeps the rounds up to the best.

    With `rejoin`, a stall instead starts some last rounds on all rows, and every round is kept. Averaging
    cancels part of each booster's overfitting, and the rows that rejoin have more to teach, so a bag's best
    round comes later.
    """

    def __init__(self, state: TrainingState, recipe: Recipe, rejoin: Rejoining | None) -> None:
        metric, greater_is_better = next(iter(state.greater_is_better.items()))
        self._values, self._sign = state.history[state.watched_set][metric], -1 if greater_is_better else 1
        self._state, self._recipe, self._rejoin = state, recipe, rejoin
        self._patience = max(_PATIENCE / recipe.learning_rate, _MIN_PATIENCE) * (
            1 if rejoin else _EVAL_SET_PATIENCE
        )
        self._best_loss = self._loss_at_progress = math.inf
        self._progress_turn = 0.0
        self._end: int | None = None

    def after_round(self, round_: Round) -> None:
        state, iteration, n_members = self._state, round_.iteration, len(self._recipe.kinds)
        n_turns, member = divmod(iteration + 1 - state.n_initial, n_members)
        if iteration < state.n_initial or self._end:  # a warm start gives up none of the rounds it began with
            state.best_iteration, state.is_over = iteration, n_turns == self._end
            if state.is_over and self._rejoin:
                self._rejoin.end()
            return
        if self._is_best(n_turns, self._sign * self._values[iteration]) or self._rejoin:
            state.best_iteration = iteration
        patience = max(self._patience, _PATIENCE_SHARE * self._progress_turn)
        has_stalled = n_turns - self._progress_turn >= patience
        if member or not (has_stalled or n_turns >= self._recipe.max_rounds):
            return
        state.is_over = not self._rejoin
        if self._rejoin:
            self._end = n_turns + self._recipe.n_rejoined(n_turns)
            state.n_estimators = state.n_initial + self._end * n_members
            self._rejoin.begin(iteration)

    def _is_best(self, n_turns: int, value: float) -> bool:
        """Say whether `value` is the best so far. Only a gain beyond the tolerance renews the patience."""
        if self._best_loss < math.inf and not value < self._best_loss:
            return False
        # A metric may have an offset, or be near 0. NaN and infinity start no patience.
        self._best_loss, first = value, self._sign * self._values[self._state.n_initial]
        tolerance = self._recipe.effort.tolerance * min(abs(value), abs(first - value))
        if not value > self._loss_at_progress - tolerance:
            self._loss_at_progress, self._progress_turn = value, n_turns
        return True
