import json

import pandas as pd
import pytest

from benchmarks.__main__ import main
from benchmarks.variants import distribution
from tests.distributions.samples import draw, truth


def test_the_comparison_with_ngboost(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(distribution, "GENERATED_ROWS", 120)
    monkeypatch.setattr(distribution, "NGBOOST_DEFAULTS", {"n_estimators": 30, "learning_rate": 0.2})
    X, y = draw("normal", 1000)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "text": (X[:, 2] > 0.5).astype(str), "y": y})
    frame.to_parquet(tmp_path / "fan.parquet")
    (tmp_path / "datasets.json").write_text(json.dumps({"fan": {"task": "regression", "target": ["y"]}}))
    main(["variants", "distribution", str(tmp_path), "fan"])

    output = capsys.readouterr().out
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in output.splitlines() if line[:1] == "|"]
    figures = {row[1]: row[3:5] for row in rows if row[0] == "fan"}
    assert {*figures} | ({"ngboost"} if "ngboost not run" in output else set()) == {*distribution.CONTENDERS}
    assert rows[2][0] == "generated"
    for nll, held in figures.values():
        assert float(nll) == pytest.approx(-truth("normal", X).logpdf(y).mean(), abs=0.4)
        assert 75 < float(held.rstrip("%")) < 97
