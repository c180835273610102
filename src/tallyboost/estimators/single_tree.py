"""One tree at a time, for a boosting loop of the user's own."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tallyboost.backends import adopt_gpu_array, open_backend
from tallyboost.callbacks.callback_list import CallbackList
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import RawExamples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.estimators import tasks
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.losses import Loss
from tallyboost.model.ensemble import Model
from tallyboost.params import Parameters, aliases, check_for_fit
from tallyboost.training.fit import backend_for, fit, running
from tallyboost.training.problem import make_problem
from tallyboost.utils.arrays import Array, on_gpu, to_host

_NOT_FOR_ONE_TREE = (
    "leaf_steps",
    "drop_rate",
    "max_drop",
    "multi_strategy",
    "random_thresholds",
    "max_bin",
    "categorical_features",
    "text_features",
    "verbose",
)
_TREE_PARAMETERS = [
    f.name
    for f in fields(Parameters)
    if f.name == "random_state" or (f.metadata["group"] != "boosting" and f.name not in _NOT_FOR_ONE_TREE)
]


@dataclass(eq=False, repr=False)
class FittedTree:
    """The tree that `grow_tree` returns. It predicts through an estimator that holds the one tree."""

    _estimator: TallyRegressor
    _gpu: int | None
    """The GPU that the gradient was on, if any."""

    @property
    def model_(self) -> Model:
        return self._estimator.model_

    def predict(self, X: Any) -> Array:
        """Return the leaves' values, in the gradient's shape.

        `X` may be the `Dataset`, which is fastest, and gives them on the gradient's device.
        """
        if not isinstance(X, Dataset):
            return self._estimator.predict(X)
        predictor = self._estimator._predictor()
        values = predictor.predict("values", X.without_margin(), stay_on_gpu=self._gpu is not None)
        if self._gpu is None:
            return values
        with open_backend(f"cuda:{self._gpu}", 1) as backend:
            return backend.asarray(values)

    def apply(self, X: Any) -> Array:
        """Return the node number of each row's leaf."""
        return self._estimator.apply(X.without_margin() if isinstance(X, Dataset) else X)[:, 0]


class _GivenGradients(Loss):
    """A loss whose derivatives are the arguments of `grow_tree`."""

    __name__ = "grow_tree's arguments"

    def __init__(self, gradient: Array, hessian: Any) -> None:
        self._derivatives, self.n_outputs = (gradient, hessian), gradient[:1].size

    def gradients(self, y: Array, score: Array) -> tuple[Array, Array]:
        return self._derivatives

    def base_score(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        return 0.0


def grow_tree(dataset: Dataset, gradient: Any, hessian: Any, **tree_parameters: Any) -> FittedTree:
    """Grow one tree whose leaves hold the Newton step `-sum(gradient) / (sum(hessian) + reg_lambda)`.

    `gradient` and `hessian` are `(rows,)` or `(rows, outputs)`, on either device, and `hessian` may be one
    number. The dataset's weights multiply them. `tree_parameters` are the estimators' that shape one tree;
    vary `random_state` for each tree to sample differently.
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(f"grow_tree needs a tallyboost.Dataset, not a {type(dataset).__name__}")
    aliases.check(tree_parameters, _TREE_PARAMETERS)
    for name in tree_parameters:
        if name not in _TREE_PARAMETERS:
            raise TypeError(f"grow_tree takes no {name!r}: it takes {', '.join(_TREE_PARAMETERS)}")
    gradient = _as_array(gradient)
    if gradient.ndim not in (1, 2) or len(gradient) != len(dataset) or not gradient.size:
        raise ValueError(
            f"the gradient has shape {gradient.shape}, but the dataset has {len(dataset):,} rows"
        )
    # Only the target means of columns with many levels look at y.
    y = _finite(to_host(gradient)) if dataset.binned.codes else np.broadcast_to(np.float32(0), len(dataset))
    estimator = TallyRegressor(n_estimators=1, learning_rate=1.0, random_thresholds=None).set_params(
        **tree_parameters
    )
    check_for_fit(estimator)
    rows = RawExamples(dataset.without_margin(), MetaInfo(y)).read()
    loss, rows, *_ = tasks.regression(_GivenGradients(gradient, _as_array(hessian)), rows, {})
    problem, observer = make_problem(estimator, loss, rows, {}), CallbackList(estimator)
    with backend_for(problem) as backend, running(backend, observer):
        estimator.model_ = fit(backend, problem, observer).model()
    return FittedTree(estimator, gradient.device.id if on_gpu(gradient) else None)


def _finite(values: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite([values.min(), values.max()]).all()
    return values if is_finite else np.nan_to_num(values, posinf=0, neginf=0)


def _as_array(values: Any) -> Array:
    array = adopt_gpu_array(values)
    array = np.asarray(values) if array is None else array
    return array[:, 0] if array.shape[1:] == (1,) else array
