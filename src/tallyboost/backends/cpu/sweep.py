"""Taking many rows through a tree at once, with a byte of a vector register for each.

A walk costs each row a chain of loads for each level. A sweep instead tries every split on all the rows,
32 to an instruction with AVX2, which is cheaper until a level has about `_MOST_LEVEL_STEPS` splits. Below
that level, and beyond 256 leaves, rows walk on from where the sweep left them.

Each row holds a *label*, at first 0. A *step* gives a new label to the rows that have a certain one, and
whose bin lies in a certain run. So a left child inherits its parent's label, and a split takes one step for
each run of its right bins. Runs wrap around from the last bin to the missing one, so a threshold is one run.
A step's bytes are the run's first bin and length, the label, the new label, and four for the feature.

The vectors are LLVM's portable ones, which it fits to the registers of any CPU.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.jit import address, helper, inline, intrinsic, kernel, prefetch, trailing_zeros
from tallyboost.backends.cpu.predict import NODE_WORDS
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS

TILE = 256
"""The rows of a sweep. Their labels fill half of AVX2's registers."""
BLOCK_COLUMNS, _BLOCK_ROWS = 16, 32
"""What is transposed at a time."""
STEPS_PER_NODE = 2
EDGES = BINS + 2
"""The room that `find_runs` needs."""

_LABELS = 256
_LANES = 32
_MOST_LEVEL_STEPS = 128
_BYTE = ir.IntType(8)


@helper
def find_runs(node: np.ndarray, n_bins: int, edges: np.ndarray) -> int:
    """List where each run of right bins starts and stops, counting on past the last bin. Count the runs."""
    count = 0
    before = missing_right = np.int64(node[2]) & 1
    for word in range(MASK_WORDS):
        bits = np.int64(node[2 + word])
        changes = (bits ^ (bits << 1 | before)) & 0xFFFFFFFF
        while changes:
            edges[count] = 32 * word + trailing_zeros(changes)
            count += edges[count] < n_bins
            changes &= changes - 1
        before = bits >> 31
    edges[count] = BINS
    n_runs = (count + 1) >> 1
    if missing_right:  # the first edge stops the last run
        edges[2 * n_runs] = edges[0] + BINS
        for i in range(2 * n_runs):
            edges[i] = edges[i + 1]
    return n_runs


@kernel
def plan(
    tree_starts: np.ndarray,
    nodes: np.ndarray,
    n_bins: np.ndarray,
    steps: np.ndarray,
    exits: np.ndarray,
    extents: np.ndarray,
) -> None:
    """Plan as many whole levels of each tree as pay. `n_bins` has an entry for each feature.

    int64 `steps` has `STEPS_PER_NODE` entries for each node and uint32 `exits` has one; a tree uses the
    first of its own. An exit is the node that a label stands for at the end. `extents`, `(trees, 2)`, gets
    the number of steps, and 1 if all exits are leaves.
    """
    edges = np.empty(EDGES, np.int64)
    for t in range(len(extents)):
        start, size = tree_starts[t], tree_starts[t + 1] - tree_starts[t]
        exits[start], n_labels, n_steps = 0, 1, 0
        while True:  # a level
            new_label, count, fits = n_labels, n_steps, True
            for label in range(n_labels):
                node = nodes[(start + exits[start + label]) * NODE_WORDS :]
                if node[1] == exits[start + label]:
                    continue
                n_runs = find_runs(node, n_bins[node[0]], edges)
                room = min(n_steps + _MOST_LEVEL_STEPS, STEPS_PER_NODE * size) - count
                fits = 0 < n_runs <= room and new_label < min(size, _LABELS)
                if not fits:
                    break
                for run in range(n_runs):
                    first, length = edges[2 * run], edges[2 * run + 1] - edges[2 * run]
                    test = (length ^ 128) << 8 | (first ^ 128) & 255  # vectors compare signed bytes
                    steps[STEPS_PER_NODE * start + count] = (
                        np.int64(node[0]) << 32 | new_label << 24 | label << 16 | test
                    )
                    count += 1
                new_label += 1
            if not fits or count == n_steps:
                break
            for label in range(n_labels):
                child = nodes[(start + exits[start + label]) * NODE_WORDS + 1]
                if child != exits[start + label]:
                    exits[start + label], exits[start + n_labels] = child, child + 1
                    n_labels += 1
            n_steps = count
        extents[t, 0], extents[t, 1] = n_steps, fits


