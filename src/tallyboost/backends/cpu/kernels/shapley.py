"""Exact path-dependent TreeSHAP, in one walk of each tree for a tile of rows.

Let each column be known with chance `t`. A row follows the splits on known columns, and at the others divides
as the covers do. Its chance of reaching a node is then a product with a factor for each column on the path:

    (1 - t) * share + t * follows

`share` is the product of the covers' shares at that column's splits, and `follows` is 1 if the row itself
obeys them all, else 0. A column's Shapley value is the integral over `t`, from 0 to 1, of the expected score
with that column known less that with it unknown (Owen, "Multilinear Extensions of Games", 1972). This is a
polynomial, so Gauss-Legendre quadrature is exact with half as many points as a path has columns.

On the way down, a split exchanges its column's factor for a new one. On the way up, it credits the column
with the change that this made to the scores below. Chances lie in [0, 1] and no divisor is below `t` or
`1 - t`, so neither depth nor an empty node costs accuracy.

The interaction of two columns is the same integral of the second derivative. So a split's credit at each `t`,
times the slope of the logarithm of an earlier column's factor, goes to the pair of them.

The crosses of a set of columns count as one more column, whose value those columns then share equally.
What it does by itself counts as their interaction.

The walk keeps two slots for each depth, for the left and the right child. Slot 0 is the root. Rows are the
last axis of each slot's arrays, so that the inner loops vectorise.
"""

import numpy as np

from tallyboost.backends.cpu.runtime.jit import helper, inline, kernel
from tallyboost.model.ensemble import NO_OUTPUT
from tallyboost.model.schema import NO_COLUMN

POINTS_AT_ONCE = 4
"""The quadrature points of one walk. Deep trees take several, so scratch grows only linearly with depth."""


def scratch_bytes(depth: int, n_outputs: int) -> int:
    """Return the most that `add_contributions` allocates for each row."""
    return (
        8 * (2 * depth + 2) * (POINTS_AT_ONCE * (1 + n_outputs) + 6)
        + 16 * n_outputs
        + 8 * (1 + POINTS_AT_ONCE)
    )


@inline
def _shares(covers: np.ndarray, left: int) -> tuple[float, float]:
    """Return two siblings' parts of their joint cover."""
    left_cover, right_cover = max(covers[left], 0.0), max(covers[left + 1], 0.0)
    total = left_cover + right_cover
    return (left_cover / total, right_cover / total) if total > 0 else (0.5, 0.5)


@kernel
def measure_trees(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    covers: np.ndarray,
    tree_outputs: np.ndarray,
    depths: np.ndarray,
    expected: np.ndarray,
) -> None:
    """Write each tree's depth, and add to each output's score with no column known. Both start as zeros."""
    for tree in range(len(tree_weights)):
        first, n_nodes = tree_starts[tree], tree_starts[tree + 1] - tree_starts[tree]
        chances, levels = np.ones(n_nodes), np.zeros(n_nodes, np.int32)
        for node in range(n_nodes):
            left = np.int64(nodes[first + node].child)
            if left != node:
                for side, share in enumerate(_shares(covers, first + left)):
                    chances[left + side] = chances[node] * share
                    levels[left + side] = max(levels[left + side], levels[node] + 1)
                continue
            depths[tree] = max(depths[tree], levels[node])
            for k, output in enumerate(tree_outputs[tree]):
                if output != NO_OUTPUT:
                    expected[output] += chances[node] * (tree_weights[tree] * values[first + node, k])


@helper
def _route(node: np.record, bins: np.ndarray, before: np.ndarray, follows: np.ndarray) -> None:
    """Divide the rows that obeyed the column's earlier splits between `follows[0]` and `follows[1]`."""
    mask, feature, left, right = node.right_bins, node.feature, follows[0], follows[1]
    for row in range(len(before)):
        value = bins[row, feature]
        right[row] = before[row] * ((mask[value >> 5] >> (value & 31)) & 1)
        left[row] = before[row] - right[row]


