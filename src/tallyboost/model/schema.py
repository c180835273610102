"""How the columns of a table become the byte-sized features that trees split on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from tallyboost.model.crosses import CategoryCross, Combinations, Cross
from tallyboost.model.text import TextFeature, Vocabulary
from tallyboost.utils.arrays import read_only

BINS = 256
MISSING_BIN = 0
MAX_CUTS = BINS - 2
NO_COLUMN = -1
ROW_ALIGNMENT = 4
"""Rows of bins are padded to a multiple of this, so that kernels can load whole words."""

Kind: TypeAlias = Literal["number", "time", "category", "empty"]
"""A column that had no values in training is "empty", and may later hold any type."""
Notation: TypeAlias = Literal["decimal point", "decimal comma", "day first", "month first"]
"""A notation tells how to read text such as 1,234 or 01/02/2024."""
Level: TypeAlias = str | int | float | bool
LevelType: TypeAlias = Literal["number", "text", "non-ASCII text"]
"""Only omitted levels are marked "non-ASCII text", beside "text". XGBoost cannot read such text."""


@dataclass(frozen=True, eq=False)
class Column:
    """One input column. Its value `x` falls in bin `1 + (number of cuts below x)`."""

    kind: Kind
    cuts: np.ndarray = field(default_factory=lambda: np.empty(0))
    origin: int = 0
    """An offset that is first subtracted from times (in seconds) and from integers too large for float64."""
    levels: tuple[Level, ...] = ()
    """The distinct values of a categorical column. A value's code is its position here."""
    is_duration: bool = False
    """Times are shown as durations and not as dates. It has no say in predictions."""
    is_ordered: bool = False
    """The levels are in their own order, and are split as numbers are."""
    omitted: frozenset[LevelType] = frozenset()
    """The types of the levels that are left out, because trees treat them as unknown ones."""
    bin_values: np.ndarray | None = None
    """The median number or time in each bin but that of missing values. Only a Dataset has them."""
    notation: Notation | None = None
    """The notation of the numbers or dates, if they came as text in training."""
    vocabulary: Vocabulary | None = None
    """A column of free text has one, and its levels are then the digests of whole texts."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cuts", read_only(self.cuts))

    @property
    def has_many_levels(self) -> bool:
        """With more levels than bins, the rarest come last and share a bin, and there are encodings."""
        return len(self.levels) > len(self.cuts) + 1 and not self.is_ordered

    @property
    def is_unordered(self) -> bool:
        """A split may send any set of its levels either way."""
        return self.kind == "category" and not self.is_ordered

    @property
    def level_types(self) -> frozenset[LevelType]:
        """The types of the levels that the column held in training."""
        return self.omitted | types_of(self.levels)

    @property
    def level_bins(self) -> np.ndarray:
        """The uint8 bin of a missing value, then of each level."""
        bins = self.cuts.searchsorted(np.arange(len(self.levels))) + 1
        return np.append(MISSING_BIN, bins).astype(np.uint8)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Column)
            and (self.kind, self.origin, self.levels) == (other.kind, other.origin, other.levels)
            and (self.is_ordered, self.vocabulary) == (other.is_ordered, other.vocabulary)
            and np.array_equal(self.cuts, other.cuts)
        )


@dataclass(frozen=True, eq=False)
class Encoding:
    """A further feature of a column: each level's target mean, say, or the bins that older trees split on."""

    column: int
    level_bins: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    """For a category, the uint8 bin of a missing value, then of each level."""
    cuts: np.ndarray | None = None
    """For numbers or times, other cuts than the column's own."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "level_bins", read_only(self.level_bins))

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def is_like(self, other: "Encoding") -> bool:
        """Tell whether splits on this would send every level the same way by the bins of `other`."""
        return self.column == other.column and np.array_equal(self.level_bins, other.level_bins)


Derived: TypeAlias = Cross | TextFeature
"""Such a feature has thresholds of its own, and does not follow from one column's bins or levels."""


