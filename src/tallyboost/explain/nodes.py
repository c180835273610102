"""A model's nodes as tables: feature importance, and each split by its column's name, units and levels."""

import math
from decimal import Decimal
from itertools import compress
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from tallyboost.data.inputs.columns import TICKS_PER_SECOND
from tallyboost.model.elements import user_columns
from tallyboost.model.ensemble import NO_OUTPUT, Model
from tallyboost.model.schema import Column, Level, Schema
from tallyboost.model.splits import Splits, right_levels

Importance: TypeAlias = Literal["gain", "splits", "cover"]

_NANOSECONDS = TICKS_PER_SECOND["ns"]
_MAX_TICKS = np.iinfo(np.int64).max


def importance(model: Model, kind: Importance) -> np.ndarray:
    """Return each column's total over its splits, including those on its encodings or its elements.

    The columns of a cross share its gain and cover equally, and each counts its splits.
    """
    schema, of_features = model.schema, by_feature(model, kind)
    totals = np.zeros(len(schema.columns) + 1, of_features.dtype)  # the last is for `NO_COLUMN`
    np.add.at(totals, schema.feature_columns, of_features)
    for feature, derived in schema.derived.items():
        own = of_features[feature]
        totals[list(derived.columns)] += own if kind == "splits" else own / len(derived.columns)
    firsts = np.flatnonzero(np.diff(user_columns(*schema.layout), prepend=-1))
    return np.add.reduceat(totals[:-1], firsts)


def by_feature(model: Model, kind: Importance) -> np.ndarray:
    if not isinstance(kind, str) or kind not in get_args(Importance):
        raise ValueError(f"kind must be 'gain', 'splits' or 'cover', not {kind!r}")
    is_split = ~model.is_leaf
    terms = None if kind == "splits" else (model.gains if kind == "gain" else model.covers)[is_split]
    totals = np.bincount(model.nodes["feature"][is_split], terms, model.schema.n_features)
    return totals.astype(np.int64 if terms is None else np.float64)  # with no splits it is integer


def import_pandas(method: str) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError(f"{method} needs pandas: pip install pandas") from error
    return pandas


def in_own_units(column: Column, cut: float) -> Any:
    """Return the integer, date or duration that lies `cut` from the column's origin."""
    if not math.isfinite(cut):
        return cut
    if column.kind != "time":
        return column.origin + math.floor(cut)
    kind: Any = np.timedelta64 if column.is_duration else np.datetime64
    ticks = math.floor(Decimal(repr(cut)) * _NANOSECONDS) + column.origin * _NANOSECONDS
    for unit in ("ns", "us", "ms"):  # the coarsest that is exact, or else the finest that has the range
        if ticks % 1000 and abs(ticks) <= _MAX_TICKS:
            return kind(ticks, unit)
        ticks //= 1000
    return kind(ticks, "s")


def tree_position(model: Model, tree: Any) -> int:
    if not isinstance(tree, Integral) or isinstance(tree, bool):
        raise TypeError(f"tree must be a tree's position, such as 0, not {tree!r}")
    if not -model.n_trees <= int(tree) < model.n_trees:
        raise ValueError(f"tree={tree} is out of range: the model has trees 0 to {model.n_trees - 1}")
    return int(tree) % model.n_trees


def describe_nodes(model: Model, first: int, last: int) -> dict[str, np.ndarray]:
    """Return the columns of `trees_to_dataframe` for the trees from `first` to before `last`."""
    schema, starts = model.schema, model.tree_starts[first : last + 1]
    own, trees = slice(starts[0], starts[-1]), np.repeat(np.arange(first, last), np.diff(starts))
    nodes, offsets = model.nodes[own], model.tree_starts[trees] - starts[0]
    splits = Splits.of(schema, nodes)
    is_split, left = nodes["right_bins"].max(axis=1) > 0, nodes["child"].astype(np.int64)
    outputs, values = _outputs_and_values(model, trees, model.values[own])
    return {
        "tree": trees,
        "node": np.arange(len(nodes)) - offsets,
        "depth": _depths(starts[:-1] - starts[0], left + offsets, is_split),
        "feature": np.array([None, *schema.feature_names], object)[is_split * (1 + nodes["feature"])],
        "threshold": _thresholds(schema, splits),
        "categories": _left_levels(schema, nodes, splits),
        "missing": np.array([None, "left", "right"], object)[is_split * (1 + splits.missing_right)],
        "left": np.where(is_split, left, -1),
        "right": np.where(is_split, left + 1, -1),
        "gain": model.gains[own],
        "cover": model.covers[own],
        "output": outputs,
        "value": values,
    }


def _depths(roots: np.ndarray, left: np.ndarray, is_split: np.ndarray) -> np.ndarray:
    depths, level, depth = np.zeros(len(left), np.int64), roots, 0
    while len(level):
        depths[level], children = depth, left[level[is_split[level]]]
        level, depth = np.union1d(children, children + 1), depth + 1
    return depths


def _thresholds(schema: Schema, splits: Splits) -> np.ndarray:
    """Return the thresholds as float64, or as objects if some are times or large integers."""
    shifted = [position for position, c in enumerate(schema.columns) if c.origin or c.kind == "time"]
    nodes = np.flatnonzero(np.isin(splits.columns, shifted))
    thresholds = np.fmin(splits.thresholds, splits.cross_thresholds).astype(object if len(nodes) else float)
    for node in nodes:
        thresholds[node] = in_own_units(schema.columns[splits.columns[node]], thresholds[node])
    return thresholds


def _left_levels(schema: Schema, nodes: np.ndarray, splits: Splits) -> np.ndarray:
    levels = np.full(len(nodes), None)
    known: dict[tuple[int, bytes], tuple[Level, ...]] = {}  # an encoding's few sets are large, and recur
    for position in np.flatnonzero(splits.by_level):
        node, column = nodes[position], schema.columns[splits.columns[position]]
        if (key := (node["feature"], node["right_bins"].tobytes())) not in known:
            known[key] = tuple(compress(column.levels, (~right_levels(schema, node)).tolist()))
        levels[position] = known[key]
    return levels


def _outputs_and_values(model: Model, trees: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's output and value: numbers if every tree has one output, and else arrays."""
    values = (values * model.tree_weights[trees, None]).astype(np.float64)
    if values.shape[1] == 1:
        return model.tree_outputs[trees, 0].astype(np.int64), values[:, 0]
    outputs = np.fromiter((listed[listed != NO_OUTPUT] for listed in model.tree_outputs), object)[trees]
    return outputs, np.fromiter((row[: len(own)] for row, own in zip(values, outputs, strict=True)), object)


def trees_to_dataframe(model: Model, tree: int | None) -> Any:
    pd = import_pandas("trees_to_dataframe")
    first = 0 if tree is None else tree_position(model, tree)
    columns = describe_nodes(model, first, model.n_trees if tree is None else first + 1)
    if (thresholds := columns["threshold"]).dtype == object:
        own_types = {np.datetime64: pd.Timestamp, np.timedelta64: pd.Timedelta}
        converted = [own_types[type(cut)](cut) if type(cut) in own_types else cut for cut in thresholds]
        columns["threshold"] = pd.Series(converted, dtype=object)
    return pd.DataFrame(columns)
