"""Plans, and that the schedule which a limit forces never changes the model."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.training.memory import planner
from tallyboost.training.tree.settings import MIN_POOL, Schedule
from tallyboost.utils import sizes
from tests.problems import estimator, make_outputs, make_problem, random_case, refusal
from tests.seeds import sweep


def min_limit(model, *shape, **more):
    with pytest.raises(MemoryError) as caught:
        model.set_params(memory_limit=1).plan_memory(*shape, **more)
    return re.search(r"need at least (.+?) \(", str(caught.value))[1]


def force(monkeypatch, pool, page_bytes):
    """Limits that are tight enough to page tiny tables would not hold the rest of a fit."""
    monkeypatch.setattr(planner, "ample_pool", lambda spec, schedule: pool)
    monkeypatch.setattr(planner, "_schedules", lambda spec, _: [Schedule(pool, page_bytes, spec.n_threads)])


@sweep(range(30), quick=(0, 2, 4, 5, 6, 7, 8, 9))  # every task, pool and kind of paging
def test_pools_blocks_and_pages_give_the_same_model(monkeypatch, device, seed):
    model, arguments = random_case(seed, 400 if device == "cuda" else 1500)
    if refusal(model, arguments["y"]) or (device == "cuda" and seed % 2):
        model, arguments = (
            estimator("regression", max_depth=3),
            dict(zip("Xy", make_problem("regression", 300, 5 + seed, seed), strict=True)),
        )
    if seed % 3:  # target means, and rows to hold out
        model.set_params(max_bin=16, early_stopping_rounds=3)
    expected = model.set_params(device="cpu").fit(**arguments).model_.fingerprint(), model.evals_result_
    pool, page_bytes = [MIN_POOL, 21, 40][seed // 3 % 3], [None, 2000][seed // 2 % 2]
    force(monkeypatch, pool, page_bytes)
    model.set_params(device=device, n_jobs=1 + seed % 3).fit(**arguments)
    assert (model.model_.fingerprint(), model.evals_result_) == expected
    assert ("paged" in model.memory_.schedule) == bool(page_bytes)


def test_a_tighter_limit_shrinks_the_pool_then_takes_blocks_then_pages(device):
    X, y = make_problem("regression", 150_000 if device == "cpu" else 4000, 90)
    y = y[:, None] * np.arange(1, 5)
    model = estimator("regression", n_estimators=1, max_depth=4, n_jobs=2, device=device)
    expected, plans = model.fit(X, y).model_.fingerprint(), {}
    least = sizes.parse(min_limit(model, *X.shape, 4))
    for limit in np.geomspace(model.memory_.total, least, 60).round().astype(int):
        plan = model.set_params(memory_limit=limit).plan_memory(*X.shape, 4)
        assert plan.total <= limit
        plans.setdefault(("paged" in plan.schedule, "blocks" in plan.schedule), []).append(plan)
    assert list(plans)[:2] == [(False, False), (False, True)]
    assert plans[False, False][-1].buffers["histograms"] < plans[False, False][0].buffers["histograms"] / 2
    for plan in (plans[False, False][-1], plans[False, True][0], plans[True, True][-1]):
        model.set_params(memory_limit=plan.limit).fit(X, y)
        assert (model.memory_.buffers, model.model_.fingerprint()) == (plan.buffers, expected)


def test_a_limit_that_cannot_be_met_is_refused_before_the_table_is_read(device):
    X = np.broadcast_to(np.array("no number", object), (37_000_000, 20))
    model = tb.TallyRegressor(n_estimators=9, memory_limit="64MiB", device=device)
    words = r"=64 MiB is too small: 37,000,000 rows of 20 columns need .* MiB \(gradients 282 MiB.*Raise it"
    with pytest.raises(MemoryError, match=words):
        model.fit(X, np.broadcast_to(np.float32(1), len(X)))
    assert not hasattr(model, "model_")


def test_the_need_that_a_refusal_names_is_enough(device):
    X, y = make_outputs(3, 2000)
    model = estimator("regression", device=device)
    assert model.set_params(memory_limit=min_limit(model, *X.shape, 3)).fit(X, y).n_estimators_ == 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_scores_take_four_bytes_for_each_row_and_output(device):
    plan = tb.TallyRegressor(device=device).plan_memory(100_000, 10, 1000, eval_rows=[100_000, 7])
    scores = {name: size for name, size in plan.buffers.items() if "scores" in name}
    assert scores == {"training scores": 400_000_000, "valid_0 scores": 400_000_000, "valid_1 scores": 28_000}
    assert plan.total == sum(plan.buffers.values())
    assert re.search(rf"valid_0 scores +381 MiB\n.*total on {device} .*trees at most", str(plan), re.S)


def test_the_training_set_as_an_eval_set_takes_no_bins_or_scores():
    X, y = make_problem("regression")
    plan = estimator("regression").fit(X, y, eval_set={"same": (X, y), "copy": (X.copy(), y)}).memory_
    assert [name for name in plan.buffers if name.startswith(("same", "copy"))] == [
        "copy bins",
        "copy scores",
    ]


def test_a_plan_for_a_gpu_imports_neither_cupy_nor_numba():
    code = (
        "import sys, tallyboost as tb\n"
        "assert tb.TallyRegressor(device='cuda').plan_memory(37_000_000, 20).total < 2e9\n"
        "assert not {'cupy', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_the_worst_case_for_trees_is_never_passed():
    X, y = make_outputs(4, 3000)
    model = estimator("regression", n_estimators=20, multi_strategy=[[0], [1, 2, 3]]).fit(X, y)
    arrays = [array for array in vars(model.model_).values() if isinstance(array, np.ndarray)]
    assert model.memory_.trees / 4 < sum(array.nbytes for array in arrays) <= model.memory_.trees / 2


@pytest.mark.parametrize("shape", [(0, 5), (5, -1), (5.5, 2), (5, 2, 0), (5, 2, 1, [3, None]), (2**31, 1)])
def test_a_plan_needs_possible_sizes(shape):
    with pytest.raises(ValueError, match=r"n_rows|n_features|n_outputs|eval_rows"):
        tb.TallyRegressor().plan_memory(*shape)


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ("4GiB", 4 << 30),
        (" 1.5 mib", 3 << 19),
        ("500MB", 5 * 10**8),
        ("12", 12),
        (4e9, 4 * 10**9),
        (np.int64(7), 7),
    ],
)
def test_sizes_are_read_as_people_write_them(given, size):
    assert sizes.parse(given) == size <= sizes.parse(sizes.describe(size, round_up=True))


@pytest.mark.parametrize("given", ["4G", "lots", "-1GiB", 0, 0.5, True, float("inf"), ""])
def test_an_unclear_limit_is_refused(given):
    with pytest.raises(ValueError, match=r"memory_limit=.* is not valid"):
        tb.TallyRegressor(memory_limit=given).plan_memory(10, 1)
