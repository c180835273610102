"""What a cell of text looks like, and so what a column of them may be."""

from collections.abc import Sequence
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

FORM_BITS = 0x0F
MISFITS = {"BIGINT": 0x10, "UBIGINT": 0x20, "TIMESTAMPTZ": 0x40}
"""A cell's code is its form, plus one of these for each type that cannot hold the integer or the date."""
SPACES = " \t\r\n\N{NO-BREAK SPACE}"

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


def trimmed(text: str) -> str:
    return f"trim({text}, '{SPACES}')"


def query(texts: Sequence[str], source: str) -> str:
    """Return the SQL for the codes of `texts`, which are SQL over `source`: one column, row after row."""
    # As one column, because planning these expressions takes about 10 ms each time they appear.
    # In layers, because DuckDB would work out a repeated expression again in each branch of a CASE.
    layers = [
        f"unnest([{', '.join(texts)}]) AS cell",
        f"cell, {_plain_code('cell')} AS plain",
        f"plain, CASE WHEN plain IS NULL THEN {trimmed('cell')} END AS trimmed",
        f"coalesce(plain, {_code('trimmed')})::UTINYINT AS code",
    ]
    for layer in layers:
        source = f"(SELECT {layer} FROM {source})"
    return f"FROM {source}"


def _plain_code(cell: str) -> str:
    """Settle the commonest cells, numbers as programs write them, without a regular expression."""
    return f"""CASE
        WHEN contains({cell}, '.') THEN
            CASE WHEN NOT contains({cell}, '_') AND NOT contains({cell}, '+')
            AND isfinite(try_cast({cell} AS DOUBLE)) THEN {Form.DECIMAL:d} END
        WHEN try_cast({cell} AS BIGINT)::VARCHAR = {cell} THEN
            {Form.INTEGER:d} + starts_with({cell}, '-')::INTEGER * {MISFITS["UBIGINT"]}
        END"""


def _code(text: str) -> str:
    def misfits(*types: str) -> str:
        return "".join(
            f" + (try_cast({text} AS {name}) IS NULL)::INTEGER * {MISFITS[name]}" for name in types
        )

    further = dict.fromkeys((Form.INTEGER, Form.PADDED), misfits("BIGINT", "UBIGINT"))
    further[Form.DATE] = misfits("TIMESTAMPTZ")
    cases = (
        f"WHEN regexp_full_match({text}, $${pattern}$$, 'i') THEN {form:d}{further.get(form, '')}"
        for form, pattern in _PATTERNS.items()
    )
    missing = f"WHEN {text} IS NULL OR lower({text}) IN ({_MISSING}) THEN {Form.MISSING:d}"
    return f"CASE {missing} {' '.join(cases)} ELSE {Form.WORD:d} END"
