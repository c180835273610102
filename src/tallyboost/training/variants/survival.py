"""The likelihoods of censored times: their gradients, their value, and a failure time's scale."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallyboost.backends.layout import GRADIENT, HESSIAN, LEAST_LOG_RISK, TIME_CHUNK
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import RiskSets, Rows
from tallyboost.distributions.special import log
from tallyboost.exact import portable
from tallyboost.exact.fixed_point import addend_scale
from tallyboost.exact.formulas import Formula
from tallyboost.losses.survival import LOWER, UPPER
from tallyboost.metrics.order import total_share
from tallyboost.training.targets import Targets
from tallyboost.training.tree.leaf_sums import LeafSums
from tallyboost.utils.arrays import Array, as_type
from tallyboost.utils.caching import cached_property

_LARGEST_TERM = 1024.0  # of the partial likelihood, for a unit of weight

_STEPS, _FINE_STEPS, _DOUBLINGS = 16, 256, 10
"""The grid of scales has `_STEPS` to each doubling for gradients, and `_FINE_STEPS` for metrics and curves.

It reaches `_DOUBLINGS` to either side of 1.
"""
_NO_BOUND = 1e9  # as a logarithm
_NARROW = 1e-5  # an interval whose logarithms are closer counts as an event
_MAX_SHIFTS, _SETTLED = 200, 1e-6


class PartialLikelihood:
    """Cox's loss on one set, whose risk sets span all workers. All of them take part in each method."""

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        weights, times = targets.weights, targets.y[:, LOWER].astype(np.float64)
        self._backend, self._comm, self._total = backend, weights.shard.comm, weights.total
        has_event = targets.y[:, UPPER] < np.inf
        own = np.unique(weights.positive(times)[weights.positive(has_event)])
        event_times = np.unique(np.concatenate(self._comm.all_gather(own))) if self._comm.size > 1 else own
        n_sets, order = len(event_times), np.argsort(-times).astype(np.int32)
        row_sets = np.empty(len(times), np.int32)
        row_sets[order] = (-event_times[::-1]).searchsorted(-times[order])
        if weights.values is not None:
            row_sets[weights.values == 0] = n_sets
        order = order[row_sets[order] < n_sets]
        has_event &= row_sets < n_sets
        events = weights.group_totals(np.where(has_event, row_sets, n_sets), n_sets + 1)[:-1]

        upload, zeros = backend.held_copy, backend.zeros
        self._sets = RiskSets(
            row_sets=upload(row_sets),
            has_event=upload(has_event.view(np.uint8)),
            weights=rows.weight_values,
            order=upload(order),
            sets=upload(row_sets[order]),
            risks=zeros((len(order),), np.float64),
            largest=zeros((n_sets,), np.int64),
            sums=zeros((n_sets,), np.int64),
            scale=addend_scale(2.0, weights.n_positive),
            events=upload(events),
            at_risk=zeros((n_sets,), np.float64),
            hazards=zeros((n_sets + 1,), np.float64),
            offsets=zeros((2, n_sets // TIME_CHUNK + 1), np.float64),
        )
        self._kernels = backend.risk_kernels(self._sets)

    def __call__(self, scores: Array, gradient: Array, hessian: Array, where: str) -> None:
        self._kernels.write_gradients(scores[0], self._accumulate(scores[0]), gradient[0], hessian[0])

    def mean_loss(self, scores: Array) -> float:
        own, top, rows = self._sets, self._accumulate(scores[0]), self._events
        log_risks = np.maximum(as_type(scores[0][rows], np.float64) - top, LEAST_LOG_RISK)
        terms = log(own.at_risk[own.row_sets[rows]]) - log_risks
        if own.weights is not None:
            terms *= as_type(own.weights[rows], np.float64)
        return total_share(terms / (self._total * _LARGEST_TERM), self._comm) * _LARGEST_TERM

    @cached_property
    def _events(self) -> Array:
        return self._backend.xp.flatnonzero(self._sets.has_event)

    def _accumulate(self, scores: Array) -> float:
        """Sum the risk sets and their hazards. Return the highest score with weight, as their origin."""
        weights = self._sets.weights
        counted = scores if weights is None else self._backend.xp.where(weights > 0, scores, -np.inf)
        top = max(self._comm.all_gather(float(counted.max()) if len(scores) else -np.inf))
        self._kernels.find_risks(scores, top)
        self._comm.all_reduce(self._sets.largest, operation="max")
        self._kernels.sum_risks()
        self._comm.all_reduce(self._sets.sums)
        self._kernels.accumulate()
        return top


class FailureTimeLikelihood:
    """An accelerated failure time's loss on one set, always at the scale that suits the scores best.

    The scale so follows from the scores alone, and a resumed fit needs nothing else. All workers take part.
    """

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        self._backend, self._offset, weights = backend, float(targets.base_score[0]), targets.weights
        self._loss: Any = targets.loss
        self._bounds, self._total = backend.held_copy(_logarithms(targets.y)), weights.total
        self._terms = (
            backend.zeros(rows.scores.shape, np.float32),
            backend.zeros(rows.scores.shape, np.float32),
        )
        terms = Rows(rows.bins, *self._terms[::-1], rows.base_score, weights, rows.weight_values)
        self._kernels = backend.loss_kernels(self._loss, backend.zeros((1, 3), np.float64), terms)
        self._one_leaf = backend.zeros(rows.scores.shape[1:], np.int32)
        self._sum, self._step = LeafSums(1, weights.n_addends, weights.shard.comm), 0

    def __call__(self, scores: Array, gradient: Array, hessian: Array, where: str) -> None:
        scale = self._best_scale(lambda scale: self._slope(scores, scale), _STEPS)
        outs = gradient[0], hessian[0]
        self._backend.map_bounds(
            self._loss.risk_derivatives, scores[0], self._bounds, self._offset, scale, outs
        )

    def mean_loss(self, scores: Array) -> float:
        scale = self._best_scale(lambda scale: self._slope(scores, scale), _FINE_STEPS)
        return self._totals(self._loss.loss_and_slope, scores, scale)[0] / self._total

    def fit(self, scores: Array) -> tuple[float, float]:
        """Return the best base score and scale for the trees' `scores`."""

        def shifted_slope(scale: float) -> float:
            for _ in range(_MAX_SHIFTS):
                gradient, hessian = self._totals(self._loss.risk_derivatives, scores, scale)
                if abs(gradient) <= _SETTLED * scale * hessian:
                    break
                self._offset -= gradient / hessian
            return self._slope(scores, scale)

        shifted_slope(scale := self._best_scale(shifted_slope, _FINE_STEPS))
        return self._offset, scale

    def _slope(self, scores: Array, scale: float) -> float:
        return self._totals(self._loss.loss_and_slope, scores, scale)[1]

    def _totals(self, formula: Formula, scores: Array, scale: float) -> tuple[float, float]:
        outs = [terms[0] for terms in self._terms]
        self._backend.map_bounds(formula, scores[0], self._bounds, self._offset, scale, outs)
        sums = self._sum(self._kernels, np.zeros(1, np.int32), self._one_leaf, 1)
        return sums[GRADIENT].item(), sums[HESSIAN].item()

    def _best_scale(self, slope_at: Callable[[float], float], n_steps: int) -> float:
        """Return the grid's least scale after which the loss rises. Any start finds the one minimum."""

        def scale_of(step: float) -> float:
            return portable.exp(np.array([step / n_steps / portable.LOG2_E])).item()

        # The loss falls after `low` and rises after `high`. Strides from the last result double, then halve.
        low, high, step, stride = -_DOUBLINGS * n_steps - 1, _DOUBLINGS * n_steps, self._step, 1
        while high - low > 1:
            step = step if low < step < high else (low + high) // 2
            if slope_at(scale_of(step + 0.5)) > 0:
                high, step = step, step - stride
            else:
                low, step = step, step + stride
            stride *= 2
        self._step = high
        return scale_of(high)


def _logarithms(y: np.ndarray) -> np.ndarray:
    """Return the logarithms of the bounds, float64 `(2, rows)`. A missing bound is `_NO_BOUND` from 0."""
    bounds = np.empty(y.shape[::-1])
    for side, times in enumerate(y.T):
        is_bounded = (times > 0) & (times < np.inf)
        logarithms = log(np.where(is_bounded, times, 1).astype(np.float64))
        bounds[side] = np.where(is_bounded, logarithms, _NO_BOUND if side == UPPER else -_NO_BOUND)
    np.copyto(bounds[UPPER], bounds[LOWER], where=bounds[UPPER] - bounds[LOWER] < _NARROW)
    return bounds


LIKELIHOODS: dict[str, type[PartialLikelihood | FailureTimeLikelihood]] = {
    "risk sets": PartialLikelihood,
    "log times": FailureTimeLikelihood,
}
"""The gradient source of each survival loss, keyed by its `Objective.kernels`."""
