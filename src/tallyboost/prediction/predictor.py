"""Running a model on new rows, a chunk at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tallyboost.backends import DeviceError, backend_of, open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.binner import BinnedTable, Binner
from tallyboost.data.binning.scratch import min_scratch, min_sparse_scratch
from tallyboost.data.binning.sparse_binner import Nonzeros, has_plain_numbers
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.data.inputs.records import as_rows
from tallyboost.data.inputs.table import Table, as_table
from tallyboost.data.inputs.vectors import check_margin_outputs, read_margin
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import row_width
from tallyboost.prediction.chunking import MemoryNeeds
from tallyboost.prediction.outputs import Output, OutputTransform
from tallyboost.prediction.small_batch import lookups_of, small_batch_predictor
from tallyboost.utils import paging, sizes
from tallyboost.utils.arrays import Array, as_type, to_host
from tallyboost.utils.caching import cached_property

_HOST_EXTRA, _GPU_EXTRA = 192 << 10, 16 << 10  # NumPy's buffers; the rounding of CuPy's pool


@dataclass(frozen=True)
class Predictor:
    """A model and the resources that it may use. It pickles, and so can go to where the rows are."""

    model: Model
    classes: np.ndarray | None
    estimator: str
    device: str
    n_jobs: int | None
    memory_limit: int | str | None

    def predict(self, output: Output, X: Any, margin: Any = None, stay_on_gpu: bool = False) -> Array:
        """Return the output, on a GPU if `X` is an array there, or with `stay_on_gpu` if the work is."""
        small = small_batch_predictor(self.model, self.device, self.n_jobs, self.memory_limit)
        X = as_rows(X, self.model.schema.names)
        is_binned = isinstance(X, (Dataset, Examples))
        if small and not (stay_on_gpu or is_binned) and small.takes(X := as_table(X)):
            table = X.aligned(*self.model.schema.layout, "X", self.estimator)
            return small.predict(output, small.reader.floats(table), margin, self.classes, table)
        return Prediction(self, output, X, margin, stay_on_gpu=stay_on_gpu).advance(0, self.model.n_trees)

    def staged(self, output: Output, X: Any, margin: Any) -> Iterator[Array]:
        """Check the input at once, and then yield the output after each round."""
        prediction = Prediction(self, output, X, margin, is_staged=True)
        return (prediction.advance(*trees) for trees in pairwise(self.model.round_starts.tolist()))

    def empty(self, output: Output) -> np.ndarray:
        """Return what `predict` would for no rows."""
        return OutputTransform(self.model).empty(output, self.classes)


class Prediction:
    """One run of a model over new rows, which can stop after any tree and go on from there."""

    def __init__(
        self,
        predictor: Predictor,
        output: Output,
        X: Any,
        margin: Any,
        is_staged: bool = False,
        stay_on_gpu: bool = False,
    ) -> None:
        self.predictor, self._output, model = predictor, output, predictor.model
        examples = RawExamples(as_rows(X, model.schema.names)).read()
        self._examples = examples = examples.aligned(*model.schema.layout, predictor.estimator)
        self.n_rows, self.margin = examples.shard.n_rows, examples.info.margin
        if margin is not None:
            self.margin = read_margin(margin, self.n_rows, "base_margin", keep_on_gpu=True)
        check_margin_outputs(self.margin, model.n_outputs, "base_margin")
        examples.check_bins(model.schema)
        binned = examples.binned
        self._own_bins = None
        if binned and not binned.is_sparse and binned.has_features_of(model.schema):
            self._own_bins = binned.bins
        self._sparse = self._sparse_matrix()
        self.backend = backend = choose_backend(examples.gpu_array, predictor.device, predictor.n_jobs)
        self._transform, self.empty = OutputTransform(model), predictor.empty(output)
        stay_on_gpu |= examples.gpu_array is not None and not binned
        self.on_device = stay_on_gpu and self.empty.dtype.kind in "biuf"  # CuPy arrays hold no text
        with backend:
            self._forest = backend.forest_of_model(model)
            self._base_score = backend.asarray(model.base_score)
            chunking = self.memory_needs(is_staged).chunking(predictor.memory_limit, self._free_bytes)
            self._chunk_rows, self._scratch = chunking.n_rows, chunking.scratch
            self._kept_bins = {rows.start: self.bins(rows) for rows in self.chunks(chunking.n_with_bins)}
            self._kept_scores = {
                rows.start: self._zeros(rows) for rows in self.chunks(chunking.n_with_scores)
            }

    def _sparse_matrix(self) -> Nonzeros | None:
        """Count the entries if they get sparse bins. A tight limit may have no room to copy CSC by row."""
        is_dense = isinstance(table := self._examples.table, Table) and table.is_dense
        if is_dense or (nonzeros := self._examples.count_nonzeros()) is None:
            return None
        limit = sizes.parse(self.predictor.memory_limit)
        has_room = limit is None or 2 * nonzeros.copy_bytes <= limit
        return nonzeros if has_room and has_plain_numbers(self.predictor.model.schema) else None

    def advance(self, first: int, last: int) -> Array:
        """Return the output of the trees before `last`. The previous call ended at `first`."""
        with self.backend as backend:  # left between stages, so that the caller's code has its own device
            if self._chunk_rows == self.n_rows:
                return self._predict_chunk(slice(0, self.n_rows), first, last)
            shape = (self.n_rows, *self.empty.shape[1:])
            result = (backend.xp if self.on_device else np).empty(shape, self.empty.dtype)
            for rows in self.chunks():
                result[rows] = self._predict_chunk(rows, first, last)
            return result

    def chunks(self, count: int | None = None) -> Iterator[slice]:
        """Yield the first `count` chunks. Under the tightest limits, a list would be larger than one."""
        for start in range(0, self.n_rows, self._chunk_rows)[:count]:
            yield slice(start, min(start + self._chunk_rows, self.n_rows))

    def _predict_chunk(self, rows: slice, first: int, last: int) -> Array:
        backend = self.backend
        bins = self._kept_bins[rows.start] if rows.start in self._kept_bins else self.bins(rows)
        if self._output == "leaves":
            output = backend.find_leaves(self._forest, bins)
        else:
            if (scores := self._kept_scores.get(rows.start)) is None:
                first, scores = 0, self._zeros(rows)
            backend.add_trees(self._forest.trees(first, last), bins, scores)
            raw = self._raw(scores, rows)
            output = self._transform.apply(self._output, raw, self.predictor.classes, backend, self.on_device)
        paging.release(bins.entries if isinstance(bins, SparseBins) else bins)
        return output if self.on_device else to_host(output)

    def bins(self, rows: slice) -> Array:
        if self._own_bins is not None:
            bins = self.backend.asarray(own := self._own_bins[rows])
            paging.release(own)
            return bins
        schema = self.predictor.model.schema
        if self._sparse is not None:
            bins = self._examples.sparse_bins(schema, self.backend, self._scratch, rows)
            self._examples.release()
            return bins
        bins = self.backend.zeros((rows.stop - rows.start, row_width(schema.n_features)), np.uint8)
        if isinstance(table := self._examples.table, Table):
            self._binner.write(table, rows, self.backend, bins, {}, self._scratch)
            if rows.stop == self.n_rows:
                self._binner.warn_of_unseen(table)
        else:
            assert isinstance(table, BinnedTable)
            table.copy_features(schema, self.backend, bins, {}, self._scratch, rows)
        return bins

    @cached_property
    def _binner(self) -> Binner:
        return Binner(self.predictor.model.schema, lookups_of(self.predictor.model), warns=True)

    def _zeros(self, rows: slice) -> Array:
        return self.backend.zeros((len(self._base_score), rows.stop - rows.start), np.float32)

    def _raw(self, scores: Array, rows: slice) -> Array:
        raw = self.backend.xp.ascontiguousarray(as_type(scores, np.float64).T)
        raw += self._base_score
        if self.margin is not None:
            raw += as_type(self.backend.asarray(margin := self.margin[rows]), np.float64)
            paging.release(margin)
        return raw

    def memory_needs(self, is_staged: bool) -> MemoryNeeds:
        model, examples, on_gpu = self.predictor.model, self._examples, self.backend.on_gpu
        width, n_columns = row_width(model.schema.n_features), len(model.schema.columns)
        fixed = _GPU_EXTRA + 8 * model.n_outputs if on_gpu else _HOST_EXTRA
        if not on_gpu and examples.binned and paging.is_mapped(examples.binned.storage):
            fixed += paging.EDGE_BYTES * (1 + examples.binned.is_sparse)

        sparse_scratch = None
        if (matrix := self._sparse) is not None:  # each thread spreads a row out, and any may be the longest
            longest = matrix.longest_row + len(model.schema.encodings)
            on_host = self.backend.threads.size * n_columns + matrix.copy_bytes
            fixed += width + self.backend.device.host_bytes(on_host)
            width, sparse_scratch = 4 * longest + 8, min_sparse_scratch(0, n_columns, longest, on_gpu)

        def least(n_rows: int) -> int:
            """Return the least scratch for a chunk. Binning is over by the time that the trees are added."""
            if sparse_scratch is not None:
                return sparse_scratch
            binning = min_scratch(n_rows, 0, n_columns, on_gpu) if self._own_bins is None else 0
            return max(binning, self._forest.scratch_bytes(n_rows, self.backend.threads.size))

        row_bytes = width + self._transform.row_bytes(self._output) + self.empty.itemsize
        kept_row_bytes = (4 * model.n_outputs, width) if is_staged else (0, 0)
        return MemoryNeeds(self.n_rows, on_gpu, fixed, row_bytes, least, kept_row_bytes)

    def _free_bytes(self) -> int:
        """Return the memory that is free beside the result, which is outside the limit."""
        n_values = self.n_rows * math.prod(self.empty.shape[1:])
        is_beside = self.on_device or not self.backend.on_gpu
        return self.backend.free_bytes() - is_beside * n_values * self.empty.itemsize


def choose_backend(gpu_array: Array | None, device: str, n_jobs: int | None) -> Backend:
    """Return the GPU that holds the rows, else `device` if that is usable, else the CPU."""
    if gpu_array is not None:
        return backend_of(gpu_array, n_jobs)
    try:
        return open_backend(device, n_jobs)
    except DeviceError:
        return open_backend("cpu", n_jobs)
