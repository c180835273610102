"""The gradients and Hessians at some scores, from a loss's formula or from its gradient source."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.protocol import Backend, LossKernels
from tallyboost.backends.workspace import Rows
from tallyboost.losses.objective import GradientSource
from tallyboost.training.evaluation import ranges, user_view
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.targets import Targets
from tallyboost.training.variants.ranking import QueryGradients
from tallyboost.training.variants.survival import LIKELIHOODS
from tallyboost.utils.arrays import Array, to_host

_SOURCES: dict[str, Callable[[Backend, Targets, Rows], GradientSource]] = {
    "queries": QueryGradients,
    **LIKELIHOODS,
}


def footprint(spec: FitSpec, n_threads: int) -> Footprint:
    """Return what one `Gradients` of the training set takes."""
    device, rows = spec.device, spec.train
    row = spec.loss.row_bytes(spec.n_targets, rows.has_weights, not device.is_host)
    n_rows = rows.n_rows + rows.n_borrowed_rows
    resident = 3 * ranges.ROUNDING + nbytes(np.float64, spec.n_outputs, 4) + n_rows * row.resident
    if spec.loss.has_formula:
        return Footprint({"loss": resident})
    if spec.loss.kernels:
        return Footprint({"loss": resident + ranges.SMALL_ARRAYS}, n_rows * row.temporary)
    cell = nbytes(np.float32) + device.copy_bytes(nbytes(np.float32))  # it may come as float64 from the host
    writing = ranges.max_bytes(device, rows.n_rows, (spec.n_outputs, spec.n_targets), cell)
    at_once = row.temporary and rows.n_rows * row.temporary + writing
    resident += user_view.resident_bytes(spec, rows)
    return Footprint({"loss": resident}, at_once + user_view.range_bytes(spec, rows, n_threads))


class Gradients:
    """A loss's derivatives at the scores of `rows`, with the `kernels` that read them."""

    given: tuple[Array, Array]
    """The gradients and the Hessians that a gradient source last wrote, each `(outputs, rows)`."""

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        self._backend, self.targets, self.loss = backend, targets, (loss := targets.loss)
        self._source: GradientSource | None = None
        if loss.kernels:
            self._source = _SOURCES[loss.kernels](backend, targets, rows)
        elif not loss.has_formula:
            self._source = loss.gradient_source(user_view.UserView(backend, targets, rows))
        self._arguments = backend.asarray(loss.kernel_arguments(targets.base_score, targets.traits))
        self._bind(rows)

    def at(self, scores: Array) -> "Gradients":
        """Return the gradients at other scores."""
        other = copy.copy(self)
        other._bind(replace(self.rows, scores=scores))
        return other

    def kernels_of_hessians(self) -> LossKernels:
        """Return kernels whose gradients, like their Hessians, are the Hessians that the source has given."""
        return self._reading(self.given[1], self.given[1])

    def refresh(self, iteration: int) -> None:
        """Bring the derivatives up to date with the scores. All workers take part."""
        where = f"the loss {self.loss.name!r} in round {iteration}"
        if self._source:
            self._source(self.rows.scores, *self.given, where)
        if self._source and not self.loss.kernels:
            is_nonzero = np.array(self._check(where) if self.rows.scores.size else (0, 0), np.int64)
            self.rows.weights.shard.comm.all_reduce(is_nonzero, operation="max")
            if is_nonzero[0] and not is_nonzero[1]:
                raise ValueError(
                    f"{where} returned a Hessian of 0 for every row: return 1 for plain gradient steps"
                )
        self.kernels.refresh()

    def _bind(self, rows: Rows) -> None:
        self.rows, backend, shape = rows, self._backend, rows.scores.shape
        if self._source:
            self.given = backend.zeros(shape, np.float32), backend.zeros(shape, np.float32)
            self.kernels = self._reading(*self.given)
        else:
            self.kernels = backend.loss_kernels(self.loss, self._arguments, rows)

    def _reading(self, gradient: Array, hessian: Array) -> LossKernels:
        rows = replace(self.rows, scores=gradient, target=hessian, has_missing_y=False)
        return self._backend.loss_kernels(self.loss, self._arguments, rows)

    def _check(self, where: str) -> tuple[bool, bool]:
        """Refuse faulty values, and say whether any gradient and any Hessian is not 0."""
        extremes = [find() for array in self.given for find in (array.min, array.max)]
        min_g, max_g, min_h, max_h = to_host(self._backend.xp.stack(extremes)).tolist()
        if not -np.inf < min_g <= max_g < np.inf:
            fault, array = "a non-finite gradient (or one beyond float32)", to_host(self.given[0])
        elif not -np.inf < min_h <= max_h < np.inf:
            fault, array = "a non-finite Hessian (or one beyond float32)", to_host(self.given[1])
        elif min_h < 0:
            fault, array = "a negative Hessian", to_host(self.given[1])
        else:
            return bool(min_g or max_g), max_h > 0
        faulty = array < 0 if np.isfinite(array).all() else ~np.isfinite(array)
        row, output = divmod(int(faulty.T.argmax()), len(array))
        position = f"row {self.rows.weights.shard.numbers(row)}" + f", output {output}" * (len(array) > 1)
        raise ValueError(f"{where} returned {fault}: {array[output, row]:g} in {position}")
