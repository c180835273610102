"""What the command line, MLflow and Spark need of a fitted estimator that they run elsewhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

_METHODS = ("predict", "predict_proba", "decision_function", "predict_median_time", "shap_values")


def row_method(estimator: Any, name: str) -> Callable[[Any], np.ndarray]:
    """Return a method that takes only a table, and gives an entry for each row."""
    check_is_fitted(estimator)
    if name not in (usable := [method for method in _METHODS if hasattr(estimator, method)]):
        raise ValueError(
            f"{name!r} is no method to predict with: a {type(estimator).__name__} has {', '.join(usable)}"
        )
    return getattr(estimator, name)


def blank_result(estimator: Any, method: str) -> np.ndarray:
    """Return a method's result for one row of missing values, which shows the type and shape of any other."""
    call, schema = row_method(estimator, method), estimator.model_.schema
    return call([dict.fromkeys(schema.names)] if schema.names else np.full((1, len(schema.columns)), np.nan))


def for_this_machine(estimator: Any, n_jobs: int | None = None) -> Any:
    """Reset the resources of the machine that trained a model, which say nothing about this one."""
    return estimator.set_params(device="auto", n_jobs=n_jobs, memory_limit=None)
