"""From the `loss` parameter to what the trainer takes."""

from typing import Any

from tallyboost.losses.custom import Custom
from tallyboost.losses.log_loss import Logistic, Softmax
from tallyboost.losses.objective import Objective
from tallyboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError, Tweedie

REGRESSION_LOSSES: dict[str, Objective] = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "quantile": Quantile(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
    "tweedie": Tweedie(),
    "log_loss": Logistic(),
}


def for_regression(loss: Any) -> Objective:
    if isinstance(loss, str):
        return REGRESSION_LOSSES[loss]
    return loss if isinstance(loss, Objective) else Custom(loss, SquaredError())


def for_classes(loss: Any, n_classes: int) -> Objective:
    """`n_classes` is 2 for multilabel targets."""
    usual = Logistic() if n_classes == 2 else Softmax(n_classes)
    return usual if isinstance(loss, str) else Custom(loss, usual)
