"""The kernels on the node table: they choose a wave's nodes, and assign histogram slots."""

import numpy as np

from tallyboost.backends.cpu.kernels.sampling import draw
from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import NONE, ROOT_KEY


@helper
def _create(node: np.record, parent: int, depth: int, key: np.uint64) -> None:
    node.gain, node.key, node.depth, node.parent = 0.0, key, depth, parent
    node.left = node.slot = node.reached_in = NONE


@kernel
def start_tree(
    keys: np.ndarray, statuses: np.ndarray, nodes: np.ndarray, slot_owners: np.ndarray, builds: np.ndarray
) -> None:
    status, build = statuses[0], builds[0]
    status.n_nodes = status.n_builds = 1
    status.first_new = status.n_waves = status.n_open = status.done = 0
    _create(nodes[0], NONE, 0, draw(keys[0], np.uint64(ROOT_KEY)))
    slot_owners[:] = NONE
    nodes[0].slot = slot_owners[0] = build.node = build.slot = 0
    build.sibling = build.sibling_slot = NONE


@inline
def _children_may_split(settings: np.record, node: np.record) -> bool:
    """Say whether a node needs expanding. If not, its split is enough: no partition and no histograms."""
    return node.gain > 0 and node.depth + 1 < settings.max_depth


@helper
def _expand(status: np.record, nodes: np.ndarray, index: int) -> None:
    node = nodes[index]
    node.left = status.n_nodes
    for side in range(2):
        _create(nodes[node.left + side], index, node.depth + 1, draw(node.key, np.uint64(side)))
    status.n_nodes += 2


@inline
def _precedes(settings: np.record, a: np.record, b: np.record) -> bool:
    if settings.by_depth and a.depth != b.depth:
        return a.depth < b.depth
    return a.gain > b.gain if a.gain != b.gain else a.key < b.key


@helper
def _push(settings: np.record, nodes: np.ndarray, heap: np.ndarray, size: int, index: int) -> int:
    if not nodes[index].gain > 0:
        return size
    hole = size
    while hole > 0 and _precedes(settings, nodes[index], nodes[heap[(hole - 1) // 2]]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = index
    return size + 1


@helper
def _drop_first(settings: np.record, nodes: np.ndarray, heap: np.ndarray, size: int) -> int:
    size -= 1
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and _precedes(settings, nodes[heap[child + 1]], nodes[heap[child]]):
            child += 1
        if not _precedes(settings, nodes[heap[child]], nodes[heap[size]]):
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = heap[size]
    return size


@helper
def _replay(settings: np.record, status: np.record, nodes: np.ndarray, heap: np.ndarray) -> None:
    """Replay best-first growth over the gains known so far, and expand the nodes that it lacks.

    Only the first of them is certain to be in the tree; the others are guesses that save waves.
    """
    size = _push(settings, nodes, heap, np.int64(0), np.int64(0))
    for n_splits in range(1, settings.max_splits + 1):
        if size == 0:
            return
        index = np.int64(heap[0])
        size = _drop_first(settings, nodes, heap, size)
        node = nodes[index]
        node.reached_in = status.n_waves
        if node.left != NONE:
            for side in range(2):
                size = _push(settings, nodes, heap, size, np.int64(node.left + side))
        elif _children_may_split(settings, node) and n_splits < settings.max_splits:
            _expand(status, nodes, index)
            no_room_to_guess = status.n_nodes + 2 * settings.max_splits > settings.node_capacity
            if status.n_nodes - status.first_new == 2 * settings.wave_size or no_room_to_guess:
                return


@helper
def _take_newest(
    settings: np.record, status: np.record, nodes: np.ndarray, searched: int, stack: np.ndarray
) -> None:
    """Expand depth first, so that few histograms wait. Without a limit on leaves, any order would do."""
    for index in range(searched, status.first_new):
        if _children_may_split(settings, nodes[index]):
            stack[status.n_open] = index
            status.n_open += 1
    n_taken = min(status.n_open, settings.wave_size)
    status.n_open -= n_taken
    for position in range(status.n_open, status.n_open + n_taken):
        _expand(status, nodes, np.int64(stack[position]))


@helper
def _assign_slots(
    settings: np.record, status: np.record, nodes: np.ndarray, slot_owners: np.ndarray, builds: np.ndarray
) -> None:
    for right in range(status.first_new + 1, status.n_nodes, 2):
        parent_slot = nodes[nodes[right].parent].slot
        for node in range(right if parent_slot != NONE else right - 1, right + 1):
            build = builds[status.n_builds]
            build.node, build.sibling_slot = node, parent_slot
            build.sibling = right - 1 if parent_slot != NONE else NONE
            status.n_builds += 1
    n_assigned = 0
    for evict in range(2):
        for slot in range(settings.n_slots):
            if n_assigned == status.n_builds:
                return
            if slot_owners[slot] != NONE:
                owner = nodes[slot_owners[slot]]
                in_this_wave = owner.left != NONE or slot_owners[slot] >= status.first_new
                if in_this_wave or (not evict and _children_may_split(settings, owner)):
                    continue
                owner.slot = NONE
            builds[n_assigned].slot, slot_owners[slot] = slot, builds[n_assigned].node
            n_assigned += 1


@Parallel
def select(
    task: Task,
    device_settings: np.ndarray,
    statuses: np.ndarray,
    nodes: np.ndarray,
    frontier: np.ndarray,
    slot_owners: np.ndarray,
    builds: np.ndarray,
) -> None:
    settings, status = device_settings[0], statuses[0]
    if status.done:
        return
    searched = np.int64(status.first_new)
    status.first_new, status.n_builds = status.n_nodes, 0
    if settings.block_features < settings.n_features:  # the pool holds only the last block
        for index in range(searched, status.first_new):
            slot_owners[nodes[index].slot] = NONE
            nodes[index].slot = NONE
    if settings.max_splits == NONE:
        _take_newest(settings, status, nodes, searched, frontier)
    else:
        _replay(settings, status, nodes, frontier)
    status.done = status.n_nodes == status.first_new
    if not status.done:
        status.n_waves += 1
        _assign_slots(settings, status, nodes, slot_owners, builds)


@Parallel
def prefer_smaller_children(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    new_node_rows: np.ndarray,
    slot_owners: np.ndarray,
    builds: np.ndarray,
) -> None:
    """Build the child with fewer rows, and leave the parent's slot to the other."""
    status = statuses[0]
    for index in range(status.first_new, status.n_nodes):
        nodes[index].wave, nodes[index].n_rows = status.n_waves, new_node_rows[index - status.first_new]
    for b in range(status.n_builds):
        build = builds[b]
        if build.sibling != NONE:
            if new_node_rows[build.sibling - status.first_new] < new_node_rows[build.node - status.first_new]:
                build.node, build.sibling = build.sibling, build.node
            nodes[build.sibling].slot, slot_owners[build.sibling_slot] = build.sibling_slot, build.sibling
        nodes[build.node].slot, slot_owners[build.slot] = build.slot, build.node
