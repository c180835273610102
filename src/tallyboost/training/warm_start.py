"""What must match for a fit to go on from an earlier model."""

from collections.abc import Sequence

import numpy as np

from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Encoding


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


def same_encodings(first: Sequence[Encoding], second: Sequence[Encoding]) -> bool:
    """Equal target means show that the rows are the model's own, which must not see their own targets."""
    return len(first) == len(second) and all(
        a.column == b.column and np.array_equal(a.level_bins, b.level_bins)
        for a, b in zip(first, second, strict=True)
    )
