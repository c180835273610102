"""Gradient-based row sampling: each row's chance is in proportion to the size of its gradient.

Kept rows are divided by their chance, so that all sums stay unbiased. The device works out the chances, so a
GPU never waits for the host.

With `subsample="auto"`, a tree's sample is just large enough for its noise to be small beside the gains of
the tree before. Those fall as the model learns, so the share rises, and soon to all rows where the signal is
weak or lies in small leaves. A model stores its gains, so a resumed fit draws the same samples.
"""

import math

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.layout import N_SIZES
from tallyboost.model.ensemble import Tree
from tallyboost.params import LARGE_TABLE, depth_of, is_auto
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.tree import leaves

_ROWS_PER_LEAF = 400
_MAX_SHARE, _COST_IN_COLUMNS = 0.5, 24
"""Drawing a sample, and walking the other rows to their leaves, costs about as much as so many columns."""
_NOISE_SHARE, _USUAL_RATE = 0.02, 0.1
"""The noise may be this share of a split's mean gain, and less above that rate. The best of a node's many
splits owes 10 to 20 times as much to chance."""


def footprint(spec: FitSpec, n_threads: int) -> Footprint:
    """Return the counts of the rows' sizes. A CPU counts by thread."""
    table = nbytes(np.int64, N_SIZES) * has_fixed_share(spec)
    return Footprint(temporary=table + spec.device.host_bytes(n_threads * table))


def has_fixed_share(spec: FitSpec) -> bool:
    return spec.params.sampling_method == "gradient_based" and not is_auto(spec.params.subsample)


def share_limits(spec: FitSpec, n_rows: int) -> tuple[float, float]:
    """Return the least share of the rows in an automatic sample, and the largest that is worth drawing."""
    params = spec.params
    n_leaves = min(2 ** min(int(depth_of(params) or 31), 31), int(params.max_leaves or 2**31))
    fewest = max(LARGE_TABLE * _MAX_SHARE, _ROWS_PER_LEAF * n_leaves)
    return fewest / n_rows, min(spec.n_columns / (spec.n_columns + _COST_IN_COLUMNS), _MAX_SHARE)


def adapts(spec: FitSpec) -> bool:
    """Say whether some trees may get automatic samples.

    A limit on a leaf's size would hold only as an estimate. Leaf values that are refitted on all rows fall
    short of the sample's, which slows learning by more than it saves. And such a sample would split queries.
    """
    params, (least, most) = spec.params, share_limits(spec, spec.train.total_rows)
    limits_leaves = params.min_samples_leaf > 1 or params.min_child_weight is not None
    is_barred = limits_leaves or leaves.reads_rows(spec) or spec.loss.is_ranking
    return is_auto(params.subsample) and least <= most and not is_barred


def allowed_noise(before: Tree | None, learning_rate: float) -> float:
    """Return what sampling may add to a split's gain, given the tree before. 0 asks for all rows."""
    if before is None or len(before.nodes) == 1:
        return 0.0
    mean_gain = math.fsum(before.gains.tolist()) / (len(before.nodes) // 2)
    return _NOISE_SHARE * mean_gain * _USUAL_RATE / max(learning_rate, _USUAL_RATE)
