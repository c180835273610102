"""Writing and reading the dataset file, which `docs/dataset-format.md` describes.

Nothing in a file is trusted: kernels index with bins and codes unchecked, so every one is checked here.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from tallyboost import params
from tallyboost.backends.layout import BIN_BITS
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.binner import BinnedTable
from tallyboost.data.binning.sparse_binner import has_plain_numbers
from tallyboost.data.examples import Examples
from tallyboost.data.files.options import Conventions
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.table import MAX_ROWS
from tallyboost.data.inputs.vectors import read_weight
from tallyboost.data.text.documents import Documents
from tallyboost.model.container import (
    Arrays,
    Format,
    blocks,
    describe_label,
    require,
    restore_label,
)
from tallyboost.model.schema import Column, row_width
from tallyboost.model.schema_storage import decode_schema, describe_schema, schema_arrays
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, row_ranges
from tallyboost.utils.atomic_files import replacing

MAGIC = b"\x89TBINS\r\n"
VERSION = 2
_FIELDS = ("y", "weight", "margin", "qid")
"""The file holds these fields of `MetaInfo`, in this order. Version 1 lacks the last."""
_NUMBERS = "biuf"
_DTYPES = r"[<|][biufSU][1-9]\d*|<[mM]8(\[([1-9]\d*)?[a-zA-Z]+\])?"
_LABELS_AT_ONCE = _ENTRIES_AT_ONCE = 1 << 16


class DatasetFileError(ValueError):
    """A file is not a whole, valid dataset."""


_FORMAT = Format("dataset", MAGIC, VERSION, DatasetFileError, alignment=64)


def write(path: str | os.PathLike[str], examples: Examples) -> None:
    contents = _encode(examples)
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.writelines(contents)


def to_bytes(examples: Examples) -> bytes:
    with io.BytesIO() as file:  # joining the pieces would hold them twice
        file.writelines(_encode(examples))
        return file.getvalue()


def read(path: str | os.PathLike[str]) -> Examples:
    """Return the rows, whose arrays are mapped from the file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot open {path}: it is a folder, a pipe or a device, not a file")
    with open(path, "rb") as file:
        contents = paging.map_file(file.fileno()) if file.peek() else np.empty(0, np.uint8)
    return _decode(contents, os.fspath(path))


def from_bytes(contents: bytes, name: str) -> Examples:
    return _decode(np.frombuffer(contents, np.uint8), name)


def _encode(examples: Examples) -> Iterator[bytes]:
    table, info, labels = examples.binned, examples.info, None
    assert table is not None
    if info.y is not None and info.y.dtype.kind in "OT":
        labels, positions = _number_labels(info.y)
        info |= MetaInfo(y=positions)
    vectors = {name: getattr(info, name) for name in _FIELDS}
    bin_values = [None if c.bin_values is None else c.bin_values.tolist() for c in table.schema.columns]
    header = {
        "n_rows": table.n_rows,
        "max_bin": table.max_bin,
        **describe_schema(table.schema),
        **{
            name: None if v is None else {"dtype": v.dtype.newbyteorder("<").str, "shape": v.shape[1:]}
            for name, v in vectors.items()
        },
        "labels": labels,
        **({"bin_values": bin_values} if any(bin_values) else {}),
        **(examples.conventions or Conventions()).entry(),
    }
    has_news = info.qid is not None or table.is_sparse or table.documents or "embeddings" in header
    is_first_version = not has_news  # the first release can then open it too
    if is_first_version:
        del header["qid"]
    else:
        header["qid_column"] = examples.qid_column
    if table.is_sparse:
        header["n_entries"] = len(table.storage)
    bins = table.bins.on_host.arrays if table.is_sparse else [table.bins]
    codes = [table.codes[column] for column in sorted(table.codes)]
    texts = [array for column in sorted(table.documents) for array in table.documents[column].arrays]
    present = [vector for vector in vectors.values() if vector is not None]
    form = replace(_FORMAT, version=1) if is_first_version else _FORMAT
    return form.encode(header, [*schema_arrays(table.schema), *bins, *codes, *texts, *present])


