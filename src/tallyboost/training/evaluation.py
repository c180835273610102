"""Measuring eval sets on the training device."""

import math
import warnings
from dataclasses import replace

import numpy as np

from tallyboost import phases
from tallyboost.arrays import Array, on_gpu, read_only, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.caching import cached_property
from tallyboost.losses.likelihood import Likelihood
from tallyboost.losses.objective import Link
from tallyboost.losses.regression import SquaredError
from tallyboost.metrics.builtin import Counted, Mean, Ranked, ScoringRule
from tallyboost.metrics.choice import Metrics
from tallyboost.metrics.custom import OwnMetric
from tallyboost.metrics.terms import Sum, Term
from tallyboost.metrics.truth import Truth
from tallyboost.training import ranges, ranker, term_sums, user_view
from tallyboost.training.family_passes import FamilyScores
from tallyboost.training.job import Job, SetShape
from tallyboost.training.targets import Targets


def check_defined(metrics: Metrics, targets: Targets, eval_set: str) -> None:
    truth = _truth(targets)
    for name, metric in metrics.items():
        if obstacle := metric.obstacle(truth):
            raise ValueError(f"the metric {name!r} on the eval set {eval_set!r} {obstacle}")


def only_defined(metrics: Metrics, targets: Targets) -> Metrics:
    truth = _truth(targets)
    return {name: metric for name, metric in metrics.items() if not metric.obstacle(truth)}


def needs(job: Job, rows: SetShape) -> tuple[int, int]:
    """Return the resident and the most temporary bytes of one `Evaluator`, beyond those of its `Rows`."""
    if isinstance(job.loss, Likelihood):  # the means' metrics; then y, the means, and a scoring rule's terms
        resident, temporary = needs(replace(job, loss=SquaredError()), replace(rows, has_margin=False))
        resident += 12 * rows.n_rows + user_view.resident_bytes(job, rows)
        return resident, max(temporary, 8 * rows.n_rows)
    sums = _sums_for(job.metrics, job.loss.link, job.n_outputs)
    parts = [term_sums.needs(job, rows, sums), ranker.needs(job, rows), _own_metrics_need(job, rows)]
    return sum(resident for resident, _ in parts), max(temporary for _, temporary in parts)


def _own_metrics_need(job: Job, rows: SetShape) -> tuple[int, int]:
    own = [metric for metric in job.metrics.values() if isinstance(metric, OwnMetric)]
    if not own:
        return 0, 0
    link, n_rows, on_gpu = job.loss.link, rows.n_rows, job.on_gpu
    is_on_device = not (on_gpu and all(metric.host for metric in own))
    given = 8 * n_rows * (job.n_targets + rows.has_weights) * is_on_device
    predictions = 8 * n_rows * job.n_outputs
    copies = (given + predictions) * (on_gpu and is_on_device)
    cell_bytes = 8 * on_gpu if link is Link.IDENTITY else ranges.link_bytes(link, on_gpu)
    one_range = ranges.most_bytes(n_rows, (job.n_outputs, job.n_targets, 1), cell_bytes, on_gpu)
    return given + user_view.resident_bytes(job, rows), predictions + copies + one_range


def _sums_for(metrics: Metrics, link: Link, n_outputs: int) -> list[Sum]:
    """In one order on all workers."""
    summed = [metric for metric in metrics.values() if isinstance(metric, Mean | Counted)]
    return list(dict.fromkeys(each for metric in summed for each in metric.sums(link, n_outputs)))


def _truth(targets: Targets) -> Truth:
    return Truth(targets.y, targets.weights, targets.loss.link, targets.n_outputs, targets.has_gaps)


