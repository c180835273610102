import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import wilcoxon

from benchmarks.__main__ import main
from benchmarks.speed import paired, revisions, trial
from benchmarks.speed.measurement import Measurement
from benchmarks.speed.tables import Tables
from benchmarks.speed.worker import SOURCE, Failure, Worker
from benchmarks.speed.workloads import WORKLOADS


@pytest.mark.parametrize("n_pairs", [6, 7, 10, 24])
def test_the_interval_holds_what_the_signed_rank_test_does_not_reject(n_pairs: int) -> None:
    logs = np.random.default_rng(n_pairs).normal(0.05, 0.1, n_pairs)
    _, low, high = np.log(paired.estimate(np.exp(logs)))
    shifts = [low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9]
    rejected = [wilcoxon(logs - shift, method="exact").pvalue <= 0.05 for shift in shifts]
    assert rejected == [True, False, False, True]


def test_stalls_neither_raise_false_alarms_nor_hide_a_gain() -> None:
    rng = np.random.default_rng(0)
    times = rng.lognormal(0, 0.04, (2, 400, 12)) * rng.choice([1, 2], (2, 400, 12), p=[0.97, 0.03])
    same, gained = (
        [paired.estimate(gain * each).verdict for each in times[0] / times[1]] for gain in (1, 1.15)
    )
    assert same.count("within noise") > 0.93 * 400
    assert gained.count("faster") > 0.75 * 400
    assert paired.estimate([1.002, 1.003] * 5).verdict == "within noise"


@pytest.mark.parametrize(
    ("seconds", "fingerprint", "loss", "status", "words"),
    [
        (0.8, "same", 1, 0, "score 1.250 (1.250 to 1.250, from 6 pairs): faster"),
        (1, "same", 1, 3, ": within noise"),
        (2, "same", 1, 4, "score 0.500 (0.500 to 0.500, from 6 pairs): slower"),
        (0.8, "other", 0.9, 5, "FLAGGED binary: the fingerprint changed from same to other"),
        (0.8, "same", 1.001, 5, "FLAGGED binary: the held-out loss rose from 1 to 1.001"),
        (0.8, "same", float("nan"), 5, "loss rose from 1 to nan"),
    ],
)
@pytest.mark.usefixtures("in_this_process")
def test_the_exit_status_matches_the_verdict(
    seconds, fingerprint, loss, status, words, tmp_path, monkeypatch, capsys
) -> None:
    order = []
    found = {tmp_path: Measurement(1, fingerprint="same", loss=1)}
    found[SOURCE] = Measurement(seconds, fingerprint=fingerprint, loss=loss)
    monkeypatch.setattr(revisions, "source_of", lambda revision: tmp_path)
    monkeypatch.setattr(trial, "examine", lambda each: found[each.source])
    monkeypatch.setattr(
        trial, "seconds", lambda each: order.append(each.source) or found[each.source].seconds
    )
    assert main(["compare", "HEAD", "--quick", "binary"]) == status
    assert words in capsys.readouterr().out
    assert order == [tmp_path, SOURCE, SOURCE, tmp_path] * 3


@pytest.mark.parametrize("name", ["dense", "binning", "search", "predict"])
@pytest.mark.usefixtures("in_this_process")
def test_a_fingerprint_follows_what_was_made(name: str, tmp_path: Path) -> None:
    workload = next(each for each in WORKLOADS if each.name == name)
    model = workload.model and replace(workload.model.capped(300, 1), columns=5)
    workload = replace(workload.capped(300, 1), columns=5, model=model)

    def fingerprint(threads: int, seed: int) -> str:
        table = Tables(folder := tmp_path / str(seed), seed)
        folder.mkdir(exist_ok=True)
        return trial.examine(
            trial.Trial("tallyboost", workload, table.file(workload), threads, seed)
        ).fingerprint

    assert fingerprint(1, 0) == fingerprint(2, 0) != fingerprint(1, 1)


def test_a_worker_runs_its_own_revision_and_may_die(repository) -> None:
    package = repository.root / "src" / "tallyboost"
    (package / "__pycache__").mkdir(parents=True)
    for name in ("__init__", "same"):
        (package / f"{name}.py").write_text("__version__ = 'old'")
    repository.commit("Start")
    (package / "__init__.py").write_text("__version__ = 'new'")
    for name in ("__init__", "same"):
        (package / "__pycache__" / f"{name}.kernel.nbi").touch()

    source = revisions.source_of("HEAD", repository.root)
    assert [path.name for path in source.rglob("*.nbi")] == ["same.kernel.nbi"]
    assert (source / "tallyboost" / "same.py").stat().st_mtime == (package / "same.py").stat().st_mtime
    with closing(Worker(source)) as worker:
        assert worker.call(eval, "__import__('tallyboost').__version__") == "old"
        with pytest.raises(Failure, match="ValueError: invalid literal"):
            worker.call(int, "a")
        with pytest.raises(Failure, match="died with exit code 7"):
            worker.call(os._exit, 7)
    with pytest.raises(revisions.GitError, match="absent"):
        revisions.source_of("absent", repository.root)
