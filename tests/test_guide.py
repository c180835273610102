import runpy

import pandas as pd
import pytest

import tallyboost as tb
from tallyboost.cli import main
from tests.pages import ROOT, blocks, commands

EXAMPLE, GUIDE = ROOT / "examples" / "churn.py", "docs/guide.md"


def test_the_guide_quotes_the_example():
    example = EXAMPLE.read_text(encoding="utf-8")
    assert [block in example for block in blocks(GUIDE, "python")] == [True] * 6


def test_a_raw_file_becomes_a_tuned_explained_and_deployed_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(EXAMPLE)
    model, customer = tb.load("churn.tally"), names["customer"]
    assert names["auc"] > 0.83
    assert names["reasons"].abs().idxmax() == "fee"
    assert names["reasons"].sum() == pytest.approx(model.decision_function(customer)[0], abs=1e-4)
    assert names["probabilities"] == pytest.approx(model.predict_proba(customer), abs=1e-6)

    assert [main(words) for words in commands(GUIDE, "tallyboost")] == [0] * 3
    assert len(pd.read_csv("predictions.csv")) == 2000
