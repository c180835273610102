"""Packing int64 sums into as few 32-bit words as they need, for the way to another worker.

A histogram is pairs of cells, and most pairs of a deep node fit one word. Even over the loopback interface,
sending a byte costs ten times what packing it does. Each run of `RUN` cells is a header word, then a plane of
one word for each pair, or two planes, or none if all are zero. A pair is its first cell shifted left over its
second. The header holds the number of planes and that shift. Other runs go as they are, in four planes.
"""

import math

import numpy as np

from tallyboost.backends.cpu.jit import helper, kernel

RUN = 64
SET, ADD, MAXIMUM = range(3)

_PLAIN = 4
_LOW_WORD = 0xFFFFFFFF


def most_words(n_cells: int) -> int:
    return 2 * n_cells + -(-n_cells // RUN)


@kernel
def pack(cells: np.ndarray, words: np.ndarray, at: int) -> int:
    """Write `cells` to the int32 `words` from position `at`, and return where they end."""
    for start in range(0, len(cells), RUN):
        at += _pack_run(cells[start : start + RUN], words[at:])
    return at


@helper
def _pack_run(run: np.ndarray, words: np.ndarray) -> int:
    n_pairs, body = len(run) // 2, words[1:]
    first = second = every = 0
    for pair in range(n_pairs):
        a, b = run[2 * pair], run[2 * pair + 1]
        first, second, every = first | (a ^ (a >> 63)), second | (b ^ (b >> 63)), every | a | b
    shift = _signed_bits(second)
    bits = _signed_bits(first) + shift
    if len(run) % 2 or bits > 64:
        words[0] = _PLAIN
        for cell in range(len(run)):
            body[cell], body[len(run) + cell] = run[cell], run[cell] >> 32
        return 1 + 2 * len(run)
    n_planes, mask = 0 if every == 0 else 1 if bits <= 32 else 2, (1 << shift) - 1
    words[0] = shift << 8 | n_planes
    for plane in range(n_planes):
        own = body[plane * n_pairs :]
        for pair in range(n_pairs):
            own[pair] = (run[2 * pair] << shift | run[2 * pair + 1] & mask) >> (32 * plane)
    return 1 + n_planes * n_pairs


@helper
def _signed_bits(magnitude: int) -> int:
    """Rounding to a float can only make it one too many."""
    return math.frexp(float(magnitude))[1] + 1


@kernel
def unpack(words: np.ndarray, at: int, cells: np.ndarray, action: int) -> int:
    """Set `cells` to what `pack` wrote from position `at`, or combine them with it. Return where it ends."""
    values = np.empty(RUN, np.int64)
    for start in range(0, len(cells), RUN):
        run = cells[start : start + RUN]
        at += _unpack_run(words[at:], run if action == SET else values[: len(run)])
        if action == ADD:
            for cell in range(len(run)):
                run[cell] += values[cell]
        elif action == MAXIMUM:
            for cell in range(len(run)):
                run[cell] = max(run[cell], values[cell])
    return at


@helper
def _unpack_run(words: np.ndarray, run: np.ndarray) -> int:
    n_planes, shift, n_pairs, body = words[0] & 255, np.int64(words[0] >> 8), len(run) // 2, words[1:]
    if n_planes == _PLAIN:
        for cell in range(len(run)):
            run[cell] = np.int64(body[len(run) + cell]) << 32 | body[cell] & _LOW_WORD
        return 1 + 2 * len(run)
    if n_planes == 0:
        run[:] = 0
    elif n_planes == 1:
        for pair in range(n_pairs):
            both = np.int64(body[pair])
            run[2 * pair], run[2 * pair + 1] = both >> shift, both << (64 - shift) >> (64 - shift)
    else:
        high = body[n_pairs:]
        for pair in range(n_pairs):
            both = np.int64(high[pair]) << 32 | body[pair] & _LOW_WORD
            run[2 * pair], run[2 * pair + 1] = both >> shift, both << (64 - shift) >> (64 - shift)
    return 1 + n_planes * n_pairs
