"""The names of an embedding's elements, which tell which of a table's columns were one for the user."""

import functools
from collections.abc import Sequence

import numpy as np


class Element(str):
    """The name of one place in a column of lists, such as `emb[3]`. It is equal to that plain text."""

    column: str
    length: int


@functools.lru_cache(64)
def elements(column: str, length: int) -> tuple[Element, ...]:
    names = tuple(Element(f"{column}[{index}]") for index in range(length))
    for name in names:
        name.column, name.length = column, length
    return names


def expanded(names: Sequence[str], lengths: dict[str, int]) -> tuple[str, ...]:
    """Return the names, with each embedding in `lengths` replaced by the names of its elements."""
    found: list[str] = []
    for name in names:
        found += elements(name, lengths[name]) if name in lengths else [name]
    return tuple(found)


def embedding_lengths(names: Sequence[str] | None) -> dict[str, int]:
    """Return the length of each embedding, by the user's name for it."""
    if not names or Element not in map(type, names):
        return {}
    return {name.column: name.length for name in names if type(name) is Element}


def user_names(names: Sequence[str]) -> list[str]:
    """Return the names of the user's columns, in which an embedding is one."""
    return list(dict.fromkeys(name.column if type(name) is Element else name for name in names))


def user_columns(names: Sequence[str] | None, n_columns: int) -> np.ndarray:
    """Return the position of the user's column that each column comes from."""
    if not names or not (lengths := embedding_lengths(names)):
        return np.arange(n_columns)
    counts = [lengths.get(name, 1) for name in user_names(names)]
    return np.repeat(np.arange(len(counts)), counts)


def count_user_columns(names: Sequence[str] | None, n_columns: int) -> int:
    return n_columns - sum(length - 1 for length in embedding_lengths(names).values())
