"""A Dataset of a sparse matrix, or of sparse batches, holds sparse bins and gives the dense array's model."""

import pickle
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import tallyboost as tb
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data import storage
from tallyboost.data.binning import cuts
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.utils import paging
from tests import damage
from tests.seeds import sweep
from tests.sparse.tables import is_sparse, make_sparse
from tests.sparse.test_equal_bits import random_case

FIXTURE = Path(__file__).parents[1] / "data" / "fixtures" / "v2_sparse.bins"
X, Y = make_sparse()


def fingerprint(model, *data, **arguments):
    return clone(model).fit(*data, **arguments).model_.fingerprint()


def batches_of(X, *vectors, bounds=(0, 7, 7, 250, None)):
    parts = list(map(slice, bounds, bounds[1:]))
    return lambda: ((X[rows], *(None if own is None else own[rows] for own in vectors)) for rows in parts)


def assert_same_bins(dataset, dense):
    assert dataset.binned.schema.columns == dense.binned.schema.columns
    assert np.array_equal(dataset.binned.bins.dense(slice(0, len(dense))), dense.binned.bins)


def dense_dataset(X, *arguments, **options):
    """Return one with dense bins, however many zeros it has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Examples, "count_nonzeros", lambda _: None)
        return tb.Dataset(X.toarray(), *arguments, **options)


@sweep(range(100), quick=range(6))
def test_random_options(seed, tmp_path):
    model, X, y, weight = random_case(seed)
    dataset = tb.Dataset(X.tocsc() if seed % 3 == 0 else X, y, weight, max_bin=model.max_bin)
    if seed % 3 == 1:
        dataset = tb.Dataset.from_batches(batches_of(X, y, weight), max_bin=model.max_bin)
    if seed % 2:
        dataset.save(tmp_path / "rows.bins")
        dataset = tb.Dataset.open(tmp_path / "rows.bins")
        assert paging.is_mapped(dataset.binned.storage)
    assert_same_bins(dataset, dense_dataset(X, y, weight, max_bin=model.max_bin))
    assert is_sparse(model.fit(dataset))
    assert model.model_.fingerprint() == fingerprint(model, X.toarray(), y, weight)
    assert np.array_equal(model.predict(dataset), model.predict(X.toarray()))


@pytest.mark.cuda
@pytest.mark.parametrize(("made_on", "fit_on"), [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_on_either_device(made_on, fit_on):
    dataset, model = (
        tb.Dataset(X[:200], Y[:200], device=made_on),
        tb.TallyRegressor(n_estimators=1, max_depth=2),
    )
    assert (dataset.binned.gpu_array is not None) == (made_on == "cuda")
    expected = clone(model).set_params(device="cpu").fit(X[:200].toarray(), Y[:200])
    assert is_sparse(model.set_params(device=fit_on).fit(dataset))
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert np.array_equal(model.predict(dataset), expected.predict(X[:200]))
    assert_same_bins(pickle.loads(pickle.dumps(dataset)), dense_dataset(X[:200], device="cpu"))


def test_eval_sets_of_either_storage_follow_a_reference_of_either():
    other, labels = make_sparse(seed=1)
    model = tb.TallyRegressor(n_estimators=3)
    expected = model.fit(X.toarray(), Y, eval_set=[(other.toarray(), labels)]).evals_result_["valid_0"]
    for train in (tb.Dataset(X, Y), dense_dataset(X, Y)):
        sets = [
            tb.Dataset(other, labels, reference=train),
            tb.Dataset.from_batches(batches_of(other, labels), reference=train),
            dense_dataset(other, labels, reference=train),
        ]
        assert [own.binned.is_sparse for own in sets] == [True, True, False]
        assert list(model.fit(train, eval_set=sets).evals_result_.values()) == [expected] * 3
    with pytest.raises(ValueError, match="other bins than the training data"):
        model.fit(train, eval_set=[tb.Dataset(other, labels)])


def test_an_automatic_fit_with_crosses_and_copies():
    first, second = np.nan_to_num(X[:, np.diff(X.tocsc().indptr).argsort()[-2:]].toarray().T)
    rows = np.arange(800) % 600
    matrix, y = X[rows], (Y / 10 + 9 * (first > second))[rows]
    dataset, model = tb.Dataset(matrix, y), tb.TallyRegressor(effort="fast", learning_rate=0.5)
    assert is_sparse(model.fit(dataset))
    assert model.model_.schema.crosses
    assert model.model_.fingerprint() == fingerprint(model, matrix.toarray(), y)
    assert model.model_.fingerprint() == fingerprint(
        model, Examples.of_batches(batches_of(matrix, y), None, True, None)
    )
    assert np.array_equal(model.predict(dataset), model.predict(matrix.toarray()))
    assert np.array_equal(model.shap_values(dataset), model.shap_values(matrix))


def test_a_warm_start_moves_the_bins_as_it_does_dense_ones():
    other, labels = make_sparse(seed=1)
    weight = np.random.default_rng(0).random(len(labels))
    dataset, dense = (make(other, labels, weight, max_bin=16) for make in (tb.Dataset, dense_dataset))
    for own, expected in zip(dataset.binned.schema.columns, dense.binned.schema.columns, strict=True):
        assert np.array_equal(own.bin_values, expected.bin_values)
    models = [tb.TallyRegressor(n_estimators=3, warm_start=True, max_bin=16).fit(X, Y) for _ in range(2)]
    for model, rows in zip(models, (dataset, dense), strict=True):
        model.set_params(n_estimators=6).fit(rows)
    assert is_sparse(models[0])
    assert models[0].model_.schema.encodings
    assert models[0].model_.fingerprint() == models[1].model_.fingerprint()


def test_a_warm_start_on_the_same_dataset_is_the_unbroken_fit():
    dataset, model = tb.Dataset(X, Y), tb.TallyRegressor(n_estimators=2, warm_start=True)
    model = pickle.loads(pickle.dumps(model.fit(dataset))).set_params(n_estimators=4).fit(dataset)
    assert model.model_.fingerprint() == fingerprint(model, X.toarray(), Y)


def test_searches_share_a_pickled_dataset():
    dataset, model = pickle.loads(pickle.dumps(tb.Dataset(X, Y))), tb.TallyRegressor(n_estimators=3)
    for own in tb.fit_many(model, [{"max_depth": 2}, {"early_stopping_rounds": 1}], dataset):
        assert is_sparse(own)
        assert own.model_.fingerprint() == fingerprint(own, X.toarray(), Y)


def test_a_gam_and_a_tight_limit_make_dense_bins_and_plan_for_them(monkeypatch):
    monkeypatch.setattr("tallyboost.training.memory.planner._ENTRIES_PER_CELL", 0)  # sorted ones would fit
    dataset, gam = tb.Dataset(X, Y), tb.TallyGAMRegressor(n_estimators=3)
    assert not is_sparse(gam.fit(dataset))
    assert gam.memory_.buffers["bins"] == 600 * 200
    assert gam.model_.fingerprint() == fingerprint(gam, X.toarray(), Y)
    matrix, y = make_sparse(3000, 300)
    dataset = tb.Dataset(matrix, y[:, None] ** np.arange(1, 4).repeat(10))
    model = tb.TallyRegressor(n_estimators=1, max_depth=3, sketch=None, device="cpu").fit(dataset)
    assert "bins" not in model.memory_.buffers
    expected, limit = model.model_.fingerprint(), model.memory_.total
    while is_sparse(model):
        model.set_params(memory_limit=(limit := limit * 7 // 8)).fit(dataset)
    assert {"bins", "a page of bins"} & set(model.memory_.buffers)
    assert model.model_.fingerprint() == expected


def test_categories_and_narrow_or_full_matrices_stay_dense():
    for dataset in (
        tb.Dataset(X, categorical_features=[3]),
        tb.Dataset(X[:, :100]),
        tb.Dataset(sparse.csr_array(X.toarray() + 1)),
    ):
        assert not dataset.binned.is_sparse


@pytest.mark.parametrize("has_disk", [True, False])
def test_batches_are_never_made_dense(monkeypatch, has_disk):
    def refuse(*_):
        raise OSError("not in this test")

    monkeypatch.setattr(cuts, "SAMPLE_ROWS", 100)
    weight, passes = np.arange(600) % 3, []
    dense = dense_dataset(X, Y, weight, max_bin=8)
    monkeypatch.setattr(SparseRows, "__getitem__", refuse)
    monkeypatch.setattr("tallyboost.data.binning.scratch.ScratchBudget.for_sparse", lambda *_: 40_000)
    if not has_disk:
        monkeypatch.setattr(paging, "check_room", refuse)
    source = batches_of(X.tocsc(), Y, weight)
    assert_same_bins(tb.Dataset.from_batches(lambda: passes.append(1) or source(), max_bin=8), dense)
    assert (len(passes) == 3) == has_disk


def test_batches_of_both_kinds_give_the_same_bins():
    for parts in ([X[:300], X[300:].toarray() + 1], [X[:300].toarray() + 1, X[300:]]):
        dataset = tb.Dataset.from_batches(lambda parts=parts: ((own, None) for own in parts))
        whole = dense_dataset(sparse.vstack(list(map(sparse.csr_array, parts))))
        assert np.array_equal(dataset.binned.bins, whole.binned.bins)


@pytest.mark.parametrize("changed", [X * 2, X[::-1], X[:, ::-1]])
def test_a_batch_that_changes_is_refused(changed):
    matrices = iter([X, changed])
    with pytest.raises(ValueError, match="batch 0 has other values than on the first pass"):
        tb.Dataset.from_batches(lambda: [(next(matrices), Y)])


@pytest.mark.slow
def test_the_least_limit_is_kept_by_paging_the_bins():
    n_rows, n_entries, rng = 30_000, 100, np.random.default_rng(0)
    columns = (np.arange(n_entries) * 40 + rng.integers(0, 40, (n_rows, n_entries))).astype(np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * n_entries
    matrix = sparse.csr_array((np.ones(columns.size, np.float32), columns.ravel(), starts))
    whole = tb.Dataset(matrix, max_bin=4, device="cpu")
    with pytest.raises(MemoryError, match="even with its bins paged") as refusal:
        tb.Dataset(matrix, max_bin=4, device="cpu", memory_limit="1MB")
    limit = re.search(r"needs (.+?) even", str(refusal.value))[1]
    tracemalloc.start()
    try:
        paged = tb.Dataset(matrix, max_bin=4, device="cpu", memory_limit=limit)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < tb.utils.sizes.parse(limit) < 4 * matrix.nnz + 2 * paging.EDGE_BYTES
    assert paging.is_mapped(paged.binned.storage)
    np.testing.assert_equal(paged.binned.bins.arrays, whole.binned.bins.arrays)


def tiny(**options):
    cells = ([1.0, 2, np.nan, -1, 3], ([0, 0, 1, 3, 3], [1, 4, 1, 0, 129]))
    return tb.Dataset(sparse.csr_array(cells, (4, 130)), np.arange(4.0), **options)


def test_the_format_of_sparse_bins_is_as_documented(tmp_path):
    stored = tb.Dataset.open(FIXTURE)
    tiny(reference=stored).save(tmp_path / "rows.bins")
    assert (tmp_path / "rows.bins").read_bytes() == FIXTURE.read_bytes()
    starts, entries, defaults = stored.binned.bins.arrays
    assert starts.tolist() == [0, 2, 3, 3, 5]
    assert entries.tolist() == [1 << 8 | 2, 4 << 8 | 2, 1 << 8 | 0, 0 << 8 | 1, 129 << 8 | 2]
    assert defaults.tolist() == [2, *[1] * 129, 0, 0]


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("starts", 0, 1, "rows do not hold all its entries"),
        ("starts", 4, 4, "rows do not hold all its entries"),
        ("starts", 2, 1, "starts are out of order"),
        ("starts", 1, -(2**63), "starts are out of order"),
        ("starts", 3, 2**62, "starts are out of order"),
        ("starts", 1, 3, "entries are out of order"),
        ("entries", 4, 130 << 8, "column is out of range"),
        ("entries", 4, 2**32 - 255, "column is out of range"),
        ("entries", 0, 1 << 8 | 3, "a bin is out of range"),
        ("entries", 0, 1 << 8 | 1, "holds its column's default bin"),
        ("entries", 1, 1 << 8 | 0, "entries are out of order"),
        ("defaults", 2, 2, "default bin is out of range"),
        ("defaults", 131, 1, "default bin is out of range"),
    ],
)
def test_every_index_in_a_file_is_checked(name, position, value, message):
    examples = tb.Dataset.open(FIXTURE).as_examples()
    bins = SparseBins(*(array.copy() for array in examples.table.bins.arrays))
    getattr(bins, name)[position] = value
    with pytest.raises(storage.DatasetFileError, match=f"file is corrupt: .*{message}"):
        storage.from_bytes(
            storage.to_bytes(replace(examples, table=replace(examples.table, bins=bins))), "file"
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(n_entries=2**40), "shorter than its header says"),
        (lambda header: header.update(n_entries=-1), "not a whole number"),
        (lambda header: header.update(n_entries=6), "do not hold all its entries"),
        (lambda header: header["columns"][0].update(kind="time"), "not all plain numbers"),
    ],
)
def test_a_header_must_fit_its_sparse_bins(change, message):
    header, body = damage.unpack(contents := FIXTURE.read_bytes())
    change(header)
    with pytest.raises(storage.DatasetFileError, match=message):
        storage.from_bytes(damage.pack(contents, header, body), "file")
