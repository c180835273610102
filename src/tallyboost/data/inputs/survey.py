"""Telling what a column of text holds, and reading it as that. Frames and files share these rules.

A cell that can be read in only one way settles its column's notation. One that does not fit is an error.
"""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tallyboost.data.inputs import formats
from tallyboost.data.inputs.columns import TICKS_PER_SECOND, Categories, Numbers, Ordered, Times
from tallyboost.data.inputs.formats import DATES, DAYS, FRACTIONS, NUMBERS, WORDS, Format, format_of, text_of
from tallyboost.model.schema import Column, Kind, Notation

_PROOFS: dict[Kind, dict[Notation, set[Format]]] = {
    "number": {
        "decimal point": {Format.POINT, Format.POINT_AND_THOUSANDS},
        "decimal comma": {Format.COMMA, Format.COMMA_AND_THOUSANDS},
    },
    "time": {"day first": {Format.DAY_FIRST}, "month first": {Format.MONTH_FIRST}},
}
_FAMILIES: dict[Kind, tuple[set[Format], ...]] = {
    "number": (NUMBERS, {Format.BOOLEAN}),
    "time": (DATES, {Format.DURATION}),
}
"""The cells of a column of each kind must all be of one of its families."""
NEEDS = {"number": "a plain number such as 1234.5", "time": "a date such as 2024-12-31 or 2024-12-31 23:59"}
_SOME = 0.1
"""From this share, fractions or dates among words may be a column's values, and the words its gaps."""
_NEARLY_ALL = 0.9
"""Periods and durations need this share to make other cells errors: 2011-12 and 30 days may be names."""
_MAX_WORDS = 300
_CODE, _FEWEST_CODES = re.compile(r"[A-Z]+\d[\w.]*"), 5
"""Numbers among several different cells like V57 are codes too, as diagnoses and ticket numbers are."""


class Remedy(NamedTuple):
    """An option for reading files that would settle a doubt, and when to pass it."""

    option: str
    value: Any
    condition: str = ""


@dataclass(eq=False)
class Messages:
    """The wording of errors and warnings about a frame's column. Those about files add lines and options."""

    label: str

    def about(self, cell: str, fault: str, *remedies: Remedy, other: str | None = None) -> str:
        """Describe a cell. If it contradicts an `other` one, `fault` has a `{}` for that."""
        fault = fault if other is None else fault.format(repr(other[:60]))
        advice = "Convert the column to numbers or dates, or list it in categorical_features"
        return f"{self.label} has {cell[:60]!r}, {fault}. {advice}"

    def warn(self, cell: str, fault: str, *remedies: Remedy) -> None:
        warnings.warn(self.about(cell, fault), stacklevel=2)


