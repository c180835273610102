"""Upper bounds on the score of a split after each sorted entry. Like `gain_bounds`, they change no split.

Most runs have a few entries, so a branch at their ends would cost more than they do. The passes over a tile
have none: one sums the runs, for up to four sketch outputs in one vector, and the next scores the sums.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tallyboost.backends.cpu.buffers import ENTRY_BLOCK
from tallyboost.backends.cpu.kernels.gain_bounds import SLACK, needed_score
from tallyboost.backends.cpu.kernels.sorted_entries import HAS_MISSING, ROW, RUN_SHIFT
from tallyboost.backends.cpu.kernels.sparse_splits import Tree
from tallyboost.backends.cpu.runtime.formulas import larger, smaller
from tallyboost.backends.cpu.runtime.intrinsics import address
from tallyboost.backends.cpu.runtime.jit import allocator, helper, inline, intrinsic
from tallyboost.backends.layout import GRADIENT, HESSIAN

TILE = 256
_WIDTH = 4


class Tile(NamedTuple):
    """A task's arrays. `carried` has each pair's sums as far as the last tile's end."""

    carried: np.ndarray
    sums: np.ndarray
    scores: np.ndarray
    weights: np.ndarray


@allocator
def new_tile(n_pairs: int) -> Tile:
    carried, sums = np.empty((n_pairs + _WIDTH, 2), np.int64), np.empty((_WIDTH, 2, TILE), np.int64)
    return Tile(carried, sums, np.empty(TILE), np.empty(TILE))


def _shuffled(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes)))


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Turn a vector for each of a block's entries into one for each lane. LLVM alone would gather."""

    def joined(lanes: range) -> list[Any]:
        return [_shuffled(builder, vectors[i], vectors[i + 1], lanes) for i in range(0, len(vectors), 2)]

    n_lanes = vectors[0].type.count
    while len(vectors) > n_lanes:
        vectors = joined(range(2 * vectors[0].type.count))
    for _ in range(n_lanes.bit_length() - 1):
        vectors = joined(range(0, 2 * ENTRY_BLOCK, 2)) + joined(range(1, 2 * ENTRY_BLOCK, 2))
    return vectors


@intrinsic
def _sum_runs(typing_context: Any, entries: Any, before: Any, pairs: Any, carried: Any, out: Any) -> Any:
    """Sum each run as far as each entry, for a tuple of pairs, into `(pairs, 2, TILE)`.

    The first run goes on from `carried`, if it is that of the entry `before`. The last block is read whole.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, n_lanes = ir.IntType(64), 2 * len(pairs)
        vector = ir.VectorType(word, n_lanes)

        def item(kind: Any, array: Any, index: Any, item_type: Any = word) -> Any:
            start = address(context, builder, kind, array, builder.shl(index, word(3)))
            return builder.bitcast(start, item_type.as_pointer())

        def added(entry: Any, previous: Any, sums: Any) -> Any:
            packed, row = ir.VectorType(word, len(pairs))(None), builder.and_(entry, word(ROW))
            for k, array in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
                packed = builder.insert_element(packed, builder.load(item(pairs[k], array, row)), word(k))
            own = builder.sext(builder.bitcast(packed, ir.VectorType(cgutils.int32_t, n_lanes)), vector)
            change = builder.sub(builder.xor(entry, previous), word(1 << RUN_SHIFT))
            signs = builder.insert_element(vector(None), change, word(0))
            goes_on = builder.icmp_signed("<", _shuffled(builder, signs, signs, [0] * n_lanes), vector(None))
            return builder.select(goes_on, builder.add(sums, own), own)

        kept = item(carried, arguments[3], word(0), vector)
        last_entry = cgutils.alloca_once_value(builder, arguments[1])
        last_sums = cgutils.alloca_once_value(builder, builder.load(kept, align=8))
        count = context.make_array(entries)(context, builder, arguments[0]).nitems
        with cgutils.for_range_slice(builder, word(0), count, word(ENTRY_BLOCK)) as (first, _):
            previous, sums = builder.load(last_entry), [builder.load(last_sums)]
            for i in range(ENTRY_BLOCK):
                entry = builder.load(item(entries, arguments[0], builder.add(first, word(i))))
                previous, sums = entry, [*sums, added(entry, previous, sums[-1])]
            builder.store(previous, last_entry)
            builder.store(sums[-1], last_sums)
            for lane, own in enumerate(_transposed(builder, sums[1:])):
                place = builder.add(first, word(lane * TILE))
                builder.store(own, item(out, arguments[4], place, own.type), align=8)
        builder.store(builder.load(last_sums), kept, align=8)

    return types.void(entries, types.int64, pairs, carried, out), generate


@inline
def _add_scores(n: int, k: int, totals: np.ndarray, tree: Tree, tile: Tile) -> float:
    """Score the sums of a sketch output, and return the node's weight in it."""
    all_h, all_g = tile.sums[k % _WIDTH, HESSIAN], tile.sums[k % _WIDTH, GRADIENT]
    step_h, step_g, reg_lambda = tree.steps[k, HESSIAN], tree.steps[k, GRADIENT], tree.settings.reg_lambda
    total_h, total_g = totals[k, HESSIAN] * step_h, totals[k, GRADIENT] * step_g
    gain_weight, share = tree.sketch_outputs[k].gain_weight, tree.sketch_outputs[k].share
    scores, weights = tile.scores, tile.weights
    for i in range(n):
        h, g = all_h[i] * step_h, all_g[i] * step_g
        own, other = h + reg_lambda, total_h - h + reg_lambda
        score = gain_weight * (g * g * other + (total_g - g) * (total_g - g) * own) / (own * other)
        scores[i], weights[i] = (scores[i] + score, weights[i] + share * h) if k else (score, share * h)
    return share * total_h


