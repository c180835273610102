"""Cross-validation: a fit for each fold, and its score and predictions on the rows that it held out."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import sklearn  # it loads `metrics` on first use
from sklearn.base import clone

from tallyboost import params
from tallyboost.callbacks.base import OptunaPruning
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import RawExamples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.vectors import group_labels
from tallyboost.estimators.base import TallyEstimator, encode_targets
from tallyboost.params import aliases
from tallyboost.prediction.scoring import is_opaque
from tallyboost.search.cache import TableCache
from tallyboost.search.candidate import Candidate
from tallyboost.search.folds import folds_of, indexable, row_bytes, take_rows
from tallyboost.search.many import check_template, ranking_arguments
from tallyboost.search.scheduler import fit_all, keeping_fitted, naming
from tallyboost.training.holdout import strata_of
from tallyboost.utils.arrays import Array, to_host

_TAKING_MARGINS = (
    "predict",
    "predict_proba",
    "decision_function",
    "predict_quantiles",
    "predict_interval",
    "predict_distribution",
    "score",
)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The scores, predictions and estimators that `cross_validate` returns."""

    scores: np.ndarray
    """Each fold's score on its held-out rows. Greater is better."""
    oof_predictions: np.ndarray = field(repr=False)
    """Each row's mean prediction by the folds that held it out, or NaN. A classifier's are probabilities."""
    estimators: list[Any] = field(repr=False)
    """Each fold's fitted estimator."""
    classes: np.ndarray | None = field(repr=False)
    """The label of each column of a classifier's `oof_predictions`."""


@aliases.advising
def cross_validate(
    estimator: TallyEstimator,
    X: Any,
    y: Any,
    cv: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    *,
    base_margin: Any = None,
    qid: Any = None,
    position: Any = None,
    scoring: str | Callable[..., float] | None = None,
) -> CrossValidation:
    """Fit a copy of `estimator` on each fold's training rows, and score it on the others.

    `cv` is a scikit-learn splitter, pairs of training and held-out row numbers, or a number of folds, which
    are stratified for classes and not shuffled. No fold may divide one of `groups`, which each fit is given
    too. `scoring` is one of scikit-learn's scorers, or its name; None means the estimator's `score`.
    `sample_weight` and `base_margin` go to the fits, the scores and the predictions alike. A ranker's
    `qid` serves as the groups unless those are given, and goes to a `scoring` function of your own.

    A fold's fit sees nothing of its held-out rows: early stopping sets some training rows aside.
    Together the folds keep to `n_jobs` and `memory_limit`. An error has `estimators`, as in `fit_many`.
    """
    check_template(estimator)
    params.check_for_fit(estimator)
    if isinstance(X, Dataset):
        raise TypeError("cross_validate needs the raw table: a Dataset's bins come from held-out rows too")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one of scikit-learn's scorers, its name, or None, not {scoring!r}")
    scorer = None if scoring is None else sklearn.metrics.check_scoring(estimator, scoring)
    ranked = ranking_arguments(estimator, qid=qid, position=position)
    whole = RawExamples(X, MetaInfo(y, sample_weight, base_margin, **ranked)).read()
    prepared, attributes = encode_targets(estimator, whole)
    groups = None if groups is None else group_labels(groups, whole.shard.n_rows, "groups")
    labels = prepared.target if is_opaque(whole.target) else whole.target
    named = MetaInfo(**ranked).named_columns()
    qid = None if qid is None or "qid" in named else group_labels(qid, whole.shard.n_rows, "qid")
    together = next((each for each in (groups, qid, whole.info.qid) if each is not None), None)
    strata = None if whole.info.qid is not None else strata_of(estimator, prepared)
    folds = folds_of(
        cv, X, labels if strata is None or labels.ndim == 1 else strata, together, strata is not None
    )
    X, y = indexable(X, "X"), y if isinstance(y, np.ndarray) and y.dtype.kind in "USV" else whole.target

    def read(rows: np.ndarray, groups: np.ndarray | None = None) -> tuple[Any, dict[str, Any]]:
        info = whole.info | MetaInfo(y=y, groups=groups, qid=qid)
        return take_rows(X, rows), info.take(rows).arguments() | named

    estimators, fits = [_copy_for(estimator, number) for number in range(len(folds))], []
    for number, (train, _) in enumerate(folds):
        copied = int(len(train) * row_bytes(X, whole.layout[1]))
        arguments = partial(read, train, groups)
        fits.append(Candidate(f"fold {number}", estimators[number], arguments, TableCache(), copied))
    scores, out_of_fold = [], _OutOfFold(len(y), attributes.get("classes_"))
    with keeping_fitted(fits):
        fit_all(fits, X)
        for fold, (_, test) in zip(fits, folds, strict=True):
            with naming(fold.name):
                table, vectors = read(test)
                fitted = _with_margin(fold.estimator, vectors.pop("base_margin", None))
                y_test, _ = vectors.pop("y"), vectors.pop("position", None)
                if isinstance(scoring, str):
                    vectors.pop("qid", None)
                if scorer is None:
                    scores.append(fitted.score(table, y_test, **vectors))
                else:
                    scores.append(scorer(fitted, to_host(table), y_test, **vectors))
                out_of_fold.add(fitted, table, test)
    return CrossValidation(np.array(scores, np.float64), out_of_fold.means(), estimators, out_of_fold.classes)


def _copy_for(estimator: TallyEstimator, fold: int) -> TallyEstimator:
    """Return a fold's estimator. A trial takes one value for each round, so only the first reports to it."""
    cloned = clone(estimator)
    if fold and cloned.callbacks is not None:
        cloned.callbacks = [each for each in cloned.callbacks if not isinstance(each, OptunaPruning)]
    return cloned


def _with_margin(estimator: Any, margin: Array | None) -> Any:
    """Return an estimator whose predictions add `margin`, which scorers have no way to pass."""
    if margin is None:
        return estimator
    bound = copy(estimator)
    for name in _TAKING_MARGINS:
        if method := getattr(estimator, name, None):
            setattr(bound, name, update_wrapper(partial(method, base_margin=to_host(margin)), method))
    return bound


class _OutOfFold:
    """Each row's mean prediction by the folds that held it out. With `classes`, they are probabilities."""

    def __init__(self, n_rows: int, classes: np.ndarray | None) -> None:
        self.classes = classes
        self._counts = np.zeros(n_rows)
        self._sums = np.empty(0)

    def add(self, estimator: Any, X: Any, rows: np.ndarray) -> None:
        """Add the predictions for `X`, which holds the table's `rows`. A repeated row counts once."""
        predictions = self._predict(estimator, X)
        if not self._sums.size:
            self._sums = np.zeros((len(self._counts), *predictions.shape[1:]))
        self._sums[rows] += predictions
        self._counts[rows] += 1

    def means(self) -> np.ndarray:
        return (self._sums.T / np.where(self._counts > 0, self._counts, np.nan)).T

    def _predict(self, estimator: Any, X: Any) -> np.ndarray:
        if self.classes is None:
            return to_host(estimator.predict(X))
        seen = to_host(estimator.predict_proba(X))
        probabilities = np.zeros((len(seen), len(self.classes)))  # a class that the fold never saw has none
        probabilities[:, self.classes.searchsorted(estimator.classes_)] = seen
        return probabilities
