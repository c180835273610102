"""Users' own metrics, and the choice between those and the built-in ones."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from tallyboost.losses.custom import function_name
from tallyboost.losses.objective import Objective
from tallyboost.metrics import ranking, survival
from tallyboost.metrics.builtin import BuiltIn, usable_with
from tallyboost.metrics.truth import Truth
from tallyboost.utils.arrays import Array, on_gpu, to_host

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
            object.__setattr__(self, flag, bool(value))
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise TypeError(f"Metric's name must be text or None, not {self.name!r}")
        _weight_parameter(self.function)

    def __repr__(self) -> str:
        options = (", host=True" if self.host else "") + (f", name={self.name!r}" if self.name else "")
        return f"Metric({function_name(self.function)}, greater_is_better={self.greater_is_better}{options})"

    def obstacle(self, truth: Truth) -> str | None:
        if truth.weights.shard.comm.size > 1:
            return (
                "is a function of your own, whose values on several workers cannot be combined: "
                "use a built-in metric, or fit in one process"
            )
        if _weight_parameter(self.function) is None and truth.weights.values is not None:
            return "takes no weights, but the rows have some: give its function a third parameter"
        return None

    def bind(self) -> Callable[[Array, Array, Array | None, str], float]:
        """Return a function of `y`, the predictions, the weights, and the call's name in errors."""
        return partial(self._call, _weight_parameter(self.function))

    def _call(self, parameter: str | None, y: Array, prediction: Array, weight: Array, where: str) -> float:
        try:
            if parameter == _THIRD:
                result = self.function(y, prediction, weight)
            else:
                result = self.function(y, prediction, **({parameter: weight} if parameter else {}))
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


Metrics: TypeAlias = dict[str, BuiltIn | Metric]
"""In the order given. The first decides early stopping."""


def resolve(eval_metric: Any, loss: Objective, matches_outputs: bool, has_eval_sets: bool) -> Metrics:
    """Without `matches_outputs`, only a user's own code knows how to compare the outputs with `y`."""
    if eval_metric is None and not (matches_outputs or has_eval_sets):
        return {}
    given = listed(loss.metric if eval_metric is None else eval_metric)
    wanted = [item for position, item in enumerate(given) if item not in given[:position]]
    taken = _fixed_names(wanted)
    chosen: Metrics = {}
    for item in wanted:
        if isinstance(item, Metric):
            chosen[item.name or _free_name(function_name(item.function), {*taken, *chosen})] = item
        else:
            chosen[str(item)] = _built_in(str(item), loss, matches_outputs)
    return chosen


def listed(eval_metric: Any) -> list[Any]:
    return [eval_metric] if isinstance(eval_metric, str | Metric) else list(eval_metric)


def _fixed_names(wanted: list[Any]) -> set[str]:
    names: set[str] = set()
    for item in wanted:
        if not isinstance(item, str | Metric):
            raise TypeError(f"eval_metric takes names and tallyboost.Metric objects, not {item!r}")
        name = item if isinstance(item, str) else item.name
        if name in names:
            raise ValueError(f"eval_metric has two metrics named {name!r}: give the Metric another name")
        if name is not None:
            names.add(name)
    return names


def _free_name(name: str, taken: set[str]) -> str:
    return next(free for free in chain([name], (f"{name}_{n}" for n in count(2))) if free not in taken)


def _built_in(name: str, loss: Objective, matches_outputs: bool) -> BuiltIn:
    if not matches_outputs:
        raise ValueError(
            f"the loss {loss.name!r} does not have one output for each column of y, so no built-in metric "
            "can measure it: pass a tallyboost.Metric as eval_metric"
        )
    if loss.only_orders_rows:
        found = (
            ranking.RankMetric.named(name, loss.has_exponential_gain)
            if loss.is_ranking
            else survival.METRICS.get(name)
        )
        if not found:
            names = ranking.NAMES if loss.is_ranking else ", ".join(survival.METRICS)
            raise ValueError(
                f"eval_metric={name!r} is not a metric for {loss.task}: use {names}, or a tallyboost.Metric"
            )
        return found
    usable = usable_with(loss)
    if name not in usable:
        classes = "multiclass classification" if loss.n_classes else "two classes or multilabel targets"
        raise ValueError(
            f"eval_metric={name!r} is not a metric for {'regression' if loss.link.has_scale else classes}: "
            f"use {', '.join(usable)}, or a tallyboost.Metric"
        )
    return usable[name]
