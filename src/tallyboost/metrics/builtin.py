"""The built-in metrics, which follow scikit-learn's definitions.

With several outputs, a metric is the plain average over the outputs for which it is defined.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from tallyboost.exact.formulas import Formula, Number, larger, log1p
from tallyboost.losses.log_loss import Logistic
from tallyboost.losses.objective import Objective, Traits
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.losses.statistics import ANY_NUMBER, Domain
from tallyboost.metrics.curves import Curve
from tallyboost.metrics.sums import Reads, Sum
from tallyboost.metrics.truth import Truth
from tallyboost.utils.arrays import Array, ratios

Average = Literal["micro", "macro"] | None
_SUFFIXES: dict[str, Average] = {"": None, "_micro": "micro", "_macro": "macro"}


_LABELS = Domain("labels of 0 and 1", lambda y: (y == 0) | (y == 1))
_ABOVE_MINUS_ONE = Domain("numbers above -1", lambda y: y > -1)


@dataclass(frozen=True)
class BuiltIn:
    _: KW_ONLY
    domain: Domain = ANY_NUMBER
    greater_is_better: bool = False

    def obstacle(self, truth: Truth) -> str | None:
        """Say why the metric is not defined for these targets, if it is not."""
        if not truth.totals.any():
            return "needs known targets, but y is NaN in every row that has weight"
        if self.domain is not ANY_NUMBER and (fault := truth.first_outside(self.domain.admits)):
            row, column, value = fault
            position = row if truth.y.shape[1] == 1 else f"{row}, {column}"
            return f"needs y to hold {self.domain.description}, but y[{position}] is {value:g}"
        return None


@dataclass(frozen=True)
class Mean(BuiltIn):
    """A function of each output's weighted mean of a formula."""

    summed: Sum
    finish: Callable[[np.ndarray, Truth], np.ndarray] = lambda means, _: means

    def sums(self, n_classes: int, n_outputs: int) -> tuple[Sum, ...]:
        return (self.summed,)

    def of_sums(self, truth: Truth, sums: np.ndarray) -> float:
        if self.summed.formula is None:  # one sum over whole rows
            return float(sums[0] / truth.row_total)
        return float(self.finish(ratios(sums, truth.totals), truth)[truth.totals > 0].mean())


@dataclass(frozen=True)
class Counted(BuiltIn):
    """The weight of the true positives over a blend of the predicted and the actual positives."""

    share_of_predicted: float
    """1 gives precision, 0 recall, and a half F1."""
    average: Average

    def _by_class(self, n_classes: int, n_outputs: int) -> bool:
        """Say whether all classes are counted, or only each label's positive one."""
        return n_classes > 0 or (n_outputs == 1 and self.average is not None)

    def sums(self, n_classes: int, n_outputs: int) -> tuple[Sum, ...]:
        if not self._by_class(n_classes, n_outputs):
            return Sum(Reads.RAW_SCORE, _label_found), Sum(Reads.RAW_SCORE, _label_predicted)
        classes = tuple(range(max(n_outputs, 2)))
        return Sum(Reads.CLASS, _class_found, classes), Sum(Reads.CLASS, _class_predicted, classes)

    def of_sums(self, truth: Truth, found: np.ndarray, predicted: np.ndarray) -> float:
        by_class = self._by_class(truth.n_classes, truth.n_outputs)
        actual = truth.class_totals if by_class else truth.label_totals
        blend = self.share_of_predicted * predicted + (1 - self.share_of_predicted) * actual
        if self.average == "micro":
            return float(ratios(found.sum(keepdims=True), blend.sum(keepdims=True))[0])
        defined = predicted + actual > 0 if by_class else truth.totals > 0
        return float(ratios(found, blend)[defined].mean())


