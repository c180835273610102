"""Setting up a fit's boosters: a bag's members, or the only one."""

from dataclasses import dataclass, replace

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.training.automatic import calibration
from tallyboost.training.automatic.out_of_fold import FoldScores
from tallyboost.training.boosting import Member
from tallyboost.training.plan import Plan
from tallyboost.training.state import TrainingState
from tallyboost.training.targets import Targets
from tallyboost.training.tree.builder import TreeBuilder
from tallyboost.training.tree.features import Features
from tallyboost.training.tree.gradients import Gradients
from tallyboost.utils.arrays import Array


def make_member(
    backend: Backend, plan: Plan, features: Features, number: int, targets: Targets, rows: Rows
) -> Member:
    """Allocate the workspace of a recipe's booster of that `number`, or of a plain one."""
    spec = plan.memory.spec
    if recipe := plan.problem.recipe:
        kind = recipe.kinds[number]
        spec = replace(spec, params=recipe.params_of(kind, spec.n_features), defaults=kind.defaults)
    elif (checkpoint := plan.problem.checkpoint) and checkpoint.version_1_schema:  # it goes on as it began
        spec = replace(spec, defaults=spec.defaults._replace(many_rows=np.inf))
    builder = TreeBuilder(backend, spec, plan.memory.schedule, features, Gradients(backend, targets, rows))
    return Member(spec.params, builder, rows)


@dataclass(frozen=True)
class AllRows:
    """The last rounds of an automatic fit, in which the held-out rows rejoin. All workers take part."""

    backend: Backend
    plan: Plan
    features: Features
    state: TrainingState
    members: list[Member]
    folds: FoldScores

    def begin(self, iteration: int) -> None:
        """Replace each member with one that goes on from its scores, and holds no row out."""
        self.folds.settle(iteration)
        members, targets = self.members, self.plan.targets
        for number in range(len(members)):  # one at a time, as the plan allows for no further workspace
            bins, scores = members[0].rows.bins, members.pop(0).rows.scores
            rows = targets.rows(self.backend, bins, scores)
            members.append(make_member(self.backend, self.plan, self.features, number, targets, rows))

    def end(self) -> None:
        if calibration.corrects_bias(self.plan.targets.loss):
            scores = (
                self._models_scores()
                if self.state.schema.encodings
                else [m.rows.scores for m in self.members]
            )
            self.state.base_shift = calibration.bias_correction(self.plan.targets, scores)

    def _models_scores(self) -> list[Array]:
        """Score the training rows as a prediction would: by the whole set's target means, and none masked."""
        backend, plan, bins = self.backend, self.plan, self.members[0].rows.bins
        self.members.clear()  # their memory is the scratch
        scores = plan.targets.rows(backend, bins).scores
        for rows, tile, _ in plan.problem.sets.train.tiles(
            self.state.schema, backend, plan.memory.binning_scratch // 2
        ):
            own = backend.zeros((len(scores), len(tile)), np.float32)
            for trees in self.state.rounds:
                backend.add_trees(backend.forest_of(trees), tile, own)
            scores[:, rows] += own
        return [scores]
