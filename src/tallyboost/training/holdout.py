"""Choosing the rows that early stopping watches when there is no eval set."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tallyboost import hashing
from tallyboost.data.examples import Examples
from tallyboost.params import ClassifierParameters, Parameters
from tallyboost.selection import Selection
from tallyboost.weights import Weights, editable

_TILE_ROWS = 1 << 14


def split(params: Parameters, examples: Examples) -> tuple[Examples, Examples, np.ndarray]:
    """Return the training set, the held-out set less its table, and this worker's held-out rows as int32.

    Held-out rows stay in the training table with weight 0, which saves copying the others.
    All workers take part.
    """
    classes = examples.y if has_classes(params, examples) else None
    held_out = held_out_rows(params, Weights.of(examples.weight, examples.shard), classes)
    y, weight, margin = (
        None if v is None else v[held_out] for v in (examples.y, examples.weight, examples.margin)
    )
    remaining = editable(examples.weight, examples.shard.n_rows)
    remaining[held_out] = 0
    shard = examples.shard.subset(np.diff(held_out.searchsorted(examples.shard.starts.astype(np.int32))))
    validation = replace(examples, y=y, weight=weight, margin=margin, shard=shard)
    return replace(examples, weight=remaining), validation, held_out


def has_classes(params: Parameters, examples: Examples) -> bool:
    """Say whether y holds the class numbers that a classifier made: not probabilities, nor several labels."""
    y = examples.target
    return isinstance(params, ClassifierParameters) and y.ndim == 1 and y.dtype.kind == "i"


def held_out_rows(params: Parameters, weights: Weights, classes: np.ndarray | None) -> np.ndarray:
    """Return the last rows if they are in time order, else a random share of each class."""
    tiles, fraction = weights.ranked_tiles(_TILE_ROWS), params.validation_fraction
    marks: Iterator[np.ndarray]
    if params.time_ordered:
        count = _count(weights.n_positive, fraction)
        marks = (np.arange(ranks.start, ranks.stop) >= weights.n_positive - count for _, ranks in tiles)
    else:
        count, marks = _least_draws(weights, tiles, classes, fraction, params.random_state or 0)
    if not count:
        raise ValueError(
            f"early_stopping_rounds needs rows to hold out, and {weights.n_positive} sample(s) are too few: "
            "pass an eval_set"
        )
    chosen = (
        weights.positive(np.arange(rows.start, rows.stop, dtype=np.int32), rows)[own]
        for (rows, _), own in zip(tiles, marks, strict=True)
    )
    return np.concatenate([np.empty(0, np.int32), *chosen])


def _least_draws(
    weights: Weights, tiles: list[tuple[slice, range]], classes: np.ndarray | None, fraction: float, seed: int
) -> tuple[int, Iterator[np.ndarray]]:
    """Choose each class's rows with the least draws. Return how many, and marks for each tile's ranks."""

    def draws() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, ranks in tiles:
            strata = np.zeros(len(ranks), int) if classes is None else weights.positive(classes[rows], rows)
            keys = hashing.draws(seed, hashing.Purpose.VALIDATION, ranks.start, ranks.stop)
            yield strata.astype(np.intp, copy=False), keys

    sizes = [weights.n_positive] if classes is None else _class_sizes(weights, tiles, classes)
    counts = np.array([_count(size, fraction) for size in sizes])
    selection = Selection(counts, weights.shard.team)
    while not selection.is_done:
        lows, width = selection.lows, selection.highs[0] - selection.lows[0]
        for strata, keys in draws():
            found = np.flatnonzero(keys - lows[strata] <= width)  # smaller keys wrap around
            selection.count(strata[found], keys[found], None)
        selection.narrow()
    limits, is_split = selection.highs, counts > 0
    return int(counts.sum()), ((keys <= limits[strata]) & is_split[strata] for strata, keys in draws())


def _class_sizes(weights: Weights, tiles: list[tuple[slice, range]], classes: np.ndarray) -> list[int]:
    team = weights.shard.team
    sizes = np.zeros(max(team.all_gather(int(classes.max(initial=0)))) + 1, np.int64)
    for rows, _ in tiles:
        sizes += np.bincount(weights.positive(classes[rows], rows), minlength=len(sizes))
    team.all_reduce(sizes)
    return sizes.tolist()


def _count(n_rows: int, fraction: float) -> int:
    """At least one row is held out, unless none would be left to train on."""
    return max(min(max(round(n_rows * fraction), 1), n_rows - 1), 0)
