"""Choosing the rows that validate a fit: those that early stopping holds out, or a bag's folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tallyboost.data.encoding.grouping import Keys, draws_of, first_rows, keys_of
from tallyboost.data.examples import Examples
from tallyboost.exact import hashing
from tallyboost.exact.selection import RadixSelect
from tallyboost.exact.weights import Weights, editable
from tallyboost.losses.survival import UPPER
from tallyboost.params import ClassifierParameters, Parameters, RankerParameters, SurvivalParameters, seed_of
from tallyboost.utils.arrays import row_ranges

_TILE_ROWS = 1 << 14
_LARGEST_FOLD = 0.7
_COMMON_SHARE, _MIN_COMMON_ROWS = 0.04, 16
_MIN_OTHERS_SHARE = 0.1


def split(
    params: Parameters, examples: Examples, by_class: bool = True
) -> tuple[Examples, Examples, np.ndarray]:
    """Return the training set, the held-out set less its table, and this worker's held-out rows as int32.

    Held-out rows stay in the training table with weight 0, which saves copying the others.
    All workers take part.
    """
    classes = strata_of(params, examples)
    weights = Weights.of(examples.info.weight, examples.shard)
    held_out = held_out_rows(params, weights, classes, examples.info.groups, by_class)
    remaining = editable(examples.info.weight, examples.shard.n_rows)
    remaining[held_out] = 0
    if not (validation := subset(examples, held_out)).shard.total_rows:
        few = f"{weights.n_positive} sample(s) are too few"
        reason = few if examples.info.groups is None else "no group can be spared from training"
        raise ValueError(f"early_stopping_rounds needs rows to hold out, and {reason}: pass an eval_set")
    if lack := _lack(params, classes, held_out, weights):
        raise ValueError(f"early_stopping_rounds holds rows out, but could spare no {lack}: pass an eval_set")
    return examples.with_info(weight=remaining), validation, held_out


def _lack(
    params: Parameters, strata: np.ndarray | None, held_out: np.ndarray, weights: Weights
) -> str | None:
    """Name what a measure of order needs, if these rows have none of it. All workers take part."""
    if strata is None or not isinstance(params, RankerParameters | SurvivalParameters):
        return None
    if any(weights.shard.comm.all_gather(strata[held_out].any())):
        return None
    return "relevant row" if isinstance(params, RankerParameters) else "event"


def subset(examples: Examples, rows: np.ndarray) -> Examples:
    """Return the set of some ascending int32 `rows`, less its table. All workers take part."""
    shard = examples.shard.subset(np.diff(rows.searchsorted(examples.shard.starts.astype(np.int32))))
    return replace(examples, info=replace(examples.info, groups=None).take(rows), shard=shard)


@dataclass(frozen=True)
class Folds:
    """The rows that each booster of a bag holds out."""

    of_rows: np.ndarray
    """Each row's fold as uint8. A row that no booster holds out has the number of boosters."""
    weights: list[Weights]
    """Each booster's weights, which are 0 in its fold."""


