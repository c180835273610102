"""The buffers that one fit's kernels work on, allocated once."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends import layout
from tallyboost.backends.device import Allocate, Device, Footprint, nbytes
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import BINS
from tallyboost.utils.arrays import Array


@dataclass(eq=False)
class Rows:
    """A training or eval set, on the training device."""

    bins: Array
    """The uint8 bins, `(rows, padded features)`, or `SparseBins`."""
    target: Array
    """The float32 targets, `(outputs, rows)`, with NaN where unknown. Class numbers are `(1, rows)`.

    If the loss `fits_residuals`, they are less the base score and the margin. Else the margin is in `scores`.
    """
    scores: Array
    """The trees' float32 sum without the base score, `(outputs, rows)`."""
    base_score: Array
    """The float64 base scores, `(outputs,)`."""
    weights: Weights
    weight_values: Array | None
    """The copy of `weights.values` on the device."""
    has_missing_y: bool = False
    """Whether some of `target` is NaN."""
    by_column: Array | None = None
    """The transpose of `bins`, if several fits share one. A CPU partitions faster by it."""
    sample_keys: Array | None = None
    """A uint64 that takes the place of each row's number in a uniform sample, so that queries stay whole."""


@dataclass(frozen=True, eq=False)
class RankedLists:
    """The queries that a ranking loss learns from, on the training device."""

    method: int
    spans: Array
    """int32 `(queries, 2)`: where each starts and stops in `rows` and `gains`."""
    rows: Array
    gains: Array
    discounts: Array
    """The float64 discounts of the top ranks."""
    tail_discounts: Array
    """Each query's discount below those."""


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The arrays of Cox's loss. There is a set for each time that has an event, from the last to the first.

    A row belongs to the latest set that it is at risk in, and so counts in all that follow.
    """

    row_sets: Array
    """Each row's int32 set, or the number of sets if it has none."""
    has_event: Array
    """A uint8 for each row."""
    weights: Array | None
    order: Array
    """The int32 rows that have a set, sorted by it."""
    sets: Array
    risks: Array
    """These two follow `order`. A risk is the weight times the exponential of the score, less the highest."""
    largest: Array
    sums: Array
    """These two are int64, by set: the bits of its rows' largest risk, and the sum of their risks."""
    scale: float
    """What the leading bit of the largest risk counts in a sum."""
    events: Array
    at_risk: Array
    """These two are float64, by set: the weight of its events, and the risk of all who are at risk then."""
    hazards: Array
    """Each set's cumulative hazard within its chunk, and then a 0."""
    offsets: Array
    """`(2, chunks)`: what other chunks add to `at_risk`, and to `hazards`."""


class Workspace:
    """The buffers of one fit. Sketch outputs come first in every shape, so K of them are K scalar passes."""

    def __init__(self, zeros: Allocate, settings: Any, n_coefficients: int) -> None:
        """`settings` is a `layout.SETTINGS` record on the host. Kernels read its copy, `device_settings`."""
        self.settings = settings
        self.device_settings = zeros((1,), layout.SETTINGS)
        # Where each of this worker's parts starts among its rows, and among those of the whole set.
        self.parts = zeros((2, settings.n_parts + 1), np.int64)
        self.features = zeros((settings.n_features,), layout.FEATURE)
        self.groups = zeros((settings.n_features, settings.group_words), np.uint64)
        self.sketch_outputs = zeros((settings.n_sketch_outputs,), layout.SKETCH_OUTPUT)
        self.coefficients = zeros((n_coefficients,), layout.COEFFICIENT)
        n_new = 2 * settings.wave_size

        # Each pair is two float32 until `quantize` rounds it in place.
        self.gradient_pairs = zeros((settings.n_pairs, settings.n_rows, 2), np.int32)
        # For each half of a pair: the bits of the largest magnitude, then the sum of magnitudes.
        self.magnitudes = zeros((2, settings.n_sketch_outputs, 2), np.int64)
        self.steps = zeros((settings.n_sketch_outputs, 2), np.float64)
        self.sample = zeros((1,), layout.SAMPLE)

        self.status = zeros((1,), layout.STATUS)
        self.nodes = zeros((settings.node_capacity,), layout.NODE)
        # What each node's best split sends left and right.
        self.side_sums = zeros((settings.node_capacity, 2, settings.n_sketch_outputs, 2), np.int64)
        # The least and the most that leaves below those sides may hold.
        self.side_bounds = zeros(
            (settings.node_capacity * settings.is_monotone, 2, settings.n_sketch_outputs, 2), np.float64
        )
        # The nodes that could split next: a heap under a limit on leaves, and else a stack.
        max_waiting = (
            settings.node_capacity // 2 if settings.max_splits == layout.NONE else settings.max_splits
        )
        self.frontier = zeros((max_waiting + 1,), np.int32)

        # The `first_cell` of each feature of sparse bins, or NONE if the tree does without it.
        self.first_cells = zeros((settings.n_stored,), np.int32)
        cells = (settings.n_cells,) if settings.n_cells else (settings.block_features, BINS)
        self.pool = zeros((settings.n_slots, settings.n_pairs, *cells, 2), np.int64)
        self.slot_owners = zeros((settings.n_slots,), np.int32)

        self.new_node_rows = zeros((n_new,), np.int64)
        self.builds = zeros((n_new,), layout.BUILD)
        self.splits = zeros((n_new, 0 if settings.n_entries else settings.block_features), layout.SPLIT)

    @property
    def blocks(self) -> range:
        """The first feature of each block."""
        return range(0, self.settings.n_features, self.settings.block_features)


def footprint(
    device: Device, settings: Any, n_coefficients: int, n_threads: int, page_bytes: int | None
) -> Footprint:
    """Measure a workspace and the tree kernels' buffers by running the code that allocates them."""
    sizes = []

    def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> int:
        sizes.append(nbytes(dtype, *shape))
        return sizes[-1]

    work = Workspace(zeros, settings, n_coefficients)
    named = Counter(gradients=work.gradient_pairs, histograms=work.pool)
    named.update(device.tree_buffers(zeros, settings, n_threads, page_bytes))
    return Footprint({**named, "nodes": sum(sizes) - named.total()})
