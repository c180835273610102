"""One column of some files: what kind it is, and how to read it as the kind that a model needs.

Every cell is looked at, not a sample, and one that does not fit is an error that names it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from tallyboost.data.columns import TICKS_PER_SECOND, Categories, Times, Values
from tallyboost.data.files import forms
from tallyboost.data.files.forms import FORM_BITS, MISFITS, Form
from tallyboost.data.files.sources import Source
from tallyboost.model.schema import Kind, Level

ReadAs: TypeAlias = Kind | Literal["verbatim"]
"""Verbatim is each cell's own text, in which no word means a missing value."""

_INTEGER_TYPES = ("tinyint", "smallint", "integer", "bigint")
_FLOAT_TYPES = ("float", "double")
_NUMBER_TYPES = ("boolean", *_FLOAT_TYPES, *_INTEGER_TYPES, *(f"u{name}" for name in _INTEGER_TYPES))
_WIDE_NUMBER_TYPES = ("decimal", "hugeint", "uhugeint")
"""These go by way of text, as DuckDB would round them to floats."""
_TIME_TYPES = ("date", "timestamp", "interval")
_NESTED_TYPES = ("list", "array", "struct", "tuple", "map", "union")
_A_NUMBER = "a plain number such as 1234.5"
_A_DATE = "a date such as 2024-12-31 or 2024-12-31 23:59:00"
_KINDS_IN_WORDS = {"number": "numbers", "time": "dates or durations", "category": "text"}


@dataclass(frozen=True)
class Part:
    """A column's cells in one file."""

    source: Source
    position: int

    @property
    def stored_as(self) -> str:
        return self.source.types[self.position]

    @property
    def field(self) -> str:
        return f"c{self.position}"

    @property
    def text(self) -> str:
        return f"{self.field}::VARCHAR"

    def stores(self, kind: ReadAs) -> bool:
        """Tell whether it can be read as `kind` without a look at its text."""
        if kind == "time":
            return self.stored_as.startswith(_TIME_TYPES)
        return kind != "number" or self.stored_as in _NUMBER_TYPES

    def cast(self, type_name: str) -> str:
        if self.stored_as in _NUMBER_TYPES and type_name != "TIMESTAMPTZ":
            return f"{self.field}::{type_name}"
        # Trimming is slow, and few cells need it.
        casts = (f"try_cast({text} AS {type_name})" for text in (self.text, forms.trimmed(self.text)))
        return f"coalesce({', '.join(casts)})"

    def refusal(self, row: int, needed: str) -> ValueError:
        text = self.source.cell(self.position, row)
        found = repr(text[:60]) if text else "nothing"
        return ValueError(f"{self.label} has {found} in data row {row + 1:,}, but needs {needed}")

    @property
    def label(self) -> str:
        return f"{self.source.path}: column {self.source.names[self.position]!r}"


@dataclass(frozen=True)
class Reading:
    """The SQL for a column in each file, and what turns its result into values."""

    expressions: list[str]
    finish: Callable[[Any, Source], Values] = lambda values, _: values


@dataclass(frozen=True)
class Cells:
    name: str
    parts: Sequence[Part]

    def guess_kind(self, remedy: str) -> Kind:
        """Refuse a column that is mostly, but not wholly, numbers or dates, and suggest `remedy`."""
        untyped = [part for part in self.parts if not part.source.typed]
        found = [([part], _stored_kind(part)) for part in self.parts if part.source.typed]
        found += [(untyped, _kind_of_text(untyped, remedy))] if untyped else []
        if len({kind for _, kind in found}) > 1:  # the type of a part without values says nothing
            found = [(parts, kind) for parts, kind in found if _forms(parts)] or found[:1]
        (first, *_), kind = found[0]
        for (part, *_), other in found:
            if other != kind:
                raise ValueError(
                    f"{part.label} holds {_KINDS_IN_WORDS[other]}, but {_KINDS_IN_WORDS[kind]} in "
                    f"{first.source.path}. Correct it, or {remedy}"
                )
        return kind

    def kind_of_labels(self) -> Kind:
        """How to read a column that is known to hold categories: as text, unless they are plain integers."""
        if all(part.source.typed for part in self.parts):
            kinds = [_stored_kind(part) for part in self.parts]
            others = [part for part, kind in zip(self.parts, kinds, strict=True) if kind != "number"]
            return "category" if "number" not in kinds or _forms(others) else "number"
        found = set(_forms(self.parts))
        is_integer = found == {Form.INTEGER} and _integer_type(self.parts)
        return "number" if is_integer or found == {Form.BOOLEAN} else "category"

    def reading(self, kind: ReadAs) -> Reading:
        if kind == "number":
            type_name = self._number_type()
            return Reading([part.cast(type_name) for part in self.parts])
        if kind == "time":
            return self._times()
        if kind in ("category", "verbatim"):
            return Reading([part.text for part in self.parts], _tidied)
        return Reading(["NULL::FLOAT"] * len(self.parts))

    def refusal(self, row: int, needed: str) -> ValueError:
        """`row` counts through all files, which have been read up to there."""
        for part in self.parts:
            if part.source.n_rows is None or row < part.source.n_rows:
                break
            row -= part.source.n_rows
        return part.refusal(row, needed)

    def describe(self, row: int) -> str:
        return str(self.refusal(row, "")).removesuffix(", but needs ")

    def _number_type(self) -> str:
        stored = {part.stored_as for part in self.parts}
        if len(stored) == 1 and self.parts[0].stores("number"):
            return stored.pop()
        others = [part for part in self.parts if part.stored_as not in _FLOAT_TYPES]
        has_floats, found = len(others) < len(self.parts), set(_forms(others))
        if found == {Form.BOOLEAN} and not has_floats:
            return "BOOLEAN"
        _require(others, forms.NUMBERS, _A_NUMBER)
        if has_floats or Form.DECIMAL in found:
            return "DOUBLE"
        if (type_name := _integer_type(others)) is None:
            _require_fit(others, "BIGINT", "integers that fit 64 bits, unless it is read as categories")
        return type_name or "BIGINT"

    def _times(self) -> Reading:
        texts = [part for part in self.parts if not part.stores("time")]
        _require(texts, {Form.DATE}, _A_DATE)
        _require_fit(texts, "TIMESTAMPTZ", _A_DATE)
        unit = "ns" if any(part.stored_as.endswith("_ns") for part in self.parts) else "us"
        moments = [part.field if part.stores("time") else part.cast("TIMESTAMPTZ") for part in self.parts]
        return Reading(
            [f"epoch_{unit}({moment})" for moment in moments],
            lambda ticks, _: Times(ticks, TICKS_PER_SECOND[unit]),
        )


