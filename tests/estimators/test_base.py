"""What both estimators promise about weights, scales, margins, state and concurrency."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError

import tallyboost as tb

RNG = np.random.default_rng(0)
N = 600
X = RNG.normal(size=(N, 7))
SIGNAL = 3 * X[:, 0] + np.sin(X[:, 1]) + RNG.normal(0, 0.3, N)
TARGETS = {"regression": SIGNAL, "binary": (SIGNAL > 0) * 1, "multiclass": np.digitize(SIGNAL, [-1, 2])}
FRAME = pd.DataFrame(
    {
        "number": np.where(X[:, 2] > 1, np.nan, X[:, 0]),
        "huge": 2**60 + (SIGNAL * 1000).astype(np.int64),
        "small": (X[:, 1] * 10).astype(np.int64),
        "time": (1_700_000_000 + SIGNAL * 1e5 + X[:, 3] * 1e5).astype("M8[s]"),
        "text": np.array(list("abcd"))[np.digitize(X[:, 1], [-1, 0, 1])],
    }
)


@pytest.fixture(params=TARGETS)
def task(request):
    return request.param


def estimator(task, **parameters):
    kind = tb.TallyRegressor if task == "regression" else tb.TallyClassifier
    return kind(**{"n_estimators": 8, "colsample_bynode": 0.5} | parameters)


def fingerprint(task, *arguments, **keywords):
    return estimator(task).fit(*arguments, **keywords).model_.fingerprint()


def raw_scores(model, *arguments):
    return getattr(model, "decision_function", model.predict)(*arguments)


@pytest.mark.parametrize("seed", range(3))
def test_whole_weights_are_repeated_rows(task, seed):
    y, weight = TARGETS[task], np.random.default_rng(seed).choice([0, 1, 3], N)
    rows = np.repeat(np.arange(N), weight)
    assert fingerprint(task, FRAME, y, weight) == fingerprint(task, FRAME.iloc[rows], y[rows])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [np.ones(N), RNG.random(N) + 0.1], ids=["ones", "fractions"])
def test_rows_of_weight_zero_are_absent_however_wild(task, weight):
    wild = FRAME[:50].assign(number=np.inf, huge=-(2**63), small=2**62, text="wild")
    wild["time"] = np.datetime64("1700-01-01", "s")
    y, wild_y = TARGETS[task], np.full(50, 1e300 if task == "regression" else 99)
    padded = (pd.concat([wild, FRAME]), np.append(wild_y, y), np.append(np.zeros(50), weight))
    metric = ["r2", "mae"] if task == "regression" else ["logloss", "accuracy"]
    model, expected = (
        estimator(task, eval_metric=metric).fit(*data, eval_set=[data])
        for data in (padded, (FRAME, y, weight))
    )
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.evals_result_ == expected.evals_result_


@pytest.mark.parametrize("weight", [1.0, 1 / N, 1e-9, 1e-320])
def test_equal_small_weights_are_ones(task, weight):
    assert fingerprint(task, X, TARGETS[task], np.full(N, weight)) == fingerprint(task, X, TARGETS[task])


@pytest.mark.parametrize(("offset", "scale"), [(1e10, 3), (0, 1e-12), (0, 1e20), (-1e-6, 1e-12)])
def test_the_targets_scale_and_offset_cost_nothing(offset, scale):
    plain, moved = (
        estimator("regression", n_estimators=40).fit(X, y).score(X, y)
        for y in (SIGNAL, offset + scale * SIGNAL)
    )
    assert plain > 0.95
    assert moved == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e10 - 0.25])
def test_a_constant_target_is_predicted(value):
    model = estimator("regression").fit(X, np.full(N, value))
    assert_array_equal(model.predict(X), value)
    assert_array_equal(model.feature_importances_, np.zeros(7))


def test_constant_features_give_the_mean():
    flat, weight, labels = np.tile([1.0, np.nan], (N, 1)), RNG.random(N), TARGETS["multiclass"]
    predicted = estimator("regression").fit(flat, SIGNAL, weight).predict(X[:, :2])
    assert_allclose(predicted, np.average(SIGNAL, weights=weight), atol=1e-5)
    shares = estimator("multiclass").fit(flat, labels).predict_proba(flat[:1])
    assert_allclose(shares[0], np.bincount(labels) / N, atol=1e-5)


def test_stages_are_the_shorter_models(task):
    y = TARGETS[task]
    model = estimator(task, n_estimators=3, learning_rate=0.5).fit(X, y)
    shorter = [estimator(task, n_estimators=n, learning_rate=0.5).fit(X, y) for n in (1, 2, 3)]
    for method in ("predict",) if task == "regression" else ("predict", "predict_proba"):
        stages = list(getattr(model, f"staged_{method}")(X))
        assert_array_equal(stages, [getattr(other, method)(X) for other in shorter])


def test_the_leaves_of_apply_sum_to_the_scores(task):
    fitted = estimator(task).fit(FRAME, TARGETS[task])
    model, leaves = fitted.model_, fitted.apply(FRAME)
    assert leaves.shape == (N, 8)
    nodes = model.tree_starts[:-1] + leaves
    assert model.is_leaf[nodes].all()
    summed = model.base_score + 0.1 * model.values[nodes].sum(axis=1)
    assert_allclose(raw_scores(fitted, FRAME), summed.squeeze(), atol=1e-5)


def test_importances_are_shares_of_the_explained_variance():
    table = np.tile([[0, 0, 5], [0, 1, 5], [1, 0, 5], [1, 1, 5]], (20, 1))
    model = tb.TallyRegressor(n_estimators=3, reg_lambda=0).fit(table, table @ [3, 1, 0])
    assert_allclose(model.feature_importances_, [0.9, 0.1, 0], atol=1e-4)


def test_a_margin_adds_to_the_raw_score(task):
    margin = RNG.normal(size=(N, 3) if task == "multiclass" else N)
    model = estimator(task).fit(X, TARGETS[task], base_margin=margin)
    raw = raw_scores(model, X) + margin
    assert_array_equal(raw_scores(model, X, margin), raw)
    assert_array_equal(list(model.staged_predict(X, margin))[-1], model.predict(X, margin))
    if task != "regression":
        expected = softmax(raw, axis=1) if task == "multiclass" else expit(np.column_stack([-raw, raw]))
        assert_allclose(model.predict_proba(X, margin), expected, rtol=1e-12)


def test_boosting_from_a_margin_continues_a_fit(task):
    y, parameters = TARGETS[task], {"max_depth": 2, "colsample_bynode": 1.0}
    if task == "regression":  # a new base score would take up the rest of the mean
        parameters["reg_lambda"] = 0
    margin = raw_scores(estimator(task, n_estimators=4, **parameters).fit(X, y), X)
    second = estimator(task, n_estimators=4, **parameters).fit(X, y, base_margin=margin)
    whole = estimator(task, **parameters).fit(X, y)
    assert_allclose(raw_scores(second, X, margin), raw_scores(whole, X), atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_callers_arrays_never_change(task, dtype):
    margin = RNG.normal(size=(N, 3) if task == "multiclass" else N)
    given = [a.astype(dtype) for a in (X.round(), TARGETS[task], RNG.integers(0, 3, N) / 9, margin)]
    copies = [array.copy() for array in given]
    for eval_set in (None, [tuple(given)]):
        model = estimator(task, early_stopping_rounds=3, categorical_features=[1])
        model.fit(*given[:3], eval_set, given[3]).predict(given[0], given[3])
    for array, copy in zip(given, copies, strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable


class FailsToStart(tb.callbacks.Callback):
    def before_fit(self, state):
        raise ValueError("no")


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": -1},
        {"eval_metric": "no"},
        {"categorical_features": [9]},
        {"callbacks": [FailsToStart()]},
    ],
)
def test_a_failed_refit_leaves_the_earlier_model(parameters):
    model = estimator("binary").fit(FRAME, TARGETS["binary"])
    before = model.predict_proba(FRAME)
    with pytest.raises(ValueError, match=r"max_depth|no|9"):
        model.set_params(**parameters).fit(X, TARGETS["multiclass"])
    assert_array_equal(model.predict_proba(FRAME), before)
    assert model.classes_.tolist() == [0, 1]


def test_a_refit_forgets_the_earlier_fit():
    model = estimator("regression").fit(FRAME, SIGNAL, eval_set=[(FRAME, SIGNAL)]).fit(X, SIGNAL)
    assert not hasattr(model, "feature_names_in_")
    assert (model.evals_result_, model.n_features_in_, model.device_) == ({}, 7, "cpu")


def test_an_unfitted_estimator_says_so(tmp_path):
    model = tb.TallyClassifier()
    for call in (
        model.apply,
        model.staged_predict,
        model.staged_predict_proba,
        lambda _: model.save(tmp_path),
    ):
        with pytest.raises(NotFittedError):
            call(X)


def test_eight_threads_predict_and_fit_at_once():
    y, table = TARGETS["multiclass"], np.tile(X, (50, 1))
    model = estimator("multiclass", n_jobs=2).fit(X, y)
    expected = model.predict_proba(table)

    def work(start):
        assert_array_equal(model.predict_proba(table[start:]), expected[start:])
        assert fingerprint("multiclass", X, y) == model.model_.fingerprint()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16), timeout=120))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_predicts_and_fits():
    table, y = np.tile(X, (100, 1)), np.tile(SIGNAL, 100)
    model = estimator("regression", n_jobs=2).fit(table, y)
    expected = model.predict(table)

    def work():
        assert_array_equal(model.predict(table), expected)
        assert_array_equal(model.fit(table, y).predict(table), expected)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


def test_eval_sets_whose_names_read_alike_are_refused():
    with pytest.raises(ValueError, match="two entries named '1'"):
        estimator("regression").fit(X, SIGNAL, eval_set={1: (X, SIGNAL), "1": (X, SIGNAL)})
