"""Moving a model's trees onto other bins, without changing any prediction.

`pruned` leaves out the levels that no prediction needs, which may be names or addresses. `rebinned` takes the
bins of new rows, for a warm start. A byte cannot hold those and the old ones too, so a column takes the new
cuts or levels, and the old splits that these cannot express move to encodings of their own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import TypeAlias

import numpy as np

from tallyboost.model.crosses import CategoryCross, Cross, NumberCross
from tallyboost.model.ensemble import Model
from tallyboost.model.matching import codes_in, float32_keys, merged_order
from tallyboost.model.schema import (
    BINS,
    MAX_CUTS,
    MISSING_BIN,
    NO_COLUMN,
    Column,
    Derived,
    Encoding,
    Schema,
    cuts_between,
    types_of,
)
from tallyboost.model.splits import Splits, bin_groups, masks_of, right_bins, splits_by_feature
from tallyboost.model.terms import TermWeights, term_shape
from tallyboost.model.text import TextFeature
from tallyboost.utils.arrays import row_ranges

_FEW_LEVELS = 32
Moved: TypeAlias = tuple[Encoding | Derived, np.ndarray]
"""An encoding for the old trees, and the nodes that split on it."""


def pruned(model: Model) -> Model:
    """Return a model that predicts the same, without the levels that all its splits treat as unknown ones.

    A column in use keeps them all if they are a short list or a scale, which plots and tables show.
    """
    schema = model.schema
    if not any(column.levels for column in schema.columns):
        return model
    splits, nodes, columns = splits_by_feature(model.nodes), model.nodes.copy(), list(schema.columns)
    whole = {position for position in model.used_columns if _keeps_all_levels(columns[position])}
    kept = {p: own for p, own in _needed_codes(model).items() if p not in whole and not own.all()}
    for position, is_kept in kept.items():
        column = schema.columns[position]
        bins = column.level_bins[is_kept]
        omitted = list(compress(column.levels, (~is_kept[1:]).tolist()))
        types = column.omitted | types_of(omitted)
        if not all(level.isascii() for level in omitted if isinstance(level, str)):
            types |= {"non-ASCII text"}
        columns[position] = replace(
            column,
            cuts=cuts_between(bins[1:]),
            levels=tuple(compress(column.levels, is_kept[1:].tolist())),
            omitted=types,
        )
        if (own := splits.get(position)) is not None:
            nodes["right_bins"][own] = masks_of(right_bins(nodes[own])[:, np.unique(bins)])
    encodings = _on_other_levels(schema, kept) | {
        feature: replace(encoding, level_bins=encoding.level_bins[kept[encoding.column]])
        for feature, encoding in schema.column_encodings.items()
        if encoding.column in kept
    }
    every = (encodings.get(feature, each) for feature, each in enumerate(schema.encodings, len(columns)))
    return replace(model, schema=Schema(tuple(columns), schema.names, tuple(every)), nodes=nodes)


def _on_other_levels(schema: Schema, codes: Mapping[int, np.ndarray]) -> dict[int, Encoding | Cross]:
    """Return the crosses of categories by feature, for columns whose codes are now these old `codes`."""
    tables = {}
    for table in schema.combinations:
        pairs = zip(table.columns, table.digits, strict=True)
        tables[table] = replace(table, digits=tuple(own[codes[p]] if p in codes else own for p, own in pairs))
    return {
        feature: replace(cross, combinations=tables[cross.combinations])
        for feature, cross in schema.crosses.items()
        if isinstance(cross, CategoryCross)
    }


def _needed_codes(model: Model) -> dict[int, np.ndarray]:
    """For each column with levels, flag a missing value and the levels that a split tells apart from it."""
    schema, sources = model.schema, model.schema.feature_columns
    needed = {p: np.arange(len(c.levels) + 1) == 0 for p, c in enumerate(schema.columns) if c.levels}
    for feature, own in splits_by_feature(model.nodes).items():
        if (position := int(sources[feature])) in needed:
            groups = bin_groups(model.nodes[own])[schema.feature(feature).level_bins]
            needed[position] |= groups != groups[0]
    crosses = map(schema.crosses.get, model.used_features)
    for table in {cross.combinations for cross in crosses if isinstance(cross, CategoryCross)}:
        for position, digits in zip(table.columns, table.digits, strict=True):
            needed[position] = needed.get(position, digits > 0) | (digits > 0)
    for position, is_needed in needed.items():
        _keep_same_float32(schema.columns[position], is_needed[1:])
    return needed


def _keeps_all_levels(column: Column) -> bool:
    """Pruning a short list would lose the commoner of "yes" and "no"."""
    n_levels = len(column.levels)
    return n_levels <= len(column.cuts) + 1 and (column.is_ordered or n_levels <= _FEW_LEVELS)


def _keep_same_float32(column: Column, is_kept: np.ndarray) -> None:
    """Also keep each number with the same float32 as a kept level, for which it would else be taken."""
    if float in set(map(type, column.levels)):
        keys = float32_keys(column.levels)
        taken = {key for position, key in keys.items() if is_kept[position]}
        is_kept[[position for position, key in keys.items() if key in taken]] = True


def pruned_weights(weights: TermWeights, whole: Schema, schema: Schema) -> TermWeights:
    """Return a GAM's weights for its pruned `schema`, where the levels that have gone count as missing."""
    result = {}
    for term, own in weights.items():
        for axis, (position, size) in enumerate(zip(term, term_shape(schema, term), strict=True)):
            before, after = whole.columns[position], schema.columns[position]
            if len(before.levels) != len(after.levels):
                cells = codes_in(after, before.levels)
                if len(term) > 1 or not after.has_many_levels:
                    cells = after.level_bins[cells]
                if len(term) > 1 or not before.has_many_levels:
                    cells, of_levels = np.full(own.shape[axis], MISSING_BIN), cells
                    np.maximum.at(cells, before.level_bins, of_levels)
                merged = np.zeros((size, *np.moveaxis(own, axis, 0).shape[1:]))
                np.add.at(merged, cells, np.moveaxis(own, axis, 0))
                own = np.moveaxis(merged, 0, axis)
        result[term] = own
    return result


