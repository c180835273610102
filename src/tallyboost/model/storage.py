"""The model file. `docs/model-format.md` describes it.

Nothing in a file is trusted: kernels walk trees without bounds checks, so every index is checked here.
"""

import hashlib
import json
import math
import os
import struct
from typing import Any, get_args

import numpy as np

from tallyboost.files import replacing
from tallyboost.model.ensemble import ARRAY_NAMES, NO_OUTPUT, TREE_NODE, Model
from tallyboost.model.schema import BINS, Column, Encoding, Kind, Schema

MAGIC = b"\x89TALLY\r\n"
VERSION = 2
_LINKS = ("identity", "logistic", "softmax", "log", "sorted")
_PREFIX = struct.Struct("<8sIQQ")  # magic, version, bytes of header, bytes of arrays
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class ModelFileError(ValueError):
    """A file is not a whole, valid model."""


def to_bytes(model: Model, estimator: dict[str, Any]) -> bytes:
    schema = model.schema
    header = {
        "link": model.link,
        "n_outputs": model.n_outputs,
        "n_trees": model.n_trees,
        "n_nodes": len(model.nodes),
        "n_leaf_values": model.values.shape[1],
        "names": schema.names,
        "columns": [
            {"kind": c.kind, "origin": c.origin, "levels": c.levels, "n_cuts": len(c.cuts)}
            for c in schema.columns
        ],
        "encodings": [encoding.column for encoding in schema.encodings],
        "estimator": estimator,
    }
    arrays = [
        *(column.cuts for column in schema.columns),
        *(encoding.level_bins for encoding in schema.encodings),
        *(getattr(model, name) for name in ARRAY_NAMES),
    ]
    text = json.dumps(header, separators=(",", ":")).encode()
    body = b"".join(array.tobytes() for array in arrays)
    contents = _PREFIX.pack(MAGIC, VERSION, len(text), len(body)) + text + body
    return contents + hashlib.sha256(contents).digest()


def write(path: str | os.PathLike[str], model: Model, estimator: dict[str, Any]) -> None:
    contents = to_bytes(model, estimator)
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


def read(path: str | os.PathLike[str]) -> tuple[Model, dict[str, Any]]:
    """Return the model, and what the estimator stored with it."""
    with open(path, "rb") as file:
        start = file.read(len(MAGIC))
        return from_bytes(start + (file.read() if start == MAGIC else b""), os.fspath(path))


def from_bytes(contents: bytes, name: str) -> tuple[Model, dict[str, Any]]:
    if not MAGIC.startswith(contents[: len(MAGIC)]):
        raise ModelFileError(f"{name} is not a tallyboost model file, or its start is corrupt")
    if len(contents) < _PREFIX.size:
        raise ModelFileError(f"{name} is truncated: it has only {len(contents)} bytes")
    _, version, n_text, n_body = _PREFIX.unpack_from(contents)
    if not 1 <= version <= VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, and this tallyboost reads up to {VERSION}: "
            "either it needs a newer tallyboost, or it is corrupt"
        )
    end = _PREFIX.size + n_text + n_body
    if len(contents) != end + _CHECKSUM_BYTES:
        raise ModelFileError(
            f"{name} is truncated or corrupt: it has {len(contents):,} bytes of {end + _CHECKSUM_BYTES:,}"
        )
    view = memoryview(contents)
    if hashlib.sha256(view[:end]).digest() != contents[end:]:
        raise ModelFileError(f"{name} is corrupt: its checksum does not match")
    try:
        header = json.loads(contents[_PREFIX.size : end - n_body])
        model = _decode(header, _Arrays(view[end - n_body : end]), version)
        _check_trees(model)
        _check_rounds(model)
        return model, header["estimator"]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ModelFileError(f"{name} is corrupt: {error}") from error


def unpickle(contents: bytes) -> Model:
    """Pickles name this function, so it must keep its name and its module."""
    return from_bytes(contents, "the pickled model")[0]


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


