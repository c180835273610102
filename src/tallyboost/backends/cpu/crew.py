"""Sharing a launch's tasks among a pool's threads, outside Python.

A tree takes dozens of parallel steps, often of only some microseconds. Waking a thread and passing it the GIL
costs fifty. So between steps the helpers watch a *board* from compiled code, and go back to sleep only after
a quiet spell. They give way to any other thread that wants their core, and the leader never waits for one
that has no task, so a crowded machine loses little.

Tasks are dealt round-robin to *lanes*. A thread empties its own first, so it tends to meet the same rows in
each step, and then helps with the others.
"""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tallyboost.backends.cpu.atomics import atomic_add, atomic_load, atomic_swap
from tallyboost.backends.cpu.jit import helper, intrinsic, kernel
from tallyboost.backends.cpu.launch import Launch, call
from tallyboost.backends.threads import MOST_THREADS, ThreadPool

# Costs are rough nanoseconds.
_LEAST_TASK = 5_000
_EASY_TASK = 200_000  # from here on, one more costs nothing that shows
MOST_TASK = 100_000_000  # Ctrl-C waits for the tasks in progress
_MOST_TASKS_EACH = 8

_LEADER_POLLS = 1 << 16  # before it gives way: on a crowded machine, that loses it a whole time slice
_YIELDS = 1 << 12  # a millisecond or two, which spans the Python between two trees

# The board's words. Those that change during a step have a cache line each.
_LINE = 8
_STEP, _N_THREADS, _LAUNCH, _FIRST, _N_UNITS, _N_TASKS, _N_LANES, _YIELD = range(_LINE)
_UNFINISHED, _FAILED, _LANES = 2 * _LINE, 3 * _LINE, 4 * _LINE


