"""What a cell of text looks like, and so what a column of them may be."""

from enum import IntEnum


class Form(IntEnum):
    MISSING = 0
    INTEGER = 1
    DECIMAL = 2
    PADDED = 3
    """Digits after a leading zero, such as 007: a code, unless the column is known to hold numbers."""
    BOOLEAN = 4
    DATE = 5
    UNCLEAR_NUMBER = 6
    """Such as 1,234 or $5, which we do not guess at."""
    UNCLEAR_DATE = 7
    """Such as 01/02/2024."""
    WORD = 8


NUMBERS = {Form.INTEGER, Form.DECIMAL, Form.PADDED}

_MISSING = "'', '?', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none'"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([ t,]+\d+:.*)?"
_PATTERNS = {  # the first that matches decides
    Form.INTEGER: r"[+-]?(0|[1-9]\d*)|[+-]\d+",
    Form.PADDED: r"\d+",
    Form.DECIMAL: r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)",
    Form.BOOLEAN: "true|false",
    Form.DATE: rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME}",
    Form.UNCLEAR_DATE: (
        rf"(\d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})|\d{{4}}\.\d\d?\.\d\d?"
        rf"|(\d\d?\.?[- ]{_MONTH}|{_MONTH}\.? \d\d?)[-., ]+\d{{2,4}}){_TIME}"
    ),
    Form.UNCLEAR_NUMBER: (r"[-+(\x{2212}\p{Sc}\pZ]*[.,]?\d[\d.,'\x{2019}\pZ]*(e[+-]?\d+)?[-)%\p{Sc}\pZ]*"),
}


def sql(text: str) -> str:
    """Return the SQL for the form of `text`, itself SQL."""
    cases = (
        f"WHEN regexp_full_match({text}, $${pattern}$$, 'i') THEN {form:d}"
        for form, pattern in _PATTERNS.items()
    )
    missing = f"WHEN {text} IS NULL OR lower({text}) IN ({_MISSING}) THEN {Form.MISSING:d}"
    return f"CASE {missing} {' '.join(cases)} ELSE {Form.WORD:d} END"
