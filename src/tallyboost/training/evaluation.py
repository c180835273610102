"""Measuring eval sets on the training device."""

import math
import warnings
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np

from tallyboost.arrays import Array, on_gpu, read_only, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.fixed_point import term_scales
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics import ranking
from tallyboost.metrics.builtin import Counted, Mean, Ranked
from tallyboost.metrics.choice import Metrics
from tallyboost.metrics.custom import OwnMetric
from tallyboost.metrics.terms import Term
from tallyboost.metrics.truth import Truth
from tallyboost.training.targets import Targets
from tallyboost.training.user_view import UserView


def check_defined(metrics: Metrics, targets: Targets, eval_set: str) -> None:
    truth = _truth(targets)
    for name, metric in metrics.items():
        if obstacle := metric.obstacle(truth):
            raise ValueError(f"the metric {name!r} on the eval set {eval_set!r} {obstacle}")


def only_defined(metrics: Metrics, targets: Targets) -> Metrics:
    truth = _truth(targets)
    return {name: metric for name, metric in metrics.items() if not metric.obstacle(truth)}


def needs(
    metrics: Metrics,
    loss: Objective,
    n_rows: int,
    total_rows: int,
    n_outputs: int,
    n_columns: int,
    has_weights: bool,
    has_margin: bool,
    on_gpu: bool,
) -> tuple[int, int]:
    """Return the resident and the most temporary bytes of one `Evaluator`, beyond those of its `Rows`."""
    return 8192 * len(metrics), 0


def _truth(targets: Targets) -> Truth:
    return Truth(targets.y, targets.weights, targets.loss.link, targets.n_outputs, targets.has_gaps)