def folds_of(
    params: Parameters, examples: Examples, weights: Weights, n_folds: int, has_copies: bool
) -> Folds | None:
    """Return folds of `validation_fraction` each, or None if the groups allow none. All workers take part.

    A lone fold is the one that early stopping would hold out. Several have even shares of each class, unless
    the user has given groups.
    """
    classes, groups = strata_of(params, examples), examples.info.groups
    by_class, of_rows = groups is None or has_copies, np.full(examples.shard.n_rows, n_folds, np.uint8)
    if has_copies and groups is not None:
        groups = _without_common_rows(groups, weights, _Classes(weights, classes))
    if n_folds == 1:
        of_rows[held_out_rows(params, weights, classes, groups, by_class)] = 0
    else:
        keys = draws_of(weights, groups, seed_of(params), hashing.Purpose.VALIDATION)
        strata = _Classes(weights, classes if by_class else None)
        sizes = np.array(strata.sizes())
        # Each class rounds from another offset, so that the rows of the rarest do not all share a fold.
        offsets = (np.arange(len(sizes)) % n_folds + 0.5) / n_folds
        for fold in reversed(range(n_folds)):
            counts = np.floor(sizes * min(params.validation_fraction * (fold + 1), 1) + offsets)
            is_held = _least_keys(keys, strata, counts.astype(np.int64))
            for rows, row_keys in keys():
                of_rows[weights.positive(np.arange(rows.start, rows.stop), rows)[is_held(rows, row_keys)]] = (
                    fold
                )
    counts = np.bincount(of_rows, minlength=n_folds + 1)[:n_folds].astype(np.int64)
    weights.shard.comm.all_reduce(counts)
    if not 0 < counts.max() <= max(_LARGEST_FOLD, (1 + params.validation_fraction) / 2) * weights.n_positive:
        return None
    if _lack(params, classes, of_rows < n_folds, weights):
        return None
    filled_first = np.argsort(np.argsort(counts == 0, kind="stable"))  # few groups leave some folds empty
    of_rows = np.append(filled_first, n_folds).astype(np.uint8)[of_rows]
    values = np.float32(1) if weights.values is None else weights.values
    return Folds(of_rows, [Weights.of(values * (of_rows != fold), weights.shard) for fold in range(n_folds)])


def strata_of(params: Parameters, examples: Examples) -> np.ndarray | None:
    """Return what each fold needs its share of: classes, relevant rows, or events."""
    if isinstance(params, RankerParameters):
        return (examples.target > 0).view(np.int8)
    if isinstance(params, SurvivalParameters):
        return (examples.target[:, UPPER] < np.inf).view(np.int8)
    return examples.target if has_classes(params, examples) else None


def has_classes(params: Parameters, examples: Examples) -> bool:
    """Say whether y holds the class numbers that a classifier made: not probabilities, nor several labels."""
    y = examples.target
    return isinstance(params, ClassifierParameters) and y.ndim == 1 and y.dtype.kind == "i"


def held_out_rows(
    params: Parameters,
    weights: Weights,
    classes: np.ndarray | None,
    groups: np.ndarray | None = None,
    by_class: bool = True,
) -> np.ndarray:
    """Return the last rows if they are in time order, else a random share, of each class if `by_class`.

    Groups go whole. In time order, they count from their first row.
    """
    if params.time_ordered:
        keys, classes = _latest_first(weights, groups), None
    else:
        keys = draws_of(weights, groups, seed_of(params), hashing.Purpose.VALIDATION)
    strata = _Classes(weights, classes if by_class else None)
    counts = np.array([_count(size, params.validation_fraction) for size in strata.sizes()])
    is_held = _least_keys(keys, strata, counts)
    firsts = lasts = np.empty(0, np.uint64)
    if groups is not None:  # however they fall, each class has a group on either side, or else in training
        firsts, lasts = _Classes(weights, classes).extremes(keys)
    chosen = [np.empty(0, np.int32)]
    for rows, row_keys in keys():
        marks = (is_held(rows, row_keys) | np.isin(row_keys, firsts)) & ~np.isin(row_keys, lasts)
        chosen.append(weights.positive(np.arange(rows.start, rows.stop, dtype=np.int32), rows)[marks])
    return np.concatenate(chosen)


def _latest_first(weights: Weights, groups: np.ndarray | None) -> Keys:
    n_rows = weights.shard.total_rows
    shift = np.uint64(64 - n_rows.bit_length())  # a selection starts at the highest digit
    starts = None if groups is None else first_rows(groups, weights)
    return keys_of(weights, starts, lambda numbers: np.uint64(n_rows) - numbers << shift)


