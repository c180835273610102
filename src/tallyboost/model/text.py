"""Free text: a column's vocabulary, and the features that are made of a row's terms.

A term is a word, or a pair of neighbouring words. A row holds a term or does not: repeats do not count.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

TERM_BITS = 16
MAX_TERMS = (1 << TERM_BITS) - 1


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The terms that several of a column's training texts held. Words come first, then pairs."""

    words: tuple[str, ...]
    pairs: np.ndarray
    """uint32 `first word << TERM_BITS | second word`, ascending."""
    rarities: np.ndarray
    """Each term's inverse document frequency, as a positive uint8."""

    def __len__(self) -> int:
        return len(self.rarities)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Vocabulary)
            and self.words == other.words
            and all(map(np.array_equal, (self.pairs, self.rarities), (other.pairs, other.rarities)))
        )

    def __hash__(self) -> int:
        return hash((len(self.words), len(self.pairs)))

    @property
    def spellings(self) -> list[str]:
        return list(map(self.spell, range(len(self))))

    def spell(self, term: int) -> str:
        if term < len(self.words):
            return self.words[term]
        pair = divmod(int(self.pairs[term - len(self.words)]), 1 << TERM_BITS)
        return " ".join(self.words[word] for word in pair)


@dataclass(frozen=True, eq=False)
class TextFeature:
    """The number of a row's terms, whether one `term` is among them, or their score by `weights`.

    A value `x` falls in bin `1 + (number of thresholds below x)`. A missing text has no terms.
    """

    column: int
    vocabulary: Vocabulary
    """This is the column's, or the one that it had before a warm start."""
    thresholds: np.ndarray
    term: int | None = None
    weights: np.ndarray | None = None
    """An int16 for each term. A row's score is their sum, over the Euclidean norm of its terms' rarities."""
    label: str = "length"

    @property
    def is_length(self) -> bool:
        return self.term is None and self.weights is None

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def name(self, names: list[str]) -> str:
        if self.term is None:
            return f"{self.label}({names[self.column]})"
        return f"{self.vocabulary.spell(self.term)!r} in {names[self.column]}"

    def is_like(self, other: object) -> bool:
        """Tell whether `other` gives every text the same bin."""
        return (
            isinstance(other, TextFeature)
            and (self.column, self.term, self.vocabulary) == (other.column, other.term, other.vocabulary)
            and np.array_equal(self.thresholds, other.thresholds)
            and np.array_equal(np.asarray(self.weights), np.asarray(other.weights))
        )


def term_feature(column: int, vocabulary: Vocabulary, term: int) -> TextFeature:
    return TextFeature(column, vocabulary, np.array([0.5]), term)


def digest(level: object) -> str:
    """Return what a column of free text stores for a level, whose words few rows may hold."""
    return "#" + hashlib.blake2b(str(level).encode(errors="surrogatepass"), digest_size=8).hexdigest()
