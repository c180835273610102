"""Sixteen candidates on one table: `fit_many`, against a loop over each peer's estimator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

from benchmarks.speed.contenders import Job, Predict
from benchmarks.speed.estimators import ESTIMATORS
from benchmarks.speed.gpu import upload

CANDIDATES = [
    {"learning_rate": rate, "max_depth": depth, "reg_lambda": penalty}
    for rate, depth, penalty in product((0.05, 0.15), (4, 5, 6, 8), (1.0, 10.0))
]


def search_tallyboost(job: Job) -> list[Predict]:
    import tallyboost as tb

    return [model.predict for model in tb.fit_many(ESTIMATORS["tallyboost"](job), CANDIDATES, *job.train)]


def search_in_a_loop(library: str, job: Job) -> list[Predict]:
    rows = upload(job.train) if job.workload.device == "cuda" else job.train  # once, for all candidates

    def fit(reg_lambda: float, **settings: float) -> Predict:
        estimator = ESTIMATORS[library](replace(job, workload=replace(job.workload, **settings)))
        return estimator.set_params(reg_lambda=reg_lambda).fit(*rows).predict

    return [fit(**candidate) for candidate in CANDIDATES]


SEARCHERS: dict[str, Callable[[Job], list[Predict]]] = {
    library: partial(search_in_a_loop, library) for library in ESTIMATORS
} | {"tallyboost": search_tallyboost}
