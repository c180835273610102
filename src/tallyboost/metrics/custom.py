"""Users' own metrics."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tallyboost.arrays import Array, on_gpu, to_host
from tallyboost.losses.custom import function_name
from tallyboost.metrics.truth import Truth

_THIRD = "the third argument"


@dataclass(frozen=True, repr=False)
class Metric:
    """A metric of your own, for `eval_metric`.

    `function(y, prediction, weight)` returns one number. `weight` is None where none was given. It may
    instead be a keyword named `sample_weight`, as in scikit-learn's metrics, or be left out if the rows have
    no weights. A classifier's `y` holds class numbers, and its `prediction` probabilities: of class 1 if
    there are two.

    The arrays are the training device's, NumPy or CuPy, and are not to be changed. With `host=True` they
    are NumPy's, which costs a GPU one copy of the predictions in each round. `name` is the key in
    `evals_result_`, and by default the function's.
    """

    function: Callable[..., Any]
    greater_is_better: bool
    host: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Metric needs a function (y, prediction, weight), not {self.function!r}")
        for flag in ("greater_is_better", "host"):
            if not isinstance(value := getattr(self, flag), bool | np.bool_):
                raise TypeError(f"Metric's {flag} must be True or False, not {value!r}")
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise TypeError(f"Metric's name must be text or None, not {self.name!r}")
        _weight_parameter(self.function)

    def __repr__(self) -> str:
        options = (", host=True" if self.host else "") + (f", name={self.name!r}" if self.name else "")
        return f"Metric({function_name(self.function)}, greater_is_better={self.greater_is_better}{options})"


class OwnMetric:
    """A `Metric`, ready to be called."""

    def __init__(self, metric: Metric) -> None:
        self.greater_is_better, self.host = bool(metric.greater_is_better), metric.host
        self._function, self._weight_parameter = metric.function, _weight_parameter(metric.function)

    def obstacle(self, truth: Truth) -> str | None:
        if truth.weights.shard.team.size > 1:
            return (
                "is a function of your own, whose values on several workers cannot be combined: "
                "use a built-in metric, or fit in one process"
            )
        if self._weight_parameter is None and truth.weights.values is not None:
            return "takes no weights, but the rows have some: give its function a third parameter"
        return None

    def __call__(self, y: Array, prediction: Array, weight: Array | None, where: str) -> float:
        try:
            if self._weight_parameter == _THIRD:
                result = self._function(y, prediction, weight)
            else:
                keywords = {self._weight_parameter: weight} if self._weight_parameter else {}
                result = self._function(y, prediction, **keywords)
        except Exception as error:
            error.add_note(f"Raised by {where}.")
            if on_gpu(prediction):
                error.add_note("It was given CuPy arrays. If it needs NumPy's, use Metric(..., host=True).")
            raise
        return _one_number(result, where)


def _weight_parameter(function: Callable[..., Any]) -> str | None:
    """Return the keyword that takes the weights, or `_THIRD`, or None if nothing does."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # compiled functions may have none
        return _THIRD

    def takes(*arguments: None, **keywords: None) -> bool:
        try:
            signature.bind(None, None, *arguments, **keywords)
        except TypeError:
            return False
        return True

    for keyword in ("sample_weight", "weight"):
        if keyword in signature.parameters and takes(**{keyword: None}):
            return keyword
    # A third parameter with a default of its own, such as `beta=2`, is an option.
    defaults = [parameter.default for parameter in signature.parameters.values()][2:3]
    if takes(None) and all(default is None or default is signature.empty for default in defaults):
        return _THIRD
    if takes():
        return None
    raise TypeError(
        f"Metric needs a function (y, prediction, weight), but {function_name(function)} takes {signature}"
    )


def _one_number(result: Any, where: str) -> float:
    if on_gpu(result) or isinstance(result, np.ndarray | np.generic):
        if result.size == 1 and result.dtype.kind in "biuf":
            return float(to_host(result).item())
        given = f"{result.dtype} of shape {result.shape}"
    elif isinstance(result, Real):
        return float(result)
    else:
        given = "None" if result is None else f"a {type(result).__name__}"
    raise TypeError(f"{where} returned {given}, but must return one real number")
