"""The histogram kernel, which sums gradient pairs by bin and takes most of a fit's time.

A pair of int32 is added as one int64 to a thread's private scratch, `(features, BINS)`. The scratch
is flushed to the pool's separate int64 sums before either half could overflow. Rows go in tiles
that stay in the L2 cache, and features in blocks of 16 whose scratch stays in L1. Byte loads, other block
widths, padded scratch and AVX-512 scatters are no faster.

A large node is cut into chunks of rows, for several threads. All but its first are summed in partial
histograms, which are then merged into the pool.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.kernels.small_nodes import is_small
from tallyboost.backends.cpu.runtime.intrinsics import flattened, load_word, prefetch, prefetch_to_l2
from tallyboost.backends.cpu.runtime.jit import helper, inline
from tallyboost.backends.cpu.runtime.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN, NONE
from tallyboost.model.schema import BINS

_TILE = 1024
_NEAR = 16
_BLOCK = 16
_LAST_BLOCK = 20  # a pass over the rows for only four features would take as long as one for eight
ROOM = (1 << 31) - 1
_LOW_HALF = 0xFFFFFFFF

_MIN_CHUNK_ROWS = 1024  # to pay for merging its partial
_SIZE_CLASSES = 8


@inline
def _add_block(
    n_words: int,
    n_features: int,
    is_last: bool,
    tile: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ahead: tuple[np.ndarray, np.uint64, np.ndarray],
) -> None:
    """Add a tile's rows to one block of features.

    `n_words` and `is_last` are constants after inlining, so the loops over features are unrolled.
    Stores set the pace, so a test for the row's padding costs less than adding to it. Bins decide where
    stores go, and later loads wait for that. So even bins that are in L2 are prefetched, `_NEAR` rows ahead.
    """
    bins, offsets, tile_pairs, cells = tile
    next_rows, width, pairs = ahead
    last_byte = np.uint64(n_features - 1 if is_last else 0)
    for i in range(len(tile_pairs)):
        prefetch(bins, offsets[i + _NEAR])
        prefetch_to_l2(bins, next_rows[i] * width + last_byte)
        if is_last:
            prefetch(pairs, next_rows[i] * np.uint64(8))
        offset, pair = offsets[i], tile_pairs[i]
        for w in range(n_words):
            word = load_word(bins, offset + np.uint64(4 * w))
            for j in range(4):
                if w < n_words - 1 or j == 0 or 4 * w + j < n_features:
                    cell = np.uint64((4 * w + j) * BINS) + ((word >> np.uint64(8 * j)) & np.uint64(0xFF))
                    cells[cell] += pair


@helper
def _add_tile(
    bins: np.ndarray,
    n_features: int,
    offsets: np.ndarray,
    tile_pairs: np.ndarray,
    cells: np.ndarray,
    ahead: tuple[np.ndarray, np.uint64, np.ndarray],
) -> None:
    """Add a tile's rows. Each block's pass prefetches its part of the next tile, and the last also its pairs.

    Memory delivers a scattered line in about the time that a block takes for one row, so misses that
    are spread out like this cost nothing.
    """
    first, one, yes, no = 0, np.int64(1), np.bool_(True), np.bool_(False)  # literals are each compiled anew
    while n_features - first > _LAST_BLOCK:
        _add_block(
            4 * one, _BLOCK * one, no, (bins[first:], offsets, tile_pairs, cells[first * BINS :]), ahead
        )
        first += _BLOCK
    rest, tile = n_features - first, (bins[first:], offsets, tile_pairs, cells[first * BINS :])
    if rest > 16:
        _add_block(5 * one, rest, yes, tile, ahead)
    elif rest > 12:
        _add_block(4 * one, rest, yes, tile, ahead)
    elif rest > 8:
        _add_block(3 * one, rest, yes, tile, ahead)
    elif rest > 4:
        _add_block(2 * one, rest, yes, tile, ahead)
    else:
        _add_block(one, rest, yes, tile, ahead)


@inline
def flush(
    cells: np.ndarray, stride: int, features: np.ndarray, histogram: np.ndarray, overwrite: bool
) -> None:
    for f in range(len(features)):
        packed, out = cells[f * BINS * stride :], flattened(histogram[f])
        for b in range(features[f].n_bins):
            h, g = packed[b * stride] & _LOW_HALF, packed[b * stride] >> 32
            out[2 * b + HESSIAN] = h if overwrite else out[2 * b + HESSIAN] + h
            out[2 * b + GRADIENT] = g if overwrite else out[2 * b + GRADIENT] + g
            packed[b * stride] = 0


@helper
def take_rows(
    row_order: np.ndarray, ranges: np.ndarray, segment: int, taken: int, out: np.ndarray
) -> tuple[int, int, int]:
    """Fill `out`, going on from `taken` rows into `segment`. Return the count and where to go on."""
    count = 0
    while count < len(out) and segment < len(ranges):
        rest = row_order[ranges[segment, 0] + taken : ranges[segment, 1]]
        n, free = min(len(rest), len(out) - count), out[count:]
        for i in range(n):
            free[i] = rest[i]
        count += n
        segment, taken = (segment + 1, 0) if n == len(rest) else (segment, taken + n)
    return count, segment, taken


@helper
def gather(pairs: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Copy the rows' pairs, and return how much of a cell's room they could use."""
    hessians = gradients = 0
    for i in range(len(rows)):
        pair = out[i] = pairs[rows[i]]
        hessians += pair & _LOW_HALF
        gradients += abs(pair >> 32)
    return max(gradients, (hessians >> 1) + 1)  # the Hessian's half is unsigned, so it has twice the room


