"""Telling which of a table's categories are free text."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce
from typing import Any

from tallyboost.data.binning.batches import Batches
from tallyboost.data.binning.levels import LevelCounts, count_distinct
from tallyboost.data.inputs.parts import Parts
from tallyboost.data.inputs.table import Table, listed_positions
from tallyboost.data.text.documents import MAX_SCRATCH
from tallyboost.data.text.vocabulary import find_vocabularies, reading_bytes
from tallyboost.data.text.words import TextSize
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Column, Schema
from tallyboost.model.text import digest
from tallyboost.params import is_auto
from tallyboost.utils import sizes

_MIN_MEAN_WORDS, _MIN_DISTINCT = 2.5, 32


def named_positions(names: tuple[str, ...] | None, n_columns: int, text_features: Any) -> set[int]:
    """Return the positions of the columns that `text_features` lists. "auto" lists none."""
    return (
        set()
        if is_auto(text_features)
        else listed_positions(names, n_columns, text_features, "text_features")
    )


def check_agrees(schema: Schema, text_features: Any, source: str) -> None:
    """Refuse `text_features` that comes after `source` has settled the columns' types."""
    if is_auto(text_features):
        return
    named = named_positions(*schema.layout, text_features)
    for position, column in enumerate(schema.columns):
        is_settled = column.kind != "empty" or column.omitted  # as an id does
        if is_settled and (column.vocabulary is not None) != (position in named):
            held = "no free text" if position in named else "free text"
            raise ValueError(
                f"{source} has column {schema.column_names[position]!r} as {held}, unlike "
                f"text_features={text_features!r}: give both the same text_features"
            )


class ProseColumns:
    """The search for a table's free text, and for its vocabularies. A warm start has those of `before`.

    Reading the text may take `spare` bytes on the host, or any number if that is None.
    """

    def __init__(
        self,
        layout: tuple[tuple[str, ...] | None, int],
        text_features: Any,
        before: Schema | None,
        spare: int | None,
    ) -> None:
        self.named = named_positions(*layout, text_features)
        self._names, self._recognises, self._spare = layout[0], is_auto(text_features), spare
        self._is_warm = before is not None
        self.n_bytes = 0
        """About the most that finding the vocabularies, and then the rows' terms, takes."""
        if before:
            check_agrees(before, text_features, "the model that warm_start continues")
            self.named |= set(before.vocabularies)

    def check_apart(self, categorical: Set[int]) -> None:
        """Refuse a column that is listed both as free text and as categorical."""
        if (both := self.named & categorical) and not self._is_warm:
            raise ValueError(f"text_features and categorical_features both list {self._label(min(both))}")

    def add_vocabularies(
        self,
        columns: list[Column],
        counts: Mapping[int, Sequence[LevelCounts]],
        listed: Set[int],
        source: Table | Parts | Batches,
        weights: Weights,
        scratch: int,
    ) -> None:
        """Turn those of the categories that are prose into free text. `counts` has each worker's.

        Its whole texts are still levels, but known only by their digests. All workers take part.
        """
        needs, scratch = {}, min(scratch, MAX_SCRATCH)
        for position, own in counts.items():
            is_open = self._recognises and position not in listed and not columns[position].is_ordered
            if is_open or position in self.named:
                by_worker = [each.measured() for each in own]
                if not is_open or _is_prose(own, reduce(TextSize.plus, by_worker)):
                    needs[position] = reading_bytes(by_worker, weights.shard.comm.rank)
        if not needs:
            return
        self.n_bytes = sum(needs.values()) + scratch
        if self._spare is not None and self.n_bytes > self._spare:
            raise sizes.MemoryLimitError(
                f"reading the free text of {self._label(max(needs, key=needs.__getitem__))} needs "
                f"{sizes.describe(self.n_bytes, round_up=True)}, but there is room for "
                f"{sizes.describe(max(self._spare, 0))}. Raise memory_limit, or pass text_features=None."
            )
        for position, found in find_vocabularies(source.tables(), list(needs), weights, scratch).items():
            levels = tuple(map(digest, columns[position].levels))
            columns[position] = replace(columns[position], kind="category", levels=levels, vocabulary=found)

    def _label(self, position: int) -> str:
        return f"column {self._names[position]!r}" if self._names else f"column {position}"


def _is_prose(counts: Sequence[LevelCounts], size: TextSize) -> bool:
    """Say whether the texts have several words each, and recur less often than they have words."""
    if size.n_words < _MIN_MEAN_WORDS * size.n_rows:
        return False
    n_distinct = count_distinct(counts, size.n_rows)
    return n_distinct > _MIN_DISTINCT and n_distinct * size.n_words >= size.n_rows**2
