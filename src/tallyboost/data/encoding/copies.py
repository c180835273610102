"""Telling copies of a row, as oversampling makes them, from rows that are alike by chance.

Copies must share a fold, or each would see its own target. Rows that are alike by chance must not: in a table
of few columns, a level would be left with no rows to learn from. Nothing in one row tells the two apart, so
the whole table decides. Copies agree on their target, whereas rows that are alike by chance often do not.
"""

import math
from typing import Literal

import numpy as np

from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.inputs.columns import sorted_distinct
from tallyboost.data.text.documents import Documents
from tallyboost.exact import hashing
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Schema
from tallyboost.model.text import MAX_TERMS
from tallyboost.utils.arrays import Array, namespace, on_gpu, row_ranges, taken_to, to_host

Verdict = Literal["unique", "chance", "copies", "copies if the targets are equal"]
"""A verdict says what rows with equal features are. In a "unique" table there are none."""

_SAMPLE_ROWS = 1 << 16
_TILE_CELLS = 1 << 14
_TARGET_BITS = np.uint64(24)
_TARGET_MASK = (np.uint64(1) << _TARGET_BITS) - np.uint64(1)
_FEATURES, _CODES, _TARGETS, _TERMS = (hashing.draws_key(seed, hashing.Purpose.COPIES) for seed in range(4))

_CHANCE_DISAGREEMENT = 0.5
"""Alike rows are no copies if they disagree this often, relative to rows that are drawn at random."""
_KEYED_DISAGREEMENT = 0.05
"""That bound is lower where one column nearly decides the row, as sharing a fold would starve its levels."""
_MAX_TARGET_TIES = 0.01
_MAX_COPIES = 16
_FEW_COLUMNS = 5


def may_hold_copies(schema: Schema, n_rows: int) -> bool:
    """Return False if every possible row occurs many times by chance, as a copy then tells nothing new."""
    return _count_possible_rows(schema) * _MAX_COPIES > n_rows


