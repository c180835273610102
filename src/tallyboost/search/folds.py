"""Choosing the rows of each fold, and taking them from any kind of input."""

import sys
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from tallyboost.backends import adopt_gpu_array
from tallyboost.data.inputs.frames import library_of
from tallyboost.data.inputs.records import has_records
from tallyboost.data.inputs.sparse_rows import with_entries_on_host
from tallyboost.data.inputs.table import host_array
from tallyboost.utils.arrays import beside, namespace, on_default_stream, to_host

Fold = tuple[np.ndarray, np.ndarray]
"""The numbers of the training rows, and of the held-out rows."""


def folds_of(cv: Any, X: Any, y: np.ndarray, groups: np.ndarray | None, has_classes: bool) -> list[Fold]:
    from sklearn import model_selection  # slow to import

    if groups is not None and (cv is None or isinstance(cv, Integral)):
        kind = model_selection.StratifiedGroupKFold if has_classes else model_selection.GroupKFold
        cv = kind(5 if cv is None else cv)
    splitter = model_selection.check_cv(cv, y if has_classes else None, classifier=has_classes)
    # Splitters only count the rows of X, which scikit-learn cannot do for every kind of table.
    is_custom = not type(splitter).__module__.startswith("sklearn.")
    pairs = splitter.split(X if is_custom else np.empty((len(y), 0)), y, groups)
    folds = [_checked(pair, f"fold {number}", len(y), groups) for number, pair in enumerate(pairs)]
    if not folds:
        raise ValueError("cv gives no folds. If it is a generator, it may have been used up")
    return folds


def _checked(pair: Any, name: str, n_rows: int, groups: np.ndarray | None) -> Fold:
    try:
        train, test = (np.arange(n_rows, dtype=np.int32)[_index(rows)] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"cv's {name} is not a pair of indices into {n_rows:,} rows: {error}") from None
    for rows, side in ((train, "training"), (test, "held-out")):
        if rows.ndim != 1 or not len(rows):
            raise ValueError(f"cv's {name} has no list of {side} rows")
    if len(both := test[np.isin(test, train)]):
        raise ValueError(f"cv's {name} trains on row {both[0]}, which it also holds out")
    if groups is not None and (split := set(groups[train].tolist()) & set(groups[test].tolist())):
        raise ValueError(
            f"cv's {name} both trains on and holds out rows of the group {split.pop()!r}: "
            "give cv as a number or as a splitter such as GroupKFold, which keeps groups and queries whole"
        )
    return train, test


def _index(rows: Any) -> np.ndarray:
    index = np.asarray(to_host(rows))
    return index if index.size else index.astype(np.intp)


def indexable(data: Any, name: str) -> Any:
    """Return `data` in a form that `take_rows` takes, and that fits read as they would read `data`."""
    if isinstance(data, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        return sys.modules["pyarrow"].table(data)
    if data is None or isinstance(data, np.ndarray) or library_of(data) or _wrapped(data) is not data:
        return data
    if has_records(data):
        return list(data)
    if sparse.issparse(data := with_entries_on_host(data)):
        return sparse.csr_array(data)
    gpu_array = adopt_gpu_array(data)
    return host_array(data, name) if gpu_array is None else gpu_array


def take_rows(data: Any, rows: np.ndarray) -> Any:
    if data is None:
        return None
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    if library := library_of(data):
        with on_default_stream() if library == "cudf" else nullcontext():
            return data.take(rows)
    if (wrapped := _wrapped(data)) is not data:
        return wrapped[rows].to_native()
    with beside(data):
        return data[namespace(data).asarray(rows)]


def row_bytes(X: Any, n_columns: int) -> float:
    """Return about what `take_rows` allocates for each row."""
    if sparse.issparse(X):
        return (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / X.shape[0]
    return n_columns * getattr(getattr(X, "dtype", None), "itemsize", 8)


def _wrapped(data: Any) -> Any:
    return nw.from_native(data, allow_series=True, pass_through=True)
