"""Automatic rounds, the folds that validate them, and what those folds give."""

import pickle

import numpy as np
import pytest
from scipy import special
from sklearn import metrics
from sklearn.datasets import make_friedman1

import tallyboost as tb
from tallyboost.model.ensemble import Model, trees_of
from tests.automatic.tables import shops, shorten
from tests.problems import make_outputs, make_problem

X, Y = make_friedman1(1200, noise=1, random_state=0)
NEW_X, NEW_Y = make_friedman1(3000, noise=1, random_state=1)


@pytest.fixture(scope="module")
def default():
    return tb.TallyRegressor().fit(X, Y)


def test_the_default_beats_a_plain_booster(default):
    plain = tb.TallyRegressor(n_estimators=100).fit(X, Y)
    ours, theirs = (metrics.mean_squared_error(NEW_Y, model.predict(NEW_X)) for model in (default, plain))
    assert ours < 0.8 * theirs


def test_the_score_is_that_of_the_held_out_predictions_and_is_honest(default):
    assert default.best_score_ == pytest.approx(metrics.mean_squared_error(Y, default.oof_predictions_), 1e-5)
    assert default.best_score_ == default.evals_result_["valid_0"]["mse"][default.best_iteration_]
    on_new_rows = metrics.mean_squared_error(NEW_Y, default.predict(NEW_X))
    assert on_new_rows < default.best_score_ < 1.5 * on_new_rows  # one booster is worse than the mean of five


def test_the_bag_is_one_ordinary_model(default):
    assert default.model_.n_trees == default.n_estimators_ == default.apply(X[:2]).shape[1]
    *_, last = default.staged_predict(X[:5])
    np.testing.assert_array_equal(last, default.predict(X[:5]))
    assert len(default.evals_result_["valid_0"]["mse"]) == default.n_estimators_


def test_the_recipe_says_what_it_chose_and_is_stored(default, tmp_path):
    assert default.recipe_.choices["n_bags"] == 5
    assert "a probe at 0.25 was best after" in str(default.recipe_)
    default.save(tmp_path / "model")
    loaded, unpickled = tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(default))
    for other in (loaded, unpickled):
        assert (other.recipe_, other.best_score_) == (default.recipe_, default.best_score_)
    np.testing.assert_array_equal(unpickled.oof_predictions_, default.oof_predictions_)
    assert not hasattr(loaded, "oof_predictions_")


def test_each_held_out_prediction_is_by_one_booster_that_never_saw_its_target(short):
    def fit(y):  # with early stopping, no row rejoins, and with a rate and no crosses, no probe has a say
        return tb.TallyRegressor(early_stopping_rounds=99, learning_rate=0.3, crosses=False, max_depth=3).fit(
            X, y
        )

    model = fit(Y)
    trees, stored = trees_of(model.model_), model.model_
    by_booster = []
    for first in range(5):
        model.model_ = Model.from_trees(stored.schema, stored.link, np.zeros(1), trees[first::5])
        by_booster.append(stored.base_score + 5 * model.predict(X))
    folds = np.abs(by_booster - model.oof_predictions_).argmin(axis=0)
    np.testing.assert_allclose(np.choose(folds, by_booster), model.oof_predictions_, rtol=1e-5)
    assert np.bincount(folds).tolist() == [240] * 5

    swapped, rows = Y.copy(), np.flatnonzero(folds == 2)
    swapped[rows] = Y[rows[::-1]]
    np.testing.assert_allclose(fit(swapped).oof_predictions_[rows], model.oof_predictions_[rows], rtol=1e-6)


def test_noise_scores_no_better_than_a_constant_through_target_means_or_crosses():
    frame, _ = shops(4000, n_shops=400)
    y = np.random.default_rng(1).normal(size=4000)
    model = tb.TallyRegressor(effort="fast", n_bags=5).fit(frame, y)
    assert 0.995 * y.var() < model.best_score_ < 1.03 * y.var()


@pytest.mark.parametrize("is_told", [True, False], ids=["groups", "copies"])
def test_rows_of_one_group_do_not_score_each_other(is_told):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(300), 4))
    rows = rng.normal(size=(300, 4))[groups] + rng.normal(size=(1200, 4)) / 1000 * is_told
    y = rng.normal(size=300)[groups]
    model = tb.TallyRegressor(effort="fast").fit(rows, y, groups=groups if is_told else None)
    assert model.best_score_ > 0.7 * y.var()


