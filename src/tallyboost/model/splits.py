"""Nodes' masks of bins, as tests on the table's own columns: thresholds and sets of levels."""

from dataclasses import dataclass

import numpy as np

from tallyboost.model.crosses import CategoryCross
from tallyboost.model.schema import BINS, MISSING_BIN, NO_COLUMN, Encoding, Schema


@dataclass(frozen=True)
class Splits:
    """The test that each node makes. Every array has the shape `(nodes,)`."""

    columns: np.ndarray
    """The column that a node tests, also through an encoding. `NO_COLUMN` for a leaf or a derived feature."""
    by_level: np.ndarray
    """Whether the node tests a categorical column. `right_levels` then gives its test."""
    thresholds: np.ndarray
    """float64: a number or time goes left if `value - origin <= threshold`, and else right.

    Where a node only parts missing values from the rest, the threshold is infinite if the rest go left, and
    NaN if they go right, as -inf must too. It is also NaN for leaves and categories.
    """
    missing_right: np.ndarray
    """Whether missing values go right. Levels and combinations that training did not see count as missing."""
    cross_thresholds: np.ndarray
    """Like `thresholds`, for the nodes that test a derived feature. NaN for the others."""

    @classmethod
    def of(cls, schema: Schema, nodes: np.ndarray) -> "Splits":
        features, is_leaf = nodes["feature"], ~nodes["right_bins"].any(axis=1)
        columns = np.where(is_leaf, NO_COLUMN, schema.feature_columns[features])
        by_level = np.array([*(column.kind == "category" for column in schema.columns), False])[columns]

        # A feature's cuts, between NaN and infinity: the one at `b - 1` is the last below bin `b`.
        cuts = dict(enumerate(schema.feature_cuts)) | {f: c.thresholds for f, c in schema.derived.items()}
        edges = [np.concatenate([[np.nan], cuts.get(f, ()), [np.inf]]) for f in range(schema.n_features)]
        starts = np.cumsum([0, *map(len, edges)])
        positions = np.minimum(starts[features] + _first_right_bins(nodes) - 1, starts[features + 1] - 1)
        found = np.where(is_leaf | by_level, np.nan, np.concatenate(edges)[positions])
        of_columns, of_crosses = (
            np.where((columns == NO_COLUMN) == is_cross, found, np.nan) for is_cross in (0, 1)
        )

        missing = np.full(schema.n_features, MISSING_BIN, np.uint32)
        for feature, encoding in enumerate(schema.encodings, len(schema.columns)):
            if isinstance(encoding, CategoryCross):
                missing[feature] = encoding.bins[0]
            elif isinstance(encoding, Encoding) and encoding.cuts is None:
                missing[feature] = encoding.level_bins[0]
        bins = missing[features]
        missing_right = nodes["right_bins"][np.arange(len(nodes)), bins // 32] >> bins % 32 & 1 == 1
        return cls(columns, by_level, of_columns, missing_right, of_crosses)


def right_bins(nodes: np.ndarray) -> np.ndarray:
    """Return bool `(nodes, BINS)`, or `(BINS,)` for one node: the bins that go right."""
    words = np.ascontiguousarray(nodes["right_bins"])
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(bool)


def masks_of(goes_right: np.ndarray) -> np.ndarray:
    """Return the nodes' `right_bins` for bool `(nodes, up to BINS)`."""
    padded = np.zeros((len(goes_right), BINS), bool)
    padded[:, : goes_right.shape[1]] = goes_right
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


def splits_by_feature(nodes: np.ndarray) -> dict[int, np.ndarray]:
    """Return the positions of the nodes that split on each feature, for the features that have any."""
    splitting = np.flatnonzero(nodes["right_bins"].any(axis=1))
    splitting = splitting[np.argsort(nodes["feature"][splitting], kind="stable")]
    features, starts = np.unique(nodes["feature"][splitting], return_index=True)
    return dict(zip(features.tolist(), np.split(splitting, starts[1:]), strict=False))


def bin_groups(nodes: np.ndarray) -> np.ndarray:
    """Return uint8 `(BINS,)`, which is equal for the bins that all these nodes send the same way."""
    numbers: dict[bytes, int] = {}
    sides = np.packbits(right_bins(nodes), axis=0).T
    return np.array([numbers.setdefault(own.tobytes(), len(numbers)) for own in sides], np.uint8)


def right_levels(schema: Schema, node: np.ndarray) -> np.ndarray:
    """Return bool `(levels,)`: those of its column's levels that one node sends right."""
    return right_bins(node)[schema.feature(int(node["feature"])).level_bins[1:]]


def _first_right_bins(nodes: np.ndarray) -> np.ndarray:
    """Return the lowest bin that goes right, other than that of missing values; `BINS` if none does."""
    words = nodes["right_bins"].copy()
    words[:, 0] &= ~np.uint32(1 << MISSING_BIN)
    first = (words != 0).argmax(axis=1)
    word = words[np.arange(len(words)), first]
    return np.where(word == 0, BINS, 32 * first + np.bitwise_count(~word & (word - np.uint32(1))))
