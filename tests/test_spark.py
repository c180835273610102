"""Predictions on a local Spark, which needs the extra `spark` and Java."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.pages import examples

pytestmark = pytest.mark.slow
sql = pytest.importorskip("pyspark.sql")

from tallyboost.spark import predict  # noqa: E402


@pytest.fixture(scope="module")
def spark():
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    builder = sql.SparkSession.builder.master("local[2]").config("spark.ui.enabled", False)
    with builder.getOrCreate() as session:
        yield session


def test_the_bits_are_those_of_predict(spark, tmp_path):
    rng, n_rows = np.random.default_rng(0), 3000
    X = pd.DataFrame(
        {
            "id": 2**60 + np.arange(n_rows),
            "plan.name": rng.choice(["free", "team", None], n_rows),
            "seats": pd.array(rng.choice([1, 2, 7, None], n_rows), "Int64"),
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n_rows), "D")).date,
            "vector": list(rng.normal(size=(n_rows, 2))),
        }
    )
    model = tb.TallyClassifier(n_estimators=20).fit(X, rng.choice(["a", "b", "c"], n_rows))
    X[X.columns[::-1]].assign(other=1).to_parquet(tmp_path / "rows.parquet")
    frame = spark.read.parquet(str(tmp_path / "rows.parquet")).repartition(5)
    for method in ("predict", "predict_proba", "shap_values"):
        frame = predict(model, frame, method=method, output=method)
    found = frame.toArrow().sort_by("id")
    for method in ("predict", "predict_proba", "shap_values"):
        assert found[method].to_pylist() == getattr(model, method)(X).tolist()
    with pytest.raises(ValueError, match="the model needs 'seats'"):
        predict(model, frame.drop("seats"))
    with pytest.raises(ValueError, match="has a column 'other' already"):
        predict(model, frame, output="other")


def test_the_recipe_runs(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/spark.md"), names := {})
    assert names["scored"].count() == 10_000
    assert names["on_dask"].model_.fingerprint() == names["model"].model_.fingerprint()
