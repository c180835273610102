"""Measuring eval sets on the training device."""

import functools
from collections.abc import Sequence

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.fixed_point import term_scale
from tallyboost.metrics import AUC, Metric, Term
from tallyboost.metrics.auc import AreaUnderCurve
from tallyboost.training.targets import Targets


class Evaluator:
    def __init__(self, backend: Backend, rows: Rows, targets: Targets, metrics: Sequence[Metric]) -> None:
        self.rows = rows
        y, link = rows.weights.tamed(targets.y[:, 0]), targets.loss.link
        self._backend, self._link, self._metrics = backend, link, metrics
        self._scales: dict[Term, float] = {}
        self._auc = AreaUnderCurve(backend.xp, y, rows.weights) if AUC in metrics else None
        self._variance = functools.cache(lambda: rows.weights.mean((y - rows.weights.mean(y)) ** 2))

    def measure(self, iteration: int = 0) -> dict[str, float]:
        mean = functools.cache(self._mean)
        values = {}
        for metric in self._metrics:
            if (term := metric.terms[self._link]) is not None:
                values[metric.name] = metric.finish(mean(term), self._variance)
            elif self._auc is not None:
                values[metric.name] = self._auc(self.rows.scores[0])
        return values

    def _mean(self, term: Term) -> float:
        """The sum's scale depends on the largest term alone. The last round's is nearly always right."""
        weights = self.rows.weights
        while True:
            guess = self._scales.get(term, 1.0)
            largest, total = self._backend.sum_terms(term, self.rows, guess)
            if not largest < np.inf:
                return largest
            self._scales[term] = term_scale(largest, weights.n_positive)
            if self._scales[term] == guess:
                return total / guess / weights.total
