"""Where workers that each hold some of the rows would combine their integer sums."""

from typing import Literal, Protocol

from tallyboost.arrays import Array


class Collective(Protocol):
    size: int
    first_row: int
    """The global number of this worker's first row."""

    def all_reduce(self, array: Array, operation: Literal["sum", "max"] = "sum") -> None:
        """Replace `array`, on every worker, with the sum or the maximum over all workers."""


class Alone:
    size = 1
    first_row = 0

    def all_reduce(self, array: Array, operation: Literal["sum", "max"] = "sum") -> None:
        """The only worker's values are the totals already."""
