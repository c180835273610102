"""Crosses: features that are made of several columns.

A cross is a function of its columns' bins or levels, and never of their raw values. So a Dataset gives the
raw table's crosses, and every device gives the same bins by looking them up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

MAX_COLUMNS = 3
MAX_CROSSES = 256
"""The most in a model's file. One of numbers takes a few bytes there, and a table of 64 KiB to predict."""
MAX_KEYS = 2**55
"""The most combinations that one cross's digits may span. With hundreds of crosses, keys still fit int64."""

Operation: TypeAlias = Literal["sum", "product", "ratio"]


@dataclass(frozen=True, eq=False)
class NumberCross:
    """The sum `a + factor * b`, the product or the ratio of two numbers, each at the middle of its bin.

    A value `x` falls in bin `1 + (number of thresholds below x)`. It is missing if either number is.
    """

    columns: tuple[int, ...]
    features: tuple[int, ...]
    """The features whose bins it reads: the columns themselves, or their cuts from before a warm start."""
    operation: Operation
    factor: float
    thresholds: np.ndarray

    def values(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            if self.operation == "sum":
                return first + self.factor * second
            return first * second if self.operation == "product" else first / second

    def table(self, feature_cuts: Sequence[np.ndarray]) -> np.ndarray:
        """Return the uint8 bin for each bin of the first feature and each of the second."""
        first, second = (bin_middles(feature_cuts[feature]) for feature in self.features)
        values = self.values(first[:, None], second)
        return np.where(np.isnan(values), 0, self.thresholds.searchsorted(values) + 1).astype(np.uint8)

    def name(self, names: Sequence[str]) -> str:
        first, second = (names[column] for column in self.columns)
        if self.operation != "sum":
            return f"{first} {'*' if self.operation == 'product' else '/'} {second}"
        times = "" if abs(self.factor) == 1 else f"{abs(self.factor):g} * "
        return f"{first} {'+' if self.factor > 0 else '-'} {times}{second}"


def bin_middles(cuts: np.ndarray) -> np.ndarray:
    """Return a value for each bin of at least two cuts, starting with NaN for that of missing values.

    The outer bins count as being as wide as their neighbours.
    """
    with np.errstate(all="ignore"):
        edges = np.concatenate([[2 * cuts[0] - cuts[1]], cuts, [2 * cuts[-1] - cuts[-2]]])
        return np.append(np.nan, edges[:-1] / 2 + edges[1:] / 2)


@dataclass(frozen=True, eq=False)
class Combinations:
    """The combinations of some categories' levels that training saw. Each has a code, from 1 up.

    A combination's key is a number with a digit for each column. Digits are the cross's own, so that keys
    stay the same when a column loses or gains levels.
    """

    columns: tuple[int, ...]
    digits: tuple[np.ndarray, ...]
    """For each column, the int32 digit of a missing value, which is 0, and then of each level."""
    radices: tuple[int, ...]
    keys: np.ndarray
    """int64, ascending."""

    @property
    def strides(self) -> list[int]:
        return [math.prod(self.radices[place + 1 :]) for place in range(len(self.radices))]

    def keys_of(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return each row's key, given each column's codes."""
        keys = np.zeros(len(codes[0]), np.int64)
        for own, digits, radix in zip(codes, self.digits, self.radices, strict=True):
            keys *= radix
            keys += digits[own]
        return keys


@dataclass(frozen=True, eq=False)
class CategoryCross:
    """The weight, or a target mean, of the training rows with the same combination of levels."""

    combinations: Combinations
    statistic: int
    """0 for the weight. The others number the means, of which classes or outputs give several."""
    thresholds: np.ndarray
    """The values between its bins, which only describe them."""
    bins: np.ndarray
    """The uint8 bin of an unknown combination, and then of each known one."""

    @property
    def columns(self) -> tuple[int, ...]:
        return self.combinations.columns

    def name(self, names: Sequence[str]) -> str:
        word = {0: "count", 1: "mean"}.get(self.statistic, f"mean{self.statistic}")
        return f"{word}({', '.join(names[column] for column in self.columns)})"


Cross: TypeAlias = NumberCross | CategoryCross
