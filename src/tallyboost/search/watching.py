"""Callbacks and progress reports, where several fits run at once."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from pathlib import Path

import numpy as np

from tallyboost.backends.threads import Quota
from tallyboost.params import Parameters
from tallyboost.training.callbacks import Callback, watchers_of
from tallyboost.training.checkpoint import Checkpoint
from tallyboost.training.state import FitState


def watchers_for(params: Parameters, name: str, quota: Quota) -> list[Callback]:
    """Bars would draw over each other, so `verbose=True` prints one line, at a fit's end."""
    watchers = watchers_of(params)
    if params.verbose:
        from tallyboost.training.progress import ProgressLines  # Rich is slow to import

        every = params.n_estimators if isinstance(params.verbose, bool | np.bool_) else params.verbose
        watchers[0] = ProgressLines(int(every), f"{name}: ")
    return [_Cancelling(quota), *watchers]


def separate_checkpoints(estimators: Sequence[Parameters]) -> None:
    """Where several would write one file, each writes its own, named for its position."""
    listed = [[] if estimator.callbacks is None else list(estimator.callbacks) for estimator in estimators]
    writers = Counter(
        Path(each.path).resolve() for own in listed for each in own if isinstance(each, Checkpoint)
    )
    for position, (estimator, callbacks) in enumerate(zip(estimators, listed, strict=True)):
        for index, callback in enumerate(callbacks):
            if isinstance(callback, Checkpoint) and writers[(path := Path(callback.path)).resolve()] > 1:
                callbacks[index] = copy(callback)
                callbacks[index].path = path.with_stem(f"{path.stem}-{position}")
                estimator.callbacks = callbacks


class _Cancelling(Callback):
    """A GPU's rounds do not go through the thread pool, which checks for the CPU."""

    def __init__(self, quota: Quota) -> None:
        self._quota = quota

    def after_round(self, state: FitState) -> None:
        self._quota.check()
