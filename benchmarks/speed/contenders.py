"""How each library goes from raw arrays to a fitted model, by its fastest route that does the same work.

Each imports its library when called, so one that is missing stops no other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.scoring import QUERY_ROWS
from benchmarks.speed.data import Rows
from benchmarks.speed.gpu import upload
from benchmarks.speed.workload import MAX_BIN, THREADS, Workload


@dataclass(frozen=True)
class Job:
    workload: Workload
    train: Rows
    evals: list[Rows]  # one or none
    threads: int
    weight: np.ndarray | None = None  # of the training rows

    @property
    def qid(self) -> np.ndarray | None:
        return np.arange(len(self.train.y)) // QUERY_ROWS if self.workload.task == "ranking" else None


Predict = Callable[[np.ndarray], np.ndarray]  # rows to values, or to probabilities


def bin_tallyboost(job: Job) -> Any:
    import tallyboost as tb

    return tb.Dataset(*job.train, max_bin=MAX_BIN, device=job.workload.device, n_jobs=job.threads)


def tallyboost_estimator(job: Job) -> Any:
    import tallyboost as tb

    workload = job.workload
    kinds = {"binary": tb.TallyClassifier, "ranking": tb.TallyRanker, "survival": tb.TallySurvival}
    return kinds.get(workload.task, tb.TallyRegressor)(
        n_estimators=workload.our_rounds or workload.rounds,
        learning_rate=workload.learning_rate,
        max_depth=workload.max_depth,
        max_leaves=workload.max_leaves,
        grow_policy="lossguide" if workload.max_leaves else "depthwise",
        max_bin=MAX_BIN,
        **{} if workload.sampled else {"subsample": 1.0, "colsample_bynode": 1.0},
        eval_metric=workload.eval_metric if job.evals else None,
        device=workload.device,
        n_jobs=job.threads,
    )


def fit_tallyboost(job: Job, **overrides: Any) -> Predict:
    return _fit_estimator(tallyboost_estimator(job).set_params(**overrides), job)


def _fit_estimator(model: Any, job: Job) -> Predict:
    (X, y), ranked = job.train, {} if job.qid is None else {"qid": job.qid}
    if job.workload.task == "survival":
        y = np.rec.fromarrays([y > 0, abs(y)])
    model.fit(X, y, sample_weight=job.weight, eval_set=[tuple(rows) for rows in job.evals] or None, **ranked)
    return model.predict_proba if job.workload.task == "binary" else model.predict


def fit_tallyboost_longer(job: Job) -> Predict:
    """Fit more rounds than the target allows, to show what they gain and cost."""
    return fit_tallyboost(job, n_estimators=job.workload.rounds * 5 // 2)


def fit_tallyboost_without_eval(job: Job, **overrides: Any) -> Predict:
    return fit_tallyboost(replace(job, evals=[]), **overrides)


def fit_tallyboost_with_custom_metric(job: Job, **overrides: Any) -> Predict:
    import tallyboost as tb

    return fit_tallyboost(job, eval_metric=tb.Metric(custom_r2, greater_is_better=True), **overrides)


def custom_r2(y: Any, prediction: Any, weight: None) -> Any:
    """Compute unweighted R2 with array operators only, so that it runs on NumPy and CuPy."""
    return 1 - ((y - prediction) ** 2).sum() / ((y - y.mean()) ** 2).sum()


def bin_xgboost(job: Job, rows: Rows | None = None, reference: Any = None) -> Any:
    import xgboost

    rows, weight = (rows, None) if rows else (job.train, job.weight)
    if job.workload.device == "cuda" and not job.workload.row_entries:
        rows = upload(rows)  # given host arrays, XGBoost would bin them on the CPU
    return xgboost.QuantileDMatrix(
        *rows, weight=weight, qid=job.qid, max_bin=MAX_BIN, ref=reference, nthread=job.threads
    )


def xgboost_parameters(job: Job) -> dict[str, Any]:
    workload = job.workload
    objectives = {"binary": "binary:logistic", "ranking": "rank:ndcg", "survival": "survival:cox"}
    return {
        "objective": objectives.get(workload.task, "reg:squarederror"),
        "tree_method": "hist",
        "learning_rate": workload.learning_rate,
        "max_depth": workload.max_depth or 0,
        "max_leaves": workload.max_leaves or 0,
        "grow_policy": "lossguide" if workload.max_leaves else "depthwise",
        "max_bin": MAX_BIN,
        "device": workload.device,
        "n_jobs": job.threads,
    }


def fit_xgboost(job: Job, **overrides: Any) -> Predict:
    import xgboost

    parameters = xgboost_parameters(job) | overrides
    train = bin_xgboost(job)
    evals = [(bin_xgboost(job, rows, reference=train), "valid") for rows in job.evals]
    booster = xgboost.train(parameters, train, job.workload.rounds, evals=evals, verbose_eval=False)
    return lambda X: booster.predict(xgboost.DMatrix(X))


def lightgbm_parameters(job: Job, quantized: bool = False) -> dict[str, Any]:
    workload = job.workload
    return {
        "objective": "lambdarank" if workload.task == "ranking" else workload.task,
        "learning_rate": workload.learning_rate,
        "max_depth": workload.max_depth or -1,
        "num_leaves": workload.max_leaves or 2**workload.max_depth,
        "max_bin": MAX_BIN,
        "use_quantized_grad": quantized,
        "n_jobs": job.threads,
        "verbose": -1,
    }


def fit_lightgbm(job: Job, quantized: bool = False, **overrides: Any) -> Predict:
    import lightgbm

    workload, parameters = job.workload, lightgbm_parameters(job, quantized) | overrides
    if workload.outputs > 1:
        return _fit_lightgbm_per_output(job, parameters)
    sizes = None if job.qid is None else np.bincount(job.qid)
    train = lightgbm.Dataset(*job.train, weight=job.weight, group=sizes)
    evals = [train.create_valid(*rows) for rows in job.evals]
    # Keeping the booster skips a round trip through text.
    return lightgbm.train(parameters, train, workload.rounds, evals, keep_training_booster=True).predict


def _fit_lightgbm_per_output(job: Job, parameters: dict[str, Any]) -> Predict:
    """Fit one booster per output on shared bins, because LightGBM has no multi-output mode."""
    import lightgbm

    train = lightgbm.Dataset(job.train.X, params=parameters).construct()
    boosters = [
        lightgbm.train(parameters, train.set_label(np.ascontiguousarray(y)), job.workload.rounds)
        for y in job.train.y.T
    ]
    return lambda X: np.column_stack([booster.predict(X) for booster in boosters])


def catboost_estimator(job: Job) -> Any:
    import catboost

    workload = job.workload
    binary = workload.task == "binary"
    return (catboost.CatBoostClassifier if binary else catboost.CatBoostRegressor)(
        loss_function="Logloss" if binary else "MultiRMSE" if workload.outputs > 1 else "RMSE",
        iterations=workload.rounds,
        learning_rate=workload.learning_rate,
        depth=workload.max_depth or 16,  # its limit
        max_leaves=workload.max_leaves,
        grow_policy="Lossguide" if workload.max_leaves else "SymmetricTree",
        border_count=MAX_BIN - 1,
        boosting_type="Plain",
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_iterations=1,
        metric_period=1 if job.evals else workload.rounds,
        use_best_model=False,
        thread_count=job.threads,
        allow_writing_files=False,
        logging_level="Silent",
    )


def fit_catboost(job: Job) -> Predict:
    return _fit_estimator(catboost_estimator(job), job)


def fit_py_boost(job: Job, sketched: bool = False) -> Predict:
    """SketchBoost keeps its default sketch: a random projection to one column, with no Hessians."""
    workload = job.workload
    if workload.max_leaves:
        raise NotImplementedError("Py-Boost has no leaf-wise growth")

    import numba
    from py_boost import GradientBoosting, SketchBoost

    numba.set_num_threads(min(job.threads, numba.config.NUMBA_NUM_THREADS))  # it bins on the CPU
    model = (SketchBoost if sketched else GradientBoosting)(
        "bce" if workload.task == "binary" else "mse",
        ntrees=workload.rounds,
        lr=workload.learning_rate,
        max_depth=workload.max_depth,
        max_bin=MAX_BIN,
        quant_sample=200_000,  # LightGBM's sample; the default sorts ten times as many rows
        es=0,
        verbose=-workload.rounds,  # not positive, so silent; not 0, which it would divide by
    )
    model.fit(*job.train, sample_weight=job.weight, eval_sets=[rows._asdict() for rows in job.evals])
    return model.predict if workload.outputs > 1 else lambda X: model.predict(X)[:, 0]


BINNERS: dict[str, Callable[[Job], Any]] = {"tallyboost": bin_tallyboost, "xgboost": bin_xgboost}

TRAINERS: dict[str, Callable[[Job], Predict]] = {
    "tallyboost": fit_tallyboost,
    "tallyboost-longer": fit_tallyboost_longer,
    "tallyboost-tenth": fit_tallyboost,  # these differ by `Workload.given_to`
    **dict.fromkeys(THREADS, fit_tallyboost),
    "xgboost": fit_xgboost,
    "xgboost-vector-leaf": partial(fit_xgboost, multi_strategy="multi_output_tree"),
    "xgboost-sampled": partial(fit_xgboost, subsample=0.15, sampling_method="gradient_based"),
    "lightgbm": fit_lightgbm,
    "lightgbm-goss": partial(fit_lightgbm, data_sample_strategy="goss", top_rate=0.05, other_rate=0.1),
    "lightgbm-quantized": partial(fit_lightgbm, quantized=True),
    "catboost": fit_catboost,
    "py-boost": fit_py_boost,
    "sketchboost": partial(fit_py_boost, sketched=True),
}

VARIANTS: dict[str, Callable[..., Predict]] = {
    "tallyboost": fit_tallyboost,
    "tallyboost-no-eval": fit_tallyboost_without_eval,
    "tallyboost-custom-metric": fit_tallyboost_with_custom_metric,
    "tallyboost-rows-0.5": partial(fit_tallyboost, subsample=0.5),
    "tallyboost-rows-0.25": partial(fit_tallyboost, subsample=0.25),
    "tallyboost-gradient-0.25": partial(fit_tallyboost, subsample=0.25, sampling_method="gradient_based"),
    "tallyboost-columns-0.5": partial(fit_tallyboost, colsample_bytree=0.5),
    "tallyboost-columns-0.25": partial(fit_tallyboost, colsample_bytree=0.25),
}
