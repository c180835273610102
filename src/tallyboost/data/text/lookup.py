"""The bins of text features, from the rows' documents."""

from collections.abc import Sequence

import numpy as np

from tallyboost.data.text.documents import Documents
from tallyboost.model.schema import Schema
from tallyboost.model.text import TextFeature
from tallyboost.utils.caching import cached_for_each

_ABSENT, _PRESENT = 1, 2


class TextLookup:
    """The tables of the features that one fit made of one column. Threads may share them."""

    def __init__(self, features: Sequence[TextFeature], first: int = 0) -> None:
        self.features, self.numbers = features, slice(first, first + len(features))
        self.column, self.vocabulary = features[0].column, features[0].vocabulary
        self._others = [(place, each) for place, each in enumerate(features) if each.term is None]
        self._places = np.full(len(self.vocabulary), -1, np.int32)
        for place, feature in enumerate(features):
            if feature.term is not None:
                self._places[feature.term] = place

    def bins(self, documents: Documents) -> np.ndarray:
        """Return uint8 `(rows, features)`."""
        bins = np.full((len(documents), len(self.features) + 1), _ABSENT, np.uint8)  # with one for place -1
        for rows, tile in documents.tiles():
            bins[rows][np.arange(len(tile)).repeat(tile.lengths), self._places[tile.terms]] = _PRESENT
            norms = tile.norms(self.vocabulary)
            for place, feature in self._others:
                values = tile.lengths if feature.weights is None else tile.sums(feature.weights) / norms
                bins[rows, place] = feature.thresholds.searchsorted(values) + 1
        return np.ascontiguousarray(bins[:, :-1])


@cached_for_each
def text_lookups(schema: Schema) -> list[TextLookup]:
    return [TextLookup(features, first) for first, features in schema.text_runs.items()]
