"""What must match for a fit to go on from an earlier model."""

from dataclasses import replace

import numpy as np

from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model, Tree, rounds_of
from tallyboost.model.schema import Encoding
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.dropout import Dropout, reweighted
from tallyboost.training.node_values import is_monotone


def check(earlier: Model, n_estimators: int, link: Link, n_outputs: int) -> None:
    if n_estimators < (n_rounds := len(earlier.round_starts) - 1):
        raise ValueError(
            f"with warm_start, n_estimators is the total, but {n_estimators} is less than the model's "
            f"{n_rounds} rounds"
        )
    if (earlier.link, earlier.n_outputs) != (link.name.lower(), n_outputs):
        raise ValueError(
            f"warm_start cannot continue a model with {earlier.n_outputs} output(s) and the "
            f"{earlier.link} link by one with {n_outputs} and the {link.name.lower()} link: "
            "keep the loss and the shape of y"
        )


def rounds_under(earlier: Model, directions: np.ndarray) -> list[list[Tree]]:
    """Return the model's rounds, provided that they keep to the monotone `directions` of its features."""
    rounds = rounds_of(earlier)
    for trees in rounds if directions.any() else ():
        if not all(is_monotone(tree, directions) for tree in trees):
            raise ValueError(
                "warm_start cannot add monotone_constraints that the model's trees were not grown under: "
                "fit from the start"
            )
    return rounds


def at_birth(params: Parameters, rounds: list[list[Tree]]) -> tuple[Dropout, list[list[Tree]]]:
    """Return the fit's dropout, and the rounds to replay under it.

    If these parameters explain the rounds' weights, their drops are made again, since that rounds the scores
    as an unbroken fit does. Otherwise the rounds are taken as they stand.
    """
    dropout = Dropout(float(params.drop_rate), params.random_state or 0)
    if not dropout.rate:
        return dropout, rounds
    weights = (dropout.birth_weight(i, learning_rate_of(params, i)) for i in range(len(rounds)))
    born = list(map(reweighted, rounds, weights))
    if all(a[0].weight == b[0].weight for a, b in zip(dropout.settled(born), rounds, strict=True)):
        return dropout, born
    return replace(dropout, first=len(rounds)), rounds


def retired_encodings(old: tuple[Encoding, ...], new: tuple[Encoding, ...]) -> tuple[Encoding, ...]:
    """Return the encodings that stay in the model for its old trees only.

    They may hold this fit's own targets, so new trees use the `new` ones, which are cross-fitted on its rows.
    On the same rows as before, those are the model's last ones over again.
    """
    n_older = len(old) - len(new)
    repeated = n_older >= 0 and all(
        a.column == b.column and np.array_equal(a.level_bins, b.level_bins)
        for a, b in zip(old[n_older:], new, strict=True)
    )
    return old[:n_older] if repeated else old
