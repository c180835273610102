"""What a GAM measures of its training rows: each cell's weight, and how strongly two columns interact.

Interactions are sought in the gradients that remain. Each column's bins are merged into a few groups, so a
pair's rows fall into a small table. Its strength is what a value for each cell gains over the best sum of two
one-column shapes, less what noise would gain in as many cells. So a main effect counts for nothing, even one
that the model has yet to learn. Unlike the best four quadrants (FAST: Lou, Caruana, Gehrke and Hooker, 2013),
it also sees how correlated columns interact. Noise hides a faint interaction in so many cells, so a coarser
table is tried too.

The work grows with the square of the columns, so large tables are sampled. It is done on the host, from the
integers that split search sees, so every device and cluster finds the same strengths.
"""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.data.examples import Examples
from tallyboost.exact import hashing
from tallyboost.model.schema import BINS, Column, Schema, row_width
from tallyboost.model.terms import Term, TermWeights, term_shape
from tallyboost.params import finds_pairs, is_additive, max_pairs
from tallyboost.training.memory.spec import FitSpec
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, row_ranges, to_host

_TILE_BYTES = 1 << 20  # of bins, with their temporaries
_TILE_ROW_BYTES = 64
_TERM_BYTES = 512  # a term's objects
_GROUPS, _COARSE_GROUPS = 16, 4
_SAMPLE_CELLS, _MIN_ROWS, _MAX_ROWS = 1 << 23, 1 << 14, 1 << 17
_COLUMNS_AT_ONCE = 64
_ROW_BYTES = 24  # a sampled row's gradient pair, and its copies
_MATRICES = 11  # the strengths, what is measured, and the temporaries of `_beyond_noise`


