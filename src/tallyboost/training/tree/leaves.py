"""Leaf values from the rows themselves: for sketches, missing targets, quantiles and further Newton steps.

Every row of positive weight takes part, whether or not the tree's splits sampled it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.backends.protocol import Backend, LossKernels
from tallyboost.exact.formulas import newton_step
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.tree.gradients import Gradients
from tallyboost.training.tree.leaf_sums import LeafSums
from tallyboost.training.tree.node_values import PIECE_VALUES, average_upward, output_groups
from tallyboost.utils.arrays import Array, row_ranges, to_host
from tallyboost.utils.caching import cached_property

LARGEST_VALUE = float(np.finfo(np.float32).max)
MAX_BYTE_COUNTERS = 1 << 19
_STEP_COPIES = 6  # of a piece's sums, in a Newton step on the host
_AVERAGING_BYTES = 96  # for each node, in `average_upward`


def reads_rows(spec: FitSpec) -> bool:
    """Say whether leaf values may come from a pass over the rows."""
    is_inexact = spec.has_missing_y or not all(sketch.is_exact for sketch in spec.sketches)
    return is_inexact or spec.params.leaf_steps > 1 or spec.loss.leaf_quantiles(1) is not None


def with_trial(spec: FitSpec, gradients: Footprint) -> Footprint:
    """Add to a loss's footprint the second `Gradients` and scores that further Newton steps take."""
    has_start = spec.params.leaf_steps > 1 or spec.loss.leaf_quantiles(1) is not None
    size = gradients.resident + nbytes(np.float32, spec.train.n_rows, spec.n_outputs)
    return gradients + Footprint({"trial scores": size * has_start * spec.loss.takes_newton_steps})