@dataclass(frozen=True, eq=False)
class OldEncoding(Encoding):
    """An encoding of levels, as far as the old trees can tell its bins apart."""

    groups: np.ndarray = field(default_factory=lambda: np.zeros(BINS, np.uint8))
    """A number for each bin, which is equal for the bins that the old trees all send the same way."""

    def is_like(self, other: Encoding) -> bool:
        own, others = self.groups[self.level_bins], self.groups[other.level_bins]
        return self.column == other.column and np.array_equal(own, others)


def rebinned(model: Model, learned: Schema, max_bin: int) -> Model:
    """Return `model` on the columns that were `learned` from new rows, with whatever else its trees need."""
    old, needed = model.schema, _needed_codes(model)
    used = model.used_columns
    columns = tuple(
        _joined(before, after, position in used, needed.get(position), max_bin)
        for position, (before, after) in enumerate(zip(old.columns, learned.columns, strict=True))
    )
    nodes = model.nodes.copy()
    with_cuts, crosses = _move_crosses(model, columns)
    encodings: list[Encoding | Derived] = []
    thresholds, sets = _move_thresholds(model, columns, nodes), _move_sets(model, columns, nodes)
    for encoding, own in chain(with_cuts, thresholds, crosses, sets):
        nodes["feature"][own] = len(columns) + len(encodings)
        encodings.append(encoding)
    return replace(model, schema=Schema(columns, old.names, tuple(encodings)), nodes=nodes)


def _move_crosses(model: Model, columns: Sequence[Column]) -> tuple[list[Moved], list[Moved]]:
    """Return the old cuts that crosses read and their columns lack, and then the crosses that are in use."""
    old, splits = model.schema, splits_by_feature(model.nodes)
    crossed = {position for table in old.combinations for position in table.columns}
    moved = _on_other_levels(old, {p: codes_in(old.columns[p], columns[p].levels) for p in crossed})
    with_cuts: dict[int, Encoding] = {}

    def new_feature(feature: int, position: int) -> int:
        if np.array_equal(cuts := old.feature_cuts[feature], columns[position].cuts):
            return position
        with_cuts.setdefault(feature, Encoding(position, cuts=cuts))
        return len(columns) + list(with_cuts).index(feature)

    for feature, cross in old.crosses.items():
        if isinstance(cross, NumberCross) and feature in splits:
            moved[feature] = replace(cross, features=tuple(map(new_feature, cross.features, cross.columns)))
    unsplit = np.empty(0, np.intp)
    return [(e, unsplit) for e in with_cuts.values()], [(moved[f], splits[f]) for f in moved if f in splits]


