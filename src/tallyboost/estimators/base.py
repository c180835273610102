"""The estimators' base class, and the way from the arguments of `fit` to a `Problem`."""

import os
from abc import ABCMeta, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import count
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.backends import open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.callbacks.callback_list import CallbackList, open_checkpoint
from tallyboost.callbacks.profiling.profiler import profiled
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.vectors import is_fixed_width_text
from tallyboost.estimators import saving
from tallyboost.estimators.fitted import FittedModelMixin
from tallyboost.estimators.sklearn_bases import BaseEstimator
from tallyboost.estimators.tasks import Task
from tallyboost.losses.objective import Objective
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.model import storage
from tallyboost.model.elements import count_user_columns, user_names
from tallyboost.model.ensemble import Model
from tallyboost.params import aliases, translation
from tallyboost.prediction.outputs import Output, OutputTransform
from tallyboost.training.automatic.recipe import RecipeReport
from tallyboost.training.boosting import Observer
from tallyboost.training.fit import backend_for, fit, running
from tallyboost.training.memory.budget import MemoryPlan
from tallyboost.training.memory.planner import plan_without_data
from tallyboost.training.problem import Problem, make_problem
from tallyboost.training.resume.checkpoint import OpenCheckpoint
from tallyboost.training.resume.warm_start import warn_if_idle
from tallyboost.training.state import TrainingState
from tallyboost.utils import phases
from tallyboost.utils.lazy import is_on_cluster
from tallyboost.utils.phases import compile_notice

Class = TypeVar("Class", bound=type)
Estimator = TypeVar("Estimator", bound="TallyEstimator")
"""Jedi follows this to a subclass, which it does not do for `Self`."""


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(kind: Class) -> Class:
    """Give an estimator the constructor and the docstring of the parameters that it inherits."""
    made: Any = dataclass(kind, kw_only=True, eq=False, repr=False)
    made.__init__ = translation.translating(made.__init__)
    made.__doc__ = f"{made.__doc__}\n\nParameters\n----------\n" + "".join(
        f"{f.name} : {f.metadata['rule'].expected}, default={f.default!r}\n    {f.metadata['doc']}\n"
        for f in fields(made)
    )
    return made


