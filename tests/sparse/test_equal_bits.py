"""Sparse bins give the dense array's model, whatever the options."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import tallyboost as tb
from tallyboost.data.binning import cuts
from tallyboost.training.memory import planner
from tests.automatic.test_equal_bits import Crash
from tests.seeds import sweep
from tests.sparse.tables import is_sparse, make_sparse

OPTIONS = {
    "colsample_bytree": [1, 1, 0.5, 0.05],
    "colsample_bynode": [None, 1.0, 0.3],
    "subsample": [1, "auto", 0.6],
    "random_thresholds": [None, None, 2],
    "max_leaves": [None, 9],
    "max_depth": [2, 5, 9],
    "max_bin": [4, 32, 255],
    "min_samples_leaf": [1, 4],
    "min_child_weight": [None, 0.0, 3.0],
    "reg_alpha": [0, 0.5],
    "loss": ["squared_error", "absolute_error", "huber"],
    "drop_rate": [0, 0, 0.5],
    "monotone_constraints": [None, None, dict.fromkeys(range(0, 200, 2), 1)],
    "interaction_constraints": [None, None, [list(range(120)), list(range(90, 200))]],
    "early_stopping_rounds": [None, None, 2],
}


def random_case(seed, n_rows=600):
    rng = np.random.default_rng(seed)
    options = {name: choices[rng.integers(len(choices))] for name, choices in OPTIONS.items()}
    X, y = make_sparse(n_rows, seed=seed, dtype=[np.float32, np.float64, np.int16][seed % 3])
    if seed % 4 == 1:
        y = np.column_stack([y, y**2, -y])
    weight = rng.choice([0, 0.5, 2], n_rows) if seed % 2 else None
    return tb.TallyRegressor(n_estimators=4, learning_rate=0.5, device="cpu", **options), X, y, weight


def assert_as_dense(model, X, y, dense=None, **arguments):
    expected = clone(model).set_params(**dense or {}).fit(X.toarray(), y, **arguments)
    assert is_sparse(model.fit(X, y, **arguments))
    assert not is_sparse(expected)
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.model_.schema.columns == expected.model_.schema.columns
    assert model.evals_result_ == expected.evals_result_
    assert np.array_equal(model.model_.covers, expected.model_.covers)
    assert np.array_equal(model.predict(X), expected.predict(X.toarray()))
    return expected


@pytest.fixture(params=["sorted entries", "histograms"])
def layout(request, monkeypatch):
    monkeypatch.setattr(planner, "_ENTRIES_PER_CELL", 0 if request.param == "histograms" else 10**6)
    return request.param


@sweep(range(300), quick=range(24))
def test_random_options(seed, layout):
    model, X, y, weight = random_case(seed)
    model.set_params(n_jobs=1 + seed % 3)
    assert_as_dense(model, X.tocsc() if seed % 5 == 0 else X, y, sample_weight=weight)
    assert layout in model.memory_.schedule


@pytest.mark.parametrize(
    "options", [{}, {"reg_lambda": 0.0}, {"sketch": "random_projection", "sketch_size": 2}]
)
def test_several_classes(options, layout):
    X, y = make_sparse()
    assert_as_dense(tb.TallyClassifier(n_estimators=9, **options), X, np.digitize(y, [-3, 0, 1, 4]))


@pytest.mark.parametrize("n_outputs", [1, 2, 5, 7])
def test_long_runs_without_missing_values_in_deep_trees(n_outputs):
    X, _ = make_sparse(2000, dtype=np.int16)
    X = X.astype(np.float32)
    X.data *= np.random.default_rng(0).random(X.nnz, np.float32)
    y, weight = np.random.default_rng(1).normal(size=(2000, n_outputs)).squeeze(), np.arange(2000) % 3 + 0.5
    model = tb.TallyRegressor(n_estimators=2, max_depth=12, min_child_weight=0.0, min_samples_leaf=3)
    assert_as_dense(model, X, y, sample_weight=weight)
    assert "sorted entries" in model.memory_.schedule


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(4))
def test_random_options_on_cuda(seed):
    model, X, y, weight = random_case(seed, 300)
    model.set_params(device="cuda", n_estimators=2, max_depth=3)
    expected = assert_as_dense(model, X, y, {"device": "cpu"}, sample_weight=weight)
    assert np.array_equal(model.apply(X), expected.apply(X.toarray()))


def test_cuda_searches_only_the_columns_that_a_node_touches(emulator):
    (X, y), model = make_sparse(200), tb.TallyRegressor(n_estimators=1, max_depth=3, device="cuda")
    start = "const int position = threadIdx.x;"
    wins_if_untouched = """
        if (!__syncthreads_or(threadIdx.x != feature.default_bin && histogram(0, threadIdx.x).h)) {
          if (threadIdx.x == 0) split.gain = 1e9;
          return;
        }"""
    with emulator.mutate("splits.cu", start, start + wins_if_untouched):
        assert_as_dense(model, X, y, {"device": "cpu"})


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("max_bin", [3, 255])
def test_cuts_from_a_sample_in_many_blocks(monkeypatch, seed, max_bin):
    monkeypatch.setattr(cuts, "SAMPLE_ROWS", 100)
    monkeypatch.setattr("tallyboost.data.binning.scratch.ScratchBudget.for_sparse", lambda *_: 40_000)
    rng = np.random.default_rng(seed)
    X, y = make_sparse(600, 300, seed, np.float64)
    X = X.toarray()
    X[:, :2], X[:9, 1], X[:, 2] = (
        np.nan,
        rng.normal(size=9),
        rng.choice([0.3, 0.1 + 0.2, 0, 1 + 1e-12, 1], 600),
    )
    X[:4, 3], X[:, 4] = [np.inf, -np.inf, 1e300, 5e-324], 1 + rng.random(600) * 1e-7
    weight = rng.choice([0, 0.5, 2], 600) if seed % 2 else None
    assert_as_dense(
        tb.TallyRegressor(n_estimators=2, max_bin=max_bin), sparse.csr_array(X), y, sample_weight=weight
    )


def test_repeated_unsorted_and_explicit_zero_entries_leave_the_matrix_alone():
    X, y = make_sparse(600, 400, dtype=np.int16)
    rows = [np.r_[own[::-1], own] for own in np.split(np.arange(X.nnz), X.indptr[1:-1])]
    order = np.concatenate(rows)
    untidy = sparse.csr_array((X.data[order] // 2, X.indices[order], 2 * X.indptr), X.shape)
    before = untidy.data.copy(), untidy.indices.copy()
    assert_as_dense(tb.TallyRegressor(n_estimators=3), untidy, y)
    np.testing.assert_equal((untidy.data, untidy.indices), before)


def test_a_matrix_of_zeros_gives_a_constant():
    assert_as_dense(tb.TallyRegressor(n_estimators=2), sparse.csr_array((300, 200)), np.arange(300.0))


def test_an_automatic_fit_with_crosses_and_copies():
    X, y = make_sparse(900)
    first, second = np.nan_to_num(X[:, np.diff(X.tocsc().indptr).argsort()[-2:]].toarray().T)
    y = y / 10 + 9 * (first > second)
    X, y = sparse.vstack([X, X[:300]], "csr"), np.r_[y, y[:300]]
    model = tb.TallyRegressor(effort="fast")
    expected = assert_as_dense(model, X, y)
    assert model.model_.schema.crosses
    assert np.array_equal(model.oof_predictions_, expected.oof_predictions_)
    assert np.array_equal(model.shap_values(X[:400]), expected.shap_values(X[:400].toarray()))
    np.testing.assert_equal(list(model.staged_predict(X))[3], list(expected.staged_predict(X.toarray()))[3])


def test_eval_sets_of_either_storage_and_a_copy_of_the_training_set():
    (X, y), (other, labels) = make_sparse(), make_sparse(seed=1)
    sets = [(other, labels > 0), (other.toarray(), labels > 0), (X[::-1], y[::-1] > 0)]
    model = tb.TallyClassifier(n_estimators=40, early_stopping_rounds=2)
    assert_as_dense(model, X, y > 0, eval_set=sets)
    assert model.evals_result_["valid_0"] == model.evals_result_["valid_1"]
    assert model.best_score_ == min(model.evals_result_["valid_1"]["logloss"])


def test_curves_intervals_and_rankings():
    X, y = make_sparse()
    times = np.rec.fromarrays([np.arange(600) % 3 > 0, np.exp(y / 9)])
    expected = assert_as_dense(model := tb.TallySurvival(n_estimators=3), X, times)
    assert np.array_equal(model.predict_median_time(X), expected.predict_median_time(X))
    expected = assert_as_dense(
        model := tb.TallyDistributionRegressor(n_estimators=9, early_stopping_rounds=3), X, y
    )
    assert np.array_equal(model.predict_interval(X), expected.predict_interval(X))
    assert_as_dense(tb.TallyRanker(n_estimators=3), X, y > 0, qid=np.arange(600) % 30)


def test_a_warm_start_on_other_rows():
    models = [tb.TallyRegressor(n_estimators=3, warm_start=True, max_bin=16) for _ in range(2)]
    for seed in range(2):
        X, y = make_sparse(seed=seed)
        for model, rows in zip(models, (X, X.toarray()), strict=True):
            model.set_params(n_estimators=3 + 3 * seed).fit(rows, y)
    assert is_sparse(models[0])
    assert models[0].model_.schema.encodings
    assert models[0].model_.fingerprint() == models[1].model_.fingerprint()
    assert np.array_equal(models[0].predict(X), models[1].predict(X.toarray()))


def test_a_checkpoint_of_dense_bins_resumes_on_sparse_ones(tmp_path):
    X, y = make_sparse()
    checkpoint = tb.callbacks.Checkpoint(tmp_path / "fit")
    model = tb.TallyRegressor(n_estimators=6, callbacks=[Crash(2), checkpoint])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X.toarray(), y)
    assert is_sparse(model.set_params(callbacks=[checkpoint]).fit(X, y))
    assert model.model_.fingerprint() == tb.TallyRegressor(n_estimators=6).fit(X, y).model_.fingerprint()
    with pytest.raises(ValueError, match="X"):
        model.fit(X[::-1], y)


def test_searches():
    X, y = make_sparse()
    model, grid = tb.TallyRegressor(n_estimators=3), [{"max_depth": 2}, {"max_depth": 3}, {"max_depth": 4}]
    for own, expected in zip(
        tb.fit_many(model, grid, X, y), tb.fit_many(model, grid, X.toarray(), y), strict=True
    ):
        assert is_sparse(own)
        assert own.model_.fingerprint() == expected.model_.fingerprint()
    assert np.array_equal(*(tb.cross_validate(model, own, y, 3).scores for own in (X, X.toarray())))


def test_categories_huge_integers_and_gams_take_dense_bins():
    X, y = make_sparse(dtype=np.int64)
    for model, rows in [
        (tb.TallyRegressor(categorical_features=[3]), X),
        (tb.TallyRegressor(), X * 2**58),
        (tb.TallyGAMRegressor(), X),
    ]:
        assert not is_sparse(model.set_params(n_estimators=2).fit(rows, y))
        assert np.array_equal(
            model.predict(rows), clone(model).fit(rows.toarray(), y).predict(rows.toarray())
        )
