"""Running launches on a pool's threads, one at a time or as a table of steps.

A tree takes dozens of parallel steps, often of only some microseconds. Waking a thread and passing it the GIL
costs fifty. So between steps the helper threads poll shared state from compiled code, and go back to sleep
only after a quiet spell. They yield to any other thread that wants their core, and the caller never waits for
one that has no task, so a crowded machine loses little.

Tasks go round-robin to a queue for each thread. A thread empties its own first, so it tends to meet the same
rows in each step, and then steals from the others.
"""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tallyboost.backends.cpu.buffers import max_tasks
from tallyboost.backends.cpu.runtime.intrinsics import atomic_add, atomic_load, atomic_swap
from tallyboost.backends.cpu.runtime.jit import helper, intrinsic, kernel
from tallyboost.backends.cpu.runtime.launch import Launch, run_task
from tallyboost.utils.arrays import row_ranges
from tallyboost.utils.threads import MAX_THREADS, ThreadPool

# Costs are rough nanoseconds.
_MIN_TASK = 5_000
_EASY_TASK = 200_000  # from here on, one more costs nothing that shows
MAX_TASK = 100_000_000  # Ctrl-C waits for the tasks in progress
_MIN_PYTHON_TASK = 100_000  # waking a thread costs about half of this
_MAX_TASKS_EACH = 8

_CALLER_POLLS = 1 << 16  # before it yields its core: on a crowded machine, that loses it a whole time slice
_YIELDS = 1 << 12  # a millisecond or two, which spans the Python between two trees

# The words of the shared state. Those that change during a step have a cache line each.
_LINE = 8
_STEP, _N_THREADS, _LAUNCH, _FIRST, _N_UNITS, _N_TASKS, _N_QUEUES, _YIELD = range(_LINE)
_UNFINISHED, _FAILED, _N_POLLING, _QUEUES = range(2 * _LINE, 6 * _LINE, _LINE)

_NO_HELPERS = np.zeros(_QUEUES, np.int64)
_FINISHED, _OUT_OF_MEMORY = -1, -2
_STEP_COST = 1_000

STEP = np.dtype([(name, np.int64) for name in ("launch", "first", "n_units", "cost", "is_uneven")])
"""A launch's address, and its units with their total cost. An earlier step's kernel may write those."""


