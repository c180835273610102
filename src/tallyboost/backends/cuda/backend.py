"""The CUDA back end. All its work goes on the caller's current stream."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary

import cupy
import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends.cuda import devices, header
from tallyboost.backends.cuda.buffers import BLOCK, PLAIN_SHARED_BYTES, WARP, CudaBuffers, CudaDevice
from tallyboost.backends.cuda.ingest import CudaIngest
from tallyboost.backends.cuda.launch import CudaClock, Launcher, stacked
from tallyboost.backends.cuda.passes import CudaLossKernels, CudaPairKernels, CudaRiskKernels
from tallyboost.backends.cuda.tree_kernels import CudaTreeKernels
from tallyboost.backends.protocol import Backend, Compared, Forest
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.backends.workspace import RankedLists, RiskSets, Rows, Workspace
from tallyboost.exact.formulas import Formula
from tallyboost.losses.objective import Link, Objective
from tallyboost.losses.ranking import Ranking
from tallyboost.metrics.sums import Sum
from tallyboost.model.ensemble import Model, Tree, join_trees
from tallyboost.utils.arrays import Array, beside, copy_to_gpu, on_device, on_gpu, to_host, wait_for
from tallyboost.utils.sizes import MemoryLimitError, describe

_MAX_KEPT_BYTES = 256 << 20
_MIN_TREES_IN_SHARED = 8  # copying a row to shared memory costs about as much as three trees' reads of it

_last_upload: WeakKeyDictionary[Model, dict[tuple[int, int], Forest]] = WeakKeyDictionary()
"""The trees of the last model to predict, by device and stream, as CuPy reuses memory in stream order."""


class CudaBackend(Backend):
    """The back end of one GPU. CuPy has no arrays of records, so those are bytes along a further axis."""

    xp = cupy

    def __init__(self, index: int | None, n_jobs: int | None) -> None:
        super().__init__(n_jobs)
        self._index = cupy.cuda.Device(index).id
        self.device = CudaDevice(f"cuda:{self._index}")
        self._launcher = Launcher(self._index)
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(on_device(self._index))
            stack.enter_context(devices.in_use(self._index))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()
        super().__exit__(*exception)

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        try:
            with cupy.cuda.Stream():  # a blocking one, as cuDF and PyTorch work on the default stream
                yield
        finally:
            self._trim()  # CuPy keeps a stream's freed blocks for that stream alone

    def synchronize(self) -> None:
        wait_for(cupy.cuda.get_current_stream())

    def clock(self) -> CudaClock:
        return CudaClock()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        dtype = np.dtype(dtype)
        shape = tuple(map(int, (*shape, dtype.itemsize) if dtype.names else shape))
        return self.meter.add(cupy.zeros(shape, np.uint8 if dtype.names else dtype))

    def paged_bins(self, shape: tuple[int, int]) -> Array:
        """Return pinned host memory, which kernels read at the same address as the host."""
        size = max(shape[0] * shape[1], 1)
        try:
            pinned = cupy.cuda.PinnedMemory(size, cupy.cuda.runtime.hostAllocMapped)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryLimitError(
                f"the bins do not fit on {self.name}, and {describe(size)} of host memory cannot be pinned "
                f"for them ({error}): raise memory_limit, or use more workers"
            ) from None
        mapped = cupy.cuda.UnownedMemory(pinned.ptr, size, pinned, self._index)
        bins = cupy.ndarray(shape, np.uint8, cupy.cuda.MemoryPointer(mapped, 0))
        bins.fill(0)
        return bins

    def free_bytes(self) -> int:
        with on_device(self._index):
            return devices.free_bytes()

    def _trim(self) -> None:
        devices.trim()

    def holds(self, array: Array) -> bool:
        return on_gpu(array) and array.device.id == self._index

    def asarray(self, array: Array) -> Array:
        if not on_gpu(array):
            host = _plain(array)
            # Unlike cupy.asarray, this pins no host memory of the array's size.
            copy = self.meter.add(cupy.empty(host.shape, host.dtype))
            copy_to_gpu(copy, host)
            return copy
        if array.device.id == self._index:
            return array
        with beside(array):  # nothing else orders two devices' streams
            array = cupy.ascontiguousarray(array)
            self.synchronize()
        copy = cupy.asarray(array)
        self.synchronize()
        return copy

    def fetch(self, array: Array, dtype: np.dtype) -> np.ndarray:
        return to_host(array).view(dtype)[:, 0]

    def write(self, array: Array, values: np.ndarray) -> None:
        if values.size:
            copy_to_gpu(array[: len(values)], _plain(values))

    def forest_of(self, trees: Sequence[Tree]) -> Forest:
        """Upload the trees in one copy instead of five, as this is on every round's critical path."""
        parts = [_plain(part) for part in join_trees(trees)]
        packed = self.asarray(np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8))
        ends = np.cumsum([part.nbytes for part in parts]).tolist()
        pieces = (packed[end - part.nbytes : end] for part, end in zip(parts, ends, strict=True))
        return Forest(*(piece.view(p.dtype).reshape(p.shape) for piece, p in zip(pieces, parts, strict=True)))

    def forest_of_model(self, model: Model) -> Forest:
        place = (self._index, cupy.cuda.get_current_stream().ptr)
        if (forest := _last_upload.get(model, {}).get(place)) is None:
            _last_upload.clear()
            forest = super().forest_of_model(model)
            if model.nodes.nbytes + model.values.nbytes <= _MAX_KEPT_BYTES:
                _last_upload[model] = {place: forest}
        return forest

    def ingest(self) -> CudaIngest:
        return CudaIngest(self._launcher, self.asarray, self.threads)

    def take_features(self, bins: Array, features: np.ndarray, out: Array) -> None:
        listed = (self.asarray(features.astype(np.int32)), len(features))
        tables = (bins, *bins.shape, *listed, out.shape[1], out.view(np.uint32))
        self._launcher.run("sampling.take_features", self._launcher.blocks(out.size // 4), *tables)

    def loss_kernels(self, loss: Objective, arguments: Array, rows: Rows) -> CudaLossKernels:
        return CudaLossKernels(self._launcher, self.asarray, loss, arguments, rows)

    def ranking_gradients(self, lists: RankedLists, scores: Array, gradient: Array, hessian: Array) -> None:
        listed = (len(lists.spans), lists.spans, lists.rows, lists.gains)
        grid, arrays = -(-len(lists.spans) // (BLOCK // WARP)), (scores, len(gradient), gradient, hessian)
        if lists.method == Ranking.LISTWISE:
            self._launcher.run("ranking.list_gradients", grid, *listed, *arrays)
        else:
            discounts = lists.discounts, lists.tail_discounts
            self._launcher.run("ranking.pair_gradients", grid, lists.method, *listed, *discounts, *arrays)

    def risk_kernels(self, sets: RiskSets) -> CudaRiskKernels:
        return CudaRiskKernels(self._launcher, sets)

    def map_bounds(
        self,
        formula: Formula,
        scores: Array,
        bounds: Array,
        offset: float,
        scale: float,
        outs: Sequence[Array],
    ) -> None:
        inputs = (header.BOUNDS_FORMULAS.index(formula), len(scores), scores, bounds)
        numbers = np.float64(offset), np.float64(scale)
        self._launcher.run("survival.map_bounds", -(-len(scores) // BLOCK), *inputs, *numbers, *outs)

    def pair_kernels(self, work: Workspace, rows: Rows) -> CudaPairKernels:
        return CudaPairKernels(self._launcher, work, rows)

    def tree_kernels(self, work: Workspace, rows: Rows) -> CudaTreeKernels:
        return CudaTreeKernels(self._launcher, work, rows, CudaBuffers(self.zeros, work.settings))

    def add_trees(self, forest: Forest, bins: Array, scores: Array) -> None:
        if isinstance(bins, SparseBins):
            self._walk_sparse(forest, bins, scores, None)
        elif len(forest.weights):
            leaves = (forest.weights, forest.values, forest.outputs, forest.outputs.shape[1])
            tile_bytes = BLOCK * bins.shape[1]
            in_shared = len(forest.weights) >= _MIN_TREES_IN_SHARED and tile_bytes <= PLAIN_SHARED_BYTES
            arguments = (*_walk(forest, bins), *leaves, in_shared, scores)
            grid = -(-len(bins) // BLOCK)
            self._launcher.run("predict.add_trees", grid, *arguments, shared_bytes=in_shared * tile_bytes)

    def find_leaves(self, forest: Forest, bins: Array) -> Array:
        leaves = self.meter.add(cupy.empty((len(bins), len(forest.weights)), np.int32))
        if isinstance(bins, SparseBins):
            self._walk_sparse(forest, bins, None, leaves)
        elif len(forest.weights):
            self._launcher.run("predict.find_leaves", -(-len(bins) // BLOCK), *_walk(forest, bins), leaves)
        return leaves

    def _walk_sparse(self, forest: Forest, bins: SparseBins, scores: Array, leaves: Array) -> None:
        trees = (forest.starts, len(forest.weights), forest.nodes)
        values = (forest.weights, forest.values, forest.outputs, forest.outputs.shape[1])
        grid = -(-len(bins) // BLOCK) if len(forest.weights) else 0
        self._launcher.run(
            "predict.walk_sparse", grid, *trees, *bins.arrays, len(bins), *values, scores, leaves
        )

    def _exponentiate(self, link: Link, raw: Array) -> Array:
        out = cupy.empty_like(raw)
        self._launcher.run("predict.apply_link", -(-len(raw) // BLOCK), link, *raw.shape, raw, out)
        return out

    def sum_metric(
        self, wanted: Sum, rows: Rows, compared: Compared | None, arguments: Array, scales: Array, out: Array
    ) -> None:
        part, *given = compared or (slice(0, rows.scores.shape[1]), None, None)
        n_rows, n_sums = part.stop - part.start, len(scales)
        grid = stacked(-(-self._launcher.blocks(n_rows * n_sums) // n_sums), n_sums)
        formula = 0 if wanted.formula is None else header.METRIC_FORMULAS.index(wanted.formula)
        sizes = (wanted.reads, formula, len(rows.scores), n_rows, n_sums)
        weights = None if rows.weight_values is None else rows.weight_values[part]
        inputs = (rows.scores, rows.base_score, rows.target, weights, *given)
        n_given = (0 if array is None else len(array) for array in given)
        self._launcher.run("metrics.sum_metric", grid, *sizes, *inputs, *n_given, arguments, scales, out)


def _plain(array: np.ndarray) -> np.ndarray:
    array = np.ascontiguousarray(array)
    return array[..., None].view(np.uint8) if array.dtype.names else array


def _walk(forest: Forest, bins: Array) -> tuple[Any, ...]:
    return forest.starts, len(forest.weights), forest.nodes, bins, *bins.shape