class _Classes:
    """The class of each row that counts, which is 0 if there are none. All workers take part."""

    def __init__(self, weights: Weights, classes: np.ndarray | None) -> None:
        self._weights, self._classes, self.comm = weights, classes, weights.shard.comm
        self._count = 1 if classes is None else max(self.comm.all_gather(int(classes.max(initial=0)))) + 1

    def of(self, rows: slice) -> np.ndarray:
        classes = np.zeros(rows.stop - rows.start, np.intp) if self._classes is None else self._classes[rows]
        return self._weights.positive(classes, rows).astype(np.intp, copy=False)

    def sizes(self) -> list[int]:
        sizes = np.zeros(self._count, np.int64)
        for rows in row_ranges(self._weights.shard.n_rows, _TILE_ROWS):
            sizes += np.bincount(self.of(rows), minlength=self._count)
        self.comm.all_reduce(sizes)
        return sizes.tolist()

    def extremes(self, keys: Keys) -> tuple[np.ndarray, np.ndarray]:
        """Return each class's least key, and its largest."""
        largest = np.zeros((2, self._count), np.uint64)
        for rows, row_keys in keys():
            np.maximum.at(largest[0], self.of(rows), ~row_keys)
            np.maximum.at(largest[1], self.of(rows), row_keys)
        largest = np.max(self.comm.all_gather(largest), axis=0)
        return ~largest[0], largest[1]


def _without_common_rows(copies: np.ndarray, weights: Weights, strata: _Classes) -> np.ndarray:
    """Break up each set of copies that is a large share of the table, such as the rows that are all zeros.

    New data has that row too, and a fold that took them all would judge a booster that had never seen it.
    A class that has little else was oversampled, and then all sets stay whole. All workers take part.
    """
    tiles, sizes = row_ranges(len(copies), _TILE_ROWS), np.zeros(1 << 16, np.int64)
    for rows in tiles:  # a key's low bits tell the large sets well enough
        np.add.at(sizes, weights.positive(copies[rows], rows).astype(np.uint16), 1)
    strata.comm.all_reduce(sizes)
    is_common = sizes > max(_COMMON_SHARE * weights.n_positive, _MIN_COMMON_ROWS)
    if not is_common.any():
        return copies
    parted, totals = copies.copy(), np.array(strata.sizes())
    n_others = np.zeros_like(totals)
    for rows, ranks in keys_of(weights, None, np.asarray)():
        own = weights.positive(copies[rows], rows)
        marks = is_common[own.astype(np.uint16)]
        parted[weights.counted(rows)] = own + ranks * marks
        np.add.at(n_others, strata.of(rows)[~marks], 1)
    strata.comm.all_reduce(n_others)
    return parted if (n_others >= _MIN_OTHERS_SHARE * totals).all() else copies


def _least_keys(
    keys: Keys, strata: _Classes, counts: np.ndarray
) -> Callable[[slice, np.ndarray], np.ndarray]:
    """Return a test for so many rows of each stratum with the least keys, less a group that passes that."""
    selection = RadixSelect(counts, strata.comm)
    while not selection.is_done:
        lows, width = selection.lows, selection.highs[0] - selection.lows[0]
        for rows, row_keys in keys():
            stratum = strata.of(rows)
            found = np.flatnonzero(row_keys - lows[stratum] <= width)  # smaller keys wrap around
            selection.count(stratum[found], row_keys[found], None)
        selection.narrow()
    limits, is_exact = selection.highs, selection.surplus == 0

    def is_held(rows: slice, row_keys: np.ndarray) -> np.ndarray:
        stratum = strata.of(rows)
        is_below = np.where(is_exact[stratum], row_keys <= limits[stratum], row_keys < limits[stratum])
        return is_below & (counts[stratum] > 0)

    return is_held


def _count(n_rows: int, fraction: float) -> int:
    """Return the number of rows to hold out: at least one, unless none would be left to train on."""
    return max(min(max(round(n_rows * fraction), 1), n_rows - 1), 0)
