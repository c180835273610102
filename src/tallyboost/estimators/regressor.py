"""Regression."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tallyboost import params
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.estimators import tasks
from tallyboost.estimators.base import TallyEstimator, with_parameters
from tallyboost.estimators.fitted import Rounds
from tallyboost.estimators.sklearn_bases import RegressorMixin
from tallyboost.losses.objective import Link, Objective
from tallyboost.prediction import scoring


@with_parameters
class TallyRegressor(RegressorMixin, params.RegressorParameters, TallyEstimator):
    """Gradient-boosted trees for regression."""

    def _task(self, train: Examples, evals: dict[str, Examples]) -> tasks.Task:
        return tasks.regression(self.loss, train, evals)

    def _loss_for(self, n_outputs: int) -> Objective:
        return tasks.for_regression(self.loss)

    def predict(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return float64 `(rows,)` or `(rows, outputs)`: CuPy for input on a GPU, else NumPy."""
        return self._predict("values", X, base_margin, iteration_range)

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the predictions after each round."""
        return self._predictor().staged("values", X, base_margin)

    def score(self, X: Any, y: Any, sample_weight: Any = None, base_margin: Any = None) -> float:
        """Return R², averaged over outputs and less unknown targets; for several quantiles, pinball D²."""
        levels = np.ravel(self.loss.levels) if getattr(self.loss, "link", None) is Link.SORTED else None
        measure = partial(scoring.explained, levels=levels)
        return self._score("values", measure, X, MetaInfo(y, sample_weight, base_margin))
