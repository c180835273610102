"""The interface of a back end. Given equal inputs, every back end gives equal bits."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends import layout
from tallyboost.backends.device import Device, Meter
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.backends.workspace import RankedLists, RiskSets, Rows, Workspace
from tallyboost.exact.communicator import Shard
from tallyboost.exact.formulas import Formula
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics.sums import Sum
from tallyboost.model.ensemble import Model, Tree, join_trees
from tallyboost.utils.arrays import Array, row_ranges
from tallyboost.utils.phases import DeviceClock, Phase
from tallyboost.utils.threads import ThreadPool

_WORTH_TRIMMING = 4 << 20
_TILE_BYTES = 256 << 10

MAY_COMPILE = ContextVar("may_compile", default=True)
"""While this is false, a CPU kernel that the cache lacks raises `NotCompiledError`."""


class NotCompiledError(Exception):
    pass


Compared = tuple[slice, Array, Array]
"""A range of rows, with its values and its `y`, both float64 `(sums or 1, rows)`."""


class Floats(Protocol):
    """A table that yields any range of its rows as floats, in any layout, with NaN for missing."""

    n_rows: int
    n_columns: int
    dtype: np.dtype
    on_gpu: bool
    copies: bool
    """Whether a block is a copy, and not a view."""
    spare_bytes: int
    """The bytes that `read` needs for each row, besides the block."""

    def read(self, rows: slice, buffer: np.ndarray | None = None) -> Array:
        """Return some rows. A copy may be made in `buffer`, a flat array of `dtype`."""


def row_bytes(table: Floats) -> int:
    """Return the memory that reading takes for each row."""
    return table.copies * table.n_columns * table.dtype.itemsize + table.spare_bytes


class Ingest(Protocol):
    """The passes that bin a table. `scratch` bounds their device memory, but for copies of arguments."""

    def find_unlisted(
        self, table: Floats, columns: np.ndarray, listed: np.ndarray, weights: np.ndarray | None, scratch: int
    ) -> list[np.ndarray]:
        """Return values of each of `columns`, in rows of positive weight, that its row of `listed` lacks.

        `listed` is `(columns, BINS)`, sorted and padded with NaN. At least the first
        `UNLISTED_CAPACITY` finds are returned, with repeats. Half of `scratch` must hold `SEARCH_BYTES`
        for each column.
        """

    def bin_table(
        self, table: Floats, cuts: np.ndarray, bins: Array, first_column: int, scratch: int
    ) -> None:
        """Fill `bins` from `first_column` on.

        `cuts` is `(columns, BINS)` in the table's type, padded with infinity.
        """


@dataclass(frozen=True)
class Forest:
    """Some trees' arrays (see `Model`), on a device."""

    starts: Array
    weights: Array
    nodes: Array
    values: Array
    outputs: Array

    def scratch_bytes(self, n_rows: int, n_threads: int) -> int:
        """Return what adding the trees allocates, beyond a copy of the scores."""
        return 0

    def trees(self, first: int, last: int) -> "Forest":
        own = slice(first, last)
        if (first, last) == (0, len(self.weights)):
            return self
        return Forest(
            self.starts[first : last + 1], self.weights[own], self.nodes, self.values, self.outputs[own]
        )


class LossKernels(Protocol):
    """Passes over one set's derivatives. `leaves` is each row's int32 node; `outputs` is int32 too."""

    def refresh(self) -> None:
        """Catch up with changed scores."""

    def project_gradients(self, work: Workspace) -> None:
        """Write each sketch output's float gradient pairs to the workspace, and note the largest."""

    def sum_by_leaf(
        self, outputs: np.ndarray, leaves: Array, n_nodes: int, scales: np.ndarray, squared: bool
    ) -> tuple[Array, Array]:
        """Sum weighted Hessians and gradients (or `squared` gradients), times `scales`, each rounded.

        Return int64: the bits of the largest float64 magnitudes `(outputs, 2)`, like `scales`, and the sums
        `(outputs, nodes, 2)`.
        """

    def count_residuals(
        self, outputs: np.ndarray, leaves: Array, prefixes: np.ndarray, shift: int, bits: int, scale: float
    ) -> Array:
        """Sum weights, times `scale` and rounded up, by one digit of the residuals' sorting keys.

        The digit is the `bits` bits above `shift`. Only keys whose higher bits are their leaf's entry of
        `prefixes`, uint32 `(outputs, nodes)`, count. Return int64 `(outputs, nodes, 2**bits)`.
        """


