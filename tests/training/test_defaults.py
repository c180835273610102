"""The trees' defaults suit targets of any unit, with outliers, ties or rare classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss

import tallyboost as tb
from tallyboost.losses import Quantile
from tests.training.test_workers import fit_on_workers


def features(n_rows, n_columns=10):
    rng = np.random.default_rng(5)
    X = pd.DataFrame(rng.uniform(-1, 1, (n_rows, n_columns))).add_prefix("x")
    return rng, X, (X.x0 + 2 * X.x1**2 - abs(X.x2)).to_numpy()


def with_huge_targets(marker, n_rows=6000):
    """Return a table, its targets, and the rows whose targets are ordinary."""
    rng, X, signal = features(n_rows, 30 if marker == "flag among many" else 10)
    kind = rng.integers(0, 80, n_rows)
    X["marker"] = {"level": pd.Categorical(kind), "threshold": kind}.get(marker, kind == 0)
    huge = -2e5 * rng.lognormal(signal / 3, 0.4)
    return X, np.where(kind == 0, huge, 0 if marker == "flag among zeros" else signal), kind > 0


def with_ties(n_rows=3000):
    rng = np.random.default_rng(2)
    X = rng.integers(0, 10, (n_rows, 4)).astype(float)
    return X, (X[:, 0] > 6) * np.where(X[:, 2] > 5, 900.0, 250.0)


def with_rare_classes(n_rows=6000):
    rng, X, signal = features(n_rows, 5)
    y = np.digitize(signal + rng.normal(0, 0.2, n_rows), [0, 1])
    y[:2], y[2:10] = 3, 4
    return X, y


@pytest.mark.parametrize("marker", ["flag", "flag among many", "flag among zeros", "level", "threshold"])
def test_a_few_huge_targets_spare_the_other_rows(marker):
    X, y, is_ordinary = with_huge_targets(marker)
    if marker == "flag among zeros":
        y[np.flatnonzero(~is_ordinary)[:30]] = 0
        X["marker"], is_ordinary = y != 0, y == 0
    model = tb.TallyRegressor(n_estimators=60, learning_rate=0.3).fit(X[:4000], y[:4000])
    assert np.median(abs(model.predict(X) - y)[4000:][is_ordinary[4000:]]) < 0.15


@pytest.mark.parametrize(("share", "size", "unit"), [(0.08, 25, 1), (0.03, 900, 0)])
def test_a_column_that_flags_a_milder_tail_is_open_to_every_root(share, size, unit):
    rng, X, signal = features(2000)
    X["flag"] = rng.random(2000) < share
    y = np.where(X.flag, size * rng.uniform(1, 2, 2000), unit * signal)
    model = tb.TallyRegressor(n_estimators=8).fit(X, y).model_
    assert set(model.nodes["feature"][model.tree_starts[:-1]]) == {10}


def test_huge_counts_spare_the_other_rows():
    rng, X, signal = features(3000, 4)
    X["flag"] = rng.random(3000) < 0.02
    y = np.exp(signal) * np.where(X.flag, 1e6, 1)
    model = tb.TallyRegressor(loss="poisson", n_estimators=80, learning_rate=0.3).fit(X, y)
    assert np.median(abs(np.log(model.predict(X) / y))[~X.flag]) < 0.1


def test_given_settings_hold_among_huge_targets():
    X, y, _ = with_huge_targets("flag", 2000)
    model = tb.TallyRegressor(n_estimators=8, colsample_bynode=0.1, min_child_weight=7).fit(X, y).model_
    assert len(set(model.nodes["feature"][model.tree_starts[:-1]])) > 3
    assert model.covers.min() >= 7


@pytest.mark.parametrize("noise", [0.7, 1.8])
def test_ordinary_targets_keep_the_sampling_and_the_least_leaf(noise):
    rng, X, signal = features(2000)
    y = rng.lognormal(signal, noise)
    default, given = (
        tb.TallyRegressor(n_estimators=5, **settings).fit(X, y).model_.fingerprint()
        for settings in ({}, {"colsample_bynode": 0.5, "min_child_weight": 5, "reg_lambda": 1})
    )
    assert default == given


def test_a_tree_without_limits_has_room_for_a_leaf_of_each_row():
    X, y = np.arange(200.0)[:, None], np.arange(200.0)
    y[-2:] = 1e6, 2e6
    model = tb.TallyRegressor(n_estimators=1, learning_rate=1, max_depth=None, reg_lambda=0).fit(X, y)
    assert len(set(model.predict(X))) > 100


@pytest.mark.parametrize("constant_hessian", [False, True])
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_the_targets_unit_does_not_matter(loss, constant_hessian):
    rng, X, signal = features(1500, 3)
    X["shop"] = pd.Categorical(rng.zipf(1.5, 1500) % 40)
    y = rng.gamma(3, np.exp(signal + np.sin(X.shop.astype(int))))
    model = tb.TallyRegressor(loss=loss, n_estimators=8, max_depth=3, constant_hessian=constant_hessian)
    expected = model.fit(X, y).predict(X)
    for unit in (2.0**-24, 2.0**24):
        np.testing.assert_allclose(model.fit(X, y * unit).predict(X) / unit, expected, rtol=1e-3)


def test_nor_does_the_unit_of_a_users_hessians():
    _, X, y = features(500, 3)
    small, plain = (
        tb.TallyRegressor(loss=lambda y, score, c=c: (c * (score - y), c), n_estimators=5)
        .fit(X, y)
        .predict(X)
        for c in (2.0**-24, 1.0)
    )
    np.testing.assert_allclose(small, plain, atol=1e-4)


@pytest.mark.parametrize(("reg_lambda", "penalty"), [(None, 0.003), (1.0, 1.0), (0.25, 0.25)])
def test_a_given_penalty_is_in_units_of_hessians(reg_lambda, penalty):
    X, y = np.repeat([[0.0], [1.0]], 100, axis=0), np.repeat([0.002, 0.004], 100)
    model = tb.TallyRegressor(loss="poisson", n_estimators=1, learning_rate=1, reg_lambda=reg_lambda).fit(
        X, y
    )
    step = 100 * 0.001 / (100 * 0.003 + penalty)
    np.testing.assert_allclose(model.predict([[0], [1]]), 0.003 * np.exp([-step, step]), rtol=1e-4)


@pytest.mark.parametrize("rate", [0.6, 1.0])
@pytest.mark.parametrize("task", ["multiclass", "one tree each", "binary", "multilabel"])
def test_rare_classes_do_not_diverge(task, rate):
    X, y = with_rare_classes()
    is_rare = (X.x0 + X.x3 > 1.7).to_numpy() & (np.arange(len(y)) % 2 == 0)
    y = {"binary": is_rare, "multilabel": np.c_[is_rare, y == 4].astype(int)}.get(task, y)
    strategy = "one_output_per_tree" if task == "one tree each" else "multi_output_tree"
    model = tb.TallyClassifier(n_estimators=25, learning_rate=rate, multi_strategy=strategy)
    (losses,) = model.fit(X, y, eval_set=[(X, y)]).evals_result_["valid_0"].values()
    prior = tb.TallyClassifier(n_estimators=1, learning_rate=1e-9).fit(X, y, eval_set=[(X, y)])
    assert max(losses) < prior.evals_result_["valid_0"]["logloss"][0]
    assert np.diff(losses).max() < 0.05 * losses[0]


def test_a_given_step_limit_replaces_that_for_rare_classes():
    X, y = with_rare_classes(2000)
    default, given = (
        tb.TallyClassifier(n_estimators=1, learning_rate=0.5, max_delta_step=limit)
        .fit(X, y)
        .model_.values.max()
        for limit in (0, 3)
    )
    assert (default, given) == (2, 3)


@pytest.mark.parametrize("scale", [1e-6, -1.0])
@pytest.mark.parametrize("level", [0.3, 0.5, 0.6])
def test_quantiles_learn_tied_targets(level, scale):
    X, y = with_ties()
    y *= scale
    predicted = tb.TallyRegressor(n_estimators=100, loss=Quantile(level)).fit(X, y).predict(X)
    assert mean_pinball_loss(y, predicted, alpha=level) < 0.01 * abs(y).mean()


def awkward_fit(kind):
    if kind == "outliers":
        X, y, _ = with_huge_targets("level", 700)
        return tb.TallyRegressor(n_estimators=2, max_depth=3), X.iloc[:, -3:], y
    if kind == "long tail":
        rng, X, signal = features(700, 3)
        return tb.TallyRegressor(n_estimators=2, max_depth=3), X, rng.lognormal(signal, 1.8)
    if kind == "ties":
        return tb.TallyRegressor(loss=Quantile([0.3, 0.5]), n_estimators=4, learning_rate=0.8), *with_ties(
            700
        )
    if kind == "rare classes":
        return tb.TallyClassifier(n_estimators=2, max_depth=3, learning_rate=1), *with_rare_classes(700)
    X, y = with_ties(700)
    return tb.TallyRegressor(loss="tweedie", n_estimators=2, categorical_features=[0]), X, y * 1e-9


@pytest.mark.parametrize("kind", ["outliers", "long tail", "ties", "rare classes", "tiny unit"])
def test_workers_and_devices_find_the_same_defaults(kind, device):
    model, X, y = awkward_fit(kind)
    fit_on_workers(model, {"X": X, "y": y}, 2, 0, device)
