"""Watching a fit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from tallyboost.params import Parameters
from tallyboost.training.checkpoint_file import Identity, Progress
from tallyboost.training.state import FitState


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
