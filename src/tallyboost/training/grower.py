"""Growing one tree, in waves, for every back end, growth policy and number of outputs."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tallyboost import phases
from tallyboost.arrays import all_to_host, row_ranges
from tallyboost.backends import layout
from tallyboost.backends.layout import NONE
from tallyboost.backends.protocol import TREE_PHASES, Backend
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.collective import Collective
from tallyboost.model.ensemble import TREE_NODE
from tallyboost.training.node_values import PIECE_VALUES, overflow


@dataclass(frozen=True)
class GrownTree:
    nodes: np.ndarray
    gains: np.ndarray
    entries: np.ndarray
    """Where each split is in `side_sums`, which the next tree overwrites."""
    side_sums: np.ndarray
    steps: np.ndarray

    def sums(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield ranges of nodes with their sums: float64, `(nodes, channels, 2)`."""
        n_splits = PIECE_VALUES // (2 * len(self.steps))
        for some in row_ranges(len(self.entries), n_splits) or [slice(0, 0)]:
            sums = self.side_sums[self.entries[some]].reshape(-1, *self.steps.shape)
            if some.start == 0:
                sums = np.concatenate([self.side_sums[:1].sum(axis=1), sums])
            stop = 1 + 2 * some.stop
            yield slice(stop - len(sums), stop), sums * self.steps


class Grower:
    def __init__(self, backend: Backend, work: Workspace, rows: Rows, collective: Collective) -> None:
        self._backend, self._work, self._collective = backend, work, collective
        self._kernels = phases.watched(backend.tree_kernels(work, rows), TREE_PHASES)
        self._blocks, self._expected_waves = work.blocks, 0

    def grow(self, key: np.uint64) -> GrownTree:
        """Grow a tree on the workspace's pairs.

        Asking a GPU whether it is done stalls it, while a wave too many costs next to nothing. So the
        question is first put after as many waves as recent trees took.
        """
        kernels = self._kernels
        kernels.start_tree(key)
        self._search_new_nodes()
        kernels.select()
        waves = 0
        while waves < self._expected_waves or not (status := self._status())["done"]:
            kernels.partition()
            self._collective.all_reduce(self._work.new_node_rows)
            self._search_new_nodes()
            kernels.select()
            waves += 1
        if self._collective.size == 1:  # workers wait for each other in every wave anyway
            self._expected_waves = max(int(status["n_waves"]), self._expected_waves - 1)
        return self._extract(status)

    def _search_new_nodes(self) -> None:
        work = self._work
        for first_feature in self._blocks:
            self._kernels.build_histograms(first_feature)
            if self._collective.size > 1:
                builds = self._backend.fetch(work.builds, layout.BUILD)[: self._status()["n_builds"]]
                self._collective.all_reduce(*(work.pool[slot] for slot in builds["slot"].tolist()))
            self._kernels.find_splits(first_feature)

    def _status(self) -> np.void:
        return self._backend.fetch(self._work.status, layout.STATUS)[0]

    def _extract(self, status: np.void) -> GrownTree:
        """Copy the tree out of the node table, in an order that the schedule has no say in."""
        work, n_nodes = self._work, int(status["n_nodes"])
        records, side_sums, steps = all_to_host(work.nodes[:n_nodes], work.side_sums[:n_nodes], work.steps)
        table = records.view(layout.NODE).reshape(-1)
        phases.note_tree(table)
        if not np.isfinite(steps).all():
            raise overflow()

        taken = (
            table["gain"] > 0 if work.plan.max_splits == NONE else table["reached_in"] == status["n_waves"]
        )
        entries, splitting = _breadth_first(taken.data, table["left"].copy().data)
        nodes = np.zeros(1 + 2 * len(entries), TREE_NODE)
        nodes["child"] = np.arange(len(nodes))
        nodes["child"][splitting] = np.arange(1, len(nodes), 2)
        for field in ("feature", "right_bins"):
            nodes[field][splitting] = table[field][entries]
        gains = np.zeros(len(nodes))
        gains[splitting] = table["gain"][entries]
        return GrownTree(nodes, gains, entries, side_sums, steps)


def _breadth_first(taken: memoryview, left: memoryview) -> tuple[np.ndarray, np.ndarray]:
    """Return the table entries of the tree's splits, and their positions in the tree."""
    queue, entries, positions = array("i", [0]), array("i"), array("i")  # lists take ten times more
    for position, entry in enumerate(queue):
        if entry != NONE and taken[entry]:
            entries.append(entry)
            positions.append(position)
            child = left[entry]
            queue.extend((NONE, NONE) if child == NONE else (child, child + 1))
    return np.array(entries, np.intp), np.array(positions, np.intp)
