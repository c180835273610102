"""Small fits that launch every CUDA kernel, for compute-sanitizer to watch."""

from unittest import mock

import numpy as np

import tallyboost as tb
from tallyboost.data.binning.cuts import SAMPLE_ROWS
from tallyboost.training.tree import row_sampling
from tests.orderings.tables import make_queries, make_times
from tests.problems import estimator, make_outputs, make_problem
from tests.sparse.tables import make_sparse


def launch_all(n_rows: int) -> None:
    def fit(task, X, y, weights=None, **options):
        model = estimator(task, device="cuda", **{"n_estimators": 2, "max_depth": 3, **options})
        return model.fit(X, y, weights, eval_set=[(X[:77], y[:77])])

    X, y = make_problem("regression", n_rows, 35)
    weights = np.arange(n_rows) % 3
    fit(
        "regression", X, y, weights, subsample=0.7, colsample_bytree=0.8, n_estimators=8, max_depth=1
    ).predict(X)
    X, y = make_problem("regression", n_rows, dtype=np.float64)
    fit("regression", X, y, loss="absolute_error", grow_policy="lossguide", max_leaves=9, max_depth=6).apply(
        X
    )
    fit("regression", X, y, monotone_constraints={0: 1}, subsample=0.5, sampling_method="gradient_based")
    with mock.patch.object(row_sampling, "share_limits", return_value=(0.3, 1.0)):  # as for a large table
        fit("regression", X, y)
    fit(
        "regression", *make_outputs(5, n_rows), sketch="random_projection", sketch_size=2, random_thresholds=3
    )
    fit("binary", *make_problem("binary", n_rows), weights / 2, eval_metric=["logloss", "auc"]).predict_proba(
        X
    )
    fit("multiclass", *make_problem("multiclass", n_rows), leaf_steps=2).predict_proba(X)
    small = {"device": "cuda", "n_estimators": 2, "max_depth": 2}
    X, y = make_sparse(n_rows, 400)
    tb.TallyRegressor(**small).fit(X, y).predict(X)
    X, y, qid = make_queries(n_rows)
    for loss in ("ndcg", "map", "listwise"):
        tb.TallyRanker(loss=loss, subsample=0.8, **small).fit(X, y, qid=qid)
    X, y = make_times(n_rows)
    for loss in ("cox", "lognormal"):
        tb.TallySurvival(loss=loss, **small).fit(X, y, weights)


def bin_rare_values(cupy, n_rows: int) -> None:
    """Only a table with more rows than its sample is searched for values that the sample missed."""
    for dtype in (np.float32, np.float64):
        X = np.zeros((n_rows, 2), dtype)
        X[:, 0], X[-1, 1] = np.arange(n_rows) % 5, 1
        tb.Dataset(cupy.asarray(X), device="cuda")


if __name__ == "__main__":
    import cupy

    cupy.cuda.set_allocator(None)  # in a pool, an overrun lands in memory that is allocated
    launch_all(2500)
    bin_rare_values(cupy, 2 * SAMPLE_ROWS)
    print("Every kernel has run.")