def hash_features(bins: Array, codes: list[np.ndarray]) -> np.ndarray:
    """Return a uint64 on the host for each row of `bins`, and of the codes of columns with many levels."""
    if isinstance(bins, SparseBins):
        return hashing.draw(_FEATURES, bins.dot_words(_factors(_FEATURES, bins.shape[1] // 4)))
    words = namespace(bins).ascontiguousarray(bins).view(np.uint32)
    factors = _factors(_FEATURES, words.shape[1])
    sums = to_host((words * taken_to(words, factors)).sum(axis=1)) if on_gpu(words) else words @ factors
    for own, factor in zip(codes, _factors(_CODES, len(codes)), strict=True):
        sums += own.astype(np.uint64) * factor
    return hashing.draw(_FEATURES, sums)


def add_documents(hashes: np.ndarray, position: int, documents: Documents) -> None:
    """Tell rows apart by their terms in a column of free text."""
    factors = _factors(hashing.draw_one(_TERMS, position), MAX_TERMS).view(np.int64)
    hashes += documents.sums(factors).view(np.uint64)


def judge(hashes: np.ndarray, y: np.ndarray, weights: Weights, schema: Schema, has_classes: bool) -> Verdict:
    """Judge the table by a sample, which takes alike rows together. All workers take part."""
    cells, counts = _sample_cells(hashes, y, weights)
    if counts.max(initial=1) == 1:
        return "unique" if len(sorted_distinct(cells >> _TARGET_BITS)) == len(cells) else "chance"
    _, firsts, n_targets = np.unique(cells >> _TARGET_BITS, return_index=True, return_counts=True)
    _, targets = np.unique(cells & _TARGET_MASK, return_inverse=True)
    sizes, shares = np.add.reduceat(counts, firsts), np.bincount(targets, counts) / counts.sum()
    n_distinct = len(sizes) * weights.n_positive / counts.sum()
    is_keyed = n_distinct <= 2 * max(len(column.levels) for column in schema.columns)
    most = _expect_disagreements(sizes, shares) * (_KEYED_DISAGREEMENT if is_keyed else _CHANCE_DISAGREEMENT)
    if np.count_nonzero(n_targets > 1) > most:
        # Rows are alike by chance. Those with equal targets too are still copies, if the target has few ties.
        has_ties = has_classes or math.fsum(shares**2) > _MAX_TARGET_TIES
        is_chance = has_ties or _mean_others(counts) > _MAX_COPIES
        return "chance" if is_chance else "copies if the targets are equal"
    by_chance = weights.n_positive / _count_possible_rows(schema)  # others like a row, if all are as likely
    is_lookup = is_keyed and _is_lookup(counts, targets, has_classes, len(schema.columns))
    return "chance" if is_lookup or by_chance >= min(_mean_others(sizes) / 2, 1) else "copies"


def _mean_others(sizes: np.ndarray) -> float:
    """Return how many other rows are in the set of the average row."""
    return float(math.fsum(sizes * (sizes - 1.0)) / sizes.sum())


def _is_lookup(counts: np.ndarray, targets: np.ndarray, has_classes: bool, n_columns: int) -> bool:
    """Tell whether most rows repeat, and not only those of a rare class.

    In a table of few columns, uneven repeats suffice. Else there must be more than anybody makes copies.
    """
    is_few = n_columns <= _FEW_COLUMNS and counts.min() < counts.max()
    is_common = counts > (1 if is_few else _MAX_COPIES)
    is_rare_class = has_classes and np.bincount(targets).argmax() not in targets[is_common]
    return bool(2 * counts[is_common].sum() > counts.sum()) and not is_rare_class


def add_targets(hashes: np.ndarray, y: np.ndarray) -> None:
    for rows in _tiles(y):
        hashes[rows] += _hash_targets(y[rows])


def _count_possible_rows(schema: Schema) -> int:
    """Return how many distinct rows the bins allow, up to a number that no table reaches."""
    count = 1
    for column in schema.columns:
        n_values = max(len(column.levels), len(column.cuts) + 1) << min(len(column.vocabulary or ()), 62)
        count = min(count * n_values, 2**62)
    return count


def _sample_cells(hashes: np.ndarray, y: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Return the least distinct hashes of rows, with their targets' in the low bits, and the rows of each."""
    limit, pieces = hashing.threshold(_SAMPLE_ROWS / weights.n_positive) | _TARGET_MASK, [hashes[:0]]
    for rows in _tiles(y):
        hits = np.flatnonzero(hashes[rows] <= limit) + rows.start
        hits = hits if weights.values is None else hits[weights.values[hits] > 0]
        pieces.append(hashes[hits] & ~_TARGET_MASK | _hash_targets(y[hits]) & _TARGET_MASK)
    own = [part[: 2 * _SAMPLE_ROWS] for part in np.unique(np.concatenate(pieces), return_counts=True)]
    cells, counts = map(np.concatenate, zip(*weights.shard.comm.all_gather(own), strict=True))
    cells, positions = np.unique(cells, return_inverse=True)
    return cells[: 2 * _SAMPLE_ROWS], np.bincount(positions, counts).astype(np.int64)[: 2 * _SAMPLE_ROWS]


def _expect_disagreements(sizes: np.ndarray, shares: np.ndarray) -> float:
    """Return how many sets of these sizes would hold several targets, if each was drawn by its share."""
    sizes, repeats = np.unique(np.minimum(sizes, 64), return_counts=True)
    powers, agreements = shares.copy(), [1.0]
    for _ in range(1, sizes[-1]):  # `power` may round otherwise on another machine
        powers *= shares
        powers = np.where(powers > 1e-30, powers, 0)
        agreements.append(math.fsum(powers[powers > 0]))
    return math.fsum(repeats * (1 - np.array(agreements)[sizes - 1]))


def _hash_targets(y: np.ndarray) -> np.ndarray:
    words = hashing.float_words(y[:, None] if y.ndim == 1 else y)
    return hashing.draw(_TARGETS, words @ _factors(_TARGETS, words.shape[1]))


def _factors(key: np.uint64, count: int) -> np.ndarray:
    return hashing.odd_factors(key, np.arange(count))


def _tiles(y: np.ndarray) -> list[slice]:
    return row_ranges(len(y), _TILE_CELLS // math.prod(y.shape[1:]))