def _move_thresholds(model: Model, columns: Sequence[Column], nodes: np.ndarray) -> Iterator[Moved]:
    """Rewrite the `nodes` that split numbers or times, and yield the cuts that their columns lack."""
    tests = Splits.of(model.schema, model.nodes)
    tested = np.flatnonzero((tests.columns != NO_COLUMN) & ~tests.by_level)
    nodes["feature"][tested] = tests.columns[tested]
    for position, among in splits_by_feature(nodes[tested]).items():
        own, cuts = tested[among], columns[position].cuts
        thresholds = tests.thresholds[own]
        is_absent = (thresholds < np.inf) & ~np.isin(thresholds, cuts)
        _set_thresholds(nodes, own[~is_absent], tests, cuts)
        absent = np.unique(thresholds[is_absent])
        for some in row_ranges(len(absent), MAX_CUTS):
            moved = own[np.isin(thresholds, absent[some])]
            _set_thresholds(nodes, moved, tests, absent[some])
            yield Encoding(position, cuts=absent[some]), moved


def _move_sets(model: Model, columns: Sequence[Column], nodes: np.ndarray) -> Iterator[Moved]:
    """Rewrite the `nodes` that split categories, or yield their old bins if the new ones are too coarse.

    Old encodings and text features all stay, and come last, where a fit on the same rows looks for its own.
    """
    old, splits = model.schema, splits_by_feature(model.nodes)
    categories = [position for position, column in enumerate(old.columns) if column.kind == "category"]
    codes = {position: codes_in(old.columns[position], columns[position].levels) for position in categories}
    derived = old.derived
    for feature, position in enumerate(old.feature_columns.tolist()):
        own, is_encoding = splits.get(feature, np.empty(0, np.intp)), feature >= len(columns)
        if isinstance(made := derived.get(feature), TextFeature):
            yield made, own
        elif position in codes and (len(own) or is_encoding):
            bins, groups = old.feature(feature).level_bins[codes[position]], bin_groups(nodes[own])
            new_bins = columns[position].level_bins
            old_bins = np.zeros(len(columns[position].cuts) + 2, np.uint8)
            old_bins[new_bins] = bins
            if is_encoding or (groups[old_bins[new_bins]] != groups[bins]).any():
                yield OldEncoding(position, bins, groups=groups), own
            else:
                nodes["right_bins"][own] = masks_of(right_bins(nodes[own])[:, old_bins])


def _set_thresholds(nodes: np.ndarray, own: np.ndarray, tests: Splits, cuts: np.ndarray) -> None:
    """Write the masks of the nodes `own`, whose thresholds are among `cuts` or beyond all values."""
    thresholds = tests.thresholds[own]
    last_left = np.where(np.isnan(thresholds), MISSING_BIN, cuts.searchsorted(thresholds) + 1)
    goes_right = np.arange(len(cuts) + 2) > last_left[:, None]
    goes_right[:, MISSING_BIN] = tests.missing_right[own]
    nodes["right_bins"][own] = masks_of(goes_right)


def _joined(old: Column, new: Column, is_used: bool, needed: np.ndarray | None, max_bin: int) -> Column:
    """Return a column with the `new` bins, whose values still mean to the old trees what they did.

    One whose type has changed stays as it was, so that reading the rows refuses them by name.
    """
    if old.kind == "empty":
        return new
    if old.kind != new.kind or (old.kind == "category" and not old.level_types & new.level_types):
        return old
    if old.kind == "category":
        return _with_levels_of(old, new, needed[1:], max_bin) if is_used and needed is not None else new
    new = replace(new, notation=new.notation or old.notation)
    if not is_used or old.origin == new.origin:
        return new
    cuts = np.unique(new.cuts + float(new.origin - old.origin))  # another origin would round values otherwise
    return replace(new, origin=old.origin, cuts=cuts, bin_values=None)


def _with_levels_of(old: Column, new: Column, is_needed: np.ndarray, max_bin: int) -> Column:
    """Add the old levels that the new rows lack, if the old trees or the order need them."""
    known = codes_in(old, new.levels)[1:]
    if old.is_ordered and not new.is_ordered and known.all():
        return old  # plain text says nothing of the order
    is_lacking = (codes_in(new, old.levels)[1:] == 0) & (is_needed | old.is_ordered)
    lacking = tuple(compress(old.levels, is_lacking.tolist()))
    if not lacking:
        return new
    order = merged_order(new.levels, old.levels) if old.is_ordered and new.is_ordered else None
    if order is not None and len(order) > max_bin:  # each added level shares its predecessor's bin
        bins = np.maximum.accumulate(new.level_bins[codes_in(new, order)][1:]).clip(1)
        return replace(new, levels=order, cuts=cuts_between(bins))
    levels = order or new.levels + lacking
    n_bins = len(new.cuts) + 1 if new.has_many_levels else min(len(levels), max(max_bin, len(new.cuts) + 1))
    return replace(new, levels=levels, cuts=np.arange(n_bins - 1) + 0.5, is_ordered=order is not None)