@helper
def _build(
    bins: np.ndarray,
    width: np.uint64,
    features: np.ndarray,
    pairs: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    cells: np.ndarray,
    tiles: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    histogram: np.ndarray,
    overwrite: bool,
) -> None:
    rows, next_rows, offsets, tile_pairs = tiles
    count, segment, taken = take_rows(row_order, ranges, np.int64(0), np.int64(0), rows)
    room = ROOM
    while count:
        next_count, segment, taken = take_rows(row_order, ranges, segment, taken, next_rows)
        start = 0
        while start < count:
            stop, needed = count, gather(pairs, rows[start:count], tile_pairs)
            while needed > ROOM:  # only with outliers
                stop = (start + stop) // 2
                needed = gather(pairs, rows[start:stop], tile_pairs)
            if needed > room:
                flush(cells, 1, features, histogram, overwrite)
                room, overwrite = ROOM, False
            own = rows[start:stop]
            for i in range(len(own)):
                offsets[i] = own[i] * width
            ahead = next_rows[start:], width, pairs
            _add_tile(bins, len(features), offsets, tile_pairs[: len(own)], cells, ahead)
            start, room = stop, room - needed
        rows, next_rows, count = next_rows, rows, next_count
    flush(cells, 1, features, histogram, overwrite)


@Parallel
def build_histograms(
    task: Task,
    chunks: np.ndarray,
    order: np.ndarray,
    span: int,
    bins: np.ndarray,
    first_feature: int,
    features: np.ndarray,
    pairs: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    cells: np.ndarray,
    pool: np.ndarray,
    partials: np.ndarray,
) -> None:
    """Build histograms. A unit is one of the `chunks`, in that `order`, one pair and `span` features."""
    n_spans = -(-len(features) // span)
    rows = np.empty((2, _TILE), np.uint32)  # entries that are never set only steer prefetches
    tiles = rows[0], rows[1], np.empty(_TILE + _NEAR, np.uint64), np.empty(_TILE, np.int64)
    for unit in range(task.start, task.stop):
        chunk = chunks[order[unit // (len(pairs) * n_spans)]]
        k, first = unit // n_spans % len(pairs), unit % n_spans * span
        histogram = pool[chunk.slot, k] if chunk.partial < 0 else partials[chunk.partial, k]
        _build(
            flattened(bins)[first_feature + first :],
            np.uint64(bins.shape[1]),
            features[first : first + span],
            pairs[k],
            row_order,
            ranges[chunk.node, chunk.first_segment : chunk.last_segment],
            cells[task.thread],
            tiles,
            histogram[first:],
            not chunk.adds,
        )


@helper
def plan_chunks(
    builds: np.ndarray,
    nodes: np.ndarray,
    max_small_rows: int,
    ranges: np.ndarray,
    page: tuple[int, int],
    n_shares: int,
    max_rows: int,
    chunks: np.ndarray,
    order: np.ndarray,
    partial_slots: np.ndarray,
) -> tuple[int, int, int]:
    """Cut nodes with more than a share of a page's rows into chunks. Return the chunks, partials and rows.

    Each partial follows a chunk with a full share, so there are fewer than `total / share` of them.
    """
    (first_segment, last_segment), total, n_builds = page, 0, len(builds)
    for b in range(n_builds):
        total += count_rows(ranges[builds[b].node], first_segment, last_segment)
    share = min(max(-(-total // n_shares), _MIN_CHUNK_ROWS), max_rows)
    n_chunks = n_partials = 0
    for b in range(n_builds):
        node, first, rows = builds[b].node, first_segment, 0
        if is_small(nodes, node, max_small_rows):
            continue
        for segment in range(first_segment, last_segment):
            rows += ranges[node, segment, 1] - ranges[node, segment, 0]
            # The first page writes every slot, even with no rows.
            if rows >= share or (segment + 1 == last_segment and (rows or first == 0)):
                chunk, is_partial = chunks[n_chunks], first > first_segment
                chunk.node, chunk.slot = node, builds[b].slot
                chunk.partial = n_partials if is_partial else NONE
                chunk.adds = first_segment > 0 and not is_partial
                chunk.first_segment, chunk.last_segment, chunk.n_rows = first, segment + 1, rows
                if is_partial:
                    partial_slots[n_partials] = chunk.slot
                n_chunks += 1
                n_partials += is_partial
                first, rows = segment + 1, 0
    partial_slots[n_partials:] = NONE
    _large_first(chunks[:n_chunks], share, order)
    return n_chunks, n_partials, total


@helper
def _large_first(chunks: np.ndarray, share: int, order: np.ndarray) -> None:
    """List the chunks by size, to within a factor of two, so that the threads finish together."""
    count, above = 0, 1 << 31
    for halvings in range(_SIZE_CLASSES + 1):
        least = share >> halvings if halvings < _SIZE_CLASSES else 0
        for p in range(len(chunks)):
            if least <= chunks[p].n_rows < above:
                order[count] = p
                count += 1
        above = least


@Parallel
def merge_partials(
    task: Task, partial_slots: np.ndarray, features: np.ndarray, partials: np.ndarray, pool: np.ndarray
) -> None:
    """Add the partial histograms to their slots. A unit is a feature."""
    for partial in range(len(partial_slots)):
        for k in range(pool.shape[1] if partial_slots[partial] != NONE else 0):
            for f in range(task.start, task.stop):
                out, part = flattened(pool[partial_slots[partial], k, f]), flattened(partials[partial, k, f])
                for i in range(2 * features[f].n_bins):
                    out[i] += part[i]
