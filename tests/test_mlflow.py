"""The MLflow flavour and callback, on a store in a temporary folder."""

import mlflow
import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tallyboost import mlflow as flavour

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "plan": pd.Categorical(RNG.choice(["free", "team", None], 200)),
        "seats": RNG.integers(1, 9, 200),
        "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 90, 200), "D"),
    }
)
Y = np.where((X["plan"] == "free") ^ (X["seats"] > 4), "leaves", "stays")


@pytest.fixture(autouse=True)
def _local_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")


def test_a_run_gets_the_parameters_the_metrics_and_a_model_without_a_pickle(tmp_path):
    with mlflow.start_run() as run:
        model = tb.TallyClassifier(n_estimators=7, eval_metric="auc", callbacks=[flavour.MLflowLogger()])
        info = flavour.log_model(
            model.fit(X, Y, eval_set={"test (new)": (X, Y)}), registered_model_name="churn"
        )
    client = mlflow.MlflowClient()
    assert client.get_run(run.info.run_id).data.params["n_estimators"] == "7"
    history = sorted(
        (own.step, own.value) for own in client.get_metric_history(run.info.run_id, "test _new_-auc")
    )
    assert history == list(enumerate(model.evals_result_["test (new)"]["auc"]))
    assert flavour.load_model("models:/churn/1").model_.fingerprint() == model.model_.fingerprint()
    assert info.signature.inputs.input_names() == list(X)
    assert not list(tmp_path.rglob("*.pkl"))
    with_gaps = X.assign(seats=X["seats"].where(X["seats"] > 1))
    for rows in (X, with_gaps, X[X.columns[::-1]]):
        assert mlflow.pyfunc.load_model(info.model_uri).predict(rows).tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("rows", [X[["plan", "seats"]], RNG.normal(size=(200, 3)).astype(np.float32)])
def test_a_pyfunc_serves_probabilities_with_this_machines_resources(rows):
    model = tb.TallyClassifier(n_estimators=3, memory_limit="1GiB").fit(rows, Y)
    flavour.save_model(model, "saved", pyfunc_predict_fn="predict_proba", input_example=rows[:3])
    served = mlflow.pyfunc.load_model("saved")
    np.testing.assert_array_equal(served.predict(rows), model.predict_proba(rows))
    assert served.get_raw_model().memory_limit is None
    with pytest.raises(mlflow.MlflowException, match="schema"):
        served.predict(pd.DataFrame(rows).iloc[:, 1:])


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="needs a run"):
        flavour.MLflowLogger()
    model = tb.TallyRegressor(n_estimators=1).fit(X, X["seats"])
    with pytest.raises(ValueError, match="a TallyRegressor has predict, shap_values"):
        flavour.save_model(model, "saved", pyfunc_predict_fn="predict_proba")
