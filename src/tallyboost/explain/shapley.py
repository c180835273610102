"""The driver that divides TreeSHAP among threads. `backends/cpu/kernels/shapley.py` has the algorithm."""

from functools import partial
from itertools import pairwise, product

import numpy as np
from scipy.special import roots_sh_legendre

from tallyboost.backends.cpu.kernels import shapley
from tallyboost.model.crosses import MAX_COLUMNS
from tallyboost.model.elements import count_user_columns, user_columns
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import NO_COLUMN, Schema
from tallyboost.utils.arrays import read_only, row_ranges
from tallyboost.utils.threads import ThreadPool

_TILE_ROWS = 256
_MAX_PAIRED_ROWS, _PAIRS_BYTES = 64, 16 << 20
_OUTPUTS_AT_ONCE = 8
_WORK_AT_ONCE = 1 << 19  # nodes times points times outputs: Ctrl-C waits for the tasks in progress


class TreeShap:
    """The Shapley values of a model's columns, for some of its outputs. No schedule changes their bits."""

    def __init__(self, model: Model, outputs: np.ndarray) -> None:
        self._model, self._outputs = model, outputs
        depths, expected = np.zeros(model.n_trees, np.int64), np.zeros(model.n_outputs)
        trees = (model.tree_starts, model.tree_weights, model.nodes, model.values, model.covers)
        shapley.measure_trees(*trees, model.tree_outputs, depths, expected)
        self._bias = (model.base_score + expected)[outputs]
        self._depth, self._n_at_once = int(depths.max(initial=0)), min(len(outputs), _OUTPUTS_AT_ONCE)

        self._players = _players(model.schema)
        n_points = (np.minimum(depths, len(self._players[1])) + 1) // 2 * (model.tree_weights != 0)
        self._rules, self._quadrature = _quadratures(n_points)
        work = np.diff(model.tree_starts) * n_points * min(model.values.shape[1], self._n_at_once)
        firsts = np.flatnonzero(np.diff(work.cumsum() // _WORK_AT_ONCE, prepend=-1))
        self._tree_ranges = list(pairwise([*firsts.tolist(), model.n_trees]))

    def scratch_bytes(self, n_rows: int, n_threads: int) -> int:
        """Return the most that this object and its `write` take for so many rows."""
        busy_rows = min(n_rows, n_threads * _TILE_ROWS)
        return self._rules.nbytes + busy_rows * shapley.scratch_bytes(self._depth, self._n_at_once)

    def write(self, bins: np.ndarray, out: np.ndarray, threads: ThreadPool) -> None:
        """Fill `out`, float64 zeros `(rows, columns + 1, outputs)`."""
        bins, no_pairs = read_only(bins), np.empty((0, 0, 0, 0))
        tiles = row_ranges(len(bins), min(_TILE_ROWS, -(-len(bins) // threads.size)))

        def add(trees: slice, block: slice, rows: slice, _: int) -> None:
            self._add(trees, block, bins[rows], out[rows], no_pairs)

        for (first, last), block in product(self._tree_ranges, self._blocks):
            threads.run(partial(add, slice(first, last), block), tiles)
        out[:, -1] = self._bias

    def write_interactions(self, bins: np.ndarray, out: np.ndarray, threads: ThreadPool) -> None:
        """Fill `out`, float64 zeros `(rows, columns + 1, columns + 1, outputs)`."""
        bins, diagonal = read_only(bins), np.arange(out.shape[1])
        size = min(_paired_rows(self.pair_bytes), -(-len(bins) // threads.size))

        def add(rows: slice, _: int) -> None:
            own = out[rows]
            values, pairs = np.zeros((len(own), *own.shape[2:])), np.zeros(own.shape[::-1])
            for block in self._blocks:
                self._add(slice(0, self._model.n_trees), block, bins[rows], values, pairs)
            values[:, -1], pairs[:, diagonal, diagonal] = self._bias, 0
            np.add(pairs.T, pairs.T.swapaxes(1, 2), out=own)
            own /= 2
            own[:, diagonal, diagonal] = values - sum(own[:, :, other] for other in diagonal)

        threads.run(add, row_ranges(len(bins), size))

    def interaction_bytes(self, n_rows: int, n_threads: int) -> int:
        """Return what `write_interactions` takes beyond `scratch_bytes`."""
        return min(n_rows, n_threads * _paired_rows(self.pair_bytes)) * self.pair_bytes

    @property
    def pair_bytes(self) -> int:
        """The bytes of one row's interactions, and of a few sums over them."""
        n_places = count_user_columns(*self._model.schema.layout) + 1
        return 8 * n_places * (n_places + 4) * len(self._outputs)

    @property
    def _blocks(self) -> list[slice]:
        return row_ranges(len(self._outputs), self._n_at_once)

    def _add(self, trees: slice, block: slice, bins: np.ndarray, out: np.ndarray, pairs: np.ndarray) -> None:
        model, wanted = self._model, (self._depth, self._outputs[block], block.start)
        own = (model.tree_starts[trees], model.tree_weights[trees], model.tree_outputs[trees])
        shared = (model.nodes, model.values, model.covers, self._players, *self._quadrature)
        shapley.add_contributions(*own, self._rules[trees], *shared, *wanted, bins, out, pairs)


def _paired_rows(row_bytes: int) -> int:
    return min(max(_PAIRS_BYTES // row_bytes, 1), _MAX_PAIRED_ROWS)


def _players(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's player, and each player's columns, padded to `(players, MAX_COLUMNS)`.

    A player is a column with its encodings, or a set of columns with its crosses. Each element of an
    embedding is a player, whose value goes to the user's column.
    """
    numbers: dict[tuple[int, ...], int] = {}
    players = [numbers.setdefault(tuple(sorted(own)), len(numbers)) for own in schema.feature_sources]
    padded = [[*own, *[NO_COLUMN] * (MAX_COLUMNS - len(own))] for own in numbers]
    places = np.append(user_columns(*schema.layout), NO_COLUMN)  # which counts from the end
    return np.array(players), places[np.array(padded)]


def _quadratures(n_points: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return each tree's start and stop in the rules' points and weights, and those, end to end."""
    sizes = np.unique(n_points)
    rules = [np.empty((2, 0)), *(roots_sh_legendre(size) for size in sizes if size)]
    stops = sizes.cumsum()[sizes.searchsorted(n_points)]
    return np.column_stack([stops - n_points, stops]), tuple(np.concatenate(rules, axis=1))