@dataclass(frozen=True)
class Agreement(BuiltIn):
    """How far the predicted classes agree with the actual ones beyond chance: 0 if either is constant."""

    is_ordinal: bool
    """True for Cohen's kappa with quadratic weights, and False for Matthews' correlation."""

    def obstacle(self, truth: Truth) -> str | None:
        is_multilabel = truth.n_outputs > 1 and not truth.n_classes
        return (
            "needs one class for each row, but y is multilabel" if is_multilabel else super().obstacle(truth)
        )

    def sums(self, n_classes: int, n_outputs: int) -> tuple[Sum, ...]:
        classes, formula = (
            tuple(range(max(n_outputs, 2))),
            _class_distance if self.is_ordinal else _class_found,
        )
        return Sum(Reads.CLASS, formula, classes), Sum(Reads.CLASS, _class_predicted, classes)

    def of_sums(self, truth: Truth, summed: np.ndarray, predicted: np.ndarray) -> float:
        if min(np.count_nonzero(predicted), np.count_nonzero(truth.class_totals)) < 2:
            return 0.0
        mean = math.fsum(summed) / math.fsum(predicted)
        own, actual = (totals / math.fsum(totals) for totals in (predicted, truth.class_totals))
        if self.is_ordinal:
            ranks = np.arange(len(own))
            squares = math.fsum((own + actual) * ranks**2)
            return 1 - mean / (squares - 2 * math.fsum(own * ranks) * math.fsum(actual * ranks))
        spreads = math.fsum(own * (1 - own)) * math.fsum(actual * (1 - actual))
        return (mean - math.fsum(own * actual)) / math.sqrt(spreads)


@dataclass(frozen=True)
class CurveArea(BuiltIn):
    """The area under a curve, which depends only on the order of each output's predictions."""

    of_curve: Callable[[Curve], Array]
    average: Average

    def pools(self, n_outputs: int) -> bool:
        """Say whether all outputs' cells make one curve."""
        return self.average == "micro" and n_outputs > 1

    def obstacle(self, truth: Truth) -> str | None:
        if reason := super().obstacle(truth):
            return reason
        counts = truth.count_sides()
        truth.weights.shard.comm.all_reduce(counts)
        if counts.any(axis=0).all() if self.pools(truth.n_outputs) else counts.all(axis=1).any():
            return None
        return "needs both classes, but y has only one" + (" in each column" if truth.y.shape[1] > 1 else "")


@dataclass(frozen=True)
class Gini(BuiltIn):
    """The normalised Gini coefficient of a numeric target, which `LorenzCurve` works out."""

    def obstacle(self, truth: Truth) -> str | None:
        return "needs a model with one output" if truth.n_outputs > 1 else super().obstacle(truth)


Summed = Mean | Counted | Agreement
"""These follow from sums over rows."""


@dataclass(frozen=True)
class ScoringRule(BuiltIn):
    """The weighted mean of a score of each row's whole distribution, which its family works out."""

    score: Callable[[Array, Array], Array]


def _squared_error(prediction: Number, y: Number) -> Number:
    error = prediction - y
    return error * error


def _absolute_error(prediction: Number, y: Number) -> Number:
    return abs(prediction - y)


def _relative_error(prediction: Number, y: Number) -> Number:
    return abs(prediction - y) / larger(abs(y), 2.0**-52)  # scikit-learn's least divisor


def _squared_log_error(prediction: Number, y: Number) -> Number:
    return np.where(prediction <= -1, np.inf, _squared_error(log1p(prediction), log1p(y)))


def _label_predicted(logit: Number) -> Number:
    return logit > 0


def _label_found(logit: Number, y: Number) -> Number:
    return (logit > 0) & (y > 0)


def _class_predicted(predicted: Number, y: Number, counted: Number) -> Number:
    return predicted == counted


def _class_found(predicted: Number, y: Number, counted: Number) -> Number:
    return (predicted == counted) & (y == counted)


def _class_distance(predicted: Number, y: Number, counted: Number) -> Number:
    return np.where(predicted == counted, _squared_error(predicted, y), 0.0)


