"""Arrays in any layout and sparse matrices in any format give the model of their values."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tallyboost as tb

RNG = np.random.default_rng(0)
X = (RNG.integers(0, 100, (200, 4)) * (RNG.random((200, 4)) < 0.6)).astype(np.float64)
Y = X @ [1, -2, 3, 0.5]


def fit(X, y=Y, **parameters):
    return tb.TallyRegressor(n_estimators=4, **parameters).fit(X, y)


def assert_same(given, plain, **parameters):
    model, expected = fit(given, **parameters), fit(plain, **parameters)
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert_array_equal(expected.predict(given), expected.predict(plain))


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "lists": np.ndarray.tolist,
    "tuples": lambda a: tuple(map(tuple, a)),
    "records": lambda a: np.rec.fromarrays(a.T),
    "unmasked": np.ma.array,
    "dlpack": OnlyDLPack,
    "negative zero": lambda a: np.where(a == 0, -0.0, a),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    assert_same(LAYOUTS[layout](X), X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "g", ">f4", ">f8", "i1", "u1", "i4", ">i8", "u8", "O"])
def test_types(dtype):
    assert_same(X.astype(dtype), X)


def test_booleans():
    assert_same(X > 30, (X > 30) * 1.0)


def test_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_same(np.load(tmp_path / "X.npy", mmap_mode="r"), X)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_masked_cells_are_missing(dtype):
    assert_same(np.ma.array(X.astype(dtype), mask=X > 70), np.where(X > 70, np.nan, X))


def test_masked_times_and_records():
    times = X.astype(np.int64).astype("M8[ns]")
    assert_same(np.ma.array(times, mask=X > 70), np.where(X > 70, np.datetime64("NaT"), times))
    records = np.ma.array(np.rec.fromarrays(X.T), mask=np.rec.fromarrays((X > 70).T))
    assert_same(records, np.where(X > 70, np.nan, X))


def test_lists_keep_numbers_beside_text():
    model = fit([[a, "ab"[int(b > 30)]] for a, b in X[:, :2].tolist()])
    assert [column.kind for column in model.model_.schema.columns] == ["number", "category"]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_sparse_formats(form, kind):
    assert_same(getattr(sparse, f"{form}_{kind}")(X), X)


def test_sparse_with_missing_values_and_categories():
    holes = np.where(X > 80, np.nan, X)
    assert_same(sparse.csr_array(holes), holes, categorical_features=[1])


def test_sparse_with_huge_integers():
    huge = X.astype(np.int64)
    huge[:, 2] += np.where(huge[:, 2] > 0, 2**60, 0)
    assert_same(sparse.csr_array(huge), huge)


def test_unsorted_and_repeated_sparse_entries_add_up_and_stay_as_given():
    data, indices = np.hstack([X[:, ::-1] / 2, X / 2]).ravel(), np.tile([3, 2, 1, 0, 0, 1, 2, 3], len(X))
    matrix = sparse.csr_array((data.copy(), indices.copy(), np.arange(len(X) + 1) * 8))
    assert_same(matrix, X)
    assert_array_equal(matrix.data, data)
    assert_array_equal(matrix.indices, indices)


@pytest.mark.parametrize("largest", [1.0, 2**60])
def test_sparse_input_is_never_dense_whole(largest):
    matrix = sparse.random_array((20_000, 1000), density=0.002, rng=np.random.default_rng(0), format="csr")
    matrix = (matrix * 100).astype(type(largest))
    matrix.data[0] = largest
    fit(matrix[:50], Y[:50]).predict(matrix[:50])  # compiling allocates too
    tracemalloc.start()
    try:
        fit(matrix, np.arange(20_000), max_depth=1, n_jobs=1).predict(matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 20_000 * 1000  # a byte for each cell's bin, where a dense copy takes eight


def test_wide_sparse_input_is_not_scanned_once_for_each_column(monkeypatch):
    matrix = sparse.random_array((200, 4000), density=0.01, rng=np.random.default_rng(0), format="csr")
    scans, index = [], sparse.csr_array.__getitem__
    monkeypatch.setattr(sparse.csr_array, "__getitem__", lambda m, key: scans.append(key) or index(m, key))
    tb.Dataset(matrix)
    assert 0 < len(scans) < 10


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.empty((0, 3)), "empty.*0 sample"),
        (np.empty((200, 0)), "empty.*0 feature"),
        (X[:, 0], "2-D table"),
        (X[..., None], "2-D table"),
        (None, "2-D table, but got NoneType"),
        ("table.csv", "2-D table, but got str"),
        ([[1, 2], [3]], "X cannot be read"),
        (X + 1j, "Complex"),
    ],
)
def test_what_is_no_table_is_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        fit(bad)


def test_another_number_of_columns_is_refused():
    with pytest.raises(ValueError, match="X has 3 features, but TallyRegressor is expecting 4"):
        fit(X).predict(X[:, :3])
