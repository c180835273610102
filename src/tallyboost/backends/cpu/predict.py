"""Walking trees, for training scores, eval sets and predictions alike."""

import numpy as np

from tallyboost.backends.cpu.jit import helper, kernel, prefetch
from tallyboost.backends.cpu.portable import exp, larger, logistic
from tallyboost.losses import Link
from tallyboost.model.ensemble import TREE_NODE

NODE_WORDS = TREE_NODE.itemsize // 4
"""The kernels take nodes as plain uint32: feature, child, then the mask."""

_TILE = 64
_TILES_PER_PASS = 32


@helper
def _walk(tree: np.ndarray, bins: np.ndarray, width: np.uint64, positions: np.ndarray) -> None:
    """Move a tile of rows down together, so that their chains of dependent loads overlap."""
    positions[:] = 0
    moved = True
    while moved:
        changes = np.uint32(0)
        for i in range(np.uint64(len(positions))):
            position = positions[i]
            node = position * np.uint64(NODE_WORDS)
            value = np.uint64(bins[i * width + tree[node]])
            word = tree[node + np.uint64(2) + (value >> np.uint64(5))]
            positions[i] = tree[node + np.uint64(1)] + ((word >> (value & np.uint64(31))) & np.uint64(1))
            changes |= positions[i] ^ position
        moved = changes != 0


@kernel
def add_trees(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    bins: np.ndarray,
    start: int,
    stop: int,
    scores: np.ndarray,
) -> None:
    width, scratch = bins.shape[1], np.empty(_TILE, np.uint32)
    flat = bins.reshape(-1)
    # One tree serves many rows while it is in the cache, and the rows stay there for the next tree.
    for block in range(start, stop, _TILE * _TILES_PER_PASS):
        for t in range(len(tree_weights)):
            tree, leaves, weight = (
                nodes[tree_starts[t] * NODE_WORDS :],
                values[tree_starts[t] :],
                tree_weights[t],
            )
            for first in range(block, min(block + _TILE * _TILES_PER_PASS, stop), _TILE):
                positions = scratch[: min(_TILE, stop - first)]
                if t == 0:
                    for offset in range((first + _TILE) * width, (first + 2 * _TILE) * width, 64):
                        prefetch(flat, offset)
                _walk(tree, flat[first * width :], np.uint64(width), positions)
                for k in range(len(scores)):
                    out = scores[k, first:]
                    for i in range(len(positions)):
                        out[i] += weight * leaves[positions[i], k]


@kernel
def find_leaves(
    tree_starts: np.ndarray, nodes: np.ndarray, bins: np.ndarray, start: int, stop: int, leaves: np.ndarray
) -> None:
    scratch = np.empty(_TILE, np.uint32)
    for first in range(start, stop, _TILE):
        positions = scratch[: min(_TILE, stop - first)]
        for t in range(leaves.shape[1]):
            _walk(
                nodes[tree_starts[t] * NODE_WORDS :],
                bins[first:].reshape(-1),
                np.uint64(bins.shape[1]),
                positions,
            )
            for i in range(len(positions)):
                leaves[first + i, t] = positions[i]


@kernel
def probabilities(link: int, raw: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(raw)):
        if link == Link.LOGISTIC.value:
            out[row, 0], out[row, 1] = logistic(raw[row, 0])
            continue
        top, total = -np.inf, 0.0
        for k in range(raw.shape[1]):
            top = larger(raw[row, k], top)
        for k in range(raw.shape[1]):
            out[row, k] = exp(raw[row, k] - top)
            total += out[row, k]
        for k in range(raw.shape[1]):
            out[row, k] /= total
