"""The boosting loop combines workers' sums in the right places: threads stand in for the workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.arrays import namespace, to_host
from tallyboost.backends import open_backend
from tallyboost.backends.workspace import Rows
from tallyboost.losses import SquaredError
from tallyboost.training.boosting import Booster
from tallyboost.training.callbacks import FitState
from tallyboost.weights import Weights
from tests.problems import make_problem


class ThreadCollective:
    def __init__(self, rank, first_row, posts, barrier):
        self.rank, self.first_row, self.size, self.posts, self.barrier = (
            rank,
            first_row,
            len(posts),
            posts,
            barrier,
        )

    def all_reduce(self, array, operation="sum"):
        self.posts[self.rank] = to_host(array).copy()
        self.barrier.wait()
        array[...] = namespace(array).asarray(getattr(np, operation)(self.posts, axis=0))
        self.barrier.wait()


@pytest.mark.parametrize("growth", [{}, {"grow_policy": "lossguide", "max_leaves": 9}])
def test_workers_with_shards_grow_the_model_of_one(device, growth):
    X, y = make_problem("regression", 900)
    dataset = tb.Dataset(X, y, device="cpu")
    params = tb.TallyRegressor(n_estimators=3, max_depth=4, subsample=0.7, device="cpu", **growth)
    expected = params.fit(dataset).model_
    shards, posts, barrier = (
        [slice(0, 500), slice(500, 503), slice(503, 900)],
        [None] * 3,
        threading.Barrier(3, timeout=120),
    )

    def work(rank):
        loss, shard = SquaredError(), shards[rank]
        target, _ = loss.start(y[shard], expected.base_score, None)
        arrays = (
            dataset._table.bins[shard],
            target,
            np.zeros((1, len(target)), np.float32),
            expected.base_score.copy(),
        )
        state = FitState(3, {}, expected.schema, loss.link, expected.base_score)
        with open_backend(device, 1) as backend:
            rows = Rows(*map(backend.asarray, arrays), Weights.of(None, len(target)), None)
            collective = ThreadCollective(rank, shard.start, posts, barrier)
            Booster(backend, params, loss, expected.schema, rows, collective).run(state, {}, [])
        return state.model().fingerprint()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [expected.fingerprint()] * 3
