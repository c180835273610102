"""A set as users' losses and metrics see it: arrays of the training device, in the units that they gave."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tallyboost.backends.device import nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.losses.objective import Link
from tallyboost.training.evaluation import ranges
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.training.targets import Targets
from tallyboost.utils.arrays import Array, on_gpu, read_only, row_ranges
from tallyboost.utils.caching import cached_property

_RANGE_WIDTH = 8  # ranges as short as for so many outputs keep a family's temporaries in the cache
_MAX_THREADS = 8  # they hand the GIL on at each NumPy call
_TINY, _HUGE = float(np.finfo(np.float32).smallest_normal), 1e33


def resident_bytes(spec: FitSpec, rows: SetShape) -> int:
    """Return what a view holds besides `y` and `weight`, which take 8 bytes a cell once asked for."""
    holds_margin = rows.has_margin and spec.loss.fits_residuals
    return ranges.SMALL_ARRAYS + nbytes(np.float64, spec.n_outputs, 1 + rows.n_rows * holds_margin)


def range_bytes(spec: FitSpec, rows: SetShape, n_threads: int) -> int:
    """Return the most that the loss takes in `UserView.map_ranges`."""
    device, n_rows = spec.device, rows.n_rows
    row_bytes = spec.loss.row_bytes(spec.n_targets, rows.has_weights, not device.is_host).in_range
    n_ranges = 1 if device.is_queued else min(n_threads, _MAX_THREADS)
    at_once = min(n_ranges * ranges.range_rows(device, n_rows, _RANGE_WIDTH), n_rows)
    return row_bytes and at_once * row_bytes + 4 * ranges.SMALL_ARRAYS


class UserView:
    """A set as user code sees it, in arrays of `(rows,)` or `(rows, outputs)` that are made on first use."""

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        self._backend, self._link, self._rows = backend, targets.loss.link, rows
        self.y_type = np.int64 if targets.n_classes else np.float64
        self._given_y, self._given_weights = targets.y, targets.given_weights
        self._base_score = backend.asarray(targets.base_score)[:, None]
        self._given_margin = targets.margin if targets.loss.fits_residuals else None
        self.typical_row = list(map(backend.asarray, targets.typical_row))

    @property
    def y(self) -> Array:
        return _protected(_by_row(self._y))

    @property
    def weight(self) -> Array | None:
        return None if self._given_weights is None else _protected(self._weight[0])

    def raw_scores(self, scores: Array) -> Array:
        return _protected(_by_row(self._raw(scores)), shared=False)

    def write(self, values: Array, out: Array) -> None:
        # A GPU takes memory for what comes from the host, and both devices for leaving cells out.
        takes_memory = self._ignored is not None or on_gpu(values) != on_gpu(out)
        for rows in ranges.ranges_of(out) if takes_memory else [slice(None)]:
            with np.errstate(over="ignore"):
                out[:, rows] = self._backend.asarray(values[rows] if values.ndim else values.reshape(1)).T
            if self._ignored is not None:
                out[:, rows] = self._backend.xp.where(self._ignored[:, rows], np.float32(0), out[:, rows])

    def write_ranges(
        self, function: Callable[[Array, Array], Iterable[Array]], scores: Array, outs: Sequence[Array]
    ) -> None:
        def write(rows: slice) -> None:
            for out, values in zip(outs, function(*self.read_range(scores, rows)), strict=True):
                # CuPy would turn float32's tiniest values to zero, and NumPy would not.
                narrowed = np.where(abs(values) < _TINY, 0.0, np.clip(values, -_HUGE, _HUGE))
                out[rows] = self.counted(narrowed, rows)

        self.map_ranges(write)

    def map_ranges(self, work: Callable[[slice], Any]) -> list[Any]:
        """Return a result for each range of rows, in any order. Several threads may share the work."""
        results, backend, n_rows = [], self._backend, len(self._given_y)

        def serve(rows: slice, _: int) -> None:
            with np.errstate(all="ignore"):
                results.append(work(rows))

        self.read_range(self._base_score[:, :0], slice(0, 0))  # else each thread would make y and the margin
        parts = row_ranges(n_rows, ranges.range_rows(backend.device, n_rows, _RANGE_WIDTH))
        backend.threads.run(serve, parts, 1 if backend.device.is_queued else _MAX_THREADS)
        return results

    def read_range(self, scores: Array, rows: slice) -> tuple[Array, Array]:
        """Return a range of a 1-D `y`, and its raw scores, `(outputs, rows)`."""
        return _protected(self._y[0, rows]), _protected(self._raw(scores, rows), shared=False)

    def counted(self, values: Array, rows: slice) -> Array:
        """Put 0 in the rows of weight 0, which may hold any y."""
        if self._rows.weight_values is None or not self._rows.weights.has_zeros:
            return values
        return np.where(self._rows.weight_values[rows].view(np.int32) > 0, values, 0.0)

    def predictions(self, scores: Array) -> Array:
        """Return the predictions. A classifier's are probabilities: of class 1, if there are two."""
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
    def _ignored(self) -> Array | None:
        """The cells that have no weight or no target, `(outputs or 1, rows)`."""
        rows, weightless = self._rows, None
        if rows.weight_values is not None and rows.weights.has_zeros:
            weightless = (rows.weight_values == 0)[None]
        if not (rows.has_missing_y and len(rows.target) == len(rows.scores)):
            return weightless
        unknown = self._backend.xp.isnan(rows.target)
        if weightless is not None:
            unknown |= weightless
        return unknown

    @cached_property
    def _y(self) -> Array:
        return ranges.by_column(self._backend, self._given_y, self.y_type)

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
    """Return an array through which user code cannot harm the trainer's. CuPy has no read-only ones."""
    if on_gpu(array):
        return array.copy("K") if shared else array
    return read_only(array)
