import itertools

import lightgbm
import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tallyboost.model.ensemble import rounds_of
from tests.problems import estimator, make_problem

LOSSES = ["squared_error", "absolute_error", "huber", "poisson", tb.losses.Quantile([0.1, 0.9]), "log_loss"]


@pytest.mark.parametrize(("loss", "steps"), list(itertools.product(LOSSES, [1, 3])))
def test_monotonicity_is_exact_even_against_the_data(loss, steps):
    rng = np.random.default_rng(steps)
    X = rng.normal(size=(1500, 4))
    y = X[:, 0] - X[:, 1] + 2 * np.sin(4 * X[:, 0] * X[:, 2]) + np.cos(3 * X[:, 1]) + rng.standard_t(2, 1500)
    X[rng.random(X.shape) < 0.2] = np.nan
    settings = {"n_estimators": 20, "learning_rate": 0.5, "max_depth": 7, "loss": loss, "leaf_steps": steps}
    model = tb.TallyRegressor(monotone_constraints=[1, -1, 0, 0], **settings).fit(X, 1 / (1 + np.exp(-y / 3)))
    for column, direction in ((0, 1), (1, -1)):
        values = [-np.inf, *np.nextafter(model.model_.schema.columns[column].cuts, np.inf), np.inf]
        sweep = np.repeat(X[:60], len(values), axis=0)
        sweep[:, column] = np.tile(values, 60)
        rises = direction * np.diff(model.predict(sweep).reshape(60, len(values), -1), axis=1)
        assert rises.min() == 0 < rises.max()


def test_constrained_quality_matches_lightgbm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 4))
    y = X[:, 0] + np.sin(3 * X[:, 0]) / 2 - np.exp(X[:, 1] / 2) * (X[:, 2] > 0) + rng.normal(size=8000) / 2
    shared = {"monotone_constraints": [1, -1, 0, 0], "max_depth": 5}
    models = (tb.TallyRegressor(**shared), lightgbm.LGBMRegressor(verbose=-1, **shared))
    ours, theirs = (((m.fit(X[:4000], y[:4000]).predict(X[4000:]) - y[4000:]) ** 2).mean() for m in models)
    assert ours < 1.02 * theirs


@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_are_free_to_differ_either_way(direction):
    X = np.where(np.arange(400) % 2, np.nan, np.arange(400))[:, None]
    model = tb.TallyRegressor(monotone_constraints=[direction]).fit(X, np.isnan(X[:, 0]))
    assert model.score(X, np.isnan(X[:, 0])) > 0.999


def paths(model):
    """Yield the set of columns on each path from a root to a leaf."""
    for (tree,) in rounds_of(model):
        stack = [(0, frozenset())]
        while stack:
            position, used = stack.pop()
            feature, child, _ = tree.nodes[position]
            if child == position:
                yield used
            else:
                stack += [(child + side, used | {model.schema.feature_columns[feature]}) for side in (0, 1)]


@pytest.mark.parametrize(
    "growth", [{}, {"colsample_bytree": 0.7, "max_leaves": 12, "grow_policy": "lossguide"}]
)
@pytest.mark.parametrize("n_spare_groups", [0, 70])  # past one word of the masks
def test_paths_stay_within_one_list(growth, n_spare_groups):
    X, y = make_problem("regression")
    groups = [[0]] * n_spare_groups + [[0, 3], [1, 3, 4]]
    model = estimator("regression", interaction_constraints=groups, n_estimators=60, max_bin=16, **growth)
    found = set(paths(model.fit(X, y).model_))
    assert all(any(path <= set(group) for group in [*groups, [2], [5]]) for path in found)
    assert {frozenset(path) for path in ([0, 3], [1, 3, 4], [2], [5])} <= found


def test_other_forms_of_constraints(tmp_path):
    X, y = make_problem("regression")
    frame = pd.DataFrame(X, columns=list("abcdef"))
    plain = estimator("regression", monotone_constraints={0: -1}, interaction_constraints=[[0, 1]]).fit(X, y)
    series = pd.Series([0, 0, 0, 0, 0, -1], list("fedcba"))
    estimator("regression", monotone_constraints=series, interaction_constraints=[{0, 1}]).fit(frame, y).save(
        tmp_path / "m"
    )
    assert tb.load(tmp_path / "m").fit(frame, y).model_.fingerprint() == plain.model_.fingerprint()
    X, y = make_problem("multiclass")
    none, zeros = (estimator("multiclass", monotone_constraints=c).fit(X, y).model_ for c in (None, [0] * 6))
    assert none.fingerprint() == zeros.fingerprint()


def test_names_mean_their_positions():
    X, y = make_problem("regression")
    by_position = estimator(
        "regression", monotone_constraints=(1, 0, 0, 0, -1, 0), interaction_constraints=[[0, 4]]
    )
    by_name = estimator(
        "regression", monotone_constraints={"a": 1, "e": -1}, interaction_constraints=[["a", "e"]]
    )
    frame = pd.DataFrame(X, columns=list("abcdef"))
    assert by_name.fit(frame, y).model_.fingerprint() == by_position.fit(X, y).model_.fingerprint()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotone_constraints": [1]}, "1 entries for 6 columns"),
        ({"monotone_constraints": {"age": 1}}, "names 'age', which is not a column"),
        ({"monotone_constraints": {0: 2}}, "1, -1 or 0"),
        ({"monotone_constraints": {2: 1}}, "categories have no order"),
        ({"interaction_constraints": [[0, 6]]}, "position 6, but X has 6"),
        ({"interaction_constraints": [0, 1]}, "lists of column names"),
    ],
)
def test_bad_constraints_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        estimator("regression", **parameters).fit(*make_problem("regression", 50))
