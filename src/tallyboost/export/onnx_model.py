"""A model as an ONNX graph: from the columns to features, through the trees, to predictions.

The nodes of ONNX's TreeEnsembleRegressor test `x <= threshold`. So a category enters as a small integer, and
a split on it becomes a chain of tests, one for each run of integers that go the same way. ONNX Runtime lets
any number of tests share a true branch, but no two a false one, which rules out a binary search.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial, reduce
from itertools import count
from typing import Any

import numpy as np

from tallyboost.data.inputs.columns import canonical_level
from tallyboost.export.thresholds import column_label, cuts_for, thresholds_for
from tallyboost.model.crosses import Combinations, Cross, NumberCross
from tallyboost.model.ensemble import NO_OUTPUT, Model
from tallyboost.model.matching import LevelIndex
from tallyboost.model.rebinning import pruned
from tallyboost.model.schema import NO_COLUMN, Column, Schema
from tallyboost.model.splits import Splits, right_bins
from tallyboost.version import __version__

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError(
        'exporting to ONNX needs the onnx package: install the extra `onnx` (pip install ".[onnx]")'
    ) from error

_ML = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_OPSET, _ML_OPSET, _ML_OPSET_WITH_DOUBLES = 13, 2, 4
_LISTS = {"i": ("ints", "INTS"), "f": ("floats", "FLOATS"), "S": ("strings", "STRINGS")}
_TEXT, _DOUBLE = np.dtype(object), np.dtype(np.float64)
_REMEDY = 'export with dtype="float64" (--dtype float64), or fit on float32'
_MAX_BYTES = 2**31  # of a protocol buffer
_NODE_BYTES, _WEIGHT_BYTES = 40, 18


class Graph:
    """An ONNX graph being built. Values are known by name, and have any number of rows."""

    def __init__(self, outputs: Iterable[str]) -> None:
        self._proto = onnx.ModelProto(producer_name="tallyboost", producer_version=__version__)
        self._graph, self._names = self._proto.graph, {"", *outputs}
        self._graph.name = "tallyboost"
        self._numbers, self._ml_opset = count(), _ML_OPSET

    def input(self, name: str, dtype: Any, width: int) -> str:
        name = self._unique(name)
        self._graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), [None, width]))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), [None, *shape]))

    def apply(self, operator: str, *inputs: str | np.ndarray, n_results: int = 1, **attributes: Any) -> str:
        """Add an operation, and return its first result. Arrays among `inputs` become constants."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [self._unique(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        domain = _ML if operator in _ML_OPERATORS else ""
        node = self._graph.node.add(op_type=operator, domain=domain, input=names, output=results)
        for name, value in attributes.items():
            if not isinstance(value, np.ndarray):
                node.attribute.append(helper.make_attribute(name, value))
            elif value.dtype == np.float64:
                node.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value)))
                self._ml_opset = _ML_OPSET_WITH_DOUBLES
            else:  # make_attribute would look at the type of every element
                field, kind = _LISTS[value.dtype.kind]
                node.attribute.add(name=name, type=kind, **{field: value.tolist()})
        return results[0]

    def cast(self, value: str, dtype: Any) -> str:
        return self.apply("Cast", value, to=_element_type(dtype))

    def finish(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML, self._ml_opset)]
        self._proto.opset_import.extend(opsets)
        self._proto.ir_version = helper.find_min_ir_version_for(opsets)
        onnx.checker.check_model(self._proto, full_check=True)
        return self._proto

    def _constant(self, array: np.ndarray) -> str:
        name = self._unique(f"constant_{next(self._numbers)}")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def to_onnx(model: Model, classes: np.ndarray | None, dtype: np.dtype) -> onnx.ModelProto:
    model = pruned(model)
    schema, splits = model.schema, Splits.of(model.schema, model.nodes)
    dtypes = [_input_type(column, dtype) for column in schema.columns]
    inner = _DOUBLE if _DOUBLE in dtypes else dtype
    thresholds = thresholds_for(model, splits, dtypes, _REMEDY)
    graph = Graph(["variable"] if classes is None else ["label", "probabilities"])
    features, slots = _features(graph, model, dtypes, inner)
    trees = _tree_attributes(model, splits, thresholds, slots, inner)
    sums = graph.cast(graph.apply("TreeEnsembleRegressor", features, **trees), dtype)
    # Added last, so that a large base score does not round away what small trees add.
    if np.abs(model.base_score).max() > np.finfo(dtype).max:
        raise ValueError(f'the base score is beyond the range of {dtype}: export with dtype="float64"')
    raw = graph.apply("Add", sums, model.base_score.astype(dtype))
    if classes is None:
        graph.output("variable", _linked(graph, raw, model, dtype), dtype, model.n_outputs)
    else:
        _classify(graph, raw, model, classes, dtype)
    return graph.finish()


