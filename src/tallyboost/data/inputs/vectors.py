"""Reading and checking targets, weights, base margins and groups, from any container.

Arrays of numbers keep their type and are not copied. They may be one batch of a set, so they may be empty.
"""

import hashlib
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from tallyboost.backends import adopt_gpu_array
from tallyboost.data.inputs.columns import (
    EXACT_INTEGERS,
    Categories,
    Numbers,
    Times,
    Values,
    canonical_level,
    from_array,
    is_missing,
    is_missing_in,
    narrowed,
    typed,
    with_arrays,
)
from tallyboost.data.inputs.frames import factorized_text, library_of
from tallyboost.data.inputs.table import host_array
from tallyboost.exact import hashing
from tallyboost.utils import limits
from tallyboost.utils.arrays import Array, beside, on_default_stream, row_ranges, to_host
from tallyboost.utils.lazy import is_lazy

_LARGEST_WEIGHT = 1e30
_TILE_ROWS = 1 << 15
_NUMBER_KEY, _INSTANT_KEY, _DURATION_KEY = np.array([[1], [2], [3]], np.uint64)

Factorize: TypeAlias = Callable[[slice], tuple[np.ndarray, Any]]
"""Given some rows of text, it returns their codes, with -1 for a missing value, and the levels."""


def read_target(y: Any, n_rows: int, name: str, warn: bool = True) -> np.ndarray:
    """Return `y` as a 1-D array of numbers or labels, none missing or infinite, or as a table of numbers.

    Events and times become the bounds of each time.
    """
    if getattr(getattr(y, "dtype", None), "names", None):
        y = _bounds_of_events(y, name)
    array = _shared_text(y)
    if array is None:
        if sparse.issparse(y) and y.ndim == 2:  # before it is made dense
            limits.check(y.shape[1], limits.MAX_OUTPUTS, name, "columns")
        array = _on_host(_dense(y) if sparse.issparse(y) else y, name)
    if array.ndim == 2 and array.shape[1] > 1:
        _check_shape(array[:, 0], n_rows, name)
        limits.check(array.shape[1], limits.MAX_OUTPUTS, name, "columns")
        return array if array.dtype.kind in "biuf" else _table_of_numbers(array, name)
    if array.ndim == 2 and array.shape[1] == 1:
        if warn:
            message = "A column-vector y was passed when a 1d array was expected. Its one column is used."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        array = array[:, 0]
    _check_shape(array, n_rows, name)
    if array.dtype.kind == "O":
        array = _from_objects(array, name)
    if array.dtype.kind == "f":
        _check_finite(array, name)
    if array.dtype.kind in "mM":
        _refuse(np.isnat(array), name, "NaT")
    return array


def _bounds_of_events(y: np.ndarray, name: str) -> np.ndarray:
    """Read scikit-survival's structured array, whose event is its field of booleans, or else the first."""
    columns = sorted((y[field] for field in y.dtype.names or ()), key=lambda column: column.dtype.kind != "b")
    if len(columns) != 2 or y.ndim != 1 or any(column.dtype.kind not in "biuf" for column in columns):
        raise ValueError(
            f"{name} has the fields {y.dtype}, but needs two: whether the event came, and the time"
        )
    event, time = columns[0], columns[1].astype(np.float64)
    _refuse((event != 0) & (event != 1), f"{name}'s first field", "something other than True or False")
    return np.column_stack([time, np.where(event, time, np.inf)])


def is_copy(vector: Array, given: Any) -> bool:
    """Say whether reading `given` as `vector` took memory. If not, its first row reads as a view too."""
    if isinstance(given, str | tuple):
        return True
    if isinstance(given, np.ndarray):
        return not np.may_share_memory(vector, given)
    if library_of(given) == "pandas":
        return not np.may_share_memory(vector, np.asarray(getattr(given, "iloc", given)[:1]))
    if library_of(given) or nw.from_native(given, allow_series=True, pass_through=True) is given:
        return sparse.issparse(given)
    return not np.may_share_memory(vector, np.asarray(given[:1]))


