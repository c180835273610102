"""Reading the columns of data frames.

pandas and cuDF go through their own interfaces, which hand over category codes without building
strings. Polars, PyArrow and the rest go through Narwhals.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np

from tallyboost.data.inputs.columns import (
    ALL_ROWS,
    TICKS_PER_SECOND,
    Categories,
    Numbers,
    Objects,
    Order,
    Source,
    SparseColumn,
    Text,
    Times,
    Values,
    compact,
    from_array,
    from_objects,
    is_missing,
    open_array,
    typed,
    with_arrays,
)
from tallyboost.utils.arrays import on_default_stream, wait_for

_BEYOND_NUMPY = (nw.Int128, nw.UInt128)
_MAX_LISTED_LEVELS = 1 << 14  # beyond which an id's become Python objects a chunk at a time
_FEW_ROWS = 512  # which Python numbers sooner than a library plans its queries


def library_of(data: object) -> str:
    """Return "pandas" or "cudf" for those libraries' objects and their subclasses, else ""."""
    packages = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((package for package in packages if package in ("pandas", "cudf")), "")


def open_frame(data: Any) -> tuple[list[Any], int, Callable[[int], Source]] | None:
    """Return a frame's column labels, its length and an opener of columns; None for any other object."""
    if isinstance(data, np.ndarray):  # Narwhals takes long to rule out every library
        return None
    if library := library_of(data):
        if getattr(data, "ndim", 0) != 2:
            return None
        opener = _open_pandas if library == "pandas" else _open_cudf
        return data.columns.tolist(), len(data), lambda position: opener(data, position)
    if is_polars(data):  # wrapping the whole frame takes longer than predicting a row
        wrap = partial(nw.from_native, series_only=True)
        return data.columns, len(data), lambda position: _open_narwhals(wrap(data.to_series(position)))
    if isinstance(data, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        data = sys.modules["pyarrow"].table(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"got a lazy {type(data).__name__}: collect it into a data frame first")
    if not isinstance(frame, nw.DataFrame):
        return None
    names = frame.columns
    return names, len(frame), lambda position: _open_narwhals(frame.get_column(names[position]))


def cells_of(frame: Any) -> np.ndarray | None:
    """Return `(rows, columns)` Python objects, or None unless the frame's library makes them in one call."""
    if library_of(frame) == "pandas":
        try:
            return frame.to_numpy(object)
        except (ValueError, OverflowError, NotImplementedError):  # a value that Python has no object for
            return None
    if not is_polars(frame):
        return None
    polars, kinds = sys.modules["polars"], [dtype.__class__ for dtype in frame.dtypes]
    text_or_other = (polars.String, polars.Categorical, polars.Enum, polars.Boolean, polars.Null)
    # Polars panics on a date that Python has no object for, so the cells of other types only stand in.
    others = {kind for kind in set(kinds) if not (kind.is_numeric() or kind in text_or_other)}
    if not others:
        return np.array(frame.rows(), object)
    columns = zip(frame.get_columns(), kinds, strict=True)
    cells = [[...] * len(frame) if kind in others else own.to_list() for own, kind in columns]
    return np.array(cells, object).T


def is_polars(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("polars"), "DataFrame", ()))


