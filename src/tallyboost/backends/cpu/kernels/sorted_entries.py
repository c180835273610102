"""The entries of `SparseBins` in order of feature and bin, which nodes divide as they do their rows.

Where most bins hold one entry or two, a histogram is as large as the data, and slower to read. So this takes
its place, and a slot has only the node's totals.

An entry is an int64. From the top, it has its feature, whether its bin is above the default, its bin, whether
that or the default is the missing bin, and its row. Bins above the default are complemented, so a feature has
two *runs* that each lead towards the default. Unless values are missing, one side of any split is the start
of a run.

Threads take spans of whole features. `spans[node, span]` is a node's range in `entries`.
"""

import numpy as np

from tallyboost.backends.cpu.kernels import waves
from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.kernels.sparse_histogram import TOTALS
from tallyboost.backends.cpu.kernels.sparse_rows import Stored
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import BIN_BITS, ENTRY_ROW_BITS, GRADIENT, HESSIAN, NONE
from tallyboost.model.schema import BINS, MISSING_BIN

HAS_MISSING = 1 << ENTRY_ROW_BITS
ROW = HAS_MISSING - 1
_BIN_SHIFT = ENTRY_ROW_BITS + 1
RUN_SHIFT = _BIN_SHIFT + BIN_BITS
FEATURE_SHIFT = RUN_SHIFT + 1


@inline
def bin_of(entry: int) -> int:
    return (entry >> _BIN_SHIFT ^ -(entry >> RUN_SHIFT & 1)) & BINS - 1


@kernel
def list_entries(bins: Stored, out: np.ndarray) -> None:
    """Write the entries, which are then to be sorted."""
    starts, entries, defaults = bins
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            feature, b = np.int64(entries[i] >> BIN_BITS), np.int64(entries[i] & BINS - 1)
            place = b ^ (2 * BINS - 1) * (b > defaults[feature])
            has_missing = (b == MISSING_BIN) | (defaults[feature] == MISSING_BIN)
            out[i] = feature << FEATURE_SHIFT | place << _BIN_SHIFT | HAS_MISSING * has_missing | row


@Parallel
def plan_search(
    task: Task,
    statuses: np.ndarray,
    ranges: np.ndarray,
    splits: np.ndarray,
    n_pairs: int,
    row_entries: int,
    steps: np.ndarray,
) -> None:
    first_new, n_new, n_rows = statuses[0].first_new, statuses[0].n_nodes - statuses[0].first_new, 0
    for node in range(n_new):
        n_rows += count_rows(ranges[first_new + node], np.int64(0), ranges.shape[1])
        for span in range(splits.shape[1]):
            splits[node, span].gain = 0.0
    build, search, choose = steps[waves.BUILD], steps[waves.SEARCH], steps[waves.CHOOSE]
    build.n_units, build.cost = n_new, n_rows * n_pairs
    search.n_units, search.cost = (n_new + 1) // 2 * splits.shape[1], n_rows * row_entries * (n_pairs + 1)
    steps[waves.MERGE].n_units, choose.n_units, choose.cost = 0, n_new, 0


@Parallel
def sum_rows(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    pairs: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    pool: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Write a new node's totals, and its rows' side. The root is a left child, beside the rows left out."""
    for number in range(task.start, task.stop):
        index = statuses[0].first_new + number
        for row in range(len(sides) if index == 0 else 0):
            sides[row] = 1
        for k in range(len(pairs)):
            h = g = 0
            for segment in range(ranges.shape[1]):
                for row in row_order[ranges[index, segment, 0] : ranges[index, segment, 1]]:
                    h, g, sides[row] = h + (pairs[k, row] & 0xFFFFFFFF), g + (pairs[k, row] >> 32), number & 1
            totals = pool[nodes[index].slot, k, TOTALS]
            totals[HESSIAN], totals[GRADIENT] = h, g


@helper
def take_sample(entries: np.ndarray, sides: np.ndarray, first_cells: np.ndarray, out: np.ndarray) -> int:
    """Copy the entries of the tree's rows and features, and count them."""
    count = np.uint64(0)
    for i in range(len(entries)):
        out[count] = entry = entries[i]
        has_feature = first_cells[np.uint64(entry >> FEATURE_SHIFT)] != NONE
        count += np.uint64(has_feature > sides[np.uint64(entry & ROW)])
    return int(np.int64(count))


@helper
def divide(entries: np.ndarray, sides: np.ndarray, right: np.ndarray) -> int:
    """Move the left side's entries to the front, in their order, and count them."""
    n_right = np.uint64(0)
    for i in range(len(entries)):
        entry = entries[i]
        entries[np.uint64(i) - n_right] = right[n_right] = entry
        n_right += sides[np.uint64(entry & ROW)]
    n_left = len(entries) - np.int64(n_right)
    rest = entries[n_left:]
    for i in range(len(rest)):
        rest[i] = right[i]
    return int(n_left)
