"""Watching a fit, and stopping it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tallyboost import phases
from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model, Tree
from tallyboost.model.schema import Schema
from tallyboost.model.terms import TermWeights
from tallyboost.params import Parameters
from tallyboost.training.calibration_rows import CalibrationRows
from tallyboost.training.checkpoint_file import Identity, Progress
from tallyboost.training.dropout import Dropout
from tallyboost.training.memory_plan import MemoryPlan

History: TypeAlias = dict[str, dict[str, list[float]]]


@dataclass(eq=False, repr=False)
class FitState:
    """What callbacks may read of a fit in progress."""

    n_estimators: int
    """The most rounds that the fit will run."""
    evals_result: History
    """For each eval set and metric, one value for each round so far."""
    _schema: Schema
    _link: Link
    _base_score: np.ndarray
    best_iteration: int | None = None
    """The best round so far, with early stopping."""
    _rounds: list[list[Tree]] = field(default_factory=list)
    """At the weights that they were born with."""
    _dropout: Dropout = field(default_factory=Dropout)
    _training_metrics: Callable[[int], dict[str, float]] | None = None
    """For showing progress when there is no eval set. It takes the round."""
    _memory: MemoryPlan | None = None
    _greater_is_better: dict[str, bool] = field(default_factory=dict)
    _calibration_rows: CalibrationRows | None = None
    _n_given: int = 0
    """The rounds that a warm start began with."""
    _is_over: bool = False
    _stopped_by: list[str] = field(default_factory=list)
    """The classes of the callbacks that asked to end the fit after the last round."""
    _identity: Identity | None = None
    """Set if there is a checkpoint."""
    _n_kept: int = 0
    """The rounds in the checkpoint."""
    _term_weights: TermWeights = field(default_factory=dict)
    """A GAM's terms so far. A change replaces the whole dict."""

    @property
    def iteration(self) -> int:
        """The last finished round, counting from 0; -1 before the first."""
        return len(self._rounds) - 1

    def model(self) -> Model:
        """Return the model that the fit would give if it ended now."""
        rounds = self._rounds if self.best_iteration is None else self._rounds[: self.best_iteration + 1]
        return self._model_of(self._dropout.settled(rounds))

    def _model_of(self, rounds: list[list[Tree]]) -> Model:
        trees = [tree for own_trees in rounds for tree in own_trees]
        return Model.from_trees(self._schema, self._link.name.lower(), self._base_score, trees)

    def _begin(self, callbacks: Sequence["Callback"], stack: ExitStack) -> None:
        """Closing `stack` ends the callbacks. One that had ended a resumed fit may think again."""
        for callback in callbacks:
            self._call(callback, "before_fit")
            stack.callback(self._call, callback, "after_fit")
        self._ask([callback for callback in callbacks if type(callback).__name__ in self._stopped_by])

    def _ask(self, callbacks: Sequence["Callback"]) -> None:
        self._stopped_by = []
        for callback in callbacks:
            if self._call(callback, "after_round"):
                self._stopped_by.append(type(callback).__name__)
                self._is_over = True

    def _call(self, callback: "Callback", hook: str) -> Any:
        with phases.whole_step("callbacks", type(callback).__name__):
            return getattr(callback, hook)(self)

    def _measure_training(self) -> dict[str, float]:
        return self._training_metrics(self.iteration) if self._training_metrics else {}

    def _record(self, trees: list[Tree], measured: dict[str, dict[str, float]]) -> None:
        for name, values in measured.items():
            for metric, value in values.items():
                self.evals_result[name][metric].append(value)
        self._rounds.append(trees)

    def _history(self) -> History:
        """Return a copy of `evals_result`, less any round that Ctrl-C cut short."""
        return {
            name: {metric: values[: len(self._rounds)] for metric, values in metrics.items()}
            for name, metrics in self.evals_result.items()
        }


def values_at(history: History, iteration: int) -> dict[str, dict[str, float]]:
    return {
        name: {m: values[iteration] for m, values in metrics.items()} for name, metrics in history.items()
    }


class Callback:
    """Subclass this, override what you need, and pass instances as an estimator's `callbacks`."""

    def before_fit(self, state: FitState) -> None:
        """Called once the data is binned."""

    def after_round(self, state: FitState) -> bool | None:
        """Called after each round and its evaluation. Return True to end the fit."""
        return None

    def after_fit(self, state: FitState) -> None:
        """Called when the rounds end, also by an error or Ctrl-C."""


class Keeper(Callback, ABC):
    """A callback that a fit can go on from."""

    def _check(self, params: Parameters) -> None:
        """Refuse what can be refused before the data is binned."""

    @abstractmethod
    def _recall(self, params: Parameters, data: dict[str, Any]) -> tuple[Identity, Progress | None]:
        """Return the fit's identity, and what was kept of it. Refuse what was kept of another."""


def checked_keeper(callbacks: Sequence[Callback], params: Parameters) -> Keeper | None:
    keepers = [callback for callback in callbacks if isinstance(callback, Keeper)]
    if len(keepers) > 1:
        raise ValueError("callbacks holds several Checkpoints, but a fit can go on from only one")
    for keeper in keepers:
        keeper._check(params)
    return keepers[0] if keepers else None


def watchers_of(params: Parameters) -> list[Callback]:
    """Return the callbacks that the user asked for: the progress display, then their own.

    A checkpoint comes last, so that it knows whether the fit is about to end.
    """
    watchers = [] if params.callbacks is None else list(params.callbacks)
    watchers.sort(key=lambda watcher: isinstance(watcher, Keeper))
    if params.verbose:
        from tallyboost.training.progress import reporter  # Rich is slow to import

        watchers.insert(0, reporter(params.verbose, params.n_estimators))
    return watchers


class RoundLimit(Callback):
    """Ends a fit `n_rounds` after the first `grace` rounds, or after those of a warm start."""

    def __init__(self, n_rounds: int, grace: int) -> None:
        self._n_rounds, self._grace = n_rounds, grace

    def before_fit(self, state: FitState) -> None:
        self.after_round(state)  # a checkpoint may have all the rounds

    def after_round(self, state: FitState) -> None:
        state._is_over = state.iteration + 1 >= max(self._grace, state._n_given) + self._n_rounds


class EarlyStopping(Callback):
    """Patience does not run during the first `grace` rounds."""

    def __init__(
        self, patience: int, eval_set: str, metric: str, greater_is_better: bool, grace: int = 0
    ) -> None:
        self._patience, self._eval_set, self._metric, self._grace = patience, eval_set, metric, grace
        self._sign = -1 if greater_is_better else 1

    def before_fit(self, state: FitState) -> None:
        if state._n_given:  # a warm start gives up none of the rounds that it began with
            state.best_iteration = state._n_given - 1
        for iteration in range(state._n_given, state.iteration + 1):  # those of a checkpoint
            state._is_over = self._judge(state, iteration)

    def after_round(self, state: FitState) -> None:
        state._is_over = self._judge(state, state.iteration)

    def _judge(self, state: FitState, iteration: int) -> bool:
        history = state.evals_result[self._eval_set][self._metric]
        best = state.best_iteration
        least = math.inf if best is None else self._sign * history[best]
        # Patience starts to run with the first value that is neither NaN nor infinitely bad.
        if best is None or not least < math.inf or self._sign * history[iteration] < least:
            best = state.best_iteration = iteration
        return iteration - max(best, self._grace) >= self._patience
