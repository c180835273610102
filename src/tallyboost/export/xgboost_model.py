"""A model as XGBoost's model file, in JSON or UBJSON."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tallyboost.data.inputs.columns import canonical_level
from tallyboost.export import xgboost_trees
from tallyboost.export.thresholds import column_label, thresholds_for
from tallyboost.model.ensemble import Model
from tallyboost.model.rebinning import pruned
from tallyboost.model.schema import NO_COLUMN, Schema
from tallyboost.model.splits import Splits
from tallyboost.utils import atomic_files

_VERSION = [2, 0, 0]  # the oldest with these fields; later releases read the categories regardless
_REMEDY = 'fit on it as float32, less an offset if need be, or export to ONNX with dtype="float64"'
_NOT_IN_NAMES = re.compile(r"[][<\x00-\x1f]")
_UBJSON_TYPES = {"uint8": b"U", "int8": b"i", "int32": b"l", "int64": b"L", "float32": b"d"}


def write_xgboost(
    path: str | os.PathLike[str], model: Model, classes: np.ndarray | None, recode: bool
) -> None:
    """Write JSON if the name ends in .json, and else UBJSON, as XGBoost does."""
    model = pruned(model)
    schema = model.schema
    for cross in filter(None, map(schema.crosses.get, model.used_features)):
        raise ValueError(
            f"the model splits on {cross.name(schema.column_names)!r}, a cross of columns, which XGBoost's "
            "format cannot hold: fit with crosses=False, or export to ONNX"
        )
    objective, base_score = _objective(model, classes is not None)
    model = xgboost_trees.with_base_in_trees(model)
    splits = Splits.of(schema, model.nodes)
    for position in np.setdiff1d(splits.columns, NO_COLUMN).tolist():
        if schema.columns[position].kind == "time":
            raise ValueError(
                f"{column_label(schema, position)} holds dates or durations, which XGBoost does not take: "
                "fit on numbers such as days, or export to ONNX"
            )
        xgboost_trees.check_numbers(schema, position)
    thresholds = thresholds_for(model, splits, [np.dtype(np.float32)] * len(schema.columns), _REMEDY)
    trees, n_outputs = xgboost_trees.convert_trees(model, splits, thresholds), model.n_outputs
    ensemble = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": [number % n_outputs for number in range(len(trees))],
        "trees": trees,
    }
    if recode and schema.names and (table := xgboost_trees.recoding_table(schema)):
        ensemble["cats"] = table
    names, is_multiclass = schema.names or (), model.link == "softmax"
    learner = {
        "attributes": _attributes(schema, classes),
        "feature_names": [] if any(map(_NOT_IN_NAMES.search, names)) else list(names),
        "feature_types": ["c" if column.level_types else "float" for column in schema.columns],
        "gradient_booster": {"model": ensemble, "name": "gbtree"},
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(n_outputs if is_multiclass else 0),
            "num_feature": str(len(schema.columns)),
            "num_target": str(1 if is_multiclass else n_outputs),
        },
        "objective": objective,
    }
    document = {"learner": learner, "version": _VERSION}
    with atomic_files.replacing(path) as temporary, open(temporary, "wb") as file:
        if Path(path).suffix.lower() == ".json":  # XGBoost does not decode \u escapes
            text = json.dumps(document, ensure_ascii=False, separators=(",", ":"), default=np.ndarray.tolist)
            file.write(text.encode())
        else:
            file.writelines(_ubjson(document))


def _objective(model: Model, is_classifier: bool) -> tuple[dict[str, Any], str]:
    """Return an objective with the model's link, and the base score that is 0 before that link."""
    plain = {"reg_loss_param": {"scale_pos_weight": "1"}}
    match model.link:
        case "sorted" if model.n_outputs > 1:
            raise ValueError(
                "XGBoost has no link like 'sorted', which keeps several quantiles in order: "
                "export to ONNX, or fit a model for each quantile"
            )
        case "softmax" if model.n_outputs == 1:
            raise ValueError("XGBoost has no link 'softmax' for a single class: export to ONNX")
        case "softmax":
            classes = {"num_class": str(model.n_outputs)}
            return {"name": "multi:softprob", "softmax_multiclass_param": classes}, "0"
        case "logistic":
            return {"name": "binary:logistic" if is_classifier else "reg:logistic", **plain}, "0.5"
        case "log":
            return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, "1"
    return {"name": "reg:squarederror", **plain}, "0"


def _attributes(schema: Schema, classes: np.ndarray | None) -> dict[str, str]:
    """Return what a user of the file alone needs to code the inputs and name the outputs."""
    categories = {
        schema.names[position] if schema.names else position: xgboost_trees.ordered_levels(column)
        for position, column in enumerate(schema.columns)
        if not xgboost_trees.are_own_codes(column)
    }
    kind = "regressor" if classes is None else "classifier"
    attributes: dict[str, Any] = {"categories": categories, "scikit_learn": {"_estimator_type": kind}}
    if classes is not None:
        attributes["classes"] = list(map(canonical_level, classes))
    return {name: json.dumps(value) for name, value in attributes.items()}


def _ubjson(value: dict[str, Any] | list[Any] | np.ndarray | str | int) -> Iterator[bytes]:
    """Yield the Universal Binary JSON that XGBoost reads: lengths have 64 bits, and arrays have a type."""
    if isinstance(value, dict):
        yield b"{"
        for key, item in value.items():
            yield _ubjson_text(key)
            yield from _ubjson(item)
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _ubjson_integer(len(value))
        for item in value:
            yield from _ubjson(item)
    elif isinstance(value, np.ndarray):
        yield b"[$" + _UBJSON_TYPES[value.dtype.name] + b"#" + _ubjson_integer(len(value))
        yield value.astype(value.dtype.newbyteorder(">")).tobytes()
    else:
        yield b"S" + _ubjson_text(value) if isinstance(value, str) else _ubjson_integer(value)


def _ubjson_integer(number: int) -> bytes:
    return b"L" + number.to_bytes(8, "big", signed=True)


def _ubjson_text(text: str) -> bytes:
    encoded = text.encode()
    return _ubjson_integer(len(encoded)) + encoded
