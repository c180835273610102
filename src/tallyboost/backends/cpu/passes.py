"""The CPU's passes over all rows, divided among threads. No choice made here changes the model."""

import itertools
import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from tallyboost.backends.cpu.buffers import max_partial_bytes
from tallyboost.backends.cpu.kernels import gradients, losses, row_sampling
from tallyboost.backends.cpu.kernels.leaves import count_residuals, sum_by_leaf
from tallyboost.backends.cpu.runtime.launch import Launch, kernel_weights
from tallyboost.backends.cpu.runtime.launcher import Launcher, python_tasks
from tallyboost.backends.layout import N_SIZES
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.losses.objective import Objective
from tallyboost.utils.arrays import Array, row_ranges


class CpuLossKernels:
    def __init__(self, launcher: Launcher, loss: Objective, arguments: np.ndarray, rows: Rows) -> None:
        self._launcher, self._threads, self._rows = launcher, launcher.threads, rows
        self._n_rows = n_rows = rows.scores.shape[1]
        self._normalizers = np.empty((2, n_rows if loss.has_normalizers else 0))
        loop = losses.loop_over(loss.derivatives, loss.adds_base_score, loss.has_normalizers)
        source = (loop, arguments, rows.scores, rows.target, self._normalizers, rows.has_missing_y)
        self._weights = kernel_weights(rows.weight_values)
        self._inputs = (source, self._weights, rows.weights.max_repeats > 0)
        self._has_constant_hessian = loss.has_constant_hessian and not rows.has_missing_y
        self._projections = WeakKeyDictionary[Workspace, Launch]()  # a launch would keep its buffers alive

    def refresh(self) -> None:
        scores, base = self._rows.scores, self._rows.base_score
        if self._normalizers.size:
            self._launcher.run(
                losses.normalize(scores, base, self._normalizers), range(self._n_rows), 3 * len(scores)
            )

    def project_gradients(self, work: Workspace) -> None:
        if work not in self._projections:
            outputs = (work.sketch_outputs, work.coefficients, work.gradient_pairs, work.magnitudes[0])
            self._projections[work] = gradients.project_gradients(*self._inputs, *outputs)
        cost = 2 * (len(work.sketch_outputs) + len(work.coefficients))
        self._launcher.run(self._projections[work], range(self._n_rows), cost)

    def sum_by_leaf(
        self, outputs: np.ndarray, leaves: np.ndarray, n_nodes: int, scales: np.ndarray, squared: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        def add(own: slice, rows: slice, *out: np.ndarray) -> None:
            inputs = (*self._inputs, self._has_constant_hessian, outputs[own], leaves, scales[own], squared)
            sum_by_leaf(*inputs, rows.start, rows.stop, *out)

        largest, sums = self._by_outputs_and_rows(add, len(outputs), (2,), (n_nodes, 2))
        return largest.max(axis=0), _total(sums)

    def count_residuals(
        self, outputs: np.ndarray, leaves: Array, prefixes: np.ndarray, shift: int, bits: int, scale: float
    ) -> np.ndarray:
        def count(own: slice, rows: slice, counts: np.ndarray) -> None:
            inputs = (self._rows.scores, self._rows.target, self._weights, scale, outputs[own], leaves)
            count_residuals(*inputs, prefixes[own], shift, bits, rows.start, rows.stop, counts)

        (counts,) = self._by_outputs_and_rows(count, len(outputs), (prefixes.shape[1], 1 << bits))
        return _total(counts)

    def _by_outputs_and_rows(
        self, work: Callable[..., None], n_outputs: int, *shapes: tuple[int, ...]
    ) -> list[np.ndarray]:
        """Return int64 arrays `(stretches of rows, outputs, *shape)` that `work` has filled.

        Outputs are free to split on, while each stretch of rows needs results of its own.
        """
        by_output = python_tasks(self._threads, n_outputs, 2 * self._n_rows)
        few_outputs = len(by_output) < 2 * self._threads.size
        by_row = (few_outputs and python_tasks(self._threads, self._n_rows, 2)) or [slice(0, self._n_rows)]
        fitting = max(max_partial_bytes(self._n_rows) // (8 * n_outputs * sum(map(math.prod, shapes))), 1)
        if len(by_row) > fitting:
            by_row = row_ranges(self._n_rows, -(-self._n_rows // fitting))
        results = [np.zeros((len(by_row), n_outputs, *shape), np.int64) for shape in shapes]

        def run(item: tuple[slice, int], _: int) -> None:
            own, stretch = item
            work(own, by_row[stretch], *(result[stretch, own] for result in results))

        self._threads.run(run, list(itertools.product(by_output, range(len(by_row)))))
        return results


def _total(stretches: np.ndarray) -> np.ndarray:
    for stretch in stretches[1:]:
        stretches[0] += stretch
    return stretches[0]


class CpuPairKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows) -> None:
        self._launcher, self._work, self._n_rows = launcher, work, len(rows.bins)
        self._weights = weights = kernel_weights(rows.weight_values)
        self._max_repeats = rows.weights.max_repeats
        self._repeats = repeats = weights if self._max_repeats else kernel_weights(None)
        self._sum_magnitudes = gradients.sum_magnitudes(work.gradient_pairs, repeats, *work.magnitudes)
        drawn = (work.parts, work.sample, work.sketch_outputs)
        self._quantize = gradients.quantize(*drawn, work.gradient_pairs, repeats, work.steps)

    def count_sizes(self) -> np.ndarray:
        work, counts = self._work, np.zeros((self._launcher.threads.size, N_SIZES), np.int64)
        inputs = (work.sketch_outputs, work.gradient_pairs, self._weights, self._repeats)
        self._over_rows(row_sampling.count_sizes(*inputs, counts))
        return counts.sum(axis=0)

    def sample_share(self, key: np.uint64, counts: np.ndarray, share: float) -> None:
        row_sampling.sample_share(key, counts, share, self._work.sample)

    def sum_magnitudes(self) -> None:
        self._over_rows(self._sum_magnitudes)

    def sample_within(self, key: np.uint64, noise: float, shares: tuple[float, float], n_rows: int) -> None:
        work = self._work
        gradients.sample_within(
            key, noise, *shares, n_rows, work.sketch_outputs, work.magnitudes, work.sample
        )

    def quantize(self, total_repeats: float) -> None:
        work, max_repeats = self._work, float(max(self._max_repeats, 1))
        gradients.choose_steps(work.magnitudes, work.sample, total_repeats, max_repeats, work.steps)
        self._over_rows(self._quantize)

    def _over_rows(self, launch: Launch) -> None:
        self._launcher.run(launch, range(self._n_rows), len(self._work.sketch_outputs))