def _input_type(column: Column, dtype: np.dtype) -> np.dtype:
    if column.kind == "time":
        return _DOUBLE
    return _TEXT if "text" in column.level_types else dtype


def _features(graph: Graph, model: Model, dtypes: list[np.dtype], inner: np.dtype) -> tuple[str, np.ndarray]:
    """Declare the inputs. Return the matrix that the trees read, and each feature's place in it."""
    schema, n_columns = model.schema, len(dtypes)
    columns, sources = schema.columns, schema.feature_columns.tolist()
    used, read = model.used_features, model.used_columns
    crosses = {feature: cross for feature, cross in schema.crosses.items() if feature in used}
    by_level = [f for f in used if f not in crosses and columns[sources[f]].kind == "category"]
    categories = sorted(position for position in read if columns[position].kind == "category")
    if _TEXT in dtypes or any(column.kind == "time" for column in columns):
        inputs = {p: graph.input(name, dtypes[p], 1) for p, name in enumerate(schema.column_names)}
        plain = sorted(read - {*categories})
        parts = [graph.cast(inputs[position], inner) for position in plain]
    else:
        parts, plain = [graph.input("X", inner, n_columns)], list(range(n_columns))
        alone = sorted({*categories, *(position for cross in crosses.values() for position in cross.columns)})
        inputs = {p: graph.apply("Gather", parts[0], np.array([p]), axis=1) for p in alone}
    codes = {p: _codes(graph, inputs[p], schema, p, dtypes[p]) for p in categories}
    for feature in by_level:
        ranks = _ranked_bins(schema, feature)[1].astype(inner)
        parts.append(graph.apply("Gather", ranks, codes[sources[feature]]))
    parts += (graph.cast(bins, inner) for bins in _cross_bins(graph, schema, crosses, inputs, codes, dtypes))
    if not parts:  # no tree has a split, but the operator needs a row for each row
        parts = [_zeros_like(graph, inputs[0], inner)]
    slots = np.zeros(schema.n_features, np.int64)
    slots[plain] = np.arange(len(plain))
    slots = slots[sources]  # other cuts of a column read the same values
    slots[[*by_level, *crosses]] = len(plain) + np.arange(len(by_level) + len(crosses))
    return graph.apply("Concat", *parts, axis=1) if len(parts) > 1 else parts[0], slots


def _cross_bins(
    graph: Graph,
    schema: Schema,
    crosses: Mapping[int, Cross],
    inputs: Mapping[int, str],
    codes: Mapping[int, str],
    dtypes: list[np.dtype],
) -> Iterator[str]:
    """Yield the bins of each cross, given the inputs of numbers and the codes of categories."""

    @cache
    def bins_of(feature: int) -> str:
        position = int(schema.feature_columns[feature])
        values, cuts = inputs[position], cuts_for(schema, feature, dtypes[position], _REMEDY)
        is_known = graph.apply("Equal", values, values)
        passed = graph.apply("Concat", is_known, graph.apply("Greater", values, cuts), axis=1)
        return graph.apply("ReduceSum", graph.cast(passed, np.int64), np.array([1]))

    @cache
    def codes_of(table: Combinations) -> str:
        places = zip(table.columns, table.digits, table.strides, strict=True)
        parts = (graph.apply("Gather", digits * np.int64(stride), codes[p]) for p, digits, stride in places)
        keys = reduce(partial(graph.apply, "Add"), parts)
        return _looked_up(graph, keys, range(len(table.keys)), keys_int64s=table.keys)

    for cross in crosses.values():
        if isinstance(cross, NumberCross):
            table, (first, second) = cross.table(schema.feature_cuts), map(bins_of, cross.features)
            cells = graph.apply("Add", graph.apply("Mul", first, np.array(table.shape[1])), second)
            yield graph.apply("Gather", table.ravel(), cells)
        else:
            yield graph.apply("Gather", cross.bins, codes_of(cross.combinations))


