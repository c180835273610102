"""Early stopping keeps the best round, on an eval set or on rows that it holds out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tallyboost as tb
from tallyboost.exact.communicator import Shard
from tallyboost.exact.weights import Weights
from tallyboost.params import Parameters, resolved
from tallyboost.training.holdout import held_out_rows

RNG = np.random.default_rng(0)
X = RNG.integers(0, 10, (1000, 4))  # any large share of the rows gives the same cuts
Y = X[:, 0] + RNG.normal(0, 3, 1000)
STOPPING = {"n_estimators": 300, "early_stopping_rounds": 5}


def held_out(weight=None, classes=None, **parameters):
    return held_out_rows(resolved(Parameters(**parameters)), Weights.of(weight, Shard.whole(1000)), classes)


@pytest.mark.parametrize(
    ("kind", "y", "names", "best"),
    [
        (tb.TallyRegressor, Y, ["mae", "r2"], np.argmin),
        (tb.TallyRegressor, Y, ["r2", "mae"], np.argmax),
        (tb.TallyClassifier, Y > 4, ["auc", "logloss"], np.argmax),
        (tb.TallyClassifier, np.digitize(Y, [3, 6]), ["accuracy"], np.argmax),
    ],
)
def test_the_first_metric_on_the_last_set_decides(kind, y, names, best):
    train = (X[:700], y[:700])
    model = kind(**STOPPING, eval_metric=names).fit(*train, eval_set=[train, (X[700:], y[700:])])
    history = model.evals_result_["valid_1"][names[0]]
    assert model.best_iteration_ == best(history) == model.n_estimators_ - 1 == len(history) - 6
    short = kind(n_estimators=model.n_estimators_).fit(*train)
    assert model.model_.fingerprint() == short.model_.fingerprint()


def test_the_best_round_is_kept_when_the_rounds_run_out():
    model = tb.TallyRegressor(n_estimators=40, learning_rate=0.5, early_stopping_rounds=100).fit(X, Y)
    history = model.evals_result_["valid_0"]["mse"]
    assert model.best_iteration_ == np.argmin(history) < len(history) - 1 == 39


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize(("kind", "y"), [(tb.TallyRegressor, Y), (tb.TallyClassifier, (Y > 4) * 1)])
def test_holding_out_is_splitting_by_hand(kind, y, time_ordered):
    weight, margin = np.arange(1000) % 4, np.linspace(-1, 1, 1000)
    valid = held_out(weight, y if kind is tb.TallyClassifier else None, time_ordered=time_ordered)
    train = np.setdiff1d(np.arange(1000), valid)
    model = kind(**STOPPING, time_ordered=time_ordered).fit(X, y, weight, base_margin=margin)
    eval_set = [(X[valid], y[valid], weight[valid], margin[valid])]
    by_hand = kind(**STOPPING).fit(X[train], y[train], weight[train], eval_set, margin[train])
    assert model.evals_result_ == by_hand.evals_result_
    assert model.model_.fingerprint() == by_hand.model_.fingerprint()


def test_held_out_targets_do_not_leak_through_many_levels():
    ids = np.arange(1000)[:, None] // 2
    model = tb.TallyRegressor(**STOPPING, categorical_features=[0]).fit(ids, Y)
    assert min(model.evals_result_["valid_0"]["mse"]) > 0.95 * Y[held_out()].var()


def test_held_out_rows():
    assert_array_equal(held_out(time_ordered=True, validation_fraction=0.2), np.arange(800, 1000))
    assert_array_equal(held_out(1.0 * (np.arange(1000) < 500), time_ordered=True), np.arange(450, 500))
    assert_array_equal(held_out(random_state=None), held_out(random_state=0))
    assert len(np.intersect1d(held_out(random_state=1), held_out())) < 30
    classes = np.repeat([0, 1, 2, 3], [897, 100, 2, 1])
    assert np.bincount(classes[held_out(classes=classes)], minlength=4).tolist() == [90, 10, 1, 0]


def test_too_few_rows_to_hold_out():
    with pytest.raises(ValueError, match="pass an eval_set"):
        tb.TallyClassifier(**STOPPING).fit(X[:2], [0, 1])