class PairKernels(Protocol):
    """The steps from float pairs to integers; `fixed_point` has the rule."""

    def count_sizes(self) -> Array:
        """Return how many rows of positive weight have each of the `N_SIZES` sizes, as int64."""

    def sample_share(self, key: np.uint64, counts: Array, share: float) -> None:
        """Set `Workspace.sample` to the steepest slope that keeps at most a `share` of the counted rows."""

    def sum_magnitudes(self) -> None: ...

    def sample_within(self, key: np.uint64, noise: float, shares: tuple[float, float], n_rows: int) -> None:
        """Set `Workspace.sample`, from the magnitudes, to add about `noise` to the gain of a fixed split.

        Its share is at least the first of `shares`. Past the second, it takes all rows.
        """

    def quantize(self, total_repeats: float) -> None:
        """Choose `Workspace.steps`, and round the pairs to multiples of them.

        A row in the sample is first divided by its chance. Any other gets zeros.
        """


class RiskKernels(Protocol):
    """The steps of Cox's loss, in their order. `scores` is `(rows,)`, and `top` all workers' highest."""

    def find_risks(self, scores: Array, top: float) -> None:
        """Write `risks`, and raise `largest`."""

    def sum_risks(self) -> None:
        """Add the risks to `sums`."""

    def accumulate(self) -> None:
        """Write `at_risk`, `hazards` and `offsets`, and clear `largest` and `sums`."""

    def write_gradients(self, scores: Array, top: float, gradient: Array, hessian: Array) -> None: ...


class TreeKernels(Protocol):
    """The steps of a wave. They read their work from the workspace, and do nothing once it is done."""

    def start_tree(self, key: np.uint64) -> None:
        """Sample the root's rows, and make the root the one new node."""

    def run_waves(self) -> bool:
        """Search the root and do all waves in one call, if that is quicker than step by step, and say so."""

    def select(self) -> None:
        """Give children, and slots for their histograms, to the nodes that must split next."""

    def partition(self) -> None:
        """Hand those nodes' rows to their children, and count them in `new_node_rows`."""

    def build_histograms(self, first_feature: int) -> None:
        """Sum the pairs of each smaller child's rows by bin, for one block of features."""

    def find_splits(self, first_feature: int) -> None:
        """Get the larger children's histograms by subtraction, and each new node's best split so far."""

    def add_grown(self, forest: Forest, entries: np.ndarray, rows: Rows) -> bool:
        """Add the finished tree to the scores of `rows`, if partition's work gives a shortcut, and say so.

        `entries` has each of its nodes' place in the node table, or NONE.
        """


TREE_PHASES: dict[str, Phase] = {
    "start_tree": "partition",
    "select": "schedule",
    "partition": "partition",
    "build_histograms": "histograms",
    "find_splits": "splits",
}
"""The phase that the profiler counts each of those steps in."""


