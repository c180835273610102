"""A Dataset gives the models that its raw table gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tallyboost as tb

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "number": RNG.normal(size=600),
        "code": RNG.integers(0, 5, 600),
        "many": RNG.integers(0, 60, 600).astype(str),
    }
)
Y = (X["number"] + X["code"] % 2 + X["many"].str.len()).to_numpy()
WEIGHT, MARGIN = RNG.random(600), RNG.normal(size=600)


def fit(*arguments, eval_set=None, base_margin=None, **parameters):
    model = tb.TallyRegressor(n_estimators=5, **parameters)
    return model.fit(*arguments, eval_set=eval_set, base_margin=base_margin)


@pytest.mark.parametrize("binning", [{}, {"max_bin": 16, "categorical_features": ["code"]}])
def test_one_dataset_serves_many_fits(binning):
    dataset = tb.Dataset(X, Y, WEIGHT, MARGIN, **binning)
    assert dataset.shape == (600, 3)
    for parameters in ({}, {"early_stopping_rounds": 2}, {"random_state": 1, "subsample": 0.5}, binning):
        raw = fit(X, Y, WEIGHT, base_margin=MARGIN, **binning | parameters)
        model = fit(dataset, **parameters)
        assert model.model_.fingerprint() == raw.model_.fingerprint()
        assert_array_equal(model.predict(dataset), raw.predict(X, MARGIN))


def test_fit_may_give_other_targets():
    labels = np.where(Y > 2, "yes", "no")
    raw, binned = (tb.TallyClassifier(n_estimators=3).fit(t, labels) for t in (X, tb.Dataset(X, Y)))
    assert binned.model_.fingerprint() == raw.model_.fingerprint()


def test_eval_sets_binned_or_raw():
    train = tb.Dataset(X[:400], Y[:400])
    valid = tb.Dataset(X[400:].iloc[:, ::-1], Y[400:], WEIGHT[400:], reference=train)
    raw = (X[400:], Y[400:], WEIGHT[400:])
    expected = fit(X[:400], Y[:400], eval_set=[raw]).evals_result_
    assert fit(train, eval_set=[valid]).evals_result_ == expected
    assert fit(train, eval_set=[raw]).evals_result_ == expected
    assert fit(X[:400], Y[:400], eval_set=[valid]).evals_result_ == expected


def test_a_dataset_owns_its_data_and_pickles():
    table, y = X[["number"]].to_numpy(copy=True), Y.copy()
    dataset, expected = tb.Dataset(table, y), fit(table, y).model_.fingerprint()
    table[:], y[:] = 0, 0
    assert fit(pickle.loads(pickle.dumps(dataset))).model_.fingerprint() == expected


def test_conflicts_are_refused():
    dataset = tb.Dataset(X, Y, max_bin=32)
    with pytest.raises(ValueError, match=r"max_bin=16, but .* max_bin=32"):
        fit(dataset, max_bin=16)
    with pytest.raises(ValueError, match="max_bin=16"):
        tb.Dataset(X, Y, max_bin=16, reference=dataset)
    with pytest.raises(ValueError, match="categorical_features"):
        fit(dataset, categorical_features=["code"])
    with pytest.raises(ValueError, match="reference="):
        fit(dataset, eval_set=[tb.Dataset(X[:100], Y[:100])])
    with pytest.raises(ValueError, match="reference="):
        fit(dataset).predict(tb.Dataset(X[["number"]]))
    with pytest.raises(ValueError, match="y is None"):
        fit(tb.Dataset(X))
    with pytest.raises(TypeError, match="reference must be a Dataset"):
        tb.Dataset(X, reference=X)
