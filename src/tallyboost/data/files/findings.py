"""What the reader was told about some files, and what it finds out as it goes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tallyboost.data.files.options import Conventions, Options

_MOST_LISTED = 12


@dataclass
class Findings:
    options: Options
    trained: Conventions
    day_first: dict[str, set[bool]] = field(default_factory=lambda: defaultdict(set))
    """For each column, what its files have."""
    decimal: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    warnings: list[str] = field(default_factory=list)
    """Choices that could be wrong, each with the option that overrides it."""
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
        """A column on which the files differ is left open."""
        words = tuple(sorted(self.missing)), tuple(sorted(self.not_missing))
        day_first = {name: min(found) for name, found in self.day_first.items() if len(found) == 1}
        decimal = {name: min(found) for name, found in self.decimal.items() if len(found) == 1}
        return Conventions(header, *words, day_first, decimal, None if header else n_columns)

    def note(self, what: str, where: str) -> None:
        """Record what was understood of a file or a column."""
        self._notes[what][where] = None

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:  # files are read more than once
            self.warnings.append(warning)


def listed(items: Sequence[object]) -> str:
    shown = ", ".join(repr(item)[:80] for item in items[:_MOST_LISTED])
    return shown if len(items) <= _MOST_LISTED else f"{shown} and {len(items) - _MOST_LISTED:,} more"
