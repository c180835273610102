"""The losses of censored times: Cox's partial likelihood, and accelerated failure times.

`y` is `(rows, 2)`: the bounds of each time. They are equal for an event, and 0 or infinity where there is
none. A raw score is a risk, so a higher one means an earlier event.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tallyboost.distributions.special import HALF_LOG_2_PI
from tallyboost.exact import portable
from tallyboost.exact.column_statistics import Columns
from tallyboost.exact.communicator import Shard
from tallyboost.exact.formulas import Number, exp, larger, log, log1p, polynomial, probabilities, smaller
from tallyboost.losses.objective import Objective, Prepared, RowBytes

LOWER, UPPER = 0, 1

_NEAR, _FAR = 10.0, 35.0
"""The loss is linear in a standardised residual beyond `_NEAR`. A bound beyond `_FAR` counts as none."""
_LARGEST_STEP = 4.0  # in scales
_MILLS_SERIES = (
    -2.2377733128248818e-07, 1.5032269907856568e-07, 2.254795112498364e-06, -8.053945445377999e-07,
    -1.4535078586656409e-05, 1.1122646507525738e-06, 8.791741250509708e-05, -4.410615226725489e-06,
    -0.0005792083185721293, 0.00033412183712044907, 0.004087843918402531, -0.008722272144123801,
    -0.01890044972214641, 0.15139176010326283, -0.46754096304091164, 0.97040955494957,
    -1.5237709108197213, 1.8932190633079808,
)  # fmt: skip
"""Chebyshev's interpolant of (x + 4) times Mills's ratio, in (x - 4) / (x + 4). Its error is under 3e-13."""


class SurvivalLoss(Objective):
    """A loss of censored times, with one risk for each row."""

    task, metric, table_bytes = "survival", "nll", 2 * 8

    def n_outputs(self, n_columns: int) -> int:
        return 1

    def target_table(self, y: np.ndarray) -> np.ndarray:
        """Return each row's time, or the middle of its interval, and whether its event came."""
        has_event = y[:, UPPER] < np.inf
        middles = np.where(has_event, y[:, LOWER] / 2 + y[:, UPPER] / 2, y[:, LOWER])
        return np.array([middles, has_event], np.float64).T

    def prepare(
        self, y: Columns, margin: np.ndarray | None, base_score: np.ndarray | None, name: Callable[[int], str]
    ) -> Prepared:
        """Target means are of the events, and of their excess over those of one constant hazard."""
        mean_time, event_share = y.means().tolist()
        hazard = event_share / mean_time if event_share and mean_time else 1.0

        def signals(rows: slice | np.ndarray, columns: slice) -> np.ndarray:
            times, events = y.read(rows, slice(0, 2))
            return np.array([events - hazard * times, events])[columns]

        if base_score is None:
            mean_margin = 0.0 if margin is None else Columns.of(margin, y.weights, y.tiling).means()[0]
            base_score = np.array([self._start(hazard, mean_margin)])
        return Prepared(base_score, Columns(signals, 2, y.weights, y.tiling), None, np.ones(1))

    def _start(self, hazard: float, mean_margin: float) -> float:
        return 0.0


class Cox(SurvivalLoss):
    """Breslow's form of the partial likelihood: all events of one time have the same risk set.

    The Hessian is a row's expected events, which bounds the true one.
    """

    name, kernels = "cox", "risk sets"
    largest_step = 2.0  # as for Poisson's loss, which this is at the best baseline hazard

    def row_bytes(self, n_columns: int, has_weights: bool, on_gpu: bool) -> RowBytes:
        """A row has two derivatives, its risk and its places in the sets, and at most one set of its own."""
        return RowBytes(resident=2 * 4 + 8 + 3 * 4 + 1 + 5 * 8, temporary=0 if on_gpu else 64)

    def n_borrowed_rows(self, qid: np.ndarray | None, shard: Shard) -> int:
        return shard.total_rows - shard.n_rows


class Noise(NamedTuple):
    """A distribution of standardised log times, at one of them."""

    cumulative_hazard: Number
    hazard: Number
    nll: Number
    """The negative logarithm of the density."""
    slope: Number
    """The first derivative of `nll`."""
    curvature: Number
    """The second derivative of `nll`."""


def _extreme_value(z: Number) -> Noise:
    hazard = exp(z)
    return Noise(hazard, hazard, hazard - z, hazard - 1.0, hazard)


