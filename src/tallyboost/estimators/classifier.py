"""Binary and multiclass classification."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassifierMixin

from tallyboost import params
from tallyboost.arrays import Array
from tallyboost.data.dataset import Examples
from tallyboost.estimators.base import TallyEstimator, Task
from tallyboost.estimators.labels import class_numbers, find_classes, weigh_classes
from tallyboost.losses import LogLoss


@dataclass(kw_only=True, eq=False, repr=False)
class TallyClassifier(ClassifierMixin, params.ClassifierParameters, TallyEstimator):
    __doc__ = "Gradient-boosted trees for classification.\n\n" + params.describe(params.ClassifierParameters)
    _declared = params.ClassifierParameters

    if TYPE_CHECKING:  # a plain annotation would make it a parameter
        classes_: np.ndarray = field(init=False)

    def _task(self, train: Examples, evals: dict[str, Examples]) -> Task:
        classes = find_classes(train.target, train.weight)

        def numbered(examples: Examples) -> Examples:
            return replace(
                examples, y=class_numbers(examples.target, examples.weight, classes, f"{examples.prefix}y")
            )

        train = numbered(train)
        if self.class_weight is not None:
            train = replace(
                train, weight=weigh_classes(self.class_weight, classes, train.target, train.weight)
            )
        evals = {name: numbered(examples) for name, examples in evals.items()}
        return LogLoss(len(classes)), train, evals, {"classes_": classes}

    def predict(self, X: Any, base_margin: Any = None) -> Array:
        """Return the likeliest labels: a CuPy array for input on a GPU, unless they are text."""
        prediction = self._prediction(X, base_margin)
        return prediction.labels(next(prediction.raw_scores()), self.classes_)

    def predict_proba(self, X: Any, base_margin: Any = None) -> Array:
        """Return float64 `(rows, classes)`, in the order of `classes_`."""
        prediction = self._prediction(X, base_margin)
        return prediction.probabilities(next(prediction.raw_scores()))

    def decision_function(self, X: Any, base_margin: Any = None) -> Array:
        """Return raw scores: for two classes the log-odds `(rows,)`, else `(rows, classes)`."""
        prediction = self._prediction(X, base_margin)
        raw = next(prediction.raw_scores())
        return prediction.deliver(raw[:, 0] if len(self.classes_) == 2 else raw)

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the labels after each round."""
        prediction = self._prediction(X, base_margin)
        return (prediction.labels(raw, self.classes_) for raw in prediction.raw_scores(staged=True))

    def staged_predict_proba(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the probabilities after each round."""
        prediction = self._prediction(X, base_margin)
        return (prediction.probabilities(raw) for raw in prediction.raw_scores(staged=True))
