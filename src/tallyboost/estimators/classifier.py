"""Binary, multiclass and multilabel classification."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.estimators import tasks
from tallyboost.estimators.base import TallyEstimator, with_parameters
from tallyboost.estimators.fitted import Rounds
from tallyboost.estimators.sklearn_bases import ClassifierMixin
from tallyboost.losses.objective import Objective
from tallyboost.prediction import scoring
from tallyboost.training.memory.budget import MemoryPlan
from tallyboost.training.memory.planner import plan_without_data


@with_parameters
class TallyClassifier(ClassifierMixin, params.ClassifierParameters, TallyEstimator):
    """Gradient-boosted trees for classification."""

    def _task(self, train: Examples, evals: dict[str, Examples]) -> tasks.Task:
        classes = self.classes_ if self._initial_model else None
        return tasks.classification(self.loss, self.class_weight, classes, train, evals)

    def _loss_for(self, n_outputs: int) -> Objective:
        return tasks.for_classes(self.loss, max(n_outputs, 2))

    def plan_memory(
        self,
        n_rows: int,
        n_features: int,
        n_outputs: int = 1,
        eval_rows: Sequence[int] = (),
        *,
        multilabel: bool = False,
        n_nonzeros: int | None = None,
    ) -> MemoryPlan:
        """Return what a fit on unweighted arrays of numbers would allocate, with no data and no GPU.

        `n_outputs` is the classes, or with `multilabel` the columns of y. `eval_rows` has the size of each
        eval set. The plan keeps to `memory_limit` if there is one, and raises a MemoryError if it cannot.
        With `n_nonzeros`, the sets are sparse matrices, of which the training set has so many entries.
        """
        params.check_for_fit(self)
        return plan_without_data(
            self, self._loss_for, n_rows, n_features, n_outputs, eval_rows, multilabel, n_nonzeros
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return the likeliest labels: a CuPy array for input on a GPU, unless they are text.

        For multilabel targets, return `(rows, labels)` of 0 and 1.
        """
        return self._predict("labels", X, base_margin, iteration_range)

    def predict_proba(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return float64 `(rows, classes)`, in the order of `classes_`, or `(rows, labels)`."""
        return self._predict("probabilities", X, base_margin, iteration_range)

    def decision_function(
        self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None
    ) -> np.ndarray:
        """Return raw scores: for two classes the log-odds `(rows,)`, else `(rows, classes)`."""
        return self._predict("raw", X, base_margin, iteration_range)

    def score(self, X: Any, y: Any, sample_weight: Any = None, base_margin: Any = None) -> float:
        """Return the accuracy; for multilabel targets, the share of rows whose known labels are all right."""
        check_is_fitted(self)
        measure = partial(scoring.accuracy, is_binary=self.model_.link == "logistic")
        return self._score("labels", measure, X, MetaInfo(y, sample_weight, base_margin))

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the labels after each round."""
        return self._predictor().staged("labels", X, base_margin)

    def staged_predict_proba(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the probabilities after each round."""
        return self._predictor().staged("probabilities", X, base_margin)
