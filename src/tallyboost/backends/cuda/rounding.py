"""Launching the kernels that turn scores into integer pairs."""

import numpy as np

from tallyboost.backends.cuda.geometry import BLOCK, GRADIENT_ROWS
from tallyboost.backends.cuda.launch import Launcher
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.losses import Link


class CudaGradientKernels:
    def __init__(self, launcher: Launcher, work: Workspace, rows: Rows) -> None:
        self._launcher, self._work, self._rows = launcher, work, rows
        n_outputs, n_rows = rows.scores.shape
        self._n_rows, self._n_outputs = np.int32(n_rows), np.int32(n_outputs)
        repeats = rows.weight_values if rows.weights.most_repeats else None
        grid = (launcher.blocks(n_rows, BLOCK * GRADIENT_ROWS), n_outputs)
        self._sum = launcher.bind(
            "gradients.sum_magnitudes", grid, work.pairs, repeats, self._n_rows, work.magnitudes
        )
        self._round = launcher.bind("gradients.quantize", grid, repeats, self._n_rows, work.steps, work.pairs)

    def compute(self, link: Link) -> None:
        work, rows = self._work, self._rows
        inputs = (np.int32(link), rows.scores, rows.base_score, rows.target, rows.weight_values)
        sizes = (np.int32(rows.weights.most_repeats > 0), self._n_rows, self._n_outputs)
        grid = -(-len(rows.target) // (BLOCK * GRADIENT_ROWS))
        self._launcher.bind(
            "gradients.compute_gradients", grid, *inputs, *sizes, work.pairs, work.magnitudes
        )()

    def sum_magnitudes(self) -> None:
        self._sum()

    def quantize(self, total_repeats: float) -> None:
        work = self._work
        repeats = np.float64(total_repeats), np.float64(max(self._rows.weights.most_repeats, 1))
        self._launcher.bind(
            "gradients.choose_steps", 1, *repeats, self._n_outputs, work.magnitudes, work.steps
        )()
        self._round()
