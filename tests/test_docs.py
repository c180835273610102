import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["parameters", "migrating"])
def test_the_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / "docs" / f"make_{name}.py"))["page"]()
    assert (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") == page, "run `make docs`"


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/data.md",
        "docs/training.md",
        "docs/outputs.md",
        "docs/losses.md",
        "docs/memory.md",
        "docs/files.md",
        "docs/checkpoints.md",
        "docs/explaining.md",
        "docs/deploying.md",
        "docs/tuning.md",
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)), names
    )
    assert names["model"].n_estimators_ > 1
