"""Rows with their targets, binned once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tallyboost import params
from tallyboost.arrays import to_host
from tallyboost.backends import open_backend
from tallyboost.collective import Shard
from tallyboost.data.binning import BinnedTable
from tallyboost.data.describe import categorical_positions
from tallyboost.data.examples import Examples
from tallyboost.model.schema import row_width
from tallyboost.weights import Weights

_SCRATCH = 128 << 20


class Dataset:
    """A table binned once, for any number of fits and eval sets.

    It keeps one byte for each cell on `device`, and copies of `y`, `sample_weight` and `base_margin`.
    `max_bin`, `categorical_features`, `device` and `n_jobs` mean what they do for the estimators.
    An eval set needs the training set's bins: pass that set as `reference`.
    Cuts follow the weights given here, and not a later fit's `sample_weight` or `class_weight`.
    """

    _table: BinnedTable

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        max_bin: int = params.MOST_BINS,
        categorical_features: Sequence[str | int] | None = None,
        reference: "Dataset | None" = None,
        *,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        params.check(max_bin=max_bin, categorical_features=categorical_features, device=device, n_jobs=n_jobs)
        if isinstance(X, Dataset):
            raise TypeError("X is a Dataset already: pass it to fit, with a new y or weights if needed")
        if reference is not None and not isinstance(reference, Dataset):
            raise TypeError(f"reference must be a Dataset, not {type(reference).__name__}")
        given = Examples.read(X, y, sample_weight, base_margin)
        with open_backend(device, n_jobs, given.gpu_array) as backend:
            if reference is None:
                weights = Weights.of(given.weight, given.shard)
                schema = given.learn_schema(weights, max_bin, categorical_features, backend, _SCRATCH)
            else:
                reference._check_agrees(max_bin, categorical_features)
                schema = reference._table.schema
                given = given.aligned(*schema.layout, "the reference")
            bins = backend.zeros((given.shard.n_rows, row_width(len(schema.columns))), np.uint8)
            self._table = BinnedTable(schema, bins, given.write_bins(schema, backend, bins, _SCRATCH))
        self._max_bin: int = min(max_bin, params.MOST_BINS) if reference is None else reference._max_bin
        self._vectors = [
            None if array is None else array.copy() for array in (given.y, given.weight, given.margin)
        ]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._table.n_rows, len(self._table.schema.columns)

    @property
    def _examples(self) -> Examples:
        y, weight, margin = self._vectors
        return Examples(self._table, y, weight, margin, Shard.whole(len(self)))

    def _without_margin(self) -> "Dataset":
        twin = Dataset.__new__(Dataset)  # copy.copy would bring the bins to the host
        twin.__dict__.update(self.__dict__, _vectors=[*self._vectors[:2], None])
        return twin

    def _check_agrees(self, max_bin: int, categorical_features: Sequence[str | int] | None) -> None:
        """Refuse binning parameters that come too late to have an effect."""
        if max_bin < params.MOST_BINS and max_bin != self._max_bin:
            raise ValueError(f"max_bin={max_bin}, but the Dataset was binned with max_bin={self._max_bin}")
        schema = self._table.schema
        for position in categorical_positions(*schema.layout, categorical_features):
            if schema.columns[position].kind not in ("category", "empty"):
                raise ValueError(
                    f"categorical_features lists column {position}, which the Dataset binned as numbers: "
                    "pass categorical_features to the Dataset"
                )

    def __getstate__(self) -> dict[str, Any]:
        codes = {column: to_host(codes) for column, codes in self._table.codes.items()}
        return {**self.__dict__, "_table": replace(self._table, bins=to_host(self._table.bins), codes=codes)}

    def __len__(self) -> int:
        return self._table.n_rows

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        raise TypeError("a Dataset holds bins, not values: give scikit-learn's tools the raw table")

    def __repr__(self) -> str:
        return "<Dataset: {:,} rows, {:,} columns>".format(*self.shape)
