"""Histograms over two columns at once, for finding the pairs that interact."""

import numpy as np

from tallyboost.backends.cpu.jit import kernel
from tallyboost.backends.layout import GRADIENT, HESSIAN


@kernel
def sum_by_groups(first: np.ndarray, others: np.ndarray, pairs: np.ndarray, sums: np.ndarray) -> None:
    """Add each row's pair to its cell, for one column beside each of some others.

    `first` is `(rows,)` and `others` `(columns, rows)`, both of group numbers. `pairs` is `(rows, 2)`, and
    `sums` `(columns, groups of first, groups of the other, 2)`. One column's cells stay in the L1 cache.
    """
    for column in range(len(others)):
        second, cells = others[column], sums[column]
        for row in range(len(first)):
            cells[first[row], second[row], HESSIAN] += pairs[row, HESSIAN]
            cells[first[row], second[row], GRADIENT] += pairs[row, GRADIENT]