def test_a_row_that_is_a_third_of_the_table_is_in_every_fold():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(3000, 4)) + 3) * (rng.random((3000, 1)) > 1 / 3)
    y = (rows[:, 0] + rng.normal(size=3000) < 2) & rows.any(axis=1)
    model = tb.TallyClassifier(effort="fast").fit(rows, y)
    assert model.oof_predictions_[~rows.any(axis=1), 1].max() < 0.02


def test_the_few_rows_of_an_oversampled_class_do_not_score_themselves():
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.normal(size=(1000, 8)), np.repeat(rng.normal(size=(6, 8)), 160, axis=0)])
    model = tb.TallyClassifier(effort="fast", n_bags=5).fit(rows, np.arange(len(rows)) >= 1000)
    assert model.best_score_ > 0.5


@pytest.mark.parametrize("n_groups", [2, 3, 4])
def test_fewer_groups_than_folds(short, n_groups):
    model = tb.TallyRegressor().fit(X, Y, groups=np.arange(len(Y)) % n_groups)
    assert model.best_score_ == pytest.approx(metrics.mean_squared_error(Y, model.oof_predictions_), 1e-5)


def test_a_warm_start_does_not_validate_on_rows_that_its_model_may_have_seen(short):
    model = tb.TallyRegressor(warm_start=True).fit(X, Y)
    n_rounds = model.n_estimators_
    assert model.fit(X, Y).n_estimators_ == n_rounds + 100
    assert not hasattr(model, "best_score_")
    assert "needs an eval set" in str(model.recipe_)
    model.fit(X, Y, eval_set=[(NEW_X, NEW_Y)])
    assert model.best_score_ == pytest.approx(metrics.mean_squared_error(NEW_Y, model.predict(NEW_X)), 1e-5)


def test_a_low_rate_gets_more_rounds(short):
    fits = (
        tb.TallyRegressor(n_bags=1, crosses=False, learning_rate=rate).fit(X, Y) for rate in (0.14, 0.014)
    )
    usual, low = (model.best_score_ for model in fits)
    assert low < 1.1 * usual


def test_rows_in_time_order_are_validated_on_the_last_and_still_learn_from_them():
    rng = np.random.default_rng(0)
    rows, is_new = rng.normal(size=(1000, 2)), np.arange(1000) >= 900
    rows[:, 1] = is_new
    model = tb.TallyRegressor(time_ordered=True).fit(rows, rows[:, 0] + 3 * is_new)
    assert np.flatnonzero(~np.isnan(model.oof_predictions_)).tolist() == list(range(850, 1000))
    assert np.diff(model.predict([[0, 0], [0, 1]])) > 2.7


def test_every_fold_has_its_share_of_a_rare_class(short):
    rows, _ = make_problem("binary", 600)
    y = np.repeat(["common", "rare", "single"], [594, 5, 1])
    model = tb.TallyClassifier(eval_metric="logloss").fit(rows, y)
    assert model.oof_predictions_.shape == (600, 3)
    assert model.best_score_ == pytest.approx(metrics.log_loss(y, model.oof_predictions_), 1e-5)


def test_weights_and_margins_count_in_the_folds(short):
    rng = np.random.default_rng(0)
    weights, margin = rng.integers(0, 3, len(Y)), rng.normal(size=len(Y))
    for loss, y in (("squared_error", Y + margin), ("poisson", rng.poisson(Y * np.exp(margin)))):
        model = tb.TallyRegressor(loss=loss).fit(X, y, weights, base_margin=margin)
        predicted, counts = model.oof_predictions_, weights > 0
        np.testing.assert_array_equal(np.isnan(predicted), ~counts)
        score = metrics.mean_squared_error if loss == "squared_error" else metrics.mean_poisson_deviance
        assert model.best_score_ == pytest.approx(
            score(y[counts], predicted[counts], sample_weight=weights[counts]), 1e-4
        )


def test_an_eval_set_decides_the_stop():
    model = tb.TallyRegressor(effort="fast").fit(X, Y, eval_set=[(X, Y), (NEW_X, 30 - NEW_Y)])
    history = model.evals_result_["valid_1"]["mse"]
    assert (list(model.evals_result_), model.n_estimators_) == (["valid_0", "valid_1"], 1)
    assert model.best_score_ == min(history)
    assert history[0] == pytest.approx(metrics.mean_squared_error(30 - NEW_Y, model.predict(NEW_X)), 1e-5)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["itself", "reversed"])
