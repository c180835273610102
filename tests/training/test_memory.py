"""The plan against what fits really take: resident memory on the CPU, and the pool's live bytes on CUDA."""

import gc
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tallyboost.utils import sizes
from tests.emulator import state
from tests.problems import estimator, make_problem, random_case, refusal
from tests.resident import growth, in_new_process, needs_linux
from tests.seeds import sweep
from tests.training.measured_fits import LARGE, SMALL, Case

QUICK = [
    *SMALL,
    "automatic",
    "dense",
    "blocks",
    "paged",
    "outputs",
    "classes",
    "held out",
    "own loss",
    "sparse, limited",
    "frame of targets",
]
SLOW = [name for name in LARGE if name not in QUICK]


@needs_linux
@pytest.mark.parametrize("names", [QUICK, pytest.param(SLOW, marks=pytest.mark.slow)], ids=["quick", "slow"])
def test_resident_memory_keeps_to_the_plan(names):
    for name, fit in in_new_process("tests.training.measured_fits", *names).items():
        case = (SMALL | LARGE)[name]
        limit = sizes.parse(case.parameters.get("memory_limit")) or np.inf
        assert max(fit["peak"], fit["counted"]) <= fit["total"] <= limit, (name, fit)
        sorts = case.form in (
            "queries",
            "times",
            "csr",
            "csc",
            "text",
        )  # the plan has room for the worst keys
        used = 1.5 * fit["peak"] if sorts else min(fit["peak"], fit["counted"] / 0.8)
        assert fit["total"] < 100e6 or used >= 0.8 * fit["total"], (name, fit)
        objects = 320 * case.n_columns if case.form in ("csr", "csc") else 0  # of a very wide schema
        objects += (32 << 20) * (case.form == "text")  # Python's arenas, which the vocabulary's words pin
        assert fit["left"] < (4 << 20) + 4 * fit["model"] + fit["cuts"] + objects, (name, fit)
        assert not fit["planned"] or fit["planned"] == pytest.approx(fit["total"], 0.001), (name, fit)
        assert name.split()[0] not in ("paged", "blocks") or name.split()[0] in fit["schedule"], (name, fit)


@sweep(range(0, 54, 3), quick=range(0, 54, 9))
def test_finishing_trees_in_pieces_changes_nothing(seed, monkeypatch):
    model, arguments = random_case(seed + seed % 4)
    if refusal(model, arguments["y"]):
        model = type(model)(n_estimators=1)
    whole = model.fit(**arguments).model_
    for name in ("node_values.PIECE_VALUES", "leaves.MAX_BYTE_COUNTERS"):
        monkeypatch.setattr(f"tallyboost.training.tree.{name}", 7)
    pieced = model.fit(**arguments).model_
    assert pieced.fingerprint() == whole.fingerprint()
    assert np.array_equal(pieced.values, whole.values)
    assert np.array_equal(pieced.covers, whole.covers)


