"""Regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import RegressorMixin

from tallyboost import params
from tallyboost.arrays import Array
from tallyboost.data.dataset import Examples
from tallyboost.data.vectors import as_numbers
from tallyboost.estimators.base import TallyEstimator, Task
from tallyboost.losses import SquaredError


@dataclass(kw_only=True, eq=False, repr=False)
class TallyRegressor(RegressorMixin, params.RegressorParameters, TallyEstimator):
    __doc__ = "Gradient-boosted trees for regression.\n\n" + params.describe(params.RegressorParameters)
    _declared = params.RegressorParameters

    def _task(self, train: Examples, evals: dict[str, Examples]) -> Task:
        def numeric(examples: Examples) -> Examples:
            return replace(examples, y=as_numbers(examples.target, f"{examples.prefix}y"))

        return (
            SquaredError(),
            numeric(train),
            {name: numeric(examples) for name, examples in evals.items()},
            {},
        )

    def predict(self, X: Any, base_margin: Any = None) -> Array:
        """Return float64 predictions: a CuPy array for input on a GPU, else a NumPy array."""
        return next(self._predictions(X, base_margin, staged=False))

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the predictions after each round."""
        return self._predictions(X, base_margin, staged=True)

    def _predictions(self, X: Any, base_margin: Any, staged: bool) -> Iterator[Array]:
        prediction = self._prediction(X, base_margin)
        return (prediction.deliver(raw[:, 0]) for raw in prediction.raw_scores(staged))
