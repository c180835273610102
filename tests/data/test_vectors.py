"""Targets, weights and margins: any container is read, and each fault is named."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tallyboost as tb

X = np.arange(40.0).reshape(20, 2)
Y = np.arange(20.0) % 3
ESTIMATORS = [tb.TallyRegressor, tb.TallyClassifier]
CONTAINERS = [
    list,
    pd.Series,
    pl.Series,
    pa.array,
    lambda v: pa.chunked_array([v[:5], v[5:]]),
    lambda v: pd.Series(v, dtype="Int64"),
    lambda v: pd.Series(v, dtype="category"),
    lambda v: v.astype(object),
    lambda v: v.astype(">f2"),
    lambda v: v.astype(np.uint8),
    lambda v: np.repeat(v, 2)[::2],
]


def with_row_7(value):
    return [*Y[:7], value, *Y[8:]]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(estimator, container):
    expected = estimator(n_estimators=2).fit(X, Y, Y + 1)
    model = estimator(n_estimators=2).fit(X, container(Y), container(Y + 1))
    assert model.model_.fingerprint() == expected.model_.fingerprint()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ((with_row_7(np.nan),), "y contains NaN, first in row 7"),
        ((with_row_7(-np.inf),), "y contains an infinite value.*row 7"),
        ((with_row_7(None),), "y contains NaN or a missing value, first in row 7"),
        ((pd.Series(with_row_7(None), dtype="Int64"),), "y contains NaN.*row 7"),
        ((pd.Series(["a"] * 19 + [None]),), "y contains NaN.*row 19"),
        ((np.ma.masked_equal(Y, 2),), "y contains NaN.*row 2"),
        ((np.array(["NaT"] * 20, "M8[D]"),), "y contains NaT"),
        ((pd.Series([[1]] * 20),), "y must hold one number or label"),
        ((pd.Series([(1, 2)] * 20),), "y should be a 1d array"),
        ((Y[:-1],), "y has length 19, but X has 20 rows"),
        ((None,), "y is None"),
        ((Y, with_row_7(-1)), "sample_weight contains a negative weight, first in row 7"),
        ((Y, with_row_7(np.nan)), "sample_weight contains NaN"),
        ((Y, with_row_7(np.inf)), "sample_weight contains an infinite"),
        ((Y, with_row_7("heavy")), "sample_weight must hold numbers"),
        ((Y, 0 * Y), "sample_weight is zero for every row"),
        ((Y, Y[:5]), "sample_weight has length 5"),
        ((Y, None, Y[:5]), r"base_margin has shape \(5,\)"),
        ((Y, None, with_row_7(np.nan)), "base_margin contains NaN"),
        ((Y, None, X), "base_margin has 2 columns"),
        ((Y, None, X[:, :0]), "base_margin has shape"),
    ],
)
def test_faults_are_named_in_training_and_eval_sets(estimator, vectors, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(X, **dict(zip(("y", "sample_weight", "base_margin"), vectors, strict=False)))
    with pytest.raises(ValueError, match=rf"eval_set\[1\]'s {message}"):
        estimator().fit(X, Y, eval_set=[(X, Y), (X.copy(), *vectors)])


def test_regression_needs_numbers_in_range():
    with pytest.raises(ValueError, match="y must hold numbers"):
        tb.TallyRegressor().fit(X, ["a"] * 20)
    with pytest.raises(ValueError, match="rescale"):
        tb.TallyRegressor().fit(X, Y * 1e200)
    with pytest.raises(ValueError, match=r"eval_set\[0\]'s y.*rescale"):
        tb.TallyRegressor().fit(X, Y, eval_set=[(X, Y * 1e200)])
