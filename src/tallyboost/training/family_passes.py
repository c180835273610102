"""A family's gradients and scores, worked out with the training device's array library, range by range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallyboost.arrays import Array, as_type, row_ranges, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.distributions.family import Family, Gradients
from tallyboost.fixed_point import term_scale
from tallyboost.training import ranges
from tallyboost.training.user_view import UserView

_RANGE_WIDTH = 8  # ranges as short as for so many outputs keep a family's temporaries in the cache
_ROW_BYTES, _PARAMETER_BYTES = 112, 32
_MOST_THREADS = 8  # they hand the GIL on at each NumPy call
_MOST_INFORMATION = 1024.0
_TINY, _HUGE = float(np.finfo(np.float32).smallest_normal), 1e33


def temporary_bytes(n_rows: int, n_parameters: int, n_threads: int, on_gpu: bool) -> int:
    """Return the most that a pass over a set takes."""
    size = ranges.range_rows(n_rows, _RANGE_WIDTH, on_gpu)
    at_once = min(size * (1 if on_gpu else min(n_threads, _MOST_THREADS)), n_rows)
    return at_once * (_ROW_BYTES + _PARAMETER_BYTES * n_parameters) + 4 * ranges.SMALL_ARRAYS


class FamilyPasses:
    """Rows of weight 0 may hold any y, so whatever is found for them is replaced by 0."""

    def __init__(self, backend: Backend, family: Family, rows: Rows, view: UserView) -> None:
        self._backend, self._family, self._rows, self._view = backend, family, rows, view
        view.prepare()
        n_rows = rows.scores.shape[1]
        self._parts = row_ranges(n_rows, ranges.range_rows(n_rows, _RANGE_WIDTH, backend.on_gpu))

    def _each(self, work: Callable[[slice], Any]) -> list[Any]:
        """Return a result for each range, in any order."""
        results = []

        def serve(part: slice, _: int) -> None:
            with np.errstate(all="ignore"):
                results.append(work(part))

        self._backend.threads.run(serve, self._parts, 1 if self._backend.on_gpu else _MOST_THREADS)
        return results

    def _read(self, part: slice) -> list[Array]:
        """Return y, and then the parameters."""
        y, raw = self._view.some_rows(self._rows.scores, part)
        return [y, *self._family._from_raw(raw)]

    def _counted(self, values: Array, part: slice) -> Array:
        if self._rows.weight_values is None or not self._rows.weights.has_zeros:
            return values
        return np.where(self._rows.weight_values[part].view(np.int32) > 0, values, 0.0)

    def _narrowed(self, values: Array, part: slice) -> Array:
        """Ready for float32, whose tiniest values CuPy would turn to zero, and NumPy would not."""
        return self._counted(np.where(abs(values) < _TINY, 0.0, np.clip(values, -_HUGE, _HUGE)), part)


class NaturalGradients(FamilyPasses):
    """The Fisher information stands in for the Hessian, so each leaf is the natural gradient of its rows.

    Both are divided by the information of one distribution for all rows, so that the regularisers count
    rows whatever the units of y. They are divided by more where a scale has collapsed, as on tied targets,
    or those rows would take all the bits of the sums.
    """

    def __init__(self, backend: Backend, family: Family, rows: Rows, view: UserView) -> None:
        super().__init__(backend, family, rows, view)
        y, raw = view.typical_row
        with np.errstate(all="ignore"):
            typical = self._ask(backend.asarray(y), *family._from_raw(backend.asarray(raw)))[1]
        self._units = [np.ravel(to_host(information)).item() for information in typical]
        if not all(0 < unit < np.inf for unit in self._units):
            raise ValueError(
                f"{family._name}.gradients must return a finite Fisher information above 0, "
                f"but at the start it is {self._units}"
            )

    def write(self, gradients: Array, hessians: Array) -> None:
        """Both are float32 `(parameters, rows)`."""
        xp = self._backend.xp

        def write(part: slice) -> None:
            for k, pair in enumerate(zip(*self._ask(*self._read(part)), strict=True)):
                # CuPy takes no NumPy array, and NumPy's functions would turn a number into one.
                gradient, information = (xp.full((), own) if np.isscalar(own) else own for own in pair)
                unit = np.maximum(information / _MOST_INFORMATION, self._units[k])
                gradients[k, part] = self._narrowed(gradient / unit, part)
                hessians[k, part] = self._narrowed(information / unit, part)

        self._each(write)

    def _ask(self, y: Array, *parameters: Array) -> Gradients:
        """Return the gradients and the informations, each an array like `y` or a number."""
        result = self._family.gradients(y, *parameters)

        def has_length(items: Any, length: int) -> bool:
            return isinstance(items, tuple | list) and len(items) == length

        if not (
            has_length(result, 2)
            and all(has_length(own, len(parameters)) for own in result)
            and all(getattr(item, "shape", ()) in ((), y.shape) for own in result for item in own)
        ):
            raise ValueError(
                f"{self._family._name}.gradients must return (gradients, informations): two tuples, each "
                f"with a number or an array of y's shape for each of its {len(parameters)} parameter(s)"
            )
        return result


class FamilyScores(FamilyPasses):
    def write_means(self, origin: float, out: Array) -> None:
        """Write each row's mean, less `origin`, to float32 `(1, rows)`."""

        def write(part: slice) -> None:
            out[0, part] = self._narrowed(self._family._mean(*self._read(part)[1:]) - origin, part)

        self._each(write)

    def mean(self, rule: str) -> float:
        """Return the weighted mean of "nll" or "crps" over all workers' rows, from an exact sum."""
        weights, family, backend = self._rows.weights, self._family, self._backend
        terms = backend.zeros(self._rows.scores.shape[1:], np.float64)

        def write(part: slice) -> Array:
            given = self._read(part)
            own = (
                family._nll(*given) if rule == "nll" else backend.asarray(family._crps(*map(to_host, given)))
            )
            if self._rows.weight_values is not None:
                own = self._counted(own, part) * as_type(self._rows.weight_values[part], np.float64)
            terms[part] = own
            return abs(own).view(np.int64).max()  # as bits, in which NaN is the largest

        largest = np.array([max(map(int, self._each(write)), default=0)], np.int64)
        weights.shard.team.all_reduce(largest, operation="max")
        if not np.isfinite(largest := largest.view(np.float64)[0]):
            return np.inf
        scale = term_scale(float(largest), weights.n_positive)
        sums = self._each(lambda part: np.rint(terms[part] * scale).astype(np.int64).sum())
        total = np.array([sum(map(int, sums))], np.int64)
        weights.shard.team.all_reduce(total)
        return float(total[0] / scale / weights.total)
