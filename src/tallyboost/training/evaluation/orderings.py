"""The metrics of queries, of censored times and of Lorenz curves, which are no sums over single rows."""

from tallyboost.backends.device import Footprint
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.metrics import gini, ranking, survival
from tallyboost.metrics.builtin import Gini
from tallyboost.metrics.custom import Metrics
from tallyboost.metrics.ranking import RankedQueries, RankMetric
from tallyboost.metrics.survival import ComparablePairs, SurvivalMetric
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.training.targets import Targets
from tallyboost.training.variants.survival import LIKELIHOODS
from tallyboost.utils.arrays import Array

_LIKELIHOOD_BYTES = 8, 96  # for each row, besides the loss's own: kept, and while it is measured


def footprint(spec: FitSpec, rows: SetShape) -> Footprint:
    metrics, n_rows = spec.metrics.values(), rows.n_rows + rows.n_borrowed_rows
    sorting, sizes = spec.device.sort_bytes(8, gives_order=True), [(0, 0)]
    if n_metrics := sum(isinstance(metric, RankMetric) for metric in metrics):
        kept = ranking.KEPT_BYTES + n_metrics * ranking.METRIC_BYTES
        sizes.append((n_rows * kept, n_rows * (ranking.WORKING_BYTES + sorting)))
    if any(isinstance(metric, Gini) for metric in metrics):
        sizes.append((rows.total_rows * gini.KEPT_BYTES, rows.total_rows * (gini.WORKING_BYTES + sorting)))
    if survival.METRICS["concordance"] in metrics:
        sizes.append((rows.total_rows * survival.KEPT_BYTES, rows.total_rows * survival.WORKING_BYTES))
    if survival.METRICS["nll"] in metrics:
        own = spec.loss.row_bytes(spec.n_targets, rows.has_weights, not spec.device.is_host).resident
        sizes.append((n_rows * (own + _LIKELIHOOD_BYTES[0]), n_rows * _LIKELIHOOD_BYTES[1]))
    return Footprint({"metrics": sum(kept for kept, _ in sizes)}, max(working for _, working in sizes))


class Orderings:
    """Those of a set's metrics that are of these kinds. All workers take part."""

    def __init__(self, backend: Backend, metrics: Metrics, targets: Targets, rows: Rows) -> None:
        of_ranks = {name: metric for name, metric in metrics.items() if isinstance(metric, RankMetric)}
        self._queries = RankedQueries(targets.queries(), of_ranks, backend.held_copy) if of_ranks else None
        margin, self._curve = targets.margin if targets.loss.fits_residuals else None, None
        if isinstance(metrics.get("gini"), Gini):
            self._curve = gini.LorenzCurve(targets.y, margin, targets.weights, backend.held_copy)
        self._of_times = {
            name: metric for name, metric in metrics.items() if isinstance(metric, SurvivalMetric)
        }
        for metric in self._of_times.values():
            if metric.is_concordance:
                self._pairs = ComparablePairs(targets.y, targets.weights, backend.held_copy)
            else:
                self._likelihood = LIKELIHOODS[targets.loss.kernels](backend, targets, rows)

    def measure(self, scores: Array) -> dict[str, float]:
        values = self._queries.measure(scores[0]) if self._queries else {}
        if self._curve:
            values["gini"] = self._curve.gini(scores[0])
        for name, metric in self._of_times.items():
            values[name] = (
                self._pairs.concordance(scores[0])
                if metric.is_concordance
                else self._likelihood.mean_loss(scores)
            )
        return values
