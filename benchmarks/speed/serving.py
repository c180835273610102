"""How each library predicts and explains with a model of its own, which is trained once and not timed.

A route turns a fitted estimator into a function of rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.speed import gpu
from benchmarks.speed.contenders import Job, Predict
from benchmarks.speed.data import generate
from benchmarks.speed.estimators import ESTIMATORS
from benchmarks.speed.workload import Workload

Route = Callable[[Any], Predict]


def contender(name: str, job: Job, model: Any) -> Callable[[Job], Any]:
    routes = {"explain": EXPLAINERS, "interactions": PAIR_EXPLAINERS}.get(job.workload.name, PREDICTORS)
    answer = routes[name](model)
    if job.workload.row_by_row:
        return partial(_row_by_row, answer)
    if name == "xgboost" and job.workload.device == "cuda" and not job.workload.cupy_input:
        return partial(_through_the_gpu, answer)
    return partial(_at_once, answer)


def leaves(library: str, model: Any) -> int:
    return _LEAVES[library](model)


def train(library: str, workload: Workload, threads: int, seed: int) -> Any:
    """Train a model. All libraries get the same minimum leaf size, so that their trees are as large."""
    rows = generate(workload.task, workload.rows, workload.columns, seed, threads)
    estimator = ESTIMATORS[library](Job(workload, rows, [], threads))
    return estimator.set_params(reg_lambda=1.0, **_ONE_ROW_A_LEAF[library]).fit(*rows)


def _at_once(answer: Predict, job: Job) -> Any:
    return answer(job.train.X)


def _row_by_row(answer: Predict, job: Job) -> np.ndarray:
    return np.concatenate([answer(row) for row in job.train.X[:, None]])


def _through_the_gpu(answer: Predict, job: Job) -> np.ndarray:
    """Upload the rows first. Given host arrays, XGBoost would build a DMatrix on the CPU."""
    return gpu.download(answer(gpu.upload_array(job.train.X)))


def _xgboost_on_one_thread(model: Any) -> Predict:
    booster = model.get_booster().copy()
    booster.set_param("n_jobs", 1)
    return booster.inplace_predict


def _xgboost_contributions(booster: Any, X: np.ndarray, kind: str = "pred_contribs") -> np.ndarray:
    import xgboost

    return booster.predict(xgboost.DMatrix(X), **{kind: True})


PREDICTORS: dict[str, Route] = {
    "tallyboost": lambda model: model.predict,
    "xgboost": lambda model: model.get_booster().inplace_predict,
    "xgboost-one-thread": _xgboost_on_one_thread,
    "xgboost-estimator": lambda model: model.predict,
    "lightgbm": lambda model: partial(model.booster_.predict, num_threads=model.n_jobs),
    "lightgbm-one-thread": lambda model: partial(model.booster_.predict, num_threads=1),
    "lightgbm-estimator": lambda model: model.predict,
}

EXPLAINERS: dict[str, Route] = {
    "tallyboost": lambda model: model.shap_values,
    "xgboost": lambda model: partial(_xgboost_contributions, model.get_booster()),
    "lightgbm": lambda model: partial(model.booster_.predict, pred_contrib=True, num_threads=model.n_jobs),
}

PAIR_EXPLAINERS: dict[str, Route] = {
    "tallyboost": lambda model: model.shap_interaction_values,
    "xgboost": lambda model: partial(_xgboost_contributions, model.get_booster(), kind="pred_interactions"),
}

_ONE_ROW_A_LEAF = {
    "tallyboost": {"min_child_weight": 1},
    "xgboost": {"min_child_weight": 1},
    "lightgbm": {"min_child_samples": 1},
}

_LEAVES: dict[str, Callable[[Any], int]] = {
    "tallyboost": lambda model: int(model.model_.is_leaf.sum()),
    "xgboost": lambda model: sum(tree.count("leaf=") for tree in model.get_booster().get_dump()),
    "lightgbm": lambda model: sum(tree["num_leaves"] for tree in model.booster_.dump_model()["tree_info"]),
}
