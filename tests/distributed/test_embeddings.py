"""Columns of lists in Dask partitions."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest

from tests.data.test_embeddings import FORMS, assert_same_trees, fit, make


@pytest.mark.parametrize("form", ["lists", "pandas Arrow"])
def test_partitions_give_the_model_of_plain_columns(client, form):
    frame, plain, y = make()
    order = np.roll(np.arange(len(y)), -100)  # the first partition then has no list
    frame, plain, y = frame.iloc[order].reset_index(drop=True), plain.iloc[order], y[order]
    with dask.config.set({"dataframe.convert-string": False}):
        rows = dd.from_pandas(FORMS[form](frame).assign(y=y), 3)
        model, expected = fit(rows[list(frame)], rows["y"]), fit(plain, y)
        np.testing.assert_array_equal(model.predict(rows).compute(), expected.predict(plain))
        assert model.shap_values(rows).compute().shape == (len(y), 4)
    assert_same_trees(model, expected)
