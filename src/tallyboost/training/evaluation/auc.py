"""Sorting a set's rows by score, for AUC and average precision. Each worker sorts all workers' rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.exact.communicator import Communicator
from tallyboost.losses.objective import Link
from tallyboost.metrics.builtin import CurveArea
from tallyboost.metrics.curves import Curve, Side
from tallyboost.metrics.order import sortable
from tallyboost.metrics.truth import Truth
from tallyboost.training.evaluation import ranges
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.utils.arrays import Array, row_ranges, to_host

_GATHERED_KEYS = 1 << 18  # at a time, from all workers together
_RANGE_BYTES = 40  # for each row, whether its key is being made or looked up
_WEIGHT_BYTES = 4 + 8 + 8  # a key's weight, its place in the order, and the weight before it

Keys = Callable[[int, slice], Array]
"""A function that gives integers in the order of one output's predictions, for a range of rows."""


def footprint(spec: FitSpec, rows: SetShape) -> Footprint:
    if not (metrics := [metric for metric in spec.metrics.values() if isinstance(metric, CurveArea)]):
        return Footprint()
    device, n_rows, n_outputs = spec.device, rows.n_rows, spec.n_outputs
    pools, has_classes = any(metric.pools(n_outputs) for metric in metrics), spec.loss.n_classes > 0
    n_keys = rows.total_rows * (n_outputs if pools else 1)
    key = nbytes(np.int64 if pools or has_classes else np.int32)
    per_key = key + device.sort_bytes(key, rows.has_weights) + _WEIGHT_BYTES * rows.has_weights
    temporary = n_keys * per_key + ranges.max_bytes(device, n_keys, (1,), _RANGE_BYTES)
    normalizers, results = nbytes(np.float64, n_rows, 2), nbytes(np.float64, len(metrics), n_outputs, 2)
    temporary += normalizers * has_classes + results
    sides = (nbytes(np.int64, n_rows) + 2 * ranges.ROUNDING) * ranges.is_kept(device, n_rows, n_outputs)
    return Footprint({"metrics": n_outputs * (sides + ranges.ROUNDING) + 2 * ranges.ROUNDING}, temporary)


