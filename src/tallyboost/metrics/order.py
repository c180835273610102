"""What the metrics of an order share, on either device."""

import numpy as np

from tallyboost.exact.communicator import Communicator
from tallyboost.utils.arrays import Array, namespace

_SHARE_SCALE = 2.0**61


def sortable(scores: Array) -> Array:
    """Return integers in the order of the scores, as CuPy's float comparisons flush tiny values to 0."""
    bits, n_bits = scores.view(f"i{scores.itemsize}"), 8 * scores.itemsize - 1
    return (bits & (1 << n_bits) - 1) * (bits >> n_bits | 1)  # the size times the sign, so -0.0 equals 0.0


def running_sums(terms: Array) -> Array:
    """Return the int64 sum before each term, and after the last."""
    sums = namespace(terms).zeros(len(terms) + 1, np.int64)
    sums[1:] = terms.cumsum()
    return sums


def total_share(terms: Array, comm: Communicator) -> float:
    """Return the exact sum of all workers' float64 terms, whose sizes add up to at most 2."""
    total = np.array([int(namespace(terms).rint(terms * _SHARE_SCALE).astype(np.int64).sum())], np.int64)
    comm.all_reduce(total)
    return int(total[0]) / _SHARE_SCALE
