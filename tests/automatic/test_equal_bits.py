"""An automatic fit makes the same choices, and the same model, however it is run."""

import numpy as np
import pytest
from sklearn.base import clone

import tallyboost as tb
from tests.automatic.tables import coded, shops, shorten
from tests.emulator import state
from tests.problems import make_outputs, make_problem, random_case, refusal
from tests.seeds import sweep
from tests.training.test_memory import pool_growth

X, Y = shops(2500, n_shops=40)
TEMPLATE = tb.TallyRegressor(max_bin=32, device="cpu")  # with so few bins, the shops get target means


def assert_same(model, expected):
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert (model.recipe_, model.evals_result_) == (expected.recipe_, expected.evals_result_)
    np.testing.assert_array_equal(*(getattr(own, "oof_predictions_", ()) for own in (model, expected)))


def fit(*arguments, **options):
    return clone(TEMPLATE).set_params(**options).fit(*arguments)


def test_threads_datasets_batches_and_searches(short):
    expected = fit(X, Y, n_jobs=1)
    assert len(expected.model_.schema.encodings) > len(expected.model_.schema.crosses) > 4
    assert_same(fit(X, Y, n_jobs=3), expected)
    assert_same(fit(tb.Dataset(X, Y, max_bin=32)), expected)
    batches = tb.Dataset.from_batches(
        lambda: ((X[i : i + 700], Y[i : i + 700]) for i in range(0, 2500, 700)), max_bin=32
    )
    assert_same(fit(batches), expected)
    candidates = [{"crosses": False}, {"random_state": 1}, {}]
    for model, own in zip(tb.fit_many(TEMPLATE, candidates, X, Y), candidates, strict=True):
        assert_same(model, fit(X, Y, **own))


def test_any_memory_limit(short):
    rows, y = shops(40_000, n_shops=40)
    expected = fit(rows, y)
    limit, schedules = expected.memory_.total, set()
    with pytest.raises(MemoryError, match="too small"):  # noqa: PT012
        while True:
            model = fit(rows, y, memory_limit=(limit := limit * 2 // 3))
            assert_same(model, expected)
            assert model.memory_.peak <= model.memory_.total <= limit
            schedules.add(model.memory_.schedule)
    assert len(schedules) > 1


def test_cuda(monkeypatch, cupy):
    shorten(monkeypatch, 1, 2)
    rows, options = coded(X[:600]), {"categorical_features": [0, 1], "n_bags": 3, "max_depth": 3}
    with state.emulator.settings(checks=False), pool_growth(cupy) as seen:
        model = fit(rows, Y[:600], **options, device="cuda", loss="gamma")
    assert_same(model, fit(rows, Y[:600], **options, loss="gamma"))
    assert model.model_.schema.crosses
    assert (seen.left, seen.peak <= model.memory_.total) == (0, True)


@pytest.mark.cuda
@sweep(range(12), quick=(2, 3))
def test_cuda_with_random_options(monkeypatch, seed):
    shorten(monkeypatch, 1, 1)
    model, arguments = random_case(seed)
    if refusal(model, arguments["y"]):
        model = type(model)()
    model.set_params(n_estimators="auto", n_bags=1 + seed % 3, max_depth=2)
    with state.emulator.settings(checks=False):
        assert_same(*(clone(model).set_params(device=device).fit(**arguments) for device in ("cuda", "cpu")))


@pytest.mark.cuda
@pytest.mark.parametrize(("n_thresholds", "n_outputs"), [(1, 1), (5, 3)])
def test_random_thresholds_on_cuda(n_thresholds, n_outputs):
    rows, y = make_outputs(n_outputs, 500)
    model = tb.TallyRegressor(
        n_estimators=2, max_depth=3, categorical_features=[2], random_thresholds=n_thresholds
    )
    assert (
        len({model.set_params(device=own).fit(rows, y).model_.fingerprint() for own in ("cuda", "cpu")}) == 1
    )


def test_random_thresholds_are_evenly_spaced_quantiles_from_a_random_start():
    rows = np.arange(200.0)[:, None]
    options = {"n_estimators": 60, "max_depth": 1, "learning_rate": 1e-6}
    for n_thresholds in (1, 4, 255):
        model = tb.TallyRegressor(**options, random_thresholds=n_thresholds).fit(rows, rows[:, 0] >= 100)
        gaps = (model.trees_to_dataframe()["threshold"].dropna() - 99.5).abs()
        assert 0.7 * (100 / n_thresholds - 1) <= gaps.max() <= 100 / n_thresholds


def test_a_checkpoint_minds_the_thresholds_that_several_targets_get(tmp_path):
    model = tb.TallyRegressor(n_estimators=2, callbacks=[tb.callbacks.Checkpoint(tmp_path / "fit")])
    model.fit(*make_outputs(2, 200))
    with pytest.raises(ValueError, match="random_thresholds was the default and is None"):
        model.set_params(random_thresholds=None).fit(*make_outputs(2, 200))


class Crash(tb.callbacks.Callback):
    def __init__(self, iteration):
        self.iteration = iteration

    def after_round(self, state):
        if state.iteration == self.iteration:
            raise KeyboardInterrupt


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_killed_fit_resumes_from_any_round(short, tmp_path, task):
    rows, y = make_problem(task, 600)
    options = {"learning_rate": lambda turn: 0.9 / (1 + turn)} if task == "binary" else {"loss": "poisson"}
    model = (tb.TallyClassifier if task == "binary" else tb.TallyRegressor)(n_bags=3, **options)
    expected = clone(model).fit(rows, abs(y))
    last, checkpoint = expected.n_estimators_ - 1, tb.callbacks.Checkpoint(tmp_path / "fit")
    for iteration in (0, 4, last - 3 * 2, last - 3, last):
        with pytest.raises(KeyboardInterrupt):
            model.set_params(callbacks=[Crash(iteration), checkpoint]).fit(rows, abs(y))
        assert model.n_estimators_ == iteration + 1
    assert_same(model.set_params(callbacks=[checkpoint]).fit(rows, abs(y)), expected)
    with pytest.raises(ValueError, match="n_estimators was 'auto'"):
        model.set_params(n_estimators=100, n_bags="auto").fit(rows, abs(y))
