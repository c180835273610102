"""One column's cells in one file, and errors that name one of them."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tallyboost.data.files import forms
from tallyboost.data.files.forms import FORM_BITS, Form
from tallyboost.data.files.sources import Source
from tallyboost.model.schema import Kind

ReadAs: TypeAlias = Kind | Literal["verbatim"]
"""Verbatim is each cell's own text, in which no word means a missing value."""

_INTEGER_TYPES = ("tinyint", "smallint", "integer", "bigint")
FLOAT_TYPES = ("float", "double")
NUMBER_TYPES = ("boolean", *FLOAT_TYPES, *_INTEGER_TYPES, *(f"u{name}" for name in _INTEGER_TYPES))
_TIME_TYPES = ("date", "timestamp", "interval")


@dataclass(frozen=True)
class Part:
    source: Source
    position: int
    key: str
    """What `Conventions` calls the column."""

    @property
    def name(self) -> str:
        return self.source.names[self.position]

    @property
    def label(self) -> str:
        return f"{self.source.path}: column {self.name!r}"

    @property
    def stored_as(self) -> str:
        return self.source.types[self.position]

    @property
    def field(self) -> str:
        return self.source.field(self.position)

    @property
    def text(self) -> str:
        return f"{self.field}::VARCHAR"

    def stores(self, kind: ReadAs) -> bool:
        """Tell whether it can be read as `kind` without a look at its text."""
        if kind == "time":
            return self.stored_as.startswith(_TIME_TYPES)
        if kind == "category":
            return self.source.typed
        return kind != "number" or self.stored_as in NUMBER_TYPES

    def cast(self, type_name: str) -> str:
        if self.stored_as in NUMBER_TYPES and type_name != "TIMESTAMPTZ":
            return f"{self.field}::{type_name}"
        # Trimming is slow, and few cells need it.
        casts = (f"try_cast({text} AS {type_name})" for text in (self.text, forms.trimmed(self.text)))
        return f"coalesce({', '.join(casts)})"

    def first_of(self, wanted: Collection[Form]) -> int | None:
        """Return the first row that has one of those forms."""
        census = self.source.census(self.position)
        return min((first for code, (_, first) in census.items() if code & FORM_BITS in wanted), default=None)

    def cell(self, row: int) -> str:
        return self.source.cell(self.position, row)

    def quote(self, row: int) -> str:
        found = repr(text[:60]) if (text := self.cell(row)) else "nothing"
        return f"{found} in {self.source.place(row, self.position)}"

    def describe(self, row: int) -> str:
        return f"{self.label} has {self.quote(row)}"

    def refusal(self, row: int, needed: str) -> ValueError:
        return ValueError(f"{self.describe(row)}, but needs {needed}")


def count_forms(parts: Iterable[Part]) -> Counter[Form]:
    """Count the values that are present, by form."""
    counts: Counter[Form] = Counter()
    for part in parts:
        for code, (count, _) in part.source.census(part.position).items():
            counts[Form(code & FORM_BITS)] += count
    del counts[Form.MISSING]
    return counts
