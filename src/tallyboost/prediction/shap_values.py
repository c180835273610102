"""SHAP values of new rows, which are read and binned as for a prediction."""

import math
import reprlib
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from tallyboost.data.inputs.table import Table
from tallyboost.data.text.documents import Documents, read_documents
from tallyboost.explain.words import text_position
from tallyboost.model.elements import count_user_columns, user_columns
from tallyboost.model.schema import row_width
from tallyboost.model.text import Vocabulary
from tallyboost.params import rules
from tallyboost.prediction.chunking import NEGLIGIBLE_BYTES, MemoryNeeds
from tallyboost.prediction.outputs import Output
from tallyboost.prediction.predictor import Prediction, Predictor
from tallyboost.utils import paging, sizes
from tallyboost.utils.arrays import Array, row_ranges, to_host

_WORD_ROWS = 512  # each has a value for every feature


@dataclass(frozen=True)
class ShapPredictor(Predictor):
    """A predictor that divides raw scores among the columns."""

    outputs: np.ndarray
    """These are int64 positions, whose shape of `()` or `(outputs,)` ends that of the result."""
    has_pairs: bool = False
    """The values are divided further, among pairs of columns."""

    @classmethod
    def of(cls, predictor: Predictor, outputs: Any, has_pairs: bool = False) -> "ShapPredictor":
        # The trees are walked on the host, so only rows that are on a GPU already are binned there.
        resources = ("cpu", predictor.n_jobs, predictor.memory_limit)
        chosen = _read_outputs(outputs, predictor.model.n_outputs)
        return cls(predictor.model, predictor.classes, predictor.estimator, *resources, chosen, has_pairs)

    def predict(self, output: Output, X: Any, margin: Any = None, stay_on_gpu: bool = False) -> Array:
        return _ShapPrediction(self, X, margin).compute()

    def empty(self, output: Output) -> np.ndarray:
        places = [count_user_columns(*self.model.schema.layout) + 1] * (1 + self.has_pairs)
        return np.empty((0, *places, *self.outputs.shape))


class _ShapPrediction(Prediction):
    """A run over new rows that hands each chunk's bins to TreeSHAP instead of adding up the trees."""

    def __init__(self, predictor: ShapPredictor, X: Any, margin: Any) -> None:
        from tallyboost.explain.shapley import TreeShap  # it imports Numba

        self._outputs, self._has_pairs = predictor.outputs.reshape(-1), predictor.has_pairs
        self._shap = TreeShap(predictor.model, self._outputs)
        super().__init__(predictor, "raw", X, margin)

    def _sparse_matrix(self) -> None:
        """The result is dense, and eight times the size of dense bins."""

    def compute(self) -> Array:
        with self.backend as backend:
            result = self._new_result()
            for rows in self.chunks():
                if self.on_device:
                    chunk = np.zeros(result[rows].shape)
                    self._write(rows, chunk)
                    result[rows] = backend.asarray(chunk)
                else:
                    self._write(rows, result[rows])
        return result

    def _write(self, rows: slice, out: np.ndarray) -> None:
        out, bins = out.reshape(*out.shape[: 2 + self._has_pairs], -1), self.bins(rows)
        write = self._shap.write_interactions if self._has_pairs else self._shap.write
        write(to_host(bins), out, self.backend.threads)
        paging.release(bins)
        if self.margin is not None:
            biases = out[:, -1, -1] if self._has_pairs else out[:, -1]
            biases += to_host(margin := self.margin[rows])[:, self._outputs]
            paging.release(margin)

    def _new_result(self) -> Array:
        from tallyboost.utils import host_memory

        shape = (self.n_rows, *self.empty.shape[1:])
        size = math.prod(shape) * self.empty.itemsize
        free_bytes = self.backend.free_bytes if self.on_device else host_memory.free_bytes
        if size <= NEGLIGIBLE_BYTES or size <= free_bytes():
            with suppress(MemoryError):  # as under a limit on the address space
                return (self.backend.xp if self.on_device else np).zeros(shape)
        raise sizes.MemoryLimitError(
            f"the SHAP {'interaction ' * self._has_pairs}values of {self.n_rows:,} rows, {shape[1] - 1:,} "
            f"columns and {len(self._outputs):,} output(s) take {sizes.describe(size)}, which is more memory "
            "than is free. Choose some outputs with outputs=, as in outputs=[0, 1], or pass fewer rows at a "
            "time."
        )

    def memory_needs(self, is_staged: bool) -> MemoryNeeds:
        needs, n_threads = super().memory_needs(is_staged), self.backend.threads.size
        width, margin_bytes = row_width(self.predictor.model.schema.n_features), 16 * len(self._outputs)
        if needs.on_gpu:
            return replace(needs, row_bytes=width + self.empty.itemsize * math.prod(self.empty.shape[1:]))

        def min_scratch(n_rows: int) -> int:
            pairs = self._shap.interaction_bytes(n_rows, n_threads) * self._has_pairs
            return needs.min_scratch(n_rows) + self._shap.scratch_bytes(n_rows, n_threads) + pairs

        return replace(needs, row_bytes=width + margin_bytes, min_scratch=min_scratch)


