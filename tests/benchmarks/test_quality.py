from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.quality.comparison import collect, loss_ratio
from benchmarks.quality.libraries import LIBRARIES
from benchmarks.quality.tables import Table, split_table

TABLE = Table("rare", "binary", pd.DataFrame({"row": range(100)}), np.repeat([0, 1], [90, 10]))


def test_the_split_is_disjoint_and_stratified() -> None:
    _, *parts = split_table(TABLE, seed=0)
    assert [(len(y), y.sum()) for _, y in parts] == [(60, 6), (20, 2), (20, 2)]
    assert sorted(row for X, _ in parts for row in X["row"]) == list(range(100))


def test_the_cache_keeps_peers_but_never_tallyboost(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    libraries = {"tallyboost": Mock(return_value=1.0), "xgboost": Mock(return_value=2.0)}
    for name, library in libraries.items():
        monkeypatch.setitem(LIBRARIES, name, library)
    first, again = (collect([TABLE], [0], list(libraries), tmp_path / "peers.json") for _ in range(2))
    assert first == again
    assert [library.call_count for library in libraries.values()] == [2, 1]


def test_the_ratio_is_to_the_better_baseline_on_shared_seeds() -> None:
    losses = {"catboost": {"0": 1.0}, "xgboost": {"0": 2.0, "1": 9.0}, "lightgbm": {"0": 4.0, "1": 1.0}}
    assert loss_ratio(losses, "catboost") == 0.5
    assert loss_ratio(losses, "tallyboost") is None
