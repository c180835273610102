"""Callbacks: their base class, what they see of a fit, and those that save it and let Optuna prune it."""

import os
from dataclasses import fields
from typing import Any, Self

import numpy as np

from tallyboost.model.ensemble import Model
from tallyboost.params import Parameters
from tallyboost.training.memory.budget import MemoryPlan
from tallyboost.training.resume import checkpoint_file
from tallyboost.training.state import History, TrainingState


class FitState:
    """A callback's view of a fit in progress."""

    def __init__(self, _state: TrainingState, _params: Parameters | None = None) -> None:
        self._state, self._params = _state, _params

    @property
    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters, as they were given. A pickled state has none."""
        return (
            {own.name: getattr(self._params, own.name) for own in fields(self._params)}
            if self._params
            else {}
        )

    @property
    def iteration(self) -> int:
        """The last finished round, counting from 0; -1 before the first."""
        return self._state.iteration

    @property
    def n_estimators(self) -> int:
        """The most rounds that the fit will run."""
        return self._state.n_estimators

    @property
    def evals_result(self) -> History:
        """The values of each metric on each eval set, one for each round so far."""
        return self._state.history

    @property
    def best_iteration(self) -> int | None:
        """The best round so far, with early stopping."""
        return self._state.best_iteration

    def model(self) -> Model:
        """Return the model that the fit would give if it ended now."""
        return self._state.model()

    @property
    def watched(self) -> tuple[str, str, bool]:
        """The eval set and the metric that early stopping goes by, and whether greater is better."""
        return self._state.watched_set, *next(iter(self._state.greater_is_better.items()))

    @property
    def memory(self) -> MemoryPlan | None:
        return self._state.memory

    @property
    def n_saved(self) -> int:
        """The number of rounds that the fit's checkpoint holds."""
        return self._state.n_saved

    def training_metrics(self) -> dict[str, float]:
        """Measure the training rows, which a fit can do if it is `verbose` and has no eval set."""
        return self._state.measure_training()

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        state = self._state
        if state.identity is None:
            raise ValueError(
                f"Checkpoint({os.fspath(path)!r}) must itself be one of the estimator's callbacks"
            )
        rounds, history = state.model_of(state.rounds), state.finished_history()
        notes = state.stopped_by, state.loss_sums, state.is_rate_steered
        checkpoint_file.write(path, checkpoint_file.SavedFit(state.identity, rounds, history, *notes))
        state.n_saved = len(state.rounds)


class Callback:
    """The base class of callbacks. Override what you need, and pass instances as `callbacks`."""

    def before_fit(self, state: FitState) -> None:
        """Called once the data is binned."""

    def after_round(self, state: FitState) -> bool | None:
        """Called after each round and its evaluation. Return True to end the fit."""
        return None

    def after_fit(self, state: FitState) -> None:
        """Called when the rounds end, also by an error or Ctrl-C."""


class Checkpoint(Callback):
    """Write the fit to `path` after `every` so many rounds, and when it ends for any reason.

    A fit that finds the file goes on from it, on any device, threads or cluster, and gives the result of an
    unbroken run. If the file is of other data or parameters, the fit raises a ValueError and leaves it alone.
    """

    def __init__(self, path: str | os.PathLike[str], every: int = 100) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"Checkpoint needs the path of a file, not {path!r}")
        if not isinstance(every, int | np.integer) or isinstance(every, bool) or every < 1:
            raise ValueError(f"every={every!r} is not valid: it must be a whole number of at least 1")
        self.path: str | os.PathLike[str] = path
        self.every: int = int(every)

    def __repr__(self) -> str:
        return f"Checkpoint({os.fspath(self.path)!r}, every={self.every})"

    def after_round(self, state: FitState) -> None:
        if (state.iteration + 1) % self.every == 0:
            state.save_checkpoint(self.path)

    def after_fit(self, state: FitState) -> None:
        if state.iteration >= state.n_saved:
            state.save_checkpoint(self.path)


class OptunaPruning(Callback):
    """Reports each round to an Optuna `trial`, and raises `optuna.TrialPruned` when its pruner says so.

    The value is the one that early stopping watches: the first metric, on the last eval set that is not the
    training set. It must improve in the study's direction.
    """

    def __init__(self, trial: Any) -> None:
        try:
            import optuna
        except ImportError as error:
            raise ImportError(
                'OptunaPruning needs Optuna: install tallyboost\'s extra `optuna` (pip install ".[optuna]")'
            ) from error
        if not isinstance(trial, optuna.trial.BaseTrial):
            raise TypeError(f"OptunaPruning needs the trial that Optuna gives an objective, not {trial!r}")
        self.trial, self._pruned = trial, optuna.TrialPruned

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Share the trial, as an estimator's clone must report to the study, and not to a copy of it."""
        return type(self)(self.trial)

    def before_fit(self, state: FitState) -> None:
        if not state.evals_result:
            raise ValueError(
                "OptunaPruning has nothing to report: pass an eval_set, or set early_stopping_rounds"
            )
        if not hasattr(self.trial, "study"):  # a finished or fixed trial, as when the best one is run again
            return
        directions = [direction.name.lower() for direction in self.trial.study.directions]
        if len(directions) > 1:
            raise ValueError("OptunaPruning needs a study with one objective: Optuna prunes no others")
        _, metric, greater_is_better = state.watched
        if directions != [needed := "maximize" if greater_is_better else "minimize"]:
            raise ValueError(
                f"the study's direction is {directions[0]!r}, but OptunaPruning reports {metric!r}, which is "
                f"to be {needed}d: use direction={needed!r}, or put another eval_metric first"
            )

    def after_round(self, state: FitState) -> None:
        eval_set, metric, _ = state.watched
        self.trial.report(state.evals_result[eval_set][metric][-1], state.iteration)
        if self.trial.should_prune():
            raise self._pruned(f"pruned after round {state.iteration}")
