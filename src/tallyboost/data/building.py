"""Binning rows for keeps, within a memory limit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tallyboost import sizes
from tallyboost.backends.protocol import Backend
from tallyboost.data.binning import BinnedTable
from tallyboost.data.examples import Examples, least_scratch
from tallyboost.model.schema import Schema, row_width
from tallyboost.weights import Weights

_AMPLE_SCRATCH = 128 << 20


def build(
    given: Examples,
    schema: Schema | None,
    max_bin: int,
    categorical_features: Sequence[str | int] | None,
    backend: Backend,
    memory_limit: int | str | None,
) -> Examples:
    """Return `given` with its table binned: like `schema`, or else with cuts of its own."""
    n_rows, n_columns, is_gpu = given.shard.n_rows, given.layout[1], backend.name != "cpu"
    budget = _Budget(
        n_rows,
        # Half of what is free is left to the fit.
        backend.free_bytes() // 2 if memory_limit is None else sizes.parse(memory_limit) or 0,
        memory_limit is not None,
        least_scratch(n_rows, given.shard.total_rows if schema is None else 0, n_columns, is_gpu),
    )
    # Vectors and codes stay on the host, which a GPU's limit does not count.
    held = {} if is_gpu else {"targets and weights": _vector_bytes(given)}
    if schema is None:
        scratch = budget.scratch(budget.room(held))
        weights = Weights.of(given.weight, given.shard)
        schema = given.learn_schema(weights, max_bin, categorical_features, backend, scratch)
        del weights
    if not is_gpu:
        held["category codes"] = 4 * n_rows * sum(column.has_many_levels for column in schema.columns)
    room, shape = budget.room(held), (n_rows, row_width(n_columns))
    if (left := room - shape[0] * shape[1]) >= budget.least_scratch:
        bins, room = backend.zeros(shape, np.uint8), left
    else:
        bins = backend.paged_bins(shape)
    codes = given.write_bins(schema, backend, bins, budget.scratch(room))
    return replace(given, table=BinnedTable(schema, bins, codes), prefix="")


def _vector_bytes(given: Examples) -> int:
    prepared_weights = 0 if given.weight is None else 4 * len(given.weight)
    return prepared_weights + sum(v.nbytes for v in (given.y, given.weight, given.margin) if v is not None)


@dataclass(frozen=True)
class _Budget:
    n_rows: int
    limit: int
    is_named: bool
    least_scratch: int

    def room(self, held: dict[str, int]) -> int:
        """Return what `held` leaves for bins and scratch."""
        needs = held | {"scratch": self.least_scratch}
        if (need := sum(needs.values())) > self.limit:
            limit = sizes.describe(self.limit)
            parts = ", ".join(f"{name} {sizes.describe(size)}" for name, size in needs.items() if size)
            subject = f"memory_limit={limit}" if self.is_named else f"half of the free memory, {limit},"
            remedy = "Raise it" if self.is_named else "Set memory_limit, free some memory"
            raise sizes.MemoryLimitError(
                f"{subject} is too small: a Dataset of {self.n_rows:,} rows needs "
                f"{sizes.describe(need, round_up=True)} even with its bins paged ({parts}). "
                f"{remedy} or use more workers."
            )
        return self.limit - sum(held.values())

    def scratch(self, room: int) -> int:
        return max(min(room, _AMPLE_SCRATCH), self.least_scratch)
