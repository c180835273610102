"""Noticing that a user's loss, metric or learning rate has changed since a checkpoint was written.

A resumed fit replays its rounds, and so passes through the very scores that these functions were given. It
asks them again, and compares their answers with those of the time: the metrics in the history, the weights of
the trees, and a few sums over the gradients. An edit that changes none of those, such as the mending of a
crash, would have led to the same rounds.

A fresh fit only listens to its loss and metrics, so one with a counter or a generator trains as it would
without a checkpoint.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice, repeat, tee
from operator import itemgetter

import numpy as np

from tallyboost.exact import hashing
from tallyboost.metrics.custom import Metric
from tallyboost.model.ensemble import Tree
from tallyboost.training.boosting import Booster
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.problem import Problem
from tallyboost.training.resume.checkpoint_file import N_SUMS, SavedFit, refusal
from tallyboost.utils.arrays import Array, row_ranges, to_host

_TOLERANCE = 2e-6  # of a function's largest answer: float32's `exp` differs among devices by a tenth of that
_REPEATS, _MAX_SPREADS = 8, 3
_TILE_ROWS = 1 << 13
_SUM_KEY = np.array([3], np.uint64)


class UserCodeCheck(RoundHook):
    """A hook that notes what user code returns, or checks it against a checkpoint. All workers take part."""

    def __init__(self, booster: Booster, problem: Problem, saved: SavedFit | None) -> None:
        self._state, self._evaluators = booster.state, booster.evaluators
        self._booster = replace(booster, hooks=[])  # a cycle would keep the buffers until a collection
        self._params, self._loss, self._shard = problem.params, problem.loss, problem.sets.train.shard
        self._saved, self._rates = saved, list[float]()
        self._n_replayed = max(self._state.n_saved, self._state.n_initial)
        has_user_family = self._loss.is_distribution and self._loss.runs_user_code
        self._metrics = [
            name for name, m in problem.metrics.items() if has_user_family or isinstance(m, Metric)
        ]
        self._unsteady: set[str] = set()
        """The functions that answer the same question in several ways, and are asked no more."""
        if saved:
            self._check_start(saved)

    def before_trees(self, round_: Round) -> None:
        """Check the loss at the scores that a saved round was grown from."""
        if self._saved and (iteration := round_.iteration) in (sums := self._saved.loss_sums):
            sizes = np.abs(list(sums.values())).max(axis=(0, 2))[:, None]
            answers = (self._loss_sums(iteration, afresh=n_asked > 0) for n_asked in count())
            self._compare(self._saved, "loss", iteration, np.array(sums[iteration]), sizes, answers)

    def after_trees(self, round_: Round, trees: list[Tree]) -> None:
        """Note what the loss and the learning rate said in a new round."""
        state, iteration, rate = self._state, round_.iteration, round_.learning_rate
        if iteration < self._n_replayed:
            return
        if self._loss.runs_user_code and _is_sampled(iteration - state.n_initial):
            sums = self._loss_sums(iteration, afresh=False).tolist()
            state.loss_sums = state.loss_sums | {iteration: sums}
        if callable(self._params.learning_rate) and not state.is_rate_steered:
            # A rate that held and then moves may be a callback's doing. If so, earlier rounds have moved too.
            held, self._rates = self._rates, [*self._rates[-1:], rate]
            has_moved = len(held) == 2 and held[0] == held[1] != rate
            if has_moved and self._booster.learning_rate(iteration - 1) != held[1]:
                state.is_rate_steered = True

    def after_round(self, round_: Round) -> None:
        """Check the metrics at the scores that a saved round ended with."""
        saved, names, iteration, first = self._saved, self._metrics, round_.iteration, self._state.n_initial
        if not (saved and names and first <= iteration < self._n_replayed and _is_sampled(iteration - first)):
            return
        for eval_set, evaluator in self._evaluators.items():
            results = tee(map(evaluator.measure, repeat(iteration)), len(names))  # each gives all metrics
            for name, measured in zip(names, results, strict=True):
                history, answers = np.array(saved.history[eval_set][name]), map(itemgetter(name), measured)
                size = abs(history[np.isfinite(history)]).max(initial=0)
                self._compare(saved, f"eval_metric {name!r}", iteration, history[iteration], size, answers)

    def _check_start(self, saved: SavedFit) -> None:
        """Check the base score, and the learning rate of every round."""
        state, model, params = self._state, saved.rounds, self._params
        if self._loss.runs_user_code and not np.allclose(model.base_score, state.base_score, _TOLERANCE, 0):
            change = f"its base score was {model.base_score} and is {state.base_score}"
            raise refusal(saved.path, f"another loss: {change}")
        if not callable(params.learning_rate) or saved.is_rate_steered:
            return

        def weight(iteration: int) -> float:
            rate, n_members = self._booster.learning_rate(iteration), len(self._booster.members)
            return state.dropout.birth_weight(iteration, rate) / n_members

        weights = model.tree_weights[model.round_starts[:-1]].astype(np.float64)
        for iteration in range(state.n_initial, len(weights)):
            old, answers = weights[iteration], map(weight, repeat(iteration))
            self._compare(saved, "learning_rate", iteration, old, old, answers)

    def _compare(
        self, saved: SavedFit, name: str, iteration: int, old: Array, size: Array, answers: Iterator[Array]
    ) -> None:
        """Refuse an answer that is not the `old` one, unless the function is random or has a state.

        Such a function can be judged only in its first round, and only by more than its answers vary.
        """
        if name in self._unsteady or (gap := _distance(old, new := next(answers), size)) <= _TOLERANCE:
            return
        spread = max(_distance(new, again, size) for again in islice(answers, _REPEATS))
        is_first = iteration == self._state.n_initial
        if spread <= _TOLERANCE or (is_first and gap > _MAX_SPREADS * spread):
            change = f"it returns other values than it did in round {iteration}"
            raise refusal(saved.path, f"another {name}: {change}")
        self._unsteady.add(name)

    def _loss_sums(self, iteration: int, afresh: bool) -> np.ndarray:
        """Return `(2, N_SUMS)` sums, to one of which each gradient or Hessian adds a random multiple."""
        shard, sums = self._shard, np.zeros((2, N_SUMS))
        derivatives = self._booster.member(iteration).builder.user_derivatives(iteration, afresh)
        for rows in row_ranges(shard.n_rows, _TILE_ROWS):
            keys = hashing.draw(_SUM_KEY, shard.numbers(np.arange(rows.start, rows.stop)).astype(np.uint64))
            for output in np.arange(len(derivatives[0]), dtype=np.uint64)[:, None]:
                draws = hashing.draw(keys, output).view(np.int64)
                for totals, values in zip(sums, derivatives, strict=True):
                    terms = to_host(values[output.item(), rows]) * (draws / 2**63)
                    totals += np.bincount(draws % N_SUMS, terms, N_SUMS)
        return np.sum(shard.comm.all_gather(sums), axis=0)


def _is_sampled(n_rounds: int) -> bool:
    """Choose 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on, as scores move ever more slowly."""
    return n_rounds % (1 << max(n_rounds.bit_length() - 2, 0)) == 0


@np.errstate(all="ignore")
def _distance(old: Array, new: Array, size: Array) -> float:
    """Return the largest difference, in units of `size`. NaN equals NaN, and is far from all else."""
    is_same = (old == new) | (np.isnan(old) & np.isnan(new))
    return float(np.where(is_same, 0, np.nan_to_num(np.abs(np.subtract(old, new)) / size, nan=np.inf)).max())
