"""The CPU back end."""

import mmap
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends.cpu import usual_kernels
from tallyboost.backends.cpu.buffers import CpuBuffers, CpuDevice
from tallyboost.backends.cpu.ingest import CpuIngest
from tallyboost.backends.cpu.kernels import metrics, predict, ranking, sampling, sparse_rows, survival
from tallyboost.backends.cpu.kernels.predict_simd import SimdForest, simd_forest
from tallyboost.backends.cpu.passes import CpuLossKernels, CpuPairKernels, CpuRiskKernels
from tallyboost.backends.cpu.runtime.launch import Launch, kernel_weights
from tallyboost.backends.cpu.runtime.launcher import Launcher, python_tasks
from tallyboost.backends.cpu.tree_kernels import CpuSparseTreeKernels, CpuTreeKernels
from tallyboost.backends.device import nbytes
from tallyboost.backends.protocol import Backend, Compared, Forest
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.backends.workspace import RankedLists, RiskSets, Rows, Workspace
from tallyboost.exact.formulas import Formula
from tallyboost.losses.objective import Link, Objective
from tallyboost.losses.ranking import Ranking
from tallyboost.metrics.sums import Reads, Sum
from tallyboost.model.ensemble import Model
from tallyboost.utils import host_memory, paging
from tallyboost.utils.arrays import Array, aligned_zeros, on_gpu, read_only, row_ranges, to_host
from tallyboost.utils.threads import ThreadPool

_MIN_MAPPED = 4 << 20


