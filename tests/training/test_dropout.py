import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import tallyboost as tb
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.training.variants.dart import Dropout
from tests.problems import estimator, make_problem

X, y = make_problem("regression", 600)
VALID = make_problem("regression", 300, seed=1)


def test_max_drop_keeps_an_even_choice_of_the_rounds_that_would_be_dropped():
    capped = [Dropout(0.5, seed, 20).dropped(1000) for seed in range(200)]
    assert {len(dropped) for dropped in capped} == {20}
    assert set(capped[3]) < set(Dropout(0.5, 3).dropped(1000))
    assert np.mean(capped) == pytest.approx(500, abs=15)
    assert Dropout(0.5, 3, 20).dropped(20).tolist() == Dropout(0.5, 3).dropped(20).tolist()


def test_the_last_rounds_weight_shows_that_fifty_are_dropped_by_default():
    model = tb.TallyRegressor(n_estimators=70, max_depth=1, learning_rate=1.0, drop_rate=1.0)
    assert model.fit(X, y).model_.tree_weights[-1] == np.float32(1 / 51)
    assert model.set_params(max_drop=None).fit(X, y).model_.tree_weights[-1] == np.float32(1 / 70)
    with pytest.warns(UserWarning, match="max_drop=5 has no effect without a drop_rate"):
        model.set_params(max_drop=5, drop_rate=0).fit(X, y)


@parametrize_with_checks([tb.TallyRegressor(n_estimators=6, learning_rate=1.0, drop_rate=0.4, max_depth=3)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_matches_a_plain_loop_that_sums_all_kept_trees():
    dataset, rate, options = tb.Dataset(X, y), 0.5, {"max_depth": 3, "colsample_bynode": 1.0}
    trees, weights = np.empty((0, len(y))), np.empty(0)
    for iteration in range(15):
        dropped = np.isin(np.arange(iteration), Dropout(0.3, 7).dropped(iteration))
        score, k = y.mean() + (weights * ~dropped) @ trees, dropped.sum()
        trees = np.vstack([trees, tb.grow_tree(dataset, score - y, 1.0, **options).predict(X)])
        weights[dropped] *= k / (k + rate)
        weights = np.append(weights, rate / (k + rate) if k else rate)
    model = tb.TallyRegressor(n_estimators=15, learning_rate=rate, drop_rate=0.3, random_state=7, **options)
    np.testing.assert_allclose(model.fit(X, y).model_.tree_weights, weights, rtol=1e-6)
    np.testing.assert_allclose(model.predict(X), y.mean() + weights @ trees, atol=1e-4)


def test_the_share_that_is_dropped_is_the_rate():
    dropped = [set(Dropout(0.2, seed).dropped(iteration)) for seed in (0, 1) for iteration in (5000, 5001)]
    assert [len(own) for own in dropped] == pytest.approx([1000] * 4, rel=0.1)
    assert [len(dropped[0] & own) for own in dropped[1:]] == pytest.approx([200] * 3, rel=0.25)


def test_a_round_walks_only_the_dropped_trees(monkeypatch):
    walked, add_trees = [], CpuBackend.add_trees

    def counting(backend, forest, *arrays):
        walked.append(len(forest.weights))
        add_trees(backend, forest, *arrays)

    monkeypatch.setattr(CpuBackend, "add_trees", counting)
    estimator("regression", n_estimators=60, drop_rate=0.05, device="cpu").fit(X, y, eval_set=[VALID])
    n_dropped = sum(len(Dropout(0.05).dropped(iteration)) for iteration in range(60))
    assert sum(walked) == 60 + 3 * n_dropped  # a new tree is walked only for the eval set


def test_early_stopping_gives_the_model_as_it_stood_at_the_best_round():
    model = estimator("regression", n_estimators=300, learning_rate=2.0, drop_rate=0.1, eval_metric="mse")
    stopped = clone(model).set_params(early_stopping_rounds=10).fit(X, y, eval_set=[VALID])
    history = stopped.evals_result_["valid_0"]["mse"]
    assert len(history) == stopped.n_estimators_ + 10
    assert mean_squared_error(VALID[1], stopped.predict(VALID[0])) == pytest.approx(min(history), rel=1e-5)
    shorter = model.set_params(n_estimators=stopped.n_estimators_).fit(X, y)
    assert stopped.model_.fingerprint() == shorter.model_.fingerprint()


@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
def test_devices_and_limits_give_one_model(device, strategy):
    table, labels = make_problem("multiclass", 300)
    model = estimator("multiclass", n_estimators=12, max_depth=2, drop_rate=0.9, multi_strategy=strategy)
    fits = [
        clone(model).set_params(**resources).fit(table, labels, eval_set=[(table[:99], labels[:99])])
        for resources in ({"device": "cpu"}, {"device": device, "n_jobs": 1, "memory_limit": "4MiB"})
    ]
    assert fits[0].model_.fingerprint() == fits[1].model_.fingerprint()
    assert fits[0].evals_result_ == fits[1].evals_result_


def test_paged_bins_give_the_same_model_within_the_plan():
    table = np.random.default_rng(0).integers(0, 9, (100_000, 160), np.uint8)
    data = tb.Dataset(table, table[:, 0] * table[:, 1])
    model = tb.TallyRegressor(n_estimators=11, max_depth=2, drop_rate=0.95, device="cpu", n_jobs=1)
    ample = model.fit(data).model_.fingerprint()
    model.set_params(memory_limit=table.nbytes).fit(table, table[:, 0] * table[:, 1])
    assert model.model_.fingerprint() == ample
    assert model.memory_.peak <= model.memory_.total <= table.nbytes


def test_scores_do_not_drift_as_trees_leave_and_return():
    model = tb.TallyRegressor(n_estimators=200, learning_rate=1.0, drop_rate=0.3, max_depth=2)
    history = model.fit(X, y, eval_set=[(X, y), VALID]).evals_result_
    for (table, target), own in zip([(X, y), VALID], history.values(), strict=True):
        assert own["mse"][-1] == pytest.approx(mean_squared_error(target, model.predict(table)), rel=1e-5)
    np.testing.assert_allclose(model.shap_values(X[:20]).sum(axis=1), model.predict(X[:20]), atol=1e-5)


def test_a_saved_model_goes_on_as_if_unbroken(tmp_path):
    model = estimator("regression", n_estimators=10, drop_rate=0.3)
    model.fit(X, y).save(tmp_path / "model")
    continued = tb.load(tmp_path / "model").set_params(warm_start=True, n_estimators=20).fit(X, y)
    assert continued.model_.fingerprint() == model.set_params(n_estimators=20).fit(X, y).model_.fingerprint()


@pytest.mark.parametrize(("before", "after"), [(0.0, 0.3), (0.3, 0.0), (0.3, 0.6)])
def test_a_warm_start_may_change_the_rate(before, after):
    model = estimator("regression", n_estimators=8, drop_rate=before, eval_metric="mse", warm_start=True)
    first = mean_squared_error(VALID[1], model.fit(X, y).predict(VALID[0]))
    model.set_params(n_estimators=14, drop_rate=after).fit(X, y, eval_set=[VALID])
    history = model.evals_result_["valid_0"]["mse"]
    last = mean_squared_error(VALID[1], model.predict(VALID[0]))
    assert (history[7], history[-1]) == pytest.approx((first, last), rel=1e-5)
