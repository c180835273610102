"""Trees and the model that sums them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np

from tallyboost.model.crosses import NumberCross
from tallyboost.model.schema import BINS, Schema
from tallyboost.model.text import TextFeature, Vocabulary
from tallyboost.utils.arrays import read_only

MASK_WORDS = BINS // 32
NO_OUTPUT = -1

TREE_NODE = np.dtype([("feature", "<u4"), ("child", "<u4"), ("right_bins", "<u4", MASK_WORDS)], align=True)
"""A row moves on to node `child`, or to `child + 1` if the bit of its bin is set in `right_bins`.

One form serves thresholds, categories and missing values. A leaf is its own child with no bit set,
so a walk needs no branch. Children are numbered within their tree, breadth first.
"""


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, as its own part of each of a `Model`'s arrays."""

    nodes: np.ndarray
    values: np.ndarray
    gains: np.ndarray
    covers: np.ndarray
    weight: float
    outputs: np.ndarray
    """The output that each column of `values` adds to."""

    def as_forest(self) -> tuple[np.ndarray, ...]:
        """Return what `join_trees` would for this tree alone, without needless copies."""
        starts, weights = np.array([0, len(self.nodes)], np.int64), np.array([self.weight], np.float32)
        nodes, values = np.ascontiguousarray(self.nodes), np.ascontiguousarray(self.values, np.float32)
        return starts, weights, nodes, values, np.ascontiguousarray(self.outputs, np.int32)[None]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted ensemble, as read-only arrays that hold all trees' nodes end to end.

    A row's raw score is `base_score` plus the float32 sum, in order, of each tree's weight times the
    values of the leaf that the row reaches. A round's trees cover each output once, starting with output 0.
    """

    schema: Schema
    link: str
    """The function from raw scores to predictions: "identity", "logistic", "softmax", "log" or "sorted"."""
    base_score: np.ndarray
    """float64, `(outputs,)`."""
    tree_starts: np.ndarray
    """int64, `(trees + 1,)`: where each tree's nodes begin."""
    tree_weights: np.ndarray
    """float32, `(trees,)`."""
    nodes: np.ndarray
    """`TREE_NODE`, `(nodes,)`."""
    values: np.ndarray
    """float32, `(nodes, the most outputs of any tree)`: before the tree's weight."""
    gains: np.ndarray
    """float64, `(nodes,)`: 0 for leaves."""
    covers: np.ndarray
    """float64, `(nodes,)`: the sum of Hessians."""
    tree_outputs: np.ndarray
    """int32, `(trees, columns of values)`: the output that each column adds to, ascending, then -1s."""
    target_digest: str | None = None
    """A checksum of the last fit's targets, by which a warm start tells new rows from the same ones."""
    n_inherited: int = 0
    """The first rounds, which were grown on other rows than the last fit's."""

    def __post_init__(self) -> None:
        for name in ARRAY_NAMES:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @classmethod
    def from_trees(cls, schema: Schema, link: str, base_score: np.ndarray, trees: Sequence[Tree]) -> "Model":
        starts, weights, nodes, values, outputs = join_trees(trees, len(base_score))
        gains, covers = (
            np.concatenate([[], *(getattr(t, name) for t in trees)]) for name in ("gains", "covers")
        )
        return cls(schema, link, base_score, starts, weights, nodes, values, gains, covers, outputs)

    @property
    def n_trees(self) -> int:
        return len(self.tree_weights)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def round_starts(self) -> np.ndarray:
        """The number of each round's first tree, and then the number of trees."""
        return np.append(np.flatnonzero(self.tree_outputs[:, 0] == 0), self.n_trees)

    @property
    def node_trees(self) -> np.ndarray:
        """The number of the tree that each node belongs to."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_starts))

    @property
    def is_leaf(self) -> np.ndarray:
        return np.bitwise_or.reduce(self.nodes["right_bins"], axis=1) == 0

    @property
    def used_features(self) -> list[int]:
        """The features that some node splits on, in ascending order."""
        return np.unique(self.nodes["feature"][~self.is_leaf]).tolist()

    @property
    def used_columns(self) -> set[int]:
        """The columns that those features come from."""
        sources = self.schema.feature_sources
        return {position for feature in self.used_features for position in sources[feature]}

    def of_rounds(self, start: int, stop: int) -> "Model":
        """Return a model of the base score and some of the rounds, which shares their arrays."""
        trees = slice(self.round_starts[start], self.round_starts[stop])
        starts = self.tree_starts[trees.start : trees.stop + 1]
        by_node = {
            name: getattr(self, name)[starts[0] : starts[-1]]
            for name in ("nodes", "values", "gains", "covers")
        }
        by_tree = {name: getattr(self, name)[trees] for name in ("tree_weights", "tree_outputs")}
        return replace(self, tree_starts=starts - starts[0], n_inherited=0, **by_node, **by_tree)

    def fingerprint(self) -> str:
        """Return a SHA-256 of all that decides the predictions: not names, gains or unused columns."""
        leaves = self.is_leaf
        parts = [self.base_score, self.tree_starts, self.tree_weights, self.nodes, self.values[leaves]]
        if len(self.round_starts) <= self.n_trees:  # else every tree has every output
            parts.append(self.tree_outputs)
        described: list[object] = [self.link]
        schema, sources, derived = self.schema, self.schema.feature_sources, self.schema.derived
        vocabularies: dict[Vocabulary, int] = {}
        for feature in self.used_features:
            if isinstance(made := derived.get(feature), TextFeature):
                number = vocabularies.setdefault(made.vocabulary, len(vocabularies))
                described.append([made.column, number, made.term])
                parts += [made.thresholds] if made.weights is None else [made.thresholds, made.weights]
                continue
            for position in sources[feature]:
                column = schema.columns[position]
                described.append([position, column.kind, column.origin, column.levels])
            if made is None:
                own = schema.feature(feature)
                parts.append(own.level_bins if own.cuts is None else own.cuts)
            elif isinstance(made, NumberCross):
                described.append([made.operation, made.factor])
                parts += [made.thresholds, *(schema.feature_cuts[source] for source in made.features)]
            else:
                described.append(made.combinations.radices)
                parts += [*made.combinations.digits, made.combinations.keys, made.bins]
        for vocabulary in vocabularies:
            described.append(vocabulary.words)
            parts += [vocabulary.pairs, vocabulary.rarities]
        digest = hashlib.sha256(json.dumps([described, [part.shape for part in parts]]).encode())
        for part in parts:
            digest.update(part.tobytes())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"<Model: {self.n_trees} trees, {len(self.schema.columns)} columns, {self.n_outputs} outputs>"


ARRAY_NAMES = tuple(f.name for f in fields(Model) if f.type is np.ndarray)


def join_trees(trees: Sequence[Tree], n_outputs: int = 1) -> tuple[np.ndarray, ...]:
    """Return a `Model`'s tree_starts, tree_weights, nodes, values and tree_outputs."""
    starts = np.cumsum([0, *(len(tree.nodes) for tree in trees)], dtype=np.int64)
    width = max((len(tree.outputs) for tree in trees), default=n_outputs)
    nodes, values = np.empty(starts[-1], TREE_NODE), np.zeros((starts[-1], width), np.float32)
    outputs = np.full((len(trees), width), NO_OUTPUT, np.int32)
    for tree, own_outputs, (start, stop) in zip(trees, outputs, pairwise(starts.tolist()), strict=True):
        nodes[start:stop], values[start:stop, : len(tree.outputs)] = tree.nodes, tree.values
        own_outputs[: len(tree.outputs)] = tree.outputs
    return starts, np.array([tree.weight for tree in trees], np.float32), nodes, values, outputs


def trees_of(model: Model) -> list[Tree]:
    trees = []
    for number, listed in enumerate(model.tree_outputs):
        own, outputs = slice(*model.tree_starts[number : number + 2]), listed[listed != NO_OUTPUT]
        arrays = (model.nodes[own], model.values[own, : len(outputs)], model.gains[own], model.covers[own])
        trees.append(Tree(*arrays, float(model.tree_weights[number]), outputs))
    return trees


def rounds_of(model: Model) -> list[list[Tree]]:
    """Take a model apart into each round's trees."""
    trees = trees_of(model)
    return [trees[first:last] for first, last in pairwise(model.round_starts.tolist())]
