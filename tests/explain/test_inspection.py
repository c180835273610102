"""The tools of scikit-learn and of the shap package."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance

from tests.problems import estimator, make_problem


@pytest.fixture(scope="module", params=["regression", "binary", "multiclass"])
def task(request):
    return request.param


@pytest.fixture(scope="module", params=["array", "frame"])
def case(request, task):
    X, y = make_problem(task, 300, n_columns=7, dtype=np.float64)
    X[:, 5] = 0
    if request.param == "frame":
        X = pd.DataFrame(X, columns=list("abcdefg"))
        X["c"], X["d"] = (X[name].map("level {:.0f}".format, na_action="ignore") for name in "cd")
        X["c"] = X["c"].astype("category")
    return estimator(task, n_estimators=8, learning_rate=0.5).fit(X, y), X, y


def known_in(X, *columns):
    """scikit-learn cannot make a grid from a column with missing values. Other columns may have them."""
    return X[pd.DataFrame(X).iloc[:, list(columns)].notna().all(axis=1).to_numpy()]


def mean_prediction(fitted, X, column, value):
    X = X.copy()
    if isinstance(X, pd.DataFrame):
        X[X.columns[column]] = value
    else:
        X[:, column] = value
    return np.atleast_1d(getattr(fitted, "predict_proba", fitted.predict)(X).mean(axis=0))


@pytest.mark.parametrize("column", [0, 1, 2, 3])
def test_partial_dependence(case, column):
    fitted, X, _ = case
    X = known_in(X, column)
    found = partial_dependence(fitted, X, [column], categorical_features=[2, 3], grid_resolution=4)
    expected = np.transpose([mean_prediction(fitted, X, column, value) for value in found["grid_values"][0]])
    np.testing.assert_allclose(found["average"], expected[-len(found["average"]) :])
    assert np.ptp(found["average"]) > 0


def test_partial_dependence_display(case):
    fitted, X, _ = case
    options = {"categorical_features": [2, 3], "grid_resolution": 7, "target": 0}
    display = PartialDependenceDisplay.from_estimator(fitted, known_in(X, 2), [0, 2, (0, 6)], **options)
    assert np.ptp(display.lines_[0, 0].get_ydata()) > 0
    assert len(display.axes_[0, 1].patches) == 7


def test_permutation_importance(case):
    fitted, X, y = case
    found = permutation_importance(fitted, X, y, n_repeats=2, random_state=0).importances_mean
    assert found[5] == 0 < found[[0, 1, 2, 3]].min()


def test_the_shap_package_plots_the_values(mixed):
    import shap

    fitted, X = mixed
    values = fitted.shap_values(X := X[:40])
    explanation = shap.Explanation(
        values[:, :-1], values[:, -1], X.to_numpy(), feature_names=list("abcdefghi")
    )
    assert len(shap.plots.beeswarm(explanation, show=False).collections) >= X.shape[1]
    pyplot.figure()
    shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for ax in pyplot.gcf().axes for label in ax.get_xticklabels()]
    assert any(f"{fitted.predict(X[:1])[0]:.2f}"[:-1] in label for label in labels)
