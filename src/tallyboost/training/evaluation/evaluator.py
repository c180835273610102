"""Measuring eval sets on the training device."""

import math
import warnings
from dataclasses import replace

import numpy as np

from tallyboost.backends.device import Footprint, in_turn, nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.exact.fixed_point import addend_scale
from tallyboost.losses.objective import Link
from tallyboost.losses.regression import SquaredError
from tallyboost.losses.statistics import ANY_NUMBER
from tallyboost.metrics.builtin import CurveArea, ScoringRule, Summed, sums_of
from tallyboost.metrics.custom import Metric, Metrics
from tallyboost.metrics.truth import Truth
from tallyboost.training.evaluation import auc, metric_sums, orderings, ranges, user_view
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.training.targets import Targets
from tallyboost.utils import phases
from tallyboost.utils.arrays import Array, as_type, on_gpu, read_only, to_host
from tallyboost.utils.caching import cached_property


def check_defined(metrics: Metrics, targets: Targets, eval_set: str) -> None:
    truth = _truth(targets)
    for name, metric in metrics.items():
        if obstacle := metric.obstacle(truth):
            raise ValueError(f"the metric {name!r} on the eval set {eval_set!r} {obstacle}")


def only_defined(metrics: Metrics, targets: Targets) -> Metrics:
    truth = _truth(targets)
    return {name: metric for name, metric in metrics.items() if not metric.obstacle(truth)}


def footprint(spec: FitSpec, rows: SetShape, n_threads: int) -> Footprint:
    """Return what one `Evaluator` takes, beyond its `Rows`."""
    if spec.loss.is_distribution:
        of_means = footprint(replace(spec, loss=SquaredError()), replace(rows, has_margin=False), n_threads)
        y = terms = nbytes(np.float64, rows.n_rows)
        kept = y + nbytes(np.float32, rows.n_rows) + user_view.resident_bytes(spec, rows)
        of_rules = Footprint({"metrics": kept}, terms + user_view.range_bytes(spec, rows, n_threads))
        return in_turn(of_means, of_rules)
    sums = sums_of(spec.metrics.values(), spec.loss.n_classes, spec.n_outputs)
    built_in = (
        metric_sums.footprint(spec, rows, sums),
        auc.footprint(spec, rows),
        orderings.footprint(spec, rows),
    )
    return in_turn(*built_in, _user_footprint(spec, rows))


def _user_footprint(spec: FitSpec, rows: SetShape) -> Footprint:
    """Return what users' metrics take. On a GPU they get copies of their arguments, unless `host` is set."""
    if not (metrics := [metric for metric in spec.metrics.values() if isinstance(metric, Metric)]):
        return Footprint()
    device, link, n_rows = spec.device, spec.loss.link, rows.n_rows
    is_on_device = device.is_host or not all(metric.host for metric in metrics)
    given = nbytes(np.float64, n_rows, spec.n_targets + rows.has_weights) * is_on_device
    predictions = nbytes(np.float64, n_rows, spec.n_outputs)
    copies = device.copy_bytes(given + predictions) * is_on_device
    cell = device.copy_bytes(nbytes(np.float64)) if link is Link.IDENTITY else ranges.link_bytes(device, link)
    one_range = ranges.max_bytes(device, n_rows, (spec.n_outputs, spec.n_targets, 1), cell)
    kept = given + user_view.resident_bytes(spec, rows)
    return Footprint({"metrics": kept}, predictions + copies + one_range)


def _truth(targets: Targets) -> Truth:
    return Truth(targets.y, targets.weights, targets.loss, targets.has_missing_y)