class TallyEstimator(FittedModelMixin, BaseEstimator, metaclass=ABCMeta):
    """The base class of all estimators: `fit`, the memory plan, saving and the fitted attributes."""

    __metadata_request__fit: ClassVar = {"groups": True}
    """Groups that scikit-learn routes to a splitter reach the fit too, unless it is told otherwise."""
    __metadata_request__score: ClassVar = {"base_margin": True}
    """A routed margin reaches the score too, which would be meaningless without it."""

    model_: Model
    evals_result_: dict[str, dict[str, list[float]]]
    device_: str
    memory_: MemoryPlan

    @abstractmethod
    def _loss_for(self, n_outputs: int) -> Objective: ...

    @abstractmethod
    def _task(self, train: Examples, evals: dict[str, Examples]) -> Task: ...

    def set_params(self, **values: Any) -> Self:
        """Set parameters by name, and return the estimator."""
        current = self.get_params(deep=False)
        translation.check_names(self, translation.settings_of(self) | values, current, "set_params")
        loss = values.get("loss", current.get("loss"))
        loss = REGRESSION_LOSSES.get(loss, loss) if isinstance(loss, str) else loss
        nested = [name for name in values if name.startswith("loss__")]
        if nested and isinstance(loss, Objective):  # which cannot change, as estimators may share it
            values["loss"] = loss.with_params(
                **{name.removeprefix("loss__"): values.pop(name) for name in nested}
            )
        return super().set_params(**values)

    @aliases.advising
    @profiled
    def fit(
        self: Estimator,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Any = None,
        base_margin: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Estimator:
        """Train on `X`: an array, a sparse matrix, a data frame or a `Dataset`.

        With a Dask array or frame, the fit runs on the current `distributed.Client`'s workers.
        `eval_set` is a list, or a dict by name, of `Dataset`s or `(X, y[, weight[, base_margin]])`, or one.
        `X_val`, `y_val` and `sample_weight_val` are one more, in a form that a `Pipeline` can transform.
        `base_margin` is added to each row's raw score, and each eval set then needs its own.
        `groups` has a label for each row, such as its customer: rows with the same label stay on one side of
        every hold-out and fold.

        After Ctrl-C or an error, the estimator holds the trees grown so far. If there are none, as with
        invalid input, it stays as it was.
        """
        validation = X_val, y_val, sample_weight_val
        return self._fit(*given_sets(self, X, y, sample_weight, eval_set, base_margin, groups, validation))

    def _fit(self, train: RawExamples, evals: dict[str, RawExamples]) -> Self:
        callbacks = CallbackList(self)
        if is_on_cluster(train.X):
            from tallyboost.distributed.fit import fit_on_cluster

            with keeping(self, callbacks):
                fit_on_cluster(self, prepare, train, evals, callbacks)
            return self
        problem = read_problem(self, train, evals)
        with (
            compile_notice(self.verbose),
            backend_for(problem) as backend,
            keeping(self, callbacks, backend),
            running(backend, callbacks),
        ):
            try:
                fit(backend, problem, callbacks)
            finally:
                del problem  # its labels and weights may be the fit's own, and an error keeps this frame
        return self

    def _keep(self, state: TrainingState) -> None:
        self.__dict__.update(
            state.attributes,
            model_=state.model(),
            evals_result_=state.finished_history(),
            memory_=state.memory,
            _best_score=state.best_score,
            _out_of_fold=(own := state.out_of_fold) and (own.n_rows, own.rows, own.raw),
        )
        if state.is_over:
            warn_if_idle(self.model_)

    @property
    def _initial_model(self) -> Model | None:
        """The model that a warm start continues."""
        return self.model_ if self.warm_start and self.__sklearn_is_fitted__() else None

    def plan_memory(
        self,
        n_rows: int,
        n_features: int,
        n_outputs: int = 1,
        eval_rows: Sequence[int] = (),
        *,
        n_nonzeros: int | None = None,
    ) -> MemoryPlan:
        """Return what a fit on unweighted arrays of numbers would allocate, with no data and no GPU.

        `n_outputs` is the columns of y. `eval_rows` has the size of each eval set.
        With `n_nonzeros`, the sets are sparse matrices, of which the training set has so many entries.
        The plan keeps to `memory_limit` if there is one, and raises a MemoryError if it cannot.
        """
        params.check_for_fit(self)
        return plan_without_data(
            self, self._loss_for, n_rows, n_features, n_outputs, eval_rows, n_nonzeros=n_nonzeros
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the estimator, less any code of yours, to a file that `tallyboost.load` reads anywhere."""
        check_is_fitted(self)
        storage.write(path, self.model_, saving.describe(self))

    def describe_variant(self) -> dict[str, Any]:
        """Return a variant's own entries in the file: its "task", and what it keeps beside its trees."""
        return {}

    def restore_variant(self, stored: dict[str, Any]) -> None:
        """Check those entries against `model_`, and take them back."""

    @property
    def n_estimators_(self) -> int:
        """The rounds in the model: with early stopping, up to the best one."""
        check_is_fitted(self)
        return len(self.model_.round_starts) - 1

    @property
    def best_iteration_(self) -> int:
        """The model's last round, counting from 0."""
        return self.n_estimators_ - 1

    @property
    def best_score_(self) -> float:
        """The model's first metric on the rows that decide early stopping: an eval set, or the folds."""
        check_is_fitted(self)
        if (score := getattr(self, "_best_score", None)) is None:
            raise AttributeError("best_score_ is set only by a fit that has held-out rows or an eval set")
        return score

    @property
    def oof_predictions_(self) -> np.ndarray:
        """Each training row's prediction by the booster that held it out, or NaN if none did.

        A classifier's are probabilities. They are not saved with the model.
        """
        check_is_fitted(self)
        if not (kept := getattr(self, "_out_of_fold", None)):
            raise AttributeError(
                "oof_predictions_ is set only by a finished automatic fit that held rows out"
            )
        n_rows, rows, raw = kept
        with open_backend("cpu", 1) as backend:
            found = OutputTransform(self.model_).apply(self._main_output(), raw, None, backend)
        predictions = np.full((n_rows, *found.shape[1:]), np.nan)
        predictions[rows] = found
        return predictions

    def _main_output(self) -> Output:
        return "probabilities" if hasattr(self, "classes_") else "values"

    @property
    def recipe_(self) -> RecipeReport:
        """What `n_estimators="auto"` chose, and why."""
        check_is_fitted(self)
        if (report := getattr(self, "_recipe", None)) is None:
            raise AttributeError("recipe_ is set only by a fit with n_estimators='auto'")
        return report

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return count_user_columns(*self.model_.schema.layout)

    @property
    def feature_names_in_(self) -> np.ndarray:
        check_is_fitted(self)
        if self.model_.schema.names is None:
            raise AttributeError("feature_names_in_ is set only by a table with column names")
        return np.array(user_names(self.model_.schema.names), object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


def given_sets(
    estimator: TallyEstimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    eval_set: Any = None,
    base_margin: Any = None,
    groups: Any = None,
    validation: tuple[Any, Any, Any] = (None, None, None),
    qid: Any = None,
    eval_qid: Any = None,
    position: Any = None,
) -> tuple[RawExamples, dict[str, RawExamples]]:
    """Check the parameters, and sort the arguments of `fit` into the training set and the eval sets."""
    translation.check_values(estimator)
    params.check_for_fit(estimator)
    if isinstance(X, Dataset):
        X.binned.check_agrees(estimator.max_bin, estimator.categorical_features, estimator.text_features)
    evals = eval_entries(eval_set)
    evals |= _validation_entry(*validation, evals)
    for raw in evals.values():
        first, second = ([str(name) for name in getattr(each, "columns", ())] for each in (y, raw.info.y))
        if first != second and sorted(first) == sorted(second):
            raise ValueError(
                f"{raw.prefix}y has the training y's columns in another order: outputs go by position"
            )
    train = RawExamples(X, MetaInfo(y, sample_weight, base_margin, groups, qid, position))
    if eval_qid is not None:
        evals = _with_queries(evals, eval_qid)
    return train, {name: raw.or_queries_in(train.qid_column) for name, raw in evals.items()}


def _with_queries(evals: dict[str, RawExamples], eval_qid: Any) -> dict[str, RawExamples]:
    """Give each eval set its entry of a list, or of a dict by name. A column's name serves them all."""
    if isinstance(eval_qid, Mapping):
        by_name = {str(name): own for name, own in eval_qid.items()}
        eval_qid = [by_name[name] for name in evals] if by_name.keys() == evals.keys() else None
    entries: Any = [eval_qid] * len(evals) if isinstance(eval_qid, str) and evals else eval_qid
    if not isinstance(entries, list | tuple) or len(entries) != len(evals):
        raise ValueError(
            f"eval_qid must have an entry for each of the {len(evals)} eval set(s), as in "
            "eval_set=[(X, y)], eval_qid=[qid]"
        )
    pairs = zip(evals.items(), entries, strict=True)
    return {name: replace(raw, info=raw.info | MetaInfo(qid=own)) for (name, raw), own in pairs}


def read_problem(estimator: TallyEstimator, train: RawExamples, evals: dict[str, RawExamples]) -> Problem:
    """Read sets whose rows are in this process, and return the problem that they pose."""
    same_table = {name for name, raw in evals.items() if raw.X is train.X}
    with phases.step("ingest", "reading"):
        sets = train.read(), {name: raw.read() for name, raw in evals.items()}
        problem = prepare(estimator, *sets, same_table, open_checkpoint(estimator))
    if (classes := problem.attributes.get("classes_")) is not None and is_fixed_width_text(train.info.y):
        return replace(problem, attributes={**problem.attributes, "classes_": classes.astype(str)})
    return problem


def prepare(
    estimator: TallyEstimator,
    train: Examples,
    evals: dict[str, Examples],
    same_table: Set[str] = frozenset(),
    checkpoint: OpenCheckpoint | None = None,
) -> Problem:
    """Line the sets' columns up, and choose the loss. All workers take part.

    `same_table` names the eval sets whose X is the training set's.
    """
    initial, kind = estimator._initial_model, type(estimator).__name__
    if initial:
        train = train.aligned(*initial.schema.layout, kind)
    for name, examples in evals.items():
        if train.info.margin is not None and examples.info.margin is None:
            raise ValueError(
                f"{examples.prefix}base_margin is missing, but the training set has one, and metrics "
                "need it: pass eval_set=[(X, y, None, base_margin)], or a Dataset that has one"
            )
        if name in same_table:
            margin, trained = examples.info.margin, train.info.margin
            if all(train.shard.comm.all_gather(np.array_equal(np.asarray(margin), np.asarray(trained)))):
                margin = trained
            evals[name] = replace(examples, table=train.table).with_info(margin=margin)
        else:
            evals[name] = examples.aligned(*(initial.schema.layout if initial else train.layout), kind)
    loss, train, evals, attributes = estimator._task(train, evals)
    problem = make_problem(estimator, loss, train, evals, initial, checkpoint)
    return replace(
        problem, attributes={**problem.attributes, **attributes, "_conventions": train.conventions}
    )


def encode_targets(estimator: TallyEstimator, examples: Examples) -> tuple[Examples, dict[str, Any]]:
    """Return the targets as a new fit would train on them, and attributes such as `classes_`."""
    _, examples, _, attributes = clone(estimator)._task(examples, {})
    return examples, attributes


@contextmanager
def keeping(estimator: TallyEstimator, observer: Observer, backend: Backend | None = None) -> Iterator[None]:
    """Give the estimator the rounds that `observer` has seen, however the block ends."""
    try:
        yield
    finally:
        if observer.state and observer.state.rounds:
            estimator._keep(observer.state)
            if backend:  # joining the trees into a model has freed as much again
                backend.trim(estimator.memory_.total)


def _validation_entry(X: Any, y: Any, weight: Any, others: Collection[str]) -> dict[str, RawExamples]:
    """Return the eval set of `X_val`, if there is one, under the next free name."""
    if X is None:
        if y is not None or weight is not None:
            raise ValueError("y_val and sample_weight_val belong to X_val, which was not given")
        return {}
    if y is None and not isinstance(X, Dataset):
        raise ValueError("X_val needs its targets: pass y_val too")
    name = next(name for name in map("valid_{}".format, count(len(others))) if name not in others)
    return {name: RawExamples(X, MetaInfo(y, weight), "the validation set's ")}


def eval_entries(eval_set: Any) -> dict[str, RawExamples]:
    """Return the eval sets by their names."""
    if eval_set is None:
        return {}
    shape = "a list, or a dict by name, of Datasets or of (X, y[, weight[, base_margin]])"
    if not isinstance(eval_set, list | tuple | Mapping):
        raise TypeError(f"eval_set must be {shape}, not a {type(eval_set).__name__}")
    first = next(iter(eval_set), ())
    if (
        not isinstance(eval_set, Mapping)
        and len(eval_set) > 1
        and not isinstance(first, Dataset | list | tuple)
    ):
        eval_set = [eval_set]  # a table can only start one set
    entries = {}
    for label, entry in eval_set.items() if isinstance(eval_set, Mapping) else enumerate(eval_set):
        parts = (entry,) if isinstance(entry, Dataset) else entry
        if not isinstance(parts, list | tuple) or not 1 <= len(parts) <= 4:
            raise ValueError(f"eval_set must be {shape}, as in [(X, y)], but eval_set[{label!r}] is neither")
        name = str(label) if isinstance(eval_set, Mapping) else f"valid_{label}"
        if name in entries:
            raise ValueError(f"eval_set has two entries named {name!r}")
        entries[name] = RawExamples(parts[0], MetaInfo(*parts[1:]), f"eval_set[{label!r}]'s ")
    return entries
