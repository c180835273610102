import re
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from benchmarks import __main__ as benchmarks
from tallyboost import cli
from tests.pages import PAGES, ROOT, commands, examples

RUN_ELSEWHERE = {
    "docs/spark.md",  # by test_spark.py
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


def with_tables():
    churn = pd.DataFrame({"customer": range(200), "x": X[:, 0], "left": X[:, 0] > 0})
    churn.to_csv("churn.csv", index=False)
    churn.drop(columns="left").to_csv("new.csv", index=False)
    pd.DataFrame({"x": X[:, 0], "price": X[:, 1]}).to_parquet("big.parquet")
    pd.DataFrame({"x": X[:, 0], "sport": X[:, 0] > 0, "politics": X[:, 0] > 1}).to_csv("posts.csv")
    pd.DataFrame({"x": X[:, 0], "grade": X[:, 0] > 0, "query": np.arange(200) % 9}).to_csv("results.csv")
    pd.DataFrame({"x": X[:, 0], "days": 400 * np.exp(X[:, 0]), "died": X[:, 1] > 0}).to_csv("patients.csv")
    policies = {
        "age": X[:, 0],
        "holder": np.arange(200) // 2,
        "years": np.exp(X[:, 1]),
        "claims": X[:, 0] > 0,
    }
    pd.DataFrame(policies).astype({"claims": int}).to_csv("policies.csv", index=False)
    return {}


# What a reference page takes for granted: these write its files, and return its names.
SETTINGS = {
    "docs/command-line.md": with_tables,
    "docs/dataset-format.md": with_clicks,
    "docs/model-format.md": with_a_saved_custom_loss,
}
WITH_EXAMPLES = [page for page in PAGES if examples(page) or commands(page, "tallyboost")]


@pytest.mark.parametrize("name", ["parameters", "migrating"])
def test_the_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / "docs" / f"make_{name}.py"))["page"]()
    assert (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") == page, "run `make docs`"


@pytest.mark.parametrize("page", [page for page in WITH_EXAMPLES if page not in RUN_ELSEWHERE])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = SETTINGS.get(page, dict)()
    if examples(page):
        exec(examples(page), names)
        assert names["model"].n_estimators_ > 1
    for words in commands(page, "tallyboost"):
        assert cli.main([*words, "--n-estimators=3"] if words[0] == "train" else words) == 0, words


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    source = ROOT / page
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", source.read_text(encoding="utf-8")):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                path
            )


def test_commands_that_install_or_take_hours_name_what_exists(monkeypatch):
    def calls(program):
        found = [words for page in PAGES for words in commands(page, program)]
        assert found
        return found

    for name, (_, add_options) in benchmarks.COMMANDS.items():
        monkeypatch.setitem(benchmarks.COMMANDS, name, (do_nothing, add_options))
    assert not any(map(benchmarks.main, calls("python -m benchmarks")))
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert {words[0] for words in calls("make")} == set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {extra for words in calls("pip install") for extra in re.findall(r"\w+", words[0])} <= set(extras)


def do_nothing(options):
    """Stands in for a benchmark, so that only its options are checked."""
