"""Telling which of a table's categories are free text."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from tallyboost.data.binning.levels import LevelCounts, count_distinct
from tallyboost.data.inputs.table import listed_positions
from tallyboost.model.schema import Column, Schema
from tallyboost.model.text import Vocabulary, digest
from tallyboost.params import is_auto

_MIN_MEAN_WORDS, _MIN_DISTINCT = 2.5, 32


def named_positions(names: tuple[str, ...] | None, n_columns: int, text_features: Any) -> set[int]:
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
            verb, held = ("lists", "no free text") if position in named else ("leaves out", "free text")
            raise ValueError(
                f"text_features {verb} column {schema.column_names[position]!r}, "
                f"which {source} has as {held}: both need the same text_features"
            )


class ProseColumns:
    """The columns that are named as free text, or may turn out to be. A warm start has those of `before`."""

    def __init__(
        self,
        layout: tuple[tuple[str, ...] | None, int],
        text_features: Any,
        categorical: Set[int],
        before: Schema | None,
    ) -> None:
        self.named = named_positions(*layout, text_features)
        self._categorical, self._recognises = frozenset(categorical), is_auto(text_features)
        if before:
            check_agrees(before, text_features, "the model that warm_start continues")
            self.named |= set(before.vocabularies)
        elif both := self.named & categorical:
            column = repr(layout[0][min(both)]) if layout[0] else min(both)
            raise ValueError(f"text_features and categorical_features both list column {column}")

    def among(self, counts: Mapping[int, Sequence[LevelCounts]], columns: Sequence[Column]) -> list[int]:
        """Return those of the categories, whose counts on each worker are given, that are free text."""

        def is_recognised(position: int) -> bool:
            is_open = position not in self._categorical and not columns[position].is_ordered
            return self._recognises and is_open and _is_prose(counts[position])

        return [position for position in counts if position in self.named or is_recognised(position)]

    def with_vocabulary(self, position: int, column: Column, vocabulary: Vocabulary) -> Column:
        """Return a column of free text. Its whole texts are still levels, but known only by their digests."""
        if not len(vocabulary) and position not in self.named:
            return column
        return replace(
            column, kind="category", levels=tuple(map(digest, column.levels)), vocabulary=vocabulary
        )


def _is_prose(counts: Sequence[LevelCounts]) -> bool:
    """Say whether the texts have several words each, and recur less often than they have words."""
    n_rows, n_words = np.sum([own.measured() for own in counts], axis=0).tolist()
    if n_words < _MIN_MEAN_WORDS * n_rows:
        return False
    n_distinct = count_distinct(counts, n_rows)
    return n_distinct > _MIN_DISTINCT and n_distinct * n_words >= n_rows * n_rows
