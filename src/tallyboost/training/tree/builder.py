"""From one round's gradients to its trees: sketch, sample, round, grow, then set the leaves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tallyboost.backends import workspace
from tallyboost.backends.device import Footprint, in_turn, nbytes
from tallyboost.backends.layout import GRADIENT, GROUP_KEY, HESSIAN, SKETCH_KEY
from tallyboost.backends.protocol import Backend, Forest, LossKernels
from tallyboost.backends.workspace import Workspace
from tallyboost.exact import hashing
from tallyboost.model.ensemble import TREE_NODE, Tree
from tallyboost.params import is_monotone, seed_of
from tallyboost.training.hooks import Round
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.targets import Targets
from tallyboost.training.tree import features, gradients, grower, leaves, row_sampling
from tallyboost.training.tree.features import Features, TreeFeatures
from tallyboost.training.tree.gradients import Gradients
from tallyboost.training.tree.grower import Grower, GrownTree
from tallyboost.training.tree.leaf_sums import LeafSums
from tallyboost.training.tree.leaves import LeafFitter
from tallyboost.training.tree.node_values import make_monotone
from tallyboost.training.tree.settings import Schedule, max_tree_leaves, settings_for
from tallyboost.training.tree.sketch import Projection, Sketch
from tallyboost.training.variants.dart import DROPS_PER_PASS
from tallyboost.utils import phases
from tallyboost.utils.arrays import Array


def footprint(spec: FitSpec, settings: Any, schedule: Schedule) -> Footprint:
    """Return what a `TreeBuilder` takes up to a tree's last split, and for each row's leaf."""
    n_threads, page_bytes = schedule.n_threads, schedule.page_bytes
    finds_leaves = leaves.reads_rows(spec) or any(sketch.needs_sizes for sketch in spec.sketches)
    row_leaves = Footprint(temporary=nbytes(np.int32, spec.train.n_rows, finds_leaves))
    return in_turn(
        workspace.footprint(spec.device, settings, spec.widest_tree, n_threads, page_bytes),
        features.footprint(spec, int(settings.n_features), bool(page_bytes)),
        leaves.with_trial(spec, gradients.footprint(spec, n_threads)) + row_leaves,
        row_sampling.footprint(spec, n_threads),
    )


def finishing_footprint(spec: FitSpec, settings: Any, n_threads: int) -> Footprint:
    """Return what the largest tree takes from its last split to the scores: by its size, and in pieces."""
    n_nodes = 2 * max_tree_leaves(settings, spec) - 1
    n_sent = n_nodes * len(spec.sketches) * (DROPS_PER_PASS if spec.params.drop_rate else 1)
    forest = nbytes(TREE_NODE, n_sent) + nbytes(np.float32, n_sent, spec.widest_tree)
    return in_turn(
        grower.footprint(spec.device, n_nodes),
        leaves.footprint(spec, n_nodes, n_threads),
        Footprint({"forest": spec.device.copy_bytes(forest)}),
    )


def model_bytes(spec: FitSpec, settings: Any) -> int:
    """Return the most that all trees take, which is twice their size when they are joined into a model."""
    n_trees = int(spec.params.n_estimators) * (
        spec.n_outputs if spec.may_split_outputs else len(spec.sketches)
    )
    n_nodes, by_tree = n_trees * (2 * max_tree_leaves(settings, spec) - 1), 8 + 4 * (1 + spec.widest_tree)
    gains_and_covers, values = nbytes(np.float64, n_nodes, 2), nbytes(np.float32, n_nodes, spec.widest_tree)
    return 2 * (nbytes(TREE_NODE, n_nodes) + gains_and_covers + values + (n_trees + spec.n_outputs) * by_tree)


class TreeBuilder:
    """The maker of each round's trees. It measures the first gradients, so it must precede any tree."""

    def __init__(
        self, backend: Backend, spec: FitSpec, schedule: Schedule, features: Features, gradients: Gradients
    ) -> None:
        params, targets, weights = spec.params, gradients.targets, gradients.rows.weights
        self._backend, self._sketches = backend, spec.sketches
        self._gradients, self._fresh_for, self._rows = gradients, -1, gradients.rows
        self._comm, self._directions = weights.shard.comm, features.records["direction"]
        self._is_monotone = is_monotone(params)
        self._key = hashing.draws_key(seed_of(params), hashing.Purpose.TREES)
        self._largest_move = np.inf if params.max_delta_step else spec.loss.largest_move(targets.traits)
        self._n_addends = weights.n_addends
        self._squares = LeafSums(targets.n_outputs, self._n_addends, self._comm, squared=True)

        # The defaults of the penalties follow from the first gradients.
        typical_hessian = self._measure_scales(targets) if spec.loss.link.has_scale else 1.0
        if (reg_lambda := params.reg_lambda) is None:
            reg_lambda = self._default_penalty(typical_hessian) * spec.defaults.penalty_rows
        scales = round(min(weights.total, 2**40)), typical_hessian, reg_lambda, self._n_addends

        self._share = float(params.subsample) if row_sampling.has_fixed_share(spec) else None
        self._share_limits = row_sampling.share_limits(spec, weights.n_positive)
        self._adapts = False  # a trial takes all rows
        self._allocate(spec, settings_for(spec, schedule, *scales), features)
        if spec.isolates_outliers and not (targets.traits.has_outliers or self._root_gain_dominates()):
            del self._work, self._pairs, self._features, self._grower  # the plan allows for one of each
            spec = replace(spec, isolates_outliers=False)
            self._allocate(spec, settings_for(spec, schedule, *scales), features)
        self._adapts = row_sampling.adapts(spec) and not spec.isolates_outliers
        self._leaves = LeafFitter(backend, params, gradients, self._n_addends, reg_lambda)

    def _allocate(self, spec: FitSpec, settings: Any, features: Features) -> None:
        backend, rows = self._backend, self._rows
        if settings.n_entries:  # the plan knew only the most
            settings.n_entries = max(len(rows.bins.entries), 1)
        self._work = work = backend.workspace(settings, spec.widest_tree, rows.weights.shard)
        work.gradient_pairs[work.settings.n_sketch_outputs :, :, HESSIAN] = (
            1  # the pair that counts rows, if there is one
        )
        self._pairs = backend.pair_kernels(work, rows)
        self._features = TreeFeatures(backend, work, features, rows.bins)
        self._projection: tuple[Sketch, Projection] | None = None
        if self._features.bins is not rows.bins:
            rows = replace(rows, bins=self._features.bins, by_column=None)
        if spec.loss.is_ranking and settings.row_threshold < hashing.threshold(1):
            rows = replace(rows, sample_keys=backend.held_copy(np.array(self._gradients.targets.qid)))
        self._grower = Grower(backend, work, rows, self._comm)

    @phases.timed("schedule", "trees")
    def _root_gain_dominates(self) -> bool:
        """Grow the first round on trial, and say whether some root gains more than its tree's other nodes.

        If none does, no column flags the long tail, and trees that were free to part them would fit noise.
        """
        for _, _, key in self._prepare_trees(0):
            self._features.draw(key)
            gains = self._grower.grow(key).gains
            if gains[0] > math.fsum(gains / 2):
                return True
        return False

    @phases.timed("gradients", "scales")
    def _measure_scales(self, targets: Targets) -> float:
        """Balance the outputs that share a tree, and return a typical row's Hessian."""
        is_constant, typical = targets.loss.has_constant_hessian, []
        for sketch in self._sketches:
            if len(sketch.searched) > 1 or not is_constant:
                self._refresh(0)
                hessians, squares = self._sizes(sketch.searched)
                sketch.balance(hessians, squares)
                known = targets.coverage[sketch.searched] * self._rows.weights.total
                usable = (hessians > 0) & (known > 0)
                typical += (hessians[usable] / known[usable]).tolist()
        return 1.0 if is_constant else min(typical, default=1.0) * targets.traits.hessian_share

    @phases.timed("gradients", "scales")
    def _default_penalty(self, typical_hessian: float) -> float:
        """Return a `reg_lambda` that weighs as much as one typical row, whatever the target's unit."""
        if not self._gradients.loss.may_start_flat:
            return typical_hessian
        outputs = np.arange(len(self._rows.scores), dtype=np.int32)
        hessians, squares = self._sizes(outputs, self._gradients.kernels_of_hessians())
        return min((squares[hessians > 0] / hessians[hessians > 0]).tolist(), default=1.0)

    def gradient_pairs(self, iteration: int) -> Iterator[tuple[Workspace, np.ndarray]]:
        """Yield the workspace with each tree's gradients in turn, and each sketch output's gain weight."""
        for _, projection, _ in self._prepare_trees(iteration):
            yield self._work, projection.sketch_outputs["gain_weight"]

    @phases.timed("schedule", "trees")
    def grow_round(self, round_: Round, before: Sequence[Tree]) -> list[Tree]:
        """Return the round's trees. `before` has this booster's last ones, if any."""
        trees = list[Tree]()
        for sketch, projection, key in self._prepare_trees(round_.iteration, before, round_.learning_rate):
            self._features.draw(key, round_.columns)
            grown = self._grower.grow(key)
            self._last_entries: np.ndarray = grown.entries[0, : len(grown.nodes)]
            trees.append(self._finish(grown, sketch, projection, round_.iteration, round_.weight))
        return trees

    def add_grown(self, forest: Forest) -> bool:
        """Add the round just grown to the training scores, if there is a quicker way than walking it."""
        return len(self._sketches) == 1 and self._grower.add_grown(forest, self._last_entries, self._rows)

    def kernels_at(self, iteration: int) -> LossKernels:
        """Return the kernels that read this round's derivatives."""
        self._refresh(iteration)
        return self._gradients.kernels

    def user_derivatives(self, iteration: int, afresh: bool) -> tuple[Array, Array]:
        """Return what a user's loss gives for this round. Only `afresh` calls it a second time."""
        self._refresh(iteration, afresh)
        return self._gradients.given

    def _prepare_trees(
        self, iteration: int, before: Sequence[Tree] = (), learning_rate: float = 0.0
    ) -> Iterator[tuple[Sketch, Projection, np.uint64]]:
        """Write each tree's gradients to the workspace, and yield its projection and key."""
        self._refresh(iteration)
        key = hashing.draw_one(self._key, iteration)
        is_alike = self._adapts and len(before) == len(self._sketches)  # a warm start may regroup the outputs
        for number, sketch in enumerate(self._sketches):
            projection = self._write_projection(sketch, key)
            self._write_pairs(
                key, row_sampling.allowed_noise(before[number] if is_alike else None, learning_rate)
            )
            yield sketch, projection, key
            key = hashing.draw_one(key, GROUP_KEY)

    @phases.timed("gradients", "refresh")
    def _refresh(self, iteration: int, afresh: bool = False) -> None:
        if afresh or self._fresh_for != iteration:
            self._gradients.refresh(iteration)
            self._fresh_for = iteration

    def _write_projection(self, sketch: Sketch, key: np.uint64) -> Projection:
        if self._projection is None or self._projection[0] is not sketch or sketch.method:
            with phases.step("gradients", "sketch"):
                squares = self._sizes(sketch.searched)[1] if sketch.needs_sizes else None
                projection = sketch.projection(
                    hashing.draw_one(key, SKETCH_KEY), squares, len(self._work.sketch_outputs)
                )
                self._backend.write(self._work.sketch_outputs, projection.sketch_outputs)
                self._backend.write(self._work.coefficients, projection.coefficients)
            self._projection = (sketch, projection)
        return self._projection[1]

    @phases.timed("gradients", "pairs")
    def _write_pairs(self, key: np.uint64, allowed_noise: float) -> None:
        largest, sums = self._work.magnitudes[0], self._work.magnitudes[1]
        self._gradients.kernels.project_gradients(self._work)
        if self._share is not None:
            counts = self._pairs.count_sizes()
            self._comm.all_reduce(counts)
            self._pairs.sample_share(key, counts, self._share)
        self._comm.all_reduce(largest, operation="max")
        self._pairs.sum_magnitudes()
        self._comm.all_reduce(sums)
        if self._adapts:
            self._pairs.sample_within(key, allowed_noise, self._share_limits, self._rows.weights.n_positive)
        self._pairs.quantize(float(self._n_addends))

    @phases.timed("leaves", "values")
    def _finish(
        self, grown: GrownTree, sketch: Sketch, projection: Projection, iteration: int, weight: float
    ) -> Tree:
        nodes, n_outputs = grown.nodes, len(sketch.outputs)
        self._features.renumber(nodes, grown.gains)
        values = np.zeros((len(nodes), n_outputs), np.float32)
        needs_rows = self._leaves.is_always_needed or not sketch.is_exact
        rules = self._leaves.rules.take(sketch.outputs[:0] if needs_rows else sketch.outputs, axis=0)
        covers = self._grower.weigh(grown, projection.sketch_outputs["share"].copy(), rules, values)
        tree = Tree(nodes, values, grown.gains, covers, weight, sketch.outputs)
        if needs_rows:
            self._leaves.fit(tree, iteration)
        if weight and self._largest_move < np.inf:
            limit = min(self._largest_move / min(weight, 1), leaves.LARGEST_VALUE)
            np.minimum(np.maximum(values, -limit, out=values), limit, out=values)
        if self._is_monotone:
            make_monotone(tree, self._directions)
        return tree

    def _sizes(
        self, outputs: np.ndarray, kernels: LossKernels | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each output's sums of Hessians and of squared gradients."""
        one_leaf = self._backend.zeros((len(self._rows.bins),), np.int32)
        sums = self._squares(kernels or self._gradients.kernels, outputs, one_leaf, 1)
        return sums[HESSIAN, 0], sums[GRADIENT, 0]
