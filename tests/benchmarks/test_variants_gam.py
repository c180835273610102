import json
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

from benchmarks.__main__ import main
from benchmarks.variants.gam import CONTENDERS


def test_the_gam_is_set_against_each_peer(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    x = np.random.default_rng(0).normal(size=500)
    pd.DataFrame({"x": x, "y": x}).to_parquet(tmp_path / "line.parquet")
    (tmp_path / "datasets.json").write_text(json.dumps({"line": {"task": "regression", "target": ["y"]}}))
    monkeypatch.setitem(CONTENDERS, "tallyboost", partial(CONTENDERS["tallyboost"], n_estimators=50))
    monkeypatch.setitem(CONTENDERS, "ebm", lambda *_, **__: DummyRegressor())
    monkeypatch.setitem(CONTENDERS, "ebm-one-bag", Mock(side_effect=ImportError("no interpret")))
    main(["variants", "gam", str(tmp_path), "line", "--pairs", "0"])
    *_, absent, _, _, _, _, peer = capsys.readouterr().out.splitlines()
    assert "not run" in absent
    assert float(peer.split("|")[6]) < 0.1
