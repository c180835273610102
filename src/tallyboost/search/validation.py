"""Cross-validation: a fit for each fold, and its score and predictions on the rows that it held out."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, update_wrapper
from typing import Any, TypeAlias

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
from tallyboost.search.candidate import Candidate, check_template, ranking_arguments
from tallyboost.search.folds import folds_of, indexable, row_bytes, take_rows
from tallyboost.search.scheduler import fit_all, keeping_fitted, naming
from tallyboost.training.holdout import strata_of
from tallyboost.utils.arrays import Array, to_host

Scorer: TypeAlias = str | Callable[..., float]
Scoring: TypeAlias = Scorer | Sequence[str] | Mapping[str, Scorer] | None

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

    scores: Any
    """Each fold's score on its held-out rows: an array, or a dict of those by scorer. Greater is better."""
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
    scoring: Scoring = None,
) -> CrossValidation:
    """Fit a copy of `estimator` on each fold's training rows, and score it on the others.

    `cv` is a scikit-learn splitter, pairs of training and held-out row numbers, or a number of folds, which
    are stratified for classes and not shuffled. No fold may divide one of `groups`, which each fit is given
    too. `scoring` is one of scikit-learn's scorers, or its name; None means the estimator's `score`.
    A list of names, or a dict of scorers, makes `scores` a dict.
    `sample_weight` and `base_margin` go to the fits, the scores and the predictions alike. A ranker's
    `qid` serves as the groups unless those are given, and goes to a `scoring` function of your own.

    A fold's fit sees nothing of its held-out rows: early stopping sets some training rows aside.
    Together the folds keep to `n_jobs` and `memory_limit`. An error has `estimators`, as in `fit_many`.
    """
    check_template(estimator)
    params.check_for_fit(estimator)
    ranked = ranking_arguments(estimator, qid=qid, position=position)
    info = MetaInfo(y, sample_weight, base_margin, groups, **ranked)
    return validate(estimator, {"": estimator}, X, info, cv, scoring)[0]


def validate(
    template: TallyEstimator,
    candidates: Mapping[str, TallyEstimator],
    X: Any,
    given: MetaInfo,
    cv: Any,
    scoring: Scoring,
) -> list[CrossValidation]:
    """Cross-validate the candidates, which errors name by their keys. They share each fold's bins."""
    if isinstance(X, Dataset):
        raise TypeError("cross_validate needs the raw table: a Dataset's bins come from held-out rows too")
    scorers, named = _scorers(template, scoring), given.named_columns()
    whole = RawExamples(X, replace(given, groups=None)).read()
    prepared, attributes = encode_targets(template, whole)
    groups = None if given.groups is None else group_labels(given.groups, whole.shard.n_rows, "groups")
    labels = prepared.target if is_opaque(whole.target) else whole.target
    qid = None if given.qid is None or "qid" in named else group_labels(given.qid, whole.shard.n_rows, "qid")
    together = next((each for each in (groups, qid, whole.info.qid) if each is not None), None)
    strata = None if whole.info.qid is not None else strata_of(template, prepared)
    folds = folds_of(
        cv, X, labels if strata is None or labels.ndim == 1 else strata, together, strata is not None
    )
    keeps_type = isinstance(given.y, np.ndarray) and given.y.dtype.kind in "USV"
    X, y = indexable(X, "X"), given.y if keeps_type else whole.target

    def read(rows: np.ndarray, groups: np.ndarray | None = None) -> tuple[Any, dict[str, Any]]:
        info = whole.info | MetaInfo(y=y, groups=groups, qid=qid)
        return take_rows(X, rows), info.take(rows).arguments() | named

    def outcome(fits: list[Candidate]) -> CrossValidation:
        found, out_of_fold = [], _OutOfFold(len(labels), attributes.get("classes_"))
        for fold, (_, test) in zip(fits, folds, strict=True):
            with naming(fold.name):
                table, vectors = read(test)
                fitted = _with_margin(fold.estimator, vectors.pop("base_margin", None))
                y_test, _ = vectors.pop("y"), vectors.pop("position", None)
                found.append([scorer(fitted, table, y_test, **vectors) for scorer in scorers.values()])
                out_of_fold.add(fitted, table, test)
        scores = dict(zip(scorers, np.array(found, np.float64).T, strict=True))
        estimators = [fold.estimator for fold in fits]
        return CrossValidation(scores.get(None, scores), out_of_fold.means(), estimators, out_of_fold.classes)

    fits = []
    for number, (train, _) in enumerate(folds):
        shared = partial(read, train, groups), TableCache(), int(len(train) * row_bytes(X, whole.layout[1]))
        for name, estimator in candidates.items():
            label = f"fold {number}" + (name and f" of {name}")
            fits.append(Candidate(label, _copy_for(estimator, number), *shared))
    with keeping_fitted(fits):
        fit_all(fits, X)
        return [outcome(fits[first :: len(candidates)]) for first in range(len(candidates))]


def _scorers(estimator: TallyEstimator, scoring: Any) -> dict[str | None, Callable[..., float]]:
    """Return the scorers by their names, or a lone one under None."""
    if scoring is None:
        return {None: lambda fitted, *rows, **vectors: fitted.score(*rows, **vectors)}
    if isinstance(scoring, list | tuple) and all(isinstance(name, str) for name in scoring):
        scoring = dict(zip(scoring, scoring, strict=True))
    wanted = scoring if isinstance(scoring, Mapping) and scoring else {None: scoring}
    if not all(isinstance(each, str) or callable(each) for each in wanted.values()):
        raise TypeError(
            "scoring must be one of scikit-learn's scorers, its name, a list of names, a dict of either by "
            f"your own names, or None, not {scoring!r}"
        )

    def scorer_of(each: Any) -> Callable[..., float]:
        scorer = sklearn.metrics.check_scoring(estimator, each)

        def score(fitted: Any, X: Any, y: Any, **vectors: Any) -> float:
            if isinstance(each, str):
                vectors.pop("qid", None)
            return scorer(fitted, to_host(X), y, **vectors)

        return score

    return {name: scorer_of(each) for name, each in wanted.items()}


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
