"""The built-in losses for numbers, and the names that the `loss` parameter gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from tallyboost.exact import portable
from tallyboost.exact.column_statistics import Columns, difference
from tallyboost.exact.formulas import Formula, Number, exp, larger, log, smaller
from tallyboost.losses import statistics
from tallyboost.losses.log_loss import Logistic
from tallyboost.losses.objective import Link, Objective, Traits
from tallyboost.losses.statistics import NON_NEGATIVE, POSITIVE, Domain, logarithms, positive_means

_NO_WIDTH = 2.0**-200  # far below any float32, but fit to divide by


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


class SquaredError(Objective):
    """Half the squared error."""

    name, metric = "squared_error", "mse"
    has_constant_hessian = True

    @staticmethod
    def derivatives(score: Number, y: Number) -> tuple[Number, Number]:
        return score - y, 1.0

    def survey(self, y: Columns) -> Traits:
        return Traits(*statistics.tails(y))


@dataclass(frozen=True)
class Quantile(Objective):
    """The pinball loss at one level, or at several ascending ones, whose predictions never cross.

    Splits follow the signs of the residuals, which fade near 0, and each leaf is its residuals' quantile.
    """

    levels: float | Sequence[float] = 0.5

    name = "quantile"
    has_constant_hessian = True
    takes_newton_steps = False  # its leaves are exact already
    min_leaf_rows = 20.0  # a quantile of few rows is noisier than their mean

    def __post_init__(self) -> None:
        levels = tuple(np.ravel(np.array(self.levels, object)).tolist())
        are_numbers = levels and all(map(_is_number, levels))
        if not (are_numbers and all(a < b for a, b in pairwise((0, *levels, 1)))):
            raise ValueError(
                f"Quantile's levels must be numbers between 0 and 1, in ascending order, not {self.levels!r}"
            )
        object.__setattr__(self, "levels", tuple(map(float, levels)) if levels[1:] else float(levels[0]))

    @staticmethod
    def derivatives(score: Number, y: Number, level: Number, tie_width: Number) -> tuple[Number, Number]:
        excess = score - y
        fade = np.sqrt(np.sqrt(smaller(abs(excess) / tie_width, 1.0)))
        return np.where(excess >= 0, 1.0 - level, -level) * fade, 1.0

    @staticmethod
    def value(prediction: Number, y: Number, level: Number) -> Number:
        return abs(prediction - y) * np.where(y > prediction, level, 1.0 - level)

    def arguments(self, traits: Traits) -> tuple[Any, np.ndarray]:
        return self.levels, np.maximum(traits.tie_widths, _NO_WIDTH)

    @property
    def link(self) -> Link:  # type: ignore[override]
        return Link.SORTED if np.ndim(self.levels) else Link.IDENTITY

    def n_outputs(self, n_columns: int) -> int:
        if self.link is Link.SORTED and n_columns > 1:
            raise ValueError(f"{self} has several levels, so y must have one column, not {n_columns}")
        return max(np.size(self.levels), n_columns)

    def target_table(self, y: np.ndarray) -> np.ndarray:
        return np.broadcast_to(y, (len(y), self.n_outputs(y.shape[1])))

    def base_score(self, y: Columns, margin: np.ndarray | None) -> np.ndarray:
        return y.quantiles(self.leaf_quantiles(y.n_columns))

    def survey(self, y: Columns) -> Traits:
        return Traits(tie_widths=statistics.tie_widths(y))

    def leaf_quantiles(self, n_outputs: int) -> np.ndarray:
        return np.resize(self.levels, n_outputs)


class AbsoluteError(Quantile):
    """The pinball loss at 0.5, which is half the absolute error."""

    name, metric = "absolute_error", "mae"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Huber(Objective):
    """Half the squared error up to `delta`, in the target's units, and linear beyond.

    The second derivative is 0 beyond `delta`, so its upper bound of 1 stands in. Each leaf starts from its
    residuals' median, which lets it move by more than `delta`.
    """

    delta: float = 1.0

    name = "huber"
    has_constant_hessian = True

    def __post_init__(self) -> None:
        if not (_is_number(self.delta) and self.delta > 0):
            raise ValueError(f"Huber's delta must be a number above 0, not {self.delta!r}")

    @staticmethod
    def derivatives(score: Number, y: Number, delta: Number) -> tuple[Number, Number]:
        return smaller(larger(score - y, -delta), delta), 1.0

    @staticmethod
    def value(prediction: Number, y: Number, delta: Number) -> Number:
        error = abs(prediction - y)
        inner = smaller(error, delta)
        return inner * (error - 0.5 * inner)

    def arguments(self, traits: Traits) -> tuple[float]:
        return (float(self.delta),)

    def leaf_quantiles(self, n_outputs: int) -> np.ndarray:
        return np.full(n_outputs, 0.5)

    def base_score(self, y: Columns, margin: np.ndarray | None) -> np.ndarray:
        medians = y.quantiles(self.leaf_quantiles(y.n_columns))
        steps = y.derive(lambda cells, own: difference(cells, own).clip(-self.delta, self.delta), medians)
        return medians + steps.means()


@dataclass(frozen=True)
class Tweedie(Objective):
    """Half the Tweedie deviance, with a log link. `power` runs from 1 (Poisson) to 2 (Gamma)."""

    power: float = 1.5

    link = Link.LOG
    largest_step = 2.0  # Newton's step overshoots without bound where y is far from the prediction

    def __post_init__(self) -> None:
        if not (_is_number(self.power) and 1 <= self.power <= 2):
            raise ValueError(f"Tweedie's power must be a number from 1 to 2, not {self.power!r}")

    @staticmethod
    def derivatives(score: Number, y: Number, power: Number) -> tuple[Number, Number]:
        observed, expected = y * exp((1.0 - power) * score), exp((2.0 - power) * score)
        return expected - observed, (2.0 - power) * expected + (power - 1.0) * observed

    @property
    def value(self) -> Formula:  # type: ignore[override]
        return {1.0: _poisson_deviance, 2.0: _gamma_deviance}.get(self.power, _tweedie_deviance)

    def arguments(self, traits: Traits) -> tuple[float]:
        return (float(self.power),)

    @property
    def name(self) -> str:  # type: ignore[override]
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    @property
    def domain(self) -> Domain:  # type: ignore[override]
        return POSITIVE if self.power == 2 else NON_NEGATIVE

    def base_score(self, y: Columns, margin: np.ndarray | None) -> np.ndarray:
        if margin is None:
            return logarithms(positive_means(y))
        a, b = 1 - self.power, 2 - self.power
        known = y.derive(lambda cells, own: np.where(cells == cells, own, np.float64(np.nan)), margin)
        centres = known.means()
        observed = y.derive(
            lambda cells, own, c: cells * portable.exp(a * difference(own, c)), margin, centres
        )
        expected = known.derive(lambda own, centre: portable.exp(b * (own - centre)), centres)
        return logarithms(positive_means(observed) / expected.means()) - centres

    def survey(self, y: Columns) -> Traits:
        if self.power == 2:
            return Traits()
        exponent = min(math.frexp(statistics.typical_share(y))[1], 0)  # `pow` differs among machines
        return Traits(hessian_share=math.ldexp(1, int(exponent * (2 - self.power))))


def _poisson_deviance(mean: Number, y: Number) -> Number:
    return _doubled(y * (log(y) - log(mean)) + (mean - y), mean)


def _gamma_deviance(mean: Number, y: Number) -> Number:
    return _doubled((y / mean - 1.0) - (log(y) - log(mean)), mean)


def _tweedie_deviance(mean: Number, y: Number, power: Number) -> Number:
    a, b = 1.0 - power, 2.0 - power
    return _doubled(y * exp(a * log(y)) / (a * b) + exp(a * log(mean)) * (mean / b - y / a), mean)


def _doubled(half_deviance: Number, mean: Number) -> Number:
    return np.where(mean <= 0, np.inf, 2.0 * half_deviance)


REGRESSION_LOSSES: dict[str, Objective] = {
    loss.name: loss
    for loss in (
        SquaredError(), AbsoluteError(), Huber(), Quantile(), Tweedie(1), Tweedie(2), Tweedie(), Logistic()
    )
}  # fmt: skip
"""The parameter's check, the command line, model files and the metrics all read this."""
