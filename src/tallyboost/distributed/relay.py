"""Running a fit's callbacks, progress and learning-rate function on the client."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tallyboost.distributed.job import Job
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.callbacks import Callback, FitState


class Relay(Callback):
    """On each worker. It calls `Mirror`'s methods by name, and waits only where the user's code has a say."""

    def __init__(self, job: Job, attributes: dict[str, Any], has_callbacks: bool) -> None:
        self._job, self._attributes, self._has_callbacks = job, attributes, has_callbacks

    def before_fit(self, state: FitState) -> None:
        training = state._measure_training() if state.iteration >= 0 else {}
        self._job.tell("start", self._attributes, replace(state, _training_metrics=None), training)

    def after_round(self, state: FitState) -> bool | None:
        measured = {
            name: {metric: values[-1] for metric, values in metrics.items()}
            for name, metrics in state.evals_result.items()
        }
        news = state._rounds[-1], measured, state.best_iteration, state._measure_training()
        return self._job.tell("add_round", *news, wait=self._has_callbacks)

    def learning_rate(self, iteration: int) -> float:
        return self._job.tell("learning_rate", iteration, wait=True)


class Mirror:
    """The client's copy of the fit's state. Closing `stack` calls the watchers' `after_fit`."""

    def __init__(self, params: Parameters, watchers: Sequence[Callback], stack: ExitStack) -> None:
        self._params, self._watchers, self._stack = params, watchers, stack
        self.attributes: dict[str, Any] = {}
        self.state: FitState | None = None

    def start(self, attributes: dict[str, Any], state: FitState, training: dict[str, float]) -> None:
        self.attributes, self.state, self._training = attributes, state, training
        state._training_metrics = lambda _: self._training
        for watcher in self._watchers:
            watcher.before_fit(state)
            self._stack.callback(watcher.after_fit, state)

    def add_round(
        self,
        trees: list[Tree],
        measured: dict[str, dict[str, float]],
        best_iteration: int | None,
        training: dict[str, float],
    ) -> bool:
        assert self.state is not None
        self.state._record(trees, measured)
        self._training = training
        if best_iteration is not None:
            self.state.best_iteration = best_iteration
        stop_requests = [watcher.after_round(self.state) for watcher in self._watchers]
        return any(stop_requests)

    def learning_rate(self, iteration: int) -> float:
        return learning_rate_of(self._params, iteration)
