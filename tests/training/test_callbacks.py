"""Callbacks see every round, and a fit that is cut short keeps its trees."""

import os
import signal
import threading

import numpy as np
import pytest

import tallyboost as tb
from tests.resident import leaving_no_threads

X = np.random.default_rng(0).normal(size=(2000, 4))
Y = X[:, 0] * X[:, 1]


class EachRound(tb.callbacks.Callback):
    def __init__(self, action=lambda state: None):
        self.action, self.events = action, []

    def before_fit(self, state):
        self.events.append(("before", state.iteration))

    def after_round(self, state):
        self.events.append((state.iteration, len(state.evals_result["valid_0"]["mse"])))
        return self.action(state)

    def after_fit(self, state):
        self.events.append(("after", state.iteration))


def fit(model):
    return model.fit(X, Y, eval_set=[(X, Y)])


def assert_holds_rounds(model, rounds):
    expected = fit(tb.TallyRegressor(n_estimators=rounds))
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.evals_result_ == expected.evals_result_
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_one_callback_stops_the_fit_and_all_see_every_round():
    stopper, watcher = EachRound(lambda state: state.iteration == 2), EachRound()
    assert_holds_rounds(fit(tb.TallyRegressor(n_estimators=9, callbacks=[stopper, watcher])), 3)
    assert watcher.events == [("before", -1), (0, 1), (1, 2), (2, 3), ("after", 2)]


def test_the_model_so_far():
    models = []
    fit(tb.TallyRegressor(n_estimators=4, callbacks=[EachRound(lambda state: models.append(state.model()))]))
    assert models[1].fingerprint() == fit(tb.TallyRegressor(n_estimators=2)).model_.fingerprint()


def test_an_error_keeps_the_trees_so_far():
    failing = EachRound(lambda state: 1 / (state.iteration - 2) > 5)
    model = tb.TallyRegressor(n_estimators=9, callbacks=[failing])
    with pytest.raises(ZeroDivisionError):
        fit(model)
    assert failing.events[-1] == ("after", 2)
    assert_holds_rounds(model, 3)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("delay", [0.002, 0.013, 0.05])
def test_ctrl_c_keeps_the_trees_so_far(delay):
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    starter = EachRound(lambda state: timer.start() if state.iteration == 1 else None)
    model = tb.TallyRegressor(n_estimators=20_000, n_jobs=2, callbacks=[starter])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        with leaving_no_threads(), pytest.raises(KeyboardInterrupt):
            fit(model)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert 2 <= model.n_estimators_ < 20_000
    assert_holds_rounds(model, model.n_estimators_)
