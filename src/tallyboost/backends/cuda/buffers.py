"""The buffers that a GPU needs beside the workspace. The memory plan reads this, so it needs no CuPy."""

from typing import Any

import numpy as np

from tallyboost.backends.cuda.geometry import HEAP_ENTRY_BYTES
from tallyboost.backends.workspace import Allocate


class CudaBuffers:
    def __init__(self, zeros: Allocate, plan: Any) -> None:
        self.row_order = zeros((2, plan.n_rows), np.uint32)
        self.ranges = zeros((plan.node_capacity, 2), np.int32)
        self.offsets = zeros((2 * plan.wave_size + 1,), np.int64)
        self.heap = zeros((max(plan.max_splits, 0) + 1, HEAP_ENTRY_BYTES), np.uint8)