class Launcher:
    """The runner of launches on a thread pool, in which the caller works too, as thread 0.

    Several threads may call it at once only if the pool has no helpers.
    """

    def __init__(self, threads: ThreadPool) -> None:
        self.threads = threads
        self._queues: _TaskQueues | None = None

    def run(self, launch: Launch, units: range, unit_cost: float, uneven: bool = False) -> None:
        """Do all `units`. If they are `uneven`, the largest should come first."""
        threads, n_units = self.threads, len(units)
        cost, n_threads = int(n_units * unit_cost), threads.available
        n_tasks = _n_tasks(n_units, cost, uneven, n_threads)
        if n_tasks > 1 and n_threads > 1:
            succeeded = self._distribute(launch, units, n_tasks, n_threads, cost > MAX_TASK)
        else:
            succeeded = True
            for task in range(n_tasks):
                threads.limit.check()
                own = units[task * n_units // n_tasks : (task + 1) * n_units // n_tasks]
                succeeded &= _run_task(launch.address, own.start, own.stop)
        if not succeeded:
            raise _out_of_memory()

    def run_steps(self, steps: np.ndarray, launches: Sequence[Launch], position: int, stop: int) -> None:
        """Do the `STEP`s from `position` to `stop`, or with -1 go round until the first has no units.

        Compiled code does most. It leaves to `run` those that are long or must wake a thread.
        """
        while True:
            self.threads.limit.check()
            state = self._queues.state if self._queues else _NO_HELPERS
            position = go_through_steps(state, steps, position, stop, self.threads.available)
            if position == _FINISHED:
                return
            if position == _OUT_OF_MEMORY:
                raise _out_of_memory()
            _, first, n_units, cost, is_uneven = steps[position].tolist()
            self.run(launches[position], range(first, first + n_units), cost / max(n_units, 1), is_uneven)
            position += 1

    def _distribute(self, launch: Launch, units: range, n_tasks: int, n_threads: int, pauses: bool) -> bool:
        self.threads.limit.check()
        queues = self._queues = self._queues or _TaskQueues()
        state, n_queues = queues.state, min(n_tasks, n_threads)
        try:
            queues.launch, state[_N_THREADS] = launch, n_threads
            self.threads.start_polling(queues, n_queues - 1)
            is_done = run_step(state, launch.address, units.start, len(units), n_tasks, n_queues, pauses)
            while not is_done:
                self.threads.limit.check()
                is_done = run_step(state, 0, 0, 0, 0, 0, pauses)
        except BaseException:
            self._queues = None
            self.threads.close(timeout=0.3)
            raise
        queues.launch = None
        return not state[_FAILED]


def _out_of_memory() -> MemoryError:
    return MemoryError("Unable to allocate a CPU kernel's scratch.")  # kernels raise nothing else


def _n_tasks(n_units: int, cost: int, is_uneven: int, n_threads: int) -> int:
    """Return how many tasks to make: several for each thread, so that a slow core can take fewer."""
    each, count = cost // n_threads, min(cost // _MIN_TASK, n_threads)
    if n_threads > 1 and each >= 2 * _MIN_TASK:
        count *= min(2 + each // _EASY_TASK, _MAX_TASKS_EACH)
    count = max(count, cost // MAX_TASK + 1)
    return n_units if is_uneven and count > 1 else min(count, n_units)


_count_tasks = helper(_n_tasks)


def python_tasks(threads: ThreadPool, n_units: int, unit_cost: float) -> list[slice]:
    """Cut `n_units` units of work that needs Python into stretches that are worth a thread each."""
    cost, n_threads = int(n_units * unit_cost), threads.available
    count = min(cost // _MIN_PYTHON_TASK, max_tasks(n_threads))
    if count > n_threads:
        count -= count % n_threads
    return row_ranges(n_units, -(-n_units // max(count, cost // MAX_TASK + 1)))


class _TaskQueues:
    """The state that threads poll. Helpers hold it, so arrays outlive their tasks even after Ctrl-C."""

    def __init__(self) -> None:
        self.launch: Launch | None = None
        self.state = np.zeros(_QUEUES + _LINE * MAX_THREADS, np.int64)
        self.state[_YIELD] = _yield_address()
        compile_launcher()

    def poll(self, thread: int) -> None:
        poll_for_tasks(self.state, thread)
        while self.launch and thread < self.state[_N_THREADS]:  # the caller counts on those it found at work
            poll_for_tasks(self.state, thread)

    def stop(self) -> None:
        self.state[_N_THREADS] = 0


@functools.cache
def compile_launcher() -> None:
    """Compile the polling kernels early. At the first large step, that would add to a fit's peak memory."""
    idle = _NO_HELPERS.copy()
    poll_for_tasks(idle, 1)
    run_step(idle, 0, 0, 0, 0, 0, False)


@functools.cache
def _yield_address() -> int:
    if sys.platform == "win32":
        system = ctypes.windll.kernel32.SwitchToThread
    else:
        system = ctypes.CDLL(None).sched_yield
    return ctypes.cast(system, ctypes.c_void_p).value or 0


@intrinsic
def _yield_core(typing_context: Any, address: Any) -> Any:
    """Call the system's function by its address, as a cached kernel can hold none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), [])

    return types.void(types.int64), generate


@kernel
def _run_task(launch: int, start: int, stop: int) -> bool:
    return run_task(launch, start, stop, 0)


@helper
def _take_tasks(state: np.ndarray, thread: int, only_one: bool) -> bool:
    """Work until no task is left to take, and say whether it came to that.

    A queue counts down its tasks. The step's words are read only after taking one, when they cannot change.
    """
    n_queues = atomic_load(state, _N_QUEUES)
    for turn in range(n_queues):
        queue = (thread + turn) % n_queues
        while atomic_load(state, _QUEUES + _LINE * queue) > 0 and thread < atomic_load(state, _N_THREADS):
            left = atomic_add(state, _QUEUES + _LINE * queue, -1)
            if left <= 0:
                break
            first, n_units = state[_FIRST], state[_N_UNITS]
            n_tasks, stride = state[_N_TASKS], state[_N_QUEUES]
            task = queue + stride * (_queue_length(n_tasks, stride, queue) - left)
            start, stop = first + task * n_units // n_tasks, first + (task + 1) * n_units // n_tasks
            if not run_task(state[_LAUNCH], start, stop, thread):
                state[_FAILED] = 1
            atomic_add(state, _UNFINISHED, -1)
            if only_one:
                return False
    return True


@helper
def _queue_length(n_tasks: int, n_queues: int, queue: int) -> int:
    return (n_tasks - queue + n_queues - 1) // n_queues


@helper
def _work_on_step(
    state: np.ndarray, launch: int, first: int, n_units: int, n_tasks: int, n_queues: int, pauses: bool
) -> bool:
    """Post a step, or with no `launch` go on with the last. Say whether it is done."""
    if launch:
        state[_LAUNCH], state[_FIRST], state[_N_UNITS], state[_N_TASKS] = launch, first, n_units, n_tasks
        state[_N_QUEUES], state[_UNFINISHED], state[_FAILED] = n_queues, n_tasks, 0
        for queue in range(n_queues):
            atomic_swap(state, _QUEUES + _LINE * queue, _queue_length(n_tasks, n_queues, queue))
        atomic_add(state, _STEP, 1)
    if _take_tasks(state, np.int64(0), pauses):
        for poll in range(_CALLER_POLLS + _YIELDS):
            if atomic_load(state, _UNFINISHED) == 0:
                return True
            if poll >= _CALLER_POLLS:
                _yield_core(state[_YIELD])
    return False


@kernel
def run_step(
    state: np.ndarray, launch: int, first: int, n_units: int, n_tasks: int, n_queues: int, pauses: bool
) -> bool:
    return _work_on_step(state, launch, first, n_units, n_tasks, n_queues, pauses)


@kernel
def go_through_steps(state: np.ndarray, steps: np.ndarray, position: int, stop: int, n_threads: int) -> int:
    """Return the position of a step that is left to the caller, if there is one."""
    spent = 0
    while position != stop:
        position %= len(steps)
        launch, first, n_units = steps[position].launch, steps[position].first, steps[position].n_units
        if position == 0 and n_units == 0:
            break
        n_tasks = _count_tasks(n_units, steps[position].cost, steps[position].is_uneven, n_threads)
        n_queues, spent = min(n_tasks, n_threads), spent + _STEP_COST + steps[position].cost
        are_awake = state[_N_THREADS] == n_threads and atomic_load(state, _N_POLLING) >= n_queues - 1
        if spent > MAX_TASK or (n_queues > 1 and not are_awake):
            return position
        if n_queues > 1:
            while not _work_on_step(state, launch, first, n_units, n_tasks, n_queues, np.bool_(False)):
                launch = 0
            if state[_FAILED]:
                return _OUT_OF_MEMORY
        elif n_units and not run_task(launch, first, first + n_units, 0):
            return _OUT_OF_MEMORY
        position += 1
    return _FINISHED


@kernel
def poll_for_tasks(state: np.ndarray, thread: int) -> None:
    seen, yields_left = -1, _YIELDS
    atomic_add(state, _N_POLLING, 1)
    while yields_left and thread < atomic_load(state, _N_THREADS):
        step = atomic_load(state, _STEP)
        if step != seen:
            _take_tasks(state, thread, np.bool_(False))
            seen, yields_left = step, _YIELDS
        else:
            _yield_core(state[_YIELD])
            yields_left -= 1
    atomic_add(state, _N_POLLING, -1)
