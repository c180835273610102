"""What a fit has produced so far. It holds none of the buffers, so it outlives them and can be sent."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tallyboost.model.ensemble import Model, Tree
from tallyboost.model.rebinning import pruned
from tallyboost.model.schema import Schema
from tallyboost.model.terms import TermWeights
from tallyboost.training.memory.budget import MemoryPlan
from tallyboost.training.resume.checkpoint_file import Identity
from tallyboost.training.variants.calibration_rows import CalibrationRows
from tallyboost.training.variants.dart import Dropout

History: TypeAlias = dict[str, dict[str, list[float]]]
Measured: TypeAlias = dict[str, dict[str, float]]
"""One round's value for each eval set and metric."""


@dataclass(frozen=True)
class OutOfFold:
    """The held-out rows of all workers, in order, each scored by the booster that held it out."""

    n_rows: int
    """The number of rows in the whole training set."""
    rows: np.ndarray
    raw: np.ndarray
    """float64 `(rows, outputs)`, with the base score and any margin."""
    y: np.ndarray
    """The first column of the targets, or both bounds of a time, as `(rows, columns)`."""
    weight: np.ndarray


@dataclass(eq=False, repr=False)
class TrainingState:
    """The trainer's record of a fit, which stays whole if the fit is interrupted."""

    n_estimators: int
    schema: Schema
    link: str
    base_score: np.ndarray
    history: History
    greater_is_better: dict[str, bool] = field(default_factory=dict)
    watched_set: str = ""
    """The eval set that early stopping and pruning go by."""
    memory: MemoryPlan | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    """The estimator's fitted attributes that do not depend on the trees, such as `classes_`."""

    rounds: list[list[Tree]] = field(default_factory=list)
    """Each round's trees, at the weights that they were grown with."""
    best_iteration: int | None = None
    is_over: bool = False
    stopped_by: list[str] = field(default_factory=list)
    """The classes of the callbacks that asked to end the fit after the last round."""
    training_metrics: Callable[[int], dict[str, float]] | None = None
    """A function that measures the training rows after a round, to show progress without an eval set."""

    n_initial: int = 0
    """The number of rounds that a warm start began with."""
    n_inherited: int = 0
    """The number of initial rounds that were grown on other rows."""
    target_digest: str | None = None
    identity: Identity | None = None
    """The parameters and data that a checkpoint must match, if the fit has one."""
    n_saved: int = 0
    """The number of rounds in the fit's checkpoint."""
    loss_sums: dict[int, list[list[float]]] = field(default_factory=dict)
    """The sums that `SavedFit` keeps of a user's loss. The dict is replaced, and never changed in place."""
    is_rate_steered: bool = False

    dropout: Dropout = field(default_factory=Dropout)
    term_weights: TermWeights = field(default_factory=dict)
    """A GAM's terms so far, with their cells' weights. This dict too is replaced as a whole."""
    calibration_rows: CalibrationRows | None = None
    position_bias: np.ndarray | None = None
    """What each position adds to a ranker's training scores, as the mean over its boosters."""
    tree_scale: float = 1.0
    """The factor on all trees' weights that calibrates the model's probabilities."""
    base_shift: np.ndarray | float = 0.0
    """What the model adds to `base_score`, so that it predicts the training total."""
    out_of_fold: OutOfFold | None = None
    """An automatic fit has these once it has come to its end."""

    @property
    def iteration(self) -> int:
        """The last finished round, counting from 0; -1 before the first."""
        return len(self.rounds) - 1

    @property
    def best_score(self) -> float | None:
        """The watched set's first metric after the model's last round, if there is such a set."""
        if not (self.history and self.rounds):
            return None
        values = next(iter(self.history[self.watched_set].values()))
        return values[self.iteration if self.best_iteration is None else self.best_iteration]

    def record(self, trees: list[Tree], measured: Measured) -> None:
        for name, values in measured.items():
            for metric, value in values.items():
                self.history[name][metric].append(value)
        self.rounds.append(trees)

    def measure_training(self) -> dict[str, float]:
        return self.training_metrics(self.iteration) if self.training_metrics and self.rounds else {}

    def finished_history(self) -> History:
        """Return a copy of `history`, less any round that Ctrl-C cut short."""
        return {
            name: {metric: values[: len(self.rounds)] for metric, values in metrics.items()}
            for name, metrics in self.history.items()
        }

    def model(self) -> Model:
        """Return the model that the fit would give if it ended now."""
        model = pruned(self.unpruned_model())
        return replace(model, target_digest=self.target_digest, n_inherited=self.n_inherited)

    def unpruned_model(self) -> Model:
        """Return `model()` before its unused levels are dropped, and so on the bins of this fit."""
        rounds = self.rounds if self.best_iteration is None else self.rounds[: self.best_iteration + 1]
        model = self.model_of(self.dropout.settled(rounds))
        base_score = self.base_score + self.base_shift if np.any(self.base_shift) else self.base_score
        return replace(
            model, base_score=base_score, tree_weights=model.tree_weights * np.float32(self.tree_scale)
        )

    def model_of(self, rounds: list[list[Tree]]) -> Model:
        trees = [tree for round_trees in rounds for tree in round_trees]
        return Model.from_trees(self.schema, self.link, self.base_score, trees)


def values_at(history: History, iteration: int) -> Measured:
    return {name: {m: values[iteration] for m, values in history[name].items()} for name in history}