def test_the_training_set_as_an_eval_set_does_not(short, order):
    watched, alone = (
        tb.TallyRegressor().fit(X, Y, eval_set=evals) for evals in ([(X[order], Y[order])], None)
    )
    assert watched.model_.fingerprint() == alone.model_.fingerprint()
    last = watched.evals_result_["valid_0"]["mse"][-1]
    assert last == pytest.approx(metrics.mean_squared_error(Y, watched.predict(X)), 1e-5)


def test_other_rows_with_the_same_targets_or_table_do(short):
    is_even = np.arange(len(Y)) % 2 == 0
    for weights, other in ((None, (X + 0.1, Y)), (is_even, (X, Y, ~is_even))):
        model = tb.TallyRegressor().fit(X, Y, weights, eval_set=[other])
        assert "stopped by the eval set" in str(model.recipe_)


def test_the_total_is_that_of_predictions_and_not_of_cross_fitted_means():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(400, size=2000), rng.normal(size=2000)])
    y = rng.poisson(np.exp(rng.normal(size=400)[rows[:, 0].astype(int)]) / 5) * rng.gamma(2, 50, 2000)
    for n_bags in (1, 3):
        model = tb.TallyRegressor(
            loss="tweedie", effort="fast", categorical_features=[0], n_bags=n_bags, crosses=False
        )
        assert model.fit(rows, y).predict(rows).sum() == pytest.approx(y.sum(), 1e-4)


def test_given_parameters_are_obeyed(short):
    given = {"max_depth": 2, "learning_rate": 0.3, "n_bags": 3, "validation_fraction": 0.1, "crosses": False}
    model = tb.TallyRegressor(**given, min_samples_leaf=40).fit(X, Y)
    assert model.trees_to_dataframe()["depth"].max() == 2
    assert model.trees_to_dataframe()["cover"].min() >= 40
    np.testing.assert_allclose(model.model_.tree_weights, 0.3 / 3, rtol=1e-6)
    assert np.count_nonzero(~np.isnan(model.oof_predictions_)) == 360
    assert not model.model_.schema.crosses


def test_each_booster_gets_the_given_rates_and_patience():
    rates = tb.TallyRegressor(
        n_bags=2, learning_rate=lambda turn: 1 / (1 + turn % 3), early_stopping_rounds=3
    ).fit(X, Y)
    np.testing.assert_allclose(rates.model_.tree_weights[:6], np.repeat([1, 1 / 2, 1 / 3], 2) / 2, rtol=1e-6)
    assert len(rates.evals_result_["valid_0"]["mse"]) == rates.n_estimators_ + 2 * 3


def test_a_number_of_rounds_is_one_plain_booster():
    spelled_out = {"learning_rate": 0.1, "max_depth": 6, "subsample": 1.0, "colsample_bytree": 1.0}
    model, same = (tb.TallyRegressor(n_estimators=7, **more).fit(X, Y) for more in ({}, spelled_out))
    assert (model.n_estimators_, model.model_.fingerprint()) == (7, same.model_.fingerprint())
    assert not any(hasattr(model, name) for name in ("recipe_", "oof_predictions_", "best_score_"))


@pytest.mark.parametrize(
    ("parameters", "arguments", "reason"),
    [
        ({}, {"X": X[:99], "y": Y[:99]}, "99 rows are too few"),
        ({}, {"X": X[:200], "y": Y[:200], "groups": np.zeros(200)}, "no group can be spared"),
        ({"drop_rate": 0.01}, {"X": X[:200], "y": Y[:200]}, "DART"),
        ({"loss": lambda y, score: (score - y, 1.0)}, {"X": X[:200], "y": Y[:200]}, "needs an eval_metric"),
    ],
)
def test_what_cannot_be_validated_is_a_plain_booster_that_says_why(parameters, arguments, reason):
    model, plain = (tb.TallyRegressor(**parameters, n_estimators=n).fit(**arguments) for n in ("auto", 100))
    assert model.model_.fingerprint() == plain.model_.fingerprint()
    assert reason in str(model.recipe_)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"n_estimators": 9, "n_bags": 2}, "n_bags=2 needs n_estimators='auto'"),
        ({"n_estimators": 9, "crosses": "numbers"}, "crosses='numbers' needs n_estimators='auto'"),
        ({"n_bags": 2, "time_ordered": True}, "validate on the past"),
        ({"n_bags": 4, "validation_fraction": 0.3}, "cannot each hold out"),
        ({"effort": "high"}, "'fast' or 'balanced' or 'best'"),
    ],
)
def test_levers_that_cannot_take_effect_are_refused(parameters, words):
    with pytest.raises(ValueError, match=words):
        tb.TallyRegressor(**parameters).fit(X, Y)


