"""The model file. `docs/model-format.md` describes it.

Nothing in a file is trusted: kernels walk trees without bounds checks, so every index is checked here.
"""

import os
from typing import Any

import numpy as np

from tallyboost.model.container import Arrays, Format, require
from tallyboost.model.ensemble import ARRAY_NAMES, NO_OUTPUT, TREE_NODE, Model
from tallyboost.model.schema_storage import decode_schema, describe_schema, schema_arrays
from tallyboost.utils.atomic_files import replacing
from tallyboost.utils.limits import MAX_MODEL_BYTES

MAGIC = b"\x89TALLY\r\n"
VERSION = 4
_FIRST_VERSION = 3  # that of the first release
_LINKS = ("identity", "logistic", "softmax", "log", "sorted")


class ModelFileError(ValueError):
    """A file is not a whole, valid model."""


_FORMAT = Format("model", MAGIC, VERSION, ModelFileError, max_bytes=MAX_MODEL_BYTES)


def describe(model: Model) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return a model's entries in a header, and its arrays."""
    header = {
        "link": model.link,
        "n_outputs": model.n_outputs,
        "n_trees": model.n_trees,
        "n_nodes": len(model.nodes),
        "n_leaf_values": model.values.shape[1],
        "target_digest": model.target_digest,
        "n_inherited": model.n_inherited,
        **describe_schema(model.schema),
    }
    return header, [*schema_arrays(model.schema), *(getattr(model, name) for name in ARRAY_NAMES)]


def restore(header: dict[str, Any], arrays: Arrays, version: int) -> Model:
    """Undo `describe`, and check the result."""
    require(version in range(_FIRST_VERSION, VERSION + 1), f"its model's version, {version}, is unknown")
    schema = decode_schema(header, arrays)
    link, n_outputs, n_trees, n_nodes = (header[key] for key in ("link", "n_outputs", "n_trees", "n_nodes"))
    require(link in _LINKS, f"its link {link!r} is unknown")
    width = header["n_leaf_values"]
    require(1 <= width <= n_outputs, "its leaves do not match its outputs")
    model = Model(
        schema,
        link,
        base_score=arrays.take("<f8", n_outputs),
        tree_starts=arrays.take("<i8", n_trees + 1),
        tree_weights=arrays.take("<f4", n_trees),
        nodes=arrays.take(TREE_NODE, n_nodes),
        values=arrays.take("<f4", n_nodes, width),
        gains=arrays.take("<f8", n_nodes),
        covers=arrays.take("<f8", n_nodes),
        tree_outputs=arrays.take("<i4", n_trees, width),
        target_digest=header.get("target_digest"),
        n_inherited=header.get("n_inherited", 0),
    )
    require(isinstance(model.target_digest, str | None), "the digest of its targets is not text")
    arrays.finish()
    _check_trees(model)
    _check_rounds(model)
    is_count = type(model.n_inherited) is int and 0 <= model.n_inherited < len(model.round_starts)
    require(is_count, "its inherited rounds are out of range")
    return model


def to_bytes(model: Model, estimator: dict[str, Any]) -> bytes:
    header, arrays = describe(model)
    return b"".join(_FORMAT.encode({**header, "estimator": estimator}, arrays))


def write(path: str | os.PathLike[str], model: Model, estimator: dict[str, Any]) -> None:
    contents = to_bytes(model, estimator)
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


def read(path: str | os.PathLike[str]) -> tuple[Model, dict[str, Any]]:
    """Return the model, and what the estimator stored with it."""
    return from_bytes(_FORMAT.read(path), os.fspath(path))


def from_bytes(contents: bytes, name: str) -> tuple[Model, dict[str, Any]]:
    with _FORMAT.decoding(np.frombuffer(contents, np.uint8), name) as (header, arrays, version):
        return restore(header, arrays, version), header["estimator"]


def _check_trees(model: Model) -> None:
    """Require whole, breadth-first trees with valid indices and finite numbers."""
    starts, n_nodes = model.tree_starts, len(model.nodes)
    in_order = starts[0] == 0 and starts[-1] == n_nodes and (starts[1:] > starts[:-1]).all()
    require(in_order, "its trees' offsets are out of range")
    sizes = np.diff(starts)
    trees = model.node_trees
    position, size = np.arange(n_nodes) - starts[trees], sizes[trees]
    child = model.nodes["child"].astype(np.int64)
    # Children come after their parent, so every walk ends.
    leads_down = np.where(model.is_leaf, child == position, (child > position) & (child + 1 < size))
    require(leads_down.all(), "a node's child is out of range")
    # A shared child would give a small tree countless paths, and TreeSHAP and the exports follow them all.
    is_split = child != position
    n_before = np.append(0, is_split.cumsum())
    earlier_splits = n_before[:-1] - n_before[starts[trees]]
    is_whole = (sizes == 1 + 2 * np.diff(n_before[starts])).all()
    require(is_whole and (child == 1 + 2 * earlier_splits)[is_split].all(), "a tree is not breadth first")
    require((model.nodes["feature"] < model.schema.n_features).all(), "a node's feature is out of range")
    for name in ("base_score", "tree_weights", "values", "gains", "covers"):
        require(np.isfinite(getattr(model, name)).all(), f"its {name} are not all finite")


def _check_rounds(model: Model) -> None:
    """Require each round to cover each output once, in order, as kernels index scores by `tree_outputs`."""
    outputs, starts = model.tree_outputs, model.round_starts
    listed = outputs != NO_OUTPUT
    ascending = ~listed[:, 1:] | (listed[:, :-1] & (outputs[:, 1:] > outputs[:, :-1]))
    in_range = (outputs >= NO_OUTPUT) & (outputs < model.n_outputs)
    require(in_range.all() and listed[:, 0].all(), "a tree's outputs are out of range")
    require(ascending.all(), "a tree's outputs are not in order")
    rounds = starts.searchsorted(np.arange(model.n_trees), "right") - 1
    covered = np.sort((rounds[:, None] * model.n_outputs + outputs)[listed])
    whole = len(covered) == (len(starts) - 1) * model.n_outputs and (covered == np.arange(len(covered))).all()
    require(whole, "a round's trees do not cover each output once")
