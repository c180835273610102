"""Each library's scikit-learn estimator for a job, not yet fitted."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.speed.contenders import (
    Job,
    catboost_estimator,
    lightgbm_parameters,
    tallyboost_estimator,
    xgboost_parameters,
)


def xgboost_estimator(job: Job) -> Any:
    import xgboost

    return xgboost.XGBRegressor(n_estimators=job.workload.rounds, **xgboost_parameters(job))


def lightgbm_estimator(job: Job, quantized: bool = False) -> Any:
    import lightgbm

    return lightgbm.LGBMRegressor(n_estimators=job.workload.rounds, **lightgbm_parameters(job, quantized))


ESTIMATORS: dict[str, Callable[[Job], Any]] = {
    "tallyboost": tallyboost_estimator,
    "xgboost": xgboost_estimator,
    "lightgbm": lightgbm_estimator,
    "lightgbm-quantized": partial(lightgbm_estimator, quantized=True),
    "catboost": catboost_estimator,
}
