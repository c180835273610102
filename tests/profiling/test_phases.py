"""Time goes to the phase, the depth and the function that spent it."""

import inspect
import threading
import time
from collections import defaultdict
from typing import get_args

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends import protocol
from tallyboost.backends.cpu import backend, ingest, passes, tree_kernels
from tallyboost.backends.cpu.runtime import jit
from tallyboost.callbacks.profiling import recorder
from tallyboost.callbacks.profiling.report import _REMEDIES
from tallyboost.utils import phases
from tests.problems import make_problem, random_case, refusal
from tests.profiling.fits import EVAL_SET, X, accounted, profiled, seconds_of, y

IMPLEMENTATIONS = {
    protocol.Backend: backend.CpuBackend,
    protocol.Ingest: ingest.CpuIngest,
    protocol.LossKernels: passes.CpuLossKernels,
    protocol.PairKernels: passes.CpuPairKernels,
    protocol.RiskKernels: passes.CpuRiskKernels,
    protocol.TreeKernels: tree_kernels.CpuTreeKernels,
}


def methods_of(declared):
    return [name for name, _ in inspect.getmembers(declared, inspect.isfunction) if not name.startswith("_")]


def before(monkeypatch, owner, name, action):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *a, **k: (action(self), method(self, *a, **k))[1])


def test_every_step_of_a_back_end_belongs_to_a_phase(monkeypatch):
    protocols = {own for own in vars(protocol).values() if getattr(own, "_is_protocol", False)}
    assert protocols - {protocol.Protocol, protocol.Floats, phases.DeviceClock} <= set(IMPLEMENTATIONS)
    assert sorted([*protocol.TREE_PHASES, "add_grown", "run_waves"]) == methods_of(protocol.TreeKernels)

    found = defaultdict(set)
    for declared, implementation in IMPLEMENTATIONS.items():
        for name in methods_of(declared):

            def note(_, name=name):
                if listener := phases.current_listener():
                    found[name].add(phases.STEPS[listener._number].phase)

            before(monkeypatch, implementation, name, note)
    monkeypatch.setattr("tallyboost.data.binning.cuts.SAMPLE_ROWS", 64)
    options = {"subsample": 0.5, "sampling_method": "gradient_based", "colsample_bytree": 0.5}
    profiled(loss="absolute_error", leaf_steps=2, drop_rate=0.5, **options)[0].fit(X, y, eval_set=EVAL_SET)
    with monkeypatch.context() as patch:
        patch.setattr("tallyboost.training.tree.row_sampling.share_limits", lambda *_: (0.3, 1))
        profiled()[0].fit(X, y)
    profiled(task="multiclass", leaf_steps=2)[0].fit(X, y.round().clip(0, 2))
    profiler = tb.callbacks.Profiler()
    tb.TallyGAMRegressor(n_estimators=4, interactions=1, callbacks=[profiler]).fit(X, y)
    assert "pair search" in profiler.report()["phases"]
    tb.TallyDistributionRegressor(n_estimators=2, callbacks=[profiler]).fit(X, y, eval_set=EVAL_SET)
    assert {"gradients", "evaluation"} <= profiler.report()["phases"].keys()
    tb.TallySurvival(n_estimators=2, callbacks=[profiler]).fit(X, np.c_[abs(y), abs(y)])

    assert {name for name, own in found.items() if "unaccounted" in own} == set()
    kernels = {name for own in IMPLEMENTATIONS if own is not protocol.Backend for name in methods_of(own)}
    kernels.remove("run_waves")  # a profiler takes the steps one at a time
    assert kernels <= found.keys(), "give these fits an option that takes the new step"
    assert {name for name in kernels if found[name] & {"set-up", "schedule"}} == {"select"}
    assert set(_REMEDIES) == set(get_args(phases.Phase)) - {"unaccounted"}


@pytest.mark.parametrize(
    ("owner", "name", "phase"),
    [
        (ingest.CpuIngest, "bin_table", "ingest"),
        (backend.CpuBackend, "workspace", "set-up"),
        (passes.CpuPairKernels, "quantize", "gradients"),
        (tree_kernels.CpuTreeKernels, "partition", "partition"),
        (tree_kernels.CpuTreeKernels, "build_histograms", "histograms"),
        (tree_kernels.CpuTreeKernels, "find_splits", "splits"),
        (tree_kernels.CpuTreeKernels, "select", "schedule"),
        (passes.CpuLossKernels, "count_residuals", "leaves"),
        (backend.CpuBackend, "add_trees", "scores"),
        (backend.CpuBackend, "sum_metric", "evaluation"),
    ],
)
def test_a_slow_step_is_the_bottleneck(spend, monkeypatch, owner, name, phase):
    calls = []
    before(monkeypatch, owner, name, lambda _: calls.append(spend(1)))
    model, profiler = profiled(loss="absolute_error")
    model.fit(X, y, eval_set=EVAL_SET)
    report = profiler.report()
    assert seconds_of(report)[phase] == pytest.approx(len(calls), abs=1e-3)
    assert report["seconds"] == pytest.approx(len(calls), abs=1e-3)
    assert (report["bottleneck"]["phase"], report["notes"]) == (phase, [])