def test_a_small_fit_compiles_what_only_a_large_one_uses():
    script = (
        "import numpy as np, tallyboost as tb\n"
        "from tallyboost.backends.cpu.kernels import binning, histogram\n"
        "from tallyboost.backends.cpu.runtime import launcher\n"
        "tb.TallyRegressor(n_estimators=1, device='cpu').fit(np.eye(9), np.arange(9))\n"
        "assert binning.find_hits.__wrapped__.overloads and histogram.merge_partials.__wrapped__.overloads\n"
        "assert launcher.run_step.__wrapped__.overloads and launcher.poll_for_tasks.__wrapped__.overloads"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def in_polars(*chunks):
    import polars as pl  # here, so that the GPU's tests below run where it is missing

    return pl.concat(map(pl.Series, chunks), rechunk=False)


@pytest.mark.parametrize(
    ("convert", "n_copied"),
    [
        (np.asarray, 0),
        (pd.Series, 0),
        (pd.Index, 0),
        (in_polars, 0),
        (lambda v: in_polars(v[:9], v[9:]), 2),
    ],
)
def test_the_plan_counts_vectors_that_cannot_be_read_in_place(convert, n_copied):
    X, y = np.eye(300, 6), np.arange(300.0)
    model = estimator("regression", n_estimators=1, device="cpu").fit(X, convert(y), convert(y))
    assert model.memory_.buffers["labels and weights"] == 4 * len(y) + n_copied * y.nbytes


@contextmanager
def pool_growth(cupy):
    """Give the most bytes that the block adds to the pool's live ones, and those that it leaves."""
    pool, seen = cupy.get_default_memory_pool(), SimpleNamespace(peak=0)
    before = pool.used_bytes()
    gc.disable()  # buffers must not wait for the collector
    try:
        if hasattr(cupy.cuda, "MemoryHook"):

            class Hook(cupy.cuda.MemoryHook):
                def malloc_postprocess(self, **_):
                    seen.peak = max(seen.peak, pool.used_bytes() - before)

            with Hook():
                yield seen
        else:
            state.emulator.reset()
            yield seen
            seen.peak = state.emulator.counters.peak_bytes - before
        seen.left = pool.used_bytes() - before
    finally:
        gc.enable()


@pytest.fixture(autouse=True)
def collected():
    gc.collect()


@pytest.mark.parametrize("name", SMALL)
def test_a_small_fit_keeps_to_four_mebibytes_of_a_gpu_on_any_stream(cupy, name):
    case = SMALL[name]
    arguments, model = case.arguments(), case.estimator(device="cuda")
    with (
        state.emulator.settings(checks=False),
        cupy.cuda.Stream(non_blocking=True),
        pool_growth(cupy) as seen,
    ):
        model.fit(**arguments)
    assert model.memory_.peak <= seen.peak <= model.memory_.total <= 4 << 20
    assert seen.left == 0
    assert (
        model.model_.fingerprint() == case.estimator(memory_limit=None).fit(**arguments).model_.fingerprint()
    )


@sweep(range(24), quick=(1, 3, 5, 6, 8, 22))  # every task
def test_the_pool_keeps_to_the_plan_with_any_options(cupy, seed):
    model, arguments = random_case(seed + 100, 20_000)
    if refusal(model, arguments["y"]):
        model = type(model)(n_estimators=1)
    if callable(model.loss):
        model.set_params(loss=lambda y, score: (score, 1.0))  # what it allocates is outside the plan
    metrics = [None, ["auc", "f1"] if isinstance(model, tb.TallyClassifier) else ["r2", "mape"]][seed % 5 % 2]
    model.set_params(
        device="cuda", max_depth=3, n_estimators=1, eval_metric=metrics, max_bin=[255, 16][seed % 7 % 2]
    )
    eval_set = [[None if a is None else a[:9000] for a in arguments.values()]]
    with state.emulator.settings(checks=False), pool_growth(cupy) as seen:
        model.fit(**arguments, eval_set=eval_set)
    assert seen.peak <= model.memory_.total, model.memory_
    assert seen.left == 0


def test_a_large_fit_uses_most_of_its_plan_on_a_gpu(cupy):
    case = Case(60_000, 4, {"n_estimators": 1, "max_depth": 1}, 200, eval_rows=(9000,))
    model = case.estimator(device="cuda")
    with state.emulator.settings(checks=False), pool_growth(cupy) as seen:
        model.fit(**case.arguments())
    assert 100e6 * 0.8 < 0.8 * model.memory_.total <= seen.peak <= model.memory_.total


class Failing(tb.callbacks.Callback):
    def __init__(self, error):
        self.error = error

    def after_round(self, state):
        raise self.error


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_fit_frees_the_gpu_while_its_error_lives(cupy, error):
    X, y = make_problem("multiclass", 300)
    model = estimator("multiclass", device="cuda", callbacks=[Failing(error)], verbose=1)
    with pool_growth(cupy) as seen, pytest.raises(error) as caught:
        model.fit(X, y)
    assert (seen.left, model.n_estimators_, caught.type) == (0, 1, error)


def fifty_fits():
    """Every other fit fails, and its error is kept, as a notebook keeps the last."""
    X, y = make_problem("binary", 100_000, 20)
    own_vectors = {"class_weight": "balanced", "early_stopping_rounds": 3}  # labels, weights and a hold-out
    model, errors = estimator("binary", n_estimators=1, n_jobs=2, **own_vectors), []

    def fits(count):
        for number in range(count):
            try:
                model.set_params(callbacks=[Failing(RuntimeError)] * (number % 2)).fit(X, y)
            except RuntimeError as error:
                errors.append(error)

    fits(2)
    return *growth(lambda: fits(50)), model.memory_.total, len(errors)


@needs_linux
def test_fifty_fits_do_not_grow_even_if_they_fail():
    peak, left, planned, n_errors = in_new_process(fifty_fits)
    assert n_errors == 26
    assert peak < 2 * planned
    assert left < 25 * 200_000  # half of one float32 for each row, with each error


def test_a_gpu_that_another_program_fills_gives_a_clear_error_and_the_trees_so_far(emulator):
    class Intruder(tb.callbacks.Callback):
        def after_round(self, state):
            if state.iteration == 1:
                taken.__enter__()

    X, y = make_problem("regression", 300)
    model, taken = (
        estimator("regression", device="cuda", callbacks=[Intruder()]),
        emulator.settings(memory_bytes=1),
    )
    with pytest.raises(MemoryError, match=r"cuda:0 ran out of memory.*Another program.*keeps its 2 rounds"):
        model.fit(X, y)
    taken.__exit__(None, None, None)
    assert emulator.counters.live_bytes == 0
    model.set_params(warm_start=True, callbacks=None).fit(X, y)
    assert model.model_.fingerprint() == estimator("regression", device="cpu").fit(X, y).model_.fingerprint()


@pytest.mark.parametrize("settings", [{"memory_bytes": (128 << 20) + 500_000}, {"pool_limit": 500_000}])
def test_the_default_limit_is_what_the_gpu_and_its_pool_have_free(emulator, settings):
    X, y = make_problem("regression", 300)
    model = estimator("regression", n_estimators=1, max_depth=6, device="cuda")
    with emulator.settings(**settings):
        assert model.fit(X, y).memory_.limit == 500_000
    assert emulator.counters.peak_bytes <= 500_000 < model.plan_memory(*X.shape).total
    with emulator.settings(pool_limit=1024), pytest.raises(MemoryError, match="only 1 KiB is free on cuda:0"):
        model.fit(X, y)
