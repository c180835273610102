"""The sampling of features, and the constraints on those that a node may split on."""

import numpy as np

from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import NONE, THRESHOLD_KEY
from tallyboost.exact import hashing

draw = inline(hashing.draw)


@helper
def part_of(parts: np.ndarray, row: int) -> tuple[int, np.uint64]:
    """Return where the part that holds `row` ends, and the row's number in the whole set."""
    part = 0
    while parts[0, part + 1] <= row:
        part += 1
    return parts[0, part + 1], np.uint64(parts[1, part] + row - parts[0, part])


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
def _may_interact(groups: np.ndarray, nodes: np.ndarray, index: int, feature: int) -> bool:
    """Say whether some group holds `feature` and all the features that the node's ancestors split on."""
    for word in range(groups.shape[1]):
        shared, ancestor = groups[feature, word], nodes[index].parent
        while shared and ancestor != NONE:
            shared &= groups[nodes[ancestor].feature, word]
            ancestor = nodes[ancestor].parent
        if shared:
            return True
    return groups.shape[1] == 0


@helper
def may_split_on(
    settings: np.record, groups: np.ndarray, nodes: np.ndarray, index: int, feature: int
) -> bool:
    every = settings.features_per_node == settings.n_features
    sampled = every or shuffled(feature, settings.n_features, nodes[index].key) < settings.features_per_node
    return sampled and _may_interact(groups, nodes, index, feature)


@Parallel
def take_features(task: Task, bins: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
    for row in range(task.start, task.stop):
        values, own = bins[row], out[row]
        for j in range(len(features)):
            own[j] = values[features[j]]


@inline
def threshold_offset(key: np.uint64, feature: int) -> float:
    """Return where a node's random quantiles of a feature start, as a share of their spacing."""
    return np.int64(draw(key, np.uint64(THRESHOLD_KEY + feature)) >> np.uint64(40)) * 2.0**-24
