"""The kernels that read single cells of `SparseBins`: partition, and the walk of trees."""

from typing import TypeAlias

import numpy as np

from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.kernels.predict import NODE_WORDS, step
from tallyboost.backends.cpu.runtime.intrinsics import atomic_add, prefetch
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import BIN_BITS
from tallyboost.model.ensemble import NO_OUTPUT
from tallyboost.model.schema import BINS

Stored: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""These are `SparseBins.arrays`."""

_AHEAD = 8


@inline
def count_below(entries: np.ndarray, feature: int) -> int:
    """Count a row's entries of lower features. Rows are short, so vectors beat a bisection's branches."""
    key, count = np.uint32(feature << BIN_BITS), np.int32(0)
    for i in range(len(entries)):
        count = np.int32(count + (entries[i] < key))
    return int(count)


@helper
def _split_rows(
    rows: np.ndarray, count: int, bins: Stored, feature: int, mask: np.ndarray, right_rows: np.ndarray
) -> int:
    """Reorder the first `count` rows, and return how many go left."""
    (starts, entries, defaults), n_right = bins, 0
    for i in range(count):
        row, ahead = rows[i], starts[rows[i + _AHEAD]]
        prefetch(entries, np.uint64(4 * ahead))
        prefetch(entries, np.uint64(4 * ahead + 64))
        own, found = entries[starts[row] : starts[row + 1]], np.uint32(BINS)
        for j in range(len(own)):  # only this feature's entry can leave so little
            found = min(found, np.uint32(own[j] ^ np.uint32(feature << BIN_BITS)))
        b = np.int64(found) if found < BINS else np.int64(defaults[feature])
        rows[i - n_right] = right_rows[n_right] = row
        n_right += mask[b >> 5] >> (b & 31) & 1
    for j in range(n_right):
        rows[count - n_right + j] = right_rows[j]
    return count - n_right


@Parallel
def partition(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    features: np.ndarray,
    bins: Stored,
    row_order: np.ndarray,
    ranges: np.ndarray,
    right_rows: np.ndarray,
    new_node_rows: np.ndarray,
) -> None:
    """Split the wave's rows as `partition.partition` does. A unit is a segment."""
    status = statuses[0]
    for left in range(status.first_new, status.n_nodes, 2):
        parent = nodes[left].parent
        feature, mask = np.int64(features[nodes[parent].feature].stored), nodes[parent].right_bins
        for segment in range(task.start, task.stop):
            begin, end = ranges[parent, segment, 0], ranges[parent, segment, 1]
            middle = begin + _split_rows(
                row_order[begin:], np.int64(end - begin), bins, feature, mask, right_rows[task.thread]
            )
            ranges[left, segment, 0], ranges[left, segment, 1] = begin, middle
            ranges[left + 1, segment, 0], ranges[left + 1, segment, 1] = middle, end
    for node in range(status.first_new, status.n_nodes):
        atomic_add(new_node_rows, node - status.first_new, count_rows(ranges[node], task.start, task.stop))


@Parallel
def walk_trees(
    task: Task,
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    tree_outputs: np.ndarray,
    bins: Stored,
    scores: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill `leaves` if it has rows, and else add to `scores`. Each row is spread out in turn."""
    starts, entries, defaults = bins
    cells = defaults.copy()
    for row in range(task.start, task.stop):
        own = entries[starts[row] : starts[row + 1]]
        for entry in own:
            cells[entry >> BIN_BITS] = entry & BINS - 1
        for t in range(len(tree_weights)):
            tree, position = nodes[tree_starts[t] * NODE_WORDS :], np.uint64(0)
            while tree[position * np.uint64(NODE_WORDS) + np.uint64(1)] != position:
                position = step(tree, position, cells, np.uint64(0))
            if len(leaves):
                leaves[row, t] = position
                continue
            for k in range(tree_outputs.shape[1]):
                if tree_outputs[t, k] != NO_OUTPUT:
                    scores[tree_outputs[t, k], row] += (
                        tree_weights[t] * values[tree_starts[t] + np.int64(position), k]
                    )
        for entry in own:
            cells[entry >> BIN_BITS] = defaults[entry >> BIN_BITS]
