"""A set as users' losses and metrics see it: arrays of the training device, in the units that they gave."""

import numpy as np

from tallyboost.arrays import Array, on_gpu, read_only
from tallyboost.backends.protocol import Backend
from tallyboost.caching import cached_property
from tallyboost.losses.objective import Link
from tallyboost.training import ranges
from tallyboost.training.job import Job, SetShape
from tallyboost.training.targets import Targets


def resident_bytes(job: Job, rows: SetShape) -> int:
    """Return what a view holds besides `y` and `weight`, which take 8 bytes a cell once asked for."""
    holds_margin = rows.has_margin and job.loss.link.is_linear
    return ranges.SMALL_ARRAYS + 8 * job.n_outputs * (1 + rows.n_rows * holds_margin)


def y_type(link: Link) -> type[np.generic]:
    """The class numbers of a softmax are integers."""
    return np.int64 if link is Link.SOFTMAX else np.float64


class UserView:
    """Arrays are `(rows,)` for one output and else `(rows, outputs)`. Each is made when first needed."""

    def __init__(self, backend: Backend, targets: Targets) -> None:
        self._backend, self._link = backend, targets.loss.link
        self._given_y, self._given_weights = targets.y, targets.given_weights
        self._base_score = backend.asarray(targets.base_score)[:, None]
        self._given_margin = targets.margin if self._link.is_linear else None  # else it is in the scores
        self.typical_row = targets.typical_row

    @property
    def y(self) -> Array:
        return _protected(_by_row(self._y))

    @property
    def weight(self) -> Array | None:
        return None if self._given_weights is None else _protected(self._weight[0])

    def raw_scores(self, scores: Array) -> Array:
        return _protected(_by_row(self._raw(scores)), shared=False)

    def some_rows(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        """Return a range of a 1-D `y`, and its raw scores, `(outputs, rows)`."""
        return _protected(self._y[0, rows]), _protected(self._raw(scores, rows), shared=False)

    def prepare(self) -> None:
        """Make what `some_rows` needs, before threads would each make it."""
        self.some_rows(self._base_score[:, :0], slice(0, 0))

    def predictions(self, scores: Array) -> Array:
        """For a classifier, probabilities: of class 1 if there are two."""
        if self._link is Link.IDENTITY:
            return self.raw_scores(scores)
        backend = self._backend
        predictions = backend.xp.empty(scores.shape[::-1])
        for rows in ranges.ranges_of(scores):
            predictions[rows] = backend.apply_link(self._link, self._raw(scores, rows).T)
        return _protected(_by_row(predictions.T), shared=False)

    def _raw(self, scores: Array, rows: slice = slice(None)) -> Array:
        raw = scores[:, rows] + self._base_score
        if self._given_margin is not None:
            raw += self._margin[:, rows]
        return raw

    @cached_property
    def _y(self) -> Array:
        return ranges.by_column(self._backend, self._given_y, y_type(self._link))

    @cached_property
    def _weight(self) -> Array:
        assert self._given_weights is not None
        return ranges.by_column(self._backend, self._given_weights[:, None])

    @cached_property
    def _margin(self) -> Array:
        assert self._given_margin is not None
        return ranges.by_column(self._backend, self._given_margin)


def _by_row(array: Array) -> Array:
    return array[0] if len(array) == 1 else array.T


def _protected(array: Array, shared: bool = True) -> Array:
    """CuPy has no read-only arrays, so there a copy keeps the trainer's own safe."""
    if on_gpu(array):
        return array.copy("K") if shared else array
    return read_only(array)
