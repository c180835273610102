"""Summing pairs by bin: most of a fit's time.

A pair of int32 is added as one int64 to a thread's private scratch, `(features, BINS)`. The scratch
is flushed to the pool's separate int64 lanes before either half could overflow. Rows go in tiles
that stay in the L2 cache, and features in blocks of 16 whose scratch stays in L1.
"""

import numpy as np

from tallyboost.backends.cpu.jit import helper, inline, kernel, prefetch
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.model.schema import BINS

SPAN = 128
"""The most features in one piece of work: their scratch fills half of a small L2 cache."""

PIECE = np.dtype(
    [(name, np.int32) for name in ("node", "slot", "spare", "first_shard", "last_shard")], align=True
)
"""Some shards of a node's rows, and the slot of the pool, or else the spare histogram, to sum them in."""

_TILE = 1024
_LOOKAHEAD = 24
_ROOM = (1 << 31) - 1
_LOW_HALF = 0xFFFFFFFF


@inline
def _add_block(
    block: int, bins: np.ndarray, offsets: np.ndarray, pairs: np.ndarray, count: int, cells: np.ndarray
) -> None:
    """`block` is a constant after inlining, so the loop over features is unrolled."""
    for i in range(np.uint64(count)):
        prefetch(bins, offsets[i + np.uint64(_LOOKAHEAD)] + np.uint64(block - 1))
        offset, pair = offsets[i], pairs[i]
        for j in range(block):
            cells[np.uint64(j * BINS) + bins[offset + np.uint64(j)]] += pair


@helper
def _add_tile(
    bins: np.ndarray, n_features: int, offsets: np.ndarray, pairs: np.ndarray, count: int, cells: np.ndarray
) -> None:
    done = 0
    while done < n_features:
        rest, block_bins, block_cells = n_features - done, bins[done:], cells[done * BINS :]
        for i in range(min(_LOOKAHEAD, count)):
            prefetch(block_bins, offsets[i])
        if rest > 12:
            _add_block(16, block_bins, offsets, pairs, count, block_cells)
        elif rest > 8:
            _add_block(12, block_bins, offsets, pairs, count, block_cells)
        elif rest > 4:
            _add_block(8, block_bins, offsets, pairs, count, block_cells)
        else:
            _add_block(4, block_bins, offsets, pairs, count, block_cells)
        done += 16


@helper
def _flush(cells: np.ndarray, features: np.ndarray, histogram: np.ndarray, overwrite: bool) -> None:
    for f in range(len(features)):
        packed, out = cells[f * BINS :], histogram[f].reshape(-1)
        for b in range(features[f].n_bins):
            h, g = packed[b] & _LOW_HALF, packed[b] >> 32
            out[2 * b + HESSIAN] = h if overwrite else out[2 * b + HESSIAN] + h
            out[2 * b + GRADIENT] = g if overwrite else out[2 * b + GRADIENT] + g
            packed[b] = 0
    for padding in range(len(features), len(cells) // BINS):
        cells[padding * BINS] = 0


@helper
def _build(
    bins: np.ndarray,
    width: np.uint64,
    features: np.ndarray,
    pairs: np.ndarray,
    row_order: np.ndarray,
    ranges: np.ndarray,
    cells: np.ndarray,
    histogram: np.ndarray,
) -> None:
    offsets, tile_pairs = np.zeros(_TILE + _LOOKAHEAD, np.uint64), np.empty(_TILE, np.int64)
    count, room, overwrite = 0, _ROOM, True
    for shard in range(len(ranges)):
        for position in range(np.uint64(ranges[shard, 0]), np.uint64(ranges[shard, 1])):
            row = row_order[position]
            pair = pairs[row]
            # The Hessian's half is unsigned, so it has twice the room.
            size = max(abs(pair >> 32), ((pair & _LOW_HALF) >> 1) + 1)
            if count == _TILE or size > room:
                _add_tile(bins, len(features), offsets, tile_pairs, count, cells)
                count = 0
                if size > room:
                    _flush(cells, features, histogram, overwrite)
                    room, overwrite = _ROOM, False
            offsets[np.uint64(count)], tile_pairs[np.uint64(count)] = row * width, pair
            count += 1
            room -= size
    _add_tile(bins, len(features), offsets, tile_pairs, count, cells)
    _flush(cells, features, histogram, overwrite)


@kernel
def build_histograms(
    pieces: np.ndarray,
    start: int,
    stop: int,
    span: int,
    bins: np.ndarray,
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
    for unit in range(start, stop):
        piece = pieces[unit // (len(pairs) * n_spans)]
        k, first = unit // n_spans % len(pairs), unit % n_spans * span
        histogram = pool[piece.slot, k] if piece.spare < 0 else spares[piece.spare, k]
        _build(
            bins.reshape(-1)[first:],
            np.uint64(bins.shape[1]),
            features[first : first + span],
            pairs[k],
            row_order,
            ranges[piece.node, piece.first_shard : piece.last_shard],
            cells,
            histogram[first:],
        )


@kernel
def plan_pieces(
    builds: np.ndarray,
    ranges: np.ndarray,
    n_shares: int,
    most_rows: int,
    pieces: np.ndarray,
    sizes: np.ndarray,
) -> tuple[int, int, int]:
    """Cut nodes with more than a share of the rows into pieces. Return the pieces, spares and rows."""
    n_shards, total = ranges.shape[1], 0
    for b in range(len(builds)):
        for shard in range(n_shards):
            total += ranges[builds[b].node, shard, 1] - ranges[builds[b].node, shard, 0]
    share = min(total // n_shares + 1, most_rows)
    n_pieces = n_spares = 0
    for b in range(len(builds)):
        node, first, rows = builds[b].node, 0, 0
        for shard in range(n_shards):
            rows += ranges[node, shard, 1] - ranges[node, shard, 0]
            if rows >= share - 1 > 0 or shard + 1 == n_shards:
                piece = pieces[n_pieces]
                piece.node, piece.slot, piece.spare = node, builds[b].slot, n_spares if first else -1
                piece.first_shard, piece.last_shard, sizes[n_pieces] = first, shard + 1, rows
                n_pieces += 1
                n_spares += first > 0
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
                        pool[pieces[p].slot, k, f].reshape(-1),
                        spares[pieces[p].spare, k, f].reshape(-1),
                    )
                    for i in range(2 * features[f].n_bins):
                        out[i] += part[i]
