"""Dividing the SHAP values of a column of free text among each row's words and pairs.

Each text feature first gets its own Shapley value. A score is a sum over the row's terms, so each term gets
its addend times the slope of that value between the score's quartiles. What that leaves of the value, which
is not linear in the score, goes to the terms by the size of their addends.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tallyboost.data.text.documents import Documents
from tallyboost.data.text.lookup import text_lookups
from tallyboost.explain.shapley import TreeShap
from tallyboost.explain.words import with_rest
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Column, Schema
from tallyboost.utils.threads import ThreadPool


class WordShap:
    """The parts of one column's SHAP values, for one output."""

    def __init__(self, model: Model, position: int, outputs: np.ndarray) -> None:
        self.lookups = [own for own in text_lookups(model.schema) if own.column == position]
        self._n_features = model.schema.n_features
        as_columns = Schema((Column("empty"),) * self._n_features, None)
        self._shap = TreeShap(replace(model, schema=as_columns), outputs)
        self._scores = {
            number: feature.thresholds
            for own in self.lookups
            for number, feature in enumerate(own.features, own.numbers.start)
            if feature.weights is not None and len(feature.thresholds) > 1
        }

    def divide(
        self, totals: np.ndarray, bins: np.ndarray, documents: Sequence[Documents], threads: ThreadPool
    ) -> list[dict[str, float]]:
        """Return the parts of each row's total, given its documents in the vocabulary of each lookup."""
        values, slopes = self._values(bins, threads), self._slopes(bins, threads)
        found = [defaultdict[str, float](float) for _ in totals]
        for lookup, own in zip(self.lookups, documents, strict=True):
            rows, norms = np.arange(len(own)).repeat(own.lengths), own.norms(lookup.vocabulary)
            parts = np.zeros(len(own.terms))
            for number, feature in enumerate(lookup.features, lookup.numbers.start):
                if feature.term is not None:
                    parts += (own.terms == feature.term) * values[rows, number]
                elif feature.weights is not None:
                    addends = feature.weights[own.terms] / norms[rows]
                    linear, sizes = addends * slopes[rows, number], np.abs(addends)
                    left = values[:, number] - np.bincount(rows, linear, len(own))
                    sums = np.bincount(rows, sizes, len(own))
                    parts += linear + sizes * (left / np.where(sums, sums, 1))[rows]
            for of_row, (start, stop) in zip(found, pairwise(own.starts.tolist()), strict=True):
                for term, part in zip(
                    own.terms[start:stop].tolist(), parts[start:stop].tolist(), strict=True
                ):
                    of_row[lookup.vocabulary.spell(term)] += part
        return list(map(with_rest, found, totals))

    def _values(self, bins: np.ndarray, threads: ThreadPool) -> np.ndarray:
        values = np.zeros((len(bins), self._n_features + 1, 1))
        self._shap.write(bins, values, threads)
        return values[:, :-1, 0]

    def _slopes(self, bins: np.ndarray, threads: ThreadPool) -> np.ndarray:
        low, high, spans = bins.copy(), bins.copy(), np.full(self._n_features, np.inf)
        for number, thresholds in self._scores.items():
            first, last = len(thresholds) // 4, len(thresholds) - 1 - len(thresholds) // 4
            low[:, number], high[:, number] = first + 1, last + 2
            spans[number] = thresholds[last] - thresholds[first]
        return (self._values(high, threads) - self._values(low, threads)) / spans