class CurveAreas:
    """One set's areas under curves. It holds one curve at a time, which serves every metric of it."""

    def __init__(self, backend: Backend, metrics: Mapping[str, CurveArea], rows: Rows, truth: Truth) -> None:
        self._backend, self._rows, self._has_classes = backend, rows, truth.n_classes > 0
        self._pooled = {name: metric for name, metric in metrics.items() if metric.pools(truth.n_outputs)}
        self._by_output = {name: metric for name, metric in metrics.items() if name not in self._pooled}
        self._comm, self._parts = rows.weights.shard.comm, ranges.ranges_of(rows.scores[0])
        self._counts = truth.count_sides()
        self._max_counts = self._counts.copy()
        self._comm.all_reduce(self._counts)
        self._comm.all_reduce(self._max_counts, operation="max")
        self._is_kept = ranges.is_kept(backend.device, len(truth.y), truth.n_outputs)
        self._kept: dict[int, list[Array]] = {}
        self._totals: dict[tuple[range, int], int] = {}

    def measure(self) -> dict[str, float]:
        """Return each metric's value. Outputs that lack a class have no curve of their own."""
        probabilities = self._softmax_keys() if self._has_classes else self._logistic_keys
        values: dict[str, float] = {}
        if self._by_output:
            # A label's scores have the order of its probabilities. A class's do not.
            keys = probabilities if self._has_classes else self._score_keys
            outputs = np.flatnonzero(self._counts.all(axis=1)).tolist()
            values |= self._average(self._by_output, [range(k, k + 1) for k in outputs], keys)
        if self._pooled:
            values |= self._average(self._pooled, [range(len(self._counts))], probabilities)
        return values

    def _average(self, metrics: Mapping[str, CurveArea], groups: list[range], keys: Keys) -> dict[str, float]:
        """Return each metric's mean over the curves, of which each group of outputs makes one."""
        values = self._backend.xp.empty((len(metrics), len(groups)))
        for position, outputs in enumerate(groups):
            curve = self._curve(outputs, keys)
            for number, metric in enumerate(metrics.values()):
                values[number, position] = metric.of_curve(curve)
            del curve
        return {name: float(areas.mean()) for name, areas in zip(metrics, to_host(values), strict=True)}

    def _curve(self, outputs: range, keys: Keys) -> Curve:
        weights, span = self._rows.weight_values, slice(outputs.start, outputs.stop)
        key_type = np.int64 if self._has_classes or len(outputs) > 1 else np.int32
        piles = [
            _Pile(self._backend, count, key_type, weights is not None)
            for count in self._counts[span].sum(axis=0).tolist()
        ]
        for output in outputs:
            for part in self._parts:
                self._deal(piles, keys(output, part), output, part)
        scale = replace(self._rows.weights, total=self._rows.weights.total * len(outputs)).integer_scale
        sides = []
        for label, pile in enumerate(piles):
            if self._comm.size > 1:
                pile.gather(self._comm, int(self._max_counts[span, label].sum()))
            before = pile.sort(scale)
            if (outputs, label) not in self._totals:  # once, as reading it stalls a GPU
                self._totals[outputs, label] = len(pile.keys) if before is None else int(before[-1])
            sides.append(Side(pile.keys, before, self._totals[outputs, label]))
        return Curve(sides[0], sides[1], ranges.ranges_of(sides[1].keys))

    def _deal(self, piles: list["_Pile"], keys: Array, output: int, part: slice) -> None:
        weights = self._rows.weight_values
        for pile, rows in zip(piles, self._sides(output, part), strict=True):
            pile.append(keys[rows], None if weights is None else weights[part][rows])

    def _sides(self, output: int, part: slice) -> list[Array]:
        """Return the positions, within `part`, of the negative and of the positive rows."""
        if output in self._kept:
            return self._kept[output]
        target, weights = self._rows.target, self._rows.weight_values
        y = target[0, part] == output if self._has_classes else target[output, part]
        has_weight = True if weights is None else weights[part].view(np.int32) > 0  # tiny ones too, in CuPy
        sides = [self._backend.xp.flatnonzero((y == label) & has_weight) for label in (0, 1)]
        if self._is_kept:
            self._kept[output] = sides
        return sides

    def _score_keys(self, output: int, part: slice) -> Array:
        return sortable(self._rows.scores[output, part])

    def _logistic_keys(self, output: int, part: slice) -> Array:
        return self._linked(Link.LOGISTIC, self._raw(output, part)).view(np.int64)

    def _softmax_keys(self) -> Keys:
        """Return keys by `apply_link`'s arithmetic, split so that a class needs no other's probabilities."""
        xp, (n_classes, n_rows) = self._backend.xp, self._rows.scores.shape
        tops, totals = xp.full(n_rows, -np.inf), xp.zeros(n_rows)

        def odds(output: int, part: slice) -> Array:
            return self._linked(Link.LOG, self._raw(output, part) - tops[part])

        for part in self._parts:
            for output in range(n_classes):
                xp.maximum(tops[part], self._raw(output, part), out=tops[part])
            for output in range(n_classes):
                xp.add(totals[part], odds(output, part), out=totals[part])
        return lambda output, part: (odds(output, part) / totals[part]).view(np.int64)

    def _raw(self, output: int, part: slice) -> Array:
        return self._rows.scores[output, part] + self._rows.base_score[output : output + 1]

    def _linked(self, link: Link, raw: Array) -> Array:
        return self._backend.apply_link(link, raw.reshape(-1, 1)).reshape(-1)


class _Pile:
    """One side's keys and float32 weights, with room for all workers'."""

    def __init__(self, backend: Backend, size: int, key_type: type, has_weights: bool) -> None:
        self._backend, self._filled = backend, 0
        self.keys = backend.xp.empty(size, key_type)
        self._weights = backend.xp.empty(size, np.float32) if has_weights else None

    def append(self, keys: Array, weights: Array | None) -> None:
        span = slice(self._filled, self._filled + len(keys))
        self.keys[span], self._filled = keys, span.stop
        if self._weights is not None:
            self._weights[span] = weights

    def gather(self, comm: Communicator, max_own: int) -> None:
        """Append the other workers' piles, of which none is above `max_own`."""
        local = [array[: self._filled] for array in (self.keys, self._weights) if array is not None]
        for part in row_ranges(max_own, _GATHERED_KEYS // comm.size):
            for rank, (keys, *weights) in enumerate(
                comm.all_gather([to_host(array[part]) for array in local])
            ):
                if rank != comm.rank and len(keys):
                    upload = self._backend.asarray
                    self.append(upload(keys), upload(weights[0]) if weights else None)

    def sort(self, weight_scale: float) -> Array | None:
        """Sort `keys`, and return `Side.before`, with weights rounded as by `Weights.integers`."""
        xp, weights, self._weights = self._backend.xp, self._weights, None
        if weights is None:
            self.keys.sort()
            return None
        order = xp.argsort(self.keys)
        self.keys = self.keys[order]
        before = xp.zeros(len(order) + 1, np.int64)
        for part in ranges.ranges_of(order):
            whole = xp.ceil(weights[order[part]].astype(np.float64) * weight_scale).astype(np.int64)
            xp.maximum(whole, 1, out=whole)  # CuPy takes the tiniest weights for 0
            xp.add(whole.cumsum(), before[part.start], out=before[1:][part])
            del whole
        return before
