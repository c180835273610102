"""Position bias: a score for each place at which rows were shown, learnt beside the trees.

It is added to the training scores as a margin would be, so the trees learn only what it leaves.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.exact.formulas import newton_step
from tallyboost.model.ensemble import Tree
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.tree.leaf_sums import LeafSums
from tallyboost.utils.limits import MAX_POSITIONS

if TYPE_CHECKING:
    from tallyboost.training.boosting import Booster

_RATE = 0.5
"""The share of Newton's step. Both rows of a pair move at once, so a whole step would swing."""
_PENALTY, _LARGEST_STEP = 1.0, 1.0


def footprint(spec: FitSpec, n_threads: int) -> Footprint:
    if not spec.train.has_positions:
        return Footprint()
    n_rows, device = spec.train.n_rows, spec.device
    sums = device.reduction_bytes(nbytes(np.int64, MAX_POSITIONS, 2), n_rows, n_threads)
    steps = nbytes(np.float32, n_rows) + nbytes(np.intp, n_rows)
    return Footprint({"positions": device.copy_bytes(nbytes(np.int32, n_rows))}, max(4 * sums, steps))


class PositionBias(RoundHook):
    """A hook that moves each booster's biases by the round's gradients. All workers take part."""

    def __init__(self, booster: "Booster", positions: np.ndarray) -> None:
        self._booster = replace(booster, hooks=[])  # a cycle would keep the buffers until a collection
        weights = booster.member(0).rows.weights
        self._positions, comm = booster.backend.asarray(positions), weights.shard.comm
        n_positions = 1 + max(comm.all_gather(int(positions.max(initial=0))))
        self._biases = np.zeros((len(booster.members), n_positions))
        counts = np.bincount(positions, minlength=n_positions)
        comm.all_reduce(counts)
        self._is_seen = counts > 0

    def before_trees(self, round_: Round) -> None:
        member = self._booster.member(round_.iteration)
        weights, kernels = member.rows.weights, member.builder.kernels_at(round_.iteration)
        sum_by_position = LeafSums(1, weights.n_addends, weights.shard.comm)
        sums = sum_by_position(kernels, np.zeros(1, np.int32), self._positions, self._biases.shape[1])[..., 0]
        step = newton_step(sums[GRADIENT], sums[HESSIAN], _PENALTY, 0.0, _LARGEST_STEP)
        self._step = (_RATE * step).astype(np.float32)

    def after_trees(self, round_: Round, trees: list[Tree]) -> None:
        booster, iteration = self._booster, round_.iteration
        scores = booster.member(iteration).rows.scores
        scores += booster.backend.asarray(self._step).take(self._positions)
        self._biases[iteration % len(self._biases)] += self._step

    def after_round(self, round_: Round) -> None:
        if (state := self._booster.state).best_iteration in (None, round_.iteration):
            state.position_bias = np.where(self._is_seen, self._biases.mean(axis=0), np.nan)
