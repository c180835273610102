"""One column of several files: its kind, and how its cells become the values that a model needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallyboost.data.files import arrays
from tallyboost.data.files.options import NOTATIONS, ReadContext
from tallyboost.data.files.parts import Part
from tallyboost.data.inputs import formats
from tallyboost.data.inputs.columns import Categories, Values, canonical_level, typed
from tallyboost.data.inputs.embeddings import (
    NULL,
    Embedding,
    first_length,
    flatten_arrow,
    is_embedding_type,
    list_lengths,
)
from tallyboost.data.inputs.formats import MISSING_AMONG_TEXT, Format, folded, text_of
from tallyboost.data.inputs.frames import from_arrow
from tallyboost.data.inputs.survey import NEEDS, Messages, Remedy, Survey, in_words
from tallyboost.model.schema import Column, Kind, Level, Notation

_IN_WORDS = {"number": "numbers", "time": "dates", "category": "text", "empty": "nothing"}
_FEW = 0.02
"""Up to this share, leading zeros among integers may be slips rather than the mark of a code."""
_FEW_WORDS, _MAX_LOCATED = 256, 20
_FIRST_LISTS = 1 << 20
"""Lists of unknown length are read as though they were this long, in the shortest batches."""
LONGEST_CODE = 2
"""In text that is no longer, case is likely to matter: the letters a and A, or the genotypes aa and Aa."""


@dataclass(eq=False)
class FileColumn(Messages):
    """A column of a `FileTable`, with one part for each file."""

    name: str
    parts: Sequence[Part]
    context: ReadContext
    survey: Survey = field(default_factory=Survey)
    """The table fills this with the parts that are text, before it asks for a kind or a reader."""
    category_hint: str = ""
    """This tells the user how to have the column read as categories, and is empty if there is no way."""
    trained: tuple[str, Column] | None = None
    """This is the model's name for the column, and what training made of it."""
    length: int = 0
    """This is the length of its lists, once it is known to be a feature that has any."""

    @property
    def holds_lists(self) -> bool:
        return any(part.is_typed and is_embedding_type(part.type) for part in self.parts)

    def measure_lists(self) -> None:
        """Set `length`. A file in which the column is of another type must have no values there."""
        lists = [part for part in self.parts if part.is_typed and is_embedding_type(part.type)]
        for part in self.parts if lists else ():
            if part not in lists and any(array.null_count < len(array) for array in part.arrays()):
                found = f"is a {part.type}, but holds lists of numbers in {lists[0].file.path}"
                raise ValueError(f"{part.file.path}: {self.label} {found}")
        self.length = first_length(array for part in lists for array in part.arrays(_FIRST_LISTS))

    def _read_lists(self, part: Part, array: pa.Array) -> Embedding:
        if not np.isin(list_lengths(array), (NULL, self.length)).all():
            (path, place, length), (first_path, first, _) = map(self._find_list, (False, True))
            first += "" if first_path == path else f" of {first_path}"
            raise ValueError(
                f"{path}: {self.label} has a list of {length:,} in {place}, but one of {self.length:,} in "
                f"{first}: all its lists must be equally long"
            )
        lists = flatten_arrow(array, self.length, lambda flat: from_arrow(self.cleaned(part, flat)))
        return Embedding(self.length, lambda: [lists])

    def _find_list(self, is_usual: bool) -> tuple[str, str, int]:
        """Return the file, place and length of the first list of the usual length, or of another."""
        for part in self.parts:
            row = 0
            for lengths in map(list_lengths, part.arrays(self.length)):
                for at in np.flatnonzero((lengths != NULL) & ((lengths == self.length) == is_usual)).tolist():
                    return str(part.file.path), part.place(row + at), int(lengths[at])
                row += len(lengths)
        raise ValueError(f"{self.parts[0].file.path} changed while it was read")

    def describe(self, where: int | str) -> str:
        """Show the cell in a row of the whole table, or the first with a text. This reads the files again."""
        return "{}: {} has {}".format(*self._find(where))

    def _find(self, where: int | str) -> tuple[str, str, str]:
        row = 0
        for part in self.parts:
            first = row
            for array in part.arrays():
                at = where - row if isinstance(where, int) else pc.index(arrays.trimmed(array), where).as_py()
                if 0 <= at < len(array):
                    text = text_of(array[at].as_py())[:60] if array[at].is_valid else ""
                    place = part.place(row + at - first)
                    return str(part.file.path), self.label, f"{repr(text) if text else 'nothing'} in {place}"
                row += len(array)
        raise ValueError(f"{self.parts[0].file.path} changed while it was read")

    def about(self, cell: str, fault: str, *remedies: Remedy, other: str | None = None) -> str:
        (path, _, quote), spell = self._find(cell), self.context.options.spell
        if other is not None:
            elsewhere, _, other = self._find(other)
            fault = fault.format(other if elsewhere == path else f"{other} of {elsewhere}")
        options = " or ".join(f"{spell(**{name: value})} {when}".strip() for name, value, when in remedies)
        advice = ", or ".join(
            filter(None, [f"Pass {options}" if options else "Correct it", self.category_hint])
        )
        return f"{path}: {self.label} has {quote}, {fault}. {advice}"

    def warn(self, cell: str, fault: str, *remedies: Remedy) -> None:
        is_located = len(self.context.warnings) < _MAX_LOCATED  # as each takes another look at the files
        self.context.warn(
            self.about(cell, fault, *remedies) if is_located else f"{self.label} has {cell!r}, {fault}"
        )

    def cleaned(self, part: Part, array: pa.Array) -> pa.Array:
        """Drop the words that were declared missing and, from untyped text, the spaces around cells."""
        return arrays.markers_to_null(array if part.is_typed else arrays.trimmed(array), self.context.missing)

    def guess_kind(self) -> Kind:
        of_text = self._kind_of_text()
        kinds = {part: of_text if part.is_text else part.kind for part in self.parts}
        held = {part: self._in_words(part, kind) for part, kind in kinds.items()}
        if len(set(held.values())) > 1:  # the type of a part without values says nothing
            held = {part: held[part] for part in held if kinds[part] != "empty" and part.has_values()}
        first = next(iter(held), self.parts[0])
        for part in held:
            if held[part] != held[first]:
                found = f"holds {held[part]}, but {held[first]} in {first.file.path}"
                raise ValueError(
                    f"{part.file.path}: {self.label} {found}. Correct it, or {self.category_hint}"
                )
        return kinds[first]

    def _in_words(self, part: Part, kind: Kind) -> str:
        is_duration = Format.DURATION in self.survey.counts if part.is_text else part.is_duration
        return "durations" if kind == "time" and is_duration else _IN_WORDS[kind]

    def _kind_of_text(self) -> Kind:
        survey, is_typed = self.survey, any(part.is_typed and part.is_text for part in self.parts)
        if is_typed and not survey.found:
            return "category"  # even NA is a level there
        kind = survey.kind(self, keeps_codes=is_typed)
        if kind == "number" and survey.dtype.kind == "f" and not survey.found & formats.FRACTIONS:
            cell = survey.example({Format.HUGE}) or survey.examples[Format.UNSIGNED]
            raise ValueError(self.about(cell, "but needs integers that fit 64 bits"))
        n_padded, n_plain = survey.counts[Format.PADDED], survey.counts[Format.INTEGER]
        if kind == "category" and not is_typed and 0 < n_padded <= max(_FEW * n_plain, 1) < n_plain:
            self.warn(survey.examples[Format.PADDED], "so it is read as categories, not numbers")
        return kind

    def warn_of_other_case(self) -> None:
        """Tell of two categories among few that differ only in letter case."""
        words, usual = self.survey.words, dict[str, str]()
        for word, _ in words.most_common() if len(words) <= _FEW_WORDS else ():
            if len(word) > LONGEST_CODE and word not in MISSING_AMONG_TEXT:
                first = usual.setdefault(folded(word), word)
                if normalize("NFC", first) != normalize("NFC", word):
                    return self.warn(word, f"and elsewhere {first!r}. They are two categories")

    def kind_of_labels(self) -> Kind:
        """Return the kind to read known categories as, which is text unless they are plain integers."""
        found, dtype = self.survey.found, self.survey.dtype
        kinds = {part.kind for part in self.parts if part.is_typed and (found or not part.is_text)}
        kinds.discard("empty")
        is_plain = dtype.kind == "b" or (found <= formats.INTEGERS and dtype.kind != "f")
        return "number" if is_plain and kinds <= {"number"} and (kinds or found) else "category"

    def readers(self, kind: Kind, others: Survey) -> Sequence[Callable[[pa.Array], Values | Embedding]]:
        """Check that the cells can be read as `kind`, and return what does so for each file.

        `others` is the survey of all the table's columns of numbers.
        """
        if self.length:
            return [partial(self._read_lists, part) for part in self.parts]
        notation, spellings = None, self._spellings() if kind == "category" else {}
        if kind in NEEDS and self.survey.found:
            self.survey.require(kind, self, self.trained[1] if self.trained else None)
            notation = self._notation(kind, others)

        def reader(part: Part) -> Callable[[pa.Array], Values]:
            if kind == "empty":
                return lambda array: from_arrow(pa.nulls(len(array), pa.float32()))
            stored = part.kind
            if kind == "category":
                own = spellings if self.trained or not part.is_typed else {}
                return lambda array: _as_text(self.cleaned(part, array), own)
            if part.is_text:
                return lambda array: arrays.parse(self.survey, self.cleaned(part, array), kind, notation)
            if stored == kind or not part.has_values():
                return lambda array: typed(from_arrow(self.cleaned(part, array)))
            if self.trained and stored == "category":  # a frame's rules then parse or refuse it
                return lambda array: from_arrow(self.cleaned(part, array))
            found = f"{part.file.path}: {self.label} holds {self._in_words(part, stored)}"
            if self.trained and pa.types.is_duration(part.type):
                self.context.warn(f"{found}, but held numbers in training, so they count in {part.type.unit}")
                return lambda array: from_arrow(self.cleaned(part, array.cast(pa.int64())))
            raise ValueError(f"{found}, but needs {NEEDS[kind]}")

        return list(map(reader, self.parts))

    def _notation(self, kind: Kind, others: Survey) -> Notation | None:
        """Choose by the column's own cells, else by the user's option, then by training and other columns."""
        context, options, survey = self.context, self.context.options, self.survey
        name, column = self.trained or (self.name, Column(kind))
        setting = {"day_first": options.day_first} if kind == "time" else {"decimal": options.decimal}
        given, trained = (
            NOTATIONS.get(*setting.values()),
            context.trained.notation(name, kind) or column.notation,
        )
        usual: Notation | None = "decimal point" if {p.file.separator for p in self.parts} == {","} else None
        marks = others.marks(usual)
        is_overruled = kind == "number" and marks and trained not in marks
        notation = survey.notation(kind, self, given or (None if is_overruled else trained), others, usual)
        if notation and (cell := survey.proofs(kind).get(notation)):
            reading = f"so it is read with {in_words(notation)}"
            if given not in (None, notation) and kind == "time":
                raise ValueError(f"{self.describe(cell)}, which contradicts {options.spell(**setting)}")
            if given not in (None, notation):
                context.warn(f"{self.describe(cell)}, {reading}, despite {options.spell(**setting)}")
            elif not given and trained not in (None, notation) and kind == "time":
                context.warn(f"{self.describe(cell)}, {reading}, unlike in training")
            elif not (given or trained) and notation == "decimal comma" and "decimal point" in marks:
                self.warn(cell, f"{reading}, unlike other columns")  # 1,3 may be a list
        is_plain = survey.found <= formats.PLAIN_NUMBERS and notation == "decimal point"
        if notation and (given or not is_plain):
            context.notations[folded(name)] = notation
        if not is_plain and notation and survey.found - formats.INTEGERS - {Format.DATE, Format.BOOLEAN}:
            context.note("thousands separators" if "point" in notation else in_words(notation), self.name)
        return notation

    def _spellings(self) -> dict[str, Level | None]:
        """Map the cells that stand for another level, or for a missing value."""
        if self.trained:
            known = set(levels := self.trained[1].levels)
            texts = {text_of(level).replace("\r\n", "\n"): level for level in levels}
            forms = {normalize(form, text): level for text, level in texts.items() for form in ("NFC", "NFD")}
            spellings = dict.fromkeys(MISSING_AMONG_TEXT) | forms
            return {text: level for text, level in spellings.items() if text not in known}
        words, context = self.survey.words, self.context
        missing = {"", *(MISSING_AMONG_TEXT - context.not_missing)}
        if all(part.is_typed for part in self.parts):
            return {}
        if "NA" in missing and "NA" in words and self.survey.share({Format.CODE}) > 0.5:
            missing.remove("NA")
            context.warn(
                f"{self.label} has codes of two capitals, so 'NA' is taken for one, as for Namibia. "
                f"If it means a missing value, pass {context.options.spell(missing='NA')}"
            )
        for word in sorted(missing.intersection(words) - {""}):
            context.note(f"{word!r} among text is a missing value", self.name)
        twins = {word: same for word in words if (same := normalize("NFC", word)) != word and same in words}
        return dict.fromkeys(missing) | twins


def _as_text(array: pa.Array, spellings: dict[str, Level | None]) -> Categories:
    """Return categories of text, in which equal spellings are one level."""
    if not isinstance(given := from_arrow(array), Categories):
        given = arrays.as_categories(array)
    if set(map(type, given.levels)) <= {str} and spellings.keys().isdisjoint(given.levels):
        return Categories(given.codes, given.levels, given.order)  # not `Text`, which is surveyed again
    texts = [spellings.get(text, text) for text in map(str, map(canonical_level, given.levels))]
    levels = [text for text in dict.fromkeys(texts) if text is not None]
    positions: dict[Level | None, int] = {level: position for position, level in enumerate(levels)}
    codes = np.array([positions.get(text, -1) for text in texts], np.int32)
    return Categories(given.look_up(codes, -1), levels, given.order)