def respelled(column: Categories, spellings: Sequence[Level | None]) -> Categories:
    """Give each level its entry in `spellings`: equal ones become one level, and None a missing value."""
    levels = [level for level in dict.fromkeys(spellings) if level is not None]
    positions: dict[Level | None, int] = {level: position for position, level in enumerate(levels)}
    codes = np.array([positions.get(level, -1) for level in spellings], np.int32)
    return Categories(column.look_up(codes, -1), levels)


def _tidied(column: Categories, source: Source) -> Categories:
    if source.typed:
        return column
    return respelled(column, [level.strip(forms.SPACES) or None for level in column.levels])


def _stored_kind(part: Part) -> Kind:
    if part.stored_as in _NESTED_TYPES:
        raise ValueError(f"{part.label} is a {part.stored_as}: flatten or remove it")
    is_number = part.stored_as in (*_NUMBER_TYPES, *_WIDE_NUMBER_TYPES)
    return "number" if is_number else "time" if part.stores("time") else "category"


def _kind_of_text(parts: Sequence[Part], remedy: str) -> Kind:
    counts = _forms(parts)
    found = set(counts)

    def mostly(wanted: Collection[Form]) -> bool:
        return 2 * sum(counts[form] for form in wanted) > counts.total()

    if not found:
        return "empty"
    if Form.PADDED in found and Form.DECIMAL not in found:
        return "category"
    if found <= forms.NUMBERS or found == {Form.BOOLEAN}:
        return "number"
    if found == {Form.DATE}:
        return "time"
    if mostly({*forms.NUMBERS, Form.UNCLEAR_NUMBER}):
        _require(parts, forms.NUMBERS, f"{_A_NUMBER}. Correct it, or {remedy}")
    if mostly({Form.DATE, Form.UNCLEAR_DATE}):
        _require(parts, {Form.DATE}, f"{_A_DATE}. Correct it, or {remedy}")
    return "category"


def _forms(parts: Sequence[Part]) -> Counter[Form]:
    """Count the values that are present, by form."""
    counts: Counter[Form] = Counter()
    for part in parts:
        for code, (count, _) in part.source.census(part.position).items():
            counts[Form(code & FORM_BITS)] += count
    del counts[Form.MISSING]
    return counts


def _integer_type(parts: Sequence[Part]) -> str | None:
    codes = [code for part in parts for code in part.source.census(part.position)]
    return next((name for name in ("BIGINT", "UBIGINT") if not any(c & MISFITS[name] for c in codes)), None)


def _require(parts: Sequence[Part], allowed: Collection[Form], needed: str) -> None:
    _refuse_first(parts, lambda code: code & FORM_BITS not in (Form.MISSING, *allowed), needed)


def _require_fit(parts: Sequence[Part], type_name: str, needed: str) -> None:
    _refuse_first(parts, lambda code: bool(code & MISFITS[type_name]), needed)


def _refuse_first(parts: Sequence[Part], is_stray: Callable[[int], bool], needed: str) -> None:
    for part in parts:
        census = part.source.census(part.position)
        if strays := [first for code, (_, first) in census.items() if is_stray(code)]:
            raise part.refusal(min(strays), needed)