class Evaluator:
    """Measures one set, over all workers. Alone, only sums and a `host=True` metric's rows leave a GPU."""

    def __init__(self, backend: Backend, name: str, rows: Rows, targets: Targets, metrics: Metrics) -> None:
        self.rows = rows
        self._name, self._metrics, self._family = name, metrics, None
        if isinstance(targets.loss, Likelihood):
            self._family = FamilyScores(
                backend, targets.loss.family, rows, user_view.UserView(backend, targets)
            )
            targets, means = targets.of_means(), backend.zeros(rows.target.shape, np.float32)
            rows = replace(rows, scores=means, base_score=backend.asarray(targets.base_score))
        self._scores, self._origin = rows.scores, float(targets.base_score[0])
        self._truth = truth = _truth(targets)
        sums = _sums_for(metrics, truth.link, truth.n_outputs)
        self._sums = term_sums.TermSums(backend, sums, rows, truth.link, targets.y, targets.margin)
        ranked = {name: metric for name, metric in metrics.items() if isinstance(metric, Ranked)}
        self._ranker = ranker.Ranker(backend, ranked, rows, truth) if ranked else None
        own = {name: metric for name, metric in metrics.items() if isinstance(metric, OwnMetric)}
        self._own = _OwnMetrics(backend, own, targets) if own else None
        self._warned: set[str] = set()

    @phases.timed("evaluation", "metrics")
    def measure(self, iteration: int) -> dict[str, float]:
        values = self._measure_family(self._family) if self._family else {}
        truth, found = self._truth, self._sums.measure()
        for name, metric in self._metrics.items():
            if isinstance(metric, Mean | Counted):
                sums = [found[each] for each in metric.sums(truth.link, truth.n_outputs)]
                values[name] = metric.of_sums(truth, *sums)
            if isinstance(metric, Mean) and values[name] == math.inf:
                self._warn_of_infinity(name, metric.term)
        if self._ranker:
            values |= self._ranker.measure()
        if self._own:
            values |= self._own.measure(self._scores, f"on {self._name!r} in round {iteration}")
        return {name: values[name] for name in self._metrics}

    def _measure_family(self, family: FamilyScores) -> dict[str, float]:
        """Return the scoring rules' values, and give the other metrics the means as their scores."""
        rules = [name for name, metric in self._metrics.items() if isinstance(metric, ScoringRule)]
        if len(rules) < len(self._metrics):
            family.write_means(self._origin, self._scores)
        return {rule: family.mean(rule) for rule in rules}

    def _warn_of_infinity(self, name: str, term: Term) -> None:
        if term in (Term.SQUARED_LOG_ERROR, Term.DEVIANCE) and name not in self._warned:
            self._warned.add(name)
            warnings.warn(
                f"the metric {name!r} on {self._name!r} is infinite, because a prediction is too low for its "
                "logarithm. The losses 'poisson', 'tweedie' and 'gamma' keep predictions above 0.",
                RuntimeWarning,
                stacklevel=2,
            )


class _OwnMetrics:
    """Users' metrics, which share one round's predictions."""

    def __init__(self, backend: Backend, metrics: dict[str, OwnMetric], targets: Targets) -> None:
        self._metrics, self._view = metrics, user_view.UserView(backend, targets)
        self._y, self._weights, self._link = targets.y, targets.given_weights, targets.loss.link

    def measure(self, scores: Array, when: str) -> dict[str, float]:
        values, view, predictions, on_host = {}, self._view, self._view.predictions(scores), None
        for name, metric in self._metrics.items():
            where = f"the metric {name!r} {when}"
            with phases.step("custom metric", name):
                if not on_gpu(predictions):
                    values[name] = metric(view.y, predictions, view.weight, where)
                elif metric.host:
                    on_host = read_only(to_host(predictions)) if on_host is None else on_host
                    values[name] = metric(self._host_y, on_host, self._host_weight, where)
                else:  # CuPy has no read-only arrays, and other metrics may follow
                    values[name] = metric(view.y, predictions.copy("K"), view.weight, where)
        return values

    @cached_property
    def _host_y(self) -> np.ndarray:
        y = np.asarray(self._y, user_view.y_type(self._link))
        return read_only(y[:, 0] if y.shape[1] == 1 else y)

    @cached_property
    def _host_weight(self) -> np.ndarray | None:
        return None if self._weights is None else read_only(np.asarray(self._weights, np.float64))