class CpuBackend(Backend):
    device = CpuDevice("cpu")
    xp = np

    def _use(self, threads: ThreadPool) -> None:
        self.threads, self._launcher = threads, Launcher(threads)

    def preparing_to_train(self, n_bytes: int) -> AbstractContextManager[None]:
        return usual_kernels.compiling_once(self.threads.size, n_bytes)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Large buffers are mapped anew, and touched now so that a late, deep tree cannot run out of memory.

        On the heap they could outlive their thread, whose heap could then not be trimmed. NumPy would also
        mark that part of the heap for huge pages, which makes later small allocations take 2 MiB at a time.
        """
        if (size := nbytes(dtype, *shape)) < _MIN_MAPPED:
            return self.meter.add(aligned_zeros(shape, dtype))
        memory = host_memory.fresh_bytes(size)
        pages = memory[:: mmap.PAGESIZE]
        self.threads.run(lambda task, _: pages[task].fill(0), python_tasks(self.threads, len(pages), 400))
        return self.meter.add(memory.view(dtype).reshape(shape))

    def paged_bins(self, shape: tuple[int, int]) -> np.ndarray:
        return paging.temporary_bytes(shape[0] * shape[1]).reshape(shape)

    def free_bytes(self) -> int:
        return host_memory.free_bytes()

    def _trim(self) -> None:
        host_memory.trim(self.threads)

    def holds(self, array: Array) -> bool:
        return not on_gpu(array)

    def asarray(self, array: Array) -> np.ndarray:
        return to_host(array)

    def fetch(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return array

    def write(self, array: np.ndarray, values: np.ndarray) -> None:
        array[: len(values)] = values

    def ingest(self) -> CpuIngest:
        return CpuIngest(self.threads)

    def take_features(self, bins: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
        take = sampling.take_features(read_only(bins), features.astype(np.uint32), out)
        self._over_rows(take, len(features) / 2, bins, out)

    def loss_kernels(self, loss: Objective, arguments: Array, rows: Rows) -> CpuLossKernels:
        return CpuLossKernels(self._launcher, loss, arguments, rows)

    def ranking_gradients(self, lists: RankedLists, scores: Array, gradient: Array, hessian: Array) -> None:
        listed, arrays = (lists.spans, lists.rows, lists.gains), (scores, gradient, hessian)
        if lists.method == Ranking.LISTWISE:
            launch, row_cost = ranking.list_gradients(*listed, *arrays), 10
        else:
            discounts = lists.discounts, lists.tail_discounts
            launch, row_cost = ranking.pair_gradients(lists.method, *listed, *discounts, *arrays), 50
        self._launcher.run(
            launch, range(len(lists.spans)), row_cost * len(lists.rows) / max(len(lists.spans), 1)
        )

    def risk_kernels(self, sets: RiskSets) -> CpuRiskKernels:
        return CpuRiskKernels(self._launcher, sets)

    def map_bounds(
        self,
        formula: Formula,
        scores: Array,
        bounds: Array,
        offset: float,
        scale: float,
        outs: Sequence[Array],
    ) -> None:
        inputs = (survival.loop_over(formula), scores, bounds, np.array([offset, scale]))
        self._launcher.run(survival.map_bounds(*inputs, *outs), range(len(scores)), 20)

    def pair_kernels(self, work: Workspace, rows: Rows) -> CpuPairKernels:
        return CpuPairKernels(self._launcher, work, rows)

    def tree_kernels(self, work: Workspace, rows: Rows) -> CpuTreeKernels:
        sizes = (rows.bins.shape[1], self.threads.size, self.page_bytes)
        kind = CpuSparseTreeKernels if work.settings.n_cells else CpuTreeKernels
        return kind(self._launcher, work, rows, CpuBuffers(self.zeros, work.settings, *sizes))

    def forest_of_model(self, model: Model) -> SimdForest:
        return simd_forest(model)

    def add_trees(self, forest: Forest, bins: Array, scores: np.ndarray) -> None:
        if isinstance(bins, SparseBins):
            return self._walk_sparse(forest, bins, scores, np.empty((0, 0), np.int32))
        if isinstance(forest, SimdForest) and forest.prefers_simd(len(bins)):
            return forest.add_in_threads(self.threads, read_only(bins), scores)
        row_cost = len(forest.weights) * (12 + forest.outputs.shape[1])
        self._over_rows(predict.add_trees(*_arrays_of(forest), read_only(bins), scores), row_cost, bins)

    def find_leaves(self, forest: Forest, bins: Array) -> np.ndarray:
        leaves = self.meter.add(np.empty((len(bins), len(forest.weights)), np.int32))
        if isinstance(bins, SparseBins):
            self._walk_sparse(forest, bins, np.empty((0, 0), np.float32), leaves)
            return leaves
        arrays = [read_only(array) for array in (forest.starts, _words(forest), bins)]
        self._over_rows(predict.find_leaves(*arrays, leaves), 12 * len(forest.weights), bins)
        return leaves

    def _walk_sparse(self, forest: Forest, bins: SparseBins, scores: np.ndarray, leaves: np.ndarray) -> None:
        walk = sparse_rows.walk_trees(*_arrays_of(forest), tuple(map(read_only, bins.arrays)), scores, leaves)
        row_cost = 2 * len(bins.entries) / max(len(bins), 1) + len(forest.weights) * (
            20 + forest.outputs.shape[1]
        )
        self._launcher.run(walk, range(len(bins)), row_cost)

    def _over_rows(self, launch: Launch, row_cost: float, *bins: np.ndarray) -> None:
        n_rows, width = len(bins[0]), sum(table.shape[1] for table in bins)
        for page in row_ranges(n_rows, self.page_bytes // width if self.page_bytes else n_rows):
            self._launcher.run(launch, range(page.start, page.stop), row_cost)
            for table in bins if self.page_bytes else ():
                paging.release(table[page])

    def _exponentiate(self, link: Link, raw: np.ndarray) -> np.ndarray:
        out = np.empty_like(raw)
        self.threads.run(
            lambda rows, _: predict.apply_link(int(link), raw[rows], out[rows]),
            python_tasks(self.threads, len(raw), 10 * raw.shape[1]),
        )
        return out

    def sum_metric(
        self, wanted: Sum, rows: Rows, compared: Compared | None, arguments: Array, scales: Array, out: Array
    ) -> None:
        part, *given = compared or (slice(0, rows.scores.shape[1]),)
        values, y = map(read_only, given) if given else (rows.scores, rows.target)
        sums = (kernel_weights(rows.weight_values)[part], scales, out)
        if wanted.formula is None:
            launch = metrics.sum_over_rows(int(wanted.reads), values, rows.base_score, y, *sums)
        else:
            kernel = metrics.sum_over_predictions if compared else metrics.sum_over_scores
            loop = metrics.loop_over(wanted.formula, wanted.reads is Reads.RAW_SCORE, values.dtype)
            launch = kernel(loop, values, rows.base_score, y, rows.has_missing_y, arguments, *sums)
        cost = len(rows.scores) * (1 if wanted.reads is Reads.ERROR else 5)
        self._launcher.run(launch, range(part.stop - part.start), cost)


def _arrays_of(forest: Forest) -> list[np.ndarray]:
    """All are read-only, so that training and prediction share one compiled kernel."""
    arrays = forest.starts, forest.weights, _words(forest), forest.values, forest.outputs
    return [read_only(array) for array in arrays]


def _words(forest: Forest) -> np.ndarray:
    return forest.nodes.view(np.uint32)
