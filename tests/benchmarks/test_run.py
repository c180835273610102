import json
import sys
from pathlib import Path
from typing import Any

import pytest

from benchmarks.__main__ import main
from benchmarks.speed.contenders import BINNERS, TRAINERS
from benchmarks.speed.workloads import WORKLOADS, Workload


def run_quickly(folder: Path, *arguments: str) -> dict[str, Any]:
    output = folder / "results.json"
    main(["run", "--quick", "--repeats", "2", "--threads", "1", "--output", str(output), *arguments])
    return json.loads(output.read_text())


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.title)
def test_quick_shrinks_the_work_and_keeps_its_kind(workload: Workload) -> None:
    quick = workload.quick()
    assert quick.rows <= workload.rows / 10
    assert quick.rounds <= workload.rounds / 10
    assert set(quick.contenders) <= set(TRAINERS if quick.rounds else BINNERS)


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
    assert "xgboost not run" in capsys.readouterr().out


def test_a_missing_gpu_is_reported(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "cupy", None)
    (result,) = run_quickly(tmp_path, "--device", "cuda", "dense")["results"]
    assert all(each["not_run"].startswith("no GPU") for each in result["contenders"].values())
    assert {verdict["status"] for verdict in result["verdicts"]} == {"not run"}


def test_an_unknown_contender_is_refused() -> None:
    with pytest.raises(SystemExit, match="Unknown contender 'xgb'"):
        main(["run", "--only", "xgb"])
