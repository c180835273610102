"""From raw scores to what a prediction was asked for."""

from typing import Literal, TypeAlias

import numpy as np

from tallyboost.arrays import Array, to_host
from tallyboost.backends.protocol import Backend
from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model

Answer: TypeAlias = Literal["values", "probabilities", "labels", "raw", "leaves"]


class Answers:
    def __init__(self, model: Model) -> None:
        self._link, self._is_single = Link[model.link.upper()], model.n_outputs == 1
        self._has_no_link = self._link is Link.IDENTITY
        self.is_binary = self._link is Link.LOGISTIC and self._is_single
        self.is_multilabel = self._link is Link.LOGISTIC and not self._is_single

    def from_raw(
        self,
        answer: Answer,
        raw: Array,
        classes: np.ndarray | None,
        backend: Backend,
        on_device: bool = False,
    ) -> Array:
        """`raw` is float64 `(rows, outputs)`. Unless `on_device`, labels are looked up on the host."""
        if answer == "labels" and classes is not None:
            if self.is_multilabel:
                return (raw > 0).astype(np.int64)
            positions = (raw[:, 0] > 0).astype(np.int32) if self.is_binary else raw.argmax(axis=1)
            return backend.asarray(classes)[positions] if on_device else classes[to_host(positions)]
        if answer == "probabilities":
            both = backend.xp.concatenate([-raw, raw], axis=1) if self.is_binary else raw
            return backend.apply_link(self._link, both)
        values = raw if self._has_no_link or answer == "raw" else backend.apply_link(self._link, raw)
        return values[:, 0] if self._is_single else values
