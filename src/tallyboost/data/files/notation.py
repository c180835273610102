"""Choosing a column's decimal mark, and whether its day or its month comes first.

A cell that can be read only one way decides for its file. Where none does, the user's option decides, then
the column in the other files, then training. What is still open is an error.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from tallyboost.data.files import forms
from tallyboost.data.files.forms import MARKS, Form
from tallyboost.data.files.parts import Part, count_forms

Choice = TypeVar("Choice")

_OPEN_MARKS = {".": {Form.POINT_OR_THOUSANDS}, ",": {Form.COMMA_OR_THOUSANDS}}
_ORDERS = {True: {Form.DAY_FIRST}, False: {Form.MONTH_FIRST}}
_MARK_NAMES = {".": "point", ",": "comma"}
_FIRST = {True: "day", False: "month"}


def numbers(parts: Sequence[Part]) -> list[str]:
    """Return the SQL for each part's cells as floats."""
    texts = [part for part in parts if part.stored_as == "varchar"]
    if any(map(_may_have_decimal_comma, texts)):
        for part in texts:
            part.source.look_closely(Form.POINT)
    proven = _unanimous(_proofs(part, MARKS) for part in texts)
    return [_number(part, proven) if part.stored_as == "varchar" else part.cast("DOUBLE") for part in parts]


def times(parts: Sequence[Part], unit: str) -> list[str]:
    """Return the SQL for each part's cells as ticks of that unit."""
    proven = _unanimous(_proofs(part, _ORDERS) for part in parts if not part.stores("time"))
    return [
        f"epoch_{unit}({part.field})" if part.stores("time") else _time(part, proven, unit) for part in parts
    ]


def _may_have_decimal_comma(part: Part) -> bool:
    source, findings = part.source, part.source.findings
    is_told = "," in (findings.options.decimal, findings.trained.decimal.get(part.key))
    return (
        is_told or source.doubts_points or bool(source.number_forms & {Form.COMMA, Form.COMMA_OR_THOUSANDS})
    )


def _number(part: Part, proven: str | None) -> str:
    findings, found = part.source.findings, set(count_forms([part]))
    given, trained = findings.options.decimal, findings.trained.decimal.get(part.key)
    own, unsettled = _proof(part, MARKS, "a decimal point", "a decimal comma"), _proofs(part, _OPEN_MARKS)
    mark = own[0] if own else given or _likely_mark(part, unsettled, proven or trained)
    if own and given not in (None, mark):
        told = findings.options.spell(decimal=given)
        findings.warn(
            f"{part.describe(own[1])}, so its decimal mark is a {_MARK_NAMES[mark]}, despite {told}"
        )
    elif own and trained not in (None, mark):
        findings.note(f"a decimal {_MARK_NAMES[mark]}, unlike in training", part.name)
    elif own and mark == "," and not (given or trained) and "." in part.source.decimal_marks:
        findings.warn(  # such cells may be lists, as of the boxes ticked on a form
            f"{part.describe(own[1])}, so it is read with a decimal comma, unlike other columns. "
            f"If these are categories, train with the column in {findings.options.listing}"
        )
    thousands = unsettled.get("," if mark == "." else ".")
    is_plain = found <= forms.PLAIN_NUMBERS and thousands is None
    if given or mark == "," or not is_plain:
        findings.decimal[part.key].add(mark)
    if is_plain:
        return part.cast("DOUBLE")
    findings.note("a decimal comma" if mark == "," else "thousands separators", part.name)
    return forms.number(part.text, mark)


def _likely_mark(part: Part, unsettled: Mapping[str, int], precedent: str | None) -> str:
    """For a column that does not tell. The file's other columns can make 1,234 a fraction, but not 1234."""
    around = part.source.decimal_marks
    if precedent and (precedent in around or not around):
        return precedent
    if not unsettled:
        return "," if around == {","} else "."
    mark, other = ",." if "," in unsettled else ".,"
    if set(unsettled) == around == {mark}:
        return mark
    findings, spell = part.source.findings, part.source.findings.options.spell
    doubt = f"{part.describe(unsettled[mark])}, and no other cell tells what its {_MARK_NAMES[mark]} means"
    if_thousands = f"{spell(decimal=other)} if it separates thousands"
    if mark == "," or around:
        raise ValueError(f"{doubt}. Pass {spell(decimal=mark)} if it is a decimal mark, or {if_thousands}")
    findings.warn(f"{doubt}. It is read as a decimal mark. Pass {if_thousands}")
    return mark


def _time(part: Part, proven: bool | None, unit: str) -> str:
    findings = part.source.findings
    given, trained = findings.options.day_first, findings.trained.day_first.get(part.key)
    spell = findings.options.spell
    own = _proof(part, _ORDERS, "the day first", "the month first")
    choices = (own[0] if own else None, given, proven, trained)
    day_first = next((choice for choice in choices if choice is not None), None)
    if own and given not in (None, day_first):
        raise ValueError(f"{part.describe(own[1])}, which contradicts {spell(day_first=given)}")
    if own and given is None and trained not in (None, day_first):
        findings.warn(
            f"{part.describe(own[1])}, so it is read with the {_FIRST[own[0]]} first, unlike in training"
        )
    if day_first is not None:
        findings.day_first[part.key].add(day_first)
    elif (row := part.first_of({Form.DAY_OR_MONTH_FIRST})) is not None:
        raise ValueError(
            f"{part.describe(row)}, and no other cell tells whether the day or the month comes first. "
            f"Pass {spell(day_first=True)} or {spell(day_first=False)}"
        )
    found = set(count_forms([part]))
    if found <= {Form.DATE}:
        return f"epoch_{unit}({part.cast('TIMESTAMPTZ')})"
    if found - {Form.DATE, Form.SPELLED_DATE}:
        findings.note(f"dates with the {_FIRST[bool(day_first)]} first", part.name)
    return forms.microseconds(forms.trimmed(part.text), bool(day_first)) + (" * 1000" if unit == "ns" else "")


def _proofs(part: Part, signs: Mapping[Choice, Collection[Form]]) -> dict[Choice, int]:
    """Return each choice that some cell speaks for, with the first row that does."""
    return {choice: row for choice, wanted in signs.items() if (row := part.first_of(wanted)) is not None}


def _proof(part: Part, signs: Mapping[Choice, Collection[Form]], *meanings: str) -> tuple[Choice, int] | None:
    proofs = _proofs(part, signs)
    if len(proofs) > 1:
        one, other = (
            f"{part.quote(row)}, with {meaning}"
            for row, meaning in zip(proofs.values(), meanings, strict=True)
        )
        raise ValueError(
            f"{part.label} has {one}, but {other}. Correct one of them or, if these are categories, "
            f"train with the column in {part.source.findings.options.listing}"
        )
    return next(iter(proofs.items()), None)


def _unanimous(proofs: Iterable[Mapping[Choice, int]]) -> Choice | None:
    choices = {choice for own in proofs for choice in own}
    return choices.pop() if len(choices) == 1 else None
