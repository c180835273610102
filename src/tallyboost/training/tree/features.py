"""What split search knows of each feature, and the features that each tree may use."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends import layout
from tallyboost.backends.device import Footprint
from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.backends.workspace import Workspace
from tallyboost.data.inputs.table import column_position, column_positions
from tallyboost.exact import hashing
from tallyboost.model.elements import count_user_columns
from tallyboost.model.schema import BINS, Encoding, Schema, row_width
from tallyboost.model.terms import Term
from tallyboost.params import Parameters, is_additive
from tallyboost.params.rules import is_labelled
from tallyboost.training.memory.spec import FitSpec
from tallyboost.utils import paging, phases
from tallyboost.utils.arrays import Array

Groups: TypeAlias = Sequence[Sequence[str | int]] | None
Layout: TypeAlias = tuple[tuple[str, ...] | None, int]


class Features:
    """The features' records for split search. `n_retired` old encodings serve only a warm start's trees."""

    def __init__(self, schema: Schema, params: Parameters, n_retired: int = 0) -> None:
        first_encoding = len(schema.columns)
        self.usable = np.r_[:first_encoding, first_encoding + n_retired : schema.n_features]
        directions = _directions(schema.layout, params.monotone_constraints)
        for position in np.flatnonzero(directions).tolist():
            name = schema.names[position] if schema.names else position
            if schema.columns[position].vocabulary is not None:
                raise ValueError(f"monotone_constraints names column {name!r}, whose free text has no order")
            if schema.columns[position].is_unordered:
                raise ValueError(
                    f"monotone_constraints names column {name!r}, whose categories have no order: make it an "
                    "ordered categorical, as pd.Categorical(values, categories, ordered=True) does"
                )
        self.records = np.zeros(schema.n_features, layout.FEATURE)
        columns, encodings = np.split(self.records, [first_encoding])
        columns["n_bins"] = [len(column.cuts) + 2 for column in schema.columns]
        columns["is_category"] = [column.is_unordered for column in schema.columns]
        columns["direction"] = directions
        encodings[["n_bins", "is_category", "direction"]] = [
            (BINS, False, directions[own.column])
            if isinstance(own, Encoding)
            else (len(own.thresholds) + 2, False, 0)
            for own in schema.encodings
        ]
        masks = interaction_masks(schema, listed_groups(params))
        self.groups = masks[schema.feature_columns]
        """The uint64 `(features, words)` masks, with a bit for each group that holds the feature."""
        for feature, derived in schema.derived.items():
            self.groups[feature] = np.bitwise_and.reduce(masks[list(derived.columns)])


def footprint(spec: FitSpec, n_sampled: int, is_paged: bool) -> Footprint:
    """Return what `TreeFeatures` takes for trees of `n_sampled` features."""
    if n_sampled == spec.n_stored_features or spec.is_sparse:
        return Footprint()
    size, host_bytes = spec.train.n_rows * row_width(n_sampled), spec.device.host_bytes
    if is_paged:
        return Footprint({"a page of bins": host_bytes(paging.EDGE_BYTES)}, on_disk=host_bytes(size))
    return Footprint({"sampled columns": size})


class TreeFeatures:
    """The current tree's features, in `bins` and in the workspace.

    Sampled features are copied into narrower rows, so that all of a tree's work shrinks with them.
    Sparse bins stay as they are, and the workspace says where each sampled feature is.
    """

    def __init__(self, backend: Backend, work: Workspace, features: Features, bins: Array) -> None:
        self._backend, self._work, self._features, self._all_bins = backend, work, features, bins
        self.numbers = features.usable[: work.settings.n_features]
        self._pair: Term | None = None
        self._are_all = len(self.numbers) == len(features.records)
        self._copies = not (self._are_all or isinstance(bins, SparseBins))
        self.bins = backend.new_bins((len(bins), row_width(len(self.numbers)))) if self._copies else bins
        self._fill()

    def draw(self, key: np.uint64, pair: Term | None = None) -> None:
        """Sample a tree's features. With a `pair` of columns, it may use only those, less encodings."""
        changes, self._pair = pair != self._pair, pair
        if len(self.numbers) < len(usable := self._features.usable):
            tree_key = hashing.draw_one(key, layout.TREE_KEY)
            draws = hashing.draw(tree_key, np.arange(len(usable), dtype=np.uint64))
            draws[list(pair or ())] = 0
            self.numbers = usable[np.sort(np.argsort(draws)[: len(self.numbers)])]
            self._fill()
        elif changes:
            self._write_groups()

    def renumber(self, nodes: np.ndarray, gains: np.ndarray) -> None:
        """Turn a tree's features into the model's."""
        if not self._are_all:
            nodes["feature"] = np.where(gains > 0, self.numbers[nodes["feature"]], 0)

    @phases.timed("histograms", "sampling features")
    def _fill(self) -> None:
        if self._copies:
            self._backend.take_features(self._all_bins, self.numbers, self.bins)
        records = self._features.records[self.numbers]
        if isinstance(self.bins, SparseBins):
            records["stored"], records["default_bin"] = self.numbers, self.bins.on_host.defaults[self.numbers]
            first_cells = np.full(self.bins.shape[1], layout.NONE, np.int32)
            first_cells[self.numbers] = records["first_cell"] = _first_cells(records["n_bins"])
            self._backend.write(self._work.first_cells, first_cells)
        self._backend.write(self._work.features, records)
        self._write_groups()

    def _write_groups(self) -> None:
        groups = self._features.groups[self.numbers]
        if self._pair is not None:
            groups[:] = 0
            groups[self.numbers.searchsorted(self._pair), 0] = 1
        self._backend.write(self._work.groups, groups)


