"""The options for reading files, and what the reader infers and reports. `docs/files.md` describes both."""

import io
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any

from tallyboost.data.inputs.formats import folded
from tallyboost.model.schema import Kind, Notation
from tallyboost.params.rules import Rule

_MAX_LISTED = 12
NOTATIONS: dict[Any, Notation] = {
    ".": "decimal point",
    ",": "decimal comma",
    True: "day first",
    False: "month first",
}
"""This is what each value of the options `decimal` and `day_first` stands for."""


def _is_words(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(isinstance(word, str) for word in value)


def _is_encoding(value: Any) -> bool:
    try:
        return bool(io.TextIOWrapper(io.BytesIO(), value))
    except (LookupError, TypeError, ValueError):
        return False


_SWITCH = Rule("True or False", lambda value: isinstance(value, bool))
_COUNT = Rule("a whole number of at least 0", lambda value: type(value) is int and value >= 0, int)
_MARK = Rule("'.' or ','", lambda value: value in (".", ","), str)
_SHEET = Rule("a sheet's name", lambda value: isinstance(value, str), str)
_ENCODING = Rule("the name of a text encoding, such as cp1250", _is_encoding, str)
_WORDS = Rule("a word or a list of words", _is_words, lambda word: [word])
_NAMES = Rule("a column's name or a list of names", _is_words, lambda names: names.split(","))
_SEPARATOR = Rule(
    "one ASCII character other than a quote or a line end",
    lambda value: isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0',
    lambda text: "\t" if text in ("tab", r"\t") else text,
)


@dataclass(frozen=True)
class Conventions:
    """The settings that the training files were read with, which are the defaults for later files."""

    header: bool = True
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    day_first: dict[str, bool] = field(default_factory=dict)
    """This has the order of dates such as 01/02/2024, by each column's `folded` name."""
    decimal: dict[str, str] = field(default_factory=dict)
    """This has the decimal mark of each column that had a decimal comma or thousands separators."""
    n_columns: int | None = None
    """The number of columns is kept only for files without a header."""
    zero_based: bool | None = None
    """For LibSVM files, this says whether the first column has the index 0."""
    exposure: str | None = None
    """The logarithm of the column of this name was the base margin."""

    def notation(self, name: str, kind: Kind) -> Notation | None:
        return NOTATIONS.get((self.day_first if kind == "time" else self.decimal).get(folded(name)))

    def entry(self) -> dict[str, Any]:
        """Return what the header of a model or dataset file gains: nothing, for plain files."""
        optional = ("zero_based", "exposure")
        stored = {key: own for key, own in asdict(self).items() if key not in optional or own is not None}
        return {} if self == Conventions() else {"reading": stored}

    @classmethod
    def restore(cls, header: Mapping[str, Any]) -> "Conventions | None":
        """Return the checked conventions in a header that `entry` was added to."""
        if (stored := header.get("reading")) is None:
            return None
        header, n_columns, words = (
            stored["header"],
            stored["n_columns"],
            (stored["missing"], stored["not_missing"]),
        )
        day_first, decimal = dict(stored["day_first"]), dict(stored["decimal"])
        checks = {_SWITCH: [header, *day_first.values()], _WORDS: words, _MARK: decimal.values()}
        checks[_COUNT.or_none()] = [n_columns]
        checks[_SWITCH.or_none()] = [zero_based := stored.get("zero_based")]
        checks[_SHEET.or_none()] = [exposure := stored.get("exposure")]  # any text
        if not all(rule.accepts(value) for rule, values in checks.items() for value in values):
            raise ValueError("its notes on how to read files are not valid")
        return cls(
            header, tuple(words[0]), tuple(words[1]), day_first, decimal, n_columns, zero_based, exposure
        )


def _option(doc: str, rule: Rule, metavar: str = "", **off: str) -> Any:
    """Declare an option. For a switch, `off` has the flag that means False, with that flag's help."""
    metadata = {"doc": doc, "rule": rule, "metavar": metavar, "off": off}
    return field(default=() if rule in (_WORDS, _NAMES) else None, metadata=metadata)


@dataclass(frozen=True)
class Options:
    """Each option is a keyword of `Dataset.from_files` and a flag. None leaves it to the file to tell."""

    ignore: Sequence[str] = _option("Columns to leave out, such as an id.", _NAMES, "A,B")
    header: bool | None = _option(
        "The table's first row names the columns, even if it looks like data.",
        _SWITCH,
        no_header="The table's first row is data. The columns are named column1, column2 and so on.",
    )
    sheet: str | None = _option("The sheet of a workbook.", _SHEET, "NAME")
    skip_lines: int | None = _option("The number of lines above the table, such as a title.", _COUNT, "N")
    separator: str | None = _option("The character between cells, or the word tab.", _SEPARATOR, "CHARACTER")
    encoding: str | None = _option("The encoding, if not UTF-8, UTF-16 or Windows-1252.", _ENCODING, "NAME")
    decimal: str | None = _option("The decimal mark, for numbers such as 1,234 and 1.234.", _MARK, "MARK")
    day_first: bool | None = _option(
        "01/02/2024 is the first of February.", _SWITCH, month_first="01/02/2024 is the second of January."
    )
    missing: Sequence[str] = _option("A further word for a missing value. May be repeated.", _WORDS, "WORD")
    not_missing: Sequence[str] = _option(
        "A word, such as NA, that is a category. May be repeated.", _WORDS, "WORD"
    )
    keep_empty_rows: bool | None = _option(
        "A row of bare separators is a row of missing values.", _SWITCH, skip_empty_rows="It is no row."
    )
    allow_ragged: bool | None = _option("Fill up short rows with missing values, and cut long ones.", _SWITCH)
    merge_case: bool | None = _option(
        "Labels that differ only in letter case are one class.",
        _SWITCH,
        keep_case="They are different classes.",
    )
    zero_based: bool | None = _option(
        "In a LibSVM file, the first column has the index 0.", _SWITCH, one_based="It has the index 1."
    )

    as_flags: bool = False
    """Messages name flags rather than keywords."""

    @classmethod
    def declared(cls) -> dict[str, Field[Any]]:
        return {option.name: option for option in fields(cls) if option.metadata}

    @classmethod
    def of(cls, given: Mapping[str, Any], as_flags: bool = False) -> "Options":
        declared = cls.declared()
        values: dict[str, Any] = {}
        for name, value in given.items():
            if name not in declared:
                raise TypeError(f"{name!r} is no keyword. Those for reading files are {', '.join(declared)}")
            if value is None:
                continue
            rule, is_list = declared[name].metadata["rule"], declared[name].default == ()
            value = [value] if is_list and isinstance(value, str) else value
            if not rule.accepts(value):
                told = f"{flag(name)} {value!r}" if as_flags else f"{name}={value!r}"
                raise ValueError(f"{told} is not valid: it must be {rule.expected}")
            values[name] = tuple(sorted({word.strip() for word in value})) if is_list else value
        options = cls(**values, as_flags=as_flags)
        if both := set(options.missing) & set(options.not_missing):
            word = min(both)
            raise ValueError(f"{options.spell(missing=word)} contradicts {options.spell(not_missing=word)}")
        return options

    @property
    def listing(self) -> str:
        """The keyword or flag that lists the categorical columns."""
        return "--categorical-features" if self.as_flags else "categorical_features"

    def spell(self, **setting: Any) -> str:
        """Return what the user would type to give one option a value."""
        ((name, value),) = setting.items()
        option = self.declared()[name]
        if not self.as_flags:
            return f"{name}={[value] if option.default == () else value!r}"
        if isinstance(value, bool):
            return flag(name if value else min(option.metadata["off"]))
        return flag(name) + ("=" if str(value).startswith("-") else " ") + shlex.quote(str(value))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass
class ReadContext:
    """The state that all files of a table share: their settings, and the choices made in reading them."""

    options: Options
    trained: Conventions
    use_threads: bool
    notations: dict[str, Notation] = field(default_factory=dict)
    """This has the choice for each column that needed one, by its `folded` name."""
    warnings: list[str] = field(default_factory=list)
    """Each warning tells of a choice that could be wrong, and of the option that overrides it."""
    _notes: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def not_missing(self) -> set[str]:
        return {*self.options.not_missing, *self.trained.not_missing} - {*self.options.missing}

    @property
    def missing(self) -> set[str]:
        return {*self.options.missing, *self.trained.missing} - {*self.options.not_missing, ""}

    @property
    def notes(self) -> list[str]:
        return [f"{what}: {listed(list(where))}" for what, where in self._notes.items()]

    def conventions(self, header: bool, n_columns: int) -> Conventions:
        """Return the settings to store with a model."""
        words = tuple(sorted(self.missing)), tuple(sorted(self.not_missing))
        day_first = {name: own == "day first" for name, own in self.notations.items() if "first" in own}
        decimal = {
            name: "," if "comma" in own else "." for name, own in self.notations.items() if "decimal" in own
        }
        return Conventions(header, *words, day_first, decimal, None if header else n_columns)

    def note(self, what: str, where: str) -> None:
        """Record what was understood of a file or a column."""
        self._notes[what][where] = None

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:  # files are read more than once
            self.warnings.append(warning)


def listed(items: Sequence[object]) -> str:
    shown = ", ".join(repr(item)[:80] for item in items[:_MAX_LISTED])
    return shown if len(items) <= _MAX_LISTED else f"{shown} and {len(items) - _MAX_LISTED:,} more"
