"""Users' own metrics: what they are given, what they may return, and their names."""

import pickle
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics
from sklearn.base import clone

import tallyboost as tb
from tallyboost.utils.arrays import on_gpu, to_host
from tests.metrics.oracles import (
    N_ROWS,
    SIGNALS,
    WEIGHTS,
    X,
    fit_halves,
    last_predictions,
    last_values,
    with_gaps,
)

Y = SIGNALS[:, 0]


def worst_error(y, prediction, weight):
    return abs(y - prediction).max()


def measured(*eval_metric, weight=None, **parameters):
    return last_values(fit_halves(tb.TallyRegressor, Y, weight, eval_metric=list(eval_metric), **parameters))


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize(
    ("kind", "loss", "y", "n_outputs"),
    [
        (tb.TallyRegressor, "poisson", np.exp(Y), 1),
        (tb.TallyRegressor, "squared_error", with_gaps(SIGNALS), 4),
        (tb.TallyRegressor, tb.losses.Quantile([0.4, 0.5]), Y, 2),
        (tb.TallyClassifier, "log_loss", Y > 0, 1),
        (tb.TallyClassifier, "log_loss", np.digitize(Y, [-0.5, 0.5]), 3),
    ],
)
def test_it_is_given_what_the_user_gave_and_the_model_predicts(device, host, kind, loss, y, n_outputs):
    calls, margin = [], np.round(SIGNALS[:, :n_outputs] * 4) / 16
    metric = tb.Metric(lambda *arrays: calls.append(arrays) or 0, True, host)
    model = fit_halves(kind, y, WEIGHTS["real"], margin, loss=loss, eval_metric=metric, device=device)
    assert {on_gpu(array) for array in calls[-1]} == {device == "cuda" and not host}
    given_y, prediction, weight = map(to_host, calls[-1])
    expected = last_predictions(model, margin)
    assert_array_equal(given_y, y[N_ROWS:])
    assert_array_equal(weight, WEIGHTS["real"])
    assert prediction == pytest.approx(expected[:, 1] if y.dtype == bool else expected, rel=1e-6)


@pytest.mark.parametrize("host", [False, True])
def test_it_cannot_spoil_what_others_are_given(device, host):
    def vandal(*arrays):
        for array in arrays:
            with suppress(ValueError):
                array[...] = 7
        return 0

    others = ("mape", tb.Metric(worst_error, False, host))
    run = partial(measured, weight=WEIGHTS["real"], device=device)
    assert run(tb.Metric(vandal, True, host), *others) == {"vandal": 0, **run(*others)}


@pytest.mark.parametrize("weight", ["none", "real"])
def test_scikit_learns_metrics(device, weight):
    values = measured(
        "r2", tb.Metric(metrics.r2_score, True, host=True), weight=WEIGHTS[weight], device=device
    )
    assert values["r2_score"] == pytest.approx(values["r2"], rel=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, p, w: w.sum(),
        lambda y, p, w=None: w.sum(),
        lambda *arrays: arrays[2].sum(),
        lambda y, p, option=0, *, sample_weight: sample_weight.sum() + option,
        partial(lambda y, p, option, weight: weight.sum() + option, option=0),
    ],
)
def test_ways_to_take_weights(function):
    assert measured(tb.Metric(function, True), weight=WEIGHTS["whole"]) == {
        "<lambda>": WEIGHTS["whole"].sum()
    }


@pytest.mark.parametrize("function", [lambda y, p: 2, lambda y, p, beta=2: beta])
def test_two_parameters_serve_only_without_weights(function):
    assert measured(tb.Metric(function, True)) == {"<lambda>": 2}
    with pytest.raises(ValueError, match="'<lambda>' on the eval set 'valid_0' takes no weights"):
        measured(tb.Metric(function, True), weight=WEIGHTS["whole"])


def test_the_automatic_hold_out(device):
    own = tb.Metric(lambda y, p: -((y - p) ** 2).mean(), greater_is_better=True)
    model = tb.TallyRegressor(early_stopping_rounds=1, learning_rate=0.9, max_depth=2, device=device)
    history = model.set_params(eval_metric=[own, "mse"]).fit(X, Y).evals_result_["valid_0"]
    assert np.negative(history["<lambda>"]) == pytest.approx(history["mse"], rel=1e-5)
    assert model.best_iteration_ == np.argmin(history["mse"])


