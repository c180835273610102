"""Choosing the rows that early stopping watches when there is no eval set."""

import numpy as np

from tallyboost import hashing
from tallyboost.params import Parameters
from tallyboost.weights import Weights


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
