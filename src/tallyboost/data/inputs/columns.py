"""One column of input, in the three forms that every library's types reduce to."""

import datetime
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tallyboost.model.schema import Level
from tallyboost.utils.arrays import Array, as_type, bincount, namespace, taken_to, to_host
from tallyboost.utils.caching import cached_property

ALL_ROWS = slice(None)
HEAD_ROWS = 256
"""The first so many rows tell the type of most columns."""
_HEAD_THEN_ALL = (slice(HEAD_ROWS), ALL_ROWS)
_INSTANTS = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, datetime.time, np.timedelta64)
NOT_A_TIME = np.iinfo(np.int64).min
NANOSECONDS = 10**9
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NANOSECONDS}
EXACT_INTEGERS = 2**53
"""A float64 holds every integer up to this one."""


@dataclass
class Numbers:
    """A column of booleans, integers or floats."""

    values: Array
    missing: Array | None = None
    """This mask marks missing values besides NaN."""

    def present(self) -> Array:
        """Return the values that are not missing."""
        return self.values[_known(self.values, self.missing)]

    def as_categories(self) -> "Categories":
        xp = namespace(self.values)
        values = as_type(self.values, np.float64) if self.values.dtype.kind == "f" else self.values
        known = _known(values, self.missing)
        levels = xp.unique(values[known])
        return Categories(xp.where(known, xp.searchsorted(levels, values), -1), to_host(levels).tolist())


