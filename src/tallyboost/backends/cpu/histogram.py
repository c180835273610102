"""Summing pairs by bin: most of a fit's time.

A pair of int32 is added as one int64 to a thread's private scratch, `(features, BINS)`. The scratch
is flushed to the pool's separate int64 lanes before either half could overflow. Rows go in tiles
that stay in the L2 cache, and features in blocks of 16 whose scratch stays in L1.
"""

import numpy as np

from tallyboost.backends.cpu.jit import flattened, helper, inline, load_word, prefetch, prefetch_to_l2
from tallyboost.backends.cpu.launch import Parallel, Task
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.model.schema import BINS

_TILE = 1024
_NEAR = 16
_BLOCK = 16
_LAST_BLOCK = 20  # a pass over the rows for only four features would take as long as one for eight
ROOM = (1 << 31) - 1
_LOW_HALF = 0xFFFFFFFF


@inline
def _add_block(
    n_words: int,
    n_features: int,
    is_last: bool,
    tile: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    ahead: tuple[np.ndarray, np.uint64, np.ndarray],
) -> None:
    """`n_words` and `is_last` are constants after inlining, so the loops over features are unrolled.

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
    """Each block's pass also prefetches its part of the next tile, and the last pass that tile's pairs.

    Memory delivers a scattered line in about the time that a block takes for one row, so misses that
    are spread out like this cost nothing.
    """
    first = 0
    while n_features - first > _LAST_BLOCK:
        _add_block(4, _BLOCK, False, (bins[first:], offsets, tile_pairs, cells[first * BINS :]), ahead)
        first += _BLOCK
    rest, tile = n_features - first, (bins[first:], offsets, tile_pairs, cells[first * BINS :])
    if rest > 16:
        _add_block(5, rest, True, tile, ahead)
    elif rest > 12:
        _add_block(4, rest, True, tile, ahead)
    elif rest > 8:
        _add_block(3, rest, True, tile, ahead)
    elif rest > 4:
        _add_block(2, rest, True, tile, ahead)
    else:
        _add_block(1, rest, True, tile, ahead)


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
    row_order: np.ndarray, ranges: np.ndarray, shard: int, taken: int, out: np.ndarray
) -> tuple[int, int, int]:
    """Fill `out`, going on from `taken` rows into `shard`. Return the count and where to go on."""
    count = 0
    while count < len(out) and shard < len(ranges):
        rest = row_order[ranges[shard, 0] + taken : ranges[shard, 1]]
        n, free = min(len(rest), len(out) - count), out[count:]
        for i in range(n):
            free[i] = rest[i]
        count += n
        shard, taken = (shard + 1, 0) if n == len(rest) else (shard, taken + n)
    return count, shard, taken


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
    count, shard, taken = take_rows(row_order, ranges, np.int64(0), np.int64(0), rows)
    room = ROOM
    while count:
        next_count, shard, taken = take_rows(row_order, ranges, shard, taken, next_rows)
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
    pieces: np.ndarray,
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
    spares: np.ndarray,
) -> None:
    """A unit is one of the `pieces`, in that `order`, one pair and `span` features."""
    n_spans = -(-len(features) // span)
    rows = np.empty((2, _TILE), np.uint32)  # entries that are never set only steer prefetches
    tiles = rows[0], rows[1], np.empty(_TILE + _NEAR, np.uint64), np.empty(_TILE, np.int64)
    for unit in range(task.start, task.stop):
        piece = pieces[order[unit // (len(pairs) * n_spans)]]
        k, first = unit // n_spans % len(pairs), unit % n_spans * span
        histogram = pool[piece.slot, k] if piece.spare < 0 else spares[piece.spare, k]
        _build(
            flattened(bins)[first_feature + first :],
            np.uint64(bins.shape[1]),
            features[first : first + span],
            pairs[k],
            row_order,
            ranges[piece.node, piece.first_shard : piece.last_shard],
            cells[task.thread],
            tiles,
            histogram[first:],
            not piece.adds,
        )
