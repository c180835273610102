"""Rows with their targets, checked: what fits, eval sets and predictions all start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallyboost.arrays import Array, on_gpu, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.collective import Shard
from tallyboost.data.binning import BinnedTable, apply_bins, learn_bins
from tallyboost.data.table import Table, as_table
from tallyboost.data.vectors import read_margin, read_target, read_weight
from tallyboost.model.schema import Schema
from tallyboost.weights import Weights


def least_scratch(n_rows: int, total_rows: int, n_columns: int, on_gpu: bool) -> int:
    """Return the least `scratch` that binning can keep to. Prediction gives 0 for `total_rows`."""
    return 1 << 20


@dataclass(frozen=True)
class Examples:
    """Checked input. `prefix` names it in errors, as in "eval_set[0]'s "."""

    table: Table | BinnedTable
    y: np.ndarray | None
    weight: np.ndarray | None
    margin: Array | None
    shard: Shard
    prefix: str = ""

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any = None,
        weight: Any = None,
        margin: Any = None,
        prefix: str = "",
        predicting: bool = False,
    ) -> "Examples":
        """What is given here takes the place of what a `Dataset` holds."""
        held = getattr(X, "_examples", None)
        if not isinstance(held, Examples):
            table = as_table(X, f"{prefix}X")
            held = cls(table, None, None, None, Shard.whole(table.n_rows))
        n_rows = held.table.n_rows
        return cls(
            held.table,
            held.y if y is None else read_target(y, n_rows, f"{prefix}y"),
            held.weight if weight is None else read_weight(weight, n_rows, f"{prefix}sample_weight"),
            held.margin
            if margin is None
            else read_margin(margin, n_rows, f"{prefix}base_margin", predicting),
            held.shard,
            prefix,
        )

    @property
    def target(self) -> np.ndarray:
        if self.y is None:
            raise ValueError(f"fit requires y to be passed, but the target {self.prefix}y is None")
        return self.y

    @property
    def gpu_array(self) -> Array | None:
        if isinstance(self.table, Table):
            return self.table.gpu_array
        return self.table.bins if on_gpu(self.table.bins) else None

    def aligned(self, names: tuple[str, ...] | None, n_columns: int, expecter: str) -> "Examples":
        if isinstance(self.table, BinnedTable):
            return self
        return replace(self, table=self.table.aligned(names, n_columns, f"{self.prefix}X", expecter))

    def binned_like(self, schema: Schema, backend: Backend) -> BinnedTable:
        if isinstance(self.table, Table):
            return apply_bins(self.table, schema, backend)
        own = self.table.schema
        if own.columns != schema.columns or (own.names and schema.names and own.names != schema.names):
            raise ValueError(
                f"{self.prefix}Dataset has other bins than the training data: "
                "make it with Dataset(X, y, reference=the_training_dataset), or pass the raw table"
            )
        return self.table

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.table.layout

    @property
    def binned(self) -> BinnedTable | None:
        return self.table if isinstance(self.table, BinnedTable) else None

    def learn_schema(
        self,
        weights: Weights,
        max_bin: int,
        categorical_features: Sequence[Any] | None,
        backend: Backend,
        scratch: int,
    ) -> Schema:
        """Return the columns with their cuts and levels, over all workers. Binned rows have theirs."""
        if isinstance(self.table, BinnedTable):
            return self.table.schema
        return learn_bins(self.table, weights, max_bin, categorical_features, backend).schema

    def check_bins(self, schema: Schema) -> None:
        """Refuse rows that are binned already, unless with the bins of `schema`."""
        if self.binned:
            self.binned_like(schema, None)  # type: ignore[arg-type]

    def write_features(
        self, schema: Schema, backend: Backend, bins: Array, scratch: int, rows: slice = slice(None)
    ) -> None:
        """Write the features of `schema`, encodings too, for `rows` to the first columns of `bins`."""
        features = self.binned_like(schema, backend).features_for(schema, backend)
        bins[:, : schema.n_features] = features[rows, : schema.n_features]

    def write_bins(
        self, schema: Schema, backend: Backend, bins: Array, scratch: int
    ) -> dict[int, np.ndarray]:
        """Like `write_features`, and return `BinnedTable.codes` on the host, for learning new encodings."""
        self.write_features(schema, backend, bins, scratch)
        return {column: to_host(codes) for column, codes in self.binned_like(schema, backend).codes.items()}
