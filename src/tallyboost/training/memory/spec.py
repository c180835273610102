"""A fit, as far as its memory and its kernels' settings depend on it. It holds no data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from tallyboost.backends.device import Device, nbytes
from tallyboost.backends.layout import CELL_GROUP
from tallyboost.losses.objective import Objective
from tallyboost.metrics.custom import Metrics
from tallyboost.model.schema import BINS, row_width
from tallyboost.params import LARGE_TABLE, Parameters
from tallyboost.training.tree.sketch import Sketch, outputs_by_tree
from tallyboost.utils.caching import cached_property

HELD_OUT = "valid_0"
"""The name of the eval set that early stopping makes for itself."""


class TreeDefaults(NamedTuple):
    """The figures behind the parameters whose default is None. These are a plain booster's."""

    node_share: float = 0.5
    """The share of a tree's features that a node may split on."""
    min_node_features: int = 5
    penalty_rows: float = 1.0
    """The L2 penalty, in typical rows."""
    leaf_size: float = 1.0
    """The factor on the loss's own least weight of a leaf."""
    many_rows: float = LARGE_TABLE
    """From so many rows on, a node may split on all features. Sampling them would only slow learning."""


@dataclass(frozen=True)
class SetShape:
    """One worker's rows of a training or eval set."""

    n_rows: int
    total_rows: int
    n_parts: int = 1
    has_weights: bool = False
    has_margin: bool = False
    bins: Literal["made", "mapped", "given"] = "made"
    """Whether the bins are made by the fit, read from a Dataset's file, or on the device already."""
    copies_file: bool = False
    """True if the bins are made from a Dataset's file."""
    shares_scores: bool = False
    """True for an eval set that is the training set."""
    vector_bytes: int = 0
    """The bytes of labels, weights and margins that are on the host for this fit's sake."""
    mapped_bytes: int = 0
    """The bytes of labels, weights and margins that the fit reads from a Dataset's file."""
    n_borrowed_rows: int = 0
    """The rows of other workers that the loss keeps an entry for."""
    has_positions: bool = False
    n_nonzeros: int | None = None
    """The entries of a sparse matrix whose bins are to be sparse too."""
    longest_row: int = 0
    copy_bytes: int = 0
    """The bytes of CSC matrices in CSR, from which sparse bins are made."""

    def made(self) -> "SetShape":
        """Return the shape of a fit that makes its own bins, even from a Dataset."""
        return replace(self, bins="made", copies_file=self.copies_file or self.bins == "mapped")

    def dense(self) -> "SetShape":
        serves = self.n_nonzeros is None or self.shares_scores
        return replace(self if serves else self.made(), n_nonzeros=None)

    def subset(self, n_rows: int) -> "SetShape":
        """Return a shape whose bins are no smaller than those of any so many rows."""
        most = self.n_nonzeros and min(self.n_nonzeros, n_rows * self.longest_row)
        return replace(self, n_rows=n_rows, n_nonzeros=most)


@dataclass(frozen=True)
class FitSpec:
    """A fit's parameters, resources and shapes. What only the data can tell defaults to the cheapest case."""

    params: Parameters
    loss: Objective
    metrics: Metrics
    device: Device
    n_threads: int
    n_workers: int
    n_columns: int
    n_targets: int
    """The number of columns of y."""
    train: SetShape
    evals: Mapping[str, SetShape]
    has_missing_y: bool = False
    isolates_outliers: bool = False
    """True if splits may have to separate a few huge targets from the other rows."""
    coverage: np.ndarray | None = field(default=None, repr=False)
    n_coded: int = 0
    """The number of columns with many levels whose codes the fit makes, or reads from a file."""
    n_encodings: int = 0
    n_old_encodings: int = 0
    """The number of target encodings in the initial model of a warm start."""
    encoding_scratch: int = 0
    n_members: int = 1
    """The number of boosters in a bag. None takes more memory than `params` would."""
    may_split_outputs: bool = False
    """True if some of them may have a tree for each output, where `params` has one for all."""
    held_out: SetShape | None = None
    """The rows that any of a recipe's boosters holds out."""
    n_number_crosses: int = 0
    n_category_crosses: int = 0
    n_copied_features: int = 0
    """The features that a recipe's boosters copy for their trees, together, if the user samples none."""
    defaults: TreeDefaults = field(default_factory=TreeDefaults)
    n_column_bins: int = 0
    """If the training set's bins are sparse, the bins of all its columns together, once those are known."""
    sorts_entries: bool = False
    """True if split search reads those bins' sorted entries, and histograms hold only totals."""

    @property
    def is_sparse(self) -> bool:
        return self.train.n_nonzeros is not None

    @property
    def n_cells(self) -> int:
        """The size of a histogram of sparse bins, with its totals and its padding."""
        if self.sorts_entries:
            return 1
        n_cells = (self.n_column_bins or 2 * self.n_columns) + BINS * (self.n_features - self.n_columns)
        return (n_cells + self.n_features + 2 * CELL_GROUP) // BINS * BINS + BINS if self.is_sparse else 0

    def with_dense_bins(self) -> "FitSpec":
        evals = {name: rows.dense() for name, rows in self.evals.items()}
        return replace(self, train=self.train.dense(), evals=evals, sorts_entries=False)

    def bins_bytes(self, rows: SetShape) -> int:
        if rows.n_nonzeros is None:
            return rows.n_rows * row_width(self.n_stored_features)
        size = nbytes(np.uint32, self.n_entries(rows)) + nbytes(np.int64, rows.n_rows + 1)
        return size + self.n_stored_features

    def n_entries(self, rows: SetShape) -> int:
        """Return the most entries in a set's sparse bins."""
        return (rows.n_nonzeros or 0) + rows.n_rows * (self.n_stored_features - self.n_columns)

    @property
    def sets(self) -> list[SetShape]:
        return [self.train, *self.evals.values()]

    @property
    def n_outputs(self) -> int:
        return self.loss.n_outputs(self.n_targets)

    @property
    def n_features(self) -> int:
        """The number of features that new trees may split on."""
        return self.n_columns + self.n_encodings + self.n_crosses

    @property
    def n_crosses(self) -> int:
        return self.n_number_crosses + self.n_category_crosses

    @property
    def n_stored_features(self) -> int:
        return self.n_features + self.n_old_encodings

    @cached_property
    def sketches(self) -> list[Sketch]:
        """The sketch of each of a round's trees."""
        coverage = np.ones(self.n_outputs) if self.coverage is None else self.coverage
        groups = outputs_by_tree(self.params, self.n_outputs)
        return [Sketch(self.params, self.loss, group, coverage) for group in groups]

    @cached_property
    def widest_tree(self) -> int:
        """The most outputs that share a tree."""
        return max(len(sketch.outputs) for sketch in self.sketches)
