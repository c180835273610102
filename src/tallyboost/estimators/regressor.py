"""Regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from tallyboost import params
from tallyboost.arrays import Array, to_host
from tallyboost.data.dataset import Examples
from tallyboost.data.vectors import as_numbers
from tallyboost.estimators import scoring
from tallyboost.estimators.base import TallyEstimator, Task
from tallyboost.losses import Quantile
from tallyboost.losses.choice import for_regression
from tallyboost.losses.objective import Link


@dataclass(kw_only=True, eq=False, repr=False)
class TallyRegressor(RegressorMixin, params.RegressorParameters, TallyEstimator):
    __doc__ = "Gradient-boosted trees for regression.\n\n" + params.describe(params.RegressorParameters)
    _declared = params.RegressorParameters

    def _task(self, train: Examples, evals: dict[str, Examples]) -> Task:
        def numeric(examples: Examples) -> Examples:
            y = examples.target
            return (
                examples
                if y.dtype.kind == "f" or y.ndim > 1
                else replace(examples, y=as_numbers(y, f"{examples.prefix}y"))
            )

        return (
            for_regression(self.loss),
            numeric(train),
            {name: numeric(examples) for name, examples in evals.items()},
            {},
        )

    def predict(self, X: Any, base_margin: Any = None) -> Array:
        """Return float64 `(rows,)` or `(rows, outputs)`: CuPy for input on a GPU, else NumPy."""
        return next(self._predictions(X, base_margin, staged=False))

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the predictions after each round."""
        return self._predictions(X, base_margin, staged=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over outputs and less unknown targets; for several quantiles, pinball D²."""
        predicted = to_host(self.predict(X))
        y, weight = scoring.read(y, sample_weight, len(predicted))
        if isinstance(self.loss, Quantile) and self.loss.link is Link.SORTED:
            return scoring.pinball_d2(y, predicted, weight, np.ravel(self.loss.levels))
        return scoring.r2(y, predicted, weight)

    def _predictions(self, X: Any, base_margin: Any, staged: bool) -> Iterator[Array]:
        prediction = self._prediction(X, base_margin)
        return (prediction.values(raw) for raw in prediction.raw_scores(staged))