def _shared_text(y: Any) -> np.ndarray | None:
    """Return text as references to few strings, where NumPy would make one for each row. Else return None."""
    if (factorize := _text_factorizer(y)) is None:
        return None
    labels = np.empty(len(y), object)
    for rows in row_ranges(len(labels), _TILE_ROWS):
        codes, levels = factorize(rows)
        labels[rows] = np.array([*levels, None], object)[codes]
    return labels[:, None] if len(getattr(y, "shape", ())) == 2 else labels


def _text_factorizer(y: Any) -> Factorize | None:
    """Return a reader for a series of text, or a frame of one; None if `y` is anything else."""
    if isinstance(y, np.ndarray | list) or library_of(y) == "cudf" or is_lazy(y):
        return None
    if isinstance(y, getattr(sys.modules.get("pyarrow"), "Array", ())):
        y = sys.modules["pyarrow"].chunked_array([y])
    if library_of(y) == "pandas":
        y = y.iloc[:, 0] if getattr(y, "ndim", 0) == 2 and y.shape[1] == 1 else y
        dtype: Any = getattr(y, "dtype", None)
        dtype = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
        is_text = getattr(dtype, "type", None) is str
        return (lambda rows: getattr(y, "array", y)[rows].factorize()) if is_text else None
    y = nw.from_native(y, allow_series=True, pass_through=True)
    y = y.get_column(y.columns[0]) if isinstance(y, nw.DataFrame) and y.shape[1] == 1 else y
    if not isinstance(y, nw.Series) or y.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    if y.dtype == nw.Categorical and not all(isinstance(level, str | None) for level in y.unique().to_list()):
        return None  # an Arrow dictionary may hold any type
    return lambda rows: factorized_text(y[rows])


def is_fixed_width_text(y: Any) -> bool:
    """Say whether NumPy's own form of `y`, which its classes take, is `<U` where we read objects."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(y, polars.Series) and y.dtype == polars.String


def _dense(matrix: Any) -> np.ndarray:
    """Return a sparse `y` as an array, in which labels of 0 and 1 take one byte each."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    return (matrix.astype(np.int8) if np.isin(matrix.data, (0, 1)).all() else matrix).toarray()


def _table_of_numbers(array: np.ndarray, name: str) -> np.ndarray:
    """Return a `y` of several columns as float64, with NaN for missing values of every kind."""
    if array.dtype.kind == "O":
        with suppress(TypeError, ValueError):
            missing = np.frompyfunc(is_missing, 1, 1)(array).astype(bool)
            return np.where(missing, np.nan, array).astype(np.float64)
    raise ValueError(f"{name} has several columns, so it must hold numbers: targets, or labels of 0 and 1")


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    for rows in row_ranges(len(array), _TILE_ROWS):
        try:
            distinct = set(array[rows].tolist())
        except TypeError as error:
            raise ValueError(f"{name} must hold one number or label for each row ({error})") from None
        if any(map(is_missing, distinct)):
            _refuse(np.fromiter(map(is_missing, array), bool), name, "NaN or a missing value")
    if not len(array) or isinstance(array[0], str):
        return array
    narrowed = host_array(array.tolist(), name)
    _check_shape(narrowed, len(array), name)  # tuples would have become a second axis
    return narrowed


def read_weight(weight: Any, n_rows: int, name: str) -> np.ndarray:
    """Return checked weights. All may be zero, as `weights.check_some_positive` judges the whole set."""
    array = _on_host(weight, name)
    _check_shape(array, n_rows, name)
    array = as_numbers(array, name)
    if array.min(initial=0) < 0:
        _refuse(array < 0, name, "a negative weight")
    if float(array.max(initial=0)) > _LARGEST_WEIGHT:
        _refuse(array > np.float64(_LARGEST_WEIGHT), name, f"a weight above {_LARGEST_WEIGHT:g}")
    return array


