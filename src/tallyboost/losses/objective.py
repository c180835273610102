"""What the trainer needs to know of a loss. Its derivatives are in the back ends' `losses` files."""

from abc import ABC, abstractmethod
from enum import IntEnum

import numpy as np

from tallyboost import portable
from tallyboost.weights import Weights

_LEAST_LEAF_CURVATURE = 0.1
_SMALLEST_SPREAD = 1e-36


class Link(IntEnum):
    """How raw scores become predictions."""

    IDENTITY = 0
    LOGISTIC = 1
    SOFTMAX = 2
    LOG = 3
    SORTED = 4
    """Each row's scores in ascending order, so that quantiles never cross."""

    @property
    def is_linear(self) -> bool:
        """Scores are in the target's own units."""
        return self in (Link.IDENTITY, Link.SORTED)

    @property
    def has_scale(self) -> bool:
        """Targets can be of any size, unlike probabilities."""
        return self not in (Link.LOGISTIC, Link.SOFTMAX)


_DOMAINS = {Link.LOG: "numbers of at least 0", Link.LOGISTIC: "numbers from 0 to 1"}


class Formula(IntEnum):
    """The derivatives that the kernels know. Some take an argument for each output."""

    SQUARED = 0
    PINBALL = 1
    HUBER = 2
    TWEEDIE = 3
    LOGISTIC = 4
    SOFTMAX = 5
    GIVEN = 6
    """Read from arrays that a user's function filled."""


class Objective(ABC):
    link = Link.IDENTITY
    _formula: Formula
    _has_constant_hessian = False
    _takes_newton_steps = True
    _least_leaf_rows = 5.0
    _largest_step = np.inf
    """Limits leaf values where `max_delta_step` does not."""

    @property
    @abstractmethod
    def _name(self) -> str:
        """For messages."""

    @property
    def _metric(self) -> str:
        """The name of the metric that is this loss."""
        return self._name

    def _n_outputs(self, n_columns: int) -> int:
        return n_columns

    def _arguments(self, n_outputs: int) -> np.ndarray:
        """Return the formula's argument for each output."""
        return np.zeros(n_outputs)

    def _levels(self, n_outputs: int) -> np.ndarray | None:
        """Return the quantile of each output's residuals that its leaves start from, if they do."""
        return None

    @property
    def _domain(self) -> str:
        return _DOMAINS.get(self.link, "numbers")

    def _admits(self, y: np.ndarray) -> np.ndarray | bool:
        """Say which of `y` are in the domain, which is an interval."""
        if self.link is Link.LOGISTIC:
            return (y >= 0) & (y <= 1)
        return y >= 0 if self.link is Link.LOG else True

    def _base_score(self, y: np.ndarray, weights: Weights, margin: np.ndarray | None, output: int) -> float:
        """Return the score that one output's trees add to, given its known targets."""
        if self.link is Link.LOG:
            return log_rate(y, weights, margin, power=1.0)
        if self.link is Link.LOGISTIC:
            return 0.0 if margin is not None else _log_odds(y, weights)  # a margin is the user's own prior
        return weights.mean(residuals(y, margin))

    def _least_leaf_weight(self, total_weight: float, typical_hessian: float) -> float:
        """The default `min_child_weight`. It is less in a table so small that it could hardly be split."""
        if not self.link.has_scale:
            return _LEAST_LEAF_CURVATURE
        return min(total_weight // 20, self._least_leaf_rows) * typical_hessian


def residuals(y: np.ndarray, margin: np.ndarray | None) -> np.ndarray:
    y = y if margin is None else y - margin
    if 0 < (spread := float(y.max()) - float(y.min())) < _SMALLEST_SPREAD:
        raise ValueError(f"y varies by only {spread:.3g}, and the limit is {_SMALLEST_SPREAD:g}: rescale it")
    return y


def log_rate(y: np.ndarray, weights: Weights, margin: np.ndarray | None, power: float) -> float:
    """Return the constant with the least Tweedie deviance."""
    if margin is None:
        return portable.log(weights.mean(y) or _half_a_row(weights))
    centre = weights.mean(margin)
    observed = weights.mean(y * portable.exp((1 - power) * (margin - centre))) or _half_a_row(weights)
    return portable.log(observed / weights.mean(portable.exp((2 - power) * (margin - centre)))) - centre


def _log_odds(y: np.ndarray, weights: Weights) -> float:
    yes, no = (weights.mean(share) or _half_a_row(weights) for share in (y, np.int8(1) - y))
    return portable.log(yes) - portable.log(no)


def _half_a_row(weights: Weights) -> float:
    """The share given to what was never seen, which keeps its logarithm finite."""
    return 0.5 / (weights.total + 1)
