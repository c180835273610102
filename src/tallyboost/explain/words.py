"""Dividing the importance of a column of free text among its words and pairs."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from tallyboost.data.inputs.table import column_position
from tallyboost.data.text.vocabulary import share_of_texts
from tallyboost.explain.nodes import Importance, by_feature, importance
from tallyboost.model.elements import user_columns
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Schema
from tallyboost.params import rules

REST = ""
"""The key of what belongs to no word."""


def text_position(schema: Schema, column: str | int) -> int:
    """Return the position of a column of free text, and refuse any other."""
    if not rules.is_column(column):
        raise TypeError(f"column must be a column's name or position, not {column!r:.80}")
    position = column_position(*schema.layout, column, "column")
    if position not in schema.vocabularies:
        raise ValueError(
            f"the model has no words of column {column!r}: list it in text_features, and fit again"
        )
    return position


def word_importance(model: Model, column: str | int, kind: Importance) -> dict[str, float]:
    """Return the importance of each of a column's terms, and under `REST` what belongs to none.

    A score's importance goes to its terms by the variance that each gives it.
    """
    position, totals, found = text_position(model.schema, column), by_feature(model, kind), Counter[str]()
    for first, features in model.schema.text_runs.items():
        for feature, total in zip(features, totals[first:].tolist(), strict=False):
            if feature.column != position or not total:
                continue
            if feature.term is not None:
                found[feature.vocabulary.spell(feature.term)] += total
            elif feature.weights is not None:
                shares = share_of_texts(feature.vocabulary)
                variances = feature.weights.astype(float) ** 2 * shares * (1 - shares)
                parts = total * variances / (variances.sum() or 1)
                found.update(dict(zip(feature.vocabulary.spellings, parts.tolist(), strict=True)))
    return with_rest(+found, importance(model, kind)[user_columns(*model.schema.layout)[position]])


def with_rest(parts: Mapping[str, float], total: float | np.number) -> dict[str, float]:
    """Return the parts and what they leave of `total`, largest first."""
    completed = {**parts, REST: float(total - sum(parts.values()))}
    return dict(sorted(completed.items(), key=lambda item: -abs(item[1])))
