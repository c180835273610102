"""Reading a column of free text as documents: each row's set of terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from tallyboost.data.binning.convert import TYPE_NAMES, chunk_rows
from tallyboost.data.inputs.columns import Categories, canonical_level, is_empty, sorted_distinct
from tallyboost.data.inputs.table import Table
from tallyboost.data.text.words import tokenizer
from tallyboost.model.text import TERM_BITS, Vocabulary
from tallyboost.utils.arrays import beside, row_ranges, to_host, weighted_ranges
from tallyboost.utils.caching import cached_for_each

UNKNOWN = -1
_CHARACTER_BYTES = 128  # if it is a word by itself
ROW_BYTES = 1 << 10
"""A chunk allows so much for each row's terms and bins."""
MAX_SCRATCH = 8 << 20
"""More makes reading text no faster."""
_TILE_TERMS = 1 << 16


@dataclass(frozen=True, eq=False)
class Documents:
    """The terms of some rows, in compressed form."""

    starts: np.ndarray
    """int64: where each row starts in `terms`, and where the last one ends."""
    terms: np.ndarray
    """uint16, ascending within a row."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice) -> "Documents":
        starts = self.starts[rows.start : rows.stop + 1]
        return Documents(starts - starts[0], self.terms[starts[0] : starts[-1]])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.starts, self.terms

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.terms.nbytes

    @classmethod
    def joined(cls, parts: Sequence["Documents"]) -> "Documents":
        starts = np.concatenate([np.zeros(1, np.int64), *(part.lengths for part in parts)]).cumsum()
        return cls(starts, np.concatenate([np.empty(0, np.uint16), *(part.terms for part in parts)]))

    def take(self, rows: np.ndarray) -> "Documents":
        starts = np.append(0, self.lengths[rows].cumsum())
        terms = np.empty(starts[-1], np.uint16)
        for some in weighted_ranges(starts, _TILE_TERMS):
            first, last, own = starts[some.start], starts[some.stop], rows[some]
            shifts = (self.starts[own] - starts[some]).repeat(self.starts[own + 1] - self.starts[own])
            terms[first:last] = self.terms[np.arange(first, last) + shifts]
        return Documents(starts, terms)

    def tiles(self, n_terms: int = _TILE_TERMS) -> Iterator[tuple[slice, "Documents"]]:
        """Yield ranges of at most so many terms, and a quarter as many rows, with their documents."""
        return ((rows, self[rows]) for rows in weighted_ranges(self.starts, n_terms, max(n_terms // 4, 1)))

    def sums(self, table: np.ndarray) -> np.ndarray:
        """Return each row's sum of its terms' integers in `table`, as int64 that wrap around."""
        sums = np.empty(len(self), np.int64)
        for rows, tile in self.tiles():
            running = np.zeros(len(tile.terms) + 1, np.int64)
            np.cumsum(table[tile.terms], dtype=np.int64, out=running[1:])
            sums[rows] = np.diff(running[tile.starts])
        return sums

    def norms(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return the Euclidean norm of each row's rarities, or 1 if it has no terms."""
        return np.sqrt(self.sums(_squared_rarities(vocabulary)).clip(1))


_squared_rarities = cached_for_each(lambda vocabulary: vocabulary.rarities.astype(np.uint16) ** 2)
_word_numbers = cached_for_each(lambda vocabulary: {word: n for n, word in enumerate(vocabulary.words)})


@dataclass(frozen=True)
class Texts:
    """Some rows of a column of free text."""

    distinct: list[str]
    places: np.ndarray
    """Each row's position in `distinct`."""

    @classmethod
    def chunks(
        cls, table: Table, position: int, rows: slice, scratch: int
    ) -> Iterator[tuple[slice, "Texts"]]:
        """Yield ranges, which count from the start of `rows`, with their texts. A missing one is empty."""
        size = min(chunk_rows(table, [position], scratch), scratch // ROW_BYTES)
        for chunk in row_ranges(rows.stop - rows.start, size):
            with beside(table.gpu_array):
                values = table.column(position, slice(rows.start + chunk.start, rows.start + chunk.stop))
                if isinstance(values, Categories):
                    codes, places = np.unique(to_host(values.codes), return_inverse=True)
                    texts = [str(canonical_level(values.levels[c])) if c >= 0 else "" for c in codes.tolist()]
                elif is_empty(values):  # so it has no type of its own
                    texts, places = [""], np.zeros(chunk.stop - chunk.start, np.intp)
                else:
                    raise ValueError(
                        f"{table.label(position)} held text in training, "
                        f"but now holds {TYPE_NAMES[type(values)]}{table.place}"
                    )
            yield chunk, cls(texts, places)


def read_documents(
    table: Table, position: int, vocabulary: Vocabulary, rows: slice, scratch: int
) -> Iterator[tuple[slice, Documents]]:
    """Yield ranges, which count from the start of `rows`, with their documents."""
    scratch = min(scratch, MAX_SCRATCH)
    for chunk, texts in Texts.chunks(table, position, rows, scratch // 2):
        ranges = text_ranges(texts.distinct, scratch // 2)
        parts = [_documents_of(texts.distinct[some], vocabulary) for some in ranges]
        yield chunk, Documents.joined(parts).take(texts.places)


def text_ranges(texts: Sequence[str], scratch: int) -> list[slice]:
    """Cut texts into ranges whose words fit in `scratch`."""
    starts = np.cumsum([0, *(len(text) + 1 for text in texts)])
    return weighted_ranges(starts, scratch // _CHARACTER_BYTES)


def number_words(texts: Sequence[str], numbers: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of the text that each word is in, and the word's number or `UNKNOWN`."""
    words = list(map(tokenizer(), texts))
    owners = np.arange(len(texts)).repeat([len(own) for own in words])
    return owners, np.fromiter(map(numbers.get, chain.from_iterable(words), repeat(UNKNOWN)), np.int64)


def pairs_of(owners: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the text and the key of each pair of known neighbours."""
    firsts = np.flatnonzero((owners[:-1] == owners[1:]) & (np.minimum(words[:-1], words[1:]) != UNKNOWN))
    return owners[firsts], (words[firsts] << TERM_BITS | words[firsts + 1]).astype(np.uint32)


def _documents_of(texts: Sequence[str], vocabulary: Vocabulary) -> Documents:
    owners, words = number_words(texts, _word_numbers(vocabulary))
    pair_owners, keys = pairs_of(owners, words)
    places = vocabulary.pairs.searchsorted(keys)
    is_known = places < vocabulary.pairs.searchsorted(keys, "right")
    of_words = (owners << TERM_BITS | words)[words != UNKNOWN]
    of_pairs = (pair_owners << TERM_BITS | places + len(vocabulary.words))[is_known]
    cells = sorted_distinct(np.concatenate([of_words, of_pairs]))
    return Documents(cells.searchsorted(np.arange(len(texts) + 1) << TERM_BITS), cells.astype(np.uint16))
