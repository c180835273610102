"""The boosting loop combines workers' sums in the right places: threads stand in for the workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.arrays import namespace, to_host
from tallyboost.backends import open_backend
from tallyboost.data.dataset import Examples
from tallyboost.losses.choice import for_regression
from tallyboost.training.boosting import Booster
from tallyboost.training.callbacks import FitState
from tallyboost.training.features import Features
from tallyboost.training.targets import Targets
from tallyboost.training.tree_builder import TreeBuilder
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


@pytest.mark.parametrize(
    "growth",
    [
        {},
        {"grow_policy": "lossguide", "max_leaves": 9},
        {"loss": tb.losses.Quantile([0.2, 0.5, 0.8]), "sketch": "random_sampling", "sketch_size": 2},
        {"loss": "huber", "leaf_steps": 2, "sampling_method": "gradient_based"},
    ],
)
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
        shard = shards[rank]
        examples = Examples(None, y[shard], None, None)
        with open_backend(device, 1) as backend:
            targets = Targets(
                examples, for_regression(params.loss), backend.threads, expected.base_score.copy()
            )
            rows = targets.rows(backend, backend.asarray(dataset._table.bins[shard]))
            state = FitState(3, {}, expected.schema, targets.loss.link, expected.base_score)
            collective = ThreadCollective(rank, shard.start, posts, barrier)
            builder = TreeBuilder(
                backend, params, targets, Features(expected.schema, params), rows, collective
            )
            Booster(backend, rows, {}, state).run(params, builder, [])
        return state.model().fingerprint()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [expected.fingerprint()] * 3
