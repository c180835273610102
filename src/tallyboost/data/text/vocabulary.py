"""Finding a column's vocabulary, in a sample of the distinct texts of all workers.

Copies of a text count once. Otherwise only an oversampled class would have its rare words known.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, compress, count
from typing import TypeAlias

import numpy as np

from tallyboost.data.inputs.columns import is_among, sorted_distinct
from tallyboost.data.inputs.table import Table
from tallyboost.data.text.documents import UNKNOWN, Texts, pairs_of, text_ranges
from tallyboost.data.text.words import TextSize, tokenizer
from tallyboost.exact import portable
from tallyboost.exact.weights import Weights
from tallyboost.model.text import MAX_TERMS, TERM_BITS, Vocabulary

MIN_TEXTS = 5
"""A term that fewer texts hold is not stored. It would teach little, and may be a name."""
SAMPLE_BYTES = 12 << 20
"""About two million words, which nearly fill a vocabulary."""

_RARITY_STEPS = 16
_TEXT_BYTES = 64
"""Each text counts this much towards `SAMPLE_BYTES`, beside its own length."""
_ENTRY_BYTES, _WORD_BYTES = 320, 14
"""The memory that each sampled text takes beside its characters, and that each of its words takes."""

_Group: TypeAlias = tuple[np.ndarray, np.ndarray]
"""The number of words in each of some texts, and all those words' numbers end to end."""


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


def reading_bytes(by_worker: Sequence[TextSize], rank: int) -> int:
    """Return about the most that one worker takes to find a vocabulary, or then to hold its rows' terms."""

    def n_words(size: TextSize) -> int:
        return max(2 * size.n_words, size.n_characters // 4)  # with room for punctuation

    def sampled_share(size: TextSize) -> float:
        return SAMPLE_BYTES / max(size.n_characters + _TEXT_BYTES * size.n_rows, SAMPLE_BYTES)

    whole, own = reduce(TextSize.plus, by_worker), by_worker[rank]
    texts = sum(
        sampled_share(size) * (2 * size.n_characters + _ENTRY_BYTES * size.n_rows) for size in by_worker
    )
    finding = texts + sampled_share(whole) * _WORD_BYTES * n_words(whole)
    return int(max(finding, 8 * n_words(own) + 24 * own.n_rows))


class _Sample:
    """The distinct texts with the lowest hashes, up to the one that passes `SAMPLE_BYTES`."""

    def __init__(self) -> None:
        self._keys: dict[str, int] = {}
        """Each text has its hash, above 32 bits of its size."""
        self._size, self._highest = 0, 2**64

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            encoded = text.encode(errors="surrogatepass")
            key = zlib.crc32(encoded) << 32 | (size := min(len(encoded), SAMPLE_BYTES) + _TEXT_BYTES)
            if text and key <= self._highest and text not in self._keys:
                self._keys[text], self._size = key, self._size + size
                if self._size > SAMPLE_BYTES * 5 // 4:
                    self._trim()

    def texts(self) -> list[str]:
        self._trim()
        return list(self._keys)

    def _trim(self) -> None:
        keys, self._keys, self._size = self._keys, {}, 0
        for text in sorted(sorted(keys), key=keys.__getitem__):
            self._keys[text], self._size = keys[text], self._size + keys[text] % 2**32
            if self._size > SAMPLE_BYTES:
                self._highest = keys[text]
                break


def _vocabulary_of(texts: list[str], scratch: int) -> Vocabulary:
    found, groups = _number_common_words(texts, scratch)
    numbers, word_counts = _count_common(
        (owners[own >= 0], own[own >= 0]) for owners, own in _unpacked(groups)
    )
    is_kept = word_counts >= _least_count(word_counts)
    order = sorted(np.flatnonzero(is_kept).tolist(), key=lambda place: found[numbers[place]])
    words, renumbered = [found[number] for number in numbers[order]], np.full(len(found) + 1, UNKNOWN)
    renumbered[numbers[order]] = np.arange(len(words))  # the last stays for UNKNOWN
    pairs, pair_counts = _count_common(pairs_of(owners, renumbered[own]) for owners, own in _unpacked(groups))

    # No pair is commoner than its words, so those of every pair that stays do too.
    counts = np.append(word_counts[order], pair_counts)
    is_kept = counts >= _least_count(counts)
    first, second = (is_kept.cumsum() - 1)[np.array(divmod(pairs[is_kept[len(words) :]], 1 << TERM_BITS))]
    counts, places = np.unique(counts[is_kept], return_inverse=True)
    rarities = [round(_RARITY_STEPS * portable.log(1 + len(texts) / n)) for n in counts.tolist()]
    pairs = (first << TERM_BITS | second).astype(np.uint32)
    return Vocabulary(tuple(compress(words, is_kept)), pairs, np.array(rarities, np.uint8)[places])


def _number_common_words(texts: list[str], scratch: int) -> tuple[list[str], list[_Group]]:
    """Return the words that may be common, and all texts by their numbers.

    Logs have millions of other words. Those are ruled out by their hashes, and so never held together.
    """

    def split(some: slice) -> tuple[np.ndarray, list[str], np.ndarray]:
        by_text = list(map(tokenizer(), texts[some]))
        words = list(chain.from_iterable(by_text))
        hashes = np.fromiter(map(hash, words), np.int64, len(words)).astype(np.uint32)
        return np.fromiter(map(len, by_text), np.int64), words, hashes

    ranges, numbers, groups = text_ranges(texts, scratch), defaultdict[str, int](count().__next__), []
    common, _ = _count_common((_owners(lengths), hashes) for lengths, _, hashes in map(split, ranges))
    for lengths, words, hashes in map(split, ranges):
        is_common, own = is_among(hashes, common), np.full(len(words), UNKNOWN, np.int32)
        own[is_common] = list(map(numbers.__getitem__, compress(words, is_common.tolist())))
        groups.append((lengths, own))
    return list(numbers), groups


def _owners(lengths: np.ndarray) -> np.ndarray:
    return np.arange(len(lengths)).repeat(lengths)


def _unpacked(groups: Iterable[_Group]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((_owners(lengths), numbers) for lengths, numbers in groups)


def _count_common(groups: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending uint32 keys that enough texts hold, and how many do, given each key's text."""
    once_each = (sorted_distinct(owners << 32 | keys).astype(np.uint32) for owners, keys in groups)
    keys = np.concatenate([np.empty(0, np.uint32), *once_each])
    keys.sort()
    is_first = np.ones(max(len(keys) - MIN_TEXTS + 1, 0), bool)
    is_first[1:] = keys[: len(is_first)][1:] != keys[: len(is_first)][:-1]
    firsts = np.flatnonzero(is_first & (keys[: len(is_first)] == keys[MIN_TEXTS - 1 :]))
    return keys[firsts], keys.searchsorted(keys[firsts], "right") - firsts


def _least_count(counts: np.ndarray) -> int:
    """Return the number of texts that must hold a term, so that at most `MAX_TERMS` are kept."""
    return int(np.sort(counts)[-MAX_TERMS - 1]) + 1 if len(counts) > MAX_TERMS else MIN_TEXTS
