"""The built-in metrics equal scikit-learn's, and have the same bits on every device."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import tallyboost as tb
from tallyboost.losses import Huber, Quantile, Tweedie
from tests.metrics import oracles
from tests.metrics.oracles import (
    CLASSES,
    N_ROWS,
    NUMBERS,
    SIGNALS,
    WEIGHTS,
    X,
    fit_halves,
    last_values,
    with_gaps,
)

SIGNAL = SIGNALS[:, 0]
COUNTS = np.floor(np.exp(SIGNAL))
CLASS_NUMBERS = np.digitize(SIGNAL, [-0.5, 0.5, 0.7])
ONE_SIDED = np.column_stack([SIGNALS[:, :2] > 0, np.arange(len(X)) < 40, SIGNALS[:, 3] > 0])
REGRESSOR, CLASSIFIER = tb.TallyRegressor, tb.TallyClassifier
TASKS = {
    "squared error": (REGRESSOR, "squared_error", 6 + SIGNAL, NUMBERS),
    "tiny targets": (REGRESSOR, "squared_error", 1e-12 * (6 + SIGNAL), NUMBERS),
    "huber": (REGRESSOR, Huber(0.3), 6 + SIGNAL, ["huber"]),
    "one quantile": (REGRESSOR, Quantile(0.8), 6 + SIGNALS, ["quantile"]),
    "quantiles": (REGRESSOR, Quantile([0.45, 0.5, 0.6]), 6 + SIGNAL, NUMBERS),
    "counts": (REGRESSOR, Tweedie(1.2), COUNTS, [name for name in NUMBERS if name != "gamma"]),
    "outputs": (REGRESSOR, "squared_error", with_gaps(6 + SIGNALS * [1, 0.01, 0.5, 1]), NUMBERS),
    "positive outputs": (REGRESSOR, Tweedie(2), with_gaps(np.exp(SIGNALS)), NUMBERS),
    "shares": (REGRESSOR, "log_loss", expit(SIGNAL), ["logloss", *NUMBERS]),
    "binary": (CLASSIFIER, "log_loss", (SIGNAL > 0) * 1, CLASSES),
    "multiclass": (CLASSIFIER, "log_loss", CLASS_NUMBERS, CLASSES),
    "absent class": (CLASSIFIER, "log_loss", np.r_[[4] * 5, CLASS_NUMBERS[5:]], CLASSES),
    "multilabel": (CLASSIFIER, "log_loss", with_gaps(ONE_SIDED), CLASSES),
}
CASES = [("none", False), ("whole", True), ("real", False)]


def fit_task(task, weight, has_margin, **parameters):
    kind, loss, y, names = TASKS[task]
    margin = None
    if has_margin:
        n_outputs = kind(loss=loss, n_estimators=1, device="cpu").fit(X, y).model_.n_outputs
        choices = np.random.default_rng(2).uniform(-0.25, 0.25, (5, n_outputs)) * min(np.nanmax(y), 1)
        margin = choices[np.arange(len(X)) % 5]  # few, so that scores still tie
    return fit_halves(kind, y, WEIGHTS[weight], margin, loss=loss, eval_metric=names, **parameters), margin


@pytest.mark.parametrize(("weight", "has_margin"), CASES)
@pytest.mark.parametrize("task", TASKS)
def test_values_are_scikit_learns_on_each_device(device, task, weight, has_margin):
    _, loss, y, names = TASKS[task]
    model, margin = fit_task(task, weight, has_margin, device=device)
    if device != "cpu":
        assert model.evals_result_ == fit_task(task, weight, has_margin, device="cpu")[0].evals_result_
        return
    predictions = oracles.last_predictions(model, margin)
    expected = {
        name: oracles.expected(name, y[N_ROWS:], predictions, WEIGHTS[weight], loss) for name in names
    }
    assert last_values(model) == pytest.approx(expected, rel=1e-5, abs=0)


def test_whole_tables_give_scikit_learns_default_averages():
    y, weight = 6 + SIGNALS * [1, 0.1, 0.5, 1], WEIGHTS["real"]
    functions = {"rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
    model = fit_halves(REGRESSOR, y, weight, eval_metric=list(functions))
    for name, value in last_values(model).items():
        assert value == pytest.approx(
            functions[name](y[N_ROWS:], model.predict(X[N_ROWS:]), sample_weight=weight)
        )
    model = fit_halves(CLASSIFIER, SIGNALS > 0, weight, eval_metric=["accuracy", "f1", "auc_micro"])
    y, probabilities = SIGNALS[N_ROWS:] > 0, model.predict_proba(X[N_ROWS:])
    assert list(last_values(model).values()) == pytest.approx(
        [
            metrics.accuracy_score(y, probabilities > 0.5, sample_weight=weight),
            metrics.f1_score(y, probabilities > 0.5, average="macro", sample_weight=weight),
            metrics.roc_auc_score(y, probabilities, average="micro", sample_weight=weight),
        ]
    )


@pytest.mark.parametrize("task", ["outputs", "multiclass", "multilabel"])
def test_threads_do_not_change_the_bits(task):
    kind, _, y, names = TASKS[task]
    rng = np.random.default_rng(0)
    rows = rng.integers(len(X), size=60_000)
    valid = (X[rows], y[rows], rng.random(len(rows)))
    one, many = (
        kind(n_estimators=1, eval_metric=names, n_jobs=n_jobs).fit(X, y, eval_set=[valid])
        for n_jobs in (1, 5)
    )
    assert one.evals_result_ == many.evals_result_


@pytest.mark.parametrize(
    ("loss", "name"),
    [("absolute_error", "mae"), (Quantile([0.1, 0.9]), "quantile"), ("log_loss", "logloss")]
    + [(name, name) for name in ("huber", "quantile", "poisson", "gamma", "tweedie")],
)
def test_the_default_is_the_losss_own(loss, name):
    assert list(last_values(fit_halves(REGRESSOR, expit(SIGNAL), loss=loss))) == [name]


def test_xgboosts_spelling():
    values = last_values(fit_halves(CLASSIFIER, CLASS_NUMBERS, eval_metric=["mlogloss", "logloss"]))
    assert values["mlogloss"] == values["logloss"]


@pytest.mark.parametrize(
    ("kind", "y", "name", "message"),
    [
        (REGRESSOR, np.minimum(SIGNAL, -1), "rmsle", r"above -1, but y\[0\] is -"),
        (REGRESSOR, COUNTS, "gamma", r"above 0, but y\[\d+\] is 0"),
        (REGRESSOR, SIGNALS, "poisson", r"at least 0, but y\[\d, \d\] is -"),
        (CLASSIFIER, expit(SIGNAL), "auc", "labels of 0 and 1"),
        (CLASSIFIER, expit(SIGNAL), "f1", "labels of 0 and 1"),
        (CLASSIFIER, expit(SIGNAL), "accuracy", "labels of 0 and 1"),
        (CLASSIFIER, np.arange(len(X)) < 9, "average_precision", "both classes"),
        (CLASSIFIER, np.arange(len(X))[:, None] < [9, len(X)], "auc", "only one in each column"),
        (
            REGRESSOR,
            np.where(np.arange(len(X))[:, None] < N_ROWS, SIGNALS, np.nan),
            "mse",
            "NaN in every row",
        ),
    ],
)
def test_undefined_metrics_are_refused_by_name(kind, y, name, message):
    with pytest.raises(ValueError, match=f"'{name}' on the eval set 'valid_0' .*{message}"):
        fit_halves(kind, y, eval_metric=name)


def test_unknown_names_list_the_usable_ones():
    with pytest.raises(ValueError, match=r"'area' is not a metric for multiclass.* average_precision_macro"):
        fit_halves(CLASSIFIER, CLASS_NUMBERS, eval_metric="area")


def test_rows_without_weight_may_be_outside_the_domain(device):
    y, margin = 6 + SIGNAL, np.zeros(len(X))
    ignored = N_ROWS + np.flatnonzero(WEIGHTS["whole"] == 0)
    usual = fit_halves(REGRESSOR, y, WEIGHTS["whole"], margin, eval_metric=NUMBERS, device=device)
    y[ignored], margin[ignored] = -1e300, -50
    odd = fit_halves(REGRESSOR, y, WEIGHTS["whole"], margin, eval_metric=NUMBERS, device=device)
    assert odd.evals_result_ == usual.evals_result_


@pytest.mark.parametrize("name", ["rmsle", "poisson"])
def test_a_prediction_outside_the_domain_is_infinitely_bad(device, name):
    margin = np.zeros(len(X))
    margin[-1] = -50
    with pytest.warns(RuntimeWarning, match=f"'{name}' on 'valid_0' is infinite") as caught:
        model = fit_halves(
            REGRESSOR, COUNTS, margin=margin, eval_metric=name, early_stopping_rounds=1, device=device
        )
    assert (len(caught), model.n_estimators_) == (1, 2)
    assert model.evals_result_["valid_0"][name] == [np.inf, np.inf]


def test_progress_leaves_out_what_the_training_set_cannot_give(capsys):
    REGRESSOR(n_estimators=1, eval_metric=["gamma", "mae"], verbose=1).fit(X, SIGNAL)
    shown = capsys.readouterr().out
    assert "train mae" in shown
    assert "gamma" not in shown