def _number_labels(y: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct labels as a header holds them, and each row's position among them."""
    known: dict[Any, int] = {}
    positions = np.empty(len(y), np.int32)
    for rows in row_ranges(len(y), _LABELS_AT_ONCE):
        positions[rows] = [known.setdefault(label, len(known)) for label in y[rows].tolist()]
    return list(map(describe_label, known)), positions


def _decode(contents: np.ndarray, name: str) -> Examples:
    with _FORMAT.decoding(contents, name) as (header, arrays, version):
        header = header | {"qid": None, "qid_column": None, "n_entries": None} if version == 1 else header
        require(isinstance(header["qid_column"], str | None), "the name of its queries is not text")
        n_rows = header["n_rows"]
        require(1 <= n_rows <= MAX_ROWS, "its number of rows is out of range")
        params.check(max_bin=header["max_bin"])
        table = _decode_table(header, arrays)
        info = MetaInfo(**{name: _decode_vector(header[name], arrays, n_rows) for name in _FIELDS})
        arrays.finish()
        conventions = Conventions.restore(header)
        info = _checked_info(info, header["labels"])
    paging.release(contents)
    return replace(Examples.of_table(table, info), conventions=conventions, qid_column=header["qid_column"])


def _decode_table(header: dict[str, Any], arrays: Arrays) -> BinnedTable:
    schema = decode_schema(header, arrays)
    require(not schema.encodings, "it has encodings, which belong to a model")
    categories = (c for c in schema.columns if c.kind == "category" and c.vocabulary is None)
    require(all(c.levels for c in categories), "a category has no levels")
    if "bin_values" in header:
        pairs = zip(schema.columns, header["bin_values"], strict=True)
        schema = replace(schema, columns=tuple(starmap(_with_bin_values, pairs)))
    last_bins = np.zeros(row_width(len(schema.columns)), np.uint8)  # padding is 0
    last_bins[: len(schema.columns)] = [len(column.cuts) + 1 for column in schema.columns]
    require(int(last_bins.max()) <= header["max_bin"], "a column has more bins than max_bin")
    if header.get("n_entries") is None:
        bins: Array = arrays.view("u1", header["n_rows"], len(last_bins))
        require(not any((block > last_bins).any() for block in blocks(bins)), "a bin is out of range")
    else:
        require(has_plain_numbers(schema), "its bins are sparse, but its columns are not all plain numbers")
        bins = _decode_sparse_bins(header, arrays, last_bins)
    codes = {}
    for position, column in enumerate(schema.columns):
        require(not column.levels or len(column.cuts) < len(column.levels), "a column has too many cuts")
        require(len(set(column.levels)) == len(column.levels), "a column has a level twice")
        if column.has_many_levels:
            codes[position] = arrays.view("<i4", len(bins))
            require(_is_within(codes[position], len(column.levels)), "a level's code is out of range")
    documents = {p: _decode_documents(arrays, len(bins), len(own)) for p, own in schema.vocabularies.items()}
    return BinnedTable(schema, bins, codes, header["max_bin"], documents=documents)


def _decode_documents(arrays: Arrays, n_rows: int, n_terms: int) -> Documents:
    starts = arrays.view("<i8", n_rows + 1)
    _check_starts(starts, n_terms, "terms than its vocabulary")
    terms = arrays.view("<u2", int(starts[-1]))
    require(not len(terms) or _is_within(terms, n_terms - 1), "a term is out of range")
    return Documents(starts, terms)


def _check_starts(starts: np.ndarray, longest: int, excess: str) -> None:
    require(starts[0] == 0, "its first row does not start at 0")
    for rows in row_ranges(len(starts) - 1, _ENTRIES_AT_ONCE):
        own = starts[rows.start : rows.stop + 1]
        require((own[:-1] <= own[1:]).all(), "its rows' starts are out of order")
        require((np.diff(own) <= longest).all(), f"a row has more {excess}")
        paging.release(own)


def _decode_sparse_bins(header: dict[str, Any], arrays: Arrays, last_bins: np.ndarray) -> SparseBins:
    starts, entries = arrays.view("<i8", header["n_rows"] + 1), arrays.view("<u4", header["n_entries"])
    bins, n_columns = SparseBins(starts, entries, arrays.take("u1", len(last_bins))), len(header["columns"])
    require((bins.defaults <= last_bins).all(), "a default bin is out of range")
    require(starts[0] == 0 and starts[-1] == len(entries), "its rows do not hold all its entries")
    _check_starts(starts, n_columns, "entries than there are columns")
    for rows, tile in bins.tiles(_ENTRIES_AT_ONCE):
        columns, cells = tile.entries >> BIN_BITS, tile.entries.astype(np.uint8)
        require((columns < n_columns).all(), "an entry's column is out of range")
        require((cells <= last_bins[columns]).all(), "a bin is out of range")
        require((cells != bins.defaults[columns]).all(), "an entry holds its column's default bin")
        is_in_order = np.ones(len(columns) + 1, bool)
        is_in_order[1:-1], is_in_order[tile.starts] = columns[:-1] < columns[1:], True
        require(is_in_order.all(), "a row's entries are out of order")
        bins.release(rows)
    return bins


def _with_bin_values(column: Column, listed: list[float] | None) -> Column:
    if listed is None:
        return column
    require(all(type(value) is float for value in listed), "a bin's value is not a number")
    values = np.array(listed)
    is_within = np.array_equal(column.cuts.searchsorted(values), np.arange(len(column.cuts) + 1))
    require(is_within, "a column's values are not in its bins")
    return replace(column, bin_values=values)


def _decode_vector(entry: dict[str, Any] | None, arrays: Arrays, n_rows: int) -> np.ndarray | None:
    if entry is None:
        return None
    require(re.fullmatch(_DTYPES, entry["dtype"]), "an array's type is unknown")
    vector = arrays.view(entry["dtype"], n_rows, *entry["shape"])
    require(vector.size, "an array is empty")
    if vector.dtype.kind in "bU":
        units, most = (np.uint8, 1) if vector.dtype.kind == "b" else (np.uint32, sys.maxunicode)
        require(_is_within(vector.view(units), most), "a value is not of its array's type")
    return vector


def _checked_info(info: MetaInfo, labels: list[Any] | None) -> MetaInfo:
    """Check what `MetaInfo.read` would, but a block at a time, so that the file stays out of memory."""
    y = None if info.y is None else _checked_target(info.y, labels)
    if (weight := info.weight) is not None:
        require(weight.ndim == 1 and weight.dtype.kind in _NUMBERS, "its weights are not a list of numbers")
        require(read_weight(_extremes(weight), 2, "the range of its weights").any(), "its weights are all 0")
    if (margin := info.margin) is not None:
        require(margin.ndim == 2 and margin.dtype.kind in _NUMBERS, "its margins are not a table of numbers")
        require(np.isfinite(_extremes(margin)).all(), "its margins are not all finite")
    if (qid := info.qid) is not None:
        require(qid.ndim == 1 and qid.dtype == "<u8", "its queries are not a list of hashes")
    return replace(info, y=y)


def _checked_target(y: np.ndarray, labels: list[Any] | None) -> np.ndarray:
    kind = y.dtype.kind
    is_table = y.ndim == 2 and y.shape[1] > 1 and kind in _NUMBERS and labels is None
    require(y.ndim == 1 or is_table, "its targets' shape is wrong")
    if labels is not None:
        require(isinstance(labels, list), "its labels are not a list")
        require(kind == "i" and _is_within(y, len(labels) - 1), "a label's code is out of range")
        return np.array(list(map(restore_label, labels)), object)[y]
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
