"""Which features a node may split on."""

import numpy as np

from tallyboost import hashing
from tallyboost.backends.cpu.jit import helper, inline

draw = inline(hashing.draw)


@helper
def shuffled(position: int, size: int, key: np.uint64) -> np.int64:
    """Return where a random permutation of `size` items, chosen by `key`, puts item `position`."""
    bits = 1
    while 1 << bits < size:
        bits += 1
    mask, shift = np.uint64((1 << bits) - 1), np.uint64((bits + 1) // 2)
    x = np.uint64(position)
    # Each step is a bijection on `bits` bits. Repeating until the result is in range keeps it one.
    while True:
        for step in range(3):
            salt = draw(key, np.uint64(step + 2))  # counters 0 and 1 make the children's keys
            x = ((x + (salt >> np.uint64(32))) * (salt | np.uint64(1))) & mask
            x ^= x >> shift
        if x < np.uint64(size):
            return np.int64((x + (key >> np.uint64(32))) % np.uint64(size))


@helper
def is_sampled(plan: np.record, feature: int, tree_key: np.uint64, node_key: np.uint64) -> bool:
    position = np.int64(feature)
    if plan.features_per_tree < plan.n_features:
        position = shuffled(position, plan.n_features, tree_key)
        if position >= plan.features_per_tree:
            return False
    if plan.features_per_node < plan.features_per_tree:
        return shuffled(position, plan.features_per_tree, node_key) < plan.features_per_node
    return True
