import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest

import tallyboost as tb
from tallyboost.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "churn.py"
GUIDE = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8")


def test_the_guide_quotes_the_example():
    blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    assert len(blocks) == 5
    assert [block for block in blocks if block not in EXAMPLE.read_text(encoding="utf-8")] == []


def test_a_raw_file_becomes_a_tuned_explained_and_deployed_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(EXAMPLE)
    model, customer = tb.load("churn.tally"), names["customer"]
    assert names["auc"] > 0.83
    assert names["reasons"].abs().idxmax() == "fee"
    assert names["reasons"].sum() == pytest.approx(model.decision_function(customer)[0], abs=1e-4)
    assert names["probabilities"] == pytest.approx(model.predict_proba(customer), abs=1e-6)

    for command in re.findall(r"^tallyboost (.*)", GUIDE, re.M):
        assert not main(shlex.split(command))
    assert len(pd.read_csv("predictions.csv")) == 2000
