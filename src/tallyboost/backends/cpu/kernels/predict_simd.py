"""Prediction for many rows, which go through a tree at once with a byte of a vector register each.

A walk costs each row a chain of loads for each level. This instead tries every split on all the rows,
32 to an instruction with AVX2, which is cheaper until a level has about `_MAX_LEVEL_STEPS` splits. Below
that level, and beyond 256 leaves, rows walk on from where that left them.

Each row holds a *label*, at first 0. A *step* gives a new label to the rows that have a certain one, and
whose bin lies in a certain run. So a left child inherits its parent's label, and a split takes one step for
each run of its right bins. Runs wrap around from the last bin to the missing one, so a threshold is one run.
A step's bytes are the run's first bin and length, the label, the new label, and four for the feature.

The vectors are LLVM's portable ones, which it fits to the registers of any CPU. Each row's float32 totals
take the trees in order, as in training, which never compiles these kernels.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.kernels.predict import NODE_WORDS, walk
from tallyboost.backends.cpu.runtime.intrinsics import (
    address,
    flattened,
    prefetch,
    prefetch_all,
    trailing_zeros,
)
from tallyboost.backends.cpu.runtime.jit import helper, inline, intrinsic, kernel
from tallyboost.backends.cpu.runtime.launcher import python_tasks
from tallyboost.backends.protocol import Forest
from tallyboost.model.ensemble import MASK_WORDS, NO_OUTPUT, Model
from tallyboost.model.schema import BINS, row_width
from tallyboost.utils.arrays import aligned_zeros
from tallyboost.utils.caching import cached_for_each, cached_property
from tallyboost.utils.threads import ThreadPool

_TILE = 256
"""The rows that go through a tree together. Their labels fill half of AVX2's registers."""
_BLOCK_COLUMNS, _BLOCK_ROWS = 16, 32
"""The shape of the block that is transposed at a time."""
_STEPS_PER_NODE = 2
EDGES = BINS + 2
"""The length of the `edges` that `find_runs` needs."""

_LABELS = 256
_LANES = 32
_MAX_LEVEL_STEPS = 128
_BYTE = ir.IntType(8)

_MIN_SIMD_ROWS = 48
_MIN_SIMD_TREES = 4
_FEATURES_PER_TREE = 32  # that can be transposed in the time that SIMD saves
_MIN_VECTOR = 8  # outputs
_MAX_PREFETCHED = 1024  # values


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
def _plan_steps(
    tree_starts: np.ndarray,
    nodes: np.ndarray,
    n_bins: np.ndarray,
    steps: np.ndarray,
    exits: np.ndarray,
    extents: np.ndarray,
) -> None:
    """Plan as many whole levels of each tree as pay. `n_bins` has an entry for each feature.

    int64 `steps` has `_STEPS_PER_NODE` entries for each node and uint32 `exits` has one; a tree uses the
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
                room = min(n_steps + _MAX_LEVEL_STEPS, _STEPS_PER_NODE * size) - count
                fits = 0 < n_runs <= room and new_label < min(size, _LABELS)
                if not fits:
                    break
                for run in range(n_runs):
                    first, length = edges[2 * run], edges[2 * run + 1] - edges[2 * run]
                    test = (length ^ 128) << 8 | (first ^ 128) & 255  # vectors compare signed bytes
                    steps[_STEPS_PER_NODE * start + count] = (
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
def _apply_steps(typing_context: Any, steps: Any, count: Any, columns: Any, labels: Any) -> Any:
    """Write the uint8 `labels` that the first `steps` leave. `columns` has `_TILE` bins for each feature."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        listed = context.make_array(steps)(context, builder, arguments[0])
        number, vector = arguments[1].type, ir.VectorType(_BYTE, _LANES)
        # Not one long vector, whose operations LLVM would order so that they spill.
        held = {row: cgutils.alloca_once_value(builder, vector(None)) for row in range(0, _TILE, _LANES)}
        with cgutils.for_range(builder, arguments[1]) as loop:
            step = builder.gep(listed.data, [loop.index])

            def spread(byte: int) -> Any:
                value = builder.load(_vector_at(builder, step, number(byte), 1), align=1)
                return _shuffled(builder, value, value, [0] * _LANES)

            shift, bound, label, new_label = map(spread, range(4))
            offset = builder.mul(builder.lshr(builder.load(step), number(32)), number(_TILE))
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
    """Transpose a block. Each half of a register holds a row of a square of 16, so four shuffles do it."""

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
            builder.store(vector, _vector_at(builder, out, number(column * _TILE), 32), align=1)

    return types.void(bins, types.int64, types.int64, columns, types.int64), generate


@inline
def _transpose(bins: np.ndarray, width: int, n_rows: int, columns: np.ndarray) -> None:
    """Copy the first rows of flat `bins` to `columns`, which has room for whole blocks of them."""
    for first in range(0, n_rows, _BLOCK_ROWS):
        if (first + _BLOCK_ROWS) * width + _BLOCK_COLUMNS <= len(bins):  # a block may run into the next row
            for column in range(0, width, _BLOCK_COLUMNS):
                for line in range(0, _BLOCK_ROWS * _BLOCK_COLUMNS, 64):
                    prefetch(bins, np.uint64((first + 2 * _BLOCK_ROWS) * width + column * _BLOCK_ROWS + line))
                _transpose_block(bins, first * width + column, width, columns, column * _TILE + first)
        else:
            for row in range(first, min(first + _BLOCK_ROWS, n_rows)):
                for column in range(width):
                    columns[np.uint64(column * _TILE + row)] = bins[np.uint64(row * width + column)]


