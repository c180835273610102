"""The communicator that combines what workers find, and the shard of a set's rows that each holds.

One process is the only worker, so there is a single code path. Every worker must make the same calls in the
same order, from one thread, so whatever steers a branch around such a call must be a combined value.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from tallyboost.utils.arrays import Array, namespace
from tallyboost.utils.caching import cached_property

Operation: TypeAlias = Literal["sum", "max"]
Value = TypeVar("Value")

EXCHANGE_BYTES = 12 << 20
"""The most host memory that a cluster's worker takes to reduce arrays, however large they are."""


class Communicator(Protocol):
    rank: int
    size: int

    def all_reduce(self, *arrays: Array, operation: Operation = "sum") -> None:
        """Replace each contiguous int64 array, on the host or a GPU, with its sum or maximum over workers."""

    def all_gather(self, value: Value) -> list[Value]:
        """Return every worker's `value`, by rank. It is anything on the host that pickles."""


class SingleProcess:
    """The communicator of a fit without a cluster."""

    rank, size = 0, 1

    def all_reduce(self, *arrays: Array, operation: Operation = "sum") -> None:
        """The only worker's values are the totals already."""

    def all_gather(self, value: Value) -> list[Value]:
        return [value]


@dataclass(frozen=True, eq=False)
class Shard:
    """One worker's rows of a set: some of its parts, end to end in the set's order. It may have none."""

    comm: Communicator
    lengths: np.ndarray
    """The rows in each part of the whole set."""
    own: np.ndarray
    """The ascending numbers of this worker's parts."""

    @classmethod
    def whole(cls, n_rows: int) -> "Shard":
        return cls(SingleProcess(), np.array([n_rows], np.int64), np.zeros(1, np.int64))

    @classmethod
    def of_parts(cls, comm: Communicator, n_parts: int, own_lengths: Mapping[int, int]) -> "Shard":
        own = sorted(own_lengths)
        unmeasured = cls(comm, np.zeros(n_parts, np.int64), np.array(own, np.int64))
        return unmeasured.subset([own_lengths[part] for part in own])

    def subset(self, counts: Sequence[int] | np.ndarray) -> "Shard":
        """Return the shard of the set that keeps so many rows of each own part. All workers take part."""
        lengths = np.zeros_like(self.lengths)
        lengths[self.own] = counts
        self.comm.all_reduce(lengths)
        return replace(self, lengths=lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        """The start of each own part among this worker's rows, and the end of the last."""
        return np.concatenate([np.zeros(1, np.int64), self.lengths[self.own].cumsum()])

    @cached_property
    def firsts(self) -> np.ndarray:
        """The number, in the whole set, of each own part's first row."""
        return (self.lengths.cumsum() - self.lengths)[self.own]

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def total_rows(self) -> int:
        return int(self.lengths.sum())

    def parts(self) -> list[slice]:
        """Return each own part as a range of this worker's rows."""
        return list(map(slice, self.starts[:-1].tolist(), self.starts[1:].tolist()))

    def numbers(self, rows: np.ndarray | int) -> np.ndarray:
        """Return the numbers, in the whole set, of some of this worker's rows."""
        part = self.starts.searchsorted(rows, "right") - 1
        return rows - self.starts[part] + self.firsts[part]

    def first_row(self, is_marked: np.ndarray) -> int | None:
        """Return the number of the whole set's first marked row, if it has one. All workers take part."""
        own = [int(self.numbers(int(is_marked.argmax())))] if is_marked.any() else []
        return min((row for found in self.comm.all_gather(own) for row in found), default=None)


@dataclass(frozen=True, eq=False)
class SharedRows:
    """The rows whose scores all workers need, one worker's after another's."""

    comm: Communicator
    rows: Array
    """The ones that this worker holds."""
    own: slice
    """Their place among all."""
    total: int

    @classmethod
    def of(cls, rows: np.ndarray, comm: Communicator) -> "SharedRows":
        counts = comm.all_gather(len(rows))
        first = sum(counts[: comm.rank])
        return cls(comm, rows, slice(first, first + len(rows)), sum(counts))

    def moved(self, upload: Callable[[np.ndarray], Array]) -> "SharedRows":
        return replace(self, rows=upload(self.rows))

    def gather(self, scores: Array) -> Array:
        """Return the shared rows' scores, given this worker's. All workers take part."""
        bits, words = namespace(scores).zeros(self.total, np.int64), scores.view(f"i{scores.itemsize}")
        bits[self.own] = words[self.rows]
        self.comm.all_reduce(bits)
        return bits.astype(words.dtype).view(scores.dtype)

    def appended_to(self, scores: Array) -> Array:
        return namespace(scores).concatenate([scores, self.gather(scores)]) if self.total else scores