def _logistic(z: Number) -> Noise:
    later, earlier = probabilities(z)
    cumulative = larger(z, 0.0) + log1p(exp(-abs(z)))
    return Noise(cumulative, earlier, 2.0 * cumulative - z, earlier - later, 2.0 * earlier * later)


def _normal(z: Number) -> Noise:
    nll, inverse = 0.5 * z * z + HALF_LOG_2_PI, 1.0 / (abs(z) + 4.0)
    density, mills = exp(-nll), polynomial(_MILLS_SERIES, (abs(z) - 4.0) * inverse) * inverse
    tail = density * mills
    cumulative = np.where(z > 0, nll, 0.0) - log1p(np.where(z > 0, mills - 1.0, -tail))
    return Noise(cumulative, np.where(z > 0, 1.0, density) / np.where(z > 0, mills, 1.0 - tail), nll, z, 1.0)


class AcceleratedFailure(SurvivalLoss):
    """The likelihood of log(time) = scale * noise - risk, with one scale for all rows.

    Its formulas take the risk, the logarithms of the bounds, and the scale.
    """

    kernels = "log times"

    def __init__(self, name: str, noise: Callable[[Number], Noise], median: float) -> None:
        self.name, self.noise, self.median = name, noise, median

    def __reduce__(self) -> tuple[Callable[[str], Objective], tuple[str]]:
        return survival_loss, (self.name,)

    def row_bytes(self, n_columns: int, has_weights: bool, on_gpu: bool) -> RowBytes:
        """A row has two derivatives, two bounds, and two terms with a leaf to sum them in."""
        return RowBytes(resident=2 * 4 + 2 * 8 + 3 * 4, temporary=0 if on_gpu else 64)

    def _start(self, hazard: float, mean_margin: float) -> float:
        return portable.log(hazard) - mean_margin

    def risk_derivatives(
        self, risk: Number, lower: Number, upper: Number, scale: Number
    ) -> tuple[Number, Number]:
        """Return the gradient and the Hessian, times the square of the scale, so that Hessians count rows."""
        _, gradient, hessian, _ = self._terms(risk, lower, upper, scale)
        return gradient * scale, larger(hessian, abs(gradient) / _LARGEST_STEP)

    def loss_and_slope(
        self, risk: Number, lower: Number, upper: Number, scale: Number
    ) -> tuple[Number, Number]:
        """Return the negative log-likelihood, and its derivative by the scale's logarithm."""
        loss, _, _, slope = self._terms(risk, lower, upper, scale)
        return loss, slope

    def _terms(self, risk: Number, lower: Number, upper: Number, scale: Number) -> tuple[Number, ...]:
        """Return the loss, its two derivatives by the residual, and its slope by the scale's logarithm."""
        is_exact, low, high = lower == upper, (lower + risk) / scale, (upper + risk) / scale
        excess = larger(low - _NEAR, 0.0) + smaller(high + _NEAR, 0.0)
        low, high = larger(low - excess, -_FAR), smaller(high - excess, _FAR)
        start, end = self.noise(low), self.noise(high)
        passed = larger(end.cumulative_hazard - start.cumulative_hazard, 1e-100)
        outliving = np.where(passed < 600.0, exp(-passed), 0.0)
        within = np.where(passed < 1e-5, passed * (1.0 - 0.5 * passed), 1.0 - outliving)
        # The density at each bound, over the chance of the interval.
        at_start, at_end = start.hazard / within, end.hazard * outliving / within
        gradient = np.where(is_exact, start.slope, at_start - at_end)
        bent = gradient * gradient - (at_start * start.slope - at_end * end.slope)
        loss = np.where(is_exact, start.nll, start.cumulative_hazard)
        loss = loss + log(np.where(is_exact, scale, 1.0 / within)) + excess * gradient
        slope = np.where(is_exact, 1.0 - start.slope * low, at_end * high - at_start * low)
        return loss, gradient, np.where(is_exact, start.curvature, bent), slope - excess * gradient


FAILURE_TIME_LOSSES = (
    AcceleratedFailure("weibull", _extreme_value, portable.log(portable.log(2.0))),
    AcceleratedFailure("lognormal", _normal, 0.0),
    AcceleratedFailure("loglogistic", _logistic, 0.0),
)
SURVIVAL_LOSSES: dict[str, SurvivalLoss] = {loss.name: loss for loss in (Cox(), *FAILURE_TIME_LOSSES)}


def survival_loss(name: str) -> SurvivalLoss:
    return SURVIVAL_LOSSES[name]
