"""Reading the columns of data frames.

pandas and cuDF go through their own interfaces, which hand over category codes without building
strings. Polars, PyArrow and the rest go through Narwhals.
"""

import sys
from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from tallyboost.data.columns import (
    TICKS_PER_SECOND,
    Categories,
    Numbers,
    Times,
    Values,
    from_array,
    from_objects,
    narrowed,
)


def library_of(data: object) -> str:
    """Return "pandas" or "cudf" for those libraries' objects and their subclasses, else ""."""
    packages = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((package for package in packages if package in ("pandas", "cudf")), "")


def open_frame(data: Any) -> tuple[list[Any], int, Callable[[int], Values]] | None:
    """Return a frame's column labels, its length and a reader of columns; None for any other object."""
    if library := library_of(data):
        if getattr(data, "ndim", 0) != 2:
            return None
        read = _from_pandas if library == "pandas" else _from_cudf
        return list(data.columns), len(data), lambda position: read(data.iloc[:, position])
    if isinstance(data, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        data = sys.modules["pyarrow"].table(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"got a lazy {type(data).__name__}: collect it into a data frame first")
    if not isinstance(frame, nw.DataFrame):
        return None
    names = frame.columns
    return names, len(frame), lambda position: _from_narwhals(frame.get_column(names[position]))


def _from_pandas(series: Any) -> Values:
    dtype = series.dtype
    if dtype.name == "category":
        column = Categories(series.cat.codes.to_numpy(), dtype.categories.tolist())
        return narrowed(column) if dtype.categories.dtype.kind in "mM" else column
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_narwhals(nw.from_native(series.array.__arrow_array__(), series_only=True))
    if dtype.name.startswith("Sparse"):
        return _from_pandas(series.sparse.to_dense())
    if dtype.name.startswith("period"):
        return _from_pandas(series.dt.to_timestamp())
    if getattr(dtype, "tz", None) is not None:
        return _from_pandas(series.dt.tz_convert(None))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(series.to_numpy())
    if dtype.kind in "biuf":
        return Numbers(series.to_numpy(dtype.numpy_dtype, na_value=0), series.isna().to_numpy())
    codes, levels = series.factorize()
    return narrowed(Categories(codes, levels.tolist()))


def _from_cudf(series: Any) -> Values:
    dtype, is_category = series.dtype, str(series.dtype) == "category"
    if str(dtype).startswith("decimal"):
        return _from_cudf(series.astype("float64"))
    if is_category and dtype.categories.dtype.kind in "mM":
        return _from_cudf(series.astype(dtype.categories.dtype))
    if is_category or dtype.kind not in "biufmM":
        codes, levels = series.factorize()
        return Categories(codes, levels.to_arrow().to_pylist())
    if dtype.kind in "mM":
        unit = getattr(dtype, "unit", None) or np.datetime_data(dtype)[0]
        return Times(_cudf_numbers(series.astype("int64")), TICKS_PER_SECOND[unit])
    return _cudf_numbers(series)


def _cudf_numbers(series: Any) -> Numbers:
    if not series.null_count:
        return Numbers(series.values)
    return Numbers(series.fillna(False if series.dtype.kind == "b" else 0).values, series.isna().values)


def _from_narwhals(series: Any) -> Values:
    dtype, native = series.dtype, series.to_native()
    if dtype.is_nested():
        raise TypeError(f"its type is {dtype}, but a cell must hold one number, date or text")
    if dtype == nw.Decimal:
        return _from_narwhals(series.cast(nw.Float64))
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such types
        return from_objects(series.to_list())
    if dtype.is_numeric() or dtype == nw.Boolean:
        if not series.null_count():
            return Numbers(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Numbers(filled.to_numpy(), series.is_null().to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return from_array(series.to_numpy())
    if dtype == nw.Categorical and hasattr(native, "chunks"):  # an Arrow dictionary may hold any type
        decoded = _from_narwhals(nw.from_native(native.cast(native.type.value_type), series_only=True))
        return decoded.as_categories() if isinstance(decoded, Numbers) else decoded
    if dtype in (nw.String, nw.Categorical, nw.Enum) and series.null_count() < len(series):
        text = series.cast(nw.String)
        levels = text.drop_nulls().unique().to_list()
        codes = text.fill_null(levels[0]).replace_strict(levels, range(len(levels)), return_dtype=nw.Int32)
        return Categories(np.where(text.is_null().to_numpy(), -1, codes.to_numpy()), levels)
    return from_objects(series.to_list())