def test_users_functions_are_named(spend):
    def slow_metric(y, prediction):
        return spend(4)

    def slow_loss(y, score):
        spend(3)
        return score - y, 1.0

    class Refitting(tb.callbacks.Callback):
        def after_round(self, state):
            inner = tb.TallyRegressor(n_estimators=1, learning_rate=lambda _: spend(2) and 0.1)
            inner.fit(X, y).predict(X)

    metrics = [tb.Metric(slow_metric, False), tb.Metric(lambda y, p: spend(0.25), False, name="quick")]
    options = {"loss": slow_loss, "eval_metric": metrics, "learning_rate": lambda _: spend(0.75) and 0.1}
    model, profiler = profiled(Refitting(), **options)
    model.fit(X, y, eval_set=EVAL_SET)
    report = profiler.report()
    found = [report["bottleneck"], *report["notes"]]
    assert [(own["phase"], own["function"], round(own["share"], 3)) for own in found] == [
        ("custom metric", "slow_metric", 0.4),
        ("custom loss", "slow_loss", 0.3),
        ("callbacks", "Refitting", 0.2),
    ]
    assert report["phases"]["callbacks"]["steps"]["learning_rate"] == pytest.approx(3 * 0.75, abs=1e-3)
    assert (report["rounds"], report["trees"]) == (3, 3)
    assert "bottleneck: The custom metric 'slow_metric' takes 40% of the fit." in str(profiler)
    assert "built-in metric" in report["bottleneck"]["advice"]


def test_compilation_on_any_thread_is_named_and_is_not_the_bottleneck(spend, monkeypatch):
    def compile_on_another_thread(_):
        def uncompiled():
            pass

        fake = lambda: None  # noqa: E731
        fake.overloads, fake.compile = {}, lambda types: fake.overloads.update({types: spend(9)})
        with monkeypatch.context() as patch:
            patch.setattr(jit.numba, "njit", lambda **_: lambda _: fake)
            thread = threading.Thread(target=jit.kernel(uncompiled))
        thread.start()
        thread.join()
        spend(1)

    before(monkeypatch, passes.CpuPairKernels, "quantize", compile_on_another_thread)
    model, profiler = profiled(n_estimators=1)
    model.fit(X, y)
    report = profiler.report()
    assert [seconds_of(report)[own] for own in ("compilation", "gradients")] == pytest.approx([9, 1], 1e-3)
    assert [own["phase"] for own in (report["bottleneck"], *report["notes"])] == ["gradients", "compilation"]


@pytest.mark.parametrize("growth", [{}, {"grow_policy": "lossguide", "max_leaves": 20}])
def test_depths_get_the_time_of_their_own_nodes(spend, monkeypatch, growth):
    """Steps take a second for each row or node, in waves of mixed depths, and across many folds."""
    expected = defaultdict(lambda: np.zeros(3))

    def charge(column, cost):
        def action(kernels):
            work = kernels._work
            first, last = work.status[["first_new", "n_nodes"]][0].tolist()
            rows = work.new_node_rows[: last - first] + 1
            for depth, seconds in zip(work.nodes["depth"][first:last], cost(rows), strict=True):
                if depth:
                    expected[depth - (column == 0)][column] += seconds
                    spend(seconds)
            mixed.append(len(set(work.nodes["depth"][first:last])) > 1)

        return action

    mixed, kernels, partition = [], tree_kernels.CpuTreeKernels, tree_kernels.CpuTreeKernels.partition
    monkeypatch.setattr(kernels, "partition", lambda own: (partition(own), charge(0, lambda rows: rows)(own)))
    smaller = charge(1, lambda rows: np.minimum(rows[::2], rows[len(rows) > 1 :: 2]).repeat(2)[: len(rows)])
    before(monkeypatch, kernels, "build_histograms", smaller)
    before(monkeypatch, kernels, "find_splits", charge(2, lambda rows: np.ones(len(rows))))
    monkeypatch.setattr(recorder, "_MAX_LOGGED", 500)
    model, profiler = profiled(n_estimators=8, max_depth=7, n_jobs=1, **growth)
    model.fit(X, y)
    depths = profiler.report()["depths"]
    found = [[own[phase] for phase in ("partition", "histograms", "splits")] for own in depths]
    np.testing.assert_allclose(found, [expected[depth] for depth in range(7)], atol=1e-3)
    assert any(mixed) or not growth
    assert [own["nodes"] for own in depths[:2]] == [8, 16]


def test_phases_add_up_to_the_whole_call(monkeypatch):
    """By this thread's processor time, which other programs do not disturb."""
    table, target = make_problem("binary", 20_000)
    model, profiler = profiled(
        task="binary", n_estimators=20, max_depth=6, early_stopping_rounds=20, n_jobs=1
    )
    model.fit(table[:999], target[:999])
    monkeypatch.setattr(time, "perf_counter", time.thread_time)
    monkeypatch.setattr(phases, "COMPILATIONS", [])
    start = time.perf_counter()
    model.fit(table, target)
    wall, report = time.perf_counter() - start, profiler.report()
    assert 0.95 * wall < sum(seconds_of(report).values()) <= wall
    assert accounted(report) == pytest.approx(report["seconds"])


@pytest.mark.parametrize("seed", range(0, 54, 5))
def test_the_model_is_the_same(seed):
    model, arguments = random_case(seed)
    if refusal(model, arguments["y"]):
        model.set_params(monotone_constraints=None, sketch_size=None, sampling_method="uniform")
    plain, profiler = model.fit(**arguments).model_, tb.callbacks.Profiler()
    assert model.set_params(callbacks=[profiler]).fit(**arguments).model_.fingerprint() == plain.fingerprint()
    report = profiler.report()
    assert (report["rounds"], report["trees"]) == (2, plain.n_trees)
    assert accounted(report) == pytest.approx(report["seconds"])
