"""What a back end does. Given equal inputs, every back end gives equal bits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.arrays import Array
from tallyboost.backends.threads import ThreadPool
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.losses import Link
from tallyboost.metrics import Term
from tallyboost.model.ensemble import Tree

UNLISTED_CAPACITY = 1024


class Blocks(Protocol):
    """A table that yields any range of its rows as floats, in any layout, with NaN for missing."""

    n_rows: int
    n_columns: int
    dtype: np.dtype
    on_gpu: bool

    def read(self, rows: slice) -> Array: ...


@dataclass(frozen=True)
class Forest:
    """Some trees' arrays (see `Model`), on a device."""

    starts: Array
    weights: Array
    nodes: Array
    values: Array

    def trees(self, first: int, last: int) -> "Forest":
        return Forest(self.starts[first : last + 1], self.weights[first:last], self.nodes, self.values)


class GradientKernels(Protocol):
    """The steps from scores to `Workspace.pairs`; `fixed_point` has the rule."""

    def compute(self, link: Link) -> None:
        """Write float gradients and Hessians, and note the largest magnitudes."""

    def sum_magnitudes(self) -> None: ...

    def quantize(self, total_repeats: float) -> None:
        """Choose `Workspace.steps`, and round the pairs to multiples of them."""


class TreeKernels(Protocol):
    """The steps of a wave. They read their work from the workspace, and do nothing once it is done."""

    def start_tree(self, key: np.uint64) -> None:
        """Sample the root's rows, and make the root the one new node."""

    def select(self) -> None:
        """Give children, and slots for their histograms, to the nodes that must split next."""

    def partition(self) -> None:
        """Hand those nodes' rows to their children, and count them in `new_node_rows`."""

    def build_histograms(self) -> None:
        """Sum the pairs of each smaller child's rows by bin."""

    def find_splits(self) -> None:
        """Get the larger children's histograms by subtraction, and each new node's best split."""


class Backend(ABC):
    """A device and some host threads, to be used in a `with` block."""

    name: str
    xp: Any
    """NumPy or CuPy."""

    def __init__(self, n_jobs: int | None) -> None:
        self.threads = ThreadPool(n_jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.threads.close()

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Return `array` on this device, copying it only if it is elsewhere."""

    @abstractmethod
    def fetch(self, array: Array, dtype: np.dtype) -> np.ndarray:
        """Return a 1-D array of records on the host. It may share memory with `array`."""

    def forest_of_tree(self, tree: Tree) -> Forest:
        starts, weights = np.array([0, len(tree.nodes)], np.int64), np.array([tree.weight], np.float32)
        return Forest(*map(self.asarray, (starts, weights, tree.nodes, tree.values)))

    @abstractmethod
    def find_unlisted(
        self, table: Blocks, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return values of each of `columns`, in rows of positive weight, that its row of `listed` lacks.

        `listed` is `(columns, BINS)`, sorted and padded with NaN. At least the first
        `UNLISTED_CAPACITY` finds are returned, with repeats.
        """

    @abstractmethod
    def bin_table(self, table: Blocks, cuts: np.ndarray, bins: Array) -> None:
        """Fill `bins`. `cuts` is `(columns, BINS)` in the table's type, padded with infinity."""

    @abstractmethod
    def gradient_kernels(self, work: Workspace, rows: Rows) -> GradientKernels: ...

    @abstractmethod
    def tree_kernels(self, work: Workspace, rows: Rows) -> TreeKernels: ...

    @abstractmethod
    def add_trees(self, forest: Forest, bins: Array, scores: Array) -> None:
        """Add each tree's weighted leaf values to `scores`, `(outputs, rows)`, in order."""

    @abstractmethod
    def find_leaves(self, forest: Forest, bins: Array) -> Array:
        """Return the int32 node that each row ends in, `(rows, trees)`."""

    @abstractmethod
    def probabilities(self, link: Link, raw: Array) -> Array:
        """Turn float64 raw scores `(rows, outputs)` into `(rows, classes)`."""

    @abstractmethod
    def sum_terms(self, term: Term, rows: Rows, scale: float) -> tuple[float, int]:
        """Return the largest weighted term, and the sum of the terms times `scale`, each rounded."""
