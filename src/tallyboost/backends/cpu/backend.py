"""The CPU back end."""

import numpy as np
from numpy.typing import DTypeLike

from tallyboost import paging
from tallyboost.arrays import Array, aligned_zeros, read_only, to_host
from tallyboost.backends.cpu import metrics, predict, sampling
from tallyboost.backends.cpu.ingest import CpuIngest
from tallyboost.backends.cpu.passes import CpuLossKernels, CpuPairKernels
from tallyboost.backends.cpu.schedule import CpuTreeKernels, kernel_weights, tasks
from tallyboost.backends.protocol import Backend, Forest
from tallyboost.backends.workspace import Derivatives, Rows, Workspace
from tallyboost.losses.objective import Link
from tallyboost.metrics.terms import Term


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return aligned_zeros(shape, dtype)

    def paged_bins(self, shape: tuple[int, int]) -> np.ndarray:
        return paging.temporary_bytes(shape[0] * shape[1]).reshape(shape)

    def free_bytes(self) -> int:
        return 1 << 34

    def asarray(self, array: Array) -> np.ndarray:
        return to_host(array)

    def fetch(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return array

    def write(self, array: np.ndarray, values: np.ndarray) -> None:
        array[: len(values)] = values

    def ingest(self) -> CpuIngest:
        return CpuIngest(self.threads)

    def take_features(self, bins: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
        listed = features.astype(np.uint32)
        self.threads.run(
            lambda task, _: sampling.take_features(bins, listed, task.start, task.stop, out),
            tasks(self.threads, len(bins), len(listed) / 2),
        )

    def loss_kernels(self, derivatives: Derivatives) -> CpuLossKernels:
        return CpuLossKernels(self.threads, derivatives)

    def pair_kernels(self, work: Workspace, rows: Rows) -> CpuPairKernels:
        return CpuPairKernels(self.threads, work, rows)

    def tree_kernels(self, work: Workspace, rows: Rows) -> CpuTreeKernels:
        return CpuTreeKernels(self.threads, work, rows)

    def add_trees(self, forest: Forest, bins: np.ndarray, scores: np.ndarray) -> None:
        # All read-only, so that training and prediction share one compiled kernel.
        trees = (forest.starts, forest.weights, _words(forest), forest.values, forest.outputs)
        arrays = [read_only(array) for array in (*trees, bins)]
        self.threads.run(
            lambda task, _: predict.add_trees(*arrays, task.start, task.stop, scores),
            tasks(self.threads, len(bins), len(forest.weights) * (8 + forest.outputs.shape[1])),
        )

    def find_leaves(self, forest: Forest, bins: np.ndarray) -> np.ndarray:
        leaves = np.empty((len(bins), len(forest.weights)), np.int32)
        arrays = [read_only(array) for array in (forest.starts, _words(forest), bins)]
        self.threads.run(
            lambda task, _: predict.find_leaves(*arrays, task.start, task.stop, leaves),
            tasks(self.threads, len(bins), 10 * len(forest.weights)),
        )
        return leaves

    def _exponentiate(self, link: Link, raw: np.ndarray) -> np.ndarray:
        out = np.empty_like(raw)
        self.threads.run(
            lambda rows, _: predict.apply_link(int(link), raw[rows], out[rows]),
            tasks(self.threads, len(raw), 10 * raw.shape[1]),
        )
        return out

    def sum_terms(
        self,
        term: Term,
        rows: Rows,
        compared: tuple[slice, Array, Array] | None,
        arguments: Array,
        scales: Array,
        counts: Array,
    ) -> None:
        part, *given = compared or (slice(0, rows.scores.shape[1]),)
        kernel = metrics.sum_over_predictions if compared else metrics.sum_over_scores
        arrays = tuple(map(read_only, given)) or (rows.scores, rows.base_score, rows.target)
        weights = kernel_weights(rows.weight_values)[part]
        inputs = (int(term), *arrays, rows.has_gaps, weights, arguments, scales)

        def sum_some(task: slice) -> np.ndarray:
            own = np.zeros_like(counts)
            kernel(*inputs, task.start, task.stop, own)
            return own

        cost = len(rows.scores) * (1 if term <= Term.RELATIVE_ERROR else 5)
        for largest, sums in self.threads.map(sum_some, tasks(self.threads, part.stop - part.start, cost)):
            np.maximum(counts[0], largest, out=counts[0])
            counts[1] += sums


def _words(forest: Forest) -> np.ndarray:
    return forest.nodes.view(np.uint32)
