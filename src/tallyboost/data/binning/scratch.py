"""How much memory binning needs, and how it shares out what it is given.

The levels that a category keeps are not counted: like the trees, they are part of the model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tallyboost.backends import backend_of
from tallyboost.backends.protocol import Backend
from tallyboost.data.binning import cuts
from tallyboost.data.binning.sparse_binner import ENTRY_BYTES
from tallyboost.data.inputs.table import Table
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array

SAMPLED_ROW_BYTES = 24
"""Each row of the sample has its number and its weight, and the weight's copy from another worker."""
SAMPLED_CELL_BYTES = 17
"""Each cell of the sample has a value, its mark as missing, and its float."""
SORTED_ROW_BYTES = 48
"""Converting or sorting one column takes so much for each row of the sample."""

_HOST_COLUMN_BYTES = 7 << 10  # its cuts, their copies for the kernels, and its objects
_GPU_COLUMN_BYTES = 2 << 10
_SPARSE_COLUMN_BYTES = 96
_COLUMN_BYTES = 512  # its objects in a schema
_ROW_CELL_BYTES = 256  # a block has at least one row
_MIN_BYTES = 256 << 10
_MAX_BLOCK_BYTES = 2 << 20
_UNLIMITED_BYTES = 256 << 20


def min_scratch(n_rows: int, total_rows: int, n_columns: int, on_gpu: bool) -> int:
    """Return the least `scratch` that binning can keep to. Prediction gives 0 for `total_rows`."""
    blocks = _MIN_BYTES + min(n_rows * n_columns, _MAX_BLOCK_BYTES) + n_columns * _ROW_CELL_BYTES
    if on_gpu:
        return blocks + n_columns * _GPU_COLUMN_BYTES
    n_sampled = _most_sampled(total_rows)
    sample = n_sampled * (SAMPLED_ROW_BYTES + SAMPLED_CELL_BYTES + SORTED_ROW_BYTES)
    return blocks + sample + n_columns * _HOST_COLUMN_BYTES


def min_sparse_scratch(total_rows: int, n_columns: int, longest_row: int, on_gpu: bool) -> int:
    """Return what `min_scratch` does, for sparse bins. The host makes those."""
    n_entries = 2 * _most_sampled(total_rows) + 2 * longest_row
    return 0 if on_gpu else _MIN_BYTES + ENTRY_BYTES * n_entries + n_columns * _SPARSE_COLUMN_BYTES


def cuts_bytes(n_columns: int, n_cuts: int) -> int:
    """Return what a schema of numbers takes."""
    return n_columns * _COLUMN_BYTES + 8 * n_cuts


def _most_sampled(total_rows: int) -> int:
    return min(total_rows, cuts.SAMPLE_ROWS * 33 // 32)  # eleven standard deviations above the mean


def sample_bytes(n_rows: int, n_columns: int) -> int:
    """Return the most that a first pass over batches keeps: between prunings, up to two samples' rows."""
    return min(n_rows, 2 * cuts.SAMPLE_ROWS) * (n_columns * SAMPLED_CELL_BYTES + SAMPLED_ROW_BYTES)


@dataclass(frozen=True)
class ScratchBudget:
    """The bytes that blocks of rows may take, on the host and on a GPU."""

    host: int
    gpu: int

    @classmethod
    def of(cls, scratch: int, n_columns: int, on_gpu: bool) -> "ScratchBudget":
        """Return what `scratch` leaves beside the columns' tables. It limits only the device that trains."""
        left = max(scratch - n_columns * (_GPU_COLUMN_BYTES if on_gpu else _HOST_COLUMN_BYTES), _MIN_BYTES)
        return cls(max(left, _UNLIMITED_BYTES) if on_gpu else left, left)

    @classmethod
    def for_sparse(cls, scratch: int, n_columns: int, on_gpu: bool) -> int:
        """Return what the host may take for tiles of a sparse matrix's entries."""
        return _UNLIMITED_BYTES if on_gpu else max(scratch - n_columns * _SPARSE_COLUMN_BYTES, _MIN_BYTES)

    def beside(self, table: Table) -> int:
        return self.host if table.gpu_array is None else self.gpu


def less_mappings(scratch: int, *arrays: object) -> int:
    """Return what is left of `scratch` beside the pages around the part in use of each mapped array."""
    return max(scratch - 2 * paging.FOLIO_BYTES * sum(map(paging.is_mapped, arrays)), _MIN_BYTES)


@contextmanager
def backend_beside(gpu_array: Array | None, backend: Backend) -> Iterator[Backend]:
    """Give the back end of the device that holds a table, which is `backend` itself if it can be."""
    if backend.name == ("cpu" if gpu_array is None else f"cuda:{gpu_array.device.id}"):
        yield backend
    else:
        with backend_of(gpu_array, backend.threads.size) as home:
            yield home
