"""Ranking and survival with all that any fit has: devices, limits, checkpoints, files and explanations."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import tallyboost as tb
from tests.automatic.tables import shorten
from tests.automatic.test_equal_bits import Crash
from tests.emulator import state
from tests.orderings.tables import RANKING_LOSSES, SURVIVAL_LOSSES, make_case
from tests.training.test_memory import pool_growth

every_loss = pytest.mark.parametrize("loss", RANKING_LOSSES + SURVIVAL_LOSSES)
some_losses = pytest.mark.parametrize("loss", ["ndcg", "cox", "weibull"])


def outcome(model):
    return model.model_.fingerprint(), model.evals_result_, model.describe_variant()


@pytest.mark.cuda
@every_loss
def test_a_gpu_gives_the_cpus_bits(loss):
    model, arguments = make_case(loss, leaf_steps=2, n_estimators=3)
    on_gpu, on_cpu = (clone(model).set_params(device=device).fit(**arguments) for device in ("cuda", "cpu"))
    assert outcome(on_gpu) == outcome(on_cpu)


@some_losses
def test_no_round_moves_an_array_of_rows(emulator, loss):
    moved = []

    class Counter(tb.callbacks.Callback):
        def after_round(self, state):
            moved.append(emulator.counters.bytes_to_device + emulator.counters.bytes_to_host)

    model, arguments = make_case(
        loss, 12_000, device="cuda", max_depth=1, n_estimators=2, callbacks=[Counter()]
    )
    with emulator.settings(checks=False):
        model.fit(**arguments)
    assert 0 < moved[1] - moved[0] < 3000


@some_losses
def test_a_gpus_pool_keeps_to_the_plan(cupy, loss):
    model, arguments = make_case(loss, 30_000, device="cuda", max_depth=1, n_estimators=1)
    with state.emulator.settings(checks=False), pool_growth(cupy) as seen:
        model.fit(**arguments)
    assert model.memory_.total / 2 < seen.peak <= model.memory_.total, model.memory_
    assert seen.left == 0


@every_loss
def test_threads_and_limits_change_nothing(loss):
    model, arguments = make_case(loss, 30_000, max_depth=7, n_jobs=1)
    expected = outcome(model.fit(**arguments))
    assert outcome(model.set_params(n_jobs=5).fit(**arguments)) == expected
    limit = model.memory_.total - 500_000
    assert outcome(model.set_params(memory_limit=limit).fit(**arguments)) == expected
    assert model.memory_.total <= limit


@some_losses
@pytest.mark.parametrize("options", [{}, {"drop_rate": 0.5}, {"n_estimators": "auto", "n_bags": 2}])
def test_a_killed_fit_resumes(monkeypatch, tmp_path, loss, options):
    shorten(monkeypatch)
    model, arguments = make_case(loss, **{"n_estimators": 8, **options})
    arguments = {name: value for name, value in arguments.items() if not name.startswith("eval")}
    expected, checkpoint = clone(model).fit(**arguments), tb.callbacks.Checkpoint(tmp_path / "fit")
    for iteration in (2, expected.n_estimators_ - 2):
        with pytest.raises(KeyboardInterrupt):
            model.set_params(callbacks=[Crash(iteration), checkpoint]).fit(**arguments)
        assert model.describe_variant().keys() == expected.describe_variant().keys()
    assert outcome(model.set_params(callbacks=[checkpoint]).fit(**arguments)) == outcome(expected)


@pytest.mark.parametrize("name", ["qid", "position"])
def test_a_checkpoint_of_other_queries_is_refused(tmp_path, name):
    model, arguments = make_case("ndcg", callbacks=[tb.callbacks.Checkpoint(tmp_path / "fit")])
    model.fit(**arguments)
    with pytest.raises(ValueError, match=f"a difference in .*{name}"):
        model.fit(**arguments | {name: arguments[name] + 4})


@some_losses
def test_a_warm_start_is_the_unbroken_fit(loss):
    model, arguments = make_case(loss, n_estimators=6)
    expected = outcome(model.fit(**arguments))
    model.set_params(n_estimators=3).fit(**arguments).set_params(n_estimators=6, warm_start=True)
    assert outcome(model.fit(**arguments)) == expected


@some_losses
def test_files_and_pickles_keep_everything(tmp_path, loss):
    model, arguments = make_case(loss)
    model.fit(**arguments).save(tmp_path / "model")
    X = arguments["X"]
    for copy in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (type(copy), copy.get_params(), outcome(copy)) == (
            type(model),
            model.get_params(),
            outcome(model),
        )
        assert loss == "ndcg" or np.array_equal(copy.predict_median_time(X), model.predict_median_time(X))


@some_losses
def test_explanations_and_exports_give_the_scores(tmp_path, loss):
    import onnxruntime
    import xgboost

    model, arguments = make_case(loss)
    X = arguments["X"].astype(np.float32)
    expected = model.fit(**arguments | {"X": X}).predict(X)
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), expected, atol=1e-6)
    assert np.array_equal(list(model.staged_predict(X))[-1], expected)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    np.testing.assert_allclose(session.run(None, {"X": X})[0][:, 0], expected, atol=1e-5)
    model.to_xgboost(tmp_path / "model.json")
    exported = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_allclose(exported.inplace_predict(X), expected, atol=1e-5)


@some_losses
def test_monotone_constraints_and_users_metrics_hold(loss):
    metric = tb.Metric(lambda y, score, weight: score.mean(), True, name="mean")
    model, arguments = make_case(loss, n_estimators=20, monotone_constraints={2: 1}, eval_metric=metric)
    model.fit(**arguments)
    X = np.repeat(arguments["X"][:1], 50, axis=0)
    X[:, 2] = np.linspace(-3, 3, 50)
    assert (np.diff(model.predict(X)) >= 0).all()
    expected = model.predict(arguments["eval_set"][0][0]).mean()
    assert model.evals_result_["valid_0"]["mean"][-1] == pytest.approx(expected)
