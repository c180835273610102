"""One column of a file, as a NumPy array of the kind that a model needs.

Every cell is looked at, not a sample, and one that does not fit is an error that names it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tallyboost.cli import forms
from tallyboost.cli.database import Connection
from tallyboost.cli.forms import Form
from tallyboost.model.schema import Kind

_EXACT_IN_FLOATS = 2**53
_INTEGER_TYPES = ("tinyint", "smallint", "integer", "bigint")
_NUMBER_TYPES = ("boolean", "float", "double", *_INTEGER_TYPES, *(f"u{name}" for name in _INTEGER_TYPES))
_WIDE_NUMBER_TYPES = ("decimal", "hugeint", "uhugeint")
"""These go by way of text, as DuckDB would round them to floats."""
_TIME_TYPES = ("date", "timestamp", "interval")
_NESTED_TYPES = ("list", "array", "struct", "map", "union")
_A_NUMBER = "a plain number such as 1234.5"
_A_DATE = "a date such as 2024-12-31 or 2024-12-31 23:59:00"


@dataclass
class Cells:
    connection: Connection
    path: Path
    name: str
    field: str
    """The column of the table `cells`."""
    stored_as: str
    """DuckDB's name for its type."""
    typed: bool
    """Whether that type is the file's own. A CSV file has only text."""

    def guess_kind(self, remedy: str) -> Kind:
        """Refuse a column that is mostly, but not wholly, numbers or dates, and suggest `remedy`."""
        if self.stored_as in _NESTED_TYPES:
            raise ValueError(f"{self._label} is a {self.stored_as}: flatten or remove it")
        if self.typed:
            is_number = self.stored_as in (*_NUMBER_TYPES, *_WIDE_NUMBER_TYPES)
            return "number" if is_number else "time" if self._stores_times else "category"
        found = set(self._forms)
        if not found:
            return "empty"
        if Form.PADDED in found and Form.DECIMAL not in found:
            return "category"
        if found <= forms.NUMBERS or found == {Form.BOOLEAN}:
            return "number"
        if found == {Form.DATE}:
            return "time"
        if self._mostly({*forms.NUMBERS, Form.UNCLEAR_NUMBER}):
            self._require(forms.NUMBERS, f"{_A_NUMBER}. Correct it, or {remedy}")
        if self._mostly({Form.DATE, Form.UNCLEAR_DATE}):
            self._require({Form.DATE}, f"{_A_DATE}. Correct it, or {remedy}")
        return "category"

    def kind_of_labels(self) -> Kind:
        """How to read a column that is known to hold categories: as text, unless they are plain integers."""
        if self.typed:
            return "number" if self.guess_kind("") == "number" else "category"
        if set(self._forms) == {Form.INTEGER}:
            return "number" if self._integer_type() else "category"
        return "number" if set(self._forms) == {Form.BOOLEAN} else "category"

    def read(self, kind: Kind) -> np.ndarray:
        """Missing values come as NaN, NaT or None."""
        if kind == "number":
            return _unmasked(self._numbers())
        if kind == "time":
            return _unmasked(self._times())
        if kind == "category":
            return _unmasked(self._fetch(self._exact_text if self.typed else f"nullif({self._text}, '')"))
        return _unmasked(self._fetch("NULL::DOUBLE"))

    def refusal(self, row: int, needed: str) -> ValueError:
        (text,) = self.connection.sql(f"SELECT {self._text} FROM cells WHERE rowid = {row}").fetchall()[0]
        found = repr(text[:60]) if text else "nothing"
        return ValueError(f"{self._label} has {found} in data row {row + 1:,}, but needs {needed}")

    def _numbers(self) -> np.ndarray:
        if self.stored_as in _NUMBER_TYPES:
            return self._fetch(self.field)
        if set(self._forms) == {Form.BOOLEAN}:
            return self._fetch(f"CASE lower({self._text}) WHEN 'true' THEN true WHEN 'false' THEN false END")
        self._require(forms.NUMBERS, _A_NUMBER)
        type_name = "DOUBLE" if Form.DECIMAL in self._forms else self._integer_type()
        if type_name is None:
            row = self._first_failure("BIGINT")
            raise self.refusal(row or 0, "integers that fit 64 bits, unless it is read as categories")
        return self._fetch(f"try_cast({self._text} AS {type_name})")

    def _times(self) -> np.ndarray:
        if self._stores_times:
            return self._fetch(self.field)
        self._require({Form.DATE}, _A_DATE)
        if (row := self._first_failure("TIMESTAMPTZ")) is not None:
            raise self.refusal(row, _A_DATE)
        return self._fetch(f"try_cast({self._text} AS TIMESTAMPTZ)")

    def _integer_type(self) -> str | None:
        return next((name for name in ("BIGINT", "UBIGINT") if self._first_failure(name) is None), None)

    def _first_failure(self, type_name: str) -> int | None:
        """Return the first row whose text is neither missing nor of that type."""
        query = f"""
            SELECT min(rowid) FROM cells WHERE CASE WHEN try_cast({self._text} AS {type_name}) IS NULL
            THEN {forms.sql(self._text)} != {Form.MISSING:d} END"""
        return self.connection.sql(query).fetchall()[0][0]

    @cached_property
    def _forms(self) -> dict[Form, tuple[int, int]]:
        """For each form of the values that are present: how many rows have it, and the first of them."""
        query = f"""
            SELECT {forms.sql("text")}, count(*), min(row)
            FROM (SELECT {self._text} AS text, rowid AS row FROM cells) GROUP BY ALL"""
        found = self.connection.sql(query).fetchall()
        return {Form(form): (count, first) for form, count, first in found if form != Form.MISSING}

    def _mostly(self, wanted: Collection[Form]) -> bool:
        return sum(count if form in wanted else -count for form, (count, _) in self._forms.items()) > 0

    def _require(self, allowed: Collection[Form], needed: str) -> None:
        if strays := [first for form, (_, first) in self._forms.items() if form not in allowed]:
            raise self.refusal(min(strays), needed)

    def _fetch(self, expression: str) -> np.ndarray:
        return np.ma.asarray(self.connection.sql(f"SELECT {expression} AS x FROM cells").fetchnumpy()["x"])

    @property
    def _exact_text(self) -> str:
        return f"{self.field}::VARCHAR"

    @property
    def _text(self) -> str:
        return f"trim({self._exact_text}, ' \t\r\n\N{NO-BREAK SPACE}')"

    @property
    def _stores_times(self) -> bool:
        return self.stored_as.startswith(_TIME_TYPES)

    @property
    def _label(self) -> str:
        return f"{self.path}: column {self.name!r}"


def _unmasked(array: np.ndarray) -> np.ndarray:
    values, missing = np.ma.getdata(array), np.ma.getmaskarray(array)
    if not missing.any():
        return values
    if values.dtype.kind in "mM":
        return np.where(missing, values.dtype.type("NaT"), values)
    fits_floats = values.dtype.kind in "bf" or (
        values.dtype.kind in "iu" and (abs(values[~missing].astype(float)) < _EXACT_IN_FLOATS).all()
    )
    return np.where(missing, np.nan, values) if fits_floats else np.where(missing, np.array(None), values)
