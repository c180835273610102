"""Running a model on new rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from tallyboost.arrays import Array, as_type, to_host
from tallyboost.backends import DeviceError, backend_of, open_backend
from tallyboost.backends.protocol import Backend, Forest
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import Examples
from tallyboost.data.vectors import check_margin_outputs
from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import row_width

Answer: TypeAlias = Literal["values", "probabilities", "labels", "raw", "leaves"]


@dataclass(frozen=True)
class Predictor:
    model: Model
    classes: np.ndarray | None
    estimator: str
    device: str
    n_jobs: int | None
    memory_limit: int | str | None

    def predict(self, answer: Answer, X: Any, margin: Any = None) -> Array:
        prediction = Prediction(self.model, X, margin, self.device, self.n_jobs, self.estimator)
        return (
            prediction.leaves()
            if answer == "leaves"
            else self._finish(answer, prediction, next(prediction.raw_scores()))
        )

    def staged(self, answer: Answer, X: Any, margin: Any) -> Iterator[Array]:
        prediction = Prediction(self.model, X, margin, self.device, self.n_jobs, self.estimator)
        return (self._finish(answer, prediction, raw) for raw in prediction.raw_scores(staged=True))

    def _finish(self, answer: Answer, prediction: "Prediction", raw: Array) -> Array:
        if self.classes is None:
            return prediction.values(raw)
        if answer == "raw":
            return prediction.deliver(raw[:, 0] if len(self.classes) > raw.shape[1] else raw)
        return prediction.labels(raw, self.classes) if answer == "labels" else prediction.probabilities(raw)


class Prediction:
    """New rows, binned on the GPU that holds them, else on `device` if that is usable, else on the CPU."""

    def __init__(
        self, model: Model, X: Any, margin: Any, device: str, n_jobs: int | None, estimator: str
    ) -> None:
        examples = Examples.read(X, margin=margin, predicting=True).aligned(*model.schema.layout, estimator)
        check_margin_outputs(examples.margin, model.n_outputs, "base_margin")
        self._model, self._link = model, Link[model.link.upper()]
        self.answers_on_gpu = examples.gpu_array is not None and not isinstance(X, Dataset)
        self.backend = backend = _choose_backend(examples.gpu_array, device, n_jobs)
        with backend:
            examples.check_bins(model.schema)
            self._bins = backend.zeros((examples.shard.n_rows, row_width(model.schema.n_features)), np.uint8)
            examples.write_features(model.schema, backend, self._bins, 128 << 20)
            self._margin = None if examples.margin is None else backend.asarray(examples.margin)
            arrays = (model.tree_starts, model.tree_weights, model.nodes, model.values, model.tree_outputs)
            self._forest = Forest(*map(backend.asarray, arrays))

    def raw_scores(self, staged: bool = False) -> Iterator[Array]:
        """Yield float64 `(rows, outputs)`: after each round if `staged`, else once, after the last."""
        backend, model = self.backend, self._model
        with backend:
            scores = backend.zeros((model.n_outputs, len(self._bins)), np.float32)
            base_score = backend.asarray(model.base_score)
        for first, last in pairwise(model.round_starts.tolist()) if staged else [(0, model.n_trees)]:
            with backend:  # left before yielding, so that the caller's code runs on its own device
                backend.add_trees(self._forest.trees(first, last), self._bins, scores)
                raw = backend.xp.ascontiguousarray(as_type(scores, np.float64).T) + base_score
                if self._margin is not None:
                    raw += self._margin
            yield raw

    def values(self, raw: Array) -> Array:
        with self.backend:
            values = self.backend.apply_link(self._link, raw)
            return self.deliver(values[:, 0] if values.shape[1] == 1 else values)

    def probabilities(self, raw: Array) -> Array:
        with self.backend:
            if self._link is Link.LOGISTIC and raw.shape[1] == 1:
                raw = self.backend.xp.concatenate([-raw, raw], axis=1)
            return self.deliver(self.backend.apply_link(self._link, raw))

    def labels(self, raw: Array, classes: np.ndarray) -> Array:
        with self.backend:
            if self._link is Link.LOGISTIC and raw.shape[1] > 1:
                return self.deliver((raw > 0).astype(np.int64))
            positions = (raw[:, 0] > 0).astype(np.int32) if len(classes) == 2 else raw.argmax(axis=1)
            if self.answers_on_gpu and classes.dtype.kind in "biuf":
                return self.backend.asarray(classes)[positions]
            return classes[to_host(positions)]  # CuPy arrays hold no text

    def leaves(self) -> Array:
        with self.backend:
            return self.deliver(self.backend.find_leaves(self._forest, self._bins))

    def deliver(self, array: Array) -> Array:
        with self.backend:
            return array if self.answers_on_gpu else to_host(array)


def _choose_backend(gpu_array: Array | None, device: str, n_jobs: int | None) -> Backend:
    if gpu_array is not None:
        return backend_of(gpu_array, n_jobs)
    try:
        return open_backend(device, n_jobs)
    except DeviceError:
        return open_backend("cpu", n_jobs)