class _WordPrediction(_ShapPrediction):
    """A run that also hands on one column's documents, to divide its SHAP values among their terms."""

    def by_word(self, column: str | int) -> list[dict[str, float]]:
        from tallyboost.explain.word_shapley import WordShap  # it imports Numba

        model, found = self.predictor.model, []
        position = text_position(model.schema, column)
        words, place = WordShap(model, position, self._outputs), user_columns(*model.schema.layout)[position]
        with self.backend as backend:
            for chunk in self.chunks():
                bins = to_host(self.bins(chunk))
                for some in row_ranges(len(bins), _WORD_ROWS):
                    rows = slice(chunk.start + some.start, chunk.start + some.stop)
                    values = np.zeros((len(bins[some]), self.empty.shape[1], 1))
                    self._shap.write(bins[some], values, backend.threads)
                    documents = [self._documents(position, own.vocabulary, rows) for own in words.lookups]
                    found += words.divide(values[:, place, 0], bins[some], documents, backend.threads)
        return found

    def _documents(self, position: int, vocabulary: Vocabulary, rows: slice) -> Documents:
        if self._examples.binned:
            return self._examples.binned.documents_of(position, rows)
        assert isinstance(self._examples.table, Table)
        chunks = read_documents(self._examples.table, position, vocabulary, rows, self._scratch)
        return Documents.joined([documents for _, documents in chunks])


def word_shap_values(predictor: Predictor, X: Any, column: str | int, output: Any) -> list[dict[str, float]]:
    n_outputs = predictor.model.n_outputs
    output = 0 if output is None and n_outputs == 1 else output
    if not (rules.is_a(output, Integral) and 0 <= output < n_outputs):
        raise ValueError(
            f"output must be the position of one of the model's {n_outputs} outputs, as in output=0"
        )
    return _WordPrediction(ShapPredictor.of(predictor, output), X, None).by_word(column)


def _read_outputs(outputs: Any, n_outputs: int) -> np.ndarray:
    if outputs is None:
        return np.arange(n_outputs, dtype=np.int64).squeeze()
    chosen = np.asarray(to_host(outputs))
    if chosen.ndim > 1 or not chosen.size or chosen.dtype.kind not in "iu":
        raise ValueError(
            "outputs must be an output's position or a list of them, as in outputs=[0, 2] "
            f"(for a classifier, positions in classes_), not {reprlib.repr(outputs)}"
        )
    for wrong in chosen[(chosen < 0) | (chosen >= n_outputs)][:1]:
        last = n_outputs - 1
        has = f"outputs 0 to {last}" if last else "only output 0 (for two classes, the log-odds)"
        raise ValueError(f"outputs asks for output {wrong}, but the model has {has}")
    return chosen.astype(np.int64)
