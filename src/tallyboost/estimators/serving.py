"""What the command line, MLflow and Spark need of a fitted estimator that they run elsewhere."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

_METHODS = ("predict", "predict_proba", "decision_function", "predict_median_time", "shap_values")


class RowMethod(NamedTuple):
    """A method that takes only a table, and returns an entry for each row."""

    call: Callable[[Any], np.ndarray]
    blank: np.ndarray
    """Its result for one row of missing values, which shows the type and the shape of any other."""


def row_method(estimator: Any, name: str) -> RowMethod:
    check_is_fitted(estimator)
    if name not in (usable := [method for method in _METHODS if hasattr(estimator, method)]):
        raise ValueError(
            f"{name!r} is no method to predict with: a {type(estimator).__name__} has {', '.join(usable)}"
        )
    schema, call = estimator.model_.schema, getattr(estimator, name)
    row = [dict.fromkeys(schema.names)] if schema.names else np.full((1, len(schema.columns)), np.nan)
    return RowMethod(call, call(row))


def for_this_machine(estimator: Any, n_jobs: int | None = None) -> Any:
    """Reset the resources of the machine that trained a model, which say nothing about this one."""
    return estimator.set_params(device="auto", n_jobs=n_jobs, memory_limit=None)