@dataclass(frozen=True)
class SimdForest(Forest):
    """All of a model's trees. Threads may share it: at worst, two of them work out the same plan."""

    n_bins: np.ndarray
    """The number of each feature's bins."""

    @property
    def row_cost(self) -> int:
        """The cost of predicting a row, in rough nanoseconds."""
        return len(self.weights) * (4 + self.outputs.shape[1] // 4)

    def prefers_simd(self, n_rows: int) -> bool:
        return n_rows >= _MIN_SIMD_ROWS and len(self.weights) >= max(
            len(self.n_bins) / _FEATURES_PER_TREE, _MIN_SIMD_TREES
        )

    def scratch_bytes(self, n_rows: int, n_threads: int) -> int:
        return self.prefers_simd(n_rows) * min(n_threads, -(-n_rows // _TILE)) * self._tile_bytes

    def add_in_threads(self, threads: ThreadPool, bins: np.ndarray, scores: np.ndarray) -> None:
        def add(tiles: slice, _: int) -> None:
            rows = slice(tiles.start * _TILE, tiles.stop * _TILE)
            totals = np.ascontiguousarray(scores[:, rows].T)
            self.add_to(bins[rows], totals)
            scores[:, rows] = totals.T

        if len(bins) > _TILE:
            self._plan  # noqa: B018  (or each thread would make its own)
        threads.run(add, python_tasks(threads, -(-len(bins) // _TILE), _TILE * self.row_cost))

    def add_to(self, bins: np.ndarray, totals: np.ndarray) -> None:
        """Add the trees to `totals`, `(rows, outputs)`, on this thread. `bins` is read-only."""
        columns = aligned_zeros((self._tile_bytes,), np.uint8)
        trees = (self.starts, self.weights, self.nodes.view(np.uint32), self.values, self.outputs)
        _add_trees(*trees, *self._plan, bins, columns, totals)

    @property
    def _tile_bytes(self) -> int:
        return (row_width(len(self.n_bins)) + _BLOCK_COLUMNS) * _TILE

    @cached_property
    def _plan(self) -> tuple[np.ndarray, ...]:
        n_nodes = len(self.nodes)
        steps, exits = np.empty(_STEPS_PER_NODE * n_nodes, np.int64), np.empty(n_nodes, np.uint32)
        extents = np.empty((len(self.weights), 2), np.int64)
        _plan_steps(self.starts, self.nodes.view(np.uint32), self.n_bins, steps, exits, extents)
        return steps, exits, extents


@cached_for_each
def simd_forest(model: Model) -> SimdForest:
    n_bins = np.full(model.schema.n_features, BINS)
    n_bins[: len(model.schema.columns)] = [len(column.cuts) + 2 for column in model.schema.columns]
    return SimdForest(
        model.tree_starts, model.tree_weights, model.nodes, model.values, model.tree_outputs, n_bins
    )


@inline
def add_vector(leaf: np.ndarray, weight: np.float32, totals: np.ndarray) -> None:
    for k in range(len(leaf)):
        totals[k] += weight * leaf[k]


@inline
def is_vector(outputs: np.ndarray, totals: np.ndarray) -> bool:
    """Tell whether a tree has all outputs, and they are many."""
    return _MIN_VECTOR <= len(outputs) == totals.shape[1] and outputs[-1] != NO_OUTPUT


@helper
def _add_one_tree(
    leaves: np.ndarray, weight: np.float32, outputs: np.ndarray, positions: np.ndarray, totals: np.ndarray
) -> None:
    if is_vector(outputs, totals):
        for i in range(len(positions)):
            add_vector(leaves[positions[i]], weight, totals[i])
        return
    for k in range(len(outputs)):
        if outputs[k] == NO_OUTPUT:
            break
        output = np.uint64(outputs[k])
        for i in range(len(positions)):
            totals[i, output] += weight * leaves[positions[i], k]


@kernel
def _add_trees(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    tree_outputs: np.ndarray,
    steps: np.ndarray,
    exits: np.ndarray,
    extents: np.ndarray,
    bins: np.ndarray,
    columns: np.ndarray,
    totals: np.ndarray,
) -> None:
    scratch, labels, width = np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint8), bins.shape[1]
    for first in range(0, len(bins), _TILE):
        positions, tile, own_totals = scratch[: len(bins) - first], flattened(bins[first:]), totals[first:]
        _transpose(tile, width, len(positions), columns)
        for t in range(len(tree_weights)):
            start, size = tree_starts[t], tree_starts[t + 1] - tree_starts[t]
            own_exits, leaves = exits[start:], values[start:]
            prefetch_all(own_exits, min(size // 2, _MAX_PREFETCHED))
            prefetch_all(leaves, min(size * leaves.shape[1], _MAX_PREFETCHED))
            _apply_steps(steps[_STEPS_PER_NODE * start :], extents[t, 0], columns, labels)
            for i in range(len(positions)):
                positions[i] = own_exits[labels[i]]
            if not extents[t, 1]:
                walk(nodes[start * NODE_WORDS :], tile, np.uint64(width), positions)
            _add_one_tree(leaves, tree_weights[t], tree_outputs[t], positions, own_totals)
