"""An MLflow flavour, whose model is the file that `save` writes, and a callback that logs a fit."""

import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

try:
    import mlflow
    from mlflow.entities import Metric
    from mlflow.models import Model, ModelSignature, infer_signature
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType
except ImportError as error:
    raise ImportError(
        'tallyboost.mlflow needs MLflow: install tallyboost\'s extra `mlflow` (pip install ".[mlflow]")'
    ) from error

from tallyboost.callbacks.base import Callback, FitState
from tallyboost.estimators.base import TallyEstimator
from tallyboost.estimators.loading import load
from tallyboost.estimators.serving import blank_result, for_this_machine, row_method
from tallyboost.version import __version__

__all__ = ["MLflowLogger", "load_model", "log_model", "save_model"]

FLAVOR_NAME = "tallyboost"
_FILE = "model.tally"
_SECONDS_BETWEEN_WRITES = 5


def save_model(
    estimator: TallyEstimator,
    path: str | os.PathLike[str],
    *,
    pyfunc_predict_fn: str = "predict",
    signature: Any = None,
    mlflow_model: Any = None,
    **options: Any,
) -> None:
    """Write a new folder that `load_model` and `mlflow.pyfunc.load_model` read.

    The pyfunc calls the method `pyfunc_predict_fn`, such as "predict_proba". `options`, such as
    `input_example` and `pip_requirements`, go to `mlflow.pyfunc.save_model`.
    """
    signature = _signature(estimator, pyfunc_predict_fn) if signature is None else signature
    mlflow_model = mlflow_model or Model()
    mlflow_model.add_flavor(FLAVOR_NAME, data=f"data/{_FILE}", tallyboost_version=__version__)
    if "conda_env" not in options:
        extra = options.pop("extra_pip_requirements", None) or ()
        options.setdefault("pip_requirements", [f"tallyboost=={__version__}", "pandas", *extra])
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(file := Path(folder, _FILE))
        options |= {"signature": signature, "mlflow_model": mlflow_model, "data_path": str(file)}
        config = {"predict_fn": pyfunc_predict_fn}
        mlflow.pyfunc.save_model(os.fspath(path), loader_module=__name__, model_config=config, **options)


def log_model(estimator: TallyEstimator, name: str = "model", **options: Any) -> Any:
    """Log the estimator to the active run, and return its `ModelInfo`.

    `options` are those of `save_model`, and of any flavour's `log_model`, such as `registered_model_name`.
    """
    return Model.log(None, sys.modules[__name__], name=name, estimator=estimator, **options)


def load_model(model_uri: str, dst_path: str | None = None) -> Any:
    """Return the estimator at a path, or at a URI such as "models:/churn/1"."""
    folder = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=dst_path)
    if FLAVOR_NAME not in (flavors := Model.load(folder).flavors):
        raise ValueError(f"{model_uri} is no tallyboost model: its flavours are {', '.join(flavors)}")
    return load(Path(folder, flavors[FLAVOR_NAME]["data"]))


def _signature(estimator: TallyEstimator, method: str) -> ModelSignature:
    """Columns have any type, as MLflow would refuse integers for floats, or a gap among integers."""
    names = getattr(estimator, "feature_names_in_", [None] * estimator.n_features_in_)
    outputs = infer_signature(model_output=blank_result(estimator, method)).outputs
    return ModelSignature(Schema([ColSpec(AnyType(), name) for name in names]), outputs)


class _Pyfunc:
    def __init__(self, estimator: TallyEstimator, method: str) -> None:
        self._estimator, self._predict = estimator, row_method(estimator, method)

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        return self._predict(model_input)

    def get_raw_model(self) -> TallyEstimator:
        return self._estimator


def _load_pyfunc(path: str, model_config: dict[str, Any]) -> _Pyfunc:
    """MLflow calls this by its name."""
    return _Pyfunc(for_this_machine(load(path)), model_config["predict_fn"])


class MLflowLogger(Callback):
    """Logs the estimator's parameters, and each round's metrics, to the run that is active when it is made.

    A metric's key is its eval set's name and its own, as in "valid_0-auc". A run holds one fit.
    """

    def __init__(self, run_id: str | None = None) -> None:
        if run_id is None and (run := mlflow.active_run()):
            run_id = run.info.run_id
        if run_id is None:
            raise ValueError("MLflowLogger needs a run: make it inside mlflow.start_run(), or pass run_id")
        self.run_id, self._uri = run_id, mlflow.get_tracking_uri()
        self._n_logged, self._due = 0, 0.0

    def before_fit(self, state: FitState) -> None:
        self._n_logged = 0
        values = {name: value for name, value in state.parameters.items() if name != "callbacks"}
        logged = [mlflow.entities.Param(name, str(value)) for name, value in values.items()]
        try:
            mlflow.MlflowClient(self._uri).log_batch(self.run_id, params=logged)
        except mlflow.MlflowException as error:
            error.add_note(
                "A run holds one fit's parameters: give each fit an MLflowLogger of a run of its own."
            )
            raise

    def after_round(self, state: FitState) -> None:
        if time.monotonic() >= self._due:  # a write takes far longer than a round
            self.after_fit(state)

    def after_fit(self, state: FitState) -> None:
        now, first = int(1000 * time.time()), self._n_logged
        metrics = [
            Metric(re.sub(r"[^\w. -]", "_", f"{name}-{metric}".replace("@", "_at_")), value, now, step)
            for name, histories in state.evals_result.items()
            for metric, history in histories.items()
            for step, value in enumerate(history[first:], first)
        ]
        mlflow.MlflowClient(self._uri).log_batch(self.run_id, metrics)
        self._n_logged, self._due = state.iteration + 1, time.monotonic() + _SECONDS_BETWEEN_WRITES
