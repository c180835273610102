"""The built-in metrics. Most are a function of the weighted mean of one term for each row."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from tallyboost.losses.objective import Link, Objective


class Term(IntEnum):
    """What the back ends can sum over rows."""

    SQUARED_ERROR = 0
    ABSOLUTE_ERROR = 1
    LOGISTIC_LOSS = 2
    SOFTMAX_LOSS = 3
    LOGISTIC_HIT = 4
    SOFTMAX_HIT = 5


@dataclass(frozen=True)
class Metric:
    name: str
    greater_is_better: bool
    terms: Mapping[Link, Term | None]
    """The models that it applies to, and its term for each. AUC has none: it ranks the rows."""
    finish: Callable[[float, Callable[[], float]], float] = lambda mean, _: mean
    """Takes the term's mean and a function that returns the variance of the targets."""


def _r2(mean_squared_error: float, variance: Callable[[], float]) -> float:
    return 1 - mean_squared_error / variance() if variance() > 0 else float(mean_squared_error == 0)


_SQUARED = {Link.IDENTITY: Term.SQUARED_ERROR}
AUC = Metric("auc", True, {Link.LOGISTIC: None})
_METRICS = (
    Metric("mse", False, _SQUARED),
    Metric("rmse", False, _SQUARED, lambda mean, _: math.sqrt(mean)),
    Metric("mae", False, {Link.IDENTITY: Term.ABSOLUTE_ERROR}),
    Metric("r2", True, _SQUARED, _r2),
    Metric("logloss", False, {Link.LOGISTIC: Term.LOGISTIC_LOSS, Link.SOFTMAX: Term.SOFTMAX_LOSS}),
    Metric("accuracy", True, {Link.LOGISTIC: Term.LOGISTIC_HIT, Link.SOFTMAX: Term.SOFTMAX_HIT}),
    AUC,
)
_TASKS = {
    Link.IDENTITY: "regression",
    Link.LOGISTIC: "two classes",
    Link.SOFTMAX: "multiclass classification",
}


def resolve(eval_metric: str | Sequence[str] | None, loss: Objective) -> list[Metric]:
    if eval_metric is None and loss._metric not in ("mse", "mae", "logloss"):
        return []
    names = loss._metric if eval_metric is None else eval_metric
    if loss.link not in _TASKS:
        return []
    usable = {metric.name: metric for metric in _METRICS if loss.link in metric.terms}
    wanted = dict.fromkeys([names] if isinstance(names, str) else names)
    for name in wanted:
        if name not in usable:
            raise ValueError(
                f"eval_metric={name!r} is not a metric for {_TASKS[loss.link]}: use {', '.join(usable)}"
            )
    return [usable[name] for name in wanted]
