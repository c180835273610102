import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.__main__ import main
from benchmarks.speed import tfidf


def test_tallyboost_gets_the_fewest_rounds_that_reach_a_peers_loss(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    rng, topics = np.random.default_rng(0), np.resize(["sport", "money"], 300)
    texts = [" ".join([topic, *(f"word{n}" for n in rng.integers(200, size=4))]) for topic in topics]
    pd.DataFrame({"text": texts, "topic": topics}).to_parquet(tmp_path / "news.parquet")
    entry = {"task": "text_corpus", "target": ["topic"], "text": ["text"]}
    (tmp_path / "datasets.json").write_text(json.dumps({"news": entry, "other": {"task": "binary"}}))

    def with_twice_the_rounds(n_estimators, **options):
        return tfidf.OURS["tallyboost"](n_estimators=2 * n_estimators, **options)

    monkeypatch.setitem(tfidf.CONTENDERS, "lightgbm", with_twice_the_rounds)
    monkeypatch.setattr(tfidf, "ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
    main(["tfidf", str(tmp_path), "--rounds", "3", "--repeats", "1", "--skip", "xgboost"])
    ours, peer, matched = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[-3:])
    assert [int(row[2]) for row in (ours, peer, matched)] == [3, 3, 6]
    assert float(ours[-1]) > float(peer[-1]) == float(matched[-1])
