"""The kinds of value that parameters take: how each is checked, named in errors and read from text."""

import math
import re
import sys
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from tallyboost.utils import sizes


@dataclass(frozen=True)
class Rule:
    """The values that a parameter takes."""

    expected: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any] | None = None
    """The function that reads a value from the command line, or None if text cannot express one."""

    def or_none(self) -> "Rule":
        return self.or_else("None", lambda v: v is None)

    def or_auto(self) -> "Rule":
        return self.or_else("'auto'", lambda v: isinstance(v, str) and v == "auto")

    def or_else(self, expected: str, accepts: Callable[[Any], bool]) -> "Rule":
        return Rule(f"{self.expected}, or {expected}", lambda v: accepts(v) or self.accepts(v), self.parse)


@dataclass(frozen=True)
class Unsaved:
    """A placeholder, in a loaded estimator's parameters, for code that its file does not hold."""

    name: str


def is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray | range) or hasattr(value, "to_list")


def is_labelled(value: Any) -> bool:
    """Say whether `value` is a dict, or something like one such as a pandas Series."""
    return hasattr(value, "keys") and hasattr(value, "items")


def _is_lists(value: Any, accepts: Callable[[Any], bool]) -> bool:
    def is_filled(items: Any, accepts: Callable[[Any], bool]) -> bool:
        return (is_list(items) or isinstance(items, Set)) and len(items) > 0 and all(map(accepts, items))

    return is_filled(value, lambda items: is_filled(items, accepts))


def is_column(value: Any) -> bool:
    return isinstance(value, str) or is_a(value, Integral)


def is_pair(value: Any) -> bool:
    return is_list(value) and len(value) == 2 and all(map(is_column, value))


def _is_direction(value: Any) -> bool:
    return is_a(value, Real) and value in (-1, 0, 1)


def is_function(value: Any) -> bool:
    return isinstance(value, Unsaved) or (callable(value) and not isinstance(value, type))


def is_instance_with(value: Any, attribute: str) -> bool:
    """Recognise an instance by an attribute, as its class is in a higher layer and cannot be imported."""
    return hasattr(value, attribute) and not isinstance(value, type)


def _is_metric(value: Any) -> bool:
    return isinstance(value, str | Unsaved) or is_instance_with(value, "greater_is_better")


def is_user_loss(value: Any) -> bool:
    return is_function(value) or is_instance_with(value, "gradients")


def whole(low: int, high: int | None = None) -> Rule:
    expected = f"a whole number of at least {low}" if high is None else f"a whole number from {low} to {high}"
    return Rule(expected, lambda v: is_a(v, Integral) and low <= v <= (high or sys.float_info.max), int)


def number(expected: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(expected, lambda v: is_a(v, Real) and math.isfinite(v) and accepts(v), float)


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda v: isinstance(v, str) and v in choices, str)


def _comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _directions(text: str) -> dict[str, int]:
    """Read "age=1,debt=-1"."""
    pairs = [item.rsplit("=", 1) for item in text.split(",")]
    directions = {name.strip(): int(value) for name, value in pairs}
    if len(directions) < len(pairs):
        raise ValueError("a column is named twice")
    return directions


RATE = number("a number above 0 and at most 100", lambda v: 0 < v <= 100)
NON_NEGATIVE = number("a number of at least 0", lambda v: v >= 0)
FRACTION = number("a number above 0 and at most 1", lambda v: 0 < v <= 1)
FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_), bool)
THREADS = Rule("a whole number other than 0", lambda v: is_a(v, Integral) and v != 0, int)
VERBOSITY = Rule("True, False or a number of rounds", lambda v: FLAG.accepts(v) or whole(0).accepts(v), int)
METRICS = Rule(
    "a metric's name, a tallyboost.Metric, or a list of those",
    lambda v: _is_metric(v) or (is_list(v) and len(v) > 0 and all(map(_is_metric, v))),
    _comma_list,
)
STRATEGY = one_of("multi_output_tree", "one_output_per_tree").or_else(
    "lists of output numbers", lambda v: _is_lists(v, lambda output: is_a(output, Integral) and output >= 0)
)
DIRECTIONS = Rule(
    "a dict from column name or position to 1, -1 or 0, or a list of those with one for each column",
    lambda v: (
        all(is_column(column) and _is_direction(direction) for column, direction in v.items())
        if is_labelled(v)
        else is_list(v) and all(map(_is_direction, v))
    ),
    _directions,
)
COLUMN_GROUPS = Rule(
    "lists of column names or positions",
    lambda v: _is_lists(v, is_column),
    lambda text: [_comma_list(group) for group in text.split(";")],
)
COLUMNS = Rule(
    "a list of column names, of positions, or of one boolean for each column",
    lambda v: is_list(v) and all(isinstance(c, str | Integral | np.bool_) for c in v),
    _comma_list,
)
CALLBACKS = Rule(
    "a list of tallyboost.callbacks.Callback objects",
    lambda v: is_list(v) and all(is_instance_with(callback, "after_round") for callback in v),
)
DEVICE = Rule(
    "'auto', 'cpu', 'cuda' or 'cuda:N'",
    lambda v: isinstance(v, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", v) is not None,
    str,
)
SIZE = Rule("a number of bytes or a size such as '4GiB'", lambda v: (sizes.parse(v) or 0) > 0, str)
CLASS_WEIGHT = Rule(
    "'balanced' or a dict from label to a weight of at least 0",
    lambda v: (
        all(map(NON_NEGATIVE.accepts, v.values()))
        if isinstance(v, Mapping)
        else isinstance(v, str) and v == "balanced"
    ),
    str,
)
