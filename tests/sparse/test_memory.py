"""The plan for sparse bins."""

import re

import numpy as np
import pytest
from scipy import sparse

import tallyboost as tb
from tallyboost.training.memory import planner
from tests.emulator import state
from tests.sparse.tables import is_sparse, make_sparse
from tests.training.test_memory import pool_growth


@pytest.mark.parametrize("kind", [tb.TallyRegressor, tb.TallyClassifier])
def test_the_plan_follows_the_non_zeros(kind):
    model = kind(n_estimators=9, device="cpu", n_jobs=2)
    dense, few = (
        model.plan_memory(13_000_000, 4228),
        model.plan_memory(13_000_000, 4228, n_nonzeros=400_000_000),
    )
    assert few.buffers["bins"] == pytest.approx(4 * 400_000_000 + 8 * 13_000_000, 1e-4)
    assert few.total < dense.total / 15
    assert model.plan_memory(1000, 500, n_nonzeros=400_000) == model.plan_memory(1000, 500)
    for wrong in (-1, 0.5, True, 500_001):
        with pytest.raises(ValueError, match="n_nonzeros must be a whole number from 0 to rows times"):
            model.plan_memory(1000, 500, n_nonzeros=wrong)


def test_tighter_limits_shrink_the_pool_and_then_take_dense_bins(monkeypatch):
    monkeypatch.setattr(planner, "_ENTRIES_PER_CELL", 0)
    (X, y), model = make_sparse(3000, 300), tb.TallyRegressor(n_estimators=2, sketch=None, device="cpu")
    y = y[:, None] ** np.arange(1, 4).repeat(10)
    expected, predictions = model.fit(X, y).model_.fingerprint(), model.predict(X)
    schedules, limit = set(), model.memory_.total
    while "sparse" in model.memory_.schedule:
        model.set_params(memory_limit=(limit := limit * 7 // 8)).fit(X, y)
        schedules.add(model.memory_.schedule)
        assert (model.model_.fingerprint(), model.memory_.total <= limit) == (expected, True)
    assert len(schedules) > 2
    assert (model.set_params(memory_limit="1500kB").predict(X) == predictions).all()


def test_entries_are_sorted_where_bins_hold_few_unless_two_histograms_are_all_that_fits():
    X = sparse.random_array((6000, 1000), density=0.04, format="csr", rng=0)
    model, y = (
        tb.TallyRegressor(n_estimators=2, max_depth=6, max_bin=4, device="cpu", n_jobs=1),
        X.sum(axis=1),
    )
    assert "histograms" in model.fit(X, y).memory_.schedule
    assert "sorted entries" in model.set_params(max_bin=48).fit(X, y).memory_.schedule
    assert model.memory_.peak <= model.memory_.total
    expected, least = model.model_.fingerprint(), model.memory_.total - 8 * X.nnz
    assert "histograms, sparse" in model.set_params(memory_limit=least).fit(X, y).memory_.schedule
    assert model.model_.fingerprint() == expected


def test_refusals_by_the_shape_and_then_by_the_cuts_lead_to_a_limit_that_is_enough():
    X = sparse.random_array((500, 50_000), density=1e-4, format="csr", rng=0)
    model, y = tb.TallyRegressor(n_estimators=1, memory_limit="1MB", device="cpu"), X.sum(axis=1)
    for _ in range(2):
        with pytest.raises(MemoryError, match="need at least") as refusal:
            model.fit(X, y)
        model.set_params(memory_limit=re.search(r"at least (.+?) \(", str(refusal.value))[1])
    assert is_sparse(model.fit(X, y))


def test_a_gpus_pool_keeps_to_the_plan(cupy):
    (X, y), model = make_sparse(3000), tb.TallyRegressor(n_estimators=1, max_depth=2, device="cuda")
    with state.emulator.settings(checks=False), pool_growth(cupy) as seen:
        model.fit(X, y, eval_set=[(X[:1000], y[:1000])])
    assert is_sparse(model)
    assert model.memory_.total / 2 < seen.peak <= model.memory_.total, model.memory_
    assert seen.left == 0


@pytest.mark.parametrize("share", [1, 0.5, 0.02])
def test_sampled_columns_need_no_more_memory(share):
    model = tb.TallyRegressor(
        n_estimators=1, max_depth=8, colsample_bytree=share, memory_limit="300MiB", n_jobs=2
    )
    assert (
        "sparse" in model.set_params(device="cpu").plan_memory(100_000, 20_000, n_nonzeros=5_000_000).schedule
    )


def test_a_bag_whose_boosters_sample_columns_keeps_to_the_limit():
    X = sparse.random_array((500, 1000), density=0.04, format="csr", rng=0)
    model = tb.TallyRegressor(effort="fast", learning_rate=1, crosses=False, memory_limit="9MB", device="cpu")
    assert is_sparse(model.fit(X, X.sum(axis=1)))
    assert model.recipe_.choices["n_bags"] > 1
    assert model.memory_.peak <= model.memory_.total <= 9e6
