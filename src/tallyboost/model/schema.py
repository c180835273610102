"""How the columns of a table become the byte-sized features that trees split on."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from tallyboost.arrays import read_only

BINS = 256
MISSING_BIN = 0
ROW_ALIGNMENT = 4
"""Rows of bins are padded to a multiple of this, so that kernels can load whole words."""

Kind: TypeAlias = Literal["number", "time", "category", "empty"]
"""A column that had no values in training is "empty", and may later hold any type."""
Level: TypeAlias = str | int | float | bool


@dataclass(frozen=True, eq=False)
class Column:
    """One input column. Its value `x` falls in bin `1 + (number of cuts below x)`."""

    kind: Kind
    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))
    origin: int = 0
    """Subtracted first from times (in seconds) and from integers too large for float64."""
    levels: tuple[Level, ...] = ()
    """A category's value is its position here."""
    is_duration: bool = False
    """Times are shown as durations and not as dates. It has no say in predictions."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cuts", read_only(self.cuts))

    @property
    def has_many_levels(self) -> bool:
        """With more levels than bins, the rarest come last and share a bin, and there are encodings."""
        return len(self.levels) > len(self.cuts) + 1

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Column)
            and (self.kind, self.origin, self.levels) == (other.kind, other.origin, other.levels)
            and np.array_equal(self.cuts, other.cuts)
        )


@dataclass(frozen=True, eq=False)
class Encoding:
    """A further, ordered feature of a column with many levels, such as each level's target mean."""

    column: int
    level_bins: np.ndarray
    """The uint8 bin of a missing value, then of each level."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "level_bins", read_only(self.level_bins))


@dataclass(frozen=True, eq=False)
class Schema:
    """The features are the columns, followed by the encodings."""

    columns: tuple[Column, ...]
    names: tuple[str, ...] | None
    encodings: tuple[Encoding, ...] = ()

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        """The columns' names, if any, and their number."""
        return self.names, len(self.columns)

    @property
    def n_features(self) -> int:
        return len(self.columns) + len(self.encodings)

    @property
    def feature_columns(self) -> np.ndarray:
        """The column that each feature comes from."""
        return np.array([*range(len(self.columns)), *(encoding.column for encoding in self.encodings)])


def row_width(n_features: int) -> int:
    return -(-n_features // ROW_ALIGNMENT) * ROW_ALIGNMENT
