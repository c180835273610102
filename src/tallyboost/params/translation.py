"""The call of ours that stands for one with other libraries' parameters or values."""

import functools
import inspect
import re
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np

from tallyboost.losses.objective import Objective
from tallyboost.losses.regression import Huber, Quantile, Tweedie
from tallyboost.params import Parameters, aliases, built_in_class, objectives, rules, seed_of
from tallyboost.utils.phases import Function

_WITH_ARGUMENT: dict[str, Any] = {"quantile": Quantile, "huber": Huber, "tweedie": Tweedie}
_UNLIKE = [
    "num_parallel_tree",
    "random_strength",
    "histogram_pool_size",
    "gpu_ram_part",
    "feature_types",
    "tokenizers",
    "dictionaries",
    "feature_calcers",
    "text_processing",
    "bagging_freq",
    "subsample_freq",
    "verbosity",
    "silent",
    "custom_metric",
    "custom_loss",
]
"""The values of these would be valid for their counterparts, and mean something else."""


def _device(value: Any) -> dict[str, Any]:
    return {"device": str(value).lower().replace("gpu", "cuda")}


def _metrics(value: Any) -> dict[str, Any]:
    value = value.split(",") if isinstance(value, str) and "," in value else value
    found = list(map(objectives.metric_for, value)) if rules.is_list(value) else objectives.metric_for(value)
    return {"eval_metric": found}


_CONVERSIONS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "max_depth": lambda depth: {"max_depth": None if str(depth) == "-1" else depth},
    "verbose": lambda level: {"verbose": False if str(level) == "-1" else level},
    "scale_pos_weight": lambda weight: {"class_weight": {0: 1, 1: weight}},
    "is_unbalance": lambda is_on: {"class_weight": "balanced"} if is_on else {},
    "auto_class_weights": lambda name: {"class_weight": str(name).lower()},
    "class_weights": lambda own: {"class_weight": dict(enumerate(own)) if rules.is_list(own) else own},
    "extra_trees": lambda is_on: {"random_thresholds": 1} if is_on else {},
    "use_hess": lambda is_on: {"constant_hessian": not is_on},
    "tree_method": lambda name: {"device": "cuda"} if name == "gpu_hist" else {},
    "metric": lambda names: {} if str(names) == "None" else _metrics(names),
    **dict.fromkeys(("eval_metric", "metrics"), _metrics),
    **dict.fromkeys(("device", "device_type", "task_type"), _device),
}
"""These give our parameter for a value that changes, or nothing if none is needed."""


def translated_call(declared: type[Parameters], given: Mapping[str, Any], call: str = "") -> str:
    """Return a sentence with the call that `given` stands for: by default, of the estimator that it needs."""
    declared, arguments, rest = _with_loss(declared, dict(given))
    implied, left_out = dict[str, Any](), []
    for name, value in rest.items():
        found, own = _translated(declared, name, value), _implied(name, value)
        if found and all(ours not in arguments and _accepts(declared, ours, found[ours]) for ours in found):
            arguments |= found
        elif not own:
            left_out.append(name)
        implied |= own
    arguments, order = implied | arguments, list(declared.__dataclass_fields__)
    listed = ", ".join(f"{name}={_source(arguments[name])}" for name in sorted(arguments, key=order.index))
    without = f"Without {', '.join(left_out)}, the" if left_out else "The"
    return f"{without} translated call is:\n{call or f'tallyboost.{declared.__name__}'}({listed})"


def _implied(name: str, value: Any) -> dict[str, Any]:
    """Return the defaults that come with one of their parameters."""
    if name == "num_leaves" and rules.whole(0).accepts(value):
        return {"grow_policy": "lossguide", "max_depth": None}
    return {"drop_rate": 0.1} if name.startswith("boost") and str(value) == "dart" else {}


