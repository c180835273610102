"""From the node table to a tree. This runs on the host, whichever device grew it."""

import numpy as np

from tallyboost.backends.cpu.runtime.formulas import inlined
from tallyboost.backends.cpu.runtime.jit import kernel
from tallyboost.backends.layout import GRADIENT, HESSIAN, NONE
from tallyboost.exact import formulas
from tallyboost.model.ensemble import MASK_WORDS

_newton_step = inlined(formulas.newton_step)


@kernel
def breadth_first(table: np.ndarray, reached_in: int, entries: np.ndarray) -> int:
    """List each of the tree's nodes' place in `table`, or NONE, and count them.

    The tree has the splits that the replay of wave `reached_in` took, or with NONE all that gain. `entries`
    is `(2, nodes)`, and its second row gets each node's left child, or for a leaf the node itself.
    """
    entries[0, 0], position, n_nodes = 0, 0, 1
    while position < n_nodes:
        node, entries[1, position] = table[entries[0, position]], position
        is_taken = node.gain > 0 if reached_in == NONE else node.reached_in == reached_in
        if entries[0, position] != NONE and is_taken:
            entries[1, position] = n_nodes
            entries[0, n_nodes], entries[0, n_nodes + 1] = node.left, node.left + (node.left != NONE)
            n_nodes += 2
        position += 1
    return n_nodes


@kernel
def copy_splits(table: np.ndarray, entries: np.ndarray, nodes: np.ndarray, gains: np.ndarray) -> None:
    """Fill the tree's nodes and gains, which start as zeros."""
    for position in range(len(gains)):
        out = nodes[position]
        out.child = entries[1, position]
        if out.child != position:
            node = table[entries[0, position]]
            out.feature, gains[position] = node.feature, node.gain
            for word in range(MASK_WORDS):
                out.right_bins[word] = node.right_bins[word]


@kernel
def weigh_nodes(
    entries: np.ndarray,
    side_sums: np.ndarray,
    steps: np.ndarray,
    shares: np.ndarray,
    rules: np.ndarray,
    covers: np.ndarray,
    values: np.ndarray,
) -> None:
    """Give each node its cover, and the Newton steps of the first sketch outputs, one for each of `rules`."""
    parent = 0
    for position in range(len(covers)):
        side = (position + 1) % 2
        while position and entries[1, parent] != position - side:
            parent += 1
        sums, cover = side_sums[entries[0, parent]], 0.0
        for k in range(len(steps)):
            g = (sums[side, k, GRADIENT] + (0 if position else sums[0, k, GRADIENT])) * steps[k, GRADIENT]
            h = (sums[side, k, HESSIAN] + (0 if position else sums[0, k, HESSIAN])) * steps[k, HESSIAN]
            cover += h * shares[k]
            if k < len(rules):
                values[position, k] = _newton_step(g, h + rules[k, 0], rules[k, 1], rules[k, 2], rules[k, 3])
        covers[position] = cover
