"""Timing steps by CUDA events, and showing them to Nsight as NVTX ranges."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import cupy
import numpy as np


class CudaClock:
    """Stamps are events on the stream that is current when this is made. Only `read` waits for the GPU."""

    def __init__(self) -> None:
        self._stream = cupy.cuda.get_current_stream()
        self._ranges = cupy.cuda.nvtx if cupy.cuda.nvtx.available else None
        self._spare: list[Any] = []

    def begin(self, label: str) -> object:
        if self._ranges:
            self._ranges.RangePush(label)
        return self._stamp()

    def end(self) -> object:
        if self._ranges:
            self._ranges.RangePop()
        return self._stamp()

    def read(self, stamps: Sequence[Any]) -> np.ndarray:
        """CUDA gives float32 milliseconds, which are exact enough only between neighbours."""
        events = [*stamps, self._stamp()]
        events[-1].synchronize()
        now = time.perf_counter()
        gaps = np.array([cupy.cuda.get_elapsed_time(*pair) for pair in pairwise(events)]) / 1000
        self._spare += events
        return now - gaps[::-1].cumsum()[::-1]

    def _stamp(self) -> Any:
        return self._stream.record(self._spare.pop() if self._spare else cupy.cuda.Event())