def _with_loss(declared: Any, given: dict[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the estimator that has the given objective, its `loss` if any, and the other parameters."""
    key = next((name for name in aliases.LOSS_NAMES if isinstance(given.get(name), str)), "")
    objective = given.get(key, "")
    inline = re.fullmatch(r"(\w+):\w+=([\d.,]+)", objective)  # as in CatBoost's Huber:delta=2
    if not (found := objectives.estimators_for(inline[1] if inline else objective)):
        return declared, {}, given
    own = [kind.__name__ for kind in declared.__mro__ if kind.__name__ in found]
    estimator = own[0] if own else next(iter(found))
    declared = declared if own else _estimators()[estimator]
    loss, rest = found[estimator], {name: value for name, value in given.items() if name != key}
    names = [name for name in rest if aliases.is_argument_of(name, loss, objective)][:1]
    with suppress(ValueError, KeyError):  # an argument that is not valid is left out
        if inline:
            loss = _WITH_ARGUMENT[loss](np.array(inline[2].split(","), float).squeeze().tolist())
        elif names:
            loss = _WITH_ARGUMENT[loss](rest[names[0]])
            del rest[names[0]]
        elif key in ("objective", "application") and objective in ("quantile", "huber"):
            loss = _WITH_ARGUMENT[loss](0.9)  # LightGBM's default for both
    return declared, {"loss": loss}, rest


def _estimators() -> dict[str, type]:
    kinds = (kind for declared in Parameters.__subclasses__() for kind in declared.__subclasses__())
    return {kind.__name__: kind for kind in kinds}


def _translated(declared: type[Parameters], name: str, value: Any) -> dict[str, Any]:
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](value)
    if name in declared.__dataclass_fields__:
        return {name: value}
    if name in _UNLIKE or callable(value):  # their functions take other arguments
        return {}
    return {each.ours: value for each in aliases.counterparts_of(name)[:1] if each.ours and not each.loss}


def _accepts(declared: type[Parameters], name: str, value: Any) -> bool:
    field = declared.__dataclass_fields__.get(name)
    return field is not None and field.metadata["rule"].accepts(value)


def _source(value: Any) -> str:
    if isinstance(value, Objective):
        return f"tallyboost.losses.{value!r}"
    if isinstance(value, np.random.RandomState):
        return str(seed_of(Parameters(random_state=value)))
    text = getattr(value, "__name__", None) or repr(_plain(value))
    return (
        "..." if "<" in text and not isinstance(value, str) else text
    )  # code of the user's, which has no name


def _plain(value: Any) -> Any:
    if rules.is_list(value):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _foreign_values(declared: type[Parameters], given: Mapping[str, Any]) -> list[str]:
    """Return advice for each of our own parameters that has another library's value."""
    found = []
    for name in (name for name in given if name in declared.__dataclass_fields__):
        value, remedy = given[name], None
        if name == "loss" and not _accepts(declared, name, value):
            remedy = objectives.estimator_for(value)
        elif name in _CONVERSIONS:
            ours = _CONVERSIONS[name](value)[name]
            is_same = repr(_plain(ours)) == repr(_plain(value))
            remedy = None if is_same or not _accepts(declared, name, ours) else f"{name}={ours!r}"
        found += [f"{name}={value!r} is not valid: use {remedy}"] if remedy else []
    return found


def check_names(estimator: Any, given: Mapping[str, Any], accepted: Container[str], call: str = "") -> None:
    """Refuse other libraries' parameters, all at once. `call` names the method, if not the constructor."""
    declared = built_in_class(estimator)
    if found := aliases.foreign_names(given, accepted):
        advice = "; ".join([*found, *_foreign_values(declared, given)])
        raise (ValueError if call else TypeError)(f"{advice}. {translated_call(declared, given, call)}")


def check_values(estimator: Parameters) -> None:
    """Refuse other libraries' values of our parameters, all at once."""
    given, declared = settings_of(estimator), built_in_class(estimator)
    if found := _foreign_values(declared, given):
        raise ValueError(f"{'; '.join(found)}. {translated_call(declared, given)}")


def settings_of(estimator: Parameters) -> dict[str, Any]:
    """Return the parameters that are not at their defaults."""
    fields = built_in_class(estimator).__dataclass_fields__
    values = {name: getattr(estimator, name) for name in fields}
    is_plain = {name: type(value) is type(fields[name].default) for name, value in values.items()}
    return {name: own for name, own in values.items() if not (is_plain[name] and own == fields[name].default)}


def translating(constructor: Function) -> Function:
    """Make a constructor refuse other libraries' keywords, with the call that they stand for."""
    accepted = inspect.signature(constructor).parameters

    @functools.wraps(constructor)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> None:
        if any(name.startswith("loss__") for name in keywords):
            raise TypeError("only set_params takes a loss's arguments: use get_params(deep=False), or clone")
        check_names(self, keywords, accepted)
        constructor(self, *arguments, **keywords)

    return cast(Function, checked)
