"""Copying a finished tree out of the node table. This runs on the host, whichever device grew it."""

import numpy as np

from tallyboost.backends.cpu.jit import kernel
from tallyboost.backends.cpu.predict import NODE_WORDS
from tallyboost.backends.layout import NONE
from tallyboost.model.ensemble import MASK_WORDS


@kernel
def breadth_first(table: np.ndarray, reached_in: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tree's nodes as words, their gains, and their entries in `table`, or NONE.

    The tree has the splits that the replay of wave `reached_in` took, or with NONE all that gain.
    """
    entries, is_split = np.empty(2 * len(table) + 1, np.int32), np.empty(2 * len(table) + 1, np.bool_)
    entries[0], position, n_nodes = 0, 0, 1
    while position < n_nodes:
        node = table[entries[position]]
        is_taken = node.gain > 0 if reached_in == NONE else node.reached_in == reached_in
        is_split[position] = entries[position] != NONE and is_taken
        if is_split[position]:
            entries[n_nodes], entries[n_nodes + 1] = node.left, node.left + (node.left != NONE)
            n_nodes += 2
        position += 1

    words, gains, child = np.zeros((n_nodes, NODE_WORDS), np.uint32), np.zeros(n_nodes), 1
    for position in range(n_nodes):
        words[position, 1] = position
        if is_split[position]:
            node = table[entries[position]]
            words[position, 0], words[position, 1], gains[position] = node.feature, child, node.gain
            for word in range(MASK_WORDS):
                words[position, 2 + word] = node.right_bins[word]
            child += 2
    return words, gains, entries[:n_nodes]
