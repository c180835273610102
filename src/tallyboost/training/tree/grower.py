"""Growing one tree, in waves, for every back end, growth policy and number of outputs."""

import math
from typing import NamedTuple

import numpy as np

from tallyboost.backends import layout
from tallyboost.backends.device import Device, Footprint
from tallyboost.backends.layout import NONE
from tallyboost.backends.protocol import TREE_PHASES, Backend
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.exact.communicator import Communicator
from tallyboost.model.ensemble import TREE_NODE
from tallyboost.training.tree.node_values import overflow
from tallyboost.utils import phases
from tallyboost.utils.arrays import all_to_host

_NODE_BYTES = TREE_NODE.itemsize + 60  # and at most so many for its gain, cover, entries and temporaries


def footprint(device: Device, n_nodes: int) -> Footprint:
    """Return what a `GrownTree` takes on the host."""
    return Footprint({"tree": device.host_bytes(n_nodes * _NODE_BYTES)})


class GrownTree(NamedTuple):
    """A tree's splits and sums on the host, before it has leaf values."""

    nodes: np.ndarray
    gains: np.ndarray
    entries: np.ndarray
    """Each node's position in the node table and in `side_sums`, and in a second row its child."""
    side_sums: np.ndarray
    """The next tree overwrites these, and `steps`."""
    steps: np.ndarray


class Grower:
    """The driver of the tree kernels, which grows one tree at a time in a workspace."""

    def __init__(self, backend: Backend, work: Workspace, rows: Rows, comm: Communicator) -> None:
        from tallyboost.backends.cpu.kernels import extraction  # it imports Numba

        self._backend, self._work, self._comm, self._extraction = backend, work, comm, extraction
        kernels = backend.tree_kernels(work, rows)
        self._kernels, self.add_grown = phases.watched(kernels, TREE_PHASES), kernels.add_grown
        self._is_alone = comm.size == 1 and self._kernels is kernels  # nobody needs a turn between the steps
        self._blocks, self._expected_waves = work.blocks, 0
        self._is_limited = bool(work.settings.max_splits != NONE)

    def grow(self, key: np.uint64) -> GrownTree:
        """Grow a tree on the workspace's pairs."""
        self._kernels.start_tree(key)
        is_done = self._is_alone and self._kernels.run_waves()
        return self._extract(self._status() if is_done else self._step_through_waves())

    def _step_through_waves(self) -> np.void:
        """Return the status of the finished tree.

        Asking a GPU whether it is done stalls it, while a wave too many costs next to nothing. So the
        question is first put after as many waves as recent trees took.
        """
        kernels = self._kernels
        self._search_new_nodes()
        kernels.select()
        waves = 0
        while waves < self._expected_waves or not (status := self._status())["done"]:
            kernels.partition()
            self._comm.all_reduce(self._work.new_node_rows)
            self._search_new_nodes()
            kernels.select()
            waves += 1
        if self._comm.size == 1:  # workers wait for each other in every wave anyway
            self._expected_waves = max(int(status["n_waves"]), self._expected_waves - 1)
        return status

    def _search_new_nodes(self) -> None:
        work = self._work
        for first_feature in self._blocks:
            self._kernels.build_histograms(first_feature)
            if self._comm.size > 1:
                builds = self._backend.fetch(work.builds, layout.BUILD)[: self._status()["n_builds"]]
                self._comm.all_reduce(*(work.pool[slot] for slot in builds["slot"].tolist()))
            self._kernels.find_splits(first_feature)

    def _status(self) -> np.void:
        return self._backend.fetch(self._work.status, layout.STATUS)[0]

    def _extract(self, status: np.void) -> GrownTree:
        """Copy the tree out of the node table, in an order that the schedule has no say in."""
        work, n_nodes, host = self._work, int(status["n_nodes"]), self._extraction
        records, side_sums, steps = all_to_host(work.nodes[:n_nodes], work.side_sums[:n_nodes], work.steps)
        table = np.frombuffer(records, layout.NODE)
        phases.note_tree(table)
        if math.inf in steps.ravel().tolist():
            raise overflow()

        entries = np.empty((2, 2 * n_nodes + 1), np.int32)
        n_nodes = host.breadth_first(table, int(status["n_waves"]) if self._is_limited else NONE, entries)
        nodes, gains = np.zeros(n_nodes, TREE_NODE), np.zeros(n_nodes)
        host.copy_splits(table, entries, nodes, gains)
        return GrownTree(nodes, gains, entries, side_sums, steps)

    def weigh(
        self, grown: GrownTree, shares: np.ndarray, rules: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Return the nodes' covers. Given `LeafFitter.rules`, also fill in their values from the sums."""
        covers = np.empty(len(values))
        self._extraction.weigh_nodes(
            grown.entries, grown.side_sums, grown.steps, shares, rules, covers, values
        )
        return covers
