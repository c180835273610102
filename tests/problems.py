"""Small seeded problems that have every kind of feature."""

import numpy as np

import tallyboost as tb

CATEGORIES = [2, 3]


def make_problem(task, n_rows=1500, n_columns=6, seed=0, dtype=np.float32):
    """Column 1 has missing values, 2 a few categories, 3 many, and 4 a handful of distinct values."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    X[:, 2], X[:, 3], X[:, 4] = (rng.integers(0, n, n_rows) for n in (7, 40, 4))
    effects = np.random.default_rng(0).normal(size=40)
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 4] > 1) + effects[X[:, 2].astype(int)] + X[:, -1] ** 2 / 2
    signal += effects[X[:, 3].astype(int)] / 2 + rng.normal(size=n_rows) / 3
    X[rng.random(n_rows) < 0.15, 1] = np.nan
    X[rng.random(n_rows) < 0.05, 2] = np.nan
    y = {"regression": signal, "binary": signal > 0.5, "multiclass": np.digitize(signal, [0, 1.2])}[task]
    return X.astype(dtype), y


def estimator(task, **parameters):
    kind = tb.TallyRegressor if task == "regression" else tb.TallyClassifier
    return kind(**{"n_estimators": 3, "max_depth": 4, "categorical_features": CATEGORIES, **parameters})


def random_parameters(rng):
    """One draw from the whole space of parameters that shape trees."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    max_leaves = pick(None, None, 2, 5, 13, 40)
    return {
        "max_leaves": max_leaves,
        "max_depth": pick(1, 3, 5, None if max_leaves else 6),
        "grow_policy": pick("depthwise", "lossguide"),
        "learning_rate": pick(0.1, 0.7),
        "min_child_weight": pick(None, 0, 12),
        "min_samples_leaf": pick(1, 1, 25),
        "reg_lambda": pick(0, 1, 20),
        "reg_alpha": pick(0, 0, 1.5),
        "min_split_loss": pick(0, 0, 2),
        "max_delta_step": pick(0, 0, 0.4),
        "max_bin": pick(255, 16),
        "subsample": pick(1, 1, 0.6),
        "colsample_bytree": pick(1, 1, 0.7),
        "colsample_bynode": pick(None, 1, 0.5),
        "random_state": int(rng.integers(100)),
    }


def random_weights(rng, n_rows):
    return [None, rng.integers(0, 4, n_rows), rng.lognormal(size=n_rows)][rng.integers(3)]
