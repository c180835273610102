from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.__main__ import main
from benchmarks.speed import progress, results
from benchmarks.speed.measurement import Measurement
from benchmarks.speed.results import Entry, Run, updated
from benchmarks.speed.workloads import WORKLOADS

DENSE, BINARY = (next(each for each in WORKLOADS if each.name == name) for name in ("dense", "binary"))


def run(date: str, **seconds: float | None) -> Run:
    found = {name: Measurement(each, not_run=None if each else "absent") for name, each in seconds.items()}
    for name in found.keys() - {"tallyboost"}:
        found[name].set_beside(found.get("tallyboost", Measurement()))
    return Run(date, {"cpu": f"of {date}"}, {"python": date}, found)


FIRST = updated([], DENSE, run("first", tallyboost=10, xgboost=30, lightgbm=25, catboost=15))


def ratios(entry: Entry) -> dict[str, tuple[float | None, str]]:
    return {name: (each.time_ratio, entry.run_of(name).date) for name, each in entry.figures.items()}


def test_a_run_replaces_only_what_it_timed_and_no_ratio_spans_two(tmp_path: Path) -> None:
    entries = updated(FIRST, BINARY, run("other", tallyboost=1, xgboost=3))
    entries = updated(entries, DENSE, run("second", tallyboost=2, xgboost=None, catboost=8))
    results.write(tmp_path / "results.json", entries)
    dense, binary = results.read(tmp_path / "results.json")
    assert [dense, binary] == entries
    assert ratios(dense) == {
        "tallyboost": (None, "second"),
        "catboost": (4, "second"),
        "xgboost": (3, "first"),
        "lightgbm": (2.5, "first"),
    }
    assert dense.run_of("xgboost").hardware == {"cpu": "of first"}
    assert dense.verdicts[0] == ("speed over lightgbm", "2.50x", ">= 3x", "missed")
    assert (dense.speed, binary.speed, binary.verdicts[0].status) == (2.5, 3, "incomplete")


def test_a_run_is_dropped_once_it_holds_nothing_current() -> None:
    entries = updated(FIRST, DENSE, run("second", tallyboost=5))
    (entry,) = updated(entries, DENSE, run("third", tallyboost=4))
    assert ([each.date for each in entry.runs], entry.speed) == (["third", "first"], 1.5)
    (entry,) = updated([entry], DENSE, run("fourth", tallyboost=1, xgboost=2, lightgbm=3, catboost=4))
    assert [each.date for each in entry.runs] == ["fourth"]


def test_a_run_without_tallyboost_changes_nothing() -> None:
    assert updated(FIRST, DENSE, run("second", xgboost=1)) == FIRST
    assert updated(FIRST, DENSE, run("second", tallyboost=None, xgboost=1)) == FIRST


def test_figures_of_another_shape_or_seed_are_dropped() -> None:
    second = run("second", tallyboost=1)
    for workload, each in [(replace(DENSE, rows=5), second), (DENSE, replace(second, seed=1))]:
        assert updated(FIRST, workload, each)[0].runs == [each]


def test_the_committed_verdicts_follow_from_the_figures_and_todays_targets() -> None:
    workloads = {(each.device, each.name, each.case): each for each in WORKLOADS}
    entries = [entry for entry in results.read(results.RESULTS) if entry.name != "small"]
    assert len(entries) > 5
    for entry in entries:
        assert Entry.of(workloads[entry.key], entry.runs) == entry


def test_progress_follows_the_history_and_a_new_workload_is_no_gain(repository, results_file, capsys) -> None:
    pytest.importorskip("matplotlib")
    steps = {
        "Start": (DENSE, run("", tallyboost=1, xgboost=1)),
        "Add binary": (BINARY, run("", tallyboost=1, xgboost=4)),
        "Measure the same again": (BINARY, run("later", tallyboost=1, xgboost=4)),
        "Tune": (DENSE, run("", tallyboost=1, xgboost=4)),
        None: (DENSE, run("", tallyboost=1, xgboost=9)),
    }
    for subject, step in steps.items():
        results.write(results_file, updated(results.read(results_file), *step))
        if subject:
            repository.commit(subject)
    points = progress.history(results_file, "cpu")
    assert [point.subject for point in points] == ["Start", "Add binary", "Tune", "not committed"]
    assert progress.plot(points).axes[0].lines[0].get_ydata() == pytest.approx([2, 2, 4, 6])
    main(["progress", "--output", str(picture := repository.root / "progress.png")])
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert "6.00" in capsys.readouterr().out
