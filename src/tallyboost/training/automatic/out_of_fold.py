"""Each held-out row's score, by the booster that held it out."""

from collections.abc import Sequence

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.examples import Examples
from tallyboost.metrics.custom import Metrics
from tallyboost.training import holdout
from tallyboost.training.automatic import calibration
from tallyboost.training.evaluation.evaluator import Evaluator, check_defined
from tallyboost.training.hooks import Round, RoundHook
from tallyboost.training.state import OutOfFold, TrainingState, values_at
from tallyboost.training.targets import Targets
from tallyboost.utils import phases
from tallyboost.utils.arrays import Array, to_host


class FoldScores(RoundHook):
    """A hook that follows the held-out rows' scores, and keeps those of the best round.

    It also measures them, as an eval set called `name`. All workers take part.
    """

    def __init__(
        self,
        backend: Backend,
        state: TrainingState,
        examples: Examples,
        targets: Targets,
        folds: holdout.Folds,
        member_scores: Sequence[Array],
    ) -> None:
        self._backend, self._state, self._shard, self._member_scores = (
            backend,
            state,
            examples.shard,
            member_scores,
        )
        is_held = folds.of_rows < len(member_scores)
        self._held = held = np.flatnonzero(is_held).astype(np.int32)
        self._targets = Targets(
            holdout.subset(examples, held), targets.loss, backend.threads, targets.base_score
        )
        self._rows = self._targets.rows(backend, backend.zeros((len(held), 0), np.uint8))
        self._best = backend.zeros(self._rows.scores.shape, np.float32)
        places = (np.flatnonzero(folds.of_rows[held] == fold) for fold in range(len(member_scores)))
        self._indices = [(backend.asarray(own), backend.asarray(held[own].astype(np.intp))) for own in places]
        self._final: dict[str, float] | None = None

    def measured_as(self, name: str, metrics: Metrics) -> "FoldScores":
        """Set the name and the metrics that `measure` uses, and return this hook."""
        check_defined(metrics, self._targets, name)
        self._name, self._evaluator = name, Evaluator(self._backend, name, self._rows, self._targets, metrics)
        return self

    def measure(self, iteration: int) -> dict[str, float]:
        """Return the metrics after each booster has had its turn, and in between the last ones again."""
        if self._final is not None:
            return self._final
        if iteration and (iteration + 1) % len(self._indices):
            return values_at(self._state.history, -1)[self._name]
        self._follow(iteration)
        return self._evaluator.measure(iteration)

    def after_round(self, round_: Round) -> None:
        if self._final is None:
            self._follow(round_.iteration)
            if self._state.best_iteration == round_.iteration:
                self._best[...] = self._rows.scores

    def settle(self, iteration: int) -> None:
        """Calibrate the model, and keep these scores for good, as their rows are about to be trained on."""
        self._follow(iteration)
        self._state.tree_scale = calibration.scale_by_temperature(
            self._backend, self._targets, self._rows, self._best
        )
        self._best[...], self._final = self._rows.scores, self._evaluator.measure(iteration)

    @phases.timed("evaluation", "folds")
    def _follow(self, iteration: int) -> None:
        member = iteration % len(self._indices)
        places, rows = self._indices[member]
        self._rows.scores[:, places] = self._member_scores[member].take(rows, axis=1)

    def gathered(self) -> OutOfFold:
        """Return the rows of all workers with their scores in the best round."""
        targets = self._targets
        raw = to_host(self._best).T + targets.base_score
        if targets.margin is not None and targets.loss.fits_residuals:
            raw += targets.margin
        weights = np.ones(len(raw), np.float32) if targets.weights.values is None else targets.weights.values
        n_columns = 2 if targets.loss.is_survival else 1
        own = self._shard.numbers(self._held), raw, targets.y[:, :n_columns].astype(np.float64), weights
        numbers, *others = map(np.concatenate, zip(*self._shard.comm.all_gather(own), strict=True))
        order = np.argsort(numbers, kind="stable")
        return OutOfFold(self._shard.total_rows, numbers[order], *(array[order] for array in others))
