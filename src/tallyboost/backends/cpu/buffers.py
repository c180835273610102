"""How the CPU cuts a tree's work up, and the memory that this takes. It needs no Numba."""

from typing import Any

import numpy as np

from tallyboost.backends.device import Allocate, Device
from tallyboost.backends.layout import CELL_GROUP, SPLIT
from tallyboost.model.schema import BINS, row_width

LOOKAHEAD = 48
"""The distance in rows at which partition prefetches. `row_order` is padded by as many."""

ENTRY_BLOCK = 8
"""Sorted entries are summed so many at a time. `entries` is padded by as many."""

MAX_CHUNK_ROWS = 1 << 21
_CHUNK_FIELDS = ("node", "slot", "partial", "adds", "first_segment", "last_segment", "n_rows")
CHUNK = np.dtype([(name, np.int32) for name in _CHUNK_FIELDS], align=True)
"""A chunk of a node's rows: some segments, and the pool's slot or the partial histogram to sum them in.

With `adds`, the slot holds the sums of earlier pages.
"""

_SCRATCH_FEATURES = 128  # times pairs: their cells fill half of a small L2 cache
_MIN_SEGMENT_ROWS = 1024
_EASY_SEGMENT_ROWS = 4096  # smaller segments are only to give each thread one
_SEGMENT_BYTES = 160 << 10  # two segments of narrow rows fit in the L2 cache
_SEGMENTS_PER_THREAD = 8
_MAX_RANGES = 1 << 17
_SEARCH_SPANS = 16  # of sparse features, for each further thread
_SPAN_ENTRIES = 1 << 15  # they stay in the L2 cache from their division to their search
_MAX_SPANS = 256

_FIT_OVERHEAD = 768 << 10  # Python's objects, and small temporaries
_THREAD_OVERHEAD = 128 << 10  # a stack, and the arrays that kernels make for themselves
_MALLOC_WASTE = 32  # malloc keeps up to about one part in this many


class CpuDevice(Device):
    is_host, is_queued, range_cells = True, False, 1 << 17

    def tree_buffers(
        self, zeros: Allocate, settings: Any, n_threads: int, page_bytes: int | None
    ) -> dict[str, int]:
        own = CpuBuffers(zeros, settings, row_width(int(settings.n_features)), n_threads, page_bytes)
        return {
            "histograms": own.partials + own.cells + own.occupied,
            "sorted entries": own.all_entries + own.entries + own.right_entries + own.sides,
            "row order": own.row_order + own.right_rows,
        }

    def reduction_bytes(self, size: int, n_rows: int, n_threads: int) -> int:
        return max(min(max_tasks(n_threads) * size, max_partial_bytes(n_rows)), size)

    def sort_bytes(self, key_bytes: int, gives_order: bool = False) -> int:
        return 0

    def overhead(self, size: int, n_threads: int, n_sets: int, n_outputs: int) -> int:
        return _FIT_OVERHEAD + _THREAD_OVERHEAD * n_threads + size // _MALLOC_WASTE


def max_partial_bytes(n_rows: int) -> int:
    """Return what threads may take for sums by leaf of their own. More costs more than it saves."""
    return max(4 << 20, 2 * n_rows)


def max_tasks(n_threads: int) -> int:
    """Return the limit on tasks that need memory or the GIL: just enough for a slow core to take fewer."""
    return max(2 * n_threads, 8) if n_threads > 1 else 1


class CpuBuffers:
    def __init__(
        self, zeros: Allocate, settings: Any, width: int, n_threads: int, page_bytes: int | None
    ) -> None:
        n_rows, n_pairs = int(settings.n_rows), int(settings.n_pairs)
        n_features, is_dense = int(settings.block_features), not settings.n_cells
        self.segment_rows = _segment_rows(n_rows, width, int(settings.node_capacity), n_threads)
        self.is_paged = page_bytes is not None
        page_rows = max(page_bytes // width, 1) if page_bytes else n_rows
        if page_rows < n_rows:
            self.segment_rows = max(min(self.segment_rows, page_rows // n_threads), 1)
        self.n_segments = max(-(-n_rows // self.segment_rows), 1)
        self.page_segments = page_rows // self.segment_rows if page_rows < n_rows else self.n_segments
        self.row_order = zeros((n_rows + LOOKAHEAD,), np.uint32)
        self.ranges = zeros((settings.node_capacity, self.n_segments, 2), np.int32)
        self.right_rows = zeros((n_threads, self.segment_rows + 1), np.uint32)

        # Pairs and spans of features are free to split on; rows only as far as threads need more.
        self.pairs_at_once = 4 if n_pairs > 2 else 1
        n_spans = -(-n_features * self.pairs_at_once // _SCRATCH_FEATURES)
        self.span = -(-n_features // (16 * n_spans)) * 16
        self.pair_groups = -(-n_pairs // self.pairs_at_once)
        units_per_chunk = self.pair_groups * -(-n_features // self.span)
        self.n_shares = min(-(-max_tasks(n_threads) // units_per_chunk), self.page_segments)
        n_partials = max(self.n_shares - 1, min(n_rows, page_rows) // MAX_CHUNK_ROWS)
        self.partials = zeros((n_partials * is_dense, n_pairs, n_features, BINS, 2), np.int64)
        self.chunks = zeros((2 * settings.wave_size + n_partials,), CHUNK)
        self.chunk_order = zeros((2 * settings.wave_size + n_partials,), np.int32)
        self.partial_slots = zeros((n_partials,), np.int32)
        self.cells = zeros((n_threads * is_dense, self.span * BINS * self.pairs_at_once), np.int64)

        self.occupied = zeros((settings.n_slots, settings.n_cells // 64), np.int64)
        n_search_spans = min(_SEARCH_SPANS * n_threads - _SEARCH_SPANS + 1, -(-n_features // CELL_GROUP))
        if n_entries := int(settings.n_entries):
            most = min(n_entries // _SPAN_ENTRIES, 4 * _MAX_RANGES // int(settings.node_capacity), _MAX_SPANS)
            n_search_spans = max(most, max_tasks(n_threads))
        by_span, is_sorted = (2 * settings.wave_size, n_search_spans * (not is_dense)), n_entries > 0
        self.winners, self.splits = zeros(by_span, np.int32), zeros(by_span, SPLIT)

        self.all_entries = zeros((n_entries,), np.int64)
        self.entries = zeros((n_entries + ENTRY_BLOCK * is_sorted,), np.int64)
        longest_span = min(n_entries // n_search_spans + n_rows, n_entries) + 1
        self.right_entries = zeros((n_threads * is_sorted, longest_span), np.int64)
        self.spans = zeros((settings.node_capacity * is_sorted, n_search_spans, 2), np.int32)
        self.sides = zeros((n_rows * is_sorted,), np.uint8)


def _segment_rows(n_rows: int, width: int, n_nodes: int, n_threads: int) -> int:
    """Return a segment's rows: few where rows share cache lines, while the table of ranges stays small."""
    n_segments = max(_SEGMENTS_PER_THREAD * n_threads, n_rows * width // _SEGMENT_BYTES if width <= 64 else 0)
    n_segments = max(min(n_segments, _MAX_RANGES // n_nodes), 2 * n_threads, 2 * n_rows // MAX_CHUNK_ROWS)
    least = min(max(-(-n_rows // n_threads), _MIN_SEGMENT_ROWS), _EASY_SEGMENT_ROWS, n_rows)
    return max(-(-n_rows // n_segments), least, 1)
