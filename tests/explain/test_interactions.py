"""SHAP interaction values, and the `shap` package's view of a model."""

import math
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap

import tallyboost as tb
from tallyboost.model.ensemble import rounds_of
from tests.explain.test_shapley import bins_of, expected_scores, shapley_values
from tests.problems import estimator, make_outputs


def brute_force(model, bins, players):
    """The Shapley interaction index over all coalitions, halved. The diagonal has the rest."""
    n = players.max() + 1
    coalitions = np.arange(2**n)
    known = coalitions[:, None] >> np.arange(n) & 1 == 1
    worth, out = np.zeros((2**n, model.n_outputs)), np.zeros((n + 1, n + 1, model.n_outputs))
    for tree in (tree for trees in rounds_of(model) for tree in trees):
        worth[:, tree.outputs] += expected_scores(players, tree, bins, known)
    weights = np.array([1 / (2 * (n - 1) * math.comb(n - 2, size)) for size in range(n - 1)])
    for i, j in combinations(range(n), 2):
        others, a, b = coalitions[~known[:, i] & ~known[:, j]], 1 << i, 1 << j
        second = worth[others | a | b] - worth[others | a] - worth[others | b] + worth[others]
        out[i, j] = out[j, i] = weights[known[others].sum(axis=1)] @ second
    out[range(n + 1), range(n + 1)] = shapley_values(model, bins, players) - out.sum(axis=1)
    return out


@pytest.mark.parametrize(("n_outputs", "depth"), [(1, 1), (1, 12), (3, 4), (11, 3)])
def test_interactions_agree_with_brute_force(n_outputs, depth):
    X, y = make_outputs(n_outputs, 600)
    fitted = estimator("regression", max_depth=depth, max_bin=16, min_child_weight=1).fit(X, y.squeeze())
    model, found = fitted.model_, fitted.shap_interaction_values(X[:4])
    expected = np.array(
        [brute_force(model, bins_of(model.schema, row), model.schema.feature_columns) for row in X[:4]]
    ).reshape(found.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
    assert (depth == 1) == (not found[:, *np.triu_indices(found.shape[1], 1)].any())


def test_interactions_do_not_depend_on_resources_and_take_a_margin():
    X, y = make_outputs(3, 600)
    fitted = estimator("regression", max_depth=5).fit(X, y)
    whole = fitted.shap_interaction_values(X)
    fitted.set_params(n_jobs=1, memory_limit="1MiB")
    np.testing.assert_array_equal(fitted.shap_interaction_values(X, outputs=2), whole[..., 2])
    shifted = fitted.shap_interaction_values(X, base_margin=y)
    np.testing.assert_allclose(shifted.sum(axis=1), fitted.shap_values(X, base_margin=y), atol=1e-9)


@pytest.fixture(scope="module")
def customers():
    rng, n_rows = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "plus", "team", None], n_rows),
            "fee": rng.choice([10, 25.5, 40, np.nan], n_rows),
            "joined": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "vector": list(rng.normal(size=(n_rows, 3))),
        }
    )
    return X, (X["plan"] == "plus") * 1 + (X["fee"] > 20) * (X["joined"] > "2023")


def test_an_explanation_has_the_values_and_shows_the_cells(customers):
    X, y = customers
    model = tb.TallyClassifier(n_estimators=5).fit(X, np.array(["low", "mid", "top"])[y])
    found, values = model.explain(X[X.columns[::-1]]), model.shap_values(X)
    assert isinstance(found, shap.Explanation)
    assert (found.feature_names, list(found.output_names)) == (list(X), ["low", "mid", "top"])
    np.testing.assert_array_equal(found.values, values[:, :-1])
    np.testing.assert_array_equal(found.base_values, values[:, -1])
    np.testing.assert_array_equal(found.data[:, 1], X["fee"])
    assert found.display_data[:, 0].tolist() == X["plan"].fillna("missing").tolist()
    assert list(map(str, found.display_data[0, 2:])) == [str(X["joined"][0].date()), "3 numbers"]
    with pytest.raises(TypeError, match="needs a raw table"):
        model.explain(tb.Dataset(X))


@pytest.mark.parametrize("plot", ["beeswarm", "bar", "violin", "heatmap", "waterfall", "scatter"])
def test_each_of_shaps_plots_draws_it(customers, plot):
    X, y = customers
    found = tb.TallyClassifier(n_estimators=5).fit(X, y > 0).explain(X[:60])
    getattr(shap.plots, plot)(
        {"waterfall": found[0], "scatter": found[:, "plan"]}.get(plot, found), show=False
    )
    texts = " ".join(text.get_text() for text in plt.gcf().findobj(plt.Text))
    plt.close("all")
    assert ("plus" if plot == "scatter" else "plan") in texts


def test_a_date_is_named_in_a_force_plot_and_has_an_axis_of_years_in_a_scatter_plot(customers):
    X, y = customers
    found = tb.TallyRegressor(n_estimators=5).fit(X, X["joined"].dt.year + y).explain(X)
    figure = shap.plots.force(found[0], matplotlib=True, show=False)
    assert f"joined = {X['joined'][0].date()}" in [text.get_text() for text in figure.findobj(plt.Text)]
    ticks = shap.plots.scatter(found[:, "joined"], hist=False, show=False).get_xticks()
    plt.close("all")
    assert 2023 in ticks
    assert len(ticks) < 12
