import json
import time

import dask.array as da
import pytest

import tallyboost as tb
from tests.problems import estimator
from tests.profiling.fits import X, accounted, profiled, seconds_of, y


class Sleepy(tb.callbacks.Callback):
    def after_round(self, state):
        time.sleep(0.05)


def test_the_workers_phases_reach_the_client(client, tmp_path):
    model, profiler = profiled(Sleepy())
    model.fit(da.from_array(X, (200, -1)), y)
    assert model.model_.fingerprint() == estimator("regression").fit(X, y).model_.fingerprint()
    report = profiler.report()
    assert sorted(report["workers"]) == sorted(client.nthreads())
    for phase in ("all-reduce", "histograms", "ingest"):
        each = [own[phase] for own in report["workers"].values()]
        assert min(each) > 0
        assert seconds_of(report)[phase] == pytest.approx(sum(each) / 3)
    # Workers wait for the client's callbacks, which is not all-reduce, and which counts once.
    assert min(own["callbacks"] for own in report["workers"].values()) > 0.1
    assert report["phases"]["callbacks"]["steps"].keys() == {"Profiler", "Sleepy"}
    assert accounted(report) == pytest.approx(report["seconds"], rel=0.01)
    assert (report["rounds"], report["trees"], report["depths"][0]["nodes"]) == (3, 3, 3)
    assert report["memory"]["peak_bytes"] == model.memory_.peak

    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({own["pid"] for own in events if own.get("cat") == "all-reduce"}) == 3
