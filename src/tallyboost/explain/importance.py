"""How much the trees use each column."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from tallyboost.model.ensemble import Model

Importance: TypeAlias = Literal["gain", "splits", "cover"]


def importance(model: Model, kind: Importance) -> np.ndarray:
    """Total over each column's splits, those on its encodings too."""
    if not isinstance(kind, str) or kind not in get_args(Importance):
        raise ValueError(f"kind must be 'gain', 'splits' or 'cover', not {kind!r}")
    is_split, n_columns = ~model.is_leaf, len(model.schema.columns)
    columns = model.schema.feature_columns[model.nodes["feature"][is_split]]
    if kind == "splits":
        return np.bincount(columns, minlength=n_columns)
    terms = model.gains if kind == "gain" else model.covers
    return np.bincount(columns, terms[is_split], n_columns).astype(np.float64)  # with no splits it is integer
