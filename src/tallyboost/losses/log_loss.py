"""Cross-entropy."""

import numpy as np

from tallyboost.losses.objective import Formula, Link, Objective, logarithms
from tallyboost.weights import Weights

_SMALLEST_PRIOR = 1e-12


class Logistic(Objective):
    """One logit for each column of `y`, which holds labels of 0 and 1, or probabilities."""

    _name, _metric = "log_loss", "logloss"
    link, _formula = Link.LOGISTIC, Formula.LOGISTIC


class Softmax(Objective):
    """One logit for each class. `y` holds class numbers."""

    _name, _metric = "log_loss", "logloss"
    link, _formula = Link.SOFTMAX, Formula.SOFTMAX

    def __init__(self, n_classes: int) -> None:
        self._n_classes = n_classes

    def _n_outputs(self, n_columns: int) -> int:
        return self._n_classes


def log_priors(y: np.ndarray, weights: Weights, n_classes: int) -> np.ndarray:
    return logarithms(np.maximum(weights.group_totals(y, n_classes) / weights.total, _SMALLEST_PRIOR))