def _shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(order))(list(order)))


def _vector_at(builder: Any, start: Any, offset: Any, size: int) -> Any:
    byte = builder.gep(builder.bitcast(start, cgutils.voidptr_t), [offset])
    return builder.bitcast(byte, ir.VectorType(_BYTE, size).as_pointer())


@intrinsic
def sweep(typing_context: Any, steps: Any, count: Any, columns: Any, labels: Any) -> Any:
    """Write the uint8 `labels` that the first `steps` leave. `columns` has `TILE` bins for each feature."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        listed = context.make_array(steps)(context, builder, arguments[0])
        number, vector = arguments[1].type, ir.VectorType(_BYTE, _LANES)
        # Not one long vector, whose operations LLVM would order so that they spill.
        held = {row: cgutils.alloca_once_value(builder, vector(None)) for row in range(0, TILE, _LANES)}
        with cgutils.for_range(builder, arguments[1]) as loop:
            step = builder.gep(listed.data, [loop.index])

            def spread(byte: int) -> Any:
                value = builder.load(_vector_at(builder, step, number(byte), 1), align=1)
                return _shuffled(builder, value, value, [0] * _LANES)

            shift, bound, label, new_label = map(spread, range(4))
            offset = builder.mul(builder.lshr(builder.load(step), number(32)), number(TILE))
            column = address(context, builder, columns, arguments[2], offset)
            for row, own in held.items():
                bins = builder.load(_vector_at(builder, column, number(row), _LANES), align=1)
                in_run = builder.icmp_signed("<", builder.sub(bins, shift), bound)
                moves = builder.and_(in_run, builder.icmp_signed("==", builder.load(own), label))
                builder.store(builder.select(moves, new_label, builder.load(own)), own)
        out = address(context, builder, labels, arguments[3], number(0))
        for row, own in held.items():
            builder.store(builder.load(own), _vector_at(builder, out, number(row), _LANES), align=1)

    return types.void(steps, types.int64, columns, labels), generate


@intrinsic
def _transpose_block(
    typing_context: Any, bins: Any, source: Any, width: Any, columns: Any, target: Any
) -> Any:
    """Each half of a register holds a row of a square of 16, which four perfect shuffles transpose."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stride = address(context, builder, bins, *arguments[:2]), arguments[2]
        out, number = address(context, builder, columns, *arguments[3:]), stride.type
        rows = [
            builder.load(_vector_at(builder, start, builder.mul(stride, number(row)), 16), align=1)
            for row in range(32)
        ]
        vectors = [_shuffled(builder, rows[row], rows[row + 16], range(32)) for row in range(16)]
        low = [half + i + side for half in (0, 16) for i in range(8) for side in (0, 32)]
        orders = (low, [lane + 8 for lane in low])
        for _ in range(4):
            vectors = [
                _shuffled(builder, vectors[row], vectors[row + 8], order)
                for row in range(8)
                for order in orders
            ]
        for column, vector in enumerate(vectors):
            builder.store(vector, _vector_at(builder, out, number(column * TILE), 32), align=1)

    return types.void(bins, types.int64, types.int64, columns, types.int64), generate


@inline
def transpose(bins: np.ndarray, width: int, n_rows: int, columns: np.ndarray) -> None:
    """Copy the first rows of flat `bins` to `columns`, which has room for whole blocks of them."""
    for first in range(0, n_rows, _BLOCK_ROWS):
        if (first + _BLOCK_ROWS) * width + BLOCK_COLUMNS <= len(bins):  # a block may run into the next row
            for column in range(0, width, BLOCK_COLUMNS):
                for line in range(0, _BLOCK_ROWS * BLOCK_COLUMNS, 64):
                    prefetch(bins, np.uint64((first + 2 * _BLOCK_ROWS) * width + column * _BLOCK_ROWS + line))
                _transpose_block(bins, first * width + column, width, columns, column * TILE + first)
        else:
            for row in range(first, min(first + _BLOCK_ROWS, n_rows)):
                for column in range(width):
                    columns[np.uint64(column * TILE + row)] = bins[np.uint64(row * width + column)]
