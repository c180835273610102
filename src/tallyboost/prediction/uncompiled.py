"""A few rows' predictions in NumPy alone, with the kernels' bits, for use until those are compiled."""

import numpy as np

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.protocol import Forest
from tallyboost.exact import formulas
from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import NO_OUTPUT
from tallyboost.model.schema import MISSING_BIN
from tallyboost.utils.arrays import row_ranges

_PIECE_CELLS = 1 << 13  # rows times trees times outputs, each of which takes several temporaries


class UncompiledBackend(CpuBackend):
    def bin_block(self, floats: np.ndarray, cuts: list[np.ndarray], bins: np.ndarray) -> None:
        for feature, (own, values) in enumerate(zip(cuts, floats.T, strict=True)):
            bins[:, feature] = np.where(np.isnan(values), MISSING_BIN, own.searchsorted(values) + 1)

    def find_leaves(self, forest: Forest, bins: np.ndarray) -> np.ndarray:
        pieces = row_ranges(len(forest.weights), _PIECE_CELLS // len(bins))
        found = (_walk(forest, trees, bins) - forest.starts[trees] for trees in pieces)
        return np.concatenate([np.empty((len(bins), 0), np.int32), *found], axis=1, dtype=np.int32)

    def add_trees(self, forest: Forest, bins: np.ndarray, scores: np.ndarray) -> None:
        rows = np.arange(len(bins))[:, None]
        for trees in row_ranges(len(forest.weights), _PIECE_CELLS // (len(bins) * forest.outputs.shape[1])):
            terms = forest.weights[trees, None] * forest.values[_walk(forest, trees, bins)]
            is_used = forest.outputs[trees] != NO_OUTPUT
            np.add.at(
                scores, (forest.outputs[trees][is_used], rows), terms[:, is_used]
            )  # one by one, in order

    def _exponentiate(self, link: Link, raw: np.ndarray) -> np.ndarray:
        if link is not Link.SOFTMAX:
            return formulas.exp(raw) if link is Link.LOG else formulas.logistic(raw)
        odds = formulas.exp(raw - raw.max(axis=1, keepdims=True))
        return odds / odds.cumsum(axis=1)[:, -1:]


def _walk(forest: Forest, trees: slice, bins: np.ndarray) -> np.ndarray:
    """Return the number among all nodes of each row's leaf in each of `trees`."""
    features, children, masks = (forest.nodes[name] for name in ("feature", "child", "right_bins"))
    starts, rows = forest.starts[trees], np.arange(len(bins))[:, None]
    nodes = np.tile(starts, (len(bins), 1))
    while True:
        own = bins[rows, features[nodes]]
        below = starts + children[nodes] + (masks[nodes, own >> 5] >> (own & 31) & 1)
        if np.array_equal(below, nodes):
            return nodes
        nodes = below
