"""Lazy predictions, and Datasets that stay on the workers."""

import copy
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.distributed.clusters import assert_same_fit, eventually, pinned
from tests.problems import CATEGORIES, estimator, make_problem


def assert_computes_to(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_every_answer_for_arrays_and_frames(client, task):
    X, y = make_problem(task, 300)
    model = estimator(task).fit(X, y if task != "multiclass" else np.array(list("abc"))[y])
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    methods = ["predict", "apply", *([] if task == "regression" else ["predict_proba", "decision_function"])]
    for answer in (getattr(model, method) for method in methods):
        assert_computes_to(answer(da.from_array(X, ((100, 0, 200), 4))), answer(X))
        assert_computes_to(answer(frame[frame.index.to_series() >= 120]), answer(X[120:]))


X, y = make_problem("regression", 600)


@pytest.fixture(scope="module")
def model():
    return estimator("regression").fit(X, y)


def test_nothing_runs_until_it_is_computed_and_the_model_is_sent_once(model):
    lazy = model.predict(da.from_array(X, (10, -1)).map_blocks(lambda _: 1 / 0, meta=X))
    assert sum("model" in str(key) for key in dict(lazy.dask)) == 1
    assert len(pickle.dumps(dict(lazy.dask.layers[lazy.name]))) < 10 * len(pickle.dumps(model))
    with pytest.raises(ZeroDivisionError):
        lazy.compute()


def test_margins_follow_the_rows(model):
    lazy, frame = da.from_array(X, (250, -1)), dd.from_pandas(pd.DataFrame(X), npartitions=4)
    for margin in (y, da.from_array(y, 70)):
        assert_computes_to(model.predict(lazy, margin), model.predict(X, y))
    assert_computes_to(model.predict(frame, frame[0]), model.predict(X, X[:, 0]))
    assert_computes_to(model.predict(frame, model.predict(frame)), model.predict(X, model.predict(X)))
    with pytest.raises(ValueError, match="give base_margin the partitions of X"):
        model.predict(frame, y)


def test_threads_divide_the_limit_and_a_refusal_says_so(model):
    lazy = copy.copy(model).set_params(device="cpu", memory_limit="2MiB").predict(da.from_array(X, (250, -1)))
    with dask.config.set(scheduler="threads", num_workers=2):
        assert_computes_to(lazy, model.predict(X))
    with (
        dask.config.set(scheduler="threads", num_workers=16),
        pytest.raises(
            MemoryError, match=r"128 KiB is too small.* 16 threads, which divide memory_limit=2 MiB"
        ),
    ):
        lazy.compute()


def test_what_cannot_be_lazy_is_refused(model):
    lazy = da.from_array(X, (250, -1))
    with pytest.raises(TypeError, match="X is a Dask collection"):
        model.staged_predict(lazy)
    with pytest.raises(TypeError, match="base_margin is a Dask collection"):
        model.predict(X, da.from_array(y))
    with pytest.raises(ValueError, match="has 3 features"):
        model.predict(lazy[:, :3])


def test_a_dataset_is_binned_once_and_stays_on_the_workers(client):
    X, y = make_problem("regression")
    X[:, 3] = np.arange(len(X)) % 300  # many levels
    weight, valid = np.arange(len(y)) % 3, slice(0, 300)

    def fits(table, valid_table):
        train = tb.Dataset(table, y, max_bin=40, categorical_features=CATEGORIES)
        other = tb.Dataset(valid_table, y[valid], base_margin=y[valid] / 2, reference=train)
        assert (train.shape, len(other)) == (X.shape, 300)
        first = estimator("regression").fit(train, eval_set=[train, other, (X[valid], y[valid])])
        second = estimator("regression").fit(train, -y, weight)
        return first, second, first.predict(train, y), first.predict(other)

    before = set(client.who_has())
    *models, ours, our_others = fits(
        pinned(client, X, [9, 9, 800], [1, 2, 0, 1]), pinned(client, X[valid], [], [2])
    )
    *expected, theirs, their_others = fits(X, X[valid])
    for pair in zip(models, expected, strict=True):
        assert_same_fit(*pair)
    eventually(
        lambda: {key.split("-")[0] for key in map(str, set(client.who_has()) - before)} == {"tallyboost"}
    )
    assert_computes_to(ours, theirs)
    assert_computes_to(our_others, their_others)
    del ours, our_others
    eventually(lambda: set(client.who_has()) <= before, 5)


def test_datasets_lend_their_bins_across_the_cluster_but_not_their_rows(client, tmp_path):
    lazy = da.from_array(X, (250, -1))
    here = tb.Dataset(X, y, max_bin=9)
    there = tb.Dataset(lazy, y, reference=here)
    back = tb.Dataset(X, y, reference=there)
    assert_same_fit(tb.TallyRegressor(n_estimators=2).fit(there), tb.TallyRegressor(n_estimators=2).fit(back))
    for call in (
        lambda: there.save(tmp_path / "rows"),
        lambda: pickle.dumps(there),
        lambda: tb.TallyRegressor().fit(here, eval_set=[there]),
        lambda: tb.grow_tree(there, y, y * 0 + 1),
    ):
        with pytest.raises(TypeError, match="has its rows on the workers"):
            call()
    with pytest.raises(TypeError, match="Dataset is in this process"):
        tb.TallyRegressor().fit(there, eval_set=[here])
