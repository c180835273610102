"""Watching a fit, and stopping it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model, Tree
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters
from tallyboost.training.memory_plan import MemoryPlan


@dataclass(eq=False, repr=False)
class FitState:
    """What callbacks may read of a fit in progress."""

    n_estimators: int
    """The most rounds that the fit will run."""
    evals_result: dict[str, dict[str, list[float]]]
    """For each eval set and metric, one value for each round so far."""
    _schema: Schema
    _link: Link
    _base_score: np.ndarray
    best_iteration: int | None = None
    """The best round so far, with early stopping."""
    _rounds: list[list[Tree]] = field(default_factory=list)
    _training_metrics: Callable[[int], dict[str, float]] | None = None
    """For showing progress when there is no eval set. It takes the round."""
    _memory: MemoryPlan | None = None

    @property
    def iteration(self) -> int:
        """The last finished round, counting from 0; -1 before the first."""
        return len(self._rounds) - 1

    def model(self) -> Model:
        """Return the model that the fit would give if it ended now."""
        rounds = self._rounds if self.best_iteration is None else self._rounds[: self.best_iteration + 1]
        trees = [tree for own_trees in rounds for tree in own_trees]
        return Model.from_trees(self._schema, self._link.name.lower(), self._base_score, trees)

    def _measure_training(self) -> dict[str, float]:
        return self._training_metrics(self.iteration) if self._training_metrics else {}

    def _record(self, trees: list[Tree], measured: dict[str, dict[str, float]]) -> None:
        for name, values in measured.items():
            for metric, value in values.items():
                self.evals_result[name][metric].append(value)
        self._rounds.append(trees)

    def _history(self) -> dict[str, dict[str, list[float]]]:
        """Return a copy of `evals_result`, less any round that Ctrl-C cut short."""
        return {
            name: {metric: values[: len(self._rounds)] for metric, values in metrics.items()}
            for name, metrics in self.evals_result.items()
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


def watchers_of(params: Parameters) -> list[Callback]:
    """Return the callbacks that the user asked for: the progress display, then their own."""
    watchers = [] if params.callbacks is None else list(params.callbacks)
    if params.verbose:
        from tallyboost.training.progress import reporter  # Rich is slow to import

        watchers.insert(0, reporter(params.verbose, params.n_estimators))
    return watchers


class EarlyStopping(Callback):
    def __init__(self, patience: int, eval_set: str, metric: str, greater_is_better: bool) -> None:
        self._patience, self._eval_set, self._metric = patience, eval_set, metric
        self._sign = -1 if greater_is_better else 1

    def before_fit(self, state: FitState) -> None:
        if state.iteration >= 0:  # a warm start gives up none of the rounds that it began with
            state.best_iteration = state.iteration

    def after_round(self, state: FitState) -> bool:
        history = state.evals_result[self._eval_set][self._metric]
        best = state.best_iteration
        least = math.inf if best is None else self._sign * history[best]
        # Patience starts to run with the first value that is neither NaN nor infinitely bad.
        if best is None or not least < math.inf or self._sign * history[-1] < least:
            best = state.best_iteration = state.iteration
        return state.iteration - best >= self._patience