def _first_cells(n_bins: np.ndarray) -> np.ndarray:
    """Lay features out in a histogram of sparse bins, after a group's room for the totals."""
    sizes, group = n_bins.copy(), layout.CELL_GROUP
    lasts = sizes[group - 1 :: group]
    lasts += -sizes[: len(lasts) * group].reshape(-1, group).sum(axis=1) % group
    return group + sizes.cumsum() - sizes


def constrained_columns(table: Layout, params: Parameters) -> list[int]:
    return np.flatnonzero(_directions(table, params.monotone_constraints)).tolist()


def _directions(table: Layout, constraints: Any) -> list[int]:
    directions = [0] * table[1]
    if constraints is None:
        return directions
    if not is_labelled(constraints):
        if len(constraints) != (count := count_user_columns(*table)):
            raise ValueError(f"monotone_constraints has {len(constraints)} entries for {count} columns")
        constraints = {position: own for position, own in enumerate(constraints) if own}
    for column, direction in constraints.items():
        position = column_position(*table, column, "monotone_constraints")
        if directions[position] not in (0, direction):
            raise ValueError(f"monotone_constraints gives column {column!r} two different directions")
        directions[position] = int(direction)
    return directions


def listed_groups(params: Parameters) -> Groups:
    """Return the groups that may interact. A GAM has none, so its trees keep to one column or a pair."""
    return [] if is_additive(params) else params.interaction_constraints


def group_words(listed: Groups, n_columns: int) -> int:
    """Return the words in a mask of the listed groups, and of one for each column, which may be unlisted."""
    return 0 if listed is None else -(-(len(listed) + n_columns) // 64)


def interaction_masks(schema: Schema, constraints: Groups) -> np.ndarray:
    n_columns = len(schema.columns)
    if constraints is None:
        return np.zeros((n_columns, 0), np.uint64)
    positions = partial(column_positions, *schema.layout, parameter="interaction_constraints")
    groups = [[position for column in group for position in positions(column)] for group in constraints]
    groups += [[column] for column in set(range(n_columns)).difference(*groups)]
    masks = np.zeros((n_columns, group_words(constraints, n_columns)), np.uint64)
    for number, group in enumerate(groups):
        masks[group, number // 64] |= np.uint64(1 << number % 64)
    return masks
