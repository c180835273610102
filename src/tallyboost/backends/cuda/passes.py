"""The GPU's passes over all rows."""

from collections.abc import Callable

import cupy
import numpy as np

from tallyboost.backends.cuda.buffers import BLOCK, GRADIENT_ROWS
from tallyboost.backends.cuda.header import LOSS_FORMULAS
from tallyboost.backends.cuda.launch import Launcher, stacked
from tallyboost.backends.layout import N_SIZES
from tallyboost.backends.workspace import RiskSets, Rows, Workspace
from tallyboost.losses.objective import Objective
from tallyboost.utils.arrays import Array

_TILE = BLOCK * GRADIENT_ROWS
_TILES_PER_FLUSH = 32

Upload = Callable[[Array], Array]


class CudaLossKernels:
    def __init__(
        self, launcher: Launcher, upload: Upload, loss: Objective, arguments: Array, rows: Rows
    ) -> None:
        self._launcher, self._run, self._upload, self._rows = launcher, launcher.run, upload, rows
        self._n_rows = n_rows = rows.scores.shape[1]
        self._normalizers = cupy.empty((n_rows, 2)) if loss.has_normalizers else None
        numbers = (LOSS_FORMULAS.index(loss.derivatives), bool(rows.weights.max_repeats), n_rows)
        self._source = (arguments, rows.scores, rows.target, self._normalizers, rows.weight_values, *numbers)

    def refresh(self) -> None:
        if self._normalizers is not None:
            inputs = (self._rows.scores, self._rows.base_score, self._n_rows, len(self._rows.scores))
            self._run("gradients.normalize", -(-self._n_rows // BLOCK), *inputs, self._normalizers)

    def project_gradients(self, work: Workspace) -> None:
        grid = stacked(-(-self._n_rows // _TILE), len(work.sketch_outputs))
        arrays = (work.sketch_outputs, work.coefficients, work.gradient_pairs, work.magnitudes)
        self._run("gradients.project_gradients", grid, *self._source, len(work.sketch_outputs), *arrays)

    def sum_by_leaf(
        self, outputs: np.ndarray, leaves: Array, n_nodes: int, scales: np.ndarray, squared: bool
    ) -> tuple[Array, Array]:
        largest, sums = cupy.zeros(scales.shape, np.int64), cupy.zeros((len(outputs), n_nodes, 2), np.int64)
        inputs = (self._upload(outputs), leaves, n_nodes, self._upload(scales), squared)
        self._run("leaves.sum_by_leaf", self._grid(outputs), *self._source, *inputs, largest, sums)
        return largest, sums

    def count_residuals(
        self, outputs: np.ndarray, leaves: Array, prefixes: np.ndarray, shift: int, bits: int, scale: float
    ) -> Array:
        rows, counts = self._rows, cupy.zeros((*prefixes.shape, 1 << bits), np.int64)
        inputs = (rows.scores, rows.target, rows.weight_values, np.float64(scale), self._upload(outputs))
        digit = (self._upload(prefixes), self._n_rows, prefixes.shape[1], shift, bits)
        self._run("leaves.count_residuals", self._grid(outputs), *inputs, leaves, *digit, counts)
        return counts

    def _grid(self, outputs: np.ndarray) -> tuple[int, int]:
        """Return a grid whose blocks are as long as pays for their flush, unless that leaves the GPU idle."""
        to_fill = -(-self._launcher.blocks(self._n_rows, _TILE) // len(outputs))
        return len(outputs), max(to_fill, self._launcher.blocks(self._n_rows, _TILE * _TILES_PER_FLUSH))


class CudaRiskKernels:
    def __init__(self, launcher: Launcher, own: RiskSets) -> None:
        self._launcher, self._own, n_chunks = launcher, own, own.offsets.shape[1]
        self._grid, scale = -(-len(own.order) // BLOCK), np.float64(own.scale)
        summed = (len(own.order), own.sets, own.risks, own.largest, scale, own.sums)
        self.sum_risks = launcher.bind("survival.sum_risks", self._grid, *summed)
        chunks, scanned = (-(-n_chunks // BLOCK), len(own.sums), n_chunks), (n_chunks, own.offsets)
        self._scans = (
            launcher.bind(
                "survival.scan_risks", *chunks, own.largest, own.sums, scale, own.at_risk, own.offsets
            ),
            launcher.bind("survival.scan_chunks", 1, *scanned, False, block=1),
            launcher.bind(
                "survival.scan_hazards", *chunks, own.events, own.at_risk, own.hazards, own.offsets
            ),
            launcher.bind("survival.scan_chunks", 1, *scanned, True, block=1),
        )

    def find_risks(self, scores: Array, top: float) -> None:
        own = self._own
        arrays = (own.weights, own.order, own.sets, own.risks, own.largest)
        self._launcher.run(
            "survival.find_risks", self._grid, len(own.order), scores, np.float64(top), *arrays
        )

    def accumulate(self) -> None:
        for scan in self._scans:
            scan()

    def write_gradients(self, scores: Array, top: float, gradient: Array, hessian: Array) -> None:
        own = self._own
        inputs = (len(scores), own.offsets.shape[1], scores, np.float64(top), own.row_sets, own.has_event)
        arrays = (own.hazards, own.offsets, gradient, hessian)
        self._launcher.run("survival.cox_gradients", -(-len(scores) // BLOCK), *inputs, *arrays)


class CudaPairKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows) -> None:
        self._launcher, self._work, self._rows = launcher, work, rows
        self._repeats = repeats = rows.weight_values if rows.weights.max_repeats else None
        sizes = len(rows.bins), len(work.sketch_outputs)
        grid = stacked(launcher.blocks(len(rows.bins), _TILE), len(work.sketch_outputs))
        self.sum_magnitudes = launcher.bind(
            "gradients.sum_magnitudes", grid, work.gradient_pairs, repeats, *sizes, work.magnitudes
        )
        inputs = (work.device_settings, work.parts, work.sample, work.sketch_outputs, repeats, work.steps)
        self._round = launcher.bind(
            "gradients.quantize", -(-len(rows.bins) // _TILE), *inputs, work.gradient_pairs
        )

    def count_sizes(self) -> Array:
        work, rows, counts = self._work, self._rows, cupy.zeros(N_SIZES, np.int64)
        inputs = (work.device_settings, work.sketch_outputs, work.gradient_pairs, rows.weight_values)
        grid = self._launcher.blocks(len(rows.bins), N_SIZES)
        self._launcher.run("row_sampling.count_sizes", grid, *inputs, self._repeats, counts)
        return counts

    def sample_share(self, key: np.uint64, counts: Array, share: float) -> None:
        self._launcher.run("row_sampling.sample_share", 1, key, counts, np.float64(share), self._work.sample)

    def sample_within(self, key: np.uint64, noise: float, shares: tuple[float, float], n_rows: int) -> None:
        work, limits = self._work, (np.float64(noise), *map(np.float64, shares), np.int64(n_rows))
        arrays = (len(work.sketch_outputs), work.sketch_outputs, work.magnitudes, work.sample)
        self._launcher.bind("gradients.sample_within", 1, key, *limits, *arrays, block=1)()

    def quantize(self, total_repeats: float) -> None:
        work = self._work
        repeats = np.float64(total_repeats), np.float64(max(self._rows.weights.max_repeats, 1))
        arrays = (len(work.sketch_outputs), work.magnitudes, work.steps)
        self._launcher.run("gradients.choose_steps", 1, work.sample, *repeats, *arrays)
        self._round()
