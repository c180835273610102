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


def make_outputs(n_outputs, n_rows=1500, seed=0):
    """The same columns, and outputs that mix three signals."""
    X, y = make_problem("regression", n_rows, seed=seed)
    signals = np.column_stack([y, np.sign(X[:, 0]), X[:, 5]])
    noise = np.random.default_rng(seed).normal(size=(n_rows, n_outputs)) / 4
    return X, signals @ np.random.default_rng(1).normal(size=(3, n_outputs)) + noise


def squared_error(y, score):
    return score - y, 1.0


def random_case(seed, n_rows=400):
    """One draw from all tasks and options: an estimator, and the arguments of its fit."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    task = ["regression", "outputs", "binary", "multiclass", "multilabel", "outputs"][seed % 6]
    n_outputs, options = {"regression": 1, "binary": 1, "multiclass": 3}.get(task, pick(3, 5)), {}
    X, y = make_outputs(n_outputs, n_rows, seed) if n_outputs > 1 else make_problem(task, n_rows, seed=seed)
    if task in ("regression", "outputs"):
        levels = tb.losses.Quantile([0.2, 0.5, 0.9] if task == "regression" else 0.3)
        names = ["squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie", "log_loss"]
        options["loss"] = loss = [*names, levels, squared_error][seed // 6 % 9]
        n_outputs = 3 if loss is levels and task == "regression" else n_outputs
        if loss in names[3:]:
            y = 1 / (1 + np.exp(y)) if loss == "log_loss" else np.exp(y / 3)
    elif n_outputs > 1:
        y = y.argmax(axis=1) if task == "multiclass" else (y > 0).astype(float)
    if y.ndim == 2 and pick(False, True):
        y[rng.random(y.shape) < 0.25] = np.nan
    lists = [[n_outputs - 1], list(range(n_outputs - 1))] if n_outputs > 1 else [[0]]
    options |= {
        "multi_strategy": pick("multi_output_tree", "multi_output_tree", "one_output_per_tree", lists),
        "sketch": pick("auto", "auto", None, "random_projection", "top_outputs", "random_sampling"),
        "sketch_size": pick(None, 1, 2),
        "constant_hessian": pick(False, False, True),
        "monotone_constraints": pick(None, None, {0: 1, 1: -1}),
        "interaction_constraints": pick(None, None, [[0, 1, 4], [1, 2, 3]]),
        "leaf_steps": pick(1, 1, 3),
        "sampling_method": pick("uniform", "gradient_based"),
    }
    options |= random_parameters(rng) | {"n_estimators": 2}
    if options["sampling_method"] == "gradient_based" and seed % 5:
        options["subsample"] = 0.4
    if pick(False, True):
        options["learning_rate"] = lambda iteration: 0.5 / (1 + iteration)
    arguments = {
        "X": X,
        "y": y,
        "sample_weight": random_weights(rng, n_rows),
        "base_margin": pick(None, None, rng.normal(size=(n_rows, n_outputs)) / 4),
    }
    return estimator("regression" if "loss" in options else "binary", **options), arguments


def refusal(model, y):
    """The words of the error for the few options that cannot go together, or None."""
    if model.sampling_method == "gradient_based" and model.subsample == 1:
        return "needs a subsample below 1"
    if model.sketch is None and model.sketch_size:
        return "sketch_size needs a sketch"
    if model.monotone_constraints and model.sketch == "random_projection":
        return "random signs"
    if model.monotone_constraints and isinstance(model, tb.TallyClassifier) and y.ndim == 1 and y.max() > 1:
        return "more than two classes"
    return None
