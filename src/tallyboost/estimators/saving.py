"""An estimator's parameters and fitted attributes, as the JSON values that are saved beside its model."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from tallyboost import params
from tallyboost.data.files.options import Conventions
from tallyboost.distributions import StudentT
from tallyboost.losses.custom import function_name
from tallyboost.losses.objective import Objective
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.model.container import PLAIN, describe_label, require, restore_label
from tallyboost.model.ensemble import Model
from tallyboost.params import rules
from tallyboost.training.automatic.recipe import RecipeReport

_LOSSES: dict[str, Any] = {kind.__name__: kind for kind in (*map(type, REGRESSION_LOSSES.values()), StudentT)}
_MAPPINGS = ("monotone_constraints", "class_weight")
"""The parameters that keep the labels of a pandas Series. Others take one as a list."""
_LABEL_DTYPES = r"[SU]|\|?O|[<>|][biuf]\d+|[<>][mM]8\[\d*\w+\]"
_MAX_PADDED_CHARACTERS = 2**24


def describe(estimator: Any) -> dict[str, Any]:
    """Return the estimator's entries in the header of its model file."""
    kind = params.built_in_class(estimator)
    values = {name: getattr(estimator, name) for name in kind.__dataclass_fields__}
    values["callbacks"] = None  # they are code, and a fit can do without them
    params.check(kind, **values)
    if isinstance(estimator.random_state, np.random.RandomState):
        values["random_state"] = params.seed_of(estimator)
    classes = getattr(estimator, "classes_", None)
    return {
        "task": "regression" if classes is None else "classification",
        "parameters": {name: _as_json(value, name in _MAPPINGS) for name, value in values.items()},
        "evals_result": _as_floats(estimator.evals_result_),
        "device": estimator.device_,
        "classes": None if classes is None else _describe_classes(classes),
        **({"best_score": estimator.best_score_} if hasattr(estimator, "best_score_") else {}),
        **({"recipe": vars(estimator.recipe_)} if hasattr(estimator, "recipe_") else {}),
        **conventions_of(estimator).entry(),
        **estimator.describe_variant(),
    }


def conventions_of(estimator: Any) -> Conventions:
    """Return the conventions, such as the decimal mark, by which the estimator's training files were read."""
    return getattr(estimator, "_conventions", None) or Conventions()


def _as_json(value: Any, takes_mapping: bool = False) -> Any:
    if takes_mapping and rules.is_labelled(value):  # as pairs, because JSON's keys are always text
        return {"items": [[describe_label(key), _as_json(item)] for key, item in value.items()]}
    if _LOSSES.get(name := type(value).__name__) is type(value):  # a subclass is the user's code
        return {"loss": name, "arguments": {key: _as_json(item) for key, item in vars(value).items()}}
    if (code := _name_of_code(value)) is not None:
        return {"unsaved": code}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, PLAIN):
        return value
    if isinstance(value, bytes) or not hasattr(value, "__iter__"):
        raise TypeError(f"cannot save {value!r}: a model file holds text, numbers and booleans only")
    return [_as_json(item) for item in value]


def _name_of_code(value: Any) -> str | None:
    """Return the name of a user's metric, loss or function, or None if `value` is not code."""
    if isinstance(value, rules.Unsaved) or hasattr(value, "greater_is_better"):
        return str(value.name or function_name(getattr(value, "function", value)))
    is_loss = hasattr(value, "gradients") or isinstance(value, Objective)
    return function_name(value) if is_loss or callable(value) else None


def _as_floats(evals_result: Any) -> dict[str, dict[str, list[float]]]:
    return {
        name: {metric: [float(value) for value in history] for metric, history in dict(metrics).items()}
        for name, metrics in dict(evals_result).items()
    }


def _describe_classes(classes: np.ndarray) -> dict[str, Any]:
    kind = classes.dtype.kind
    if kind == "S":
        return {"dtype": "S", "labels": [label.decode("latin-1") for label in classes.tolist()]}
    labels = list(map(describe_label, classes.astype(np.int64) if kind in "mM" else classes))
    return {"dtype": {"U": "U", "T": "O"}.get(kind, classes.dtype.str), "labels": labels}


def restore(kinds: Mapping[str, type], model: Model, stored: dict[str, Any]) -> Any:
    """Rebuild an estimator. Parameters that the file lacks keep their defaults; unknown ones are skipped."""
    kind: Any = kinds[stored["task"]]
    values = {
        name: _restore_parameter(value)
        for name, value in dict(stored["parameters"]).items()
        if name in kind.__dataclass_fields__
    }
    estimator = kind(**values)
    params.check(kind, **values)
    estimator.model_, estimator.device_ = model, str(stored["device"])
    estimator.evals_result_ = _as_floats(stored["evals_result"])
    estimator._conventions = Conventions.restore(stored)
    if "best_score" in stored:
        estimator._best_score = float(stored["best_score"])
    if "recipe" in stored:
        estimator._recipe = RecipeReport(dict(stored["recipe"]["choices"]), dict(stored["recipe"]["reasons"]))
    if not is_classifier(estimator):
        require(model.link != "softmax", "its task does not match its link")
    else:
        require(model.link in ("logistic", "softmax"), "its task does not match its link")
        estimator.classes_ = _restore_classes(stored["classes"]["dtype"], stored["classes"]["labels"])
        require(_classes_match(estimator.classes_, model), "its classes do not match its outputs")
    estimator.restore_variant(stored)
    return estimator


def _restore_parameter(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_parameter(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "unsaved" in value:
        require(isinstance(value["unsaved"], str), "the name of unsaved code is not text")
        return rules.Unsaved(value["unsaved"])
    if "loss" in value:
        require(value["loss"] in _LOSSES, f"its loss {value['loss']!r} is unknown")
        return _LOSSES[value["loss"]](**value["arguments"])
    return {restore_label(key): item for key, item in value["items"]}


def _restore_classes(dtype: str, labels: list[Any]) -> np.ndarray:
    labels = list(map(restore_label, labels))
    require(re.fullmatch(_LABEL_DTYPES, dtype), "its labels' type is unknown")
    # NumPy pads all text to the longest, by which a small file could ask for any amount of memory.
    padded = len(labels) * max((len(str(label)) for label in labels), default=0)
    too_wide = dtype in ("S", "U") and padded > _MAX_PADDED_CHARACTERS
    labels = [str(label).encode("latin-1") for label in labels] if dtype == "S" else labels
    return np.array(labels, object if too_wide else dtype)


def _classes_match(classes: np.ndarray, model: Model) -> bool:
    if model.link == "softmax":
        return classes.shape == (model.n_outputs,) and model.n_outputs != 2
    if model.n_outputs == 1:
        return classes.shape == (2,)
    return classes.dtype.kind == "i" and classes.tolist() == list(range(model.n_outputs))  # multilabel
