"""Many candidates on the same rows."""

import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, overload

from sklearn.base import clone

from tallyboost import params
from tallyboost.callbacks.base import OptunaPruning
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.estimators.base import Estimator, eval_entries
from tallyboost.params import aliases
from tallyboost.search.cache import TableCache
from tallyboost.search.candidate import Candidate, check_template, ranking_arguments
from tallyboost.search.scheduler import fit_all, keeping_fitted, naming
from tallyboost.search.validation import CrossValidation, Scoring, validate


@overload
def fit_many(
    estimator: Estimator,
    candidates: Iterable[Mapping[str, Any]],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    eval_set: Any = None,
    base_margin: Any = None,
    *,
    groups: Any = None,
    qid: Any = None,
    eval_qid: Any = None,
    position: Any = None,
    cv: None = None,
) -> list[Estimator]: ...


@overload
def fit_many(
    estimator: Estimator,
    candidates: Iterable[Mapping[str, Any]],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    base_margin: Any = None,
    groups: Any = None,
    qid: Any = None,
    position: Any = None,
    cv: Any,
    scoring: Scoring = None,
) -> list[CrossValidation]: ...


@aliases.advising
def fit_many(
    estimator: Estimator,
    candidates: Iterable[Mapping[str, Any]],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    eval_set: Any = None,
    base_margin: Any = None,
    *,
    groups: Any = None,
    qid: Any = None,
    eval_qid: Any = None,
    position: Any = None,
    cv: Any = None,
    scoring: Scoring = None,
) -> list[Any]:
    """Return a fitted copy of `estimator` for each dict of parameters in `candidates`, in their order.

    Each is the model that the candidate would give alone. The data, which is that of `fit`, is binned once
    for all candidates that have the same bins. Together they keep to `n_jobs` and `memory_limit`.

    With `cv`, return what `cross_validate` would for each candidate, on the same folds and by `scoring`.

    All candidates are checked before any is trained. A later error, or Ctrl-C, ends them all: the exception's
    `estimators` then lists those that had finished, with None for the others.
    """
    check_template(estimator)
    eval_entries(eval_set)
    arguments = {"y": y, "sample_weight": sample_weight, "eval_set": eval_set, "base_margin": base_margin}
    ranked = ranking_arguments(estimator, qid=qid, eval_qid=eval_qid, position=position)
    arguments |= ranked | ({} if groups is None else {"groups": groups})  # a subclass's `fit` may take none
    if cv is None and scoring is not None:
        raise ValueError("scoring is for held-out folds: pass cv too")
    if cv is not None and not (eval_set is None and eval_qid is None):
        raise ValueError("with cv, the folds are what is scored: leave eval_set out")
    listed, copies = _listed(candidates), {}
    uses = Counter(id(callback) for candidate in listed for callback in _callbacks_in(candidate))
    for position, candidate in enumerate(listed):
        settings = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in candidate.items())
        with naming(name := f"candidate {position} ({settings})"):
            copies[name] = _configured(estimator, candidate, uses)
    if cv is not None:
        return validate(
            estimator, copies, X, MetaInfo(y, sample_weight, base_margin, groups, **ranked), cv, scoring
        )
    cache = TableCache()
    fits = [Candidate(name, copy, lambda: (X, arguments), cache) for name, copy in copies.items()]
    with keeping_fitted(fits):
        fit_all(fits, X)
    return list(copies.values())


def _listed(candidates: Any) -> list[Mapping[str, Any]]:
    shape = "dicts of parameters, as in [{'max_depth': 4}, {'max_depth': 8}]"
    if isinstance(candidates, Mapping):
        raise TypeError(f"candidates must list {shape}: for a grid, use scikit-learn's ParameterGrid")
    if not isinstance(candidates, Iterable):
        raise TypeError(f"candidates must list {shape}, but it is {reprlib.repr(candidates)}")
    listed = list(candidates)
    for position, candidate in enumerate(listed):
        if not isinstance(candidate, Mapping) or not all(isinstance(name, str) for name in candidate):
            raise TypeError(f"candidates must list {shape}, but candidate {position} is {candidate!r}")
    return listed


def _callbacks_in(candidate: Mapping[str, Any]) -> Iterable[Any]:
    callbacks = candidate.get("callbacks")
    return callbacks if isinstance(callbacks, list | tuple) else ()


def _configured(estimator: Estimator, candidate: Mapping[str, Any], uses: Counter[int]) -> Estimator:
    """Return the candidate's estimator. All values are copied, but for callbacks that it alone has."""
    values = {name: clone(value, safe=False) for name, value in candidate.items() if name != "callbacks"}
    if "callbacks" in candidate:
        callbacks = [
            each if uses[id(each)] == 1 else clone(each, safe=False) for each in _callbacks_in(candidate)
        ]
        values["callbacks"] = callbacks or clone(candidate["callbacks"], safe=False)
    copy = clone(estimator).set_params(**values)
    params.check_for_fit(copy)
    if copy.callbacks is not None and any(isinstance(each, OptunaPruning) for each in copy.callbacks):
        raise ValueError("OptunaPruning judges one candidate for each trial: use it in fit or cross_validate")
    return copy
