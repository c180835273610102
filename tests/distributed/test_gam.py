import dask.array as da
import numpy as np

from tests.gam.tables import gam, planted
from tests.gam.test_fit import outcome
from tests.training.test_checkpoint import crash, run


def test_a_cluster_finds_the_same_pairs_and_shapes(client, tmp_path):
    X, y = planted()
    X[:, 0], weights = (X[:, 0] * 15).round(), np.abs(X[:, 5]) + 1  # more levels than bins
    model = gam(interactions=2, n_estimators=8, categorical_features=[0], early_stopping_rounds=3)
    lazy = {
        "X": da.from_array(X, (170, -1)),
        "y": da.from_array(y, 170),
        "sample_weight": da.from_array(weights, 170),
    }
    expected = outcome(model.fit(X, y, weights))
    assert outcome(model.fit(**lazy)) == expected
    crash(model, tmp_path / "checkpoint", 5, **lazy)
    assert outcome(run(model, tmp_path / "checkpoint", **lazy)) == expected
