"""Binary, multiclass and multilabel classification."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from tallyboost import params
from tallyboost.arrays import Array, to_host
from tallyboost.data.dataset import Examples
from tallyboost.estimators import scoring
from tallyboost.estimators.base import TallyEstimator, Task
from tallyboost.estimators.labels import class_numbers, find_classes, has_soft_labels, weigh_classes
from tallyboost.losses.choice import for_classes


@dataclass(kw_only=True, eq=False, repr=False)
class TallyClassifier(ClassifierMixin, params.ClassifierParameters, TallyEstimator):
    __doc__ = "Gradient-boosted trees for classification.\n\n" + params.describe(params.ClassifierParameters)
    _declared = params.ClassifierParameters

    if TYPE_CHECKING:  # a plain annotation would make it a parameter
        classes_: np.ndarray = field(init=False)

    def _task(self, train: Examples, evals: dict[str, Examples]) -> Task:
        if train.target.ndim > 1:
            return self._multilabel_task(train, evals)
        is_soft = has_soft_labels(train.target)
        if self._continues:
            classes = self.classes_
        else:
            classes = np.arange(2) if is_soft else find_classes(train.target, train.weight)

        def numbered(examples: Examples) -> Examples:
            y = examples.target
            if y.ndim > 1 or (classes.tolist() == [0, 1] and has_soft_labels(y)):
                return examples
            return replace(examples, y=class_numbers(y, examples.weight, classes, f"{examples.prefix}y"))

        train = numbered(train)
        if self.class_weight is not None:
            if is_soft:
                raise ValueError("class_weight needs each row to have one class, but y holds probabilities")
            train = replace(
                train, weight=weigh_classes(self.class_weight, classes, train.target, train.weight)
            )
        evals = {name: numbered(examples) for name, examples in evals.items()}
        return for_classes(self.loss, len(classes)), train, evals, {"classes_": classes}

    def _multilabel_task(self, train: Examples, evals: dict[str, Examples]) -> Task:
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs each row to have one class, but y is multilabel: use sample_weight"
            )
        return for_classes(self.loss, 2), train, evals, {"classes_": np.arange(train.target.shape[1])}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any, base_margin: Any = None) -> Array:
        """Return the likeliest labels: a CuPy array for input on a GPU, unless they are text.

        For multilabel targets, return `(rows, labels)` of 0 and 1.
        """
        prediction = self._prediction(X, base_margin)
        return prediction.labels(next(prediction.raw_scores()), self.classes_)

    def predict_proba(self, X: Any, base_margin: Any = None) -> Array:
        """Return float64 `(rows, classes)`, in the order of `classes_`, or `(rows, labels)`."""
        prediction = self._prediction(X, base_margin)
        return prediction.probabilities(next(prediction.raw_scores()))

    def decision_function(self, X: Any, base_margin: Any = None) -> Array:
        """Return raw scores: for two classes the log-odds `(rows,)`, else `(rows, classes)`."""
        prediction = self._prediction(X, base_margin)
        raw = next(prediction.raw_scores())
        return prediction.deliver(raw[:, 0] if len(self.classes_) > raw.shape[1] else raw)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy; for multilabel targets, the share of rows whose known labels are all right."""
        predicted = to_host(self.predict(X))
        y, weight = scoring.read(y, sample_weight, len(predicted))
        return scoring.accuracy(y, predicted, weight, self.model_.link == "logistic")

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the labels after each round."""
        prediction = self._prediction(X, base_margin)
        return (prediction.labels(raw, self.classes_) for raw in prediction.raw_scores(staged=True))

    def staged_predict_proba(self, X: Any, base_margin: Any = None) -> Iterator[Array]:
        """Yield the probabilities after each round."""
        prediction = self._prediction(X, base_margin)
        return (prediction.probabilities(raw) for raw in prediction.raw_scores(staged=True))
