import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.pages import ROOT, examples, with_examples

RUN_ELSEWHERE = {
    "docs/guide.md",  # by test_guide.py, as part of examples/churn.py
    "docs/clusters.md",  # by distributed/test_nccl.py, which has a cluster with GPUs
}
X = np.random.default_rng(0).normal(size=(200, 2))


def with_clicks():
    Path("clicks").mkdir()
    pd.DataFrame({"x": X[:, 0], "clicked": X[:, 0] > 0}).to_parquet("clicks/0.parquet")
    return {"tb": tb}


def with_a_saved_custom_loss():
    def pseudo_huber(y, score):
        return (score - y) / np.hypot(1, score - y), 1.0

    tb.TallyRegressor(loss=pseudo_huber, n_estimators=1).fit(X, X[:, 0]).save("robust.tally")
    return {"tb": tb, "pseudo_huber": pseudo_huber, "X": X, "y": X[:, 0]}


# What a reference page takes for granted: these write its files, and return its names.
SETTINGS = {"docs/dataset-format.md": with_clicks, "docs/model-format.md": with_a_saved_custom_loss}


@pytest.mark.parametrize("name", ["parameters", "migrating"])
def test_the_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / "docs" / f"make_{name}.py"))["page"]()
    assert (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") == page, "run `make docs`"


@pytest.mark.parametrize("page", [page for page in with_examples() if page not in RUN_ELSEWHERE])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = SETTINGS.get(page, dict)()
    exec(examples(page), names)
    assert names["model"].n_estimators_ > 1