class Evaluator:
    """Measures one set. Only sums, and the predictions for a `host=True` metric, leave the device."""

    def __init__(self, backend: Backend, name: str, rows: Rows, targets: Targets, metrics: Metrics) -> None:
        self.rows = rows
        self._backend, self._name, self._metrics = backend, name, metrics
        self._truth, self._view = _truth(targets), UserView(backend, targets)
        self._given_weights = targets.given_weights
        self._summers: dict[Hashable, _Summer] = {}
        self._this_round: dict[Hashable, Any] = {}
        self._warned: set[str] = set()

    def measure(self, iteration: int) -> dict[str, float]:
        values = {}
        try:
            for name, metric in self._metrics.items():
                match metric:
                    case Mean():
                        values[name] = self._mean(name, metric)
                    case Counted():
                        values[name] = self._counted(metric)
                    case Ranked():
                        values[name] = self._ranked(metric)
                    case OwnMetric():
                        where = f"the metric {name!r} on {self._name!r} in round {iteration}"
                        values[name] = metric(*self._arguments_for(metric), where)
        finally:
            self._this_round.clear()
        return values

    def _mean(self, name: str, metric: Mean) -> float:
        term, truth = metric.term, self._truth
        reads_scores = term >= Term.LOGISTIC_LOSS or (
            term <= Term.PINBALL_LOSS and truth.link is Link.IDENTITY
        )
        sums = self._sums(term, metric.arguments, None if reads_scores else self._predictions_by_output)
        value = metric.of_sums(sums, truth)
        if value == math.inf and term in (Term.SQUARED_LOG_ERROR, Term.DEVIANCE) and name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"the metric {name!r} on {self._name!r} is infinite, because a prediction is too low for its "
                "logarithm. The losses 'poisson', 'tweedie' and 'gamma' keep predictions above 0.",
                RuntimeWarning,
                stacklevel=2,
            )
        return value

    def _counted(self, metric: Counted) -> float:
        if metric.by_class(self._truth):
            classes = tuple(range(len(self._truth.class_totals)))
            found, predicted = (
                self._sums(term, classes, self._classes) for term in (Term.CLASS_FOUND, Term.CLASS_PREDICTED)
            )
        else:
            found, predicted = (self._sums(term) for term in (Term.LABEL_FOUND, Term.LABEL_PREDICTED))
        return metric.of_sums(found, predicted, self._truth)

    def _ranked(self, metric: Ranked) -> float:
        if metric.pools(self._truth):
            return float(metric.of_curve(self._pooled_curve, self._predictions_by_output().ravel()))
        # A label's scores have the order of its probabilities. A class's do not.
        scores = self._predictions_by_output() if self._truth.link is Link.SOFTMAX else self.rows.scores
        values = [metric.of_curve(curve, scores[output]) for output, curve in self._curves.items()]
        return float(to_host(self._backend.xp.stack(values)).mean())

    def _arguments_for(self, metric: OwnMetric) -> tuple[Array, Array, Array | None]:
        predictions = self._predictions()
        if not on_gpu(predictions):
            return self._view.y, predictions, self._view.weight
        if not metric.host:  # CuPy has no read-only arrays, and other metrics may follow
            return self._view.y, predictions.copy("K"), self._view.weight
        weight = None if self._given_weights is None else read_only(self._given_weights)
        return self._host_y, self._once("on the host", lambda: read_only(to_host(predictions))), weight

    def _sums(
        self, term: Term, arguments: tuple[float, ...] = (0.0,), values: Callable[[], Array] | None = None
    ) -> np.ndarray:
        """Without `values`, the kernel reads the float32 scores and targets."""
        if (key := (term, arguments)) not in self._summers:
            n_sums = 1 if term.spans_outputs else max(self._truth.n_outputs, len(arguments))
            self._summers[key] = _Summer(self._backend, self.rows, term, np.resize(arguments, n_sums))
        return self._once(key, lambda: self._summers[key](None if values is None else (values(), self._y)))

    def _once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._this_round:
            self._this_round[key] = compute()
        return self._this_round[key]

    def _predictions(self) -> Array:
        return self._once("predictions", lambda: self._view.predictions(self.rows.scores))

    def _predictions_by_output(self) -> Array:
        by_row = self._predictions().reshape(-1, self._truth.n_outputs)
        return self._once("by output", lambda: self._backend.xp.ascontiguousarray(by_row.T))

    def _classes(self) -> Array:
        def decide() -> Array:
            raw = self._view.raw_scores(self.rows.scores).reshape(-1, self._truth.n_outputs)
            classes = raw.argmax(axis=1) if self._truth.link is Link.SOFTMAX else raw > 0
            return classes.astype(np.float64).reshape(1, -1)

        return self._once("classes", decide)

    @cached_property
    def _y(self) -> Array:
        return self._backend.asarray(np.ascontiguousarray(self._truth.y.T, np.float64))

    @cached_property
    def _host_y(self) -> np.ndarray:
        y = self._truth.y.astype(np.int64 if self._truth.link is Link.SOFTMAX else np.float64, copy=False)
        return read_only(y[:, 0] if y.shape[1] == 1 else y)

    @cached_property
    def _curves(self) -> dict[int, ranking.Curve]:
        return ranking.curves_by_output(self._backend.xp, self._truth)

    @cached_property
    def _pooled_curve(self) -> ranking.Curve:
        return ranking.pooled_curve(self._backend.xp, self._truth)


class _Summer:
    """Sums one term for all outputs at once.

    Each sum's scale depends on its largest term alone. The last round's is nearly always right, and else
    the pass is repeated.
    """

    def __init__(self, backend: Backend, rows: Rows, term: Term, arguments: np.ndarray) -> None:
        self._backend, self._rows, self._term = backend, rows, term
        self._arguments = backend.asarray(arguments.astype(np.float64))
        self._rescale(np.ones(len(arguments)))

    def __call__(self, compared: tuple[Array, Array] | None) -> np.ndarray:
        while True:
            largest, totals = self._backend.sum_terms(
                self._term, self._rows, compared, self._arguments, self._device_scales
            )
            finite = np.isfinite(largest)
            scales = np.where(finite, term_scales(largest, self._rows.weights.n_positive), self._scales)
            if (scales == self._scales).all():
                return np.where(finite, totals / scales, largest)
            self._rescale(scales)

    def _rescale(self, scales: np.ndarray) -> None:
        self._scales, self._device_scales = scales, self._backend.asarray(scales)
