from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import r2_score

from benchmarks.scoring import loss
from benchmarks.speed import small
from benchmarks.speed.contenders import BINNERS, TRAINERS, VARIANTS, Job, custom_r2
from benchmarks.speed.data import Rows, generate
from benchmarks.speed.search import SEARCHERS
from benchmarks.speed.serving import EXPLAINERS, PREDICTORS
from benchmarks.speed.startup import STARTUPS
from benchmarks.speed.workloads import WORKLOADS

ON_CPU = {workload.label: workload for workload in WORKLOADS if workload.device == "cpu"}


def test_every_contender_has_a_route() -> None:
    routes = {"binning": BINNERS, "search": SEARCHERS, "predict": PREDICTORS, "explain": EXPLAINERS}
    routes["small"] = small.FRAME_TRAINERS
    routes["startup"] = ("tallyboost", "scikit-learn-import")
    for workload in WORKLOADS:
        known = VARIANTS if workload.by_round else routes.get(workload.name, TRAINERS)
        assert set(workload.contenders) <= set(known)
    assert [each.case for each in WORKLOADS if each.name == "startup"] == list(STARTUPS)
    assert len({(each.device, each.label) for each in WORKLOADS}) == len(WORKLOADS)


@pytest.mark.parametrize("name", ON_CPU["outputs"].contenders)
def test_every_contender_learns_every_output(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    X, y = rows = generate("regression", 1000, 10, seed=0, n_outputs=3)
    prediction = TRAINERS[name](Job(ON_CPU["outputs"].capped(1000, 10), rows, [], threads=1))(X)
    assert prediction.shape == y.shape
    assert all(
        loss("regression", *pair) < 0.9 * pair[0].var() for pair in zip(y.T, prediction.T, strict=True)
    )


@pytest.mark.parametrize("name", ON_CPU["weights"].contenders)
def test_every_contender_heeds_the_weights(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    X, y = generate("regression", 1000, 5, seed=0)
    weight = np.where(y > 0, 20, 1).astype(np.float32)
    predict = TRAINERS[name](Job(ON_CPU["weights"].capped(1000, 1), Rows(X, y), [], 1, weight))
    assert predict(X).mean() > y.mean() + 0.5


@pytest.mark.parametrize("name", ON_CPU["small, generated 3k"].contenders)
def test_every_contender_learns_from_text_alone(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    workload = replace(ON_CPU["small, generated 3k"], rows=800, columns=6, rounds=10, learning_rate=0.5)
    X = small.table(workload, seed=0).X
    rows = Rows(X, (X.x3 == X.x3.mode()[0]).to_numpy(float))
    predict = small.FRAME_TRAINERS[name](Job(workload, rows.take(0, 800), [], threads=1))
    X, y = rows.take(800, 1000)
    assert X.x0.nunique() > 100
    assert loss("regression", y, predict(X)) < 0.2 * y.var()


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_runs(name: str) -> None:
    rows = generate("regression", 1000, 10, seed=0)
    prediction = VARIANTS[name](Job(ON_CPU["leafwise"].quick(), rows, [rows], threads=1))(rows.X)
    assert custom_r2(rows.y, prediction, None) == pytest.approx(r2_score(rows.y, prediction), abs=1e-5)


@pytest.mark.parametrize("name", [name for name in SEARCHERS if name != "tallyboost"])
def test_a_peers_loop_fits_each_candidate_with_its_own_settings(name: str) -> None:
    pytest.importorskip(name.partition("-")[0])
    rows = generate("regression", 2000, 4, seed=0)
    models = SEARCHERS[name](Job(ON_CPU["search"].capped(2000, 2), rows, [], threads=1))
    assert len({predict(rows.X).tobytes() for predict in models}) == 16