def read_margin(margin: Any, n_rows: int, name: str, keep_on_gpu: bool = False) -> Array:
    """Return the margin as `(rows, outputs)`."""
    array = adopt_gpu_array(margin) if keep_on_gpu else None
    array = _on_host(margin, name) if array is None else array
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        raise ValueError(f"{name} has shape {array.shape}, but X has {n_rows:,} rows")
    with beside(array):
        return as_numbers(array[:, None] if array.ndim == 1 else array, name)


def check_margin_outputs(margin: Array | None, n_outputs: int, name: str) -> None:
    if margin is not None and margin.shape[1] != n_outputs:
        raise ValueError(
            f"{name} has {margin.shape[1]} columns, but the model has {n_outputs} raw scores for each row"
        )


def as_numbers(array: Array, name: str) -> Array:
    """Return finite booleans, integers or floats, of a type that a GPU takes too."""
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} must hold numbers, not dates or durations")
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8 or not array.dtype.isnative:
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
    if array.dtype.kind == "f":
        _check_finite(array, name)
    return array


def _on_host(data: Any, name: str) -> np.ndarray:
    if sparse.issparse(data):
        raise TypeError(f"{name} is sparse, but must be a dense array")
    if library_of(data) == "cudf":
        with on_default_stream():
            data = data.to_pandas()
    if library_of(data) and hasattr(data, "columns") and data.shape[1] > 1 and _would_be_objects(data.dtypes):
        return data.to_numpy(np.float64, na_value=np.nan)
    gpu_array = adopt_gpu_array(data)
    array = host_array(data, name) if gpu_array is None else to_host(gpu_array)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in {name}")
    return array


def _would_be_objects(dtypes: Any) -> bool:
    """Say whether a frame has only numbers, which NumPy would still read as an object for each cell."""
    kinds = {dtype.kind for dtype in dtypes}
    is_mixed = not all(isinstance(dtype, np.dtype) for dtype in dtypes) or ("b" in kinds and len(kinds) > 1)
    return is_mixed and kinds <= set("biuf")


def _check_shape(array: np.ndarray, n_rows: int, name: str) -> None:
    if array.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array, with one value for each row, but has shape {array.shape}"
        )
    if len(array) != n_rows:
        raise ValueError(
            f"inconsistent numbers of samples: {name} has length {len(array):,}, but X has {n_rows:,} rows"
        )


def _check_finite(array: Array, name: str) -> None:
    if array.size and not -np.inf < float(array.min()) <= float(array.max()) < np.inf:
        _refuse(np.isnan(to_host(array)), name, "NaN")
        _refuse(np.isinf(to_host(array)), name, "an infinite value (infinity)")


def _refuse(faulty: np.ndarray, name: str, fault: str) -> None:
    if faulty.any():
        rows = np.nonzero(faulty)[0]
        raise ValueError(f"{name} contains {fault}, first in row {rows[0]} ({len(rows):,} in all)")


def read_groups(groups: Any, n_rows: int, name: str) -> np.ndarray:
    """Return a uint64 hash of each row's group, on which workers agree without talking.

    Equal values have equal hashes in any container. Two groups that share a hash would only stay together.
    """
    if isinstance(groups, Values):  # a column of the table
        values = _complete(groups, name)
        return _hashes(values) if n_rows else np.empty(0, np.uint64)
    hashes, tiles = np.empty(n_rows, np.uint64), row_ranges(n_rows, _TILE_ROWS)
    if (factorize := _text_factorizer(groups)) and len(groups) == n_rows:  # no string is made for each row
        for rows in tiles:
            if (text := Categories(*factorize(rows))).codes.min() < 0:
                break  # the error comes below
            hashes[rows] = _hashes(text)
        else:
            return hashes
    labels = group_labels(groups, n_rows, name)
    for rows in tiles:
        hashes[rows] = _hashes(from_array(labels[rows]))
    return hashes


