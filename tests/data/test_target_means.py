"""Columns with many levels."""

import numpy as np
import pytest

import tallyboost as tb


def levels_with_effects(n_levels, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    level = rng.integers(0, n_levels, n_rows)
    return level[:, None], rng.normal(size=n_levels)[level], rng


@pytest.mark.parametrize("n_levels", [40, 255, 2000])
@pytest.mark.parametrize("time_ordered", [False, True])
def test_the_signal_is_kept(n_levels, time_ordered):
    X, effect, rng = levels_with_effects(n_levels, 60_000)
    y = effect + rng.normal(size=len(X)) / 2
    model = tb.TallyRegressor(categorical_features=[0], time_ordered=time_ordered).fit(X[:50_000], y[:50_000])
    assert model.score(X[50_000:], effect[50_000:]) > 0.97


@pytest.mark.parametrize("n_classes", [2, 4, 12])
def test_the_signal_is_kept_for_any_number_of_classes(n_classes):
    X, _, rng = levels_with_effects(600, 15_000)
    y = rng.integers(0, n_classes, 600)[X[:, 0]]
    model = tb.TallyClassifier(n_estimators=20, categorical_features=[0]).fit(X[:12_000], y[:12_000])
    assert model.score(X[12_000:], y[12_000:]) > 0.97


def test_more_levels_than_max_bin_keep_their_signal():
    X, effect, _ = levels_with_effects(12, 5000)
    assert tb.TallyRegressor(categorical_features=[0], max_bin=4).fit(X, effect).score(X, effect) > 0.99


@pytest.mark.parametrize("time_ordered", [False, True])
def test_a_rows_own_target_does_not_leak(time_ordered):
    """With two bins for the levels themselves, only a leak could fit the noise."""
    X, _, rng = levels_with_effects(3000, 6000)
    y = rng.normal(size=6000)
    model = tb.TallyRegressor(
        n_estimators=20, max_depth=2, max_bin=2, categorical_features=[0], time_ordered=time_ordered
    )
    model.fit(X, y, eval_set=[(X, y)])
    assert model.evals_result_["valid_0"]["mse"][-1] > 0.97 * y.var()


def test_held_out_rows_do_not_see_their_targets():
    X, _, rng = levels_with_effects(500, 10_000)
    model = tb.TallyRegressor(
        categorical_features=[0], early_stopping_rounds=5, eval_metric="r2", validation_fraction=0.4
    )
    assert max(model.fit(X, rng.normal(size=10_000)).evals_result_["valid_0"]["r2"]) < 0.01


def test_in_time_order_later_targets_teach_nothing():
    """Each level's two rows have one target. Only the later row may know that."""
    rng = np.random.default_rng(0)
    X, y = np.tile(np.arange(3000), 2)[:, None], np.tile(rng.normal(size=3000), 2)
    early = np.arange(6000) < 3000
    model = tb.TallyRegressor(
        n_estimators=100,
        categorical_features=[0],
        time_ordered=True,
        eval_metric="r2",
        max_depth=3,
        max_bin=2,
    )
    model.fit(X, y, eval_set={"early": (X, y, early), "late": (X, y, ~early)})
    assert model.evals_result_["early"]["r2"][-1] < 0.02
    assert model.evals_result_["late"]["r2"][-1] > 0.9


@pytest.mark.parametrize("n_levels", [33, 200])
def test_levels_that_matter_only_in_an_interaction_are_learned(n_levels):
    level, effect, rng = levels_with_effects(n_levels, 25_000)
    X = np.column_stack([level, rng.normal(size=len(level))])
    y = np.sign(effect) * X[:, 1]
    model = tb.TallyRegressor(categorical_features=[0]).fit(X[:20_000], y[:20_000])
    assert model.score(X[20_000:], y[20_000:]) > 0.95


def test_a_noise_column_with_many_levels_does_not_crowd_out_a_weak_signal():
    level, _, rng = levels_with_effects(250, 5000)
    X = np.column_stack([level, rng.normal(size=5000)])
    model = tb.TallyRegressor(n_estimators=1, max_depth=1, categorical_features=[0])
    assert model.fit(X, X[:, 1] / 8 + rng.normal(size=5000)).feature_importances_.tolist() == [0, 1]


def test_rows_of_weight_zero_are_absent_from_folds_and_held_out_rows():
    X, effect, rng = levels_with_effects(400, 3000)
    y, kept = effect + rng.normal(size=3000), rng.random(3000) < 0.7
    model = tb.TallyRegressor(n_estimators=5, categorical_features=[0], early_stopping_rounds=5)
    assert model.fit(X, y, kept).model_.fingerprint() == model.fit(X[kept], y[kept]).model_.fingerprint()
