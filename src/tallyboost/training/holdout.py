"""Choosing the rows that early stopping watches when there is no eval set."""

from dataclasses import replace

import numpy as np

from tallyboost import hashing
from tallyboost.data.examples import Examples
from tallyboost.params import Parameters
from tallyboost.weights import Weights


def split(params: Parameters, examples: Examples, by_class: bool) -> tuple[Examples, Examples, np.ndarray]:
    """Return the training set, the held-out set less its table, and this worker's held-out rows.

    Held-out rows stay in the training table with weight 0, which saves copying the others.
    """
    weights, n_rows = Weights.of(examples.weight, examples.shard), examples.shard.n_rows
    held_out = held_out_rows(params, weights, n_rows, examples.y if by_class else None)
    y, weight, margin = (
        None if v is None else v[held_out] for v in (examples.y, examples.weight, examples.margin)
    )
    remaining = np.ones(n_rows) if examples.weight is None else examples.weight.copy()
    remaining[held_out] = 0
    shard = examples.shard.subset(np.diff(held_out.searchsorted(examples.shard.starts)))
    validation = replace(examples, y=y, weight=weight, margin=margin, shard=shard)
    return replace(examples, weight=remaining), validation, held_out


def held_out_rows(
    params: Parameters, weights: Weights, n_rows: int, classes: np.ndarray | None
) -> np.ndarray:
    """Return the last rows if they are in time order, else a random share of each class."""
    rows = weights.positive(np.arange(n_rows))
    if params.time_ordered:
        held_out = rows[len(rows) - _count(len(rows), params.validation_fraction) :]
    else:
        draws = weights.draws(params.random_state or 0, hashing.Purpose.VALIDATION, n_rows)
        strata = [rows] if classes is None else [rows[classes[rows] == label] for label in np.unique(classes)]
        counts = [_count(len(stratum), params.validation_fraction) for stratum in strata]
        chosen = [s[np.argpartition(draws[s], n)[:n]] for s, n in zip(strata, counts, strict=True) if n]
        held_out = np.sort(np.concatenate([rows[:0], *chosen]))
    if not len(held_out):
        raise ValueError(
            f"early_stopping_rounds needs rows to hold out, and {len(rows)} sample(s) are too few: "
            "pass an eval_set"
        )
    return held_out


def _count(n_rows: int, fraction: float) -> int:
    """At least one row is held out, unless none would be left to train on."""
    return max(min(max(round(n_rows * fraction), 1), n_rows - 1), 0)
