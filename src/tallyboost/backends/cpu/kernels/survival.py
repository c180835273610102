"""The steps of the survival losses. `workspace.RiskSets` has Cox's arrays; `survival.cu` is the twin.

The risks of one time are summed as integers, in units of their largest, so their order does not matter and no
range of scores loses precision. Sums over times are floats, in a fixed order: through each chunk of
`TIME_CHUNK` times, and then through the chunks.
"""

import functools
from typing import Any

import numpy as np

from tallyboost.backends.cpu.runtime.formulas import (
    call_loop,
    compile_loop,
    exp,
    inlined,
    larger,
    nearest_integer,
    smaller,
)
from tallyboost.backends.cpu.runtime.intrinsics import float64_bits, float64_from_bits
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import LEAST_LOG_RISK, TIME_CHUNK
from tallyboost.exact.formulas import Formula

_TILE = 512
_EXPONENT = 0x7FF << 52
_INVERTING = 0x7FE << 52


@inline
def _risk(score: float, top: float) -> float:
    return exp(smaller(larger(score - top, LEAST_LOG_RISK), 0.0))


@helper
def _first_of_set(sets: np.ndarray, position: int) -> int:
    """Move a task's edge forward to that of a set, so that no two tasks write to one."""
    while 0 < position < len(sets) and sets[position] == sets[position - 1]:
        position += 1
    return position


@Parallel
def find_risks(
    task: Task,
    scores: np.ndarray,
    top: float,
    weights: np.ndarray,
    order: np.ndarray,
    sets: np.ndarray,
    risks: np.ndarray,
    largest: np.ndarray,
) -> None:
    stop = _first_of_set(sets, task.stop)
    for first in range(_first_of_set(sets, task.start), stop, _TILE):
        rows, own, own_sets = order[first:], risks[first : min(first + _TILE, stop)], sets[first:]
        for i in range(len(own)):
            own[i] = scores[np.uint32(rows[i])]
        for i in range(len(own)):
            own[i] = _risk(own[i], top)
        for i in range(len(own) if len(weights) else 0):
            own[i] *= weights[np.uint32(rows[i])]
        for i in range(len(own)):
            largest[np.uint32(own_sets[i])] = max(largest[np.uint32(own_sets[i])], float64_bits(own[i]))


@Parallel
def sum_risks(
    task: Task, sets: np.ndarray, risks: np.ndarray, largest: np.ndarray, scale: float, sums: np.ndarray
) -> None:
    for i in range(np.uint64(_first_of_set(sets, task.start)), np.uint64(_first_of_set(sets, task.stop))):
        own = np.uint32(sets[i])
        sums[own] += nearest_integer(
            risks[i] * float64_from_bits(_INVERTING - (largest[own] & _EXPONENT)) * scale
        )


@Parallel
def scan_risks(
    task: Task, largest: np.ndarray, sums: np.ndarray, scale: float, at_risk: np.ndarray, offsets: np.ndarray
) -> None:
    """A unit is a chunk, whose `largest` and `sums` are cleared for the next round."""
    for chunk in range(task.start, task.stop):
        total, step = 0.0, 1.0 / scale
        for k in range(np.uint64(chunk * TIME_CHUNK), np.uint64(min((chunk + 1) * TIME_CHUNK, len(sums)))):
            total += sums[k] * step * float64_from_bits(largest[k] & _EXPONENT)
            at_risk[k], largest[k], sums[k] = total, 0, 0
        offsets[0, chunk] = total


@kernel
def scan_chunks(offsets: np.ndarray, is_backward: bool) -> None:
    """Replace each chunk's total with that of the chunks before it, or in the second row after it."""
    own, total = offsets[np.int64(is_backward)], 0.0
    for step in range(len(own)):
        chunk = len(own) - 1 - step if is_backward else step
        own[chunk], total = total, total + own[chunk]


@Parallel
def scan_hazards(
    task: Task, events: np.ndarray, at_risk: np.ndarray, hazards: np.ndarray, offsets: np.ndarray
) -> None:
    for chunk in range(task.start, task.stop):
        total, before = 0.0, offsets[0, chunk]
        for k in range(min((chunk + 1) * TIME_CHUNK, len(events)) - 1, chunk * TIME_CHUNK - 1, -1):
            at_risk[k] += before
            total += events[k] / at_risk[k]
            hazards[k] = total
        offsets[1, chunk] = total


@Parallel
def cox_gradients(
    task: Task,
    scores: np.ndarray,
    top: float,
    row_sets: np.ndarray,
    has_event: np.ndarray,
    hazards: np.ndarray,
    offsets: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> None:
    scratch, later = np.empty(_TILE), offsets[1]
    for first in range(task.start, task.stop, _TILE):
        own, own_sets = scratch[: min(_TILE, task.stop - first)], row_sets[first:]
        own_scores, events, g, h = scores[first:], has_event[first:], gradient[first:], hessian[first:]
        for i in range(len(own)):
            own[i] = hazards[np.uint32(own_sets[i])] + later[np.uint32(own_sets[i]) // np.uint32(TIME_CHUNK)]
        for i in range(len(own)):
            expected = _risk(own_scores[i], top) * own[i]
            g[i], h[i] = expected - events[i], expected


@functools.cache
def loop_over(formula: Formula) -> int:
    evaluate = inlined(formula)

    def loop(scores: Any, lower: Any, upper: Any, arguments: Any, first: Any, second: Any) -> None:
        offset, scale = arguments[0], arguments[1]
        for i in range(len(scores)):
            first[i], second[i] = evaluate(offset + scores[i], lower[i], upper[i], scale)

    narrow = np.empty(0, np.float32)
    return compile_loop(loop, formula, True, narrow, *[np.empty(0)] * 3, narrow, narrow)


@Parallel
def map_bounds(
    task: Task,
    loop: int,
    scores: np.ndarray,
    bounds: np.ndarray,
    arguments: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> None:
    start, own = task.start, scores[task.start : task.stop]
    call_loop(loop, (own, bounds[0, start:], bounds[1, start:], arguments, first[start:], second[start:]))
