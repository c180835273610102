"""Calling a fit's callbacks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tallyboost.callbacks.base import Callback, Checkpoint, FitState
from tallyboost.params import Parameters
from tallyboost.training.resume.checkpoint import OpenCheckpoint
from tallyboost.training.state import TrainingState
from tallyboost.utils import phases


class CallbackList:
    """The observer of a fit in this process. It calls the progress report, and then the user's callbacks.

    `name` tells the lines of a fit apart from those of others that run at the same time.
    """

    def __init__(self, params: Parameters, name: str = "") -> None:
        callbacks = [] if params.callbacks is None else list(params.callbacks)
        callbacks.sort(
            key=lambda each: isinstance(each, Checkpoint)
        )  # it must know if the fit is about to end
        if params.verbose:
            from tallyboost.callbacks.progress import reporter  # Rich is slow to import

            callbacks.insert(0, reporter(params.verbose, name))
        self._callbacks, self._params = callbacks, params
        self.state: TrainingState | None = None

    @contextmanager
    def observing(self, state: TrainingState) -> Iterator[None]:
        self.state, self._view = state, FitState(state, self._params)
        with ExitStack() as stack:
            for callback in self._callbacks:
                self._call(callback, "before_fit")
                stack.callback(self._call, callback, "after_fit")
            # A callback that had ended a resumed fit may think again.
            self._ask([each for each in self._callbacks if type(each).__name__ in state.stopped_by])
            yield

    def after_round(self) -> None:
        self._ask(self._callbacks)

    def _ask(self, callbacks: Sequence[Callback]) -> None:
        assert self.state is not None
        self.state.stopped_by = []
        for callback in callbacks:
            if self._call(callback, "after_round"):
                self.state.stopped_by.append(type(callback).__name__)
                self.state.is_over = True

    def _call(self, callback: Callback, method: str) -> Any:
        with phases.opaque_step("callbacks", type(callback).__name__):
            return getattr(callback, method)(self._view)


def open_checkpoint(params: Parameters) -> OpenCheckpoint | None:
    listed = () if params.callbacks is None else params.callbacks
    paths = [callback.path for callback in listed if isinstance(callback, Checkpoint)]
    if len(paths) > 1:
        raise ValueError("callbacks holds several Checkpoints, but a fit can go on from only one")
    return OpenCheckpoint.read(paths[0], params) if paths else None
