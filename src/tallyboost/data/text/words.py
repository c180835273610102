"""Cutting text into words. Models rest on these rules, so a change to them is a change of format."""

import functools
import re
from collections.abc import Callable

_UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar and Khmer
    "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # whose vowel signs are no letters to `re`
_LETTER = rf"[^\W{_UNSPACED}]"
_WORD = rf"{_LETTER}+(?:[{_INDIC}]+{_LETTER}*)*|\S"
"""Any other character is a word by itself: a mark such as "!", an emoji, or one of a script without spaces.

The pairs of such a script are then the usual bigrams of characters.
"""
_FIND_UNSPACED = re.compile(f"[{_UNSPACED}]").findall


@functools.cache
def tokenizer() -> Callable[[str], list[str]]:
    """Return the function that gives a text's words, in lower case and without accents."""
    from sklearn.feature_extraction.text import CountVectorizer  # it is slow to import

    return CountVectorizer(strip_accents="unicode", token_pattern=_WORD).build_analyzer()


def count_roughly(text: object) -> int:
    """Count the runs between spaces, and a word for every two characters of a script without spaces."""
    if not isinstance(text, str):
        return 1
    return len(text.split()) + (0 if text.isascii() else len(_FIND_UNSPACED(text)) // 2)
