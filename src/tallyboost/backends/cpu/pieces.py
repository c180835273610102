"""Cutting a wave's histograms into pieces for the threads, and joining what they sum."""

import numpy as np

from tallyboost.backends.cpu.jit import flattened, helper, kernel
from tallyboost.backends.cpu.launch import Parallel, Task
from tallyboost.backends.cpu.partition import count_rows
from tallyboost.backends.layout import NONE

_LEAST_PIECE_ROWS = 1024  # to pay for merging its spare
_SIZE_CLASSES = 8


@kernel
def plan_pieces(
    statuses: np.ndarray,
    builds: np.ndarray,
    ranges: np.ndarray,
    pieces: np.ndarray,
    order: np.ndarray,
    spare_slots: np.ndarray,
    first_shard: int,
    last_shard: int,
    n_shares: int,
    most_rows: int,
) -> tuple[int, int, int]:
    """Cut nodes with more than a share of a page's rows into pieces. Return the pieces, spares and rows.

    Each spare follows a piece with a full share, so there are fewer than `total / share` of them.
    """
    total, n_builds = 0, statuses[0].n_builds
    for b in range(n_builds):
        total += count_rows(ranges[builds[b].node], first_shard, last_shard)
    share = min(max(-(-total // n_shares), _LEAST_PIECE_ROWS), most_rows)
    n_pieces = n_spares = 0
    for b in range(n_builds):
        node, first, rows = builds[b].node, first_shard, 0
        for shard in range(first_shard, last_shard):
            rows += ranges[node, shard, 1] - ranges[node, shard, 0]
            # The first page writes every slot, even with no rows.
            if rows >= share or (shard + 1 == last_shard and (rows or first == 0)):
                piece, is_spare = pieces[n_pieces], first > first_shard
                piece.node, piece.slot, piece.spare = node, builds[b].slot, n_spares if is_spare else NONE
                piece.adds = first_shard > 0 and not is_spare
                piece.first_shard, piece.last_shard, piece.n_rows = first, shard + 1, rows
                if is_spare:
                    spare_slots[n_spares] = piece.slot
                n_pieces += 1
                n_spares += is_spare
                first, rows = shard + 1, 0
    spare_slots[n_spares:] = NONE
    _large_first(pieces[:n_pieces], share, order)
    return n_pieces, n_spares, total


@helper
def _large_first(pieces: np.ndarray, share: int, order: np.ndarray) -> None:
    """List the pieces by size, to within a factor of two, so that the threads finish together."""
    count, above = 0, 1 << 31
    for halvings in range(_SIZE_CLASSES + 1):
        least = share >> halvings if halvings < _SIZE_CLASSES else 0
        for p in range(len(pieces)):
            if least <= pieces[p].n_rows < above:
                order[count] = p
                count += 1
        above = least


@Parallel
def merge_spares(
    task: Task, spare_slots: np.ndarray, features: np.ndarray, spares: np.ndarray, pool: np.ndarray
) -> None:
    """A unit is a feature."""
    for spare in range(len(spare_slots)):
        for k in range(pool.shape[1] if spare_slots[spare] != NONE else 0):
            for f in range(task.start, task.stop):
                out, part = flattened(pool[spare_slots[spare], k, f]), flattened(spares[spare, k, f])
                for i in range(2 * features[f].n_bins):
                    out[i] += part[i]
