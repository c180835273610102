"""Several targets in, and several columns of predictions out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.model import samples

TRAIN = "train data.csv --output model --n-estimators 3 --targets b,A"


@pytest.fixture
def frame():
    x = np.arange(120) * 7 % 120
    frame = pd.DataFrame({"a": np.where(x % 9 == 0, np.nan, x > 80), "x": x, "b": x > 30})
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("scale", "given", "task", "expected"),
    [
        (1, "", "multilabel classification", tb.TallyClassifier()),
        (2, "", "multi-output regression", tb.TallyRegressor()),
        (1, "--task regression", "multi-output regression", tb.TallyRegressor()),
        (1, "--loss poisson", "multi-output regression", tb.TallyRegressor(loss="poisson")),
    ],
)
def test_several_targets_give_the_librarys_predictions(succeeds, frame, scale, given, task, expected):
    frame["a"] *= scale
    frame.to_csv("data.csv", index=False)
    printed = succeeds(f"{TRAIN} {given} --valid data.csv")
    assert f"task: {task} of 'b', 'a'\nunknown targets: 14 of 240 cells" in printed
    succeeds("predict model data.csv --output out.parquet")
    expected.set_params(n_estimators=3).fit(frame[["x"]], frame[["b", "a"]].astype(float))
    written = pd.read_parquet("out.parquet")
    assert list(written) == ["prediction_0", "prediction_1"]
    assert written.to_numpy().tolist() == expected.predict(frame[["x"]]).tolist()


def test_rows_without_any_target_have_no_say_in_the_cuts(succeeds, frame):
    frame["b"] = frame["b"].astype(float).where(frame["a"].notna())
    frame.to_csv("data.csv", index=False)
    succeeds(TRAIN)
    expected = tb.TallyClassifier(n_estimators=3).fit(frame[["x"]], frame[["b", "a"]])
    assert tb.load("model").model_.fingerprint() == expected.model_.fingerprint()


def test_every_tree_of_a_round_is_counted(succeeds, frame):
    assert "saved 6 trees" in succeeds(f"{TRAIN} --multi-strategy one_output_per_tree")


def test_one_target_named_twice_is_one_target(succeeds, frame):
    printed = succeeds("train data.csv --output model --n-estimators 3 --targets b,B")
    assert "task: classification of 'b'" in printed


def test_the_last_target_flag_wins(succeeds, frame):
    printed = succeeds("train data.csv --output model --n-estimators 3 --target x --target b")
    assert "task: classification of 'b'" in printed


@pytest.mark.parametrize(
    ("cell", "given", "needed"),
    [
        ("yes", "", "a plain number"),
        ("inf", "", "a finite number"),
        ("2", "--task classification", "a label from 0 to 1"),
        ("-1", "--loss poisson", "numbers of at least 0 for --loss poisson"),
    ],
)
def test_a_bad_target_is_named_by_its_cell(fails, cell, given, needed):
    Path("data.csv").write_text(f"x,a,b\n1,0,1\n2,,0\n3,{cell},1\n")
    assert f"column 'a' has '{cell}' in line 4, but needs {needed}" in fails(f"{TRAIN} {given}")


@pytest.mark.parametrize("name", samples.NAMES)
def test_predict_takes_every_kind_of_model(succeeds, name):
    path, X = samples.CURRENT / f"{name}.tally", samples.table(40)
    X.astype({"code": float}).to_parquet("new.parquet")
    succeeds("predict --output out.csv", str(path), "new.parquet")
    expected = tb.load(path).predict(X)
    written = pd.read_csv("out.csv", dtype=str)
    assert list(written) == (["prediction"] if expected.ndim == 1 else [f"prediction_{k}" for k in range(3)])
    cells = written.to_numpy() == "true" if expected.dtype == bool else written.to_numpy(expected.dtype)
    assert cells.tolist() == expected.reshape(40, -1).tolist()
