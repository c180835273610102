"""Trees and the model that sums them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from tallyboost.arrays import read_only
from tallyboost.model.schema import BINS, Schema

MASK_WORDS = BINS // 32

TREE_NODE = np.dtype([("feature", "<u4"), ("child", "<u4"), ("right_bins", "<u4", MASK_WORDS)], align=True)
"""A row moves on to node `child`, or to `child + 1` if the bit of its bin is set in `right_bins`.

One form serves thresholds, categories and missing values. A leaf is its own child with no bit set,
so a walk needs no branch. Children are numbered within their tree, breadth first.
"""


@dataclass(frozen=True, eq=False)
class Tree:
    nodes: np.ndarray
    values: np.ndarray
    gains: np.ndarray
    covers: np.ndarray
    weight: float


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted ensemble, as read-only arrays that hold all trees' nodes end to end.

    A row's raw score is `base_score` plus the float32 sum, in order, of each tree's weight times the
    values of the leaf that the row reaches.
    """

    schema: Schema
    link: str
    """"identity", "logistic" or "softmax"."""
    base_score: np.ndarray
    """float64, `(outputs,)`."""
    tree_starts: np.ndarray
    """int64, `(trees + 1,)`: where each tree's nodes begin."""
    tree_weights: np.ndarray
    """float32, `(trees,)`."""
    nodes: np.ndarray
    """`TREE_NODE`, `(nodes,)`."""
    values: np.ndarray
    """float32, `(nodes, outputs)`: before the tree's weight."""
    gains: np.ndarray
    """float64, `(nodes,)`: 0 for leaves."""
    covers: np.ndarray
    """float64, `(nodes,)`: the sum of Hessians."""

    def __post_init__(self) -> None:
        for name in ARRAY_NAMES:
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @classmethod
    def from_trees(cls, schema: Schema, link: str, base_score: np.ndarray, trees: Sequence[Tree]) -> "Model":
        def joined(name: str, empty: np.ndarray) -> np.ndarray:
            return np.concatenate([empty, *(getattr(tree, name) for tree in trees)])

        return cls(
            schema,
            link,
            base_score,
            np.cumsum([0, *(len(tree.nodes) for tree in trees)], dtype=np.int64),
            np.array([tree.weight for tree in trees], np.float32),
            joined("nodes", np.empty(0, TREE_NODE)),
            joined("values", np.empty((0, len(base_score)), np.float32)),
            joined("gains", np.empty(0)),
            joined("covers", np.empty(0)),
        )

    @property
    def n_trees(self) -> int:
        return len(self.tree_weights)

    @property
    def n_outputs(self) -> int:
        return len(self.base_score)

    @property
    def is_leaf(self) -> np.ndarray:
        return np.bitwise_or.reduce(self.nodes["right_bins"], axis=1) == 0

    def fingerprint(self) -> str:
        """Return a SHA-256 of all that decides the predictions: not names, gains or unused columns."""
        leaves = self.is_leaf
        parts = [self.base_score, self.tree_starts, self.tree_weights, self.nodes, self.values[leaves]]
        described: list[object] = [self.link]
        columns, encodings, sources = self.schema.columns, self.schema.encodings, self.schema.feature_columns
        for feature in np.unique(self.nodes["feature"][~leaves]).tolist():
            column = columns[sources[feature]]
            described.append([int(sources[feature]), column.kind, column.origin, column.levels])
            parts.append(
                column.cuts if feature < len(columns) else encodings[feature - len(columns)].level_bins
            )
        digest = hashlib.sha256(json.dumps([described, [part.shape for part in parts]]).encode())
        for part in parts:
            digest.update(part.tobytes())
        return digest.hexdigest()

    def __reduce__(self) -> tuple[object, tuple[bytes]]:
        """Pickle as the versioned file's bytes, which later releases read whatever becomes of this class."""
        from tallyboost.model import storage  # it imports this module

        return storage.unpickle, (storage.to_bytes(self, {}),)

    def __repr__(self) -> str:
        return f"<Model: {self.n_trees} trees, {len(self.schema.columns)} columns, {self.n_outputs} outputs>"


ARRAY_NAMES = tuple(f.name for f in fields(Model) if f.type is np.ndarray)