@dataclass
class Times:
    """A column of instants, which count from 1970 in UTC, or of durations."""

    ticks: Numbers
    """The ticks are int64."""
    per_second: int
    is_duration: bool = False

    def seconds(self) -> Array:
        return self.ticks.values // self.per_second

    def nanoseconds(self) -> Array:
        """Return the time past each whole second, which is the same in whatever unit the ticks came."""
        return self.ticks.values % self.per_second * (NANOSECONDS // self.per_second)


@dataclass(frozen=True)
class Order:
    """What the type of a categorical column says of the order of its levels."""

    lists: Callable[[], Iterable[Sequence[Any]]]
    """This returns the levels in order, for each chunk of the column that has its own."""
    is_meant: bool = True
    """This is False for a type that has an order whether or not its levels do."""


@dataclass
class Categories:
    """A column of codes, which stand for its distinct values or levels."""

    codes: Array
    """A code is a position in `levels`, or -1 for a missing value."""
    levels: Sequence[Any]
    order: Order | None = None

    def look_up(self, values: np.ndarray, missing: Any) -> Array:
        """Give each row its level's entry in `values`."""
        table = np.concatenate([values, np.array([missing], values.dtype)])  # -1 counts from the end
        return taken_to(self.codes, table).take(self.codes)

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each level's total weight, or its number of rows, on the host."""
        return to_host(bincount(self.codes.astype(np.int32) + 1, weights, len(self.levels) + 1))[1:]


class Text(Categories):
    """A column of text, which unlike a categorical may turn out to hold numbers or dates."""


class Objects(Text):
    """A column of Python objects, which count as numbers or times only if those in all other rows are too."""

    @cached_property
    def narrowed(self) -> "Values":
        return narrowed(self)


@dataclass(frozen=True, slots=True)
class SparseColumn:
    """A source of numbers that are 0 but in the ascending `rows`."""

    rows: np.ndarray
    values: np.ndarray
    n_rows: int

    def __call__(self, rows: slice) -> Numbers:
        start, stop, _ = rows.indices(self.n_rows)
        own, values = slice(*self.rows.searchsorted([start, stop])), np.zeros(stop - start, self.values.dtype)
        values[self.rows[own] - start] = self.values[own]
        return Numbers(values)


Ordered: TypeAlias = Numbers | Times
Values: TypeAlias = Numbers | Times | Categories
Source: TypeAlias = Values | Callable[[slice], Values]
"""A source is a whole column that needs no conversion, or else a function that converts some of its rows."""
Form = TypeVar("Form", bound=Values)


def storage(column: Values) -> Array:
    """Return the array that holds the column, one entry for each row."""
    return column.codes if isinstance(column, Categories) else numbers_of(column).values


def numbers_of(column: Ordered) -> Numbers:
    return column.ticks if isinstance(column, Times) else column


def typed(column: Values) -> Values:
    return column.narrowed if isinstance(column, Objects) else column


def with_arrays(column: Form, change: Callable[[Array], Array]) -> Form:
    """Apply `change` to each array that has an entry for each row."""
    fields: dict[str, Any] = {
        name: with_arrays(value, change) if name == "ticks" else change(value)
        for name in ("values", "missing", "ticks", "codes")
        if (value := getattr(column, name, None)) is not None
    }
    return replace(column, **fields)


def take(column: Form, rows: slice | Array) -> Form:
    return with_arrays(column, lambda array: array[rows])


def size_of(column: Values) -> int:
    """Return the most bytes that a column holds, but for the levels of categories."""
    if isinstance(column, Objects):
        return 17 * len(column.codes) + 96 * len(column.levels)
    if isinstance(column, Categories):
        return column.codes.nbytes
    return storage(column).nbytes + len(storage(column))


def compact(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return codes in the smallest type that holds them, which for most columns is a byte."""
    return codes.astype(np.min_scalar_type(-max(n_levels, 1)), copy=False)


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """Return what `np.unique` would, which hashes integers and so is many times slower."""
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def is_among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    return ascending.searchsorted(values, "right") > ascending.searchsorted(values)


def has_huge_integers(array: np.ndarray) -> bool:
    """Tell whether some integer may not be exact as a float64."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8 or not array.size:
        return False
    return max(int(array.max()), -int(array.min())) > EXACT_INTEGERS


def is_missing_in(column: Values) -> Array:
    """Mark the rows whose value is missing."""
    if isinstance(column, Categories):
        return column.codes < 0
    numbers = numbers_of(column)
    return ~_known(numbers.values, numbers.missing)


def is_empty(column: Values) -> bool:
    """Tell whether every value is missing."""
    if isinstance(column, Categories):
        return not any((column.codes[rows] >= 0).any() for rows in _HEAD_THEN_ALL)
    values, missing = numbers_of(column).values, numbers_of(column).missing
    return not any(
        _known(values[rows], None if missing is None else missing[rows]).any() for rows in _HEAD_THEN_ALL
    )


def _known(values: Array, missing: Array | None) -> Array:
    known = values == values
    return known if missing is None else known & ~missing


def canonical_level(value: Any) -> Level:
    """Give equal categories one spelling, whichever library's type they came in."""
    if type(value) in (str, int):  # the checks below are slow
        return value
    if isinstance(value, Integral | np.bool_):
        return int(value)
    if isinstance(value, Real | Decimal):
        number: Any = value  # the abstract Real has no __int__, though every real type does
        return int(number) if float(number).is_integer() else float(number)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def open_array(array: Array) -> Source:
    return Numbers(array) if array.dtype.kind in "biuf" else lambda rows: from_array(array[rows])


def from_array(array: Array) -> Values:
    kind = array.dtype.kind
    if kind in "biuf":
        return Numbers(array)
    if kind == "c":
        raise ValueError("Complex data not supported")
    if kind in "mM":
        unit = np.datetime_data(array.dtype)[0]
        unit = unit if unit in TICKS_PER_SECOND else "ns" if unit in ("ps", "fs", "as") else "s"
        ticks = array.astype(f"{kind}8[{unit}]", copy=False).view(np.int64)
        return Times(Numbers(ticks, ticks == NOT_A_TIME), TICKS_PER_SECOND[unit], kind == "m")
    return from_objects(array.tolist())


def from_objects(objects: Iterable[Any]) -> Objects:
    positions: dict[Any, int] = {}
    try:
        codes = [-1 if is_missing(item) else positions.setdefault(item, len(positions)) for item in objects]
    except (TypeError, ValueError) as error:
        raise TypeError(f"a cell's argument must be a string, a date or a number ({error})") from None
    return Objects(np.array(codes, np.int32), list(positions))


def narrowed(column: Categories) -> Values:
    """Return a column of Python objects as numbers or times, if all of them are."""
    levels = column.levels
    for types, convert in ((_INSTANTS, _instant), (_DURATIONS, _duration)):
        if len(levels) and all(isinstance(level, types) for level in levels):
            return from_array(column.look_up(np.array(list(map(convert, levels))), "NaT"))
    if all(isinstance(level, Real | Decimal | np.bool_) for level in levels):
        numbers = np.array([canonical_level(level) for level in levels])
        numbers = numbers.astype(np.float64) if numbers.dtype == object else numbers
        return Numbers(column.look_up(numbers, 0), column.codes < 0)
    return Categories(column.codes, levels)


def _instant(moment: Any) -> np.datetime64:
    if getattr(moment, "nanosecond", 0):  # only where needed, as that unit ends in the year 2262
        return moment.to_datetime64()
    if getattr(moment, "tzinfo", None) is not None:  # in NumPy, as UTC may be past Python's last year
        return np.datetime64(moment.replace(tzinfo=None)) - np.timedelta64(moment.utcoffset())
    return np.datetime64(moment)


def _duration(span: Any) -> np.timedelta64:
    """Return a duration, which for a time of day counts from midnight."""
    if isinstance(span, datetime.time):
        span = datetime.datetime.combine(datetime.date.min, span, None) - datetime.datetime.min
    return span.to_timedelta64() if hasattr(span, "to_timedelta64") else np.timedelta64(span)
