"""Dask partitions of a frame with sparse columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

import tallyboost as tb
from tests.sparse.tables import is_sparse


def test_partitions_of_dummies_give_the_dense_frames_bits(client):
    codes = np.random.default_rng(0).integers(130, size=900)
    X, y = pd.get_dummies(codes, prefix="k", sparse=True), codes % 7
    model, expected = (
        tb.TallyRegressor(n_estimators=3, min_samples_leaf=3).fit(rows, y)
        for rows in (dd.from_pandas(X, 3), X.sparse.to_dense())
    )
    assert (is_sparse(model), is_sparse(expected)) == (True, False)
    assert model.model_.fingerprint() == expected.model_.fingerprint()
