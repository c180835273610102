"""Exact sums of a loss's derivatives over groups of rows, on all workers."""

import numpy as np

from tallyboost.backends.protocol import LossKernels
from tallyboost.exact.communicator import Communicator
from tallyboost.exact.fixed_point import addend_scales
from tallyboost.training.tree.node_values import overflow
from tallyboost.utils.arrays import Array, all_to_host


class LeafSums:
    """Exact sums of Hessians and gradients, or of squared gradients, over each leaf's rows."""

    def __init__(self, n_outputs: int, n_addends: int, comm: Communicator, squared: bool = False) -> None:
        self._scales = np.ones((n_outputs, 2))
        self._n_addends, self._comm, self._squared = n_addends, comm, squared

    def __call__(self, kernels: LossKernels, outputs: np.ndarray, leaves: Array, n_nodes: int) -> np.ndarray:
        """Return the sums as `(2, nodes, outputs)`, by `GRADIENT` and `HESSIAN`.

        An output's scale depends on its largest term alone. The last call's is nearly always right, and
        where it was not, that output is summed again.
        """
        result, pending = np.empty((len(outputs), n_nodes, 2)), np.arange(len(outputs))
        while len(pending):
            guess = self._scales[outputs[pending]]
            largest, sums = kernels.sum_by_leaf(outputs[pending], leaves, n_nodes, guess, self._squared)
            self._comm.all_reduce(largest, operation="max")
            self._comm.all_reduce(sums)
            largest, sums = all_to_host(largest, sums)
            largest = largest.view(np.float64)
            if not np.isfinite(largest).all():
                raise overflow()
            self._scales[outputs[pending]] = scales = addend_scales(largest, self._n_addends)
            result[pending] = sums / guess[:, None]
            pending = pending[(scales != guess).any(axis=1)]
        return np.ascontiguousarray(result.transpose(2, 1, 0))
