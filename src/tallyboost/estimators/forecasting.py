"""Predictions that are a function of each row's distribution, made a chunk at a time like any other."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallyboost.arrays import Array, namespace, to_host
from tallyboost.distributions.family import Family
from tallyboost.estimators.answers import Answer
from tallyboost.estimators.chunking import Demand
from tallyboost.estimators.prediction import Prediction, Predictor

_ROW_BYTES = 160  # SciPy's temporaries


@dataclass(frozen=True)
class Forecaster(Predictor):
    """Its only answer is "values": means, or else the quantiles that lie at `residuals`."""

    family: Family
    residuals: np.ndarray | None = None

    def _shortcut(self) -> None:
        return None

    def _start(self, answer: Answer, X: Any, margin: Any, **options: bool) -> Prediction:
        return _Forecast(self, answer, X, margin, **options)

    def empty(self, answer: Answer) -> np.ndarray:
        return np.empty(0 if self.residuals is None else (0, len(self.residuals)))


class _Forecast(Prediction):
    _predictor: Forecaster

    def _answer_for(self, rows: slice, first: int, last: int) -> Array:
        family, residuals = self._predictor.family, self._predictor.residuals
        raw = super()._answer_for(rows, first, last).reshape(-1, len(family.parameters)).T
        if residuals is None:
            return family._mean(*family._from_raw(raw)).copy()  # a view would keep the other parameters
        parameters, quantiles = family._from_raw(to_host(raw)), np.empty((raw.shape[1], len(residuals)))
        for column, residual in enumerate(residuals.tolist()):
            quantiles[:, column] = family._value_at(residual, *parameters)
        return namespace(raw).asarray(quantiles)

    def _demand(self, is_staged: bool) -> Demand:
        demand, n_values = super()._demand(is_staged), math.prod(self._empty.shape[1:])
        return replace(demand, row_bytes=demand.row_bytes + _ROW_BYTES + self._empty.itemsize * n_values)