def _codes(graph: Graph, values: str, schema: Schema, position: int, dtype: np.dtype) -> str:
    """Return 1 + each value's position among the levels, or 0 if it has none."""
    levels, name = schema.columns[position].levels, column_label(schema, position)
    if not levels:  # the splits on it send all rows one way
        return _zeros_like(graph, values, np.int64)
    positions = range(len(levels))
    if dtype == _TEXT:
        if not all(isinstance(level, str) for level in levels):
            raise ValueError(f"{name} mixes text and numbers, which no ONNX input can: fit on it as text")
        return _looked_up(graph, values, positions, keys_strings=[str(level).encode() for level in levels])
    with np.errstate(over="ignore", under="ignore"):
        held, fractions = np.array(levels, dtype), LevelIndex(levels).by_float32
    for level, rounded in zip(levels, held.tolist(), strict=True):
        if level != rounded and (rounded not in fractions or dtype != np.float32):
            remedy = _REMEDY if float(level) == level else "fit on it as text"
            raise ValueError(f"{name} has the category {level}, which {dtype} cannot hold: {remedy}")
    if dtype == np.float32:
        return _looked_up(graph, values, positions, keys_floats=held)
    codes = _looked_up(graph, values, positions, keys_tensor=held)
    if not fractions:
        return codes
    keys = np.array(list(fractions), np.float32)
    near = _looked_up(graph, graph.cast(values, np.float32), fractions.values(), keys_floats=keys)
    return graph.apply("Where", graph.cast(codes, bool), codes, near)


def _zeros_like(graph: Graph, values: str, dtype: Any) -> str:
    return graph.cast(graph.apply("ConstantOfShape", graph.apply("Shape", values)), dtype)


def _looked_up(graph: Graph, values: str, positions: Iterable[int], **keys: Any) -> str:
    codes = np.fromiter(positions, np.int64) + 1
    return graph.apply("LabelEncoder", values, **keys, values_int64s=codes, default_int64=0)


def _linked(graph: Graph, raw: str, model: Model, dtype: np.dtype) -> str:
    match model.link:
        case "log":
            return graph.apply("Exp", raw)
        case "logistic":  # ONNX Runtime's Sigmoid loses the digits of small probabilities
            odds_against = graph.apply("Exp", graph.apply("Neg", raw))
            return graph.apply("Reciprocal", graph.apply("Add", odds_against, np.ones((), dtype)))
        case "softmax":
            return graph.apply("Softmax", raw, axis=1)
        case "sorted":
            return graph.apply("TopK", raw, np.array([model.n_outputs]), n_results=2, axis=1, largest=0)
    return raw


def _classify(graph: Graph, raw: str, model: Model, classes: np.ndarray, dtype: np.dtype) -> None:
    if model.link == "logistic" and model.n_outputs > 1:
        is_positive = graph.apply("Greater", raw, np.zeros((), dtype))
        graph.output("label", graph.cast(is_positive, np.int64), np.int64, len(classes))
    else:
        if model.link == "logistic":
            raw = graph.apply("Concat", graph.apply("Neg", raw), raw, axis=1)
        labels, best = _labels(classes), graph.apply("ArgMax", raw, axis=1, keepdims=0)
        graph.output("label", graph.apply("Gather", labels, best), labels.dtype)
    graph.output("probabilities", _linked(graph, raw, model, dtype), dtype, len(classes))


def _labels(classes: np.ndarray) -> np.ndarray:
    """Return int64 where that holds the labels, and else text."""
    labels = list(map(canonical_level, classes))
    if all(isinstance(label, int) and -(2**63) <= label < 2**63 for label in labels):
        return np.array(labels, np.int64)
    return np.array(list(map(str, labels)), _TEXT)