def _open_pandas(frame: Any, position: int) -> Source:
    series = frame.iloc[:, position]
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return open_array(series.to_numpy())
    if dtype.name == "category" and dtype.categories.dtype.kind not in "mM":
        order = Order(lambda: [dtype.categories.tolist()]) if dtype.ordered else None
        if len(dtype.categories) > min(len(series), max(len(series) // 4, _MAX_LISTED_LEVELS)):
            return lambda rows: replace(_present_categories(series.array[rows]), order=order)
        return Categories(series.array.codes, dtype.categories.tolist(), order)
    if hasattr(dtype, "pyarrow_dtype"):
        return _open_narwhals(_arrow_of(series))
    if _is_sparse_with_zeros(dtype):
        stored = series.array
        return SparseColumn(stored.sp_index.to_int_index().indices, stored.sp_values, len(stored))
    if dtype.name in ("str", "string"):
        text = series.array  # a series would also cut its index, and make another of the levels
        return lambda rows: Text(*_factorized(text if rows == ALL_ROWS else text[rows]))
    return lambda rows: _from_pandas(series if rows == ALL_ROWS else series.iloc[rows])


def _is_sparse_with_zeros(dtype: Any) -> bool:
    """Tell whether a pandas type leaves out numbers that are 0 or False, rather than NaN or anything else."""
    fill = getattr(dtype, "fill_value", None)
    return dtype.kind in "biuf" and not is_missing(fill) and bool(fill == 0)


def _from_pandas(series: Any) -> Values:
    dtype = series.dtype
    if dtype.name == "category":
        return _from_pandas(series.astype(dtype.categories.dtype))
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_narwhals(_arrow_of(series))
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
    return (Text if dtype.type is str else Objects)(*_factorized(series))


def _arrow_of(series: Any) -> nw.Series[Any]:
    return nw.from_native(series.array.__arrow_array__(), series_only=True)


def _factorized(values: Any) -> tuple[np.ndarray, list[Any]]:
    codes, levels = values.factorize()
    return compact(codes, len(levels)), levels.tolist()


def _present_categories(values: Any) -> Categories:
    present, codes = np.unique(values.codes, return_inverse=True)
    has_missing = int((present[:1] < 0).any())
    return Categories(codes - has_missing, values.categories.take(present[has_missing:]).tolist())


def _open_cudf(frame: Any, position: int) -> Source:
    with on_default_stream():
        series = frame.iloc[:, position]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf" and not series.null_count:
            return Numbers(series.values)
    return lambda rows: _read_cudf(frame, rows, position)


def _read_cudf(frame: Any, rows: slice, position: int) -> Values:
    with on_default_stream() as is_unordered:
        values = _from_cudf(frame.iloc[rows, position])
    if not is_unordered:
        return values
    # cuDF reuses freed memory in its own stream's order, so a non-blocking stream must read a copy.
    copy = with_arrays(values, lambda array: array.copy())
    wait_for(sys.modules["cupy"].cuda.get_current_stream())
    return copy


def _from_cudf(series: Any) -> Values:
    dtype, is_category = series.dtype, str(series.dtype) == "category"
    if str(dtype).startswith("decimal"):
        return _from_cudf(series.astype("float64"))
    if is_category and dtype.categories.dtype.kind in "mM":
        return _from_cudf(series.astype(dtype.categories.dtype))
    if is_category or dtype.kind not in "biufmM":
        codes, levels = series.factorize()
        is_ordered = is_category and dtype.ordered
        order = Order(lambda: [dtype.categories.to_arrow().to_pylist()]) if is_ordered else None
        return (Categories if is_category else Text)(codes, levels.to_arrow().to_pylist(), order)
    if dtype.kind in "mM":
        unit = getattr(dtype, "unit", None) or np.datetime_data(dtype)[0]
        return Times(_cudf_numbers(series.astype("int64")), TICKS_PER_SECOND[unit], dtype.kind == "m")
    return _cudf_numbers(series)


def _cudf_numbers(series: Any) -> Numbers:
    if not series.null_count:
        return Numbers(series.values)
    return Numbers(series.fillna(False if series.dtype.kind == "b" else 0).values, series.isna().values)


def from_arrow(array: Any) -> Values:
    """Read a PyArrow array as that column of a table would be read."""
    pa = sys.modules["pyarrow"]
    if pa.types.is_floating(array.type) or (pa.types.is_integer(array.type) and not array.null_count):
        return Numbers(array.to_numpy(zero_copy_only=False))  # Narwhals would take longer than a short column
    source = _open_narwhals(nw.from_native(pa.chunked_array([array]), series_only=True))
    return source(ALL_ROWS) if callable(source) else source


def _open_narwhals(series: Any) -> Source:
    dtype, native = series.dtype, series.to_native()
    is_plain = (dtype.is_float() or dtype.is_integer()) and dtype not in _BEYOND_NUMPY
    n_chunks = native.n_chunks() if hasattr(native, "n_chunks") else getattr(native, "num_chunks", None)
    if is_plain and n_chunks == 1 and not series.null_count():
        return Numbers(series.to_numpy())  # a view
    order = _order_of(series)

    def read(rows: slice) -> Values:
        values = _from_narwhals(series if rows == ALL_ROWS else series[rows])
        return replace(values, order=order) if order and isinstance(values, Categories) else values

    return read


def _order_of(series: Any) -> Order | None:
    """Return the declared order. Polars' Enum has one, but is also the type for any fixed set of names."""
    dtype, native = series.dtype, series.to_native()
    if dtype == nw.Enum:
        return Order(lambda: [dtype.categories], is_meant=False)
    if dtype == nw.Categorical and hasattr(native, "chunks") and native.type.ordered:
        return Order(lambda: (chunk.dictionary.drop_null().to_pylist() for chunk in native.chunks))
    return None


def _from_narwhals(series: Any) -> Values:
    dtype, native = series.dtype, series.to_native()
    if dtype in (nw.List, nw.Array) and series.null_count() == len(series):
        return Numbers(np.full(len(series), np.nan, np.float32))
    if dtype.is_nested():
        raise TypeError(
            f"its type is {dtype}, but a cell must hold a number, a date, text or a list of some numbers"
        )
    own_type = native.type if hasattr(native, "chunks") else native.dtype  # Narwhals hides scales and units
    if dtype == nw.Decimal or dtype in _BEYOND_NUMPY:
        if getattr(own_type, "scale", 0):  # by way of text, as Arrow's own cast rounds wrongly
            return _from_narwhals(series.cast(nw.String).cast(nw.Float64))
        if max(abs(series.min() or 0), abs(series.max() or 0)) >= 2**63:
            return from_objects(series.to_list())
        return _from_narwhals(series.cast(nw.Int64))
    if dtype == nw.Time:
        unit = getattr(own_type, "unit", "ns")
        ticks = series.cast(nw.Int32 if unit in ("s", "ms") else nw.Int64).cast(nw.Int64)
        return Times(cast(Numbers, _from_narwhals(ticks)), TICKS_PER_SECOND[unit], is_duration=True)
    if dtype.is_numeric() or dtype == nw.Boolean:
        if dtype.is_float() or not series.null_count():
            return Numbers(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Numbers(filled.to_numpy(), series.is_null().to_numpy())
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return from_array(series.to_numpy())
    if dtype == nw.Categorical and hasattr(native, "chunks"):  # an Arrow dictionary may hold any type
        plain = nw.from_native(native.cast(native.type.value_type), series_only=True)
        decoded = typed(_from_narwhals(plain))
        if isinstance(decoded, Categories):
            return Categories(decoded.codes, decoded.levels)
        return decoded.as_categories() if isinstance(decoded, Numbers) else decoded
    if dtype in (nw.String, nw.Categorical, nw.Enum) and series.null_count() < len(series):
        return (Text if dtype == nw.String else Categories)(*factorized_text(series))
    return from_objects(series.to_list())


def factorized_text(series: nw.Series[Any]) -> tuple[np.ndarray, list[str]]:
    """Return the codes, with -1 for a null, and the levels. Narwhals would take five passes for them."""
    library, is_long = series.implementation, len(series) > _FEW_ROWS
    series = series.cast(nw.String) if is_long and series.dtype != nw.String else series
    if is_long and library.is_pyarrow():
        encoded = series.to_native().dictionary_encode().combine_chunks()
        codes, levels = encoded.indices.fill_null(-1), encoded.dictionary.to_numpy(zero_copy_only=False)
        return compact(codes.to_numpy(), len(levels)), levels.tolist()
    if is_long and library.is_polars():
        polars, text = sys.modules["polars"], series.to_native()
        levels = text.unique().drop_nulls()
        codes = text.cast(polars.Enum(levels)).to_physical()
        codes = codes.cast(polars.Int32).fill_null(-1) if codes.null_count() else codes
        return compact(codes.to_numpy(), len(levels)), levels.to_list()
    listed = from_objects(series.to_list())
    return listed.codes, list(listed.levels)
