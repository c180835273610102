import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor

from benchmarks.__main__ import main
from benchmarks.quality import accuracy, defaults
from benchmarks.quality.comparison import collect, loss_ratio
from benchmarks.quality.libraries import LIBRARIES, SETTINGS
from benchmarks.quality.tables import Table, load_tables, split_table
from benchmarks.scoring import loss

TABLE = Table("rare", "binary", pd.DataFrame({"row": range(100)}), np.repeat([0, 1], [90, 10]))


def test_the_split_is_disjoint_and_stratified() -> None:
    _, *parts = split_table(TABLE, seed=0)
    assert [(len(y), y.sum()) for _, y, _ in parts] == [(60, 6), (20, 2), (20, 2)]
    assert sorted(row for X, _, _ in parts for row in X["row"]) == list(range(100))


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


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    """One table for each task. Counts depend on the exposure alone."""
    rng = np.random.default_rng(0)
    x, exposure = rng.normal(size=500), rng.uniform(0.01, 1, 500)
    targets = {
        "regression": {"a": x},
        "multioutput": {"a": x, "b": np.abs(x)},
        "multilabel": {"a": x > 0, "b": x > 1, "never": x > 9},
        "poisson": {"a": rng.poisson(20 * exposure)},
    }
    entries = {task: {"task": task, "target": list(columns)} for task, columns in targets.items()}
    entries["poisson"]["exposure"] = "exposure"
    targets["poisson"]["exposure"] = exposure
    for task, columns in targets.items():
        pd.DataFrame({"x": x} | columns).to_parquet(tmp_path / f"{task}.parquet")
    (tmp_path / "datasets.json").write_text(json.dumps(entries))
    return tmp_path


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("task", "bound"), [("multioutput", 0.05), ("multilabel", 0.1), ("poisson", 1.6)])
def test_every_library_learns_every_task(
    library: str, task: str, bound: float, folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pytest.importorskip(library)
    monkeypatch.setitem(SETTINGS, "n_estimators", 100)
    split = split_table(load_tables(folder)[task], seed=0)
    assert list(split.train.X) == ["x"]
    assert LIBRARIES[library](split) < bound


def test_only_plain_tasks_enter_the_mean(
    folder: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    for name in LIBRARIES:
        monkeypatch.setitem(LIBRARIES, name, Mock(return_value=1.0))
    monkeypatch.setitem(LIBRARIES, "tallyboost", lambda split: 0.5 if split.task == "regression" else 9.0)
    main(["quality", str(folder), "--equal-settings"])
    (mean,) = (line for line in capsys.readouterr().out.splitlines() if "geometric mean" in line)
    assert "0.5000" in mean


def test_defaults_are_ratios_to_catboosts_and_peers_are_kept(folder, monkeypatch, capsys):
    made = []

    def constant(value):
        def make(table, *frames):
            made.append(value)
            return DummyRegressor(strategy="constant", constant=value), *frames

        return make

    monkeypatch.setattr(defaults, "LIBRARIES", {"tallyboost": constant(100), "catboost": constant(200)})
    for _ in range(2):
        main(["quality", str(folder), "--cache", str(folder / "figures.json")])
    assert (made.count(100), made.count(200)) == (8, 4)  # a warm-up and three splits
    figures = accuracy.read(folder / "figures.json")
    assert accuracy.ratios(figures, "tallyboost")["regression"].loss == pytest.approx(0.5, abs=0.01)
    assert "| all 1  | 0.500 | 100% " in capsys.readouterr().out


def test_losses_agree_with_scikit_learn() -> None:
    rng = np.random.default_rng(0)
    y, p = rng.poisson(1, (50, 3)), rng.random((50, 3))
    assert loss("multioutput", y, p) == pytest.approx(metrics.mean_squared_error(y, p))
    assert loss("multilabel", y > 0, p) == pytest.approx(metrics.log_loss(y.ravel() > 0, p.ravel()))
    assert loss("poisson", y[:, 0], p[:, 0]) == pytest.approx(metrics.mean_poisson_deviance(y[:, 0], p[:, 0]))
