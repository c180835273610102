"""Predicting a few rows on the host with the least latency: without chunks, threads or a GPU.

A lone row's walk empties the caches, so each Python call on the way to it costs about a microsecond.
"""

import functools
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from tallyboost import params
from tallyboost.backends import with_environment
from tallyboost.data.binning.binner import Lookups, cross_lookup
from tallyboost.data.binning.convert import Converter, float_type
from tallyboost.data.inputs.columns import ALL_ROWS
from tallyboost.data.inputs.table import Table
from tallyboost.data.inputs.vectors import check_margin_outputs, read_margin
from tallyboost.data.text.documents import read_documents
from tallyboost.data.text.lookup import text_lookups
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import row_width
from tallyboost.prediction.chunking import NEGLIGIBLE_BYTES
from tallyboost.prediction.first_calls import COMPILATION
from tallyboost.prediction.outputs import Output, OutputTransform
from tallyboost.utils import sizes
from tallyboost.utils.arrays import read_only
from tallyboost.utils.caching import cached_for_each, cached_property

if TYPE_CHECKING:
    from tallyboost.backends.cpu.kernels.predict_interleaved import InterleavedForest

_MAX_COLUMNS = 4096  # beyond which the tables of cuts, at up to 3 KiB for each, are too large to keep
_MAX_CELLS = 1 << 16  # of input and scores, so that several rows take less than `NEGLIGIBLE_BYTES`
_CELL_BYTES = NEGLIGIBLE_BYTES // _MAX_CELLS
_MAX_FRAME_ROWS = 512  # a longer column is quicker to convert in its own library
_MAX_NANOSECONDS = 1_000_000  # of work, beyond which more threads or a GPU could repay their start
_MIN_ROWS = 256  # one sweep, which threads could not share
_NUMBERS = {float, int, bool, type(None)}
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

_kept_lookups = cached_for_each(lambda model: Lookups(model.schema))
_kept_predictor = cached_for_each(lambda model: SmallBatchPredictor(model, lookups_of(model)))


def lookups_of(model: Model) -> Lookups:
    """Return the tables that bin a model's input, which are kept with the model unless it is very wide."""
    return _kept_lookups(model) if len(model.schema.columns) <= _MAX_COLUMNS else Lookups(model.schema)


def small_batch_predictor(
    model: Model, device: Any, n_jobs: Any, memory_limit: Any
) -> "SmallBatchPredictor | None":
    """Return the model's predictor, or None if the resources are not valid, name a GPU or are tight."""
    try:
        is_allowed = _is_allowed(with_environment(device), n_jobs, memory_limit)
    except (TypeError, ValueError):
        return None
    return _kept_predictor(model) if is_allowed else None


@functools.lru_cache(typed=True)
def _is_allowed(device: Any, n_jobs: Any, memory_limit: Any) -> bool:
    params.check(device=device, n_jobs=n_jobs, memory_limit=memory_limit)
    return device in ("auto", "cpu") and (sizes.parse(memory_limit) or NEGLIGIBLE_BYTES) >= NEGLIGIBLE_BYTES


