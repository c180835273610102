"""What the trainer needs to know of each loss. Its gradient kernels are in the back ends."""

from abc import ABC, abstractmethod
from decimal import Context, Decimal
from enum import IntEnum

import numpy as np

from tallyboost.weights import Weights

_LARGEST_SCORE = 1e30
_SMALLEST_SPREAD = 1e-36
_SMALLEST_PRIOR = 1e-12


class Link(IntEnum):
    """How raw scores become predictions. Each built-in loss is the likelihood of its link."""

    IDENTITY = 0
    LOGISTIC = 1
    SOFTMAX = 2


class Loss(ABC):
    link: Link
    n_outputs = 1
    constant_hessian = False
    default_metric: str

    @abstractmethod
    def default_min_child_weight(self, total_weight: float) -> float: ...

    @abstractmethod
    def base_score(self, y: np.ndarray, weights: Weights, margin: np.ndarray | None) -> np.ndarray:
        """Return the float64 score, one for each output, that the trees add to."""

    @abstractmethod
    def start(
        self, y: np.ndarray, base_score: np.ndarray, margin: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the kernels' float32 target, and the first scores `(outputs, rows)` unless all are 0."""


class SquaredError(Loss):
    """Half the squared error: the gradient is `score - y` and the Hessian 1."""

    link = Link.IDENTITY
    constant_hessian = True
    default_metric = "mse"

    def default_min_child_weight(self, total_weight: float) -> float:
        """Five rows, but fewer in a table so small that it could hardly be split at all."""
        return min(total_weight // 20, 5.0)

    def base_score(self, y: np.ndarray, weights: Weights, margin: np.ndarray | None) -> np.ndarray:
        residuals = y if margin is None else y - margin[:, 0]
        if 0 < (spread := np.ptp(residuals)) < _SMALLEST_SPREAD:
            raise ValueError(
                f"y varies by only {spread:.3g}, and the limit is {_SMALLEST_SPREAD:g}: rescale it"
            )
        return np.array([weights.mean(residuals)])

    def start(
        self, y: np.ndarray, base_score: np.ndarray, margin: np.ndarray | None
    ) -> tuple[np.ndarray, None]:
        # Centred in float64, so that a large offset costs none of float32's 24 bits.
        centred = (y if margin is None else y - margin[:, 0]) - base_score
        return _to_float32(centred, "y, less its mean,"), None


class LogLoss(Loss):
    """Cross-entropy of class numbers: one logit for two classes, else one for each class."""

    default_metric = "logloss"

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.link = Link.LOGISTIC if n_classes == 2 else Link.SOFTMAX
        self.n_outputs = 1 if n_classes == 2 else n_classes

    def default_min_child_weight(self, total_weight: float) -> float:
        return 0.1

    def base_score(self, y: np.ndarray, weights: Weights, margin: np.ndarray | None) -> np.ndarray:
        if margin is not None:
            return np.zeros(self.n_outputs)  # the margin is the user's own prior
        totals = weights.group_totals(y, self.n_classes)
        log_priors = _log(np.maximum(totals / weights.total, _SMALLEST_PRIOR))
        return log_priors[1:] - log_priors[0] if self.link is Link.LOGISTIC else log_priors

    def start(
        self, y: np.ndarray, base_score: np.ndarray, margin: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return y.astype(np.float32), None if margin is None else _to_float32(margin.T, "base_margin")


def _log(values: np.ndarray) -> np.ndarray:
    """Return correctly rounded logarithms; NumPy's differ in the last bit between processors."""
    return np.array([float(Decimal(value).ln(Context(prec=40))) for value in values.tolist()])


def _to_float32(values: np.ndarray, name: str) -> np.ndarray:
    largest = max(values.max(), -values.min())
    if not largest <= _LARGEST_SCORE:
        raise ValueError(f"{name} reaches {largest:.3g}, and the limit is {_LARGEST_SCORE:g}: rescale it")
    return np.ascontiguousarray(values, np.float32)
