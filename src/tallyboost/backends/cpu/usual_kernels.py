"""The kernels that nearly every fit needs, with examples of their arguments, and compiling them side by side.

A test holds the list to what a fit uses. A wrong entry would only waste time.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends import layout
from tallyboost.backends.cpu.buffers import CHUNK
from tallyboost.backends.cpu.kernels import (
    extraction,
    gradients,
    histogram,
    metrics,
    partition,
    predict,
    select,
    splits,
    waves,
)
from tallyboost.backends.cpu.runtime import launcher, side_by_side
from tallyboost.model.ensemble import TREE_NODE
from tallyboost.utils.arrays import read_only

_has_tried = threading.Event()


def usual_kernels() -> list[tuple[Any, tuple[Any, ...]]]:
    """Return each kernel with its arguments, from the slowest to compile."""

    def arrays(dtype: DTypeLike) -> Callable[[int], np.ndarray]:
        return lambda n_axes: np.empty((0,) * n_axes, dtype)

    u1, u4, u8, i4, i8, f4, f8 = map(arrays, ("u1", "u4", "u8", "i4", "i8", "f4", "f8"))
    records = (layout.SETTINGS, layout.STATUS, layout.NODE, layout.BUILD, layout.FEATURE, layout.SAMPLE)
    settings, status, nodes, builds, features, sample = (np.empty(0, record) for record in records)
    others = (layout.SKETCH_OUTPUT, layout.COEFFICIENT, CHUNK, launcher.STEP, TREE_NODE)
    sketch, coefficients, chunks, steps, tree = (np.empty(0, record) for record in others)
    bins, pairs, pool, order = read_only(u1(2)), i4(3), i8(5), (u4(1), i4(3))
    table, slots, rows = (status, nodes), (i4(1), builds), (bins, pairs, *order, i8(1))
    search = (0, settings, *table, features, f8(2), pool, arrays(layout.SPLIT)(2), rows)
    loss = (0, f8(2), f4(2), f4(2), f8(2), False)
    forest = tuple(map(read_only, (i8(1), f4(1), u4(1), f4(2), i4(2))))
    return [
        (splits.find_splits, (builds, *search, sketch, u8(2), f8(4))),
        (histogram.build_histograms, (chunks, i4(1), 0, bins, 0, features, i8(2), *order, i8(2), pool, pool)),
        (gradients.project_gradients, (loss, f4(1), False, sketch, coefficients, pairs, i8(2))),
        (splits.choose_splits, (*search, i8(4), f8(4))),
        (select.select, (settings, *table, i4(1), *slots)),
        (
            waves.plan_search,
            (*table, builds, i8(1), features, i4(3), 0, 0, i8(1), 0, chunks, i4(1), i4(1), steps),
        ),
        (gradients.quantize, (i8(2), sample, sketch, pairs, f4(1), f8(2))),
        (predict.add_trees, (*forest, bins, f4(2))),
        (partition.partition, (*table, bins, False, 0, *order, u4(2), i8(1))),
        (metrics.sum_over_scores, (0, f4(2), f8(1), f4(2), False, f8(1), f4(1), f8(1), i8(2))),
        (partition.add_grown, (u4(1), f4(1), f4(2), i4(1), bins, *order, f4(1))),
        (partition.sample_rows, (settings, i8(2), u8(1), u8(1), f4(1), sample, pairs, 0, *order, i8(1))),
        (gradients.sum_magnitudes, (pairs, f4(1), i8(2), i8(2))),
        (launcher.go_through_steps, (i8(1), steps, 0, 0, 0)),
        (launcher.poll_for_tasks, (i8(1), 0)),
        (launcher.run_step, (i8(1), 0, 0, 0, 0, 0, False)),
        (waves.plan_partition, (*table, i4(3), i8(1), steps)),
        (extraction.weigh_nodes, (i4(2), i8(4), f8(2), f8(1), f8(2), f8(1), f4(2))),
        (histogram.merge_partials, (i4(1), features, pool, pool)),
        (select.prefer_smaller_children, (*table, i8(1), *slots)),
        (gradients.choose_steps, (i8(3), sample, 0.0, 0.0, f8(2))),
        (select.start_tree, (u8(1), *table, *slots)),
        (extraction.breadth_first, (nodes, 0, i4(2))),
        (extraction.copy_splits, (nodes, i4(2), tree, f8(1))),
    ]


def compiling_once(n_processes: int, n_bytes: int) -> AbstractContextManager[None]:
    """Return a context that compiles the usual kernels side by side, unless this process has done so."""
    if n_processes == 1 or _has_tried.is_set():
        return nullcontext()
    _has_tried.set()
    return side_by_side.compiling(usual_kernels, n_processes, n_bytes)
