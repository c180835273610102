"""Prediction for few rows. Each goes down many trees, interleaved, so that their loads overlap.

A lone row waits mostly for memory, so it walks a table that is a fifth the size of the nodes. An entry is an
int64 with 24 bits each for the feature and the child, then the first bin and the length of the run that goes
right. A node that does not fit that form, such as most splits on categories, is `_UNPACKED` and read in full.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.predict import NODE_WORDS, clear, step
from tallyboost.backends.cpu.kernels.predict_simd import EDGES, SimdForest, add_vector, find_runs, is_vector
from tallyboost.backends.cpu.runtime.jit import helper, kernel, kernel_for_any_layout
from tallyboost.model.ensemble import NO_OUTPUT, Model
from tallyboost.model.schema import BINS, MISSING_BIN
from tallyboost.utils.arrays import read_only

_UNPACKED = -1
_FIELD = (1 << 24) - 1
_TREES = 64  # at once


class UsedCuts:
    """The cuts of the columns that a model splits on, so that the others cost a row no time and no memory."""

    def __init__(self, model: Model) -> None:
        used = np.array(model.used_features, np.uint64)
        all_cuts = model.schema.feature_cuts
        used = used[used < len(all_cuts)]
        each = [all_cuts[feature] for feature in used.tolist()]
        cuts = np.concatenate([[], *(part for own in each for part in (own, [np.inf]))])
        self.arrays = used, np.cumsum([0, *(len(own) + 1 for own in each)], dtype=np.uint64), cuts
        """The columns, where each one's cuts start, and the cuts, with infinity after each column's."""

    def bin(self, floats: np.ndarray, bins: np.ndarray) -> None:
        _bin_rows(read_only(floats), *self.arrays, bins)


class InterleavedForest:
    """A model's trees, packed for the interleaved walk. Threads may share it."""

    def __init__(self, forest: SimdForest, base_score: np.ndarray, cuts: UsedCuts) -> None:
        nodes, table = forest.nodes.view(np.uint32), np.zeros(len(forest.nodes), np.int64)
        depth = _pack(forest.starts, nodes, forest.n_bins, table)
        self._n_outputs, self._cuts = len(base_score), cuts.arrays
        trees = (forest.starts, forest.weights, nodes, forest.values, forest.outputs)
        self._model = (*trees, table, depth, base_score)

    def raw(self, floats: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Fill the used columns of `bins`, and return the float64 raw scores, `(rows, outputs)`."""
        raw = np.empty((len(floats), self._n_outputs))
        _bin_and_add(read_only(floats), *self._cuts, bins, raw, *self._model)
        return raw


@kernel
def _pack(tree_starts: np.ndarray, nodes: np.ndarray, n_bins: np.ndarray, table: np.ndarray) -> int:
    """Fill `table`, which starts as zeros, and return the depth of the deepest leaf."""
    edges, deepest = np.empty(EDGES, np.int64), 0
    for t in range(len(tree_starts) - 1):
        for number in range(tree_starts[t], tree_starts[t + 1]):
            node, depth = nodes[number * NODE_WORDS :], table[number]  # left there by its parent
            feature, child = np.int64(node[0]), np.int64(node[1])
            table[number], deepest = feature << 40 | child << 16, max(deepest, depth)
            left = tree_starts[t] + child
            if left != number:
                table[left], table[left + 1] = max(table[left], depth + 1), max(table[left + 1], depth + 1)
                if find_runs(node, n_bins[feature], edges) == 1:
                    table[number] |= (edges[0] & 255) << 8 | edges[1] - edges[0]
                else:
                    table[number] = _UNPACKED
            if max(feature, child) >= _FIELD:
                table[number] = _UNPACKED
    return deepest


@helper
def _walk(
    tree_starts: np.ndarray,
    nodes: np.ndarray,
    table: np.ndarray,
    depth: int,
    bins: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Find the leaf of one row's `bins` in each of the first trees, as uint64 `positions`."""
    clear(positions)
    for _ in range(depth):
        moved = np.uint64(0)
        for i in range(len(positions)):
            number = np.uint64(tree_starts[i]) + positions[i]
            entry = table[number]
            if entry == _UNPACKED:
                position = step(nodes, number, bins, np.uint64(0))
            else:
                past_first = np.uint8(bins[np.uint64(entry) >> np.uint64(40)] - (entry >> 8))
                position = np.uint64((entry >> 16 & _FIELD) + (past_first < np.uint8(entry)))
            moved |= position ^ positions[i]
            positions[i] = position
        if not moved:
            break


@helper
def _add_leaves(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    values: np.ndarray,
    tree_outputs: np.ndarray,
    positions: np.ndarray,
    totals: np.ndarray,
    row: int,
) -> None:
    own = totals[row]
    if len(own) == 1:  # so that the sum stays in a register
        total = own[0]
        for i in range(len(positions)):
            total += tree_weights[i] * values[np.uint64(tree_starts[i]) + positions[i], 0]
        own[0] = total
        return
    for i in range(len(positions)):
        leaf, outputs = values[np.uint64(tree_starts[i]) + positions[i]], tree_outputs[i]
        if is_vector(outputs, totals):
            add_vector(leaf, tree_weights[i], own)
            continue
        for k in range(len(outputs)):
            if outputs[k] == NO_OUTPUT:
                break
            own[np.uint64(outputs[k])] += tree_weights[i] * leaf[k]


@helper
def _bin(
    floats: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    cuts: np.ndarray,
    bins: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
) -> None:
    """Count the cuts below each value. A row's columns, too, take each step side by side."""
    one = np.uint64(1)
    for row in range(len(bins)):
        for i in range(len(columns)):
            places[i], values[i] = starts[i], floats[row, columns[i]]
        stride = np.uint64(BINS // 2)
        while stride:
            for i in range(len(columns)):
                probe = min(places[i] + stride, starts[i + 1]) - one
                places[i] += stride * np.uint64(cuts[probe] < values[i])
            stride >>= one
        for i in range(len(columns)):
            rank = np.int64(places[i] - starts[i])
            bins[row, columns[i]] = rank + 1 if values[i] == values[i] else MISSING_BIN


@kernel_for_any_layout
def _bin_rows(
    floats: np.ndarray, columns: np.ndarray, starts: np.ndarray, cuts: np.ndarray, bins: np.ndarray
) -> None:
    _bin(floats, columns, starts, cuts, bins, np.empty_like(columns), np.empty(len(columns)))


@kernel_for_any_layout
def _bin_and_add(
    floats: np.ndarray,
    columns: np.ndarray,
    cut_starts: np.ndarray,
    cuts: np.ndarray,
    bins: np.ndarray,
    raw: np.ndarray,
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    tree_outputs: np.ndarray,
    table: np.ndarray,
    depth: int,
    base_score: np.ndarray,
) -> None:
    scratch, totals = np.empty(_TREES, np.uint64), np.zeros(raw.shape, np.float32)
    _bin(floats, columns, cut_starts, cuts, bins, np.empty_like(columns), np.empty(len(columns)))
    for first in range(0, len(tree_weights), _TREES):
        starts, weights, outputs = tree_starts[first:], tree_weights[first:], tree_outputs[first:]
        positions = scratch[: len(weights)]
        for row in range(len(bins)):
            _walk(starts, nodes, table, depth, bins[row], positions)
            _add_leaves(starts, weights, values, outputs, positions, totals, row)
    for row in range(len(raw)):
        for k in range(len(base_score)):
            raw[row, k] = totals[row, k] + base_score[k]