@pytest.mark.parametrize(
    ("values", "best", "n_rounds"),
    [([np.nan] * 3 + [2, 1, np.nan, np.nan, 0], 4, 7), ([np.nan] * 8, 7, 8), ([np.inf] * 3 + [1] * 5, 3, 6)],
)
def test_early_stopping_survives_values_that_are_not_finite(values, best, n_rounds):
    stream = iter(values)
    metric = tb.Metric(lambda y, p: next(stream), False, name="own")
    model = fit_halves(tb.TallyRegressor, Y, eval_metric=metric, n_estimators=8, early_stopping_rounds=2)
    assert (model.best_iteration_, len(model.evals_result_["valid_0"]["own"])) == (best, n_rounds)


@pytest.mark.parametrize("result", [None, "1", 1j, ("name", 1.0), np.ones(2), np.complex128(1)])
def test_a_wrong_result_names_the_metric_and_the_round(result):
    stream = iter([1, result])
    with pytest.raises(TypeError, match=r"'own' on 'valid_0' in round 1 returned .*one real number"):
        measured(tb.Metric(lambda y, p: next(stream), True, name="own"))


def test_an_exception_names_the_metric_and_the_round():
    stream = iter([1, 1, 0, 0])
    model = tb.TallyRegressor(
        n_estimators=9, eval_metric=tb.Metric(lambda y, p: 1 / next(stream), True), verbose=1
    )
    with pytest.raises(ZeroDivisionError, match="'<lambda>' on 'train' in round 2"):
        model.fit(X, Y)


def test_a_host_function_on_the_gpu_gets_a_hint(cupy):
    with pytest.raises(TypeError, match="host=True"):
        measured(tb.Metric(lambda y, p: np.asarray(y).sum(), True), device="cuda")


def test_names_are_distinct():
    def mae(y, prediction):
        return -1

    own = tb.Metric(mae, False)
    values = measured(
        own, tb.Metric(lambda y, p: 1, True), tb.Metric(lambda y, p: 2, True), "mae", own, "mae"
    )
    assert list(values) == ["mae_2", "<lambda>", "<lambda>_2", "mae"]
    assert list(values.values())[:3] == [-1, 1, 2]
    with pytest.raises(ValueError, match="two metrics named 'mse'"):
        measured("mse", tb.Metric(mae, False, name="mse"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("r2", True), "needs a function"),
        ((worst_error, "max"), "greater_is_better must be"),
        ((worst_error, True, "name"), "host must be"),
        ((worst_error, True, False, 3), "name must be"),
        ((lambda y: 0, True), r"takes \(y\)"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(TypeError, match=message):
        tb.Metric(*arguments)


def test_a_bare_function_is_refused():
    with pytest.raises((TypeError, ValueError), match=r"tallyboost\.Metric"):
        measured(worst_error)


def test_it_clones_pickles_and_prints():
    model = tb.TallyRegressor(eval_metric=[tb.Metric(metrics.r2_score, True, host=True)])
    for copy in (clone(model), pickle.loads(pickle.dumps(model))):
        assert copy.eval_metric == model.eval_metric
    assert "[Metric(r2_score, greater_is_better=True, host=True)]" in repr(model)


class MeanAndSpread(tb.losses.Loss):
    n_outputs = 2

    def gradients(self, y, score):
        return score - np.column_stack([y, abs(y)]), 1


def test_outputs_that_only_the_loss_understands(capsys):
    tb.TallyRegressor(n_estimators=1, loss=MeanAndSpread(), verbose=1).fit(X, Y)
    assert "round 1/1" in capsys.readouterr().out
    with pytest.raises(ValueError, match="'MeanAndSpread' does not have one output for each column"):
        fit_halves(tb.TallyRegressor, Y, loss=MeanAndSpread())
    with pytest.raises(ValueError, match="no built-in metric"):
        tb.TallyRegressor(loss=MeanAndSpread(), eval_metric="mae").fit(X, Y)
    assert measured(tb.Metric(lambda y, p: p.shape[1], True), loss=MeanAndSpread()) == {"<lambda>": 2}
