"""What belongs to each row besides its features: its target, weight, base margin, group and query."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from tallyboost.data.inputs.table import Table, some_names
from tallyboost.data.inputs.vectors import read_groups, read_margin, read_position, read_target, read_weight
from tallyboost.model.elements import user_names


@dataclass(frozen=True, eq=False)
class MetaInfo:
    """A set's arrays with an entry for each row, any of which may be absent.

    Each field declares the argument of `fit` that gives it, and the function that checks it. Until `read` has
    called those, the fields are whatever the user passed. Code that only carries, slices or counts them
    treats them alike, so a new field needs only its declaration here and its place in `storage.py`.
    """

    y: np.ndarray | None = field(default=None, metadata={"arg": "y", "read": read_target})
    weight: np.ndarray | None = field(default=None, metadata={"arg": "sample_weight", "read": read_weight})
    margin: np.ndarray | None = field(default=None, metadata={"arg": "base_margin", "read": read_margin})
    """The margin is `(rows, outputs)`."""
    groups: np.ndarray | None = field(default=None, metadata={"arg": "groups", "read": read_groups})
    """A group is a uint64 hash of its label, and so is the same on all workers."""
    qid: np.ndarray | None = field(default=None, metadata={"arg": "qid", "read": read_groups})
    """A query is hashed as a group is. Until it is read, it may be the name of a column, as may the next."""
    position: np.ndarray | None = field(default=None, metadata={"arg": "position", "read": read_position})

    def read(
        self, n_rows: int, prefix: str = "", suffix: str = "", warn: bool = True, queries: Any = None
    ) -> "MetaInfo":
        """Return checked arrays on the host. Errors name an argument between `prefix` and `suffix`.

        Weights may be given for each query: of `qid`, or else of the `queries` that the rows already have.
        """
        queries = queries if self.qid is None else self.qid
        readers = _READERS if warn else _READERS | {"y": partial(read_target, warn=False)}
        names = {name: prefix + argument + suffix for name, argument in ARGUMENTS.items()}

        def read(name: str, data: Any) -> np.ndarray:
            if name == "weight" and queries is not None and np.shape(data)[:1] not in ((), (n_rows,)):
                return _spread_over_queries(data, read("qid", queries), names[name])
            return readers[name](data, n_rows, names[name])

        return self.map_items(read)

    def taken_from(self, table: Table, name: str) -> tuple[Table, "MetaInfo"]:
        """Move the columns that fields name out of the table called `name`, and into those fields."""
        named = self.named_columns()
        for argument, column in named.items():
            if column not in (*(table.names or ()), *table.wholes):
                found = f"has {some_names(table.names)}" if table.names else "has no column names"
                raise ValueError(f"{argument} names the column {column!r}, but {name} {found}")
        if not (named and table.names):
            return table, self
        columns: dict[str, Any] = {
            field: table.wholes[own]() if own in table.wholes else table.column(table.names.index(own))
            for field, own in named.items()
        }
        if not (others := tuple(own for own in table.names if user_names([own])[0] not in named.values())):
            raise ValueError(f"{name} has no features beside {some_names(list(named.values()))}")
        return table.aligned(others, len(others), name, ""), replace(self, **columns)

    def named_columns(self) -> dict[str, str]:
        return {name: own for name in ("qid", "position") if isinstance(own := getattr(self, name), str)}

    def without_names(self) -> "MetaInfo":
        return self.map(lambda data: None if isinstance(data, str) else data)

    def arrays(self) -> dict[str, Any]:
        """Return the fields that are present, by name."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def arguments(self) -> dict[str, Any]:
        """Return the fields that are present, as keyword arguments of `fit`."""
        return {ARGUMENTS[name]: array for name, array in self.arrays().items()}

    def map_items(self, change: Callable[[str, Any], Any]) -> "MetaInfo":
        """Replace each field that is present with `change` of its name and its array."""
        return MetaInfo(**{name: change(name, array) for name, array in self.arrays().items()})

    def map(self, change: Callable[[Any], Any]) -> "MetaInfo":
        return self.map_items(lambda _, array: change(array))

    def take(self, rows: slice | np.ndarray) -> "MetaInfo":
        return self.map(lambda array: array[rows])

    def without_rows(self) -> "MetaInfo":
        """Return empty arrays of the same types, which do not keep these alive."""
        return self.map(lambda array: array[:0].copy())

    def only(self, names: Container[str]) -> "MetaInfo":
        return self.map_items(lambda name, array: array if name in names else None)

    def __or__(self, other: "MetaInfo") -> "MetaInfo":
        """Return these fields with those that `other` has in their place, as for dicts."""
        return replace(self, **other.arrays())

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    @staticmethod
    def concatenate(parts: Sequence["MetaInfo"]) -> "MetaInfo":
        """Join parts with the same fields. If only one has rows, they are copied only to widen their type."""

        def join(name: str, _: np.ndarray) -> np.ndarray:
            arrays = [getattr(part, name) for part in parts]
            if len(filled := [array for array in arrays if len(array)]) == 1:
                return filled[0].astype(np.result_type(*arrays), copy=False)
            return np.concatenate(arrays)

        return parts[0].map_items(join)


def _spread_over_queries(weight: Any, qid: np.ndarray, name: str) -> np.ndarray:
    """Give each row the weight of its query. Those come in the order of their first rows."""
    _, firsts, queries = np.unique(qid, return_index=True, return_inverse=True)
    if (n_given := np.shape(weight)[0]) != len(firsts):
        raise ValueError(
            f"{name} has length {n_given:,}, but X has {len(qid):,} rows in {len(firsts):,} queries"
        )
    return read_weight(weight, n_given, name)[firsts.argsort().argsort()][queries]


ARGUMENTS: dict[str, str] = {each.name: each.metadata["arg"] for each in fields(MetaInfo)}
"""Users know each field by the name of this argument."""
_READERS = {each.name: each.metadata["read"] for each in fields(MetaInfo)}
