"""Cutting text into words. Models rest on these rules, so a change to them is a change of format."""

import functools
import re
from collections.abc import Callable, Collection
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
    "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
)
_MARKS = (
    "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # with India's scripts, whose vowels are no letters to `re`
)
_LETTER = rf"[^\W{_UNSPACED}]"
_WORD = rf"{_LETTER}+(?:[{_MARKS}]+{_LETTER}*)*|\S"
"""Any other character is a word by itself: a mark such as "!", an emoji, or one of a script without spaces.

The pairs of such a script are then the usual bigrams of characters.
"""
_ACCENTS = re.compile(
    "(?<=[a-z\u00df-\u024f\u0370-\u03ff])[\u0300-\u036f]+|[\u05b0-\u05bd\u05c1\u05c2\u064b-\u0652]"
)
"""The accents of Latin and Greek letters, and Hebrew and Arabic vowels. Other marks tell words apart."""
_FIND_UNSPACED = re.compile(f"[{_UNSPACED}]").findall


@functools.cache
def tokenizer() -> Callable[[str], list[str]]:
    """Return the function that gives a text's words, in lower case and without accents."""
    from sklearn.feature_extraction.text import CountVectorizer  # it is slow to import

    return CountVectorizer(preprocessor=_folded, token_pattern=_WORD).build_analyzer()


def _folded(text: str) -> str:
    return (
        text.lower()
        if text.isascii()
        else normalize("NFC", _ACCENTS.sub("", normalize("NFKD", text).lower()))
    )


class TextSize(NamedTuple):
    """The size of some rows that are not missing, as far as it is quick to tell."""

    n_rows: int = 0
    n_words: int = 0
    """The runs between spaces, and one for every two characters of a script without spaces."""
    n_characters: int = 0

    @classmethod
    def of(cls, levels: Collection[object], rows: np.ndarray) -> "TextSize":
        texts = [level if isinstance(level, str) else "0" for level in levels]
        words = [len(own.split()) + (0 if own.isascii() else len(_FIND_UNSPACED(own)) // 2) for own in texts]
        return cls(
            int(rows.sum()),
            int(rows @ np.array(words, np.int64)),
            int(rows @ np.fromiter(map(len, texts), np.int64)),
        )

    def plus(self, other: "TextSize") -> "TextSize":
        return TextSize(*map(sum, zip(self, other, strict=True)))