def test_what_a_plain_booster_has_no_use_for_is_not_ignored_quietly():
    with pytest.warns(UserWarning, match="n_bags=3 has no effect.*too few"):
        tb.TallyRegressor(n_bags=3).fit(X[:50], Y[:50])
    with pytest.warns(UserWarning, match="effort='best' has no effect"):
        tb.TallyRegressor(n_estimators=1, effort="best").fit(X, Y)


def test_effort_shrinks_as_tables_grow():
    shapes = [(100_000, 20), (200_000, 20), (1_000_000, 20)]
    plans = [tb.TallyRegressor(device="cpu").plan_memory(*shape).buffers for shape in shapes]
    assert [plan["training scores"] / (4 * rows) for plan, (rows, _) in zip(plans, shapes, strict=True)] == [
        5,
        1,
        1,
    ]
    assert [plan["bins"] / rows for plan, (rows, _) in zip(plans, shapes, strict=True)] == [104, 104, 20]


def test_probabilities_that_are_too_extreme_are_tempered(monkeypatch):
    shorten(monkeypatch, 10)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 5))
    y = rng.random(6000) < special.expit(2 * rows[:, 0])
    model = tb.TallyClassifier(learning_rate=0.9, n_bags=2).fit(rows[:2000], y[:2000])
    assert model.model_.tree_weights.max() < 0.9 * 0.9 / 2
    assert model.best_score_ == pytest.approx(metrics.log_loss(y[:2000], model.oof_predictions_), 1e-5)
    before = next(
        value for value in reversed(model.evals_result_["valid_0"]["logloss"]) if value != model.best_score_
    )
    assert model.best_score_ < 0.97 * before


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_rare_claims_beat_a_constant_and_add_up_to_the_total(loss):
    rng = np.random.default_rng(0)
    rows, exposure = rng.normal(size=(16_000, 3)), rng.uniform(0.1, 1, 16_000)
    y = rng.poisson(exposure * np.exp(rows[:, 0] / 2 - 2)) * (
        rng.gamma(1, 900, 16_000) if loss == "tweedie" else 1
    )
    old, new, margin = slice(6000), slice(6000, None), np.log(exposure)
    model = tb.TallyRegressor(loss=loss, effort="fast").fit(rows[old], y[old], base_margin=margin[old])
    predicted, constant = (
        model.predict(rows, base_margin=margin),
        exposure * y[old].sum() / exposure[old].sum(),
    )
    assert predicted[old].sum() == pytest.approx(y[old].sum(), 1e-3)
    ours, theirs = (
        metrics.mean_tweedie_deviance(y[new], own[new], power=1.3) for own in (predicted, constant)
    )
    assert ours < theirs


def test_the_folds_calibrate_intervals():
    model = tb.TallyDistributionRegressor().fit(X, Y)
    lower, upper = model.predict_interval(NEW_X)
    assert model.is_calibrated_
    assert 0.88 < np.mean((lower <= NEW_Y) & (upper >= NEW_Y)) < 0.95


def test_some_boosters_grow_a_tree_for_each_of_few_targets(short):
    rows, y = make_outputs(3, 400)
    mixed, shared = (
        tb.TallyRegressor(multi_strategy=own).fit(rows, y) for own in ("auto", "multi_output_tree")
    )
    assert set(np.diff(mixed.model_.round_starts)) == {1, 3}
    assert set(np.diff(shared.model_.round_starts)) == {1}
    assert mixed.best_score_ == pytest.approx(np.mean((mixed.oof_predictions_ - y) ** 2), 1e-5)


def test_one_report_covers_the_whole_fit(short, capsys):
    model = tb.TallyRegressor(verbose=1).fit(X, Y)
    rounds, totals = zip(
        *(map(int, line.split()[1].split("/")) for line in capsys.readouterr().out.splitlines()), strict=True
    )
    assert rounds == tuple(range(1, model.n_estimators_ + 1))
    assert totals[-1] == model.n_estimators_