class _Arrays:
    def __init__(self, body: memoryview) -> None:
        self.rest = body

    def take(self, dtype: Any, *shape: int) -> np.ndarray:
        require(all(type(n) is int and n >= 0 for n in shape), "a count is not a whole number")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        require(size <= len(self.rest), "its arrays are shorter than its header says")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return np.frombuffer(taken, dtype).reshape(shape).copy()


def _decode(header: dict[str, Any], arrays: _Arrays, version: int) -> Model:
    columns = tuple(_decode_column(entry, arrays) for entry in header["columns"])
    require(columns, "it has no columns")
    names = None if header["names"] is None else tuple(header["names"])
    if names is not None:
        require(all(isinstance(name, str) for name in names), "a column's name is not text")
        require(len(set(names)) == len(names) == len(columns), "its names do not match its columns")
    encodings = []
    for position in header["encodings"]:
        require(0 <= position < len(columns), "an encoding's column is out of range")
        require(columns[position].has_many_levels, "an encoding's column has too few levels")
        encodings.append(Encoding(position, arrays.take("u1", len(columns[position].levels) + 1)))
    link, n_outputs, n_trees, n_nodes = (header[key] for key in ("link", "n_outputs", "n_trees", "n_nodes"))
    require(link in _LINKS, f"its link {link!r} is unknown")
    width = header["n_leaf_values"] if version > 1 else n_outputs
    require(1 <= width <= n_outputs, "its leaves do not match its outputs")
    # Version 1 stores no tree_outputs, and `Model` fills in trees x outputs: no more than the values.
    require(n_trees <= n_nodes, "it has more trees than nodes")
    model = Model(
        Schema(columns, names, tuple(encodings)),
        link,
        base_score=arrays.take("<f8", n_outputs),
        tree_starts=arrays.take("<i8", n_trees + 1),
        tree_weights=arrays.take("<f4", n_trees),
        nodes=arrays.take(TREE_NODE, n_nodes),
        values=arrays.take("<f4", n_nodes, width),
        gains=arrays.take("<f8", n_nodes),
        covers=arrays.take("<f8", n_nodes),
        tree_outputs=arrays.take("<i4", n_trees, width) if version > 1 else np.empty(0, np.int32),
    )
    require(not arrays.rest, "its arrays are longer than its header says")
    return model


def _decode_column(entry: dict[str, Any], arrays: _Arrays) -> Column:
    column = Column(
        entry["kind"], arrays.take("<f8", entry["n_cuts"]), entry["origin"], tuple(entry["levels"])
    )
    require(column.kind in get_args(Kind), f"the kind of column {column.kind!r} is unknown")
    require(type(column.origin) is int and abs(column.origin) <= 2**64, "a column's origin is out of range")
    require(
        all(isinstance(level, str | int | float) for level in column.levels),
        "a level is not text or a number",
    )
    require(bool(column.levels) == (column.kind == "category"), "a column's levels do not match its kind")
    require(len(column.cuts) <= BINS - 2, "a column has too many cuts")
    require((column.cuts < np.append(column.cuts[1:], np.inf)).all(), "a column's cuts are not in order")
    return column


def _check_trees(model: Model) -> None:
    starts, n_nodes = model.tree_starts, len(model.nodes)
    in_order = starts[0] == 0 and starts[-1] == n_nodes and (starts[1:] > starts[:-1]).all()
    require(in_order, "its trees' offsets are out of range")
    sizes = np.diff(starts)
    position, size = np.arange(n_nodes) - np.repeat(starts[:-1], sizes), np.repeat(sizes, sizes)
    child = model.nodes["child"].astype(np.int64)
    # Children come after their parent, so every walk ends.
    leads_down = np.where(model.is_leaf, child == position, (child > position) & (child + 1 < size))
    require(leads_down.all(), "a node's child is out of range")
    require((model.nodes["feature"] < model.schema.n_features).all(), "a node's feature is out of range")
    for name in ("base_score", "tree_weights", "values", "gains", "covers"):
        require(np.isfinite(getattr(model, name)).all(), f"its {name} are not all finite")


def _check_rounds(model: Model) -> None:
    """Kernels index scores by `tree_outputs`, and look for output 0 in its first column only."""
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