class Evaluator:
    """The metrics of one set, over all workers. Alone, only sums and `host=True` rows leave a GPU."""

    def __init__(self, backend: Backend, name: str, rows: Rows, targets: Targets, metrics: Metrics) -> None:
        self.rows = rows
        self._name, self._metrics, self._distributions = name, metrics, None
        if targets.loss.is_distribution:
            self._distributions = _Distributions(backend, targets, rows)
            targets, means = targets.of_means(), backend.zeros(rows.target.shape, np.float32)
            rows = replace(rows, scores=means, base_score=backend.asarray(targets.base_score))
        self._scores, self._origin = rows.scores, float(targets.base_score[0])
        self._truth = truth = _truth(targets)
        sums = sums_of(metrics.values(), truth.n_classes, truth.n_outputs)
        self._sums = metric_sums.MetricSums(backend, sums, rows, truth, targets.margin)
        areas = {name: metric for name, metric in metrics.items() if isinstance(metric, CurveArea)}
        self._areas = auc.CurveAreas(backend, areas, rows, truth) if areas else None
        self._orderings = orderings.Orderings(backend, metrics, targets, rows)
        by_user = {name: metric for name, metric in metrics.items() if isinstance(metric, Metric)}
        self._user_metrics = _UserMetrics(backend, by_user, targets, rows) if by_user else None
        self._warned: set[str] = set()

    @phases.timed("evaluation", "metrics")
    def measure(self, iteration: int) -> dict[str, float]:
        values = {}
        if self._distributions:  # all but the scoring rules take the means as their scores
            rules = {name: rule for name, rule in self._metrics.items() if isinstance(rule, ScoringRule)}
            if len(rules) < len(self._metrics):
                self._distributions.write_means(self._origin, self._scores)
            values = {name: self._distributions.mean_score(rule) for name, rule in rules.items()}
        truth, found = self._truth, self._sums.measure()
        for name, metric in self._metrics.items():
            if isinstance(metric, Summed):
                sums = [found[each] for each in metric.sums(truth.n_classes, truth.n_outputs)]
                values[name] = metric.of_sums(truth, *sums)
                if values[name] == math.inf and metric.domain is not ANY_NUMBER:  # so it takes a logarithm
                    self._warn_of_infinity(name)
        if self._areas:
            values |= self._areas.measure()
        values |= self._orderings.measure(self._scores)
        if self._user_metrics:
            values |= self._user_metrics.measure(self._scores, f"on {self._name!r} in round {iteration}")
        return {name: values[name] for name in self._metrics}

    def _warn_of_infinity(self, name: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"the metric {name!r} on {self._name!r} is infinite, because a prediction is too low for its "
                "logarithm. The losses 'poisson', 'tweedie' and 'gamma' keep predictions above 0.",
                RuntimeWarning,
                stacklevel=2,
            )


class _Distributions:
    """The distribution that a set's scores give for each row."""

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        self._backend, self._loss, self._rows = backend, targets.loss, rows
        self._view = user_view.UserView(backend, targets, rows)

    def write_means(self, origin: float, out: Array) -> None:
        """Write each row's mean, less `origin`, to float32 `(1, rows)`."""
        self._view.write_ranges(lambda _, raw: [self._loss.means(raw) - origin], self._rows.scores, [out[0]])

    def mean_score(self, rule: ScoringRule) -> float:
        """Return a rule's weighted mean over all workers' rows, from an exact sum."""
        rows, view, weights = self._rows, self._view, self._rows.weights
        values = self._backend.zeros(rows.scores.shape[1:], np.float64)

        def write(part: slice) -> Array:
            losses = rule.score(*view.read_range(rows.scores, part))
            if rows.weight_values is not None:
                losses = view.counted(losses, part) * as_type(rows.weight_values[part], np.float64)
            values[part] = losses
            return abs(losses).view(np.int64).max()  # as bits, in which NaN is the largest

        largest = np.array([max(map(int, view.map_ranges(write)), default=0)], np.int64)
        weights.shard.comm.all_reduce(largest, operation="max")
        if not np.isfinite(largest := largest.view(np.float64)[0]):
            return np.inf
        scale = addend_scale(float(largest), weights.n_positive)
        sums = view.map_ranges(lambda part: np.rint(values[part] * scale).astype(np.int64).sum())
        total = np.array([sum(map(int, sums))], np.int64)
        weights.shard.comm.all_reduce(total)
        return float(total[0] / scale / weights.total)


class _UserMetrics:
    """Users' metrics, which share one round's predictions."""

    def __init__(self, backend: Backend, metrics: dict[str, Metric], targets: Targets, rows: Rows) -> None:
        self._metrics, self._view = metrics, user_view.UserView(backend, targets, rows)
        self._y, self._weights = targets.y, targets.given_weights
        self._calls = {name: metric.bind() for name, metric in metrics.items()}

    def measure(self, scores: Array, when: str) -> dict[str, float]:
        values, view, predictions, on_host = {}, self._view, self._view.predictions(scores), None
        for name, metric in self._metrics.items():
            call, where = self._calls[name], f"the metric {name!r} {when}"
            with phases.step("custom metric", name):
                if not on_gpu(predictions):
                    values[name] = call(view.y, predictions, view.weight, where)
                elif metric.host:
                    on_host = read_only(to_host(predictions)) if on_host is None else on_host
                    values[name] = call(self._on_host[0], on_host, self._on_host[1], where)
                else:  # CuPy has no read-only arrays, and other metrics may follow
                    values[name] = call(view.y, predictions.copy("K"), view.weight, where)
        return values

    @cached_property
    def _on_host(self) -> tuple[np.ndarray, np.ndarray | None]:
        y = np.asarray(self._y, self._view.y_type)
        weights = None if self._weights is None else read_only(np.asarray(self._weights, np.float64))
        return read_only(y[:, 0] if y.shape[1] == 1 else y), weights