def _r2(means: np.ndarray, truth: Truth) -> np.ndarray:
    return np.where(truth.variances > 0, 1 - ratios(means, truth.variances), means == 0)


def _of_loss(loss: Objective) -> Mean:
    argument = np.ravel((*loss.arguments(Traits()), 0.0)[0])
    reads = Reads.ERROR if loss.link.is_linear else Reads.PREDICTION
    return Mean(Sum(reads, loss.value, tuple(argument.tolist())), domain=loss.domain)


def _for_numbers(fitted: Objective) -> dict[str, BuiltIn]:
    squared, root = Sum(Reads.ERROR, _squared_error), lambda means, _: np.sqrt(means)
    metrics: dict[str, BuiltIn] = {
        "mse": Mean(squared),
        "rmse": Mean(squared, root),
        "mae": Mean(Sum(Reads.ERROR, _absolute_error)),
        "r2": Mean(squared, _r2, greater_is_better=True),
        "rmsle": Mean(Sum(Reads.PREDICTION, _squared_log_error), root, domain=_ABOVE_MINUS_ONE),
        "mape": Mean(Sum(Reads.PREDICTION, _relative_error)),
    }
    for name, loss in REGRESSION_LOSSES.items():
        if loss.metric == name:
            # The name for a class's default arguments, such as "tweedie", follows a fit with that class.
            follows = fitted.derivatives is loss.derivatives and loss == type(loss)()
            metrics[name] = _of_loss(fitted if follows else loss)
    return metrics


def _for_classes(log_loss: Sum, hit: Reads, labels: Domain) -> dict[str, BuiltIn]:
    scoring: dict[str, Any] = {"domain": labels, "greater_is_better": True}
    metrics: dict[str, BuiltIn] = {"logloss": Mean(log_loss), "accuracy": Mean(Sum(hit), **scoring)}
    for name, area in (("auc", Curve.area_under_roc), ("average_precision", Curve.average_precision)):
        metrics |= {name + end: CurveArea(area, average, **scoring) for end, average in _SUFFIXES.items()}
    for name, share in (("f1", 0.5), ("precision", 1.0), ("recall", 0.0)):
        metrics |= {name + end: Counted(share, average, **scoring) for end, average in _SUFFIXES.items()}
    metrics["gini"] = CurveArea(Curve.gini, None, **scoring)
    return metrics | {"mcc": Agreement(False, **scoring), "kappa": Agreement(True, **scoring)}


def usable_with(loss: Objective) -> dict[str, BuiltIn]:
    """Return by name the metrics that can measure a model with this loss."""
    if loss.n_classes:
        metrics = _for_classes(Sum(Reads.CLASS_LOG_LOSS), Reads.CLASS_RIGHT, ANY_NUMBER)
        return metrics | {"mlogloss": metrics["logloss"]}  # XGBoost's spelling
    if not loss.link.has_scale:
        log_loss = Sum(Reads.RAW_SCORE, Logistic.log_loss)
        return _for_classes(log_loss, Reads.ALL_LABELS_RIGHT, _LABELS) | _for_numbers(loss)
    rules: dict[str, BuiltIn] = {name: ScoringRule(score) for name, score in loss.scoring_rules().items()}
    return rules | _for_numbers(loss) | {"gini": Gini(greater_is_better=True)}


def sums_of(metrics: Iterable[object], n_classes: int, n_outputs: int) -> list[Sum]:
    """Return the sums that some of `metrics` need, each once, and in one order on all workers."""
    summed = [metric for metric in metrics if isinstance(metric, Summed)]
    return list(dict.fromkeys(each for metric in summed for each in metric.sums(n_classes, n_outputs)))


def every_formula() -> list[Formula]:
    sums = sums_of(usable_with(Logistic()).values(), 0, 1)  # two classes take every metric that has one
    return list(dict.fromkeys(each.formula for each in sums if each.formula))
