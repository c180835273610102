"""A set as users' losses and metrics see it: arrays of the training device, in the units that they gave."""

from functools import cached_property

import numpy as np

from tallyboost.arrays import Array, as_type, on_gpu, read_only
from tallyboost.backends.protocol import Backend
from tallyboost.losses.objective import Link
from tallyboost.training.targets import Targets


class UserView:
    """Arrays are `(rows,)` for one output and else `(rows, outputs)`. Each is made when first needed."""

    def __init__(self, backend: Backend, targets: Targets) -> None:
        self._backend, self._link = backend, targets.loss.link
        self._given_y, self._given_weights = targets.y, targets.given_weights
        self._base_score = backend.asarray(targets.base_score)[:, None]
        self._given_margin = targets.margin if self._link.is_linear else None  # else it is in the scores

    @property
    def y(self) -> Array:
        """float64, but int64 for the class numbers of a softmax."""
        return _protected(_by_row(self._y))

    @property
    def weight(self) -> Array | None:
        return None if self._given_weights is None else _protected(self._weight)

    def raw_scores(self, scores: Array) -> Array:
        return _protected(_by_row(self._raw(scores)), shared=False)

    def predictions(self, scores: Array) -> Array:
        """For a classifier, probabilities: of class 1 if there are two."""
        return _protected(_by_row(self._backend.apply_link(self._link, self._raw(scores).T).T), shared=False)

    def _raw(self, scores: Array) -> Array:
        raw = scores + self._base_score
        if self._given_margin is not None:
            raw += self._margin
        return raw

    @cached_property
    def _y(self) -> Array:
        y = as_type(
            self._backend.asarray(self._given_y), np.int64 if self._link is Link.SOFTMAX else np.float64
        )
        return self._backend.xp.ascontiguousarray(y.T)

    @cached_property
    def _weight(self) -> Array:
        return self._backend.asarray(self._given_weights)

    @cached_property
    def _margin(self) -> Array:
        return self._backend.xp.ascontiguousarray(self._backend.asarray(self._given_margin).T)


def _by_row(array: Array) -> Array:
    return array[0] if len(array) == 1 else array.T


def _protected(array: Array, shared: bool = True) -> Array:
    """CuPy has no read-only arrays, so there a copy keeps the trainer's own safe."""
    if on_gpu(array):
        return array.copy("K") if shared else array
    return read_only(array)
