"""A worker's partitions of a table, which are never put together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tallyboost.data.inputs.columns import Numbers
from tallyboost.data.inputs.meta_info import ARGUMENTS, MetaInfo
from tallyboost.data.inputs.table import Table, check_shape, open_table, some_names
from tallyboost.exact.communicator import Communicator, Shard
from tallyboost.model.elements import embedding_lengths, expanded, user_names
from tallyboost.utils.arrays import Array


class Outline(NamedTuple):
    """The columns and the types of `MetaInfo` of one part, on which all parts of a set must agree."""

    name: str
    """Errors name the part by this, as in "partition 3"."""
    names: tuple[str, ...] | None
    n_columns: int
    numbered: bool
    info: MetaInfo
    """Its arrays have no rows."""
    looks_sparse: bool

    @classmethod
    def of(cls, name: str, table: Table, info: MetaInfo) -> "Outline":
        return cls(
            name, table.names, table.n_columns, table.numbered, info.without_rows(), table.looks_sparse
        )

    def header(self) -> Table:
        """Return a table with these columns and no rows."""
        return Table(0, self.n_columns, self.names, lambda _: Numbers(np.empty(0)), numbered=self.numbered)

    def with_embeddings(self, lengths: dict[str, int]) -> "Outline":
        """Expand the columns that hold lists in other parts, and here may be missing throughout."""
        if not (lengths and (self.names or self.numbered)):
            return self
        names = expanded(self.names or tuple(map(str, range(self.n_columns))), lengths)
        return self._replace(names=names, n_columns=len(names), numbered=False)

    def admit(self, other: "Outline", prefix: str) -> "Outline":
        """Refuse a part that does not fit, and return an outline whose types hold the values of both."""
        lengths = embedding_lengths(self.names)
        for column, length in embedding_lengths(other.names).items():
            if lengths.get(column, length) != length or column in (self.names or ()):
                before = f"lists of {lengths[column]:,}" if column in lengths else "no lists"
                raise ValueError(
                    f"column {column!r} of {prefix}{other.name} starts with a list of {length:,}, "
                    f"but has {before} in {self.name}"
                )
        other = other.with_embeddings(lengths)
        own_names, other_names = set(user_names(self.names or ())), set(user_names(other.names or ()))
        if own_names != other_names or self.n_columns != other.n_columns:
            raise ValueError(
                f"{prefix}{other.name} has other columns than {self.name}: "
                f"{_columns(other, other_names - own_names)}, "
                f"against {_columns(self, own_names - other_names)}"
            )
        for name, argument in ARGUMENTS.items():
            own, given = (_contents(getattr(outline.info, name)) for outline in (self, other))
            if own != given:
                raise ValueError(f"{prefix}{argument} is {given} in {other.name}, but {own} in {self.name}")
        return self._replace(info=MetaInfo.concatenate([self.info, other.info]))

    def ordered(self, table: Table) -> Table:
        """Return an admitted table with its columns in this order."""
        table = table.aligned(self.names, self.n_columns, f"X{table.place}", self.name)
        return replace(table, follows_zeros=True) if self.looks_sparse and not table.looks_sparse else table


def _columns(outline: Outline, only: set[str]) -> str:
    return f"{outline.n_columns} columns" + (f" with {some_names(sorted(only))}" if only else "")


def _contents(vector: np.ndarray | None) -> str:
    if vector is None:
        return "absent"
    kind = vector.dtype.kind
    held = "numbers" if kind in "biuf" else "dates or durations" if kind in "mM" else "text"
    return held if vector.ndim == 1 else f"{vector.shape[1]} columns of {held}"


def read_part(X: Any, info: MetaInfo, name: str, prefix: str, warn: bool = True) -> tuple[Table, MetaInfo]:
    """Check one partition or batch, which may be empty. Errors name it."""
    is_empty_list = isinstance(X, list | tuple) and not X  # which cannot say that it is 2-D
    table = open_table(np.empty((0, 0)) if is_empty_list else X, f"{prefix}X in {name}")
    table, info = (
        info.taken_from(table, f"{prefix}X in {name}") if table.n_rows else (table, info.without_names())
    )
    return replace(table, place=f" in {name}"), info.read(table.n_rows, prefix, f" in {name}", warn)


@dataclass(frozen=True, eq=False)
class Parts:
    """The tables of one worker's partitions, which act together as one table."""

    header: Table
    """This table has the columns and no rows, so even a worker without partitions has it."""
    own: list[Table]
    """These are the partitions that have rows, in order."""

    @classmethod
    def read(
        cls, parts: Mapping[int, tuple[Any, MetaInfo]], n_parts: int, comm: Communicator, prefix: str
    ) -> tuple["Parts", MetaInfo, Shard]:
        """Return the tables, their joined `MetaInfo`, and the shard. All workers take part."""
        read = {number: read_part(*parts[number], f"partition {number}", prefix) for number in sorted(parts)}
        shard = Shard.of_parts(comm, n_parts, {number: table.n_rows for number, (table, _) in read.items()})
        filled = {number: part for number, part in read.items() if part[0].n_rows}
        own = {number: Outline.of(f"partition {number}", *part) for number, part in filled.items()}
        outlines = {number: outline for found in comm.all_gather(own) for number, outline in found.items()}
        if not outlines:
            raise ValueError(f"{prefix}X is empty: none of its {n_parts} partition(s) has a row")
        outline = outlines[min(outlines)]
        for number in sorted(outlines):
            outline = outline.with_embeddings(embedding_lengths(outlines[number].names))
            outline = outline.admit(outlines[number], prefix)
        check_shape(max(shard.n_rows, 1), outline.n_columns, f"{prefix}X on one worker")
        info = MetaInfo.concatenate([outline.info, *(info for _, info in filled.values())])
        return cls(outline.header(), [outline.ordered(table) for table, _ in filled.values()]), info, shard

    @property
    def n_rows(self) -> int:
        return sum(table.n_rows for table in self.own)

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        return self.header.layout

    @property
    def gpu_array(self) -> Array | None:
        return next((table.gpu_array for table in self.own if table.gpu_array is not None), None)

    def tables(self) -> Iterator[tuple[int, Table]]:
        first = 0
        for table in self.own:
            yield first, table
            first += table.n_rows

    def aligned(self, names: tuple[str, ...] | None, n_columns: int, name: str, expecter: str) -> "Parts":
        header, *own = (table.aligned(names, n_columns, name, expecter) for table in (self.header, *self.own))
        return Parts(header, own)
