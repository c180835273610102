import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from sklearn.metrics import r2_score

from benchmarks.__main__ import main
from benchmarks.scoring import loss
from benchmarks.speed import serving, timing
from benchmarks.speed.contenders import BINNERS, TRAINERS, VARIANTS, Job, custom_r2
from benchmarks.speed.data import generate
from benchmarks.speed.search import SEARCHERS
from benchmarks.speed.serving import EXPLAINERS, PREDICTORS
from benchmarks.speed.workloads import WORKLOADS, Workload

ON_CPU = {workload.name: workload for workload in WORKLOADS if workload.device == "cpu"}
OUTPUTS, LEAFWISE = ON_CPU["outputs"], ON_CPU["leafwise"]


def run_quickly(folder: Path, *arguments: str) -> dict[str, Any]:
    output = folder / "results.json"
    main(["run", "--quick", "--repeats", "2", "--threads", "1", "--output", str(output), *arguments])
    return json.loads(output.read_text())


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.title)
def test_quick_shrinks_the_work_and_keeps_its_kind(workload: Workload) -> None:
    quick = workload.quick()
    assert quick.rows <= workload.rows / 10
    assert quick.rounds <= min(workload.rounds, 10)
    known = {"binning": BINNERS, "search": SEARCHERS, "predict": PREDICTORS, "explain": EXPLAINERS}
    assert set(quick.contenders) <= set(known.get(quick.name, TRAINERS))
    assert set(quick.variants) <= set(VARIANTS)


def test_a_missing_peer_is_reported_and_stops_no_other(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    pytest.importorskip("lightgbm")
    monkeypatch.setitem(sys.modules, "xgboost", None)
    document = run_quickly(tmp_path, "--only", "xgboost,lightgbm", "binary")
    contenders = document["results"][0]["contenders"]
    assert contenders["xgboost"]["not_run"].startswith("ModuleNotFoundError")
    assert len(contenders["lightgbm"]["runs"]) == 2
    assert contenders["lightgbm"]["loss"] < 0.69
    assert "lightgbm" in document["versions"]
    assert contenders["xgboost"]["peak_bytes"] is None
    printed = capsys.readouterr().out
    assert "xgboost not run" in printed
    if sys.platform == "linux":
        assert contenders["lightgbm"]["bytes_per_cell"] > 1  # its bins alone
        assert "bytes a cell" in printed


def test_a_missing_gpu_is_reported(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "cupy", None)
    (result,) = run_quickly(tmp_path, "--device", "cuda", "dense")["results"]
    assert all(each["not_run"].startswith("no GPU") for each in result["contenders"].values())
    assert {verdict["status"] for verdict in result["verdicts"]} == {"not run"}


@pytest.mark.parametrize("option", ["--only=xgb", "--skip=xgb", "--cap=xgb=5"])
def test_an_unknown_contender_is_refused(option: str) -> None:
    with pytest.raises(SystemExit, match="Unknown contender 'xgb'"):
        main(["run", option])


def test_skipping_and_capping(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(timing, "_time", lambda name, job: (7 + 2 * job.workload.rounds, None))
    options = ("--only", "xgboost,catboost", "--skip", "catboost", "--cap", "xgboost=3", "--no-memory")
    (result,) = run_quickly(tmp_path, *options, "binary")["results"]
    assert list(result["contenders"]) == ["xgboost"]
    capped = result["contenders"]["xgboost"]
    assert (capped["seconds"], capped["capped_at"], capped["loss"]) == (7 + 2 * 10, 3, None)


@pytest.mark.parametrize("name", OUTPUTS.contenders)
def test_every_contender_learns_every_output(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    X, y = rows = generate("regression", 1000, 10, seed=0, n_outputs=3)
    prediction = TRAINERS[name](Job(OUTPUTS.quick(), rows, [], threads=1))(X)
    assert prediction.shape == y.shape
    assert all(
        loss("regression", *pair) < 0.9 * pair[0].var() for pair in zip(y.T, prediction.T, strict=True)
    )


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_runs(name: str) -> None:
    rows = generate("regression", 1000, 10, seed=0)
    prediction = VARIANTS[name](Job(LEAFWISE.quick(), rows, [rows], threads=1))(rows.X)
    assert custom_r2(rows.y, prediction, None) == pytest.approx(r2_score(rows.y, prediction), abs=1e-5)


def test_variants_are_timed_by_round(tmp_path: Path) -> None:
    (result,) = run_quickly(tmp_path, "--only", "tallyboost,tallyboost-rows-0.5", "sampling")["results"]
    assert [len(each["rounds"]) for each in result["contenders"].values()] == [20, 20]
    assert result["verdicts"][0]["value"].endswith("%")


def test_every_route_answers_with_one_model_of_its_library() -> None:
    for peer in ("xgboost", "lightgbm"):
        pytest.importorskip(peer)
    serving._train.cache_clear()
    model = replace(ON_CPU["explain"].model.quick(), rows=2000, columns=10, max_depth=4)
    workloads = [each for each in WORKLOADS if each.model and each.device == "cpu"]
    options = {"repeats": 1, "threads": 1, "seed": 0, "caps": {}, "with_memory": False}
    results = [timing.measure(replace(w, rows=50, columns=10, model=model), **options) for w in workloads]
    assert serving._train.cache_info().misses == 3
    for measurements in results:
        for name, each in measurements.items():
            assert each.loss == pytest.approx(results[0][name.partition("-")[0]].loss, rel=1e-5)
            assert each.loss < 1.25  # y's variance
            assert 14 < each.leaves_per_tree <= 16


@pytest.mark.parametrize("name", [name for name in SEARCHERS if name != "tallyboost"])
def test_a_peers_loop_fits_each_candidate_with_its_own_settings(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    rows = generate("regression", 2000, 4, seed=0)
    models = SEARCHERS[name](Job(ON_CPU["search"].capped(2000, 2), rows, [], threads=1))
    assert len({predict(rows.X).tobytes() for predict in models}) == 16