class SmallBatchPredictor:
    """A model, prepared for small batches. Threads may share it.

    It holds parts of its model, but not the model, which could then not be freed.
    """

    def __init__(self, model: Model, lookups: Lookups) -> None:
        from tallyboost.backends.cpu.backend import CpuBackend
        from tallyboost.backends.cpu.kernels.predict_interleaved import UsedCuts  # these import Numba

        self._backend, self._lookups, self._transform = CpuBackend(n_jobs=1), lookups, OutputTransform(model)
        self._forest, self._base_score = self._backend.forest_of_model(model), model.base_score
        self._used_cuts = UsedCuts(model)
        schema, n_with_cuts = model.schema, len(model.schema.feature_cuts)
        self._encodings = [(f, e) for f, e in schema.column_encodings.items() if e.cuts is None]
        self._crosses, self._texts = cross_lookup(schema) if schema.crosses else None, text_lookups(schema)
        self._sources = schema.feature_columns[:n_with_cuts] if n_with_cuts > len(schema.columns) else None
        self._width, self.reader = row_width(model.schema.n_features), _CellReader(lookups)
        cross_cells = self._crosses.row_bytes // _CELL_BYTES if self._crosses else 0
        self._fitting_rows = max(_MAX_CELLS // (self._width + model.n_outputs + cross_cells), 1)
        quick_rows = _MAX_NANOSECONDS // (self._forest.row_cost + 8 * self._width)
        self._max_rows = min(max(quick_rows, _MIN_ROWS), self._fitting_rows)

    def takes_as_floats(self, X: np.ndarray) -> bool:
        return (X.shape[1:], X.dtype) in self.reader.ready_forms and 0 < len(X) <= self._max_rows

    def takes(self, table: Table) -> bool:
        if table.gpu_array is not None:
            return False
        if table.matrix is not None:
            return table.n_rows <= self._max_rows
        return table.n_rows <= min(_MAX_FRAME_ROWS, self._fitting_rows, _MAX_CELLS // table.n_columns or 1)

    def predict(
        self,
        output: Output,
        floats: np.ndarray,
        margin: Any,
        classes: np.ndarray | None,
        table: Table | None = None,
    ) -> np.ndarray:
        """Only free text needs the `table` that the floats came from."""
        if margin is not None:
            margin = read_margin(margin, len(floats), "base_margin")
            check_margin_outputs(margin, len(self._base_score), "base_margin")
        floats = np.ascontiguousarray(floats)
        if self._sources is not None:  # a column is repeated for each further set of cuts
            floats = floats.take(self._sources, axis=1)
        bins = self._encoded(floats, table)
        return COMPILATION.run(self._with_kernels, self._with_numpy, output, floats, bins, margin, classes)

    def _encoded(self, floats: np.ndarray, table: Table | None) -> np.ndarray:
        """Return bins that have the target encodings of categories, and the features of free text."""
        bins = np.zeros((len(floats), self._width), np.uint8)
        for feature, encoding in self._encodings:
            codes = np.fmax(floats[:, encoding.column] + 1, 0)  # 0 for NaN
            bins[:, feature] = encoding.level_bins[codes.astype(np.intp)]
        for own in self._texts:
            assert table is not None
            rows = slice(0, len(bins))
            for chunk, documents in read_documents(table, own.column, own.vocabulary, rows, NEGLIGIBLE_BYTES):
                bins[chunk, own.numbers] = own.bins(documents)
        return bins

    def _add_crosses(self, floats: np.ndarray, bins: np.ndarray) -> None:
        if self._crosses:
            self._crosses.write(bins, np.fmax(floats[:, self._crosses.coded] + 1, 0).astype(np.intp))

    def _with_numpy(
        self, output: Output, floats: np.ndarray, bins: np.ndarray, margin: Any, classes: Any
    ) -> np.ndarray:
        from tallyboost.prediction.uncompiled import UncompiledBackend

        backend = UncompiledBackend(n_jobs=1)
        backend.bin_block(floats, self._lookups.schema.feature_cuts, bins)
        self._add_crosses(floats, bins)
        if output == "leaves":
            return backend.find_leaves(self._forest, bins)
        totals = np.zeros((len(bins), len(self._base_score)), np.float32)
        with np.errstate(all="ignore"):  # as in a kernel
            backend.add_trees(self._forest, bins, totals.T)
            raw = totals + self._base_score
            return self._transform.apply(output, raw if margin is None else raw + margin, classes, backend)

    def _with_kernels(
        self, output: Output, floats: np.ndarray, bins: np.ndarray, margin: Any, classes: Any
    ) -> np.ndarray:
        if self._crosses:
            self._backend.ingest().bin_block(floats, self._lookups.cuts(floats.dtype), bins)
            self._add_crosses(floats, bins)
        if output == "leaves":
            self._used_cuts.bin(floats, bins)
            return self._backend.find_leaves(self._forest, bins)
        if not self._forest.prefers_simd(len(bins)):
            raw = self._interleaved.raw(floats, bins)
        else:  # so many rows fit only if the columns are few, and their table of cuts small
            self._backend.ingest().bin_block(floats, self._lookups.cuts(floats.dtype), bins)
            totals = np.zeros((len(bins), len(self._base_score)), np.float32)
            self._forest.add_to(read_only(bins), totals)
            raw = totals + self._base_score
        if margin is not None:
            raw += margin
        return self._transform.apply(output, raw, classes, self._backend)

    @cached_property
    def _interleaved(self) -> "InterleavedForest":
        from tallyboost.backends.cpu.kernels.predict_interleaved import InterleavedForest

        return InterleavedForest(self._forest, self._base_score, self._used_cuts)


class _CellReader:
    """A reader of few rows as floats, for which a library call for each column would cost too much.

    It converts only plain Python cells. A column with any other goes to its `Converter`, as it does in a long
    table, and so gets the same floats and the same errors. Threads may share it.
    """

    def __init__(self, lookups: Lookups) -> None:
        self._lookups, self._schema = lookups, lookups.schema
        columns = self._schema.columns
        self._plain = np.flatnonzero([column.kind == "number" and not column.origin for column in columns])
        self._others = np.setdiff1d(np.arange(len(columns)), self._plain).tolist()
        self._others_in_matrix = [position for position in self._others if columns[position].kind != "empty"]
        self.ready_forms = [] if self._others_in_matrix else [((len(columns),), dtype) for dtype in _FLOATS]
        """An array needs no converting if the shape of its rows and its type are listed here."""

    def floats(self, table: Table) -> np.ndarray:
        """Return an aligned table on the host as `(rows, columns)`."""
        if table.matrix is not None:
            left = self._others_in_matrix
            cells = table.matrix[ALL_ROWS, :]  # a sparse one becomes dense
            floats = np.array(cells, np.float64 if left else float_type(cells.dtype))
        else:
            floats, cells = np.empty((table.n_rows, table.n_columns)), table.cells()
            left = list(range(table.n_columns)) if cells is None else self._copy_numbers(cells, floats)
        for position in left:
            levels, label = self._lookups.levels[position], table.label(position)
            if cells is not None and (found := levels.of_cells(cells[:, position].tolist(), label)):
                floats[:, position] = found
            else:
                converter = Converter(levels.column, levels, warns=True)
                floats[:, position] = converter.read(table, position, ALL_ROWS)
                converter.warn_of_unseen(label)
        return floats

    def _copy_numbers(self, cells: np.ndarray, floats: np.ndarray) -> list[int]:
        """Fill the columns that hold numbers and should, and list the rest."""
        numbers = cells[:, self._plain]
        try:
            if _NUMBERS.issuperset(map(type, numbers.flat)):
                floats[:, self._plain] = numbers
                return self._others
            is_plain = np.array([_NUMBERS.issuperset(map(type, column)) for column in numbers.T])
            floats[:, self._plain[is_plain]] = numbers[:, is_plain]
        except OverflowError:
            return list(range(cells.shape[1]))
        return sorted([*self._others, *compress(self._plain.tolist(), ~is_plain)])