def _ranked_bins(schema: Schema, feature: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins that a category can fall in, and the rank there of a missing value and each level."""
    return np.unique(schema.feature(feature).level_bins, return_inverse=True)


def _tree_attributes(
    model: Model, splits: Splits, thresholds: np.ndarray, slots: np.ndarray, dtype: np.dtype
) -> dict[str, Any]:
    """Return the operator's attributes. `slots` has each feature's place in its input, of type `dtype`."""
    owners, limits, true_is_right = _tests(model, splits, thresholds)
    is_leaf, trees = model.is_leaf, model.node_trees
    leaves, places = np.nonzero(is_leaf[:, None] & (model.tree_outputs != NO_OUTPUT)[trees])
    if (size := len(owners) * _NODE_BYTES + len(leaves) * _WEIGHT_BYTES) > _MAX_BYTES:
        raise ValueError(
            f"the model needs about {size / 2**30:.1f} GiB, and ONNX holds 2 GiB: use fewer trees"
        )

    firsts = owners.searchsorted(np.arange(len(is_leaf)))  # each node's first test
    roots = firsts[model.tree_starts[:-1]][trees]
    node_ids, test_ids = firsts - roots, np.arange(len(owners)) - roots[owners]
    lefts, is_branch = (model.tree_starts[trees] + model.nodes["child"])[owners], ~is_leaf[owners]
    true_ids, other_ids = (node_ids[lefts + (side & is_branch)] for side in (true_is_right, ~true_is_right))
    has_next = np.append(owners[1:] == owners[:-1], False)
    weights = model.values[leaves, places] * model.tree_weights[trees[leaves]]
    return {
        "n_targets": model.n_outputs,
        "nodes_treeids": trees[owners],
        "nodes_nodeids": test_ids,
        "nodes_modes": np.where(is_branch, b"BRANCH_LEQ", b"LEAF"),
        "nodes_featureids": slots[model.nodes["feature"][owners]] * is_branch,
        "nodes_values" if dtype == np.float32 else "nodes_values_as_tensor": limits.astype(dtype),
        "nodes_truenodeids": true_ids * is_branch,
        "nodes_falsenodeids": np.where(has_next, test_ids + 1, other_ids) * is_branch,
        "nodes_missing_value_tracks_true": np.int64(1) * (splits.missing_right[owners] == true_is_right),
        "target_treeids": trees[leaves],
        "target_nodeids": node_ids[leaves],
        "target_ids": model.tree_outputs[trees[leaves], places],
        "target_weights" if dtype == np.float32 else "target_weights_as_tensor": weights.astype(dtype),
    }


def _tests(model: Model, splits: Splits, thresholds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each test's node, in order, its threshold, and whether passing it leads to the right child.

    A row that fails all its node's tests takes the side that the last does not lead to. A leaf is one test.
    """
    by_bin = splits.by_level | ((splits.columns == NO_COLUMN) & ~model.is_leaf)
    plain, crosses = np.flatnonzero(~by_bin), model.schema.crosses
    all_right = np.isnan(thresholds[plain])
    limits = np.where(model.is_leaf[plain], 0, np.where(all_right, np.inf, thresholds[plain]))
    tests, features = [(plain, limits, all_right)], np.where(by_bin, model.nodes["feature"], np.nan)
    for feature in np.unique(model.nodes["feature"][by_bin]).tolist():
        nodes = np.flatnonzero(features == feature)
        if feature in crosses:
            bins = np.arange(len(crosses[feature].thresholds) + 2)
        else:
            bins = _ranked_bins(model.schema, feature)[0]
        sides = right_bins(model.nodes[nodes])[:, bins]
        changes = sides[:, :-1] != sides[:, 1:]
        rows, ends = np.nonzero(np.column_stack([changes, ~changes.any(axis=1)]))
        tests.append((nodes[rows], ends, sides[rows, ends]))
    owners, *others = (np.concatenate(parts) for parts in zip(*tests, strict=True))
    order = np.argsort(owners, kind="stable")
    return tuple(array[order] for array in (owners, *others))