def footprint(spec: FitSpec, n_nodes: int, n_threads: int) -> Footprint:
    """Return what `LeafFitter.fit` takes for a tree: by its size, and for one piece of its outputs."""
    if not reads_rows(spec):
        return Footprint()
    device, n_values = spec.device, n_nodes * spec.widest_tree
    sums, counters = nbytes(np.int64, min(n_values, PIECE_VALUES), 2), 0
    one_output = nbytes(np.int64, n_nodes, 2)  # the least piece
    if spec.loss.leaf_quantiles(1) is not None:
        counters = nbytes(np.int64, min(n_values << 8, MAX_BYTE_COUNTERS))
        one_output = nbytes(np.int64, n_nodes, 1 << 4) + nbytes(np.uint32, n_nodes)
    piece = device.reduction_bytes(max(sums, counters), spec.train.n_rows, n_threads)
    piece += device.copy_bytes(max(sums, counters >> 5))  # sums that are made again, or the counters' keys
    piece += device.host_bytes(_STEP_COPIES * sums + counters // 2)
    brackets = nbytes(np.float32, 3, n_values, spec.params.leaf_steps > 1)
    on_host = device.host_bytes(n_nodes * _AVERAGING_BYTES + brackets)
    return Footprint({"tree": 2 * one_output + on_host}, piece)


class LeafFitter:
    """The fitter of a tree's values, by penalized Newton steps or as quantiles of the residuals."""

    def __init__(
        self, backend: Backend, params: Parameters, gradients: Gradients, n_addends: int, reg_lambda: float
    ) -> None:
        self._backend, self._gradients, self._rows = backend, gradients, gradients.rows
        self._comm = self._rows.weights.shard.comm
        loss, n_outputs = gradients.loss, len(self._rows.scores)
        self._max_step = min(float(params.max_delta_step) or loss.largest_step, LARGEST_VALUE)
        self.rules = np.tile([0.0, reg_lambda, params.reg_alpha, self._max_step], (n_outputs, 1))
        """For each output: what to add to its Hessian, and then the last arguments of `newton_step`."""
        if (restraints := loss.leaf_restraints(reg_lambda, params.max_delta_step)) is not None:
            self.rules[:, 0], self.rules[:, -1] = restraints[0], np.minimum(restraints[1], self._max_step)
        self._levels = loss.leaf_quantiles(n_outputs)
        self._n_steps = params.leaf_steps if loss.takes_newton_steps else 0
        self._sums, self._trial_sums = (LeafSums(n_outputs, n_addends, self._comm) for _ in range(2))
        self._weight_scale = self._rows.weights.integer_scale
        self._moved: tuple[int, list[Any]] = (-1, [])
        self.is_always_needed = self._n_steps > 1 or self._levels is not None or self._rows.has_missing_y

    def best_values(self, gradient: np.ndarray, hessian: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the Newton step of sums that are `(nodes, outputs)`."""
        stiffness, *rule = self.rules[outputs].T
        return newton_step(gradient, hessian + stiffness, *rule).astype(np.float32)

    def fit(self, tree: Tree, iteration: int) -> None:
        """Write the values of `tree`'s nodes for its outputs, which it holds as zeros."""
        tree, values = replace(tree, weight=1.0), tree.values
        shape_only = replace(tree, values=values[:, :0], outputs=tree.outputs[:0])
        leaves = self._backend.find_leaves(self._backend.forest_of([shape_only]), self._rows.bins).reshape(-1)
        if self._levels is not None:
            bits = 8 if len(values) << 8 <= MAX_BYTE_COUNTERS else 4
            for group in row_ranges(len(tree.outputs), MAX_BYTE_COUNTERS // (len(values) << bits)):
                outputs = tree.outputs[group]
                quantiles = self._quantiles(outputs, self._levels[outputs], leaves, len(values), bits)
                values[:, group] = quantiles.clip(-self._max_step, self._max_step)
        self._take_newton_steps(tree, leaves, iteration)
        average_upward(tree)

    def _take_newton_steps(self, tree: Tree, leaves: Array, iteration: int) -> None:
        ends = (-np.inf, np.inf) if self._n_steps > 1 else ()
        brackets = [np.full_like(tree.values, end) for end in ends]
        for step in range(self._n_steps):
            if step == 0 and self._levels is None:
                sum_by_leaf, kernels = self._sums, self._gradients.kernels
            else:
                sum_by_leaf, kernels = self._trial_sums, self._move(tree, iteration)
            for group in output_groups(tree):
                values = tree.values[:, group]
                sums = sum_by_leaf(kernels, tree.outputs[group], leaves, len(values))
                gradient, hessian = sums[GRADIENT], sums[HESSIAN]
                if step and len(tree.outputs) > 1:
                    hessian *= self._gradients.loss.joint_curvature
                aim = self.best_values(gradient - hessian * values, hessian, tree.outputs[group])
                values[...] = _bracketed(aim, values, *(end[:, group] for end in brackets)) if ends else aim

    @cached_property
    def _trial(self) -> Gradients:
        return self._gradients.at(self._backend.zeros(self._rows.scores.shape, np.float32))

    def _move(self, tree: Tree, iteration: int) -> LossKernels:
        """Return the derivatives at the round's scores plus the whole of `tree`."""
        scores, (moved_in, moved) = self._trial.rows.scores, self._moved
        few_are_stale = moved_in == iteration and 4 * len(moved) <= len(scores)
        for stale in moved if few_are_stale else [...]:
            scores[stale] = self._rows.scores[stale]
        self._moved = (iteration, tree.outputs.tolist())
        self._backend.add_trees(self._backend.forest_of([tree]), self._rows.bins, scores)
        self._trial.refresh(iteration)
        return self._trial.kernels

    def _quantiles(
        self, outputs: np.ndarray, levels: np.ndarray, leaves: Array, n_nodes: int, bits: int
    ) -> np.ndarray:
        """Return each leaf's residual with the least pinball loss; of several, the nearest to 0.

        This is a radix selection on the residuals' bits, which needs only integer counts and no sorting.
        """
        kernels, keys = self._gradients.kernels, np.zeros((len(outputs), n_nodes), np.uint32)
        for shift in range(32 - bits, -1, -bits):
            counts = kernels.count_residuals(outputs, leaves, keys, shift, bits, self._weight_scale)
            self._comm.all_reduce(counts)
            through = to_host(counts)
            np.cumsum(through, axis=2, out=through)
            if shift == 32 - bits:
                rank, negative = levels[:, None] * through[..., -1], through[..., (1 << bits - 1) - 1]
                wanted = np.where(negative > rank, np.floor(rank) + 1, np.ceil(rank)).astype(np.int64)
                is_zero = negative == rank
            digits = (through < wanted[..., None]).sum(axis=2, dtype=np.int32)
            wanted -= np.take_along_axis(through, digits[..., None] - 1, axis=2)[..., 0] * (digits > 0)
            keys = keys << bits | digits.view(np.uint32)
            del counts, through  # before the next are made
        signed = keys.astype(np.int64) - (1 << 31)
        sizes = np.where(is_zero, 0, np.abs(signed)).astype(np.uint32).view(np.float32)
        return np.where(signed < 0, 0 - sizes, sizes).T


def _bracketed(aim: np.ndarray, values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return `aim`, but bisect where it passes a point already tried, as Newton's method can diverge."""
    np.copyto(lower, values, where=aim > values)
    np.copyto(upper, values, where=aim < values)
    overshot = (aim != values) & ((aim <= lower) | (aim >= upper))
    aim[overshot] = lower[overshot] / 2 + upper[overshot] / 2
    return aim