@dataclass(frozen=True, eq=False)
class Schema:
    """The features are the columns, then the encodings with cuts, and then all others."""

    columns: tuple[Column, ...]
    names: tuple[str, ...] | None
    encodings: tuple[Encoding | Derived, ...] = ()

    @property
    def layout(self) -> tuple[tuple[str, ...] | None, int]:
        """The columns' names, if any, and their number."""
        return self.names, len(self.columns)

    @property
    def column_names(self) -> list[str]:
        """The columns' names, or else x0, x1 and so on, as in scikit-learn."""
        return list(self.names or (f"x{position}" for position in range(len(self.columns))))

    @property
    def feature_names(self) -> list[str]:
        """The name of each feature's column, or a derived feature's formula."""
        names = self.column_names
        return names + [names[e.column] if isinstance(e, Encoding) else e.name(names) for e in self.encodings]

    @property
    def n_features(self) -> int:
        return len(self.columns) + len(self.encodings)

    @property
    def many_level_columns(self) -> list[int]:
        return [position for position, column in enumerate(self.columns) if column.has_many_levels]

    @property
    def feature_sources(self) -> list[tuple[int, ...]]:
        """The columns that each feature comes from. Only a cross has several."""
        return [*((position,) for position in range(len(self.columns))), *(e.columns for e in self.encodings)]

    @property
    def feature_columns(self) -> np.ndarray:
        """The column that each feature comes from, or `NO_COLUMN` for a derived one."""
        further = (e.column if isinstance(e, Encoding) else NO_COLUMN for e in self.encodings)
        return np.array([*range(len(self.columns)), *further])

    @property
    def column_encodings(self) -> dict[int, Encoding]:
        """The encodings that are not derived, by their features."""
        numbered = enumerate(self.encodings, len(self.columns))
        return {feature: each for feature, each in numbered if isinstance(each, Encoding)}

    @property
    def derived(self) -> dict[int, Derived]:
        """The crosses and the text features, by their numbers."""
        numbered = enumerate(self.encodings, len(self.columns))
        return {feature: each for feature, each in numbered if not isinstance(each, Encoding)}

    @property
    def crosses(self) -> dict[int, Cross]:
        return {feature: each for feature, each in self.derived.items() if not isinstance(each, TextFeature)}

    @property
    def text_runs(self) -> dict[int, list[TextFeature]]:
        """The features that each fit made of each column of free text, by the first, which is the length."""
        runs: dict[int, list[TextFeature]] = {}
        for feature, each in self.derived.items():
            if isinstance(each, TextFeature):
                runs.setdefault(feature if each.is_length else max(runs), []).append(each)
        return runs

    @property
    def vocabularies(self) -> dict[int, Vocabulary]:
        """Those of the columns of free text, by position."""
        return {p: c.vocabulary for p, c in enumerate(self.columns) if c.vocabulary is not None}

    @property
    def combinations(self) -> list[Combinations]:
        """The tables of combinations, each of which several crosses may share."""
        return list(dict.fromkeys(e.combinations for e in self.encodings if isinstance(e, CategoryCross)))

    @property
    def feature_cuts(self) -> list[np.ndarray]:
        """The cuts of the features that have any, which are the first."""
        further = (e.cuts for e in self.column_encodings.values() if e.cuts is not None)
        return [*(column.cuts for column in self.columns), *further]

    def feature(self, number: int) -> Column | Encoding:
        """Return a feature that is not derived."""
        n_columns = len(self.columns)
        own = self.columns[number] if number < n_columns else self.encodings[number - n_columns]
        assert isinstance(own, Column | Encoding)
        return own

    def all_cuts(self, position: int) -> np.ndarray:
        """Return the cuts of all a column's features, in order."""
        further = (e.cuts for e in self.column_encodings.values() if e.column == position)
        return np.sort(np.concatenate([self.columns[position].cuts, *(c for c in further if c is not None)]))

    def without_encodings(self) -> "Schema":
        """Return the columns alone, each with the cuts of all its features."""
        return Schema(
            tuple(replace(c, cuts=self.all_cuts(p)) for p, c in enumerate(self.columns)), self.names
        )


def types_of(levels: Iterable[Level]) -> frozenset[LevelType]:
    return frozenset("text" if issubclass(kind, str) else "number" for kind in set(map(type, levels)))


def cuts_between(bins: np.ndarray) -> np.ndarray:
    """Return the cuts that part a category's levels wherever their ascending `bins` differ."""
    return np.flatnonzero(np.diff(bins)) + 0.5


def row_width(n_features: int) -> int:
    return -(-n_features // ROW_ALIGNMENT) * ROW_ALIGNMENT
