"""Free text on a cluster."""

import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.base import clone

import tallyboost as tb
from tests.text.tables import fingerprint, make_reviews, vocabulary_of


@pytest.mark.parametrize("options", [{}, {"time_ordered": True, "early_stopping_rounds": 2}])
def test_a_cluster_gives_one_process_its_model(client, options):
    (X, y), model = make_reviews(), tb.TallyRegressor(n_estimators=4, **options)
    weight = np.random.default_rng(0).random(len(y))
    expected, rows = clone(model).fit(X, y, weight), dd.from_pandas(X.assign(y=y, weight=weight), 5)
    model.fit(rows[list(X)], rows["y"], rows["weight"])
    assert len(vocabulary_of(model)) > 100
    assert fingerprint(model) == fingerprint(expected)
    assert np.array_equal(model.predict(rows).compute(), expected.predict(X))
    model.fit(tb.Dataset(rows[list(X)], rows["y"], rows["weight"]))
    assert fingerprint(model) == fingerprint(expected)