@inline
def may_reach(needed: float, score: float, entry: int) -> bool:
    """Without an L2 penalty, a bound may be NaN."""
    return (not score < needed) | (entry & HAS_MISSING > 0)


@helper
def bound_scores(
    entries: np.ndarray,
    before: int,
    pairs: np.ndarray,
    totals: np.ndarray,
    tree: Tree,
    tile: Tile,
    needed: float,
) -> int:
    """Write the `scores` of a tile's entries, and count those that may reach `needed`."""
    settings, n, last, total_weight = tree.settings, len(entries), len(tree.steps) - 1, 0.0
    for k in range(last + 1):
        if k % _WIDTH == 0 and k == last:
            _sum_runs(entries, before, (pairs[k],), tile.carried[k], tile.sums)
        elif k % _WIDTH == 0:
            four = pairs[k], pairs[k + 1], pairs[min(k + 2, last)], pairs[min(k + 3, last)]
            _sum_runs(entries, before, four, tile.carried[k], tile.sums)
        total_weight += _add_scores(n, k, totals, tree, tile)
    counts, scores, weights = tile.sums[0, HESSIAN], tile.scores, tile.weights
    if len(pairs) > last + 1:
        _sum_runs(entries, before, (pairs[-1],), tile.carried[-1], tile.sums)
        total, fewest = totals[-1, HESSIAN], settings.min_child_rows
        for i in range(n):
            scores[i] += 0.0 if min(counts[i], total - counts[i]) >= fewest else -np.inf
    least, count = SLACK * settings.min_child_weight, 0
    for i in range(n):
        scores[i] += 0.0 if smaller(weights[i], total_weight - weights[i]) >= least else -np.inf
        count += may_reach(needed, scores[i], entries[i])
    return count


@inline
def needed_for(gain: float, totals: np.ndarray, tree: Tree) -> float:
    """Return a little less than the score of a split that gains so much. Monotone trees have no bound."""
    needed = SLACK * larger(gain, tree.settings.min_split_loss)
    for k in range(len(tree.steps)):
        h, g = totals[k, HESSIAN] * tree.steps[k, HESSIAN], totals[k, GRADIENT] * tree.steps[k, GRADIENT]
        needed += tree.sketch_outputs[k].gain_weight * needed_score(0.0, tree.settings, g, h)
    return 0.0 if tree.settings.is_monotone else needed
