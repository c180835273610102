"""Saving a fit as it goes, and going on from there."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tallyboost import files
from tallyboost.params import Parameters
from tallyboost.training import checkpoint_file, identity
from tallyboost.training.callbacks import FitState, Keeper
from tallyboost.training.checkpoint_file import Identity, Progress

_MOST_DIFFERENCES = 5


class Checkpoint(Keeper):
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
            self._write(state)

    def after_fit(self, state: FitState) -> None:
        if state.iteration >= state._n_kept:
            self._write(state)

    def _write(self, state: FitState) -> None:
        if state._identity is None:
            raise ValueError(f"{self!r} must itself be one of the estimator's callbacks")
        rounds = state._model_of(state._rounds)
        checkpoint_file.write(
            self.path, Progress(state._identity, rounds, state._history(), state._stopped_by)
        )
        state._n_kept = state.iteration + 1

    def _recall(self, params: Parameters, data: dict[str, Any]) -> tuple[Identity, Progress | None]:
        own = Identity(identity.of_parameters(params), data)
        progress = checkpoint_file.read(self.path) if Path(self.path).is_file() else None
        if progress is not None:
            self._check_same(progress.identity, own)
        files.check_writable(self.path)
        files.remove_partial(self.path)
        return own, progress

    def _check_same(self, kept: Identity, own: Identity) -> None:
        def shown(value: Any) -> str:
            return "the default" if value is ... else repr(value)

        if names := _differing(kept.parameters, own.parameters):
            pairs = [(name, kept.parameters.get(name, ...), own.parameters.get(name, ...)) for name in names]
            listed = "; ".join(f"{name} was {shown(old)} and is {shown(new)}" for name, old, new in pairs)
            fault = f"other parameters ({listed})"
        elif names := _differing(kept.data, own.data):
            fault = f"other data (there is a difference in {', '.join(names)})"
        else:
            return
        raise ValueError(
            f"the checkpoint {os.fspath(self.path)} is of a fit with {fault}. It has been left alone: "
            "restore that fit to go on with it, or give another path to start afresh"
        )


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name, ...) != new.get(name, ...)][:_MOST_DIFFERENCES]
