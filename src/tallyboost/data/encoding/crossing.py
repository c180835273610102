"""Making crosses from the training rows. `model/crosses.py` says what they are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tallyboost.data.binning import cuts
from tallyboost.data.encoding.masking import LevelMask
from tallyboost.data.encoding.target_means import Levels
from tallyboost.data.inputs.columns import sorted_distinct
from tallyboost.exact.weights import Weights
from tallyboost.model.crosses import MAX_KEYS, Combinations, NumberCross, bin_middles
from tallyboost.model.schema import Column, Schema

NUMBER_BINS, CATEGORY_BINS = 63, 31
"""Split search costs a small table in proportion to the bins, and a target mean is too noisy to need many."""

FORMULAS = ("sum", "difference", "product", "ratio")
ROW_BYTES = 64
"""The most that making one cross takes for each row of all workers, besides its target means."""

_MIN_CUTS = 8
_ALIKE_SPREADS = 2
_NOISE = 0.5
_MIN_LEVELS_ALONE = 8


class Candidate(NamedTuple):
    """A cross that is yet to be made."""

    columns: tuple[int, ...]
    formula: str | int
    """One of `FORMULAS` for numbers, or the number of a statistic for categories."""


def is_crossable_number(column: Column) -> bool:
    return column.kind == "number" and not column.origin and len(column.cuts) >= _MIN_CUTS


def is_crossable_category(column: Column) -> bool:
    """Say whether the bins or codes of a column tell all its levels apart."""
    return len(column.levels) > 1 and (column.has_many_levels or len(column.levels) == len(column.cuts) + 1)


def number_candidates(positions: Sequence[int]) -> list[Candidate]:
    return [Candidate(pair, formula) for pair in combinations(sorted(positions), 2) for formula in FORMULAS]


def category_sets(schema: Schema, ranked: Sequence[int], n_in_triples: int) -> list[tuple[int, ...]]:
    """Return the sets of `ranked` columns that are worth a try, those of the leading columns first.

    A column with some dozens of levels counts as a set, as trees overfit its levels more than their means.
    """
    sizes = {position: len(schema.columns[position].levels) + 1 for position in ranked}
    alone = [(p,) for p in ranked if sizes[p] > _MIN_LEVELS_ALONE and not schema.columns[p].has_many_levels]
    sets = [*alone, *combinations(ranked, 2), *combinations(ranked[:n_in_triples], 3)]
    sets.sort(key=lambda own: ranked.index(own[-1]))
    return [tuple(sorted(own)) for own in sets if math.prod(map(sizes.__getitem__, own)) <= MAX_KEYS]


def cross_numbers(
    schema: Schema,
    candidate: Candidate,
    bins: Mapping[int, np.ndarray],
    sample: np.ndarray,
    weights: Weights,
    max_bin: int,
) -> tuple[NumberCross, np.ndarray]:
    """Return a cross of the columns whose `bins` are given, and each row's bin. All workers take part."""
    columns, formula = candidate
    middles = [bin_middles(schema.columns[position].cuts) for position in columns]
    if formula in ("product", "ratio"):
        cross = NumberCross(columns, columns, formula, 1.0, np.empty(0))  # type: ignore[arg-type]
    else:
        factor = _spread_ratio(*middles) * (1 if formula == "sum" else -1)
        cross = NumberCross(columns, columns, "sum", factor, np.empty(0))
    values = cross.values(*(own[bins[position]] for own, position in zip(middles, columns, strict=True)))
    comm, integers = weights.shard.comm, weights.integers(sample)
    integers = None if integers is None else np.concatenate(comm.all_gather(integers))
    counts = cuts.value_counts(np.concatenate(comm.all_gather(values[sample])), integers)
    thresholds = cuts.place_cuts(*counts, min(max_bin, NUMBER_BINS))
    return replace(cross, thresholds=thresholds), cuts.bins_of(values, thresholds)


def _spread_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Return the factor that gives the second column the first one's spread, to two digits.

    It is 1 if the spreads are alike, as the columns then often have the same unit.
    """
    with np.errstate(all="ignore"):
        wanted, own = (
            middles[len(middles) * 3 // 4] - middles[len(middles) // 4] for middles in (first, second)
        )
        ratio = float(f"{wanted / own:.2g}")
    return ratio if 0 < ratio < 1 / _ALIKE_SPREADS or _ALIKE_SPREADS < ratio < math.inf else 1.0


def combine(
    schema: Schema,
    columns: tuple[int, ...],
    codes: Mapping[int, np.ndarray],
    masks: Mapping[int, LevelMask],
    weights: Weights,
) -> tuple[Combinations, Levels]:
    """Return the columns' combinations, and each row's code among them. All workers take part.

    Those of a single row are kept too. A training row learns from one other, so a new row must find it.
    """
    digits = [np.arange(len(schema.columns[position].levels) + 1, dtype=np.int32) for position in columns]
    for own, position in zip(digits, columns, strict=True):
        if position in masks:
            own[masks[position].is_unknown] = 0
    table = Combinations(columns, tuple(digits), tuple(map(len, digits)), np.empty(0, np.int64))
    own_keys, places = np.unique(table.keys_of([codes[p] for p in columns]), return_inverse=True)
    counts = np.bincount(weights.positive(places), minlength=len(own_keys))
    keys = sorted_distinct(np.concatenate(weights.shard.comm.all_gather(own_keys[counts > 0])))
    found = np.minimum(keys.searchsorted(own_keys), len(keys) - 1)
    row_codes = np.where(keys[found] == own_keys, found + 1, 0).astype(np.int32)[places]
    n_codes = len(keys) + 1
    mask = LevelMask(np.arange(n_codes) == 0, 0.0, _NOISE)
    return replace(table, keys=keys), Levels(row_codes, n_codes, mask, lambda _, own: own == 0)
