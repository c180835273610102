import numpy as np
import pytest
from sklearn.base import clone

from tests.distributed.clusters import pinned
from tests.distributions.samples import assert_same, draw, regressor


@pytest.mark.parametrize(("name", "has_eval_set"), [("student_t", False), ("negative_binomial", True)])
def test_a_cluster_gives_the_same_model_and_calibration(client, name, has_eval_set):
    def deal(array):
        return pinned(client, array, [40, 40, 130], [1, 2, 0, 1])

    (X, y), valid = draw(name, 500), [draw(name, 200, 1)] * has_eval_set
    expected = regressor(name, early_stopping_rounds=3, eval_metric=["nll", "crps", "rmse"])
    rows, weights = deal(X), X[:, 2] * (X[:, 2] > 0.1)
    model = clone(expected).fit(rows, deal(y), deal(weights), [tuple(map(deal, own)) for own in valid])
    assert_same(model, expected.fit(X, y, weights, valid), X)
    assert model.is_calibrated_
    np.testing.assert_array_equal(model.predict(rows).compute(), expected.predict(X))
    np.testing.assert_array_equal(model.predict_interval(rows)[1].compute(), expected.predict_interval(X)[1])
    np.testing.assert_array_equal(
        model.predict_distribution(rows).std(), expected.predict_distribution(X).std()
    )
