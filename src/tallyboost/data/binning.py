"""Turning a table into one byte for each cell."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallyboost.arrays import Array, namespace
from tallyboost.backends import backend_of
from tallyboost.backends.protocol import Backend
from tallyboost.data import cuts
from tallyboost.data.describe import categorical_positions, describe_columns
from tallyboost.data.reader import Reader
from tallyboost.data.table import Table
from tallyboost.model.schema import BINS, Column, Encoding, Schema, row_width
from tallyboost.params import MOST_BINS
from tallyboost.weights import Weights


@dataclass(frozen=True)
class BinnedTable:
    schema: Schema
    """Without encodings, which each fit learns from its own targets."""
    bins: Array
    """uint8, `(rows, row_width(columns))`."""
    codes: dict[int, Array]
    """For each column with many levels, int32: 0 for missing, else 1 + the level's position."""

    @property
    def n_rows(self) -> int:
        return len(self.bins)

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.schema.layout

    def features(self, backend: Backend, encoded: Sequence[Array]) -> Array:
        """Return the bins on `backend`, followed by one feature for each of `encoded`."""
        bins = backend.asarray(self.bins)
        if not encoded:
            return bins
        n_columns = len(self.schema.columns)
        features = backend.zeros((len(bins), row_width(n_columns + len(encoded))), np.uint8)
        features[:, :n_columns] = bins[:, :n_columns]
        for feature, values in enumerate(encoded, n_columns):
            features[:, feature] = backend.asarray(values)
        return features

    def features_for(self, schema: Schema, backend: Backend) -> Array:
        """Return the features that a model with `schema` splits on."""
        return self.features(backend, self.encode(schema.encodings, backend))

    def encode(self, encodings: Sequence[Encoding], backend: Backend) -> list[Array]:
        return [backend.asarray(e.level_bins)[backend.asarray(self.codes[e.column])] for e in encodings]


def learn_bins(
    table: Table, weights: Weights, max_bin: int, categorical_features: Sequence[Any] | None, backend: Backend
) -> BinnedTable:
    max_bin = min(int(max_bin), MOST_BINS)
    categorical = categorical_positions(*table.layout, categorical_features)
    sample = cuts.sample_rows(table.n_rows, weights, backend.threads)
    with backend_of(table.gpu_array, backend.threads.size) as home:
        columns, loaded = describe_columns(table, categorical, weights, sample, max_bin)
        reader = Reader(table, columns, loaded)
        ordered = [position for position, column in enumerate(columns) if column.kind != "category"]
        for position, found in cuts.find_cuts(reader, ordered, sample, weights, max_bin, home).items():
            columns[position] = Column("empty") if found is None else replace(columns[position], cuts=found)
    columns = [Column("empty") if c.kind == "category" and not c.levels else c for c in columns]
    with _binning_backend(table, backend) as binner:
        return _bin(reader, Schema(tuple(columns), table.names), binner)


def apply_bins(table: Table, schema: Schema, backend: Backend) -> BinnedTable:
    """Bin a table whose columns are aligned with `schema`."""
    with _binning_backend(table, backend) as binner:
        return _bin(Reader(table, schema.columns), replace(schema, encodings=()), binner)


@contextmanager
def _binning_backend(table: Table, backend: Backend) -> Iterator[Backend]:
    """A table on a GPU is binned there, wherever the bins go next: they are smaller than its floats."""
    if table.gpu_array is None:
        yield backend
    else:
        with backend_of(table.gpu_array, backend.threads.size) as home:
            yield home


def _bin(reader: Reader, schema: Schema, backend: Backend) -> BinnedTable:
    bins = backend.zeros((reader.n_rows, row_width(reader.n_columns)), np.uint8)
    codes = {}
    for position, column in enumerate(schema.columns):
        if column.has_many_levels:
            values = reader.vectors[position]
            codes[position] = namespace(values).where(values == values, values + 1, 0).astype(np.int32)
    backend.ingest().bin_table(
        reader, _cut_table(schema.columns, reader.dtype), bins
    )  # last, as it waits for the GPU
    return BinnedTable(schema, bins, codes)


def _cut_table(columns: Sequence[Column], dtype: np.dtype) -> np.ndarray:
    exact = np.full((len(columns), BINS), np.inf)
    for row, column in zip(exact, columns, strict=True):
        row[: len(column.cuts)] = column.cuts
    # Rounded down, a cut is below exactly the same float32 values as before.
    with np.errstate(over="ignore", under="ignore"):
        rounded = exact.astype(dtype)
        return np.where(rounded > exact, np.nextafter(rounded, dtype.type(-np.inf)), rounded)
