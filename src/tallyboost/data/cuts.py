"""Placing the cuts between a column's bins.

A column with at most `max_bin` distinct values gets a bin for each, however rare. Other columns get
weighted quantiles of a sample of rows.

The loops are Numba's, imported on first use. As chains of short NumPy calls, they would keep threads
waiting for the GIL.
"""

from collections.abc import Sequence

import numpy as np

from tallyboost import hashing
from tallyboost.arrays import Array, namespace, row_ranges, to_host
from tallyboost.backends.blocks import UNLISTED_CAPACITY
from tallyboost.backends.protocol import Backend
from tallyboost.backends.threads import ThreadPool
from tallyboost.data.reader import Reader
from tallyboost.model.schema import BINS
from tallyboost.weights import Weights

SAMPLE_ROWS = 1 << 17
_COLUMNS_PER_TASK = 16
_ROWS_PER_TASK = 1 << 18
_COPY_BYTES = 512 << 10
_UNWEIGHTED = np.empty(0, np.int64)


def sample_rows(n_rows: int, weights: Weights, threads: ThreadPool) -> np.ndarray:
    """Return about `SAMPLE_ROWS` rows of positive weight: those whose numbers have the smallest hashes."""
    if weights.n_positive <= SAMPLE_ROWS:
        return weights.positive(np.arange(n_rows))
    from tallyboost.backends.cpu.binning import find_hits

    key = hashing.draws_key(0, hashing.Purpose.CUT_SAMPLE)
    limit = hashing.threshold(SAMPLE_ROWS / weights.n_positive)

    def hits(rows: slice) -> np.ndarray:
        found = np.empty(rows.stop - rows.start, np.int64)
        return found[: find_hits(key, limit, rows.start, rows.stop, found)].copy()

    sample = np.concatenate(threads.map(hits, row_ranges(n_rows, _ROWS_PER_TASK)))
    return sample if weights.values is None else sample[weights.values[sample] > 0]


def find_cuts(
    reader: Reader,
    columns: Sequence[int],
    sample: np.ndarray,
    weights: Weights,
    max_bin: int,
    backend: Backend,
) -> dict[int, np.ndarray | None]:
    """Return the cuts of each of `columns`, or None for one with no values. `backend` holds the table."""
    integers, _ = weights.integers()
    sample_weights = None if integers is None else integers[sample]
    cuts: dict[int, np.ndarray | None] = {}
    few_values: dict[int, np.ndarray] = {}
    wanted = set(columns)

    def study(group: slice, values: np.ndarray) -> None:
        for column in wanted.intersection(range(group.start, group.stop)):
            distinct, totals = tally(values[column - group.start], sample_weights)
            cuts[column] = place_cuts(distinct, totals, max_bin)
            if len(distinct) <= max_bin:
                few_values[column] = distinct.copy()  # a view would keep the whole sample

    groups = row_ranges(
        reader.n_columns, min(_COLUMNS_PER_TASK, -(-reader.n_columns // backend.threads.size))
    )
    if reader.on_gpu:  # only this thread is on the caller's device and stream
        index = backend.asarray(sample)
        for batch in row_ranges(len(groups), backend.threads.size):
            fetched = [(group, _by_column(reader.read(index, group))) for group in groups[batch]]
            backend.threads.run(lambda item, _: study(*item), fetched)
    elif reader.is_sparse:
        sampled = reader.sparse_sample(sample)
        backend.threads.run(
            lambda group, _: study(group, _by_column(sampled.read(slice(None), group))), groups
        )
    else:
        backend.threads.run(lambda group, _: study(group, _gather(reader, sample, group)), groups)

    if len(sample) < weights.n_positive:
        _add_rare_values(few_values, reader, weights, max_bin, backend)
    for column, distinct in few_values.items():
        cuts[column] = _between(distinct[:-1], distinct[1:]) if len(distinct) else None
    return cuts


def _by_column(block: Array) -> np.ndarray:
    return to_host(namespace(block).ascontiguousarray(block.T))


def _gather(reader: Reader, sample: np.ndarray, group: slice) -> np.ndarray:
    values = np.empty((group.stop - group.start, len(sample)), reader.dtype)
    # Transposing is fast only within the cache.
    for rows in row_ranges(len(sample), _COPY_BYTES // values[:, :1].nbytes):
        values[:, rows] = reader.read(sample[rows], group).T
    return values


def _add_rare_values(
    few_values: dict[int, np.ndarray], reader: Reader, weights: Weights, max_bin: int, backend: Backend
) -> None:
    """Add the values that the sample missed, and drop the columns that then have too many."""
    pending = sorted(few_values)
    while pending:
        listed = np.full((len(pending), BINS), np.nan, reader.dtype)
        for row, column in zip(listed, pending, strict=True):
            row[: len(few_values[column])] = few_values[column]
        finds = backend.ingest().find_unlisted(reader, np.array(pending, np.int32), listed, weights.values)
        searched, pending = pending, []
        for column, found in zip(searched, finds, strict=True):
            few_values[column] = np.union1d(few_values[column], found)
            if len(few_values[column]) > max_bin:
                del few_values[column]
            elif len(found) >= UNLISTED_CAPACITY:
                pending.append(column)


def tally(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values other than NaN, in order, and the total integer weight of each."""
    from tallyboost.backends.cpu.binning import merge_repeats

    if weights is None:
        ordered, weights = np.sort(values), _UNWEIGHTED
    else:
        order = np.argsort(values)
        ordered, weights = values[order], weights[order]
    totals = np.empty(len(ordered), np.int64)
    count = merge_repeats(ordered, weights, totals)
    return ordered[:count], totals[:count]


def place_cuts(distinct: np.ndarray, totals: np.ndarray, max_bin: int) -> np.ndarray:
    """Return cuts that share the weight evenly, without spending more than one bin on any value."""
    if len(distinct) <= max_bin:
        return _between(distinct[:-1], distinct[1:])
    from tallyboost.backends.cpu.binning import find_bin_ends

    ends = np.empty(max_bin - 1, np.int64)
    ends = ends[: find_bin_ends(totals, max_bin, ends)]
    return _between(distinct[ends], distinct[ends + 1])


def _between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a float64 cut with `low <= cut < high`, halfway where there is room."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    with np.errstate(invalid="ignore"):
        middle = np.minimum(low / 2 + high / 2, np.finfo(np.float64).max)
    cuts = np.where((low <= middle) & (middle < high), middle, low)
    return cuts + 0.0  # adding zero clears the sign of -0.0
