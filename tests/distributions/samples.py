"""Targets drawn from each family, whose mean follows column 0 and whose spread follows column 1."""

import numpy as np
from scipy import stats

import tallyboost as tb

NAMES = ["normal", "lognormal", "gamma", "student_t", "poisson", "negative_binomial"]
COUNTS = NAMES[4:]


class Laplace(tb.distributions.Family):
    parameters = {"loc": "identity", "scale": "log"}
    scipy_name = "laplace"

    def start(self, mean, deviation):
        return mean, deviation

    def gradients(self, y, loc, scale):
        z = (loc - y) / scale
        return (np.sign(z) / scale, 1 - abs(z)), (1 / (scale * scale), 1)


class Exponential(tb.distributions.Family):
    """SciPy knows its parameter by another name."""

    parameters, support = {"mean": "log"}, "positive"

    def start(self, mean, deviation):
        return (mean,)

    def gradients(self, y, mean):
        return (1 - y / mean,), (1,)

    def distribution(self, mean):
        return stats.expon(scale=mean)


def truth(name, X):
    mean, spread = np.exp(1 + X[:, 0]), 0.2 + 0.8 * X[:, 1]
    return {
        "normal": lambda: stats.norm(mean, spread),
        "lognormal": lambda: stats.lognorm(spread / 2, scale=mean),
        "gamma": lambda: stats.gamma(2 / spread**2, scale=mean * spread**2 / 2),
        "student_t": lambda: stats.t(4, mean, spread),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(1 / spread, 1 / (1 + mean * spread)),
    }[name]()


def draw(name, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3))
    return X, truth(name, X).rvs(n_rows, random_state=rng).astype(float)


def log_likelihood(frozen, y):
    return frozen.logpmf(y) if hasattr(frozen.dist, "logpmf") else frozen.logpdf(y)


def regressor(distribution="normal", **parameters):
    return tb.TallyDistributionRegressor(
        distribution=distribution, **{"n_estimators": 4, "max_depth": 3} | parameters
    )


def assert_same(model, expected, X):
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.evals_result_ == expected.evals_result_
    assert model.is_calibrated_ == expected.is_calibrated_
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))
    np.testing.assert_array_equal(model.predict_interval(X), expected.predict_interval(X))
