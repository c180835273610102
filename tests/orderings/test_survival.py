"""The survival model's gradients, curves, concordance and input."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp
from sklearn.model_selection import GridSearchCV

import tallyboost as tb
from tallyboost.losses.survival import SURVIVAL_LOSSES as LOSSES
from tallyboost.training.variants import calibration_rows
from tests.orderings.derivatives import derivatives, mean_loss
from tests.orderings.tables import SURVIVAL_LOSSES, bounds_of, make_times, true_risk

NOISES = {"weibull": stats.gumbel_l, "lognormal": stats.norm, "loglogistic": stats.logistic}


def survival(**options):
    return tb.TallySurvival(**{"n_estimators": 5, "max_depth": 3, **options})


def featureless(y, weight=None, margin=None, **options):
    return survival(n_estimators=1, **options).fit(np.zeros((len(y), 1)), y, weight, base_margin=margin)


@pytest.mark.parametrize("decimals", [0, 2, 9])
@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (25, 5000)])
def test_coxs_gradients_are_those_of_a_quadratic_reference(device, decimals, spread, offset):
    X, y = make_times(700, decimals=decimals)
    weight = np.random.default_rng(0).choice([0, 0.75, 40], len(y))
    scores = (offset + spread * true_risk(X)).astype(np.float32)
    at_risk = (y["f1"] >= y["f1"][:, None]) & (weight > 0)  # (times, rows)
    events, own = np.flatnonzero(y["f0"] * weight), scores.astype(float)
    log_totals = logsumexp(np.where(at_risk[events], own, -np.inf), b=weight, axis=1)
    expected = weight[events] @ np.exp(np.where(at_risk[events], own - log_totals[:, None], -np.inf))
    gradient, hessian = derivatives(device, LOSSES["cox"], scores, y=y, weight=weight)
    np.testing.assert_allclose(gradient, (expected - y["f0"]) * (weight > 0), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(hessian, expected, rtol=1e-6, atol=1e-30)
    loss = weight[events] @ (log_totals - own[events]) / weight.sum()
    assert mean_loss(device, LOSSES["cox"], scores, y=y, weight=weight) == pytest.approx(loss, rel=1e-9)


def censored_every_way(n_rows=400):
    X, y = make_times(n_rows, decimals=4)
    times, kinds = y["f1"], np.arange(n_rows) % 4
    return X, np.column_stack(
        [times * np.array([1, 1, 0, 0.6])[kinds], times * np.array([1, np.inf, 1, 1.2])[kinds]]
    )


def plain_losses(loss, bounds, risks, scale):
    with np.errstate(all="ignore"):
        noise, (low, high) = NOISES[loss], (np.log(bounds).T + risks) / scale
        chance = np.where(low > 0, noise.sf(low) - noise.sf(high), noise.cdf(high) - noise.cdf(low))
        return -np.where(low == high, noise.logpdf(low) - np.log(scale), np.log(chance))


@pytest.mark.parametrize("loss", NOISES)
def test_failure_time_formulas_are_scipys_and_their_finite_differences(loss):
    X, bounds = censored_every_way()
    risks, scale, step = true_risk(X), 0.9, 1e-4
    logarithms = np.log(bounds.T.clip(1e-300, 1e300))
    value, slope = LOSSES[loss].loss_and_slope(risks, *logarithms, np.float64(scale))
    gradient, hessian = LOSSES[loss].risk_derivatives(risks, *logarithms, np.float64(scale))
    below, here, above = (plain_losses(loss, bounds, risks + shift, scale) for shift in (-step, 0, step))
    narrow, wide = (plain_losses(loss, bounds, risks, scale * np.exp(shift)) for shift in (-step, step))
    np.testing.assert_allclose(value, here, atol=1e-9)
    np.testing.assert_allclose(slope, (wide - narrow) / (2 * step), atol=1e-5)
    np.testing.assert_allclose(gradient / scale**2, (above - below) / (2 * step), atol=1e-6)
    curvature = (above - 2 * here + below) / step**2 * scale**2
    np.testing.assert_allclose(hessian, np.maximum(curvature, abs(gradient) / scale / 4), atol=1e-5)


@pytest.mark.parametrize("loss", NOISES)
def test_failure_time_formulas_point_the_right_way_however_far_off(loss):
    bounds = np.array([[0.0, 0.0], [-1e9, 0.0], [0.0, 1e9], [0.0, 1e-4], [-50.0, 50.0], [-1e9, 1e9]]).T[
        ..., None
    ]
    risks = np.array([-1e4, -300, -30, -3, 0, 3, 30, 300, 1e4])
    for scale in np.array([2.0**-10, 1, 2.0**10]):
        value, slope = LOSSES[loss].loss_and_slope(risks, *bounds, scale)
        gradient, hessian = LOSSES[loss].risk_derivatives(risks, *bounds, scale)
        assert np.isfinite([value, slope, gradient, hessian]).all()
        assert (abs(gradient) <= 4 * scale * hessian).all()
        assert (gradient[bounds[0] + risks > scale] > 0).all()
        assert (gradient[bounds[1] + risks < -scale] < 0).all()


@pytest.mark.parametrize("loss", NOISES)
def test_the_scale_and_the_curves_are_those_of_maximum_likelihood(device, loss):
    X, bounds = censored_every_way()
    risks, weight, times = true_risk(X), np.arange(len(X)) % 3, np.array([0, 0.1, 1, 3])

    def total(shift, scale):
        return np.average(plain_losses(loss, bounds, risks + shift, scale), weights=weight)

    best_alone = optimize.minimize_scalar(lambda scale: total(0, scale), bounds=(0.1, 3)).fun
    found = mean_loss(device, LOSSES[loss], risks, y=bounds, weight=weight)
    assert found == pytest.approx(best_alone, abs=1e-5)
    shift, scale = optimize.minimize(lambda both: total(*both), [0, 1], method="Nelder-Mead").x
    model, rows = featureless(bounds, weight, risks, loss=loss, device=device), np.zeros((9, 1))
    assert model.scale_ == pytest.approx(scale, rel=0.003)
    with np.errstate(divide="ignore"):
        expected = NOISES[loss].sf((np.log(times) + risks[:9, None] + shift) / scale)
    np.testing.assert_allclose(model.predict_survival_function(rows, times, risks[:9]), expected, atol=0.003)
    medians = model.predict_median_time(rows, risks[:9])
    np.testing.assert_allclose(model.predict_survival_function(rows, medians, risks[:9]).diagonal(), 0.5)


def kaplan_meier(y):
    return stats.ecdf(stats.CensoredData.right_censored(y["f1"], ~y["f0"])).sf


@pytest.mark.parametrize("decimals", [0, 3])
def test_coxs_curves_are_kaplan_meiers_when_no_feature_matters(decimals):
    _, y = make_times(decimals=decimals)
    weight, times = np.arange(len(y)) % 3, np.append(np.unique(y["f1"]), [0, 0.555, 1e9])
    model, expected = featureless(y, weight), kaplan_meier(np.repeat(y, weight))
    np.testing.assert_allclose(
        model.predict_survival_function([[0]], times)[0], expected.evaluate(times), atol=1e-12
    )
    assert model.predict_median_time([[0]]) == expected.quantiles[expected.probabilities <= 0.5][0]
    assert model.predict_median_time([[0]], base_margin=[-30]) == np.inf
    assert np.array_equal(
        model.predict_survival_function([[0]])[0](times), model.predict_survival_function([[0]], times)[0]
    )


def test_a_default_fit_on_noise_stays_near_kaplan_meier():
    (_, y), (X, _), times = make_times(1500), make_times(1500, seed=1), [0.2, 0.5, 1, 2]
    curves = tb.TallySurvival(effort="fast").fit(X, y).predict_survival_function(make_times(300, 2)[0], times)
    errors = curves - kaplan_meier(y).evaluate(times)
    assert abs(errors.mean(axis=0)).max() < 0.01
    assert abs(errors).mean() < 0.05


def test_a_large_tables_sample_keeps_its_rare_events(monkeypatch):
    monkeypatch.setattr(calibration_rows, "MAX_ROWS", 500)
    _, y = make_times(50_000)
    y["f0"] &= np.arange(len(y)) % 1000 == 0
    found = featureless(y).predict_survival_function([[0]], [0.5, 1])[0]
    np.testing.assert_allclose(1 - found, 1 - kaplan_meier(y).evaluate([0.5, 1]), rtol=0.1)


@pytest.mark.parametrize("loss", SURVIVAL_LOSSES)
def test_a_default_fit_finds_the_risks_and_the_curves(loss):
    (X, y), (X_new, y_new) = make_times(2000), make_times(2000, seed=1)
    model, times = tb.TallySurvival(loss=loss, effort="fast").fit(X, y), np.array([0.3, 1, 2])
    best = featureless(y).score(X_new[:, :1], y_new, base_margin=true_risk(X_new))
    assert model.score(X_new, y_new) > best - 0.015
    truth = np.exp(-((times * np.exp(true_risk(X_new))[:, None]) ** 2))
    assert abs(model.predict_survival_function(X_new, times) - truth).mean() < 0.045
    assert loss != "weibull" or model.scale_ == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("weight", [None, np.arange(400) % 3, np.arange(400) % 5 / 7])
@pytest.mark.parametrize("has_intervals", [False, True])
def test_concordance_is_that_of_all_pairs(weight, has_intervals):
    X, bounds = (
        censored_every_way()
        if has_intervals
        else (make_times(400)[0], bounds_of(make_times(400, decimals=1)[1]))
    )
    (lower, upper), risks = bounds.T, true_risk(X).round(1)
    is_later = (lower > upper[:, None]) | ((lower == upper[:, None]) & (upper > lower))
    pairs = is_later * (1.0 if weight is None else weight * weight[:, None])
    expected = np.average(np.sign(risks[:, None] - risks) / 2 + 0.5, weights=pairs)
    model, rows = survival(loss="weibull", n_estimators=1, eval_metric="concordance"), np.zeros((400, 1))
    model.fit(rows, bounds, eval_set=[(rows.copy(), bounds, weight, risks * 8)], base_margin=risks)
    assert model.score(rows, bounds, weight, risks) == pytest.approx(expected, rel=1e-7)
    assert model.evals_result_["valid_0"]["concordance"][0] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("loss", SURVIVAL_LOSSES)
def test_weights_act_as_repeats_and_the_unit_of_time_does_not_matter(loss):
    X, y = make_times(200)
    X, weight, bounds = X.round(1), np.arange(len(y)) % 3, bounds_of(y)
    model = survival(loss=loss).fit(X, y, weight)
    repeated = survival(loss=loss).fit(X.repeat(weight, axis=0), bounds.repeat(weight, axis=0) * 1e9)
    expected = model.predict_survival_function(X, [0.505, 1.005])
    np.testing.assert_allclose(repeated.predict_survival_function(X, [0.505e9, 1.005e9]), expected, atol=1e-5)


@pytest.mark.parametrize("loss", SURVIVAL_LOSSES)
def test_times_that_a_column_gives_exactly_overflow_nothing(loss):
    X = np.arange(1.0, 201)[:, None]
    model = survival(loss=loss, n_estimators=400, learning_rate=1, reg_lambda=0, min_child_weight=0).fit(
        X, np.hstack([X, X])
    )
    curves = model.predict_survival_function(X, np.linspace(0, 300, 40))
    assert model.score(X, np.hstack([X, X])) > 0.95
    assert (curves[:, 0] == 1).all()
    assert ((np.diff(curves) <= 0) & (curves[:, 1:] >= 0)).all()


def test_targets_may_come_in_any_form():
    X, y = make_times()
    bounds, expected = bounds_of(y), survival().fit(X, y).model_.fingerprint()
    reordered, numbered = np.rec.fromarrays([y["f1"], y["f0"]]), np.rec.fromarrays([y["f0"] * 1, y["f1"]])
    for form in (bounds, bounds.tolist(), pd.DataFrame(bounds), reordered, numbered):
        assert survival().fit(X, form).model_.fingerprint() == expected
    assert survival().fit(tb.Dataset(X, y)).model_.fingerprint() == expected


def test_a_category_of_many_levels_is_learnt():
    X, y = make_times(8000)
    table = pd.DataFrame(
        {"level": pd.qcut(X[:, 0], 400, labels=np.random.default_rng(0).permutation(400)).astype(str)}
    )
    assert survival(n_estimators=30).fit(table[:6000], y[:6000]).score(table[6000:], y[6000:]) > 0.72


def test_every_fold_gets_its_share_of_rare_events():
    X, y = make_times()
    y["f0"] = np.arange(len(y)) < 12
    assert np.isfinite(tb.cross_validate(survival(), X, y, 4).scores).all()
    is_held = ~np.isnan(
        tb.TallySurvival(n_bags=1, validation_fraction=0.25, effort="fast").fit(X, y).oof_predictions_
    )
    assert y["f0"][is_held].sum() == 3


def test_scikit_learn_searches_by_concordance():
    X, y = make_times()
    search = GridSearchCV(survival(), {"learning_rate": [1e-3, 0.3]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_score_ > 0.7


X, Y = make_times(30)
BOUNDS = bounds_of(Y)


def with_row(lower, upper):
    return np.vstack([BOUNDS[:7], [lower, upper], BOUNDS[8:]])


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("cox", Y["f1"], r"y has shape \(30,\), but must be scikit-survival's structured array"),
        ("cox", with_row(-1, -1), "a negative time in row 7"),
        ("cox", with_row(np.nan, np.nan), "a missing time in row 7"),
        ("cox", with_row(np.inf, np.inf), "an infinite time.* in row 7"),
        ("cox", with_row(2, 1), "a lower bound above its upper bound in row 7"),
        ("cox", with_row(1, 2), "an interval in row 7, but Cox's loss takes only"),
        ("weibull", with_row(0, 0), "an event at time 0 in row 7"),
        ("cox", np.rec.fromarrays([Y["f0"] & False, Y["f1"]]), "y has no events"),
        ("weibull", np.column_stack([Y["f0"], Y["f1"] + 1]), "a column of times and one of events"),
        ("weibull", np.column_stack([Y["f0"] + 1, Y["f1"] + 2]), "a column of times and one of events"),
        ("cox", pd.DataFrame({"days": Y["f1"], "died": Y["f0"]}), "a column of times and one of events"),
        ("cox", np.rec.fromarrays([Y["f1"], Y["f0"] * 1]), "first field contains something other than True"),
        (
            "cox",
            np.rec.fromarrays([Y["f0"], Y["f1"], Y["f1"]]),
            "needs two: whether the event came, and the time",
        ),
    ],
)
def test_bad_targets_are_refused_by_their_cause(loss, y, message):
    with pytest.raises(ValueError, match=message):
        survival(loss=loss).fit(X, y)


def test_bad_times_and_sets_are_refused_by_their_cause():
    model = survival().fit(X, Y)
    for times in ([-1], [np.nan], ["soon"], [[1, 2]]):
        with pytest.raises(ValueError, match="times must be a list of numbers of at least 0"):
            model.predict_survival_function(X, times)
    with pytest.raises(ValueError, match="no comparable pair"):
        model.score(X[:2], [[5, 5], [2, np.inf]])
    with pytest.raises(ValueError, match=r"eval_set\[0\]'s y has no events"):
        model.fit(X, Y, eval_set=[(X[:1], [[1, np.inf]])])


def test_the_plot_draws_each_rows_curve():
    from matplotlib.figure import Figure

    model = survival().fit(X, Y)
    ax = tb.plot_survival_curves(model, X[:2], ["_a", "$b$"], ax=Figure().subplots())
    times = ax.lines[0].get_xdata()
    assert (times[0], times[-1]) == (0, Y["f1"].max())
    assert np.array_equal(
        [line.get_ydata() for line in ax.lines], model.predict_survival_function(X[:2], times)
    )
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_a", "$b$"]
    with pytest.raises(ValueError, match="at most 20 curves"):
        tb.plot_survival_curves(model, X)


def test_few_distinct_intervals_are_no_times_and_events():
    bounds = np.where(X[:, :1] > 0, [0, 1], [1, 3])
    assert survival(loss="weibull").fit(X, bounds).score(X, bounds) > 0.9


def test_a_row_without_weight_does_not_move_the_others_risks():
    (X, y), weight = make_times(), np.arange(600) > 0
    plain, moved = (survival().fit(X, y, weight, base_margin=own * ~weight).predict(X) for own in (0, 500))
    assert np.array_equal(plain, moved)


def test_a_hold_out_without_events_is_refused():
    (X, y), groups = make_times(), np.arange(600) % 20
    y = np.rec.fromarrays([y["f0"] & (groups == 3), y["f1"]])
    with pytest.raises(ValueError, match="could spare no event: pass an eval_set"):
        survival(early_stopping_rounds=2).fit(X, y, groups=groups)


def test_a_small_tables_curves_come_from_held_out_rows():
    (X, y), (unseen, truth) = make_times(40), make_times(2000, seed=1)
    curves = tb.TallySurvival().fit(X, y).predict_survival_function(unseen, [0.5])[:, 0]
    is_known = truth["f0"] | (truth["f1"] > 0.5)
    errors = ((curves - (truth["f1"] > 0.5)) ** 2)[is_known]
    assert errors.mean() < 0.8 * (truth["f1"] > 0.5)[is_known].var()
