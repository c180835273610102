"""Frames, dense arrays and CuPy's matrices that get sparse bins, held to the model from dense bins."""

import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import tallyboost as tb
from tallyboost.data.inputs import nonzeros
from tallyboost.data.inputs.table import as_table
from tests.sparse.tables import is_sparse, make_sparse


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    for name, size in {"MIN_CELLS": 20_000, "_BLOCK_CELLS": 1 << 14, "_COLUMN_ROWS": 400}.items():
        monkeypatch.setattr(nonzeros, name, size)


def fit(X, y=None, **params):
    return tb.TallyRegressor(n_estimators=3, min_samples_leaf=3, **params).fit(X, y)


def with_dense_bins(X, y):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nonzeros, "MIN_CELLS", 1 << 60)
        model = fit(X, y)
        assert not is_sparse(model)
        return model, model.predict(X)


def assert_as_dense(X, dense, y, gets_sparse_bins=True):
    (expected, predictions), model = with_dense_bins(dense, y), fit(X, y)
    assert is_sparse(model) == gets_sparse_bins
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    np.testing.assert_array_equal(model.predict(X), predictions)
    return model


def make_dense():
    """Return an array with two full columns, negative zeros and a row without entries, and a target."""
    X, y = make_sparse(n_columns=280)
    X, rng = X.toarray(), np.random.default_rng(1)
    X[:, [3, 150]] = rng.integers(1, 99, (len(X), 2))
    X[::2] *= -1
    X[5] = 0
    return X, y + X[:, 3] / 30


def frame_of(X):
    return pd.DataFrame(X).add_prefix("c")


def in_sparse_columns(frame, fill=0):
    return frame.astype({name: pd.SparseDtype(frame[name].dtype, fill) for name in frame.columns[4:]})


ARRAYS = {
    "by row": lambda X: X,
    "by column": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "halves": lambda X: X.astype(np.float16),
    "booleans": lambda X: X > 0,
    "integers": lambda X: np.nan_to_num(X * 3).astype(np.int64),
}
FRAMES = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.astype("Float32"),
    "sparse columns": in_sparse_columns,
    "Polars": lambda frame: pl.concat([pl.from_pandas(frame[:250]), pl.from_pandas(frame[250:])]),
    "Arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("form", ARRAYS)
def test_arrays_that_are_mostly_zeros(form):
    X, y = make_dense()
    assert_as_dense(X := ARRAYS[form](X), X, y)


@pytest.mark.parametrize("form", FRAMES)
def test_frames_that_are_mostly_zeros(form):
    X, y = make_dense()
    frame = frame_of(X)
    assert_as_dense(FRAMES[form](frame), frame, y)


def test_dummies_beside_numbers_in_any_order():
    rng = np.random.default_rng(0)
    codes = rng.integers(150, size=700)
    given = pd.DataFrame({"a": rng.normal(size=700), "n": pd.array([None, *codes[1:] % 5]), "k": codes})
    X, dense = (pd.get_dummies(given, columns=["k"], sparse=is_stored) for is_stored in (True, False))
    X["gaps"] = pd.arrays.SparseArray(gaps := np.where(codes % 9, np.nan, codes - 9.0))
    X["ones"] = pd.arrays.SparseArray(ones := (codes % 7 > 0) * 1, fill_value=1)
    y = given["a"] + (codes < 20) * 4 + np.isnan(gaps) + ones
    model = assert_as_dense(X, dense.assign(gaps=gaps, ones=ones), y)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(spare="text")), model.predict(X))
    assert fit(tb.Dataset(X, y)).model_.fingerprint() == model.model_.fingerprint()


@pytest.mark.parametrize(
    "fault", ["text", "huge integers", "huge with gaps", "full later", "left out as NaN"]
)
def test_other_frames_keep_dense_bins(fault):
    X, y = make_dense()
    X[400:] += fault == "full later"
    frame, huge = frame_of(X), np.arange(len(X)) // 590 * (2**60 + np.arange(len(X)))
    further = {"text": ["a", "b"] * 300, "huge integers": huge, "huge with gaps": pd.array([*huge[1:], None])}
    frame = dense = frame.assign(last=further.get(fault, 0))
    if fault == "left out as NaN":
        frame = in_sparse_columns(dense := frame_of(np.where(X, X, np.nan)), np.nan)
    assert_as_dense(frame, dense, y, gets_sparse_bins=False)


