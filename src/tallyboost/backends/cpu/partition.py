"""Handing rows from nodes to their children.

The rows are cut into fixed shards. `ranges[node, shard]` is the stretch of `row_order`, within that
shard, that holds the node's rows in ascending order. Shards never exchange rows, so a thread
partitions a shard with no coordination, and reads its bins from low addresses to high.
"""

import numpy as np

from tallyboost.backends.cpu.jit import kernel, prefetch
from tallyboost.backends.cpu.sampling import draw
from tallyboost.backends.layout import ROW_KEY

LOOKAHEAD = 48
"""How many rows ahead to prefetch. `row_order` is padded by as many."""

_EVERY_ROW = np.uint64(2**64 - 1)


@kernel
def sample_rows(
    settings: np.ndarray,
    key: np.uint64,
    weights: np.ndarray,
    start: int,
    stop: int,
    row_order: np.ndarray,
    root_range: np.ndarray,
) -> None:
    threshold, first_row = settings[0].row_threshold, settings[0].first_row
    out = row_order[start:stop]
    count = np.uint64(0)
    if threshold == _EVERY_ROW and len(weights) == 0:
        for i in range(len(out)):
            out[i] = start + i
        count = np.uint64(len(out))
    else:
        row_key = draw(key, np.uint64(ROW_KEY))
        for row in range(np.uint64(start), np.uint64(stop)):
            out[count] = row
            counts = len(weights) == 0 or weights[row] > 0
            count += np.uint64(counts & (draw(row_key, first_row + row) <= threshold))
    root_range[0], root_range[1] = start, start + np.int64(count)


@kernel
def partition(
    statuses: np.ndarray,
    nodes: np.ndarray,
    bins: np.ndarray,
    shard: int,
    row_order: np.ndarray,
    ranges: np.ndarray,
    right_rows: np.ndarray,
) -> None:
    status = statuses[0]
    width = np.uint64(bins.shape[1])
    for left in range(status.first_new, status.n_nodes, 2):
        parent = nodes[left].parent
        mask = nodes[parent].right_bins
        column = bins.reshape(-1)[nodes[parent].feature :]
        begin, end = ranges[parent, shard, 0], ranges[parent, shard, 1]
        rows = row_order[begin:]
        n_right = np.uint64(0)
        for i in range(min(LOOKAHEAD, end - begin)):
            prefetch(column, rows[i] * width)
        for i in range(np.uint64(end - begin)):
            prefetch(column, rows[i + np.uint64(LOOKAHEAD)] * width)
            row = rows[i]
            value = np.uint64(column[row * width])
            # Write to both sides and advance one: the side is a coin toss to the branch predictor.
            rows[i - n_right] = right_rows[n_right] = row
            n_right += (mask[value >> np.uint64(5)] >> (value & np.uint64(31))) & np.uint64(1)
        middle = end - np.int64(n_right)
        tail = row_order[middle:end]
        for j in range(len(tail)):
            tail[j] = right_rows[j]
        ranges[left, shard, 0], ranges[left, shard, 1] = begin, middle
        ranges[left + 1, shard, 0], ranges[left + 1, shard, 1] = middle, end
