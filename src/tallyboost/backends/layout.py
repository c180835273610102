"""The records that both back ends share. CUDA's structs are generated from these."""

from typing import Any

import numpy as np

from tallyboost.model.ensemble import MASK_WORDS

HESSIAN, GRADIENT = 0, 1
"""The halves of a gradient pair. The Hessian is never negative, so as the low half it never borrows."""

NONE = -1
"""The number that stands for no node, or no slot."""

ROW_KEY, TREE_KEY, ROOT_KEY, SKETCH_KEY, GROUP_KEY = range(5)
"""Counters that turn a tree's key into those of its rows, features, nodes, sketch and successor."""

THRESHOLD_KEY = 2
"""This counter plus a feature turns a node's key into its thresholds. 0 and 1 give its children's keys."""

LOWER, UPPER = 0, 1
"""The positions of a leaf value's two bounds."""

SIZE_SHIFT = 50
N_SIZES = 1 << 13
"""A row's size is the leading bits of its gradients' magnitude as a float64: four sizes to each doubling."""

MIN_CHANCE = 0.25
"""The lowest chance, over the sample's share: rows with small gradients still have Hessians to estimate."""
SLOPE_BITS, CHANCE_BITS = 23, 20
"""The leading bits of a slope that a search finds, and the precision of the chances that it sums."""

SMALLEST_STEP = 2.0**-200
"""The step of gradients or Hessians that are all zero. It is far below any float32."""

RELATIVE_NOISE = 1e-12
"""A gain below this share of the children's scores is rounding error."""

LEAST_SCORE_GAP = 0.01
"""It is added to the gap between the scores of a ranked pair, unless all top rows are tied."""
QUERY_BITS = 50
"""A query's sums count in 2**-QUERY_BITS times its rows, so they fit an int64 however many those are."""

LEAST_LOG_RISK = -200.0
"""A Cox score that is further below the highest counts as if it were there, so that no sum overflows."""
TIME_CHUNK = 256

BIN_BITS = 8
CELL_GROUP = 64
"""In a histogram of sparse bins, the cells of each so many features start at a multiple of this."""
ENTRY_ROW_BITS = 29
"""The bits for a row's number in a sorted entry."""

UNLISTED_CAPACITY = 1024
SEARCH_BYTES = 24 * UNLISTED_CAPACITY
"""The values that `find_unlisted` keeps for a column, and the bytes that one thread needs for that."""


def _record(**members: Any) -> np.dtype:
    return np.dtype(list(members.items()), align=True)


_MASK = (np.uint32, MASK_WORDS)

SETTINGS = _record(
    reg_lambda=np.float64,
    reg_alpha=np.float64,
    max_delta_step=np.float64,  # infinite for no limit
    min_child_weight=np.float64,  # positive, so that an empty side never passes
    min_child_rows=np.float64,  # only with a pair of row counts
    min_split_loss=np.float64,
    category_smoothing=np.float64,  # added to a category's Hessian when ordering categories
    free_levels=np.float64,  # a split on more categories has its gain scaled by this over their number
    row_threshold=np.uint64,  # a row joins a tree if its draw is at most this
    n_rows=np.int32,  # this worker's
    n_parts=np.int32,  # the runs of consecutive rows that it holds
    n_features=np.int32,  # of one tree
    block_features=np.int32,  # of one histogram; if that is fewer, none outlasts its wave
    n_cells=np.int32,  # of a histogram of sparse bins; 0 for dense ones
    n_entries=np.int32,  # of sparse bins, and at least 1, if a CPU sorts them in place of histograms
    n_stored=np.int32,  # the features of sparse bins, which hold those of all trees
    n_sketch_outputs=np.int32,
    n_pairs=np.int32,  # one for each sketch output, then perhaps one that counts rows
    is_monotone=np.int32,
    group_words=np.int32,  # of each feature's mask of interaction groups; 0 without constraints
    features_per_node=np.int32,
    n_thresholds=np.int32,  # the random quantiles beside which a node may split a number; 0 for anywhere
    max_depth=np.int32,
    max_splits=np.int32,  # NONE where the depth is the only limit
    by_depth=np.int32,
    wave_size=np.int32,
    n_slots=np.int32,
    node_capacity=np.int32,
)

FEATURE = _record(
    n_bins=np.int32,
    is_category=np.int32,
    direction=np.int32,  # 1 or -1 where predictions must rise or fall with it
    stored=np.int32,  # its number in sparse bins, which the rest is for too
    default_bin=np.int32,
    first_cell=np.int32,  # in a histogram
)

SKETCH_OUTPUT = _record(
    gain_weight=np.float64,
    share=np.float64,  # of its Hessians in a node's weight
    fixed_hessian=np.float64,
    first=np.int32,  # its coefficients
    last=np.int32,
)
"""What split search sees as one output: an output itself, or a weighted sum of several."""

COEFFICIENT = _record(gradient_factor=np.float64, hessian_factor=np.float64, output=np.int32)

SAMPLE = _record(slope=np.float64, share=np.float64, key=np.uint64)
"""A tree's draw of about a `share` of the rows, whose chances are `slope` times their sizes. 0 takes all."""

SPLIT = _record(gain=np.float64, right_bins=_MASK)
"""The best split of one node on one feature. A gain of 0 means that there is none."""

NODE = _record(
    gain=np.float64,
    key=np.uint64,  # a hash of the path from the root, unlike the node's number, which the schedule decides
    right_bins=_MASK,
    feature=np.int32,
    depth=np.int32,
    parent=np.int32,
    left=np.int32,  # NONE until expanded; the right child follows it
    slot=np.int32,  # of its histogram in the pool, or NONE
    reached_in=np.int32,  # the last wave whose replay split this node
    wave=np.int32,  # that searched it; only the profiler reads this, and the next
    n_rows=np.float32,
)

BUILD = _record(node=np.int32, slot=np.int32, sibling=np.int32, sibling_slot=np.int32)
"""A histogram to build from rows. `sibling_slot` holds the parent's, unless that was evicted (NONE)."""

STATUS = _record(
    n_nodes=np.int32,
    first_new=np.int32,  # the nodes from here on are the current wave's
    n_builds=np.int32,
    n_waves=np.int32,
    n_open=np.int32,  # without a limit on leaves, the nodes that wait for their children
    done=np.int32,
)
