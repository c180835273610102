"""The CPU's passes over all rows, divided among threads. No choice made here changes the model."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tallyboost.backends.cpu.buffers import max_partial_bytes, max_tasks
from tallyboost.backends.cpu.kernels import gradients, losses, row_sampling, survival
from tallyboost.backends.cpu.kernels.leaves import count_residuals, sum_by_leaf
from tallyboost.backends.cpu.runtime.launch import Launch, Parallel, kernel_weights
from tallyboost.backends.cpu.runtime.launcher import Launcher
from tallyboost.backends.layout import N_SIZES, TIME_CHUNK
from tallyboost.backends.workspace import RiskSets, Rows, Workspace
from tallyboost.losses.objective import Objective
from tallyboost.utils.arrays import Array, read_only

_MIN_STRETCH = 8192


class CpuLossKernels:
    def __init__(self, launcher: Launcher, loss: Objective, arguments: np.ndarray, rows: Rows) -> None:
        self._launcher, self._rows = launcher, rows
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
        inputs = (*self._inputs, self._has_constant_hessian, read_only(outputs), leaves, scales, squared)
        largest, sums = self._by_outputs_and_rows(sum_by_leaf, inputs, len(outputs), (2,), (n_nodes, 2))
        return largest.max(axis=0), _total(sums)

    def count_residuals(
        self, outputs: np.ndarray, leaves: Array, prefixes: np.ndarray, shift: int, bits: int, scale: float
    ) -> np.ndarray:
        rows, digit = self._rows, (prefixes, shift, bits)
        inputs = (rows.scores, rows.target, self._weights, scale, read_only(outputs), leaves, *digit)
        (counts,) = self._by_outputs_and_rows(
            count_residuals, inputs, len(outputs), (prefixes.shape[1], 1 << bits)
        )
        return _total(counts)

    def _by_outputs_and_rows(
        self, kernel: Parallel, inputs: tuple[Any, ...], n_outputs: int, *shapes: tuple[int, ...]
    ) -> list[np.ndarray]:
        """Return int64 arrays `(stretches of rows, outputs, *shape)` that `kernel` has filled.

        Outputs are free to split on, while each stretch of rows needs results of its own.
        """
        fitting = max_partial_bytes(self._n_rows) // (8 * n_outputs * sum(map(math.prod, shapes)))
        wanted = -(-max_tasks(self._launcher.threads.available) // n_outputs)
        n_stretches = max(min(wanted, fitting, self._n_rows // _MIN_STRETCH), 1)
        results = [np.zeros((n_stretches, n_outputs, *shape), np.int64) for shape in shapes]
        self._launcher.run(
            kernel(*inputs, *results), range(n_stretches * n_outputs), 2 * self._n_rows / n_stretches
        )
        return results


def _total(stretches: np.ndarray) -> np.ndarray:
    for stretch in stretches[1:]:
        stretches[0] += stretch
    return stretches[0]


class CpuRiskKernels:
    def __init__(self, launcher: Launcher, own: RiskSets) -> None:
        self._run, self._own = launcher.run, own
        self._sum_risks = survival.sum_risks(own.sets, own.risks, own.largest, own.scale, own.sums)
        self._scans = (
            survival.scan_risks(own.largest, own.sums, own.scale, own.at_risk, own.offsets),
            survival.scan_hazards(own.events, own.at_risk, own.hazards, own.offsets),
        )

    def find_risks(self, scores: Array, top: float) -> None:
        own = self._own
        arrays = (kernel_weights(own.weights), own.order, own.sets, own.risks, own.largest)
        self._run(survival.find_risks(scores, top, *arrays), range(len(own.order)), 6)

    def sum_risks(self) -> None:
        self._run(self._sum_risks, range(len(self._own.order)), 2)

    def accumulate(self) -> None:
        for is_backward, scan in zip((False, True), self._scans, strict=True):
            self._run(scan, range(self._own.offsets.shape[1]), 2 * TIME_CHUNK)
            survival.scan_chunks(self._own.offsets, is_backward)

    def write_gradients(self, scores: Array, top: float, gradient: Array, hessian: Array) -> None:
        own = self._own
        arrays = (own.row_sets, own.has_event, own.hazards, own.offsets, gradient, hessian)
        self._run(survival.cox_gradients(scores, top, *arrays), range(len(scores)), 6)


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