@dataclass
class Survey:
    """How many cells of a column have each format."""

    counts: Counter[Format] = field(default_factory=Counter)
    """Missing values are not counted."""
    examples: dict[Format, str] = field(default_factory=dict)
    words: Counter[str] = field(default_factory=Counter)
    """These are the counts of the first so many distinct words, and markers of missing values."""

    def add(self, cells: Sequence[Any], counts: ArrayLike) -> None:
        counts = np.array(counts, np.int64)
        is_long = len(cells) > _MAX_WORDS // 10 and set(map(type, cells)) == {str}
        for format, test in formats.QUICK_TESTS.items():
            if is_long and any(map(test.match, cells[:_MAX_WORDS:10])):  # then most need only be counted
                has_format = np.fromiter(map(bool, map(test.match, cells)), bool) & (counts > 0)
                is_late = has_format & (has_format.cumsum() > (_MAX_WORDS if format in WORDS else 1))
                self.counts += Counter({format: int(counts[is_late].sum())})
                counts[is_late] = 0
        for cell, count in zip(compress(cells, counts.tolist()), counts[counts > 0].tolist(), strict=True):
            format = format_of(text := text_of(cell))
            if format != Format.MISSING:
                self.counts[format] += count
                self.examples.setdefault(format, text)
            if format in WORDS and (
                len(self.words) < _MAX_WORDS or text in self.words or format == Format.MISSING
            ):
                self.words[text] += count

    @classmethod
    def joined(cls, surveys: Iterable["Survey"]) -> "Survey":
        whole = cls()
        for own in surveys:
            whole.counts.update(own.counts)
            whole.words.update(own.words)
            whole.examples = own.examples | whole.examples
        return whole

    @property
    def found(self) -> set[Format]:
        return set(self.counts)

    def share(self, wanted: Collection[Format]) -> float:
        return sum(self.counts[format] for format in wanted) / max(self.counts.total(), 1)

    def example(self, wanted: Collection[Format]) -> str | None:
        return next((text for format, text in self.examples.items() if format in wanted), None)

    @property
    def has_word(self) -> bool:
        """Some cell rules out numbers and times, so the column is categories, or else an error."""
        return Format.WORD in self.counts or Format.CODE in self.counts

    def kind(self, messages: Messages, keeps_codes: bool) -> Kind:
        """Infer the kind. With `keeps_codes`, as for text that is typed as such, whole numbers are codes."""
        found, share = self.found, self.share
        if not found:
            return "empty"
        if max(map(share, _FAMILIES["time"])) > _NEARLY_ALL or share({*DAYS, Format.UNCLEAR_DATE}) > 0.5:
            self.require("time", messages)
            return "time"
        are_codes = Format.PADDED in found or (keeps_codes and share({Format.UNCLEAR_NUMBER}) <= 0.5)
        are_codes &= not found & FRACTIONS
        are_codes |= sum(1 for word in self.words if _CODE.fullmatch(word)) >= _FEWEST_CODES
        if found == {Format.BOOLEAN} or (share({*NUMBERS, Format.UNCLEAR_NUMBER}) > 0.5 and not are_codes):
            self.require("number", messages)
            return "number"
        if (word := self.example({Format.WORD})) and max(share(FRACTIONS), share(DAYS)) >= _SOME:
            things = "numbers" if share(FRACTIONS) >= _SOME else "dates"
            fault = f"and too few {things} to be read as anything but categories"
            messages.warn(word, fault, Remedy("missing", word, "if it is a missing value"))
        return "category"

    def require(self, kind: Kind, messages: Messages, trained: Column | None = None) -> None:
        """Refuse the first cell that keeps the column from being read as numbers, or as times."""
        family = max(_FAMILIES[kind], key=self.share)
        if trained and kind == "time":
            family = {Format.DURATION} if trained.is_duration else DATES
        strays = self.found.difference(family)
        if (cell := self.example(strays)) is None:
            return
        n_strays = sum(self.counts[format] for format in strays)
        needed = "a time such as 23:59" if family == {Format.DURATION} else NEEDS[kind]
        fault = f"but needs {needed}" + (f" ({n_strays:,} cells are not)" if n_strays > 1 else "")
        if kind == "time" and format_of(cell) in NUMBERS:
            fault += ". If that is a spreadsheet's serial number, format the column as dates"
        is_marker = n_strays == 1 or format_of(cell) in WORDS
        remedies = [Remedy("missing", cell, "if it is a missing value")] if is_marker else []
        raise ValueError(messages.about(cell, fault, *remedies))

    def proofs(self, kind: Kind) -> dict[Notation, str]:
        """Return each notation that some cell can only have, with that cell."""
        return {name: cell for name, signs in _PROOFS[kind].items() if (cell := self.example(signs))}

    def proof(self, kind: Kind, messages: Messages) -> Notation | None:
        if len(proofs := self.proofs(kind)) > 1:
            (one, cell), (other, other_cell) = proofs.items()
            fault = f"with {in_words(one)}, but {{}}, with {in_words(other)}"
            raise ValueError(messages.about(cell, fault, other=other_cell))
        return next(iter(proofs), None)

    def marks(self, usual: Notation | None) -> set[Notation]:
        """Return the decimal marks that the cells prove, or else the `usual` one."""
        return set(self.proofs("number")) or ({usual} if usual else set())

    def notation(
        self,
        kind: Kind,
        messages: Messages,
        assumed: Notation | None,
        others: "Survey",
        usual: Notation | None = "decimal point",
    ) -> Notation | None:
        """Return what the cells prove, or else what is `assumed`, or else what is likely.

        `others` is the survey of all the table's columns of numbers, and `usual` its format's decimal mark.
        """
        if notation := self.proof(kind, messages) or assumed:
            return notation
        if kind == "number":
            return self._likely_mark(messages, others.marks(usual), bool(others.found & formats.GROUPED))
        if cell := self.examples.get(Format.DAY_OR_MONTH_FIRST):
            fault = "and no other cell tells whether the day or the month comes first"
            raise ValueError(
                messages.about(cell, fault, Remedy("day_first", True), Remedy("day_first", False))
            )
        return None

    def _likely_mark(self, messages: Messages, marks: set[Notation], are_grouped: bool) -> Notation:
        """Other columns' `marks` can make 1,234 a fraction, but 1234 only if their digits `are_grouped`."""
        point, comma = map(self.examples.get, (Format.POINT_OR_THOUSANDS, Format.COMMA_OR_THOUSANDS))
        if len(marks) == 1 and (are_grouped or (marks == {"decimal comma"} and not point)):
            return min(marks)
        if cell := comma or point:
            mark, other, name = (",", ".", "comma") if comma else (".", ",", "point")
            fault = f"and no other cell tells what its {name} means"
            as_thousands = Remedy("decimal", other, "if it separates thousands")
            if comma or "decimal comma" in marks:
                as_mark = Remedy("decimal", mark, "if it is a decimal mark")
                raise ValueError(messages.about(cell, fault, as_mark, as_thousands))
            if not marks:
                messages.warn(cell, f"{fault}. It is read as a decimal mark", as_thousands)
        return "decimal point"

    def frame_notation(self, column: Column, messages: Messages, others: "Survey") -> Notation | None:
        """Return the notation of a frame's text, which may not contradict that of a trained `column`."""
        notation = self.notation(column.kind, messages, column.notation, others)
        if column.notation not in (None, notation):
            fault = f"with {in_words(notation)}, but had {in_words(column.notation)} in training"
            raise ValueError(messages.about(min(self.proofs(column.kind).values()), fault))
        return notation

    @property
    def dtype(self) -> np.dtype:
        """The type that holds the numbers: exactly, if they are integers of 64 bits."""
        found = self.found
        if found == {Format.BOOLEAN}:
            return np.dtype(bool)
        if found & {*FRACTIONS, Format.HUGE} or found >= {Format.UNSIGNED, Format.NEGATIVE}:
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if Format.UNSIGNED in found else np.int64)

    def parse(self, column: Categories, kind: Kind, notation: Notation | None) -> Ordered:
        """Read surveyed cells that `require` has passed. Each distinct one is parsed once."""
        parse, dtype = (formats.microseconds, "i8") if kind == "time" else (formats.number, self.dtype)
        values = [parse(text_of(level), notation) for level in column.levels]
        missing = np.array([value is None for value in values], bool)
        numbers = np.array([value or 0 for value in values], dtype)
        parsed = Numbers(column.look_up(numbers, 0), column.look_up(missing, True))
        return (
            Times(parsed, TICKS_PER_SECOND["us"], Format.DURATION in self.counts)
            if kind == "time"
            else parsed
        )


def in_words(notation: Notation | None) -> str:
    return f"the {notation}" if notation in _PROOFS["time"] else f"a {notation}"


def parsed(text: Categories, column: Column, messages: Messages) -> Ordered:
    """Read a frame's text as the numbers or times that `column` holds."""
    survey, counts = Survey(), text.totals().tolist()
    survey.add(text.levels, counts)
    survey.require(column.kind, messages, column)
    notation = survey.frame_notation(column, messages, Survey())
    used = [level if count else "" for level, count in zip(text.levels, counts, strict=True)]
    return survey.parse(Categories(text.codes, used), column.kind, notation)
