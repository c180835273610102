"""The dataset file. `docs/dataset-format.md` describes it.

Nothing in a file is trusted: kernels index with bins and codes unchecked, so every one is checked here.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tallyboost import paging, params
from tallyboost.arrays import row_ranges
from tallyboost.collective import Shard
from tallyboost.data.binning import BinnedTable
from tallyboost.data.examples import Examples
from tallyboost.data.table import MOST_ROWS
from tallyboost.data.vectors import read_weight
from tallyboost.files import replacing
from tallyboost.model.container import (
    Arrays,
    Format,
    blocks,
    decode_schema,
    describe_schema,
    require,
    schema_arrays,
)
from tallyboost.model.schema import Level, row_width

MAGIC = b"\x89TBINS\r\n"
VERSION = 1
_TARGET_DTYPES = r"[<|][biufSU][1-9]\d*|<[mM]8(\[([1-9]\d*)?[a-zA-Z]+\])?"
_LABELS_AT_ONCE = 1 << 16


class DatasetFileError(ValueError):
    """A file is not a whole, valid dataset."""


_FORMAT = Format("dataset", MAGIC, VERSION, DatasetFileError, alignment=64)


def write(path: str | os.PathLike[str], examples: Examples, max_bin: int) -> None:
    contents = _encode(examples, max_bin)
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.writelines(contents)


def to_bytes(examples: Examples, max_bin: int) -> bytes:
    with io.BytesIO() as file:  # joining the pieces would hold them twice
        file.writelines(_encode(examples, max_bin))
        return file.getvalue()


def read(path: str | os.PathLike[str]) -> tuple[Examples, int]:
    """Return the rows, whose arrays are mapped from the file, and their `max_bin`."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot open {path}: it is a folder, a pipe or a device, not a file")
    with open(path, "rb") as file:
        contents = paging.map_file(file.fileno()) if file.peek() else np.empty(0, np.uint8)
    return _decode(contents, os.fspath(path))


def from_bytes(contents: bytes, name: str) -> tuple[Examples, int]:
    return _decode(np.frombuffer(contents, np.uint8), name)


def _encode(examples: Examples, max_bin: int) -> Iterator[bytes]:
    table, y, weight, margin = examples.binned, examples.y, examples.weight, examples.margin
    assert table is not None
    target = None
    if y is not None:
        labels, y = _number_labels(y) if y.dtype.kind in "OT" else (None, y)
        target = {"dtype": y.dtype.newbyteorder("<").str, "shape": y.shape[1:], "labels": labels}
    header = {
        "n_rows": table.n_rows,
        "max_bin": max_bin,
        **describe_schema(table.schema),
        "y": target,
        "has_weights": weight is not None,
        "n_margins": 0 if margin is None else margin.shape[1],
    }
    codes = [table.codes[column] for column in sorted(table.codes)]
    vectors = [vector for vector in (y, weight, margin) if vector is not None]
    return _FORMAT.encode(header, [*schema_arrays(table.schema), table.bins, *codes, *vectors])


def _number_labels(y: np.ndarray) -> tuple[list[Level], np.ndarray]:
    """Return the distinct labels, and each row's position among them."""
    known: dict[Any, int] = {}
    positions = np.empty(len(y), np.int32)
    for rows in row_ranges(len(y), _LABELS_AT_ONCE):
        positions[rows] = [known.setdefault(label, len(known)) for label in y[rows].tolist()]
    labels = [label.item() if isinstance(label, np.generic) else label for label in known]
    for label in labels:
        if not isinstance(label, Level):
            raise TypeError(f"cannot save the label {label!r}: a file holds text, numbers and booleans only")
    return labels, positions


def _decode(contents: np.ndarray, name: str) -> tuple[Examples, int]:
    with _FORMAT.decoding(contents, name) as (header, arrays, _):
        n_rows, max_bin, n_margins = header["n_rows"], header["max_bin"], header["n_margins"]
        require(1 <= n_rows <= MOST_ROWS, "its number of rows is out of range")
        params.check(max_bin=max_bin)
        table = _decode_table(header, arrays)
        y = None if header["y"] is None else _decode_target(header["y"], arrays, n_rows)
        weight = arrays.view("<f8", n_rows) if header["has_weights"] else None
        margin = arrays.view("<f8", n_rows, n_margins) if n_margins else None
        arrays.finish()
        if weight is not None:
            read_weight(_extremes(weight), 2, "the range of its weights")
        require(margin is None or np.isfinite(_extremes(margin)).all(), "its margins are not all finite")
    paging.release(contents)
    return Examples(table, y, weight, margin, Shard.whole(n_rows)), max_bin


def _decode_table(header: dict[str, Any], arrays: Arrays) -> BinnedTable:
    schema = decode_schema(header, arrays)
    require(not schema.encodings, "it has encodings, which belong to a model")
    last_bins = np.zeros(row_width(len(schema.columns)), np.uint8)  # padding is 0
    last_bins[: len(schema.columns)] = [len(column.cuts) + 1 for column in schema.columns]
    require(int(last_bins.max()) <= header["max_bin"], "a column has more bins than max_bin")
    bins = arrays.view("u1", header["n_rows"], len(last_bins))
    require(not any((block > last_bins).any() for block in blocks(bins)), "a bin is out of range")
    codes = {}
    for position, column in enumerate(schema.columns):
        require(not column.levels or len(column.cuts) < len(column.levels), "a column has too many cuts")
        require(len(set(column.levels)) == len(column.levels), "a column has a level twice")
        if column.has_many_levels:
            codes[position] = arrays.view("<i4", len(bins))
            require(_is_within(codes[position], len(column.levels)), "a level's code is out of range")
    return BinnedTable(schema, bins, codes)


def _decode_target(entry: dict[str, Any], arrays: Arrays, n_rows: int) -> np.ndarray:
    require(re.fullmatch(_TARGET_DTYPES, entry["dtype"]), "its targets' type is unknown")
    y = arrays.view(entry["dtype"], n_rows, *entry["shape"])
    kind, labels = y.dtype.kind, entry["labels"]
    is_table = y.ndim == 2 and y.shape[1] > 1 and kind in "biuf" and labels is None
    require(y.ndim == 1 or is_table, "its targets' shape is wrong")
    if labels is not None:
        require(all(isinstance(label, Level) for label in labels), "a label is not text or a number")
        require(kind == "i" and _is_within(y, len(labels) - 1), "a label's code is out of range")
        return np.array(labels, object)[y]
    if kind in "bU":
        units, most = (np.uint8, 1) if kind == "b" else (np.uint32, sys.maxunicode)
        require(_is_within(y.view(units), most), "a target is not a value of its type")
    if kind in "fmM" and not is_table:  # in a table, NaN stands for a target that is not known
        require(np.isfinite(_extremes(y)).all(), "its targets are not all finite")
    return y


def _extremes(array: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value, which are NaN if any is."""
    found = np.array([(block.min(), block.max()) for block in blocks(array)])
    return np.array([found.min(), found.max()])


def _is_within(integers: np.ndarray, most: int) -> bool:
    low, high = _extremes(integers).tolist()
    return low >= 0 and high <= most