class Crew:
    """The thread that calls `run` is the leader, number 0. Only a crew without helpers may have several."""

    def __init__(self, threads: ThreadPool) -> None:
        self.threads = threads
        self._shift: _Shift | None = None

    def run(self, launch: Launch, units: range, unit_cost: float, uneven: bool = False) -> None:
        """Do all `units`. If they are `uneven`, the largest should come first."""
        threads, n_units = self.threads, len(units)
        cost, n_threads = int(n_units * unit_cost), threads.available
        n_tasks = max(_n_shares(cost, n_threads), cost // MOST_TASK + 1)
        n_tasks = n_units if uneven and n_tasks > 1 else min(n_tasks, n_units)
        if n_tasks > 1 and n_threads > 1:
            succeeded = self._share(launch, units, n_tasks, n_threads, cost > MOST_TASK)
        else:
            succeeded = True
            for task in range(n_tasks):
                threads.quota.check()
                own = units[task * n_units // n_tasks : (task + 1) * n_units // n_tasks]
                succeeded &= _do_alone(launch.address, own.start, own.stop)
        if not succeeded:  # kernels raise nothing else
            raise MemoryError("Unable to allocate a CPU kernel's scratch.")

    def _share(self, launch: Launch, units: range, n_tasks: int, n_threads: int, pauses: bool) -> bool:
        self.threads.quota.check()
        shift = self._shift = self._shift or _Shift()
        board, n_lanes = shift.board, min(n_tasks, n_threads)
        try:
            shift.launch, board[_N_THREADS] = launch, n_threads
            self.threads.lend(shift, n_lanes - 1)
            is_done = _lead(board, launch.address, units.start, len(units), n_tasks, n_lanes, pauses)
            while not is_done:
                self.threads.quota.check()
                is_done = _lead(board, 0, 0, 0, 0, 0, pauses)
        except BaseException:
            self._shift = None
            self.threads.close(patience=0.3)
            raise
        shift.launch = None
        return not board[_FAILED]


def _n_shares(cost: int, n_threads: int) -> int:
    """Several for each thread, so that a slow core can take fewer."""
    if n_threads == 1 or cost < _LEAST_TASK * n_threads:
        return min(cost // _LEAST_TASK, n_threads)
    each = cost // n_threads
    return n_threads * (1 if each < 2 * _LEAST_TASK else min(2 + each // _EASY_TASK, _MOST_TASKS_EACH))


class _Shift:
    """Helpers hold this, so a launch's arrays outlive its tasks even if the leader is interrupted."""

    def __init__(self) -> None:
        self.launch: Launch | None = None
        self.board = np.zeros(_LANES + _LINE * MOST_THREADS, np.int64)
        self.board[_YIELD] = _yield_address()
        compile_crew()

    def work(self, thread: int) -> None:
        _help(self.board, thread)
        while self.launch and thread < self.board[_N_THREADS]:  # the leader counts on those it found at work
            _help(self.board, thread)

    def recall(self) -> None:
        self.board[_N_THREADS] = 0


@functools.cache
def compile_crew() -> None:
    """For fits to call early, as compiling at the first large step would add to their peak memory."""
    idle = np.zeros(_LANES, np.int64)
    _help(idle, 1)
    _lead(idle, 0, 0, 0, 0, 0, False)


@functools.cache
def _yield_address() -> int:
    if sys.platform == "win32":
        system = ctypes.windll.kernel32.SwitchToThread
    else:
        system = ctypes.CDLL(None).sched_yield
    return ctypes.cast(system, ctypes.c_void_p).value or 0


@intrinsic
def _give_way(typing_context: Any, address: Any) -> Any:
    """Call the system's function by its address, as a cached kernel can hold none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), [])

    return types.void(types.int64), generate


@kernel
def _do_alone(launch: int, start: int, stop: int) -> bool:
    return call(launch, start, stop, 0)


@helper
def _take_tasks(board: np.ndarray, thread: int, only_one: bool) -> bool:
    """Work until no task is left to take, and say whether it came to that.

    A lane counts down its tasks. The step's words are read only after taking one, when they cannot change.
    """
    n_lanes = atomic_load(board, _N_LANES)
    for turn in range(n_lanes):
        lane = (thread + turn) % n_lanes
        while atomic_load(board, _LANES + _LINE * lane) > 0 and thread < atomic_load(board, _N_THREADS):
            left = atomic_add(board, _LANES + _LINE * lane, -1)
            if left <= 0:
                break
            first, n_units, n_tasks, stride = board[_FIRST], board[_N_UNITS], board[_N_TASKS], board[_N_LANES]
            task = lane + stride * (_dealt(n_tasks, stride, lane) - left)
            start, stop = first + task * n_units // n_tasks, first + (task + 1) * n_units // n_tasks
            if not call(board[_LAUNCH], start, stop, thread):
                board[_FAILED] = 1
            atomic_add(board, _UNFINISHED, -1)
            if only_one:
                return False
    return True


@helper
def _dealt(n_tasks: int, n_lanes: int, lane: int) -> int:
    return (n_tasks - lane + n_lanes - 1) // n_lanes


@kernel
def _lead(
    board: np.ndarray, launch: int, first: int, n_units: int, n_tasks: int, n_lanes: int, pauses: bool
) -> bool:
    """Post a step, or with no `launch` go on with the last. Say whether it is done."""
    if launch:
        board[_LAUNCH], board[_FIRST], board[_N_UNITS], board[_N_TASKS] = launch, first, n_units, n_tasks
        board[_N_LANES], board[_UNFINISHED], board[_FAILED] = n_lanes, n_tasks, 0
        for lane in range(n_lanes):
            atomic_swap(board, _LANES + _LINE * lane, _dealt(n_tasks, n_lanes, lane))
        atomic_add(board, _STEP, 1)
    if _take_tasks(board, np.int64(0), pauses):
        for poll in range(_LEADER_POLLS + _YIELDS):
            if atomic_load(board, _UNFINISHED) == 0:
                return True
            if poll >= _LEADER_POLLS:
                _give_way(board[_YIELD])
    return False


@kernel
def _help(board: np.ndarray, thread: int) -> None:
    seen, patience = -1, _YIELDS
    while patience and thread < atomic_load(board, _N_THREADS):
        step = atomic_load(board, _STEP)
        if step != seen:
            _take_tasks(board, thread, np.bool_(False))
            seen, patience = step, _YIELDS
        else:
            _give_way(board[_YIELD])
            patience -= 1