def _sample_rows(n_columns: int) -> int:
    return min(max(_SAMPLE_CELLS // n_columns, _MIN_ROWS), _MAX_ROWS)


def footprint(spec: FitSpec) -> Footprint:
    """Return what `CellWeights` keeps on the host, and what a tile of bins and a search take for a while."""
    if not (is_additive(params := spec.params) and spec.device.is_host):
        return Footprint()
    n_rows, n_columns = spec.train.n_rows, spec.n_columns
    n_bins, n_pairs = int(params.max_bin) + 1, min(max_pairs(params), math.comb(n_columns, 2))
    column, pair = nbytes(np.float64, n_bins) + _TERM_BYTES, nbytes(np.float64, n_bins, n_bins, n_pairs > 0)
    kept = n_columns * column + n_pairs * pair + nbytes(np.float32, n_rows, spec.train.has_weights)
    n_sampled = min(n_rows, _sample_rows(n_columns) * 17 // 16)  # the draws may give a few more
    tables = 2 * nbytes(np.int64, min(n_columns, _COLUMNS_AT_ONCE), _GROUPS, _GROUPS, 2)
    search = n_sampled * (n_columns + _ROW_BYTES) + tables + nbytes(np.float64, _MATRICES, n_columns**2)
    return Footprint({"shapes' weights": kept}, _TILE_BYTES + 2 * pair + search * finds_pairs(params))


def _tiles_of(bins: Array) -> Iterator[slice]:
    """Yield ranges of rows, each of which then leaves memory if the bins are paged."""
    for rows in row_ranges(len(bins), _TILE_BYTES // (3 * bins.shape[1] + _TILE_ROW_BYTES)):
        yield rows
        paging.release(bins[rows])


class CellWeights:
    """The training rows' total weight in each cell of a GAM's terms. All workers take part.

    Make it before the training bins, as it uses their memory to read columns with many or hidden levels.
    """

    def __init__(
        self, backend: Backend, examples: Examples, schema: Schema, scratch: int, hidden: Collection[int]
    ) -> None:
        self._schema, self._weights = schema, examples.weights()
        self._known: TermWeights = {}
        self._unhidden = {position: np.empty(examples.shard.n_rows, np.uint8) for position in hidden}
        """The true bins of the columns whose levels are hidden from some training rows."""
        if hidden or schema.many_level_columns:
            bins = backend.new_bins((examples.shard.n_rows, row_width(schema.n_features)))
            for position, codes in examples.write_bins(schema, backend, bins, scratch).items():
                self._known[position,] = self._weights.group_totals(codes, *term_shape(schema, (position,)))
            for rows in _tiles_of(bins):
                for position, true_bins in self._unhidden.items():
                    true_bins[rows] = to_host(bins[rows, position])

    def of_terms(self, terms: Sequence[Term], bins: Array) -> TermWeights:
        weights = self._weights
        totals = {t: np.zeros(term_shape(self._schema, t), np.int64) for t in terms if t not in self._known}
        for rows in _tiles_of(bins) if totals else ():
            tile, integers = to_host(bins[rows]), weights.integers(rows)
            for term, total in totals.items():
                cells = np.ravel_multi_index(self._cells(tile, rows, term), total.shape)
                flat, sums = total.reshape(-1), np.bincount(cells, integers, math.prod(total.shape))
                np.add(flat, sums, out=flat, casting="unsafe")  # whole numbers below 2**53
        for term in list(totals):
            weights.shard.comm.all_reduce(totals[term])
            self._known[term] = totals.pop(term) / weights.integer_scale
        return {term: self._known[term] for term in terms}

    def _cells(self, tile: np.ndarray, rows: slice, term: Term) -> tuple[np.ndarray, ...]:
        """Return each row's cell. A column's features share no cut, so the cuts below a value add up."""
        cells = [self._unhidden[p][rows] if p in self._unhidden else tile[:, p] for p in term]
        for feature, encoding in self._schema.column_encodings.items():
            if encoding.cuts is not None and term == (encoding.column,):
                cells[0] = cells[0] + (tile[:, feature].astype(np.intp) - 1).clip(0)
        return tuple(cells)


class InteractionSearch:
    """A ranking of column pairs, given the `weights` of each column's cells. All workers take part."""

    def __init__(
        self, backend: Backend, rows: Rows, columns: Sequence[Column], weights: list[np.ndarray], seed: int
    ) -> None:
        self._backend, self._rows, self._comm = backend, rows, rows.weights.shard.comm
        self._key = hashing.draws_key(seed, hashing.Purpose.PAIR_SAMPLE)
        self._threshold = hashing.threshold(_sample_rows(len(columns)) / rows.weights.n_positive)
        bin_groups = np.array(list(map(_groups_of, columns, weights)))
        n_sampled = sum(len(self._sampled(tile)) for tile in _tiles_of(rows.bins))
        self._groups = np.empty((len(columns), n_sampled), np.uint8)
        for tile, sampled, places in self._tiles():
            bins = to_host(rows.bins[tile])[sampled]
            for position, groups in enumerate(bin_groups):
                self._groups[position, places] = groups[bins[:, position]]
        self.strengths = np.zeros((len(columns), len(columns)))
        """The strength of each pair of columns, above the diagonal."""

    def add(self, work: Workspace, gain_weights: np.ndarray) -> None:
        """Add the strengths in the workspace's sketch outputs."""
        steps, pairs = to_host(work.steps), np.empty((self._groups.shape[1], 2), np.int32)
        fine, coarse = measured = np.zeros((2, 2, *self.strengths.shape))
        for sketch_output, gain_weight in enumerate(gain_weights.tolist()):
            for tile, sampled, places in self._tiles():
                pairs[places] = to_host(work.gradient_pairs[sketch_output, tile])[sampled]
            step_g, step_h = steps[sketch_output, GRADIENT], steps[sketch_output, HESSIAN]
            for first in range(len(self._groups)):
                for block in row_ranges(len(self._groups) - first - 1, _COLUMNS_AT_ONCE):
                    others = slice(first + 1 + block.start, first + 1 + block.stop)
                    measured[:, :, first, others] = self._measure(first, others, pairs)
            beyond_noise = np.maximum(_beyond_noise(*fine), _beyond_noise(*coarse))
            self.strengths += gain_weight * step_g * step_g / step_h * beyond_noise

    def _sampled(self, tile: slice) -> np.ndarray:
        """Return the positions, within the tile, of its sampled rows."""
        weights, rows = self._rows.weights, np.arange(tile.start, tile.stop)
        rows = weights.positive(rows, tile)
        draws = hashing.draw(self._key, weights.shard.numbers(rows).astype(np.uint64))
        return rows[draws <= self._threshold] - tile.start

    def _tiles(self) -> Iterator[tuple[slice, np.ndarray, slice]]:
        """Yield ranges of rows, the sampled ones among them, and the place of those in the sample."""
        stop = 0
        for tile in _tiles_of(self._rows.bins):
            sampled = self._sampled(tile)
            yield tile, sampled, slice(stop, stop := stop + len(sampled))

    def _measure(self, first: int, others: slice, pairs: np.ndarray) -> np.ndarray:
        from tallyboost.backends.cpu.kernels import interactions  # imports Numba

        threads, groups = self._backend.threads, self._groups[others]
        sums = np.zeros((len(groups), _GROUPS, _GROUPS, 2), np.int64)
        threads.run(
            lambda part, _: interactions.sum_by_groups(self._groups[first], groups[part], pairs, sums[part]),
            row_ranges(len(groups), -(-len(groups) // threads.available)),
        )
        self._comm.all_reduce(sums)
        merged = (_COARSE_GROUPS, _GROUPS // _COARSE_GROUPS)
        measured = np.empty((2, 2, len(groups)))
        interactions.gain_over_main_effects(sums, measured[0])
        coarse_sums = sums.reshape(-1, *merged, *merged, 2).sum(axis=(2, 4))
        interactions.gain_over_main_effects(coarse_sums, measured[1])
        return measured


def _beyond_noise(gains: np.ndarray, freedoms: np.ndarray) -> np.ndarray:
    """Take off the mean and two deviations of what noise gains, whose size the median pair shows.

    A pair with a constant column comes last.
    """
    is_free = freedoms > 0
    variance = np.median(gains[is_free] / freedoms[is_free]) if is_free.any() else 0.0
    freedoms = np.where(is_free, freedoms, _GROUPS**2)
    return gains - variance * (freedoms + 2 * np.sqrt(2 * freedoms))


def _groups_of(column: Column, weights: np.ndarray) -> np.ndarray:
    """Return each bin's group: missing values and runs of numbers, or heavy levels and the rest."""
    n_bins, groups = len(column.cuts) + 2, np.zeros(BINS, np.uint8)
    if column.is_unordered:
        heaviest = np.argsort(-weights[:n_bins], kind="stable")[: _GROUPS - 1]
        groups[heaviest] = np.arange(1, len(heaviest) + 1)
    else:
        groups[1:n_bins] = 1 + np.arange(n_bins - 1) * (_GROUPS - 1) // (n_bins - 1)
    return groups
