"""The bytes that some work takes on a device: NumPy's allocations, or the emulated pool's."""

import gc
import tracemalloc
from contextlib import contextmanager

from tests.emulator.state import emulator


class Meter:
    """Counts from its creation."""

    def __init__(self, device):
        self._is_emulated = device != "cpu"
        self.forget_peak()
        self._start = self._read()[0]

    def _read(self):
        counters = emulator.counters
        return (
            (counters.live_bytes, counters.peak_bytes)
            if self._is_emulated
            else tracemalloc.get_traced_memory()
        )

    def forget_peak(self):
        emulator.reset() if self._is_emulated else tracemalloc.reset_peak()

    @property
    def live(self):
        return self._read()[0] - self._start

    @property
    def peak(self):
        return self._read()[1] - self._start


@contextmanager
def metered(device):
    """The collector is off, so that whatever a reference cycle holds shows."""
    gc.disable()
    if device == "cpu":
        tracemalloc.start()
    try:
        yield Meter(device)
    finally:
        tracemalloc.stop()
        gc.enable()
