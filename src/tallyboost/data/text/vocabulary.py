"""Finding a column's vocabulary, in a sample of the distinct texts of all workers.

Copies of a text count once. Otherwise only an oversampled class would have its rare words known.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, count

import numpy as np

from tallyboost.data.inputs.columns import sorted_distinct
from tallyboost.data.inputs.table import Table
from tallyboost.data.text.documents import UNKNOWN, Documents, Texts, in_groups, pairs_of
from tallyboost.data.text.words import tokenizer
from tallyboost.exact import portable
from tallyboost.exact.weights import Weights
from tallyboost.model.text import MAX_TERMS, Vocabulary

MIN_TEXTS = 5
"""A term that fewer texts hold is not stored. It would teach little, and may be a name."""
SAMPLE_BYTES = 12 << 20
"""About two million words, which nearly fill a vocabulary."""

_RARITY_STEPS = 16
_TEXT_BYTES = 64  # beside its characters
_TERM_BYTES, _WORD_BYTES = 20, 1 << 10  # a word's, with those of the rare ones that were counted beside it


def find_vocabularies(
    tables: Iterable[tuple[int, Table]], positions: Sequence[int], weights: Weights, scratch: int
) -> dict[int, Vocabulary]:
    """Return some columns' vocabularies, from one pass over the rows that count. All workers take part."""
    samples = {position: _Sample() for position in positions}
    for first, table in tables:
        for position, sample in samples.items():
            for chunk, texts in Texts.chunks(table, position, slice(0, table.n_rows), scratch // 2):
                places = weights.positive(texts.places, slice(first + chunk.start, first + chunk.stop))
                sample.add(texts.distinct[place] for place in sorted_distinct(places).tolist())
        del table  # before the source makes the next batch
    found = {}
    for position in positions:
        whole = _Sample()
        for own in weights.shard.comm.all_gather(samples.pop(position).texts()):
            whole.add(own)
        found[position] = _vocabulary_of(whole.texts(), scratch // 2)
    return found


def share_of_texts(vocabulary: Vocabulary) -> np.ndarray:
    """Return roughly the share of the texts that hold each term."""
    return (1 / np.expm1(vocabulary.rarities.clip(1) / _RARITY_STEPS)).clip(max=1)


def sample_bytes(vocabulary: Vocabulary, documents: Documents) -> int:
    """Return about the most that finding a vocabulary took, by the terms that it finds in the same rows."""
    texts = _TERM_BYTES * len(documents.terms) + 4 * _TEXT_BYTES * len(documents)
    return min(texts, 6 * SAMPLE_BYTES) + _WORD_BYTES * len(vocabulary.words)


class _Sample:
    """The distinct texts with the lowest hashes, up to the one that passes `SAMPLE_BYTES`."""

    def __init__(self) -> None:
        self._keys: dict[str, tuple[int, int]] = {}
        """Each text has its hash and its size."""
        self._size, self._highest = 0, 2**32

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            encoded = text.encode(errors="surrogatepass")
            if text and (key := zlib.crc32(encoded)) <= self._highest and text not in self._keys:
                self._keys[text] = key, len(encoded) + _TEXT_BYTES
                self._size += len(encoded) + _TEXT_BYTES
                if self._size > 2 * SAMPLE_BYTES:
                    self.texts()

    def texts(self) -> list[str]:
        """Drop those beyond the sample, and return the others."""
        entries, self._keys, self._size = sorted((key, text) for text, key in self._keys.items()), {}, 0
        for key, text in entries:
            self._keys[text], self._size = key, self._size + key[1]
            if self._size > SAMPLE_BYTES:
                self._highest = key[0]
                break
        return list(self._keys)


def _vocabulary_of(texts: list[str], scratch: int) -> Vocabulary:
    numbers, groups = defaultdict[str, int](count().__next__), []
    for some in in_groups(texts, scratch):
        split = list(map(tokenizer(), texts[some]))
        groups.append((list(map(len, split)), np.array([numbers[w] for own in split for w in own], np.int32)))
    _, word_counts = _count((_owners(lengths), own) for lengths, own in groups)
    is_common = word_counts >= _least_count(word_counts)
    words = sorted(compress(numbers, is_common.tolist()))
    chosen, renumbered = [numbers[word] for word in words], np.full(len(numbers), UNKNOWN)
    renumbered[chosen], word_counts = np.arange(len(words)), word_counts[chosen]
    del numbers
    pairs, pair_counts = _count(pairs_of(_owners(lengths), renumbered[own]) for lengths, own in groups)

    # No pair is commoner than its words, so those of every pair that stays do too.
    counts = np.append(word_counts, pair_counts)
    is_kept = counts >= _least_count(counts)
    halves = (is_kept.cumsum() - 1)[pairs[is_kept[len(words) :]].view(np.uint16)].astype(np.uint16)
    counts, places = np.unique(counts[is_kept], return_inverse=True)
    rarities = np.array([round(_RARITY_STEPS * portable.log(1 + len(texts) / n)) for n in counts.tolist()])
    return Vocabulary(
        tuple(compress(words, is_kept)), halves.view(np.uint32), rarities[places].astype(np.uint8)
    )


def _owners(lengths: list[int]) -> np.ndarray:
    return np.arange(len(lengths)).repeat(lengths)


def _count(groups: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending uint32 keys and how many texts hold each, given each key's text in its group."""
    once_each = (sorted_distinct(owners << 32 | keys).astype(np.uint32) for owners, keys in groups)
    return np.unique(np.concatenate([np.empty(0, np.uint32), *once_each]), return_counts=True)


def _least_count(counts: np.ndarray) -> int:
    """Return the texts that a term needs, so that no more terms have them than a vocabulary holds."""
    common = np.sort(counts[counts >= MIN_TEXTS])
    return int(common[-MAX_TERMS - 1]) + 1 if len(common) > MAX_TERMS else MIN_TEXTS
