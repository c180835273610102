import re

import pytest

import tallyboost as tb
from tallyboost.cli import doctor


def test_no_gpu_is_not_a_failure(succeeds, monkeypatch):
    monkeypatch.setattr("tallyboost.backends.cuda_problem", lambda index=None: "no reason")
    monkeypatch.setenv("TALLYBOOST_DEVICE", "cuda")
    report = succeeds("doctor")
    for line in (
        f"tallyboost +{tb.__version__}",
        r"numba +\d",
        "TALLYBOOST_DEVICE +cuda",
        "cpu +[0-9a-f]{16}",
    ):
        assert re.search(line, report)
    assert "not usable: no reason" in report


@pytest.mark.parametrize(
    ("fingerprints", "message"),
    [({"cpu": "a", "cuda:0": "b"}, "cuda:0 differs"), ({"cpu": "a"}, "training failed on cuda:0")],
)
def test_a_faulty_gpu_is_a_failure(fails, monkeypatch, fingerprints, message):
    monkeypatch.setattr(doctor, "_survey_gpus", lambda: ({}, ["cuda:0"]))
    monkeypatch.setattr(doctor, "_train", fingerprints.__getitem__)
    assert message in fails("doctor")


@pytest.mark.cuda
def test_the_gpu_trains_the_cpus_model(succeeds):
    report = succeeds("doctor")
    fingerprints = dict(re.findall(r"^ +(cpu|cuda:\d+) +([0-9a-f]{16,})$", report, re.MULTILINE))
    assert fingerprints["cuda:0"] == fingerprints["cpu"]
    assert "NVRTC" in report
