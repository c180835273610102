import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import tallyboost as tb
from tests.problems import estimator, make_outputs, make_problem


def read_off(fitted, X):
    """Follow the table as its documentation says, and return the leaves and the raw scores."""
    frame, leaves = fitted.trees_to_dataframe(), []
    scores = np.tile(fitted.model_.base_score, (len(X), 1))
    for _, tree in frame.groupby("tree"):
        nodes = list(tree.itertuples())
        for row, score in zip(X.to_dict("records"), scores, strict=True):
            node = nodes[0]
            while node.left >= 0:
                value = row[node.feature]
                if pd.isna(value) or value == "unseen":
                    goes_left = node.missing == "left"
                else:
                    goes_left = (
                        value <= node.threshold if node.categories is None else value in node.categories
                    )
                parent, node = node, nodes[node.left if goes_left else node.right]
                assert node.depth == parent.depth + 1
            leaves.append(node.node)
            score[node.output] += node.value
    return np.reshape(leaves, (-1, len(X))).T, scores.squeeze()


def test_the_table_leads_to_the_predictions(mixed):
    fitted, X = mixed
    assert set(fitted.trees_to_dataframe()["feature"].dropna()) == set(X)
    assert (fitted.model_.nodes["feature"] >= X.shape[1]).any()
    X = X[:400].copy()
    X.loc[:20, ["city", "shop"]], X.loc[15:40, "opened"] = "unseen", pd.NaT
    leaves, scores = read_off(pickle.loads(pickle.dumps(fitted)), X)
    np.testing.assert_array_equal(leaves, fitted.apply(X))
    np.testing.assert_allclose(scores, fitted.predict(X), atol=1e-5)


@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree", [[0, 2], [1]]])
def test_several_outputs(strategy):
    X, y = make_outputs(3, 200)
    fitted = estimator("regression", multi_strategy=strategy, categorical_features=None).fit(X, y)
    named = pd.DataFrame(X, dtype=float).add_prefix("x")
    np.testing.assert_allclose(read_off(fitted, named)[1], fitted.predict(X), atol=1e-5)
    assert fitted.trees_to_dataframe()["threshold"].dtype == np.float64


def test_one_tree(mixed):
    fitted, _ = mixed
    whole = fitted.trees_to_dataframe()
    expected = whole[whole["tree"] == 7].reset_index(drop=True)
    pd.testing.assert_frame_equal(fitted.trees_to_dataframe(-1), expected, check_dtype=False)
    with pytest.raises(ValueError, match="trees 0 to 7"):
        fitted.trees_to_dataframe(8)
    with pytest.raises(TypeError, match="a tree's position"):
        fitted.trees_to_dataframe(0.5)


def test_importance_totals_the_splits_of_each_column(mixed):
    fitted, X = mixed
    splits = fitted.trees_to_dataframe().groupby("feature")
    for kind, totals in {
        "gain": splits["gain"].sum(),
        "cover": splits["cover"].sum(),
        "splits": splits.size(),
    }.items():
        np.testing.assert_allclose(fitted.feature_importance(kind), totals[X.columns])
    with pytest.raises(ValueError, match="'gain', 'splits' or 'cover', not 'weight'"):
        fitted.feature_importance("weight")


def test_a_stump_has_the_gain_and_cover_of_its_rows():
    X, y = make_problem("regression")
    fitted = tb.TallyRegressor(n_estimators=1, max_depth=1, learning_rate=1.0, reg_lambda=0).fit(X, y)
    used = fitted.feature_importance("splits")
    assert sorted(used) == [0, 0, 0, 0, 0, 1]
    np.testing.assert_allclose(fitted.feature_importance("cover"), used * len(y))
    np.testing.assert_allclose(
        fitted.feature_importance(), used * len(y) * fitted.predict(X).var(), rtol=1e-4
    )


def test_a_model_without_splits():
    fitted = tb.TallyRegressor(n_estimators=2).fit(np.ones((9, 2)), np.arange(9))
    assert fitted.feature_importance().tolist() == fitted.feature_importances_.tolist() == [0, 0]
    assert fitted.trees_to_dataframe()["feature"].isna().all()


def test_what_is_missing_is_named(mixed, monkeypatch):
    for method in ("trees_to_dataframe", "feature_importance"):
        with pytest.raises(NotFittedError):
            getattr(tb.TallyRegressor(), method)()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        mixed[0].trees_to_dataframe()
