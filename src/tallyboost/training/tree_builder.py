"""From one round's gradients to its trees: sketch, sample, round, grow, then set the leaves."""

import functools
from dataclasses import replace

import numpy as np

from tallyboost import hashing
from tallyboost.arrays import Array, to_host
from tallyboost.backends.layout import GRADIENT, GROUP_KEY, HESSIAN, SKETCH_KEY, TREE_KEY
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.collective import Collective
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters
from tallyboost.training import row_sampling
from tallyboost.training.features import Features, TreeFeatures
from tallyboost.training.gradients import Gradients
from tallyboost.training.grower import Grower, GrownTree
from tallyboost.training.leaves import LeafFitter, LeafSums
from tallyboost.training.node_values import make_monotone
from tallyboost.training.plan import Shape, plan_trees
from tallyboost.training.sketch import Recipe, Sketch, output_groups
from tallyboost.training.targets import Targets
from tallyboost.training.user_view import UserView


class TreeBuilder:
    """To be made before any tree is added to `rows`, as it measures the outputs' first gradients."""

    def __init__(
        self,
        backend: Backend,
        params: Parameters,
        targets: Targets,
        features: Features,
        rows: Rows,
        collective: Collective,
    ) -> None:
        self._backend, self._params, self._rows, self._collective = backend, params, rows, collective
        loss, view = targets.loss, UserView(backend, targets)
        self._shape = shape = Shape.of(rows, len(features.usable))
        self._gradients, self._fresh_for = Gradients(backend, loss, rows, view), -1
        self._squares = LeafSums(targets.n_outputs, shape.total_repeats, collective, squared=True)
        groups = output_groups(params, targets.n_outputs)
        self._sketches = [Sketch(params, loss.link, group, targets.coverage) for group in groups]
        self._recipe: tuple[Sketch, Recipe] | None = None
        typical_hessian = self._measure_scales(targets) if loss.link.has_scale else 1.0

        settings = plan_trees(params, loss, typical_hessian, shape, features, self._sketches)
        self._work = work = Workspace(backend, settings, max(map(len, groups)))
        work.pairs[work.plan.n_channels :, :, HESSIAN] = 1  # the pair that counts rows, if there is one
        self._pairs = backend.pair_kernels(work, rows)
        self._features = TreeFeatures(backend, work, features, rows.bins)
        self._directions, self._kept = features.records["direction"], None
        if params.sampling_method == "gradient_based":
            self._kept = backend.zeros((len(rows.bins),), np.float32)
            rows = replace(rows, weight_values=self._kept)
        self._grower = Grower(backend, work, replace(rows, bins=self._features.bins), collective)
        self._leaves = LeafFitter(
            backend, params, loss, self._gradients, view, shape.total_repeats, collective
        )

    def _measure_scales(self, targets: Targets) -> float:
        """Balance the outputs that share a tree, and return a typical row's Hessian in split search."""
        is_constant, typical = targets.loss._has_constant_hessian or self._params.constant_hessian, []
        for sketch in self._sketches:
            if len(sketch.searched) > 1 or not is_constant:
                self._refresh(0)
                hessians, squares = self._sizes(sketch)
                sketch.balance(hessians, squares)
                known = targets.coverage[sketch.searched] * self._rows.weights.total
                usable = (hessians > 0) & (known > 0)
                typical += (hessians[usable] / known[usable]).tolist()
        return 1.0 if is_constant else min(typical, default=0.0)

    def grow_round(self, iteration: int, weight: float) -> list[Tree]:
        self._refresh(iteration)
        (key,) = hashing.draws(
            self._params.random_state or 0, hashing.Purpose.TREES, iteration, iteration + 1
        )
        trees = []
        for sketch in self._sketches:
            keys = hashing.draw(np.array([key]), np.arange(GROUP_KEY + 1, dtype=np.uint64))
            recipe = self._write_recipe(sketch, keys[SKETCH_KEY])
            self._write_pairs(key)
            self._features.draw(keys[TREE_KEY])
            trees.append(self._finish(self._grower.grow(key), sketch, recipe, iteration, weight))
            key = keys[GROUP_KEY]
        return trees

    def _refresh(self, iteration: int) -> None:
        if self._fresh_for != iteration:
            self._gradients.refresh(iteration)
            self._fresh_for = iteration

    def _write_recipe(self, sketch: Sketch, key: np.uint64) -> Recipe:
        if self._recipe is None or self._recipe[0] is not sketch or sketch.method:
            squares = self._sizes(sketch)[1] if sketch.needs_sizes else None
            recipe = sketch.recipe(key, squares, len(self._work.channels))
            self._backend.write(self._work.channels, recipe.channels)
            self._backend.write(self._work.ingredients, recipe.ingredients)
            self._recipe = (sketch, recipe)
        return self._recipe[1]

    def _write_pairs(self, key: np.uint64) -> None:
        largest, sums = self._work.magnitudes[0], self._work.magnitudes[1]
        self._gradients.kernels.mix_channels(self._work)
        if self._kept is not None:
            counts = self._pairs.count_sizes()
            self._collective.all_reduce(counts)
            self._pairs.thin_out(
                key, row_sampling.chances(to_host(counts), self._params.subsample), self._kept
            )
        self._collective.all_reduce(largest, operation="max")
        self._pairs.sum_magnitudes()
        self._collective.all_reduce(sums)
        self._pairs.quantize(float(self._shape.total_repeats))

    def _finish(
        self, grown: GrownTree, sketch: Sketch, recipe: Recipe, iteration: int, weight: float
    ) -> Tree:
        nodes, own = grown.nodes, grown.sums[:, : len(sketch.outputs)]
        nodes["feature"] = np.where(grown.gains > 0, self._features.numbers[nodes["feature"]], 0)
        covers = (grown.sums[..., HESSIAN] * recipe.channels["share"]).cumsum(axis=1)[:, -1]
        zeros = np.zeros((len(nodes), len(sketch.outputs)), np.float32)
        tree = Tree(nodes, zeros, grown.gains, covers, weight, sketch.outputs)
        if self._leaves.is_always_needed or not sketch.is_exact:
            values = self._leaves.fit(tree, iteration)
        else:
            values = self._leaves.penalties.best_values(own[..., GRADIENT], own[..., HESSIAN])
        tree = replace(tree, values=values)
        if self._work.plan.is_monotone:
            tree = replace(tree, values=make_monotone(tree, self._directions))
        return tree

    def _sizes(self, sketch: Sketch) -> tuple[np.ndarray, np.ndarray]:
        """Return each searched output's sums of Hessians and of squared gradients."""
        sums = self._squares(self._gradients.kernels, sketch.searched, self._one_leaf, 1)
        return sums[HESSIAN, 0], sums[GRADIENT, 0]

    @functools.cached_property
    def _one_leaf(self) -> Array:
        return self._backend.zeros((len(self._rows.bins),), np.int32)
