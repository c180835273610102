"""Target means are the same over any workers and within any scratch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tallyboost as tb
from tallyboost.data.encoding.level_sums import CodedColumns, EarlierRows, TargetStatistics
from tallyboost.data.encoding.target_means import Levels, TargetEncoder, count_encodings, min_scratch
from tallyboost.exact.communicator import Shard
from tallyboost.exact.weights import Weights
from tallyboost.utils.threads import ThreadPool
from tallyboost.utils.tiles import Tiling
from tests.vectors import WEIGHTS, examples_of, on_workers, traced


def problem(n_rows, n_levels, task, kind):
    """The rows of y hold two columns of codes, and then the targets."""
    rng = np.random.default_rng(0)
    levels = np.arange(n_levels, dtype=np.float32).repeat(2)
    schema = tb.Dataset(np.column_stack([levels, levels % 300]), categorical_features=[0, 1]).binned.schema
    codes = [rng.integers(0, len(column.levels) + 1, n_rows) for column in schema.columns]
    target = rng.integers(0, 12, (11 if task == "outputs" else 1, n_rows)).astype(np.float32)
    if task == "outputs":
        target[rng.random(target.shape) < 0.2] = np.nan
    return schema, examples_of(np.vstack([codes, target]).T, WEIGHTS[kind](rng, n_rows))


def inputs(examples):
    codes = dict(enumerate(np.ascontiguousarray(examples.info.y[:, :2].T, np.int32)))
    target = np.ascontiguousarray(examples.info.y[:, 2:].T, np.float32)
    return codes, target, Weights.of(examples.info.weight, examples.shard)


def encode(schema, given, task, time_ordered, n_threads, spare):
    """Return a function that encodes, and the scratch that it is allowed."""
    n_classes, shard, threads = 12 if task == "classes" else None, given[2].shard, ThreadPool(n_threads)
    n_targets = n_classes or len(given[1])
    columns = [Levels(codes, len(schema.columns[p].levels) + 1) for p, codes in given[0].items()]
    n_codes = [column.n_codes for column in columns]
    scratch = min_scratch(n_codes, shard.n_rows, shard.total_rows, n_targets, False) + spare
    bins = np.zeros((shard.n_rows, count_encodings(schema, n_targets)), np.uint8)

    def work():
        encoded = TargetEncoder(*given[1:], n_classes, 3, time_ordered, threads, scratch).encode(columns)
        for rows, own in encoded.row_bins:
            bins[rows] = own
        threads.close()
        return np.concatenate(encoded.level_bins), bins

    return work, scratch


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize(
    ("task", "kind", "n_rows"),
    [("one", "none", 135_000), ("classes", "whole with zeros", 2000), ("outputs", "small with zeros", 2000)],
)
def test_workers_encode_as_one_process_does(task, kind, n_rows, time_ordered):
    schema, whole = problem(n_rows, 400, task, kind)
    level_bins, bins = encode(schema, inputs(whole), task, time_ordered, 2, 1 << 26)[0]()
    assert bins.all()
    for found, rows in on_workers(whole, lambda e: encode(schema, inputs(e), task, time_ordered, 1, 0)[0]()):
        assert_array_equal(found[0], level_bins)
        assert_array_equal(found[1], bins[rows])


def test_earlier_rows_against_a_loop():
    codes, target, weights = inputs(problem(500, 300, "one", "fractional")[1])
    stats = TargetStatistics(target, weights, None, 0, Tiling())
    sums = EarlierRows(CodedColumns([codes[0] % 7], [0, 7], stats, ThreadPool(1), 1, 64), Shard.whole(500))
    found = np.hstack([seen(0, slice(None)) for _, seen in sums.sweep()])
    running = np.zeros((2, 7), np.int64)
    for code, own, seen in zip(codes[0] % 7, stats[:].T, found.T, strict=True):
        assert_array_equal(seen, running[:, code])
        running[:, code] += own
    assert_array_equal(sums.totals, running)


@pytest.mark.parametrize("time_ordered", [False, True])
@pytest.mark.parametrize(
    ("task", "n_rows", "n_levels", "spare"),
    [
        ("one", 200_000, 300, 0),
        ("one", 200_000, 300, 1 << 24),
        ("classes", 9000, 20_000, 0),
        ("outputs", 9000, 300, 0),
    ],
)
def test_scratch_holds(task, n_rows, n_levels, spare, time_ordered):
    schema, whole = problem(n_rows, n_levels, task, "fractional")
    work, scratch = encode(schema, inputs(whole), task, time_ordered, 4, spare)
    work()  # loads the kernels
    peak = sum(traced(work)[1:])
    assert (scratch - spare) / 3 < peak <= scratch
