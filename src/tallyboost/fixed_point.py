"""The number formats that make every sum exact, and so independent of its order.

Each round's gradients and Hessians are rounded to int32 multiples of a *step*, and summed as int64.
The step is the smallest power of two that is at least

    max(mean|v| / 2**MEAN_BITS, max|v| / 2**MAX_BITS),

for each channel of the split search, and for gradients and Hessians apart. Scaling by the maximum
alone would let one outlier round most gradients to zero.
"""

import numpy as np

from tallyboost.arrays import row_ranges

MEAN_BITS = 17
MAX_BITS = 30
MAGNITUDE_BITS = 24
"""The mean magnitude is itself an integer sum, with this many bits below the largest magnitude."""

ROUNDER = 1.5 * 2.0**52
"""Adding this to a float64 below 2**51 leaves the nearest integer in its low bits."""

_TERM_BITS = 50
_TERMS_PER_WORD = 1 << 62 - _TERM_BITS
_ROUNDER_BITS = np.float64(ROUNDER).view(np.int64)
_CHUNK_ROWS = 1 << 17


def term_scales(largest: np.ndarray, n_terms: int) -> np.ndarray:
    """Return powers of two that scale `n_terms` values up to each of `largest` to fit one int64 sum.

    The exponent moves in fours, so that a slowly changing sum keeps its scale for many rounds.
    """
    bits = min(62 - n_terms.bit_length(), _TERM_BITS)
    exponent = -(-np.frexp(largest)[1] // 4) * 4
    return np.ldexp(1.0, np.minimum(bits - exponent, 1000))


def term_scale(largest: float, n_terms: int) -> float:
    return float(term_scales(np.array(largest), n_terms))


def to_integers(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Round `values` to int64 so that no sum of them overflows; return them and their scale."""
    scale = term_scale(float(np.abs(values).max(initial=0)), len(values))
    return np.rint(values.astype(np.float64) * scale).astype(np.int64), scale


def exact_sum(values: np.ndarray, repeats: np.ndarray | None = None, origin: float = 0.0) -> float:
    """Sum `values` less `origin`, each `repeats` (at most 2**10) times, with the same bits in any order."""
    if not len(values):
        return 0.0
    scale = term_scale(max(float(values.max()) - origin, origin - float(values.min())), 1)
    total, scratch = 0, np.empty(min(len(values), _CHUNK_ROWS))
    for rows in row_ranges(len(values), _CHUNK_ROWS):
        scaled = np.subtract(values[rows], origin, out=scratch[: rows.stop - rows.start], dtype=np.float64)
        scaled *= scale
        scaled += ROUNDER
        terms = scaled.view(np.int64)
        terms -= _ROUNDER_BITS
        if repeats is None:
            total += sum(np.add.reduceat(terms, np.arange(0, len(terms), _TERMS_PER_WORD)).tolist())
        else:
            terms *= repeats[rows].astype(np.int64)
            total += (int((terms >> 32).sum()) << 32) + int((terms & 0xFFFFFFFF).sum())
    return total / scale
