"""Adding an additive model's trees up into an intercept, and a score for each cell of each term."""

from dataclasses import dataclass

import numpy as np

from tallyboost.model.ensemble import Model, Tree, rounds_of
from tallyboost.model.schema import MISSING_BIN, Schema
from tallyboost.model.splits import level_bins, right_bins
from tallyboost.model.terms import Term, TermWeights, pairs_among, term_of


@dataclass(frozen=True)
class Shapes:
    schema: Schema
    intercept: np.ndarray
    """`(outputs,)`."""
    scores: dict[Term, np.ndarray]
    """The shape of the term's weights, and then the outputs."""
    weights: TermWeights

    @classmethod
    def of(cls, model: Model, weights: TermWeights) -> "Shapes":
        """Every cell's sum is taken in the same order, so flat stays flat, and monotone stays monotone."""
        schema, feature_columns = model.schema, model.schema.feature_columns
        scores = {term: np.zeros((*own.shape, model.n_outputs)) for term, own in weights.items()}
        scores[()] = intercept = model.base_score.copy()
        for trees in rounds_of(model):
            for tree in trees:
                term = term_of(tree, feature_columns)
                outputs = tree.outputs if len(trees) > 1 else slice(None)
                scores[term][..., outputs] += _on_cells(schema, tree, term)
        del scores[()]
        for pair in pairs_among(weights):
            _move_main_effects(schema, pair, scores, weights[pair])
        for term, own in scores.items():
            mean = np.tensordot(weights[term] / weights[term].sum(), own, len(term))
            own -= mean
            intercept += mean
        return cls(schema, intercept, scores, weights)

    def along(self, columns: Term) -> tuple[np.ndarray, np.ndarray]:
        """Return a term's scores and weights, with its columns in the given order."""
        term = tuple(sorted(columns))
        scores, weights = self.scores[term], self.weights[term]
        return (scores, weights) if term == columns else (scores.swapaxes(0, 1), weights.T)


def _cell_bins(schema: Schema, feature: int) -> np.ndarray:
    """Return a feature's bin for each cell of its column's own term."""
    if feature >= len(schema.columns):
        return schema.encodings[feature - len(schema.columns)].level_bins
    if schema.columns[feature].has_many_levels:
        return np.append(MISSING_BIN, level_bins(schema, feature))
    return np.arange(len(schema.columns[feature].cuts) + 2)


def _on_cells(schema: Schema, tree: Tree, term: Term) -> np.ndarray:
    """Return the tree's weighted values for each cell of its term. They are merged from the leaves up."""
    values = dict(enumerate((tree.values * np.float32(tree.weight)).astype(np.float64)))
    masks, links = right_bins(tree.nodes), tree.nodes[["feature", "child"]].tolist()
    for node in np.flatnonzero(masks.any(axis=1))[::-1].tolist():
        feature, left = links[node]
        if len(term) == 1:
            goes_right = masks[node, _cell_bins(schema, feature), None]
        else:
            goes_right = masks[node, : len(schema.columns[feature].cuts) + 2, None]
            goes_right = goes_right[:, None] if feature == term[0] else goes_right
        values[node] = np.where(goes_right, values.pop(left + 1), values.pop(left))
    return values[0]


def _move_main_effects(schema: Schema, pair: Term, scores: dict[Term, np.ndarray], joint: np.ndarray) -> None:
    """Give each column the pair's mean over the other column's values.

    That mean is over all training rows, and not only over those in the same cell. Those would be too few
    to give a smooth shape, and would not keep a monotone one.
    """
    table = scores[pair]
    for axis, column in enumerate(pair):
        shares = joint.sum(axis=axis, keepdims=True) / joint.sum()
        means = (table * shares[..., None]).sum(axis=1 - axis, keepdims=True)
        table -= means
        scores[column,] += means.squeeze(1 - axis)[_cell_bins(schema, column)]
