"""Summing pairs by bin: most of a fit's time.

A pair of int32 is added as one int64 to a thread's private scratch, `(features, BINS)`. The scratch
is flushed to the pool's separate int64 lanes before either half could overflow. Rows go in tiles
that stay in the L2 cache, and features in blocks of 16 whose scratch stays in L1.
"""

import numpy as np

from tallyboost.backends.cpu.jit import flattened, helper, inline, kernel, load_word, prefetch
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.model.schema import BINS

_TILE = 256
_BLOCK = 16
_LAST_BLOCK = 20  # a pass over the rows for only four features would take as long as one for eight
_LEAST_PIECE_ROWS = 2048  # to pay for merging its spare
ROOM = (1 << 31) - 1
_LOW_HALF = 0xFFFFFFFF


@inline
def _add_block(
    n_words: int,
    n_features: int,
    tile: tuple[np.ndarray, np.uint64, np.ndarray, np.ndarray, np.ndarray],
    ahead: tuple[np.ndarray, np.uint64, np.ndarray, np.uint64],
) -> None:
    """`n_words` is a constant after inlining, so the loops over features are unrolled.

    Stores set the pace, so a test for the row's padding costs less than adding to it.
    """
    bins, width, rows, tile_pairs, cells = tile
    next_rows, next_byte, pairs, pair_stride = ahead
    for i in range(len(rows)):
        prefetch(bins, next_rows[i] * width + next_byte)
        prefetch(pairs, next_rows[i] * pair_stride)
        offset, pair = rows[i] * width, tile_pairs[i]
        for w in range(n_words):
            word = load_word(bins, offset + np.uint64(4 * w))
            for j in range(4):
                if w < n_words - 1 or j == 0 or 4 * w + j < n_features:
                    cell = np.uint64((4 * w + j) * BINS) + ((word >> np.uint64(8 * j)) & np.uint64(0xFF))
                    cells[cell] += pair


@helper
def _add_tile(
    bins: np.ndarray,
    width: np.uint64,
    n_features: int,
    rows: np.ndarray,
    tile_pairs: np.ndarray,
    cells: np.ndarray,
    next_rows: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Each block's pass also prefetches its part of the next tile, and the last pass that tile's pairs.

    Memory delivers a scattered line in about the time that a block takes for one row, so misses that
    are spread out like this cost nothing.
    """
    for first in range(0, max(n_features - (_LAST_BLOCK - _BLOCK), 1), _BLOCK):
        rest = n_features - first
        is_last = np.uint64(rest <= _LAST_BLOCK)
        tile = bins[first:], width, rows, tile_pairs, cells[first * BINS :]
        ahead = next_rows, is_last * np.uint64(rest - 1), pairs, is_last * np.uint64(8)
        if _BLOCK < rest <= _LAST_BLOCK:
            _add_block(5, rest, tile, ahead)
        elif rest > 12:
            _add_block(4, rest, tile, ahead)
        elif rest > 8:
            _add_block(3, rest, tile, ahead)
        elif rest > 4:
            _add_block(2, rest, tile, ahead)
        else:
            _add_block(1, rest, tile, ahead)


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
    for padding in range(len(features), -(-len(cells) // (BINS * stride))):
        cells[padding * BINS * stride] = 0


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
    tiles: tuple[np.ndarray, np.ndarray, np.ndarray],
    histogram: np.ndarray,
    overwrite: bool,
) -> None:
    rows, next_rows, tile_pairs = tiles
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
            _add_tile(
                bins,
                width,
                len(features),
                rows[start:stop],
                tile_pairs,
                cells,
                next_rows[start:],
                pairs,
            )
            start, room = stop, room - needed
        rows, next_rows, count = next_rows, rows, next_count
    flush(cells, 1, features, histogram, overwrite)


@kernel
def build_histograms(
    pieces: np.ndarray,
    start: int,
    stop: int,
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
    """Do the units from `start` to `stop`. A unit is one piece, one pair and `span` features."""
    n_spans = -(-len(features) // span)
    tiles = np.zeros(_TILE, np.uint32), np.zeros(_TILE, np.uint32), np.empty(_TILE, np.int64)
    for unit in range(start, stop):
        piece = pieces[unit // (len(pairs) * n_spans)]
        k, first = unit // n_spans % len(pairs), unit % n_spans * span
        histogram = pool[piece.slot, k] if piece.spare < 0 else spares[piece.spare, k]
        _build(
            flattened(bins)[first_feature + first :],
            np.uint64(bins.shape[1]),
            features[first : first + span],
            pairs[k],
            row_order,
            ranges[piece.node, piece.first_shard : piece.last_shard],
            cells,
            tiles,
            histogram[first:],
            not piece.adds,
        )


@kernel
def plan_pieces(
    builds: np.ndarray,
    ranges: np.ndarray,
    first_shard: int,
    last_shard: int,
    n_shares: int,
    most_rows: int,
    pieces: np.ndarray,
    sizes: np.ndarray,
) -> tuple[int, int, int]:
    """Cut nodes with more than a share of a page's rows into pieces. Return the pieces, spares and rows.

    Each spare follows a piece with a full share, so there are fewer than `total / share` of them.
    """
    total = 0
    for b in range(len(builds)):
        for shard in range(first_shard, last_shard):
            total += ranges[builds[b].node, shard, 1] - ranges[builds[b].node, shard, 0]
    share = min(max(-(-total // n_shares), _LEAST_PIECE_ROWS), most_rows)
    n_pieces = n_spares = 0
    for b in range(len(builds)):
        node, first, rows = builds[b].node, first_shard, 0
        for shard in range(first_shard, last_shard):
            rows += ranges[node, shard, 1] - ranges[node, shard, 0]
            # The first page writes every slot, even with no rows.
            if rows >= share or (shard + 1 == last_shard and (rows or first == 0)):
                piece, is_spare = pieces[n_pieces], first > first_shard
                piece.node, piece.slot, piece.spare = node, builds[b].slot, n_spares if is_spare else -1
                piece.adds = first_shard > 0 and not is_spare
                piece.first_shard, piece.last_shard, sizes[n_pieces] = first, shard + 1, rows
                n_pieces += 1
                n_spares += is_spare
                first, rows = shard + 1, 0
    return n_pieces, n_spares, total


@kernel
def merge_spares(
    pieces: np.ndarray, features: np.ndarray, start: int, stop: int, spares: np.ndarray, pool: np.ndarray
) -> None:
    for p in range(len(pieces)):
        if pieces[p].spare >= 0:
            for k in range(pool.shape[1]):
                for f in range(start, stop):
                    out, part = (
                        flattened(pool[pieces[p].slot, k, f]),
                        flattened(spares[pieces[p].spare, k, f]),
                    )
                    for i in range(2 * features[f].n_bins):
                        out[i] += part[i]
