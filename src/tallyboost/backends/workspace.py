"""The buffers that one fit's kernels work on, allocated once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tallyboost.arrays import Array
from tallyboost.backends import layout
from tallyboost.losses.objective import Formula
from tallyboost.model.schema import BINS
from tallyboost.weights import Weights

if TYPE_CHECKING:
    from tallyboost.backends.protocol import Backend


@dataclass(eq=False)
class Rows:
    """A training or eval set, on the training device."""

    bins: Array
    """uint8, `(rows, padded features)`."""
    target: Array
    """float32, `(outputs, rows)`, with NaN where unknown. Class numbers are `(1, rows)`.

    With a linear link, the base score and the margin are subtracted from it. Else the margin is in `scores`.
    """
    scores: Array
    """float32, `(outputs, rows)`: the trees' sum, without the base score."""
    base_score: Array
    """float64, `(outputs,)`."""
    weights: Weights
    weight_values: Array | None
    """`weights.values`, on the device."""
    has_gaps: bool = False
    """Some of `target` is NaN."""


@dataclass(frozen=True, eq=False)
class Derivatives:
    """All that kernels need to work out any row's gradient and Hessian, which are never stored in full."""

    formula: Formula
    arguments: Array
    """float64, `(outputs,)`."""
    rows: Rows
    """With `Formula.GIVEN`, its scores are the gradients and its target the Hessians."""


class Workspace:
    """Channels come first in every shape, so K of them are K passes of the scalar kernels."""

    def __init__(self, backend: "Backend", settings: np.ndarray, n_ingredients: int) -> None:
        self.plan = plan = settings.view(np.recarray)[0]
        self.settings = backend.asarray(settings)
        self.features = backend.zeros((plan.n_features,), layout.FEATURE)
        self.groups = backend.zeros((plan.n_features, plan.group_words), np.uint64)
        self.channels = backend.zeros((plan.n_channels,), layout.CHANNEL)
        self.ingredients = backend.zeros((n_ingredients,), layout.INGREDIENT)
        n_new = 2 * plan.wave_size

        # Each pair is two float32 until `quantize` rounds it in place.
        self.pairs = backend.zeros((plan.n_pairs, plan.n_rows, 2), np.int32)
        # Per lane: the bits of the largest magnitude, then the sum of magnitudes.
        self.magnitudes = backend.zeros((2, plan.n_channels, 2), np.int64)
        self.steps = backend.zeros((plan.n_channels, 2), np.float64)

        self.status = backend.zeros((1,), layout.STATUS)
        self.nodes = backend.zeros((plan.node_capacity,), layout.NODE)
        # What each node's best split sends left and right.
        self.side_sums = backend.zeros((plan.node_capacity, 2, plan.n_channels, 2), np.int64)
        # The least and the most that leaves below those sides may hold.
        self.side_bounds = backend.zeros(
            (plan.node_capacity * plan.is_monotone, 2, plan.n_channels, 2), np.float64
        )
        self.frontier = backend.zeros((max(plan.max_splits, 0) + 1,), np.int32)

        self.pool = backend.zeros((plan.n_slots, plan.n_pairs, plan.n_features, BINS, 2), np.int64)
        self.slot_owners = backend.zeros((plan.n_slots,), np.int32)

        self.new_node_rows = backend.zeros((n_new,), np.int64)
        self.builds = backend.zeros((n_new,), layout.BUILD)
        self.splits = backend.zeros((n_new, plan.n_features), layout.SPLIT)
