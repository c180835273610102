"""Counting the bytes of a back end's buffers as they come and go."""

import weakref

import numpy as np

from tallyboost.arrays import Array


class Meter:
    def __init__(self) -> None:
        self.peak = 0
        self._live: dict[int, tuple[weakref.ref[Array], int]] = {}

    def add(self, array: Array) -> Array:
        """Count `array` for as long as it lives, or any view of it."""
        owner = array
        while isinstance(owner, np.ndarray) and isinstance(owner.base, np.ndarray):
            owner = owner.base
        self._live = {key: entry for key, entry in self._live.items() if entry[0]() is not None}
        self._live[id(owner)] = weakref.ref(owner), array.nbytes
        self.peak = max(self.peak, sum(size for _, size in self._live.values()))
        return array
