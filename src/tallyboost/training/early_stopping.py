"""Ending a fit before `n_estimators`: the rules, and the eval set that they watch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.exact import hashing
from tallyboost.model.container import blocks
from tallyboost.model.rounding import rounded
from tallyboost.params import AUTO_PATIENCE, AUTO_ROUNDS, Parameters, is_auto_stopped
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.sets import has_size_of
from tallyboost.training.state import TrainingState
from tallyboost.training.targets import Targets
from tallyboost.utils.arrays import Array, row_ranges

_TILE_CELLS = 1 << 15
_CELL_KEY = np.array([1], np.uint64)


def stopping_rules(params: Parameters, state: TrainingState, grace: int, n_members: int) -> list[RoundHook]:
    """Return the rule that the parameters ask for, if any. None ends a fit in its first `grace` rounds."""
    if is_auto_stopped(params) and not state.history:
        return [RoundLimit(state, max(grace, state.n_initial) + AUTO_ROUNDS)]
    patience = AUTO_PATIENCE if is_auto_stopped(params) else params.early_stopping_rounds
    return [EarlyStopping(state, patience * n_members, grace)] if patience else []


class RoundLimit(RoundHook):
    """A hook that stands in for early stopping on a table that is too small to hold rows out."""

    def __init__(self, state: TrainingState, n_rounds: int) -> None:
        self._state, self._n_rounds = state, n_rounds

    def after_round(self, round_: Round) -> None:
        self._state.is_over = round_.iteration + 1 >= self._n_rounds


class EarlyStopping(RoundHook):
    """A hook that tracks the first metric's best round, and ends the fit `patience` rounds after it."""

    def __init__(self, state: TrainingState, patience: int, grace: int) -> None:
        metric, greater_is_better = next(iter(state.greater_is_better.items()))
        self._state, self._patience, self._grace = state, patience, grace
        self._values, self._sign = state.history[state.watched_set][metric], -1 if greater_is_better else 1

    def after_round(self, round_: Round) -> None:
        state, iteration, best = self._state, round_.iteration, self._state.best_iteration
        if iteration < state.n_initial:  # a warm start gives up none of the rounds that it began with
            state.best_iteration = iteration
            return
        least = math.inf if best is None else self._sign * self._values[best]
        # Patience starts to run with the first value that is neither NaN nor infinitely bad.
        if best is None or not least < math.inf or self._sign * self._values[iteration] < least:
            best = state.best_iteration = iteration
        state.is_over = iteration - max(best, self._grace) >= self._patience


def watched_set(
    train: tuple[Array, Targets], evals: Mapping[str, tuple[Array, Targets]], columns: Sequence[int]
) -> str:
    """Return the last eval set that is not the training set, or else the last. All workers take part."""
    names = list(evals)
    unseen = (
        name
        for name in reversed(names)
        if len(names) > 1 and not is_training_set(train, evals[name], columns)
    )
    return next(unseen, names[-1])


def is_training_set(
    train: tuple[Array, Targets], other: tuple[Array, Targets], columns: Sequence[int]
) -> bool:
    """Say whether a set is the training set, or a copy in any order, also as float32. All workers take part.

    Each set is its bins and its targets. Only `columns` are compared, as target means and hidden levels
    differ in a copy.
    """
    (bins, targets), trained = other, train[1].weights
    if not has_size_of(trained, targets.weights):
        return False
    is_whole = targets.weights.n_positive == trained.shard.total_rows
    read = [] if is_whole and bins is train[0] else columns  # shared bins need not be read
    return _sum_of_rows(bins, targets, read, False) == _sum_of_rows(*train, read, is_whole)


def _sum_of_rows(bins: Array, targets: Targets, columns: Sequence[int], counts_weightless: bool) -> int:
    """Return the sum of a hash of each row's bins and targets, over all workers."""
    total, first, weights = 0, 0, None if counts_weightless else targets.weights.values
    keys = hashing.draw(_CELL_KEY, np.arange(len(columns) + 2 * targets.y.shape[1], dtype=np.uint64))
    by_row = np.broadcast_to(np.uint64(0), len(bins))
    if isinstance(bins, SparseBins):
        factors = np.zeros(bins.shape[1], np.uint64)
        factors[list(columns)] = keys[: len(columns)]
        by_row, keys, columns = bins.dot(factors), keys[len(columns) :], []
    for block in blocks(bins if columns else np.empty((len(bins), 0), np.uint8)):
        for rows in row_ranges(len(block), _TILE_CELLS // len(keys)):
            in_set = slice(first + rows.start, first + rows.stop)
            words = np.hstack([block[rows][:, columns], hashing.float_words(rounded(targets.y[in_set]))])
            hashes = hashing.draw(_CELL_KEY, words @ keys + by_row[in_set])
            total += int((hashes if weights is None else hashes[weights[in_set] > 0]).sum())
        first += len(block)
    return sum(targets.weights.shard.comm.all_gather(total)) % 2**64
