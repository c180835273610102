"""From floats to bins. `block` is `(rows, columns)` in any layout."""

import numpy as np

from tallyboost.backends.cpu.jit import inline, kernel_for_any_layout
from tallyboost.model.schema import MISSING_BIN

_TILE = 256


@inline
def _rank_tile(
    block: np.ndarray,
    start: int,
    count: int,
    column: int,
    cuts: np.ndarray,
    values: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Count the cuts below each value. All rows take each step together, so their loads overlap."""
    for i in range(count):
        values[i] = block[np.uint64(start + i), column]
        ranks[i] = 0
    step = np.uint32(128)
    while step > 0:
        if cuts[step - 1] < np.inf:  # columns with few cuts skip the long steps
            probes = cuts[step - 1 :]
            for i in range(count):
                ranks[i] += step * np.uint32(probes[ranks[i]] < values[i])
        step = np.uint32(step >> 1)


@kernel_for_any_layout
def bin_block(block: np.ndarray, cuts: np.ndarray, bins: np.ndarray) -> None:
    values, ranks = np.empty(_TILE, block.dtype), np.empty(_TILE, np.uint32)
    for start in range(0, len(block), _TILE):
        count = min(_TILE, len(block) - start)
        for column in range(block.shape[1]):
            _rank_tile(block, start, count, column, cuts[column], values, ranks)
            for i in range(count):
                bins[np.uint64(start + i), column] = ranks[i] + 1 if values[i] == values[i] else MISSING_BIN


@kernel_for_any_layout
def find_unlisted(
    block: np.ndarray,
    columns: np.ndarray,
    listed: np.ndarray,
    weights: np.ndarray,
    found: np.ndarray,
    n_found: np.ndarray,
) -> None:
    values, ranks = np.empty(_TILE, block.dtype), np.empty(_TILE, np.uint32)
    for start in range(0, len(block), _TILE):
        count = min(_TILE, len(block) - start)
        for j in range(len(columns)):
            known = listed[j]
            _rank_tile(block, start, count, columns[j], known, values, ranks)
            for i in range(count):
                is_new = (values[i] != known[ranks[i]]) & (values[i] == values[i])
                if is_new and n_found[j] < found.shape[1] and (len(weights) == 0 or weights[start + i] > 0):
                    found[j, n_found[j]] = values[i]
                    n_found[j] += 1
