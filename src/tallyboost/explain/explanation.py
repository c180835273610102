"""SHAP values as the `shap` package's `Explanation`, which also holds the cells that they explain."""

import textwrap
from typing import Any

import numpy as np

from tallyboost.data.binning.convert import Converter
from tallyboost.data.inputs.columns import (
    ALL_ROWS,
    Categories,
    Numbers,
    canonical_level,
    storage,
    with_arrays,
)
from tallyboost.data.inputs.table import Table
from tallyboost.explain.nodes import in_own_units
from tallyboost.model.elements import embedding_lengths, user_columns, user_names
from tallyboost.model.schema import Column, Schema
from tallyboost.utils.arrays import beside, to_host

_MISSING = "missing"
_MAX_WIDTH = 40
_YEAR = 365.2425 * 86400


def import_shap() -> Any:
    try:
        import shap
    except ImportError as error:
        raise ImportError("explain needs the shap package: pip install shap") from error
    return shap


def explanation(values: np.ndarray, table: Table, schema: Schema, output_names: list[str] | None) -> Any:
    """Wrap the `shap_values` of an aligned table. Plots place and colour cells by numbers, and label them."""
    names, lengths = user_names(schema.column_names), embedding_lengths(schema.names)
    data, shown = np.full((table.n_rows, len(names)), np.nan), np.empty((table.n_rows, len(names)), object)
    with beside(table.gpu_array):
        for position, place in enumerate(user_columns(*schema.layout).tolist()):
            if names[place] in lengths:
                shown[:, place] = f"{lengths[names[place]]:,} numbers"
            else:
                read = _levels if schema.columns[position].kind == "category" else _numbers
                data[:, place], shown[:, place] = read(table, position, schema.columns[position])
    parts = {"base_values": values[:, -1], "data": data, "display_data": shown, "feature_names": names}
    return import_shap().Explanation(values[:, :-1], **parts, output_names=output_names)


class _Labelled(float):
    """A number that prints as a date, say. A scatter plot would give each value of text its own tick."""

    label: str

    def __str__(self) -> str:
        return self.label


def _numbers(table: Table, position: int, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """A date is placed by its year, and a duration by its seconds."""
    offsets = to_host(Converter(column).read(table, position, ALL_ROWS)).astype(np.float64)
    if column.kind != "time" and not column.origin:
        return offsets, offsets
    distinct, rows = np.unique(offsets, return_inverse=True)
    places = distinct + column.origin
    places = 1970 + places / _YEAR if column.kind == "time" and not column.is_duration else places
    shown = np.fromiter(map(_Labelled, places), object)
    for cell, offset in zip(shown, distinct.tolist(), strict=True):
        cell.label = str(in_own_units(column, offset)).removesuffix("T00:00:00")
    return places[rows], shown[rows]


def _levels(table: Table, position: int, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Levels are numbered in the column's own order, or else by value. Free text has no place."""
    values = with_arrays(table.column(position), to_host)
    values = values.as_categories() if isinstance(values, Numbers) else values
    if not isinstance(values, Categories):  # all are missing
        values = Categories(np.full(len(storage(values)), -1), [])
    codes, places = np.unique(values.codes, return_inverse=True)
    levels = [_MISSING if code < 0 else canonical_level(values.levels[code]) for code in codes.tolist()]
    labels = np.array(
        [textwrap.shorten(str(own), _MAX_WIDTH) for own in levels]
        if column.vocabulary
        else list(map(str, levels)),
        object,
    )
    if column.vocabulary is not None:
        return np.full(len(places), np.nan), labels[places]
    ranks = {level: rank for rank, level in enumerate(column.levels)} if column.is_ordered else {}
    keys = [
        (code < 0, ranks.get(own, len(ranks)), isinstance(own, str), own)
        for code, own in zip(codes, levels, strict=True)
    ]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))[places], labels[places]