def test_a_prediction_does_not_search_dense_input(monkeypatch):
    X, y = make_dense()
    model = fit(frame := frame_of(X), y)
    monkeypatch.delattr(nonzeros, "count_nonzeros")
    np.testing.assert_array_equal(model.predict(X), model.predict(frame))


def test_an_ordinary_table_is_ruled_out_by_its_first_cells(monkeypatch):
    seen, find = [], np.flatnonzero
    monkeypatch.setattr(np, "flatnonzero", lambda cells: seen.append(cells.size) or find(cells))
    X = np.ones((5000, 200), np.float32)
    for table in map(as_table, (X, frame_of(X))):
        assert table.sparse is None
    assert 0 < sum(seen) < X.size / 30


@pytest.mark.parametrize("form", [np.array, frame_of])
def test_the_copy_can_be_dropped_and_made_again(form):
    X, _ = make_dense()
    matrix = as_table(form(X)).sparse
    assert (matrix.n_entries, matrix.longest_row) == ((X != 0).sum(), (X != 0).sum(axis=1).max())
    for _ in range(2):
        tiles = [tile for _, tile in matrix.tiles(slice(0, len(X)), 1000)]
        np.testing.assert_array_equal(sparse.vstack(tiles).toarray(), X)
        matrix.drop_copy()


@pytest.mark.parametrize("form", [np.array, frame_of, lambda X: in_sparse_columns(frame_of(X))])
def test_a_short_last_batch_follows_the_first(form):
    X, y = make_dense()
    batches = [(form(X[rows]), y[rows]) for rows in (slice(597), slice(597, None))]
    model = fit(tb.Dataset.from_batches(lambda: batches))
    assert is_sparse(model)
    expected, _ = with_dense_bins(X if form is np.array else frame_of(X), y)
    assert model.model_.fingerprint() == expected.model_.fingerprint()


@pytest.mark.parametrize("form", ["array", "sparse columns"])
def test_memory_follows_the_non_zeros(form, monkeypatch):
    monkeypatch.undo()
    codes = np.random.default_rng(0).integers(600, size=50_000)
    X, y = (
        pd.get_dummies(codes, sparse=True) if form != "array" else np.eye(600, dtype=bool)[codes],
        codes % 3,
    )
    fit(X[:2000], y[:2000], max_depth=2)  # which loads the kernels
    tracemalloc.start()
    try:
        model = fit(X, y, max_depth=2, memory_limit="14MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert is_sparse(model)
    assert peak <= model.memory_.total <= 14e6 < X.size / 2


class _GpuMatrix:
    """What the emulator's CuPy lacks of `cupyx.scipy.sparse.csr_matrix`."""

    def __init__(self, matrix):
        self.data, self._host = sys.modules["cupy"].asarray(matrix.data), matrix

    def get(self):
        return sparse.csr_matrix((self.data.get(), self._host.indices, self._host.indptr), self._host.shape)


def test_cupys_sparse_matrices(cupy, monkeypatch):
    try:
        import cupyx.scipy.sparse as library
    except ImportError:
        library = SimpleNamespace(spmatrix=_GpuMatrix, csr_matrix=_GpuMatrix)
        monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", library)
    X, y = make_sparse(200)
    on_gpu = library.csr_matrix(sparse.csr_matrix(X))
    model, expected = (
        tb.TallyRegressor(n_estimators=1, max_depth=2, device=device).fit(*rows)
        for device, rows in {"cuda": (on_gpu, cupy.asarray(y)), "cpu": (X, y)}.items()
    )
    assert is_sparse(model)
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    np.testing.assert_array_equal(model.predict(on_gpu), expected.predict(X.toarray()))
