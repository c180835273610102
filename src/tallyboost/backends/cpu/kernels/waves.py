"""The steps of a wave, as a table that the launcher runs, and the kernels that write their sizes into it.

Costs are rough nanoseconds. The units of `PARTITION` are the segments in memory, which are all unless paged.
"""

import numpy as np

from tallyboost.backends.cpu.kernels.histogram import plan_chunks
from tallyboost.backends.cpu.kernels.partition import count_rows
from tallyboost.backends.cpu.runtime.launch import Parallel, Task

PARTITION, PREFER_SMALLER, PLAN_SEARCH, BUILD, MERGE, SEARCH, CHOOSE, SELECT, PLAN_PARTITION, N_STEPS = range(
    10
)

MOVE_COST = 4  # for each row


@Parallel
def plan_partition(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    ranges: np.ndarray,
    new_node_rows: np.ndarray,
    steps: np.ndarray,
) -> None:
    status, step, n_moving = statuses[0], steps[PARTITION], 0
    for left in range(status.first_new, status.n_nodes, 2):
        n_moving += count_rows(ranges[nodes[left].parent], np.int64(0), ranges.shape[1])
    for node in range(len(new_node_rows)):
        new_node_rows[node] = 0
    step.cost = MOVE_COST * n_moving * step.n_units // ranges.shape[1]
    step.n_units *= not status.done


@Parallel
def plan_search(
    task: Task,
    statuses: np.ndarray,
    nodes: np.ndarray,
    builds: np.ndarray,
    max_small_rows: np.ndarray,
    features: np.ndarray,
    ranges: np.ndarray,
    n_pairs: int,
    units_per_chunk: int,
    n_shares: np.ndarray,
    max_rows: int,
    chunks: np.ndarray,
    order: np.ndarray,
    partial_slots: np.ndarray,
    steps: np.ndarray,
) -> None:
    first, n_builds, n_bins = steps[PARTITION].first, statuses[0].n_builds, 0
    page = first, first + steps[PARTITION].n_units
    n_chunks, n_partials, n_rows = plan_chunks(
        builds[:n_builds],
        nodes,
        max_small_rows[0],
        ranges,
        page,
        n_shares[0],
        max_rows,
        chunks,
        order,
        partial_slots,
    )
    for f in range(len(features)):
        n_bins += features[f].n_bins
    build, merge, search = steps[BUILD], steps[MERGE], steps[SEARCH]
    build.n_units = n_chunks * units_per_chunk
    build.cost = n_pairs * (n_rows * len(features) + n_chunks * n_bins)
    merge.n_units, merge.cost = len(features) * (n_partials > 0), n_pairs * n_partials * n_bins
    search.n_units = n_builds * len(features)
    search.cost = n_pairs * (
        n_builds * 150 * len(features) + min(n_chunks + n_builds // 3, n_builds) * 4 * n_bins
    )
    choose = steps[CHOOSE]
    choose.n_units = statuses[0].n_nodes - statuses[0].first_new
    choose.cost = choose.n_units * (3 * len(features) + n_pairs * n_bins // len(features))
