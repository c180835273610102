"""What an estimator stores beside its model, as plain JSON values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tallyboost import params
from tallyboost.model.ensemble import Model
from tallyboost.model.storage import require

_LABEL_TYPES = (str, int, float)
_LABEL_DTYPES = r"[SU]|\|?O|[<>|][biuf]\d+|[<>][mM]8\[\d*\w+\]"


def describe(estimator: Any) -> dict[str, Any]:
    values = {name: getattr(estimator, name) for name in estimator._declared.__dataclass_fields__}
    values["callbacks"] = None  # they are code
    params.check(estimator._declared, **values)
    classes = getattr(estimator, "classes_", None)
    return {
        "task": "regression" if classes is None else "classification",
        "parameters": {name: _plain(value) for name, value in values.items()},
        "evals_result": estimator.evals_result_,
        "device": estimator.device_,
        "classes": None if classes is None else _describe_classes(classes),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):  # as pairs, because JSON's keys are always text
        return {"items": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, _LABEL_TYPES):
        return value
    if isinstance(value, bytes) or not hasattr(value, "__iter__"):
        raise TypeError(f"cannot save {value!r}: a model file holds text, numbers and booleans only")
    return [_plain(item) for item in value]


def _describe_classes(classes: np.ndarray) -> dict[str, Any]:
    kind = classes.dtype.kind
    if kind == "S":
        return {"dtype": "S", "labels": [label.decode("latin-1") for label in classes.tolist()]}
    labels = classes.astype(np.int64) if kind in "mM" else classes
    return {"dtype": {"U": "U", "T": "O"}.get(kind, classes.dtype.str), "labels": _plain(labels)}


def restore(kinds: Mapping[str, type], model: Model, stored: dict[str, Any]) -> Any:
    """Rebuild an estimator. Parameters that the file lacks keep their defaults; unknown ones are skipped."""
    kind: Any = kinds[stored["task"]]
    values = {
        name: dict(value["items"]) if isinstance(value, dict) else value
        for name, value in dict(stored["parameters"]).items()
        if name in kind._declared.__dataclass_fields__
    }
    estimator = kind(**values)
    params.check(estimator._declared, **values)
    estimator.model_, estimator.device_ = model, str(stored["device"])
    estimator.evals_result_ = {
        name: {metric: [float(value) for value in history] for metric, history in dict(metrics).items()}
        for name, metrics in dict(stored["evals_result"]).items()
    }
    require(
        (stored["task"] == "regression") == (model.link == "identity"), "its task does not match its link"
    )
    if stored["task"] == "classification":
        estimator.classes_ = classes = _restore_classes(
            stored["classes"]["dtype"], stored["classes"]["labels"]
        )
        expected = 2 if model.link == "logistic" else model.n_outputs
        matches = classes.shape == (expected,) and (expected == 2) == (model.link == "logistic")
        require(matches, "its classes do not match its outputs")
    return estimator


def _restore_classes(dtype: str, labels: list[Any]) -> np.ndarray:
    require(all(isinstance(label, _LABEL_TYPES) for label in labels), "a label is not text or a number")
    require(re.fullmatch(_LABEL_DTYPES, dtype), "its labels' type is unknown")
    return np.array([str(label).encode("latin-1") for label in labels] if dtype == "S" else labels, dtype)