def read_position(position: Any, n_rows: int, name: str) -> np.ndarray:
    """Return the int32 place at which each row was shown."""
    if isinstance(position, Values):
        if not isinstance(values := _complete(typed(position), name), Numbers):
            raise ValueError(f"{name} must hold whole numbers, such as 1 for the first place")
        position = values.values
    _check_shape(places := _on_host(position, name), n_rows, name)
    places = as_numbers(places, name)
    is_faulty = (places < 0) | (places >= limits.MAX_POSITIONS) | (places % 1 != 0)
    _refuse(is_faulty, name, f"something other than a whole number from 0 to {limits.MAX_POSITIONS - 1:,}")
    return places.astype(np.int32)


def _complete(column: Values, name: str) -> Values:
    """Return a column on the host, unless it has a missing value."""
    values = with_arrays(column, to_host)
    _refuse(is_missing_in(values), name, "NaN or a missing value")
    return values


def group_labels(groups: Any, n_rows: int, name: str) -> np.ndarray:
    """Return the groups' own values, checked."""
    if isinstance(groups, str):
        raise TypeError(f"{name} must have one label for each row: pass the column itself, not {groups!r}")
    if isinstance(first := next(iter(groups), None) if np.iterable(groups) else None, tuple) and first[1:]:
        _check_shape(labels := np.fromiter(groups, object), n_rows, name)  # keys of several columns
        return labels
    if math.prod((shape := getattr(groups, "shape", ()))[1:]) > 1:
        raise ValueError(f"{name} must have one label for each row, but has shape {shape}")
    labels = read_target(groups, n_rows, name, warn=False)
    if labels.ndim > 1:
        raise ValueError(f"{name} must have one label for each row, but has shape {labels.shape}")
    if labels.dtype.kind == "f" and float(abs(labels).max(initial=0)) >= EXACT_INTEGERS:
        # NumPy makes floats of Python's integers, if only some need all 64 bits.
        is_python = isinstance(groups, list | tuple) or str(getattr(groups, "dtype", "")) == "object"
        return np.array(groups if is_python else labels, object).reshape(-1)
    return labels


def _hashes(values: Values) -> np.ndarray:
    if isinstance(values, Times):
        kind = _DURATION_KEY if values.is_duration else _INSTANT_KEY
        key = hashing.draw(kind, values.seconds().astype(np.uint64))
        return hashing.draw(key, values.nanoseconds().astype(np.uint64))
    if isinstance(values, Numbers):
        numbers = values.values
        if numbers.dtype.kind != "f" or ((numbers % 1 == 0) & (abs(numbers) < 2.0**63)).all():
            return hashing.draw(_NUMBER_KEY, numbers.astype(np.int64).view(np.uint64))
        values = values.as_categories()
    return _hashes_of_levels(values.levels)[values.codes]


def _hashes_of_levels(levels: Sequence[Any]) -> np.ndarray:
    """Hash each type apart, so that a level's hash does not depend on the others."""
    hashes, by_type = np.empty(len(levels), np.uint64), defaultdict(list)
    for position, level in enumerate(levels):
        by_type[type(level)].append(position)
    for positions in by_type.values():
        own = Categories(np.arange(len(positions)), [levels[position] for position in positions])
        values = narrowed(own)
        if not isinstance(values, Times):
            values = Numbers(np.fromiter(map(_word, own.levels), np.uint64, len(positions)))
        hashes[positions] = _hashes(values)
    return hashes


def _word(level: Any) -> int:
    """Return 64 bits: those of a whole number that has no more, or else a hash."""
    level = level if type(level) is str else canonical_level(level)  # saves a call for each id
    if isinstance(level, int) and -(2**63) <= level < 2**64:
        return level % 2**64
    return int.from_bytes(hashlib.blake2b(ascii(level).encode(), digest_size=8).digest())