@helper
def _descend(
    points: np.ndarray,
    earlier: float,
    share: float,
    follows: np.ndarray,
    leaves_here: np.ndarray,
    above: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Write one child's `chances`, `(points, rows)`. `earlier` is the column's share before this split."""
    for q, t in enumerate(points):
        factor, divided = (1 - t) * earlier + t, (1 - t) * earlier * share
        if_follows, if_leaves = (divided + t) / factor, divided / factor
        source, target = above[q], chances[q]
        for row in range(len(target)):
            ratio = if_leaves if leaves_here[row] > 0 else share
            target[row] = source[row] * (if_follows if follows[row] > 0 else ratio)


@helper
def _ascend(
    points: np.ndarray,
    weights: np.ndarray,
    earlier: float,
    shares: np.ndarray,
    follows: np.ndarray,
    left_scores: np.ndarray,
    right_scores: np.ndarray,
    scores: np.ndarray,
    credit: np.ndarray,
) -> None:
    """Sum the children's expected scores, `(points, rows)`, and write what the split earns its column."""
    goes_left, goes_right = follows[0], follows[1]
    for row in range(len(credit)):
        credit[row] = 0.0
    for q, t in enumerate(points):
        # The slope of the logarithm of the column's factor, after the split less before it.
        before = (1 - earlier) / ((1 - t) * earlier + t)
        if_left = weights[q] * ((1 - shares[0]) / ((1 - t) * shares[0] + t) - before)
        if_right = weights[q] * ((1 - shares[1]) / ((1 - t) * shares[1] + t) - before)
        if_other = weights[q] * (-1 / (1 - t) - before)
        lefts, rights, sums = left_scores[q], right_scores[q], scores[q]
        for row in range(len(credit)):
            left, right = lefts[row], rights[row]
            credit[row] += goes_left[row] * (if_left * left + if_other * right) + goes_right[row] * (
                if_other * left + if_right * right
            )
            sums[row] = left + right


@inline
def _count(columns: np.ndarray) -> int:
    n_columns = 0
    for column in columns:
        n_columns += column != NO_COLUMN
    return n_columns


@inline
def _share_out(credit: np.ndarray, columns: np.ndarray, place: int, out: np.ndarray) -> None:
    n_columns = _count(columns)
    share = 1 / n_columns
    for i in range(n_columns):
        totals = out[:, columns[i], place]
        for row in range(len(credit)):
            totals[row] += share * credit[row]


@helper
def _add_to_pairs(
    values: np.ndarray,
    factor: float,
    first: np.ndarray,
    second: np.ndarray,
    is_inner: np.bool_,
    pairs: np.ndarray,
) -> None:
    """Share `values` equally among the pairs of two players' columns, or among those within one player."""
    n_first, n_second = _count(first), _count(second)
    for i in range(n_first):
        for j in range(n_second):
            if not (is_inner and i == j):
                totals, share = pairs[first[i], second[j]], factor / (n_first * (n_second - is_inner))
                for row in range(len(values)):
                    totals[row] += share * values[row]


@helper
def _interact(
    slot: int,
    points: np.ndarray,
    player_columns: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    pairs: np.ndarray,
) -> None:
    """Add to `pairs`, `(columns, columns, rows)`, what a split's credits earn with each column above it."""
    _, parents, columns, _, shares, follows, _, _, earned, credits = scratch
    own, child = player_columns[columns[slot]], slot
    while child:
        player, later = columns[parents[child]], slot
        while later != child and columns[later] != player:
            later = parents[later]
        if columns[later] != player:  # so this is that column's last split, which has its whole factor
            others, obeys, share = player_columns[player], follows[child], shares[child]
            earned[:] = 0
            for q, t in enumerate(points):
                if_follows, if_leaves, credit = (1 - share) / ((1 - t) * share + t), -1 / (1 - t), credits[q]
                for row in range(len(earned)):
                    earned[row] += credit[row] * (if_follows if obeys[row] > 0 else if_leaves)
            _add_to_pairs(earned, 1.0, own, others, np.bool_(False), pairs)
            _add_to_pairs(
                earned, -0.5, own, own, np.bool_(True), pairs
            )  # so much is not a cross's own effect
            _add_to_pairs(earned, -0.5, others, others, np.bool_(True), pairs)
        child = parents[child]


@helper
def _walk(
    tree: tuple[np.ndarray, np.ndarray, np.ndarray, float],
    players: tuple[np.ndarray, np.ndarray],
    points: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    bins: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    out: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Go through one tree, depth first. Each of `targets` is a column of its values and a place in `out`."""
    (nodes, values, covers, tree_weight), (feature_players, player_columns) = tree, players
    slot_nodes, parents, columns, earlier, shares, follows, chances, scores, credit, credits = scratch
    slot = 0
    while True:
        node, below = nodes[slot_nodes[slot]], (slot | 1) + 1
        if node.child != slot_nodes[slot]:
            columns[slot], last = feature_players[node.feature], slot
            while last and columns[parents[last]] != columns[slot]:
                last = parents[last]
            earlier[slot] = shares[last]
            _route(node, bins, follows[last], follows[below:])
            for side, share in enumerate(_shares(covers, node.child)):
                child = below + side
                slot_nodes[child], parents[child] = node.child + side, slot
                shares[child] = earlier[slot] * share
                sides = (follows[child], follows[child ^ 1])
                _descend(points, earlier[slot], share, *sides, chances[slot], chances[child])
            slot = below
            continue

        for k in range(len(targets)):
            value = tree_weight * values[slot_nodes[slot], targets[k, 0]]
            for q in range(len(points)):
                source, target = chances[slot, q], scores[slot, k, q]
                for row in range(len(bins)):
                    target[row] = value * source[row]
        while slot & 1:  # a right child finishes its parent
            left, slot = slot - 1, parents[slot]
            split = (points, weights, earlier[slot], shares[left:], follows[left:])
            for k in range(len(targets)):
                _ascend(*split, scores[left, k], scores[left + 1, k], scores[slot, k], credit)
                _share_out(credit, player_columns[columns[slot]], targets[k, 1], out)
                if len(pairs):
                    own = player_columns[columns[slot]]
                    _add_to_pairs(credit, 1.0, own, own, np.bool_(True), pairs[targets[k, 1]])
                if len(pairs) and slot:
                    for q in range(len(points)):
                        at_point = (
                            points[q : q + 1],
                            weights[q:],
                            earlier[slot],
                            shares[left:],
                            follows[left:],
                        )
                        sums = (scores[left, k, q:], scores[left + 1, k, q:], scores[slot, k, q:])
                        _ascend(*at_point, *sums, credits[q])
                    _interact(np.int64(slot), points, player_columns, scratch, pairs[targets[k, 1]])
        if slot == 0:
            return
        slot += 1


@kernel
def add_contributions(
    tree_starts: np.ndarray,
    tree_weights: np.ndarray,
    tree_outputs: np.ndarray,
    rules: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    covers: np.ndarray,
    players: tuple[np.ndarray, np.ndarray],
    points: np.ndarray,
    weights: np.ndarray,
    depth: int,
    outputs: np.ndarray,
    first_place: int,
    bins: np.ndarray,
    out: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Add some trees' part to `out`, `(rows, columns + 1, places)`, for the `outputs` from `first_place` on.

    `rules` is `(trees, 2)`: the start and stop of each tree's own quadrature in `points` and `weights`.
    Unless it is empty, `pairs` is `(places, columns, columns, rows)`. A pair's two cells get its interaction.
    """
    n_rows, n_slots = len(bins), 2 * depth + 2
    scratch = (
        np.zeros(n_slots, np.int64),  # each slot's node
        np.zeros(n_slots, np.int64),  # its parent's slot
        np.zeros(n_slots, np.int64),  # the column that it tests
        np.ones(n_slots),  # that column's share before the test
        np.ones(n_slots),  # the share of the column that its parent tests
        np.ones((n_slots, n_rows)),  # whether each row follows that column's tests
        np.ones((n_slots, POINTS_AT_ONCE, n_rows)),  # the chances of reaching it
        np.empty((n_slots, len(outputs), POINTS_AT_ONCE, n_rows)),  # its leaves' values times their chances
        np.empty(n_rows),  # a split's credit
        np.empty((POINTS_AT_ONCE, n_rows)),  # and its part at each point
    )
    targets = np.empty((len(outputs), 2), np.int64)
    for number, first in enumerate(tree_starts):
        n_found, last = 0, rules[number, 1]
        for place, wanted in enumerate(outputs):
            for k, output in enumerate(tree_outputs[number]):
                if output == wanted:
                    targets[n_found, 0], targets[n_found, 1] = k, first_place + place
                    n_found += 1
        tree = (nodes[first:], values[first:], covers[first:], tree_weights[number])
        for start in range(rules[number, 0], last if n_found else 0, POINTS_AT_ONCE):
            some = points[start : min(start + POINTS_AT_ONCE, last)]
            _walk(tree, players, some, weights[start:], targets[:n_found], bins, scratch, out, pairs)
