import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tallyboost.backends.cpu.runtime.intrinsics import atomic_add, atomic_load
from tallyboost.backends.cpu.runtime.launch import Parallel
from tallyboost.backends.cpu.runtime.launcher import MAX_TASK, Launcher
from tallyboost.utils.threads import Cancelled, ThreadPool
from tests.resident import leaving_no_threads

SHARED = 1e6  # a unit's cost


@Parallel
def visit(task, counts, threads, arrivals, options):
    """Tasks wait for each other until `n_together` have begun, or for some seconds."""
    n_together, failing_unit = options
    atomic_add(arrivals, 0, 1)
    for _ in range(10**10):
        if atomic_load(arrivals, 0) >= n_together:
            break
    for unit in range(task.start, task.stop):
        if unit == failing_unit:
            raise MemoryError
        atomic_add(counts, unit, 1)
        threads[unit] = task.thread


def visited(launcher, units, cost, n_together=0, failing_unit=-1, uneven=False):
    counts, threads, arrivals = (np.zeros(size, np.int64) for size in (units.stop + 1, units.stop, 1))
    launcher.run(visit(counts, threads, arrivals, (n_together, failing_unit)), units, cost, uneven)
    assert counts.tolist() == [unit in units for unit in range(len(counts))]
    return set(threads[units.start :].tolist())


@pytest.fixture
def launcher():
    with leaving_no_threads():
        pool = ThreadPool(4)
        yield Launcher(pool)
        pool.close()


def test_every_unit_is_done_once_whatever_the_pool_did_before(launcher):
    rng, pool = np.random.default_rng(0), launcher.threads
    for step in range(3000):
        first, size = rng.integers(0, 70, 2).tolist()
        pool.limit.n_threads = int(rng.integers(1, 6))
        cost = 10 ** rng.uniform(1, 7)
        threads = visited(launcher, range(first, first + size), cost, uneven=step % 3 == 0)
        assert threads <= set(range(pool.available))
        if step % 50 == 0:
            assert pool.map(str, range(3)) == ["0", "1", "2"]


def test_helpers_take_part_sleep_when_idle_and_come_back(launcher):
    assert visited(launcher, range(4), SHARED, n_together=4) == {0, 1, 2, 3}
    deadline = time.monotonic() + 60
    while any(worker.polls for worker in launcher.threads._workers):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert visited(launcher, range(4), SHARED, n_together=4) == {0, 1, 2, 3}


def test_a_small_step_starts_no_thread(launcher):
    assert visited(launcher, range(50), 1) == {0}
    assert not launcher.threads._workers


def test_the_caller_does_not_wait_for_a_helper_that_is_busy_elsewhere(launcher):
    class Busy(threading.Event):
        poll, stop = lambda self, _: self.wait(60), threading.Event.set

    busy = Busy()
    launcher.threads.start_polling(busy, 3)
    assert visited(launcher, range(9), SHARED) == {0}
    busy.set()


@pytest.mark.parametrize("cost", [1, SHARED])
def test_a_kernel_that_fails_is_reported_and_leaves_the_launcher_usable(launcher, cost):
    with pytest.raises(MemoryError):
        visited(launcher, range(9), cost, failing_unit=5)
    visited(launcher, range(9), cost)


@pytest.mark.parametrize("n_threads", [1, 4])
def test_a_long_step_can_be_cancelled_between_its_tasks(launcher, n_threads, monkeypatch):
    limit, checks = launcher.threads.limit, iter([False, False, True])
    limit.n_threads = n_threads
    monkeypatch.setattr(launcher.threads, "start_polling", lambda *_: None)  # or helpers might finish first

    def check():
        if next(checks):
            raise Cancelled

    counts, threads, arrivals = (np.zeros(size, np.int64) for size in (100, 100, 1))
    with monkeypatch.context() as patch, pytest.raises(Cancelled):  # noqa: PT012
        patch.setattr(limit, "check", check)
        launcher.run(visit(counts, threads, arrivals, (0, -1)), range(100), MAX_TASK)
    assert counts.sum() == 2
    visited(launcher, range(9), SHARED)


def test_a_launch_keeps_its_arrays_and_the_launcher_lets_them_go(launcher):
    arrays = [np.zeros(9, np.int64) for _ in range(3)]
    launch, counts = visit(*arrays, (0, -1)), weakref.ref(arrays[0])
    del arrays
    launcher.run(launch, range(9), SHARED)
    assert counts().sum() == 9
    del launch
    assert counts() is None


def test_threads_may_share_a_launcher_without_helpers():
    """As those that predict with one model do."""
    launcher = Launcher(ThreadPool(1))
    with ThreadPoolExecutor(4) as callers:
        used = callers.map(lambda size: visited(launcher, range(size), MAX_TASK), range(200, 600))
        assert set().union(*used) == {0}


def test_a_poller_that_fails_leaves_the_pool_usable(launcher):
    launcher.threads.start_polling(SimpleNamespace(poll=lambda _: 1 / 0, stop=lambda: None), 3)
    assert launcher.threads.map(str, range(4)) == ["0", "1", "2", "3"]