class Backend(ABC):
    """A device and some host threads, to be used in a `with` block."""

    device: Device
    xp: Any
    """The array module, NumPy or CuPy."""

    def __init__(self, n_jobs: int | None) -> None:
        self._use(ThreadPool(n_jobs))
        self.meter = Meter()
        self.page_bytes: int | None = None
        """The most bytes of mapped bins that a CPU has in memory. If it is set, new bins are paged."""

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def on_gpu(self) -> bool:
        return not self.device.is_host

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.threads.close()

    @contextmanager
    def scheduled(self, n_threads: int, page_bytes: int | None) -> Iterator[Self]:
        """Yield a back end on the same device and meter that keeps to a memory plan's schedule."""
        other = copy.copy(self)
        other.page_bytes = page_bytes
        if n_threads != self.threads.size:
            other._use(ThreadPool(n_threads))
            other.threads.limit = self.threads.limit
        try:
            yield other
        finally:
            if other.threads is not self.threads:
                other.threads.close()

    def _use(self, threads: ThreadPool) -> None:
        self.threads = threads

    def preparing_to_train(self, n_bytes: int) -> AbstractContextManager[None]:
        """Return a context in which the kernels for a fit of `n_bytes` may compile. Its end waits."""
        return nullcontext()

    def own_stream(self) -> AbstractContextManager[None]:
        """Return a context whose work does not queue with that of other threads."""
        return nullcontext()

    def synchronize(self) -> None:  # noqa: B027  (a CPU queues nothing)
        """Wait for the work that this thread has queued, so that others may use its results."""

    def clock(self) -> DeviceClock | None:
        """Return what times this thread's steps, if the host's clock cannot."""
        return None

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def paged_bins(self, shape: tuple[int, int]) -> Array:
        """Return uint8 zeros that kernels can use, but that lie outside the device's memory."""

    def new_bins(self, shape: tuple[int, int]) -> Array:
        return self.paged_bins(shape) if self.page_bytes else self.zeros(shape, np.uint8)

    def transposed(self, bins: Array) -> Array:
        """Return a copy of `bins` by column, for `Rows.by_column`."""
        columns, tiles = self.new_bins(bins.shape[::-1]), row_ranges(len(bins), _TILE_BYTES // bins.shape[1])
        self.threads.run(lambda rows, _: self.xp.copyto(columns[:, rows], bins[rows].T), tiles)
        return columns

    @abstractmethod
    def free_bytes(self) -> int:
        """Return how much more this process can allocate on the device."""

    def trim(self, n_bytes: int) -> None:
        """Give the memory of freed arrays back to the system, if work of that size makes it worthwhile."""
        if n_bytes >= _WORTH_TRIMMING:
            self._trim()

    @abstractmethod
    def _trim(self) -> None: ...

    @abstractmethod
    def holds(self, array: Array) -> bool:
        """Say whether `array` is on this device."""

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Return `array` on this device, copying it only if it is elsewhere."""

    def held_copy(self, array: np.ndarray) -> Array:
        """Return a host array on this device, and count it as one of the fit's buffers."""
        return self.meter.add(self.asarray(array))

    def held_bins(self, bins: Array) -> Array:
        """Return dense or sparse bins from the host on this device, and count them likewise."""
        return bins.moved(self.held_copy) if isinstance(bins, SparseBins) else self.held_copy(bins)

    @abstractmethod
    def fetch(self, array: Array, dtype: np.dtype) -> np.ndarray:
        """Return a 1-D array of records on the host. It may share memory with `array`."""

    @abstractmethod
    def write(self, array: Array, values: np.ndarray) -> None:
        """Copy host `values` over the first entries of `array`."""

    def workspace(self, settings: Any, n_coefficients: int, shard: Shard) -> Workspace:
        work = Workspace(self.zeros, settings, n_coefficients)
        self.write(work.device_settings, np.frombuffer(settings.tobytes(), layout.SETTINGS))
        self.write(work.parts, np.stack([shard.starts, np.append(shard.firsts, 0)]))
        return work

    def forest_of(self, trees: Sequence[Tree]) -> Forest:
        return Forest(*map(self.asarray, join_trees(trees) if len(trees) > 1 else trees[0].as_forest()))

    def forest_of_model(self, model: Model) -> Forest:
        arrays = (model.tree_starts, model.tree_weights, model.nodes, model.values, model.tree_outputs)
        return Forest(*map(self.asarray, arrays))

    @abstractmethod
    def ingest(self) -> Ingest: ...

    @abstractmethod
    def take_features(self, bins: Array, features: np.ndarray, out: Array) -> None:
        """Copy the columns `features` of `bins` to the first columns of `out`."""

    @abstractmethod
    def loss_kernels(self, loss: Objective, arguments: Array, rows: Rows) -> LossKernels:
        """Bind a loss, with its `kernel_arguments`, to a set. Derivatives are never stored in full."""

    @abstractmethod
    def ranking_gradients(self, lists: RankedLists, scores: Array, gradient: Array, hessian: Array) -> None:
        """Write the float32 derivatives of the listed rows. `scores` goes on with those of other workers."""

    @abstractmethod
    def risk_kernels(self, sets: RiskSets) -> RiskKernels: ...

    @abstractmethod
    def map_bounds(
        self,
        formula: Formula,
        scores: Array,
        bounds: Array,
        offset: float,
        scale: float,
        outs: Sequence[Array],
    ) -> None:
        """Write both results of `formula(offset + score, *bounds, scale)` as float32, for each row."""

    @abstractmethod
    def pair_kernels(self, work: Workspace, rows: Rows) -> PairKernels: ...

    @abstractmethod
    def tree_kernels(self, work: Workspace, rows: Rows) -> TreeKernels: ...

    @abstractmethod
    def add_trees(self, forest: Forest, bins: Array, scores: Array) -> None:
        """Add each tree's weighted leaf values to `scores`, `(outputs, rows)`, in order."""

    @abstractmethod
    def find_leaves(self, forest: Forest, bins: Array) -> Array:
        """Return the int32 node that each row ends in, `(rows, trees)`."""

    @abstractmethod
    def _exponentiate(self, link: Link, raw: Array) -> Array: ...

    def apply_link(self, link: Link, raw: Array) -> Array:
        """Turn float64 raw scores `(rows, outputs)` into predictions of the same shape."""
        if link.is_linear:
            return self.xp.sort(raw, axis=1) if link is Link.SORTED else raw
        return self._exponentiate(link, self.xp.ascontiguousarray(raw))

    @abstractmethod
    def sum_metric(
        self, wanted: Sum, rows: Rows, compared: Compared | None, arguments: Array, scales: Array, out: Array
    ) -> None:
        """Add some rows to the `wanted` sum in `out`, int64 `(2, sums)`, without waiting for the device.

        It holds the bits of each largest term, then the sums of the terms times their scales, rounded.
        `arguments` and `scales` are float64 on this device, one for each sum. Without `compared`, the
        formula reads all the scores and targets of `rows`. Unknown cells add nothing.
        """
