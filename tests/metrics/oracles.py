"""scikit-learn's value of each metric, extended to unknown labels, and small problems with ties."""

from functools import partial

import numpy as np
from scipy.special import huber, xlogy
from sklearn import metrics

import tallyboost as tb

N_ROWS = 300
_RNG = np.random.default_rng(0)
X = _RNG.integers(0, 4, (2 * N_ROWS, 3))  # few distinct rows, so that scores tie
SIGNALS = X @ _RNG.normal(size=(3, 4)) / 3 + _RNG.normal(size=(2 * N_ROWS, 4)) / 2
SIGNALS -= np.median(SIGNALS, axis=0)
WEIGHTS = {"none": None, "whole": _RNG.integers(0, 4, N_ROWS), "real": _RNG.lognormal(-9, 2, N_ROWS)}

NUMBERS = ["mse", "rmse", "mae", "r2", "rmsle", "mape", "huber", "quantile", "poisson", "gamma", "tweedie"]
_AVERAGED = {
    "auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "f1": partial(metrics.f1_score, zero_division=0),
    "precision": partial(metrics.precision_score, zero_division=0),
    "recall": partial(metrics.recall_score, zero_division=0),
}
CLASSES = ["logloss", "accuracy", *(name + end for name in _AVERAGED for end in ("", "_micro", "_macro"))]


def with_gaps(y):
    """The last column is not known in the second half at all, and neither are a few whole rows."""
    y = np.where(np.random.default_rng(1).random(y.shape) < 0.2, np.nan, y)
    y[N_ROWS:, -1] = y[::50] = np.nan
    return y


def expected(name, y, prediction, weight=None, loss=None):
    """`prediction` is what `predict` or `predict_proba` returns."""
    weight = np.ones(len(y)) if weight is None else weight
    y, prediction, weight = y[weight > 0], prediction[weight > 0], weight[weight > 0]
    if name in CLASSES and y.ndim < prediction.ndim and y.dtype.kind != "f":
        return _for_classes(name, y, prediction, weight)
    prediction = prediction.reshape(len(y), -1)
    y = np.broadcast_to(y.reshape(len(y), -1), prediction.shape)
    known = ~np.isnan(y)
    if name == "accuracy":
        right = ((prediction > 0.5) == y) | ~known
        return np.average(right.all(axis=1), weights=weight * known.any(axis=1))
    if name.endswith("_micro"):
        return _for_label(name, y[known], prediction[known], (known * weight[:, None])[known])
    values = []
    for k, rows in enumerate(known.T):
        own = (y[rows, k], prediction[rows, k], weight[rows])
        if rows.any():
            values.append(_for_label(name, *own) if name in CLASSES else _for_number(name, *own, loss, k))
    return np.nanmean(values)


def _for_number(name, y, prediction, weight, loss, output):
    if name == "huber":
        return np.average(huber(getattr(loss, "delta", 1), y - prediction), weights=weight)
    level = np.resize(getattr(loss, "levels", 0.5), output + 1)[output]
    return {
        "mse": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "rmsle": metrics.root_mean_squared_log_error,
        "mape": metrics.mean_absolute_percentage_error,
        "quantile": partial(metrics.mean_pinball_loss, alpha=level),
        "poisson": metrics.mean_poisson_deviance,
        "gamma": metrics.mean_gamma_deviance,
        "tweedie": partial(metrics.mean_tweedie_deviance, power=getattr(loss, "power", 1.5)),
    }[name](y, prediction, sample_weight=weight)


def _split(name):
    stem = name.removesuffix("_micro").removesuffix("_macro")
    return _AVERAGED[stem], stem in ("auc", "average_precision"), name[len(stem) + 1 :]


def _for_label(name, y, probability, weight):
    if name == "logloss":
        return -np.average(xlogy(y, probability) + xlogy(1 - y, 1 - probability), weights=weight)
    function, ranks, _ = _split(name)
    if ranks and np.ptp(y) == 0:
        return np.nan
    return function(y, probability if ranks else probability > 0.5, sample_weight=weight)


def _for_classes(name, y, probabilities, weight):
    classes = np.arange(probabilities.shape[1])
    if name == "logloss":
        return metrics.log_loss(y, probabilities, sample_weight=weight, labels=classes)
    if name == "accuracy":
        return metrics.accuracy_score(y, probabilities.argmax(axis=1), sample_weight=weight)
    function, ranks, average = _split(name)
    if not ranks:
        average = average or ("binary" if len(classes) == 2 else "macro")
        return function(y, probabilities.argmax(axis=1), average=average, sample_weight=weight)
    if len(classes) == 2:
        return function(y, probabilities[:, 1], sample_weight=weight)
    kept = classes if average == "micro" else np.unique(y)
    return function(
        y[:, None] == kept, probabilities[:, kept], average=average or "macro", sample_weight=weight
    )


def fit_halves(kind, y, weight=None, margin=None, **parameters):
    """Train on the first half of the rows, and measure the second."""
    margins = (None, None) if margin is None else (margin[:N_ROWS], margin[N_ROWS:])
    model = kind(**{"n_estimators": 2, "max_depth": 2, "learning_rate": 0.5, **parameters})
    valid = (X[N_ROWS:], y[N_ROWS:], weight, margins[1])
    return model.fit(X[:N_ROWS], y[:N_ROWS], eval_set=[valid], base_margin=margins[0])


def last_predictions(model, margin=None):
    predict = model.predict_proba if isinstance(model, tb.TallyClassifier) else model.predict
    return predict(X[N_ROWS:], None if margin is None else margin[N_ROWS:])


def last_values(model):
    return {name: history[-1] for name, history in model.evals_result_["valid_0"].items()}
