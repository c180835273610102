"""Each round's metrics equal scikit-learn's on that round's predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import tallyboost as tb

RNG = np.random.default_rng(0)
X = RNG.integers(0, 4, (900, 3))  # few distinct rows, so that scores tie
SIGNAL = X @ [1, -1, 0.5] + RNG.normal(size=900)
WEIGHTS = {"none": None, "whole": RNG.integers(0, 4, 300), "spread": RNG.lognormal(-9, 3, 300)}
ORACLES = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "logloss": metrics.log_loss,
    "accuracy": lambda y, p, **weight: metrics.accuracy_score(y, p.argmax(axis=1), **weight),
    "auc": lambda y, p, **weight: metrics.roc_auc_score(y, p[:, 1], **weight),
}
TASKS = {
    "regression": (tb.TallyRegressor, 1e6 + SIGNAL, ["mse", "rmse", "mae", "r2"]),
    "tiny regression": (tb.TallyRegressor, 1e-12 * SIGNAL, ["mse", "rmse", "mae", "r2"]),
    "binary": (tb.TallyClassifier, (SIGNAL > 1) * 1, ["logloss", "accuracy", "auc"]),
    "multiclass": (tb.TallyClassifier, np.digitize(SIGNAL, [0, 2]), ["logloss", "accuracy"]),
}


def assert_measured(model, name, table, y, weight=None, margin=None):
    stages = list(getattr(model, "staged_predict_proba", model.staged_predict)(table, margin))
    for metric, history in model.evals_result_[name].items():
        expected = [ORACLES[metric](y, stage, sample_weight=weight) for stage in stages]
        assert_allclose(history, expected, rtol=1e-5, err_msg=metric)


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("task", TASKS)
def test_metrics(task, weight):
    kind, y, names = TASKS[task]
    valid = (X[600:], y[600:], WEIGHTS[weight])
    model = kind(n_estimators=4, eval_metric=names).fit(X[:600], y[:600], eval_set=[valid])
    assert list(model.evals_result_["valid_0"]) == names
    assert_measured(model, "valid_0", *valid)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_named_sets_that_share_the_training_table(task):
    kind, y, names = TASKS[task]
    margin = RNG.normal(size=(900, 3) if task == "multiclass" else 900)
    sets = {
        "train": (X, y, None, margin),
        "no margin": (X, y, None, np.zeros_like(margin)),
        "other targets": (X, y[::-1], RNG.random(900), margin.copy()),
        "copy": (X.copy(), y, None, margin),
    }
    model = kind(n_estimators=3, eval_metric=names, subsample=0.7)
    alone = model.fit(X, y, np.arange(900) % 3, base_margin=margin).model_.fingerprint()
    model.fit(X, y, np.arange(900) % 3, eval_set=sets, base_margin=margin)
    assert model.model_.fingerprint() == alone
    assert list(model.evals_result_) == list(sets)
    for name, parts in sets.items():
        assert_measured(model, name, *parts)


@pytest.mark.parametrize(("task", "metric"), [("regression", "mse"), ("binary", "logloss")])
def test_default_names(task, metric):
    kind, y, _ = TASKS[task]
    result = kind(n_estimators=1).fit(X, y, eval_set=[(X, y), (X[:1], y[:1])]).evals_result_
    assert {name: list(own) for name, own in result.items()} == {"valid_0": [metric], "valid_1": [metric]}


def test_wrong_requests_are_refused():
    y = TASKS["binary"][1]
    with pytest.raises(ValueError, match="'auc' is not a metric for regression"):
        tb.TallyRegressor(eval_metric="auc").fit(X, y)
    with pytest.raises(ValueError, match="needs both classes"):
        tb.TallyClassifier(eval_metric="auc").fit(X, y, eval_set=[(X, y, y)])
    with pytest.raises(ValueError, match=r"as in \[\(X, y\)\]"):
        tb.TallyClassifier().fit(X, y, eval_set=[X])
    with pytest.raises(ValueError, match=r"eval_set\[0\]'s X has 2 features"):
        tb.TallyClassifier().fit(X, y, eval_set=[(X[:, :2], y)])
    with pytest.raises(ValueError, match=r"eval_set\[0\]'s X is empty"):
        tb.TallyClassifier().fit(X, y, eval_set=[(X[:0], y[:0])])
