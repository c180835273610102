"""The row partition, which hands rows from nodes to their children.

The rows are cut into fixed segments. `ranges[node, segment]` is the stretch of `row_order`, within that
segment, that holds the node's rows in ascending order. Segments never exchange rows, so a thread
partitions a segment with no coordination, and reads its bins from low addresses to high.
"""

import numpy as np

from tallyboost.backends.cpu.buffers import LOOKAHEAD
from tallyboost.backends.cpu.kernels.predict import NODE_WORDS, step
from tallyboost.backends.cpu.kernels.sampling import draw, part_of
from tallyboost.backends.cpu.runtime.intrinsics import atomic_add, flattened, prefetch
from tallyboost.backends.cpu.runtime.jit import helper
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import HESSIAN, NONE, ROW_KEY
from tallyboost.model.ensemble import MASK_WORDS
from tallyboost.model.schema import BINS

_LONGEST_STREAM_STRIDE = 64
_EVERY_ROW = np.uint64(2**64 - 1)


@Parallel
def sample_rows(
    task: Task,
    device_settings: np.ndarray,
    parts: np.ndarray,
    keys: np.ndarray,
    sample_keys: np.ndarray,
    weights: np.ndarray,
    samples: np.ndarray,
    pairs: np.ndarray,
    segment_rows: int,
    row_order: np.ndarray,
    ranges: np.ndarray,
    n_sampled: np.ndarray,
) -> None:
    """Give the root the rows of positive weight that this round samples. A unit is a segment."""
    threshold, row_key = device_settings[0].row_threshold, draw(keys[0], np.uint64(ROW_KEY))
    for segment in range(task.start, task.stop):
        start, stop = segment * segment_rows, min((segment + 1) * segment_rows, device_settings[0].n_rows)
        out, count = row_order[start:stop], np.uint64(0)
        if samples[0].slope:  # it has been drawn, and the other rows have no Hessian
            flat = flattened(pairs[0])
            for row in range(np.uint64(start), np.uint64(stop)):
                out[count] = row
                counts = len(weights) == 0 or weights[row] > 0
                count += np.uint64(counts & (flat[np.uint64(2) * row + np.uint64(HESSIAN)] > 0))
        elif threshold == _EVERY_ROW and len(weights) == 0:
            for i in range(len(out)):
                out[i] = start + i
            count = np.uint64(len(out))
        else:
            first = start
            while first < stop:
                part_end, number = part_of(parts, first)
                for row in range(np.uint64(first), np.uint64(min(part_end, stop))):
                    out[count] = row
                    counts = len(weights) == 0 or weights[row] > 0
                    own = sample_keys[row] if len(sample_keys) else number
                    count += np.uint64(counts & (draw(row_key, own) <= threshold))
                    number += np.uint64(1)
                first = part_end
        ranges[0, segment, 0], ranges[0, segment, 1] = start, start + np.int64(count)
        atomic_add(n_sampled, 0, np.int64(count))


@helper
def _split_rows(
    rows: np.ndarray,
    count: int,
    column: np.ndarray,
    width: np.uint64,
    goes_right: np.ndarray,
    stream: np.uint64,
    stream_stride: np.uint64,
    right_rows: np.ndarray,
) -> int:
    """Reorder the first `count` rows, and return how many go left."""
    n_right = np.uint64(0)
    for i in range(0 if stream_stride else min(LOOKAHEAD, count)):
        prefetch(column, rows[i] * width)
    for i in range(np.uint64(count)):
        prefetch(
            column, stream + i * stream_stride if stream_stride else rows[i + np.uint64(LOOKAHEAD)] * width
        )
        row = rows[i]
        # Write to both sides and advance one: the side is a coin toss to the branch predictor.
        rows[i - n_right] = right_rows[n_right] = row
        n_right += goes_right[column[row * width]]
    tail = rows[count - np.int64(n_right) : count]
    for j in range(len(tail)):
        tail[j] = right_rows[j]
    return count - len(tail)


@helper
def count_rows(ranges: np.ndarray, first_segment: int, last_segment: int) -> int:
    """Return the rows that some segments hold of one node, whose `ranges` these are."""
    count = 0
    for segment in range(first_segment, last_segment):
        count += ranges[segment, 1] - ranges[segment, 0]
    return count


@Parallel
def partition(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    bins: np.ndarray,
    by_column: bool,
    segment_rows: int,
    row_order: np.ndarray,
    ranges: np.ndarray,
    right_rows: np.ndarray,
    new_node_rows: np.ndarray,
) -> None:
    """Split the wave's rows by `bins`, which is transposed if `by_column`. A unit is a segment."""
    status = statuses[0]
    width, column_step = (1, bins.shape[1]) if by_column else (bins.shape[1], 1)
    sides = np.empty(((status.n_nodes - status.first_new) // 2, BINS), np.uint8)
    for split in range(len(sides)):
        mask, own = nodes[nodes[status.first_new + 2 * split].parent].right_bins, sides[split]
        for word in range(MASK_WORDS):
            bits = np.uint32(mask[word])
            for bit in range(32):
                own[32 * word + bit] = (bits & np.uint32(1 << bit)) != 0
    for segment in range(task.start, task.stop):
        n_moving = 1
        for left in range(status.first_new, status.n_nodes, 2):
            n_moving += ranges[nodes[left].parent, segment, 1] - ranges[nodes[left].parent, segment, 0]
        # If most of a segment's cache lines are needed, the next segment's are fetched meanwhile, in order,
        # which memory does at twice the speed.
        stream, stride = (segment + 1) * segment_rows * width, segment_rows * width // n_moving
        stride = stride if stride <= _LONGEST_STREAM_STRIDE and not by_column else 0
        for left in range(status.first_new, status.n_nodes, 2):
            parent = nodes[left].parent
            begin, end = ranges[parent, segment, 0], ranges[parent, segment, 1]
            column = flattened(bins)[nodes[parent].feature * column_step :]
            goes_right = sides[(left - status.first_new) // 2]
            middle = begin + _split_rows(
                row_order[begin:],
                end - begin,
                column,
                np.uint64(width),
                goes_right,
                np.uint64(stream),
                np.uint64(stride),
                right_rows[task.thread],
            )
            stream += (end - begin) * stride
            ranges[left, segment, 0], ranges[left, segment, 1] = begin, middle
            ranges[left + 1, segment, 0], ranges[left + 1, segment, 1] = middle, end
    for node in range(status.first_new, status.n_nodes):
        atomic_add(new_node_rows, node - status.first_new, count_rows(ranges[node], task.start, task.stop))


@Parallel
def add_grown(
    task: Task,
    tree: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    entries: np.ndarray,
    bins: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add the tree just grown to the scores. Each row is at its leaf, or one step from it.

    The tree has one output, and `entries` has its nodes' places in `ranges`. A unit is a segment.
    """
    flat, width, weight = flattened(bins), np.uint64(bins.shape[1]), weights[0]
    for segment in range(task.start, task.stop):
        for position in range(len(entries)):
            feature, child = tree[position * NODE_WORDS], tree[position * NODE_WORDS + 1]
            if entries[position] == NONE or (child != position and entries[child] != NONE):
                continue
            stretch = ranges[entries[position], segment]
            rows, count = row_order[stretch[0] :], stretch[1] - stretch[0]
            if child == position:
                for i in range(count):
                    scores[rows[i]] += weight * values[position, 0]
                continue
            for i in range(count):
                prefetch(flat, rows[i + LOOKAHEAD] * width + feature)
                leaf = step(tree, np.uint64(position), flat, rows[i] * width)
                scores[rows[i]] += weight * values[leaf, 0]
