"""The cuts and bins that fits of the same rows have in common."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import joblib

from tallyboost.training.binning import inputs_of_bins
from tallyboost.training.plan import Plan

Made = TypeVar("Made")

_MAX_TRANSPOSED_BYTES = 64 << 20


class Memo:
    """A `Cache` for several threads. A value is made by the first to ask for it, while the others wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made: dict[str, Any] = {}

    def __call__(self, inputs: object, make: Callable[[], Made]) -> Made:
        key = joblib.hash(inputs)
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]


class SharedBins(Memo):
    """The bins of the fits that agree on them. They are freed with the last fit that holds this."""

    def __init__(self) -> None:
        super().__init__()
        self._n_bytes, self._spare = 0, list[int]()

    def admit(self, n_bytes: int, spare: int) -> None:
        """Count a fit whose training bins take `n_bytes`, and that has `spare` bytes for a copy of them."""
        self._n_bytes = n_bytes
        self._spare.append(spare)

    @property
    def transposed_bytes(self) -> int:
        """The bytes of a copy by column, which halves partition's time, or 0 if it could crowd out a fit."""
        is_small = self._n_bytes <= min(min(self._spare, default=0) // 4, _MAX_TRANSPOSED_BYTES)
        return self._n_bytes if is_small and len(self._spare) > 1 else 0


class TableCache:
    """A cache for the fits of one table: what planning learns of it, and each kind of bins."""

    def __init__(self) -> None:
        self.learned = Memo()
        self._layouts: list[tuple[Any, ...]] = []
        self._bins: WeakValueDictionary[Hashable, SharedBins] = WeakValueDictionary()

    def bins_for(self, plan: Plan, resources: Hashable) -> SharedBins:
        """Return the plan's shared bins. Schemas go by value, as other parameters may give the same cuts."""
        if plan.problem.recipe:  # its folds and crosses, which are yet to be chosen, are its own
            return SharedBins()
        layout, is_paged = (plan.schema.names, plan.schema.columns), bool(plan.memory.schedule.page_bytes)
        if layout not in self._layouts:
            self._layouts.append(layout)
        key = (self._layouts.index(layout), joblib.hash(inputs_of_bins(plan)), resources, is_paged)
        return self._bins.setdefault(key, SharedBins())
