"""Adding the tree just grown to the training scores.

Partition has taken each row to its leaf or to that leaf's parent, so at most one step of the walk is left.
"""

import numpy as np

from tallyboost.backends.cpu.buffers import LOOKAHEAD
from tallyboost.backends.cpu.jit import flattened, prefetch
from tallyboost.backends.cpu.launch import Parallel, Task
from tallyboost.backends.cpu.predict import NODE_WORDS, step
from tallyboost.backends.layout import NONE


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
    """The tree has one output, and `entries` has its nodes' places in `ranges`. A unit is a shard."""
    flat, width, weight = flattened(bins), np.uint64(bins.shape[1]), weights[0]
    for shard in range(task.start, task.stop):
        for position in range(len(entries)):
            feature, child = tree[position * NODE_WORDS], tree[position * NODE_WORDS + 1]
            if entries[position] == NONE or (child != position and entries[child] != NONE):
                continue
            stretch = ranges[entries[position], shard]
            rows, count = row_order[stretch[0] :], stretch[1] - stretch[0]
            if child == position:
                for i in range(count):
                    scores[rows[i]] += weight * values[position, 0]
                continue
            for i in range(count):
                prefetch(flat, rows[i + LOOKAHEAD] * width + feature)
                leaf = step(tree, np.uint64(position), flat, rows[i] * width)
                scores[rows[i]] += weight * values[leaf, 0]
