"""Batches of any sizes give the bins of the whole table, and a source that changes is refused."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tallyboost.data.binning import cuts
from tests.data.streams import (
    AMPLE,
    LISTED,
    assert_same,
    awkward_frame,
    binned,
    read_batches,
    read_examples,
    retyped,
    weights_of,
)
from tests.seeds import sweep

X = np.random.default_rng(0).integers(0, 50, (60, 3)) / 2
Y = X[:, 0].copy()


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(cuts, "SAMPLE_ROWS", 100)


class Source:
    """Gives the batches of each pass in turn, and then the last again."""

    def __init__(self, *passes):
        self.passes, self.n_passes = passes, 0

    def __call__(self):
        self.n_passes += 1
        return iter(self.passes[min(self.n_passes, len(self.passes)) - 1])


def from_batches(source, listed=None, **options):
    return binned(read_batches(source, AMPLE, listed), listed=listed, **options)


def ranges(n_rows, seed):
    """Uneven, with an empty one at the start and two of one row at the end."""
    inner = np.random.default_rng(seed).integers(0, n_rows - 2, 5).tolist()
    bounds = [0, 0, *sorted(inner), n_rows - 2, n_rows - 1, n_rows]
    return list(map(slice, bounds, bounds[1:]))


@sweep(range(12), quick=(0, 1, 2, 9))
def test_any_batches_give_the_whole_tables_bins(seed):
    n_rows = [90, 700, 2000][seed % 3]
    frame, weight = awkward_frame(n_rows, seed, objects=seed >= 8), weights_of(n_rows, seed)
    y = np.arange(n_rows)
    source = Source(
        [(retyped(frame[r]), y[r], None if weight is None else weight[r]) for r in ranges(n_rows, seed)]
    )
    examples = read_batches(source, AMPLE, LISTED)
    assert_same(binned(examples), binned(read_examples(frame, y, weight)))
    np.testing.assert_equal((examples.info.y, examples.info.weight), (y, weight))
    assert source.n_passes <= (4 if seed >= 8 else 3)  # dates among text are sampled again
    assert_same(binned(read_batches(source, AMPLE, LISTED, sample_limit=20_000)), binned(examples))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table])
def test_two_passes_suffice_without_weights(library, device):
    frame = awkward_frame(600, 0, objects=False).drop(columns="merging")
    source = Source([(library(frame[rows]), None) for rows in ranges(600, 0)])
    assert_same(from_batches(source, LISTED, device=device), binned(read_examples(frame)))
    assert source.n_passes == 2


def test_distinct_values_that_become_one_are_counted_in_another_pass():
    column = np.full((5000, 1), 2**62) + np.arange(5000)[:, None] % 3 * 1024
    outside = np.setdiff1d(np.arange(5000), cuts.hits(0, 5000, 5000))
    column[outside[:300], 0], column[outside[-1]] = -(2**62) + np.arange(300), 2**62 + 2**20
    result = from_batches(Source([(column[:2500], None), (column[2500:], None)]))
    assert_same(result, binned(read_examples(column), listed=None))
    assert len(result[0].columns[0].cuts) == 4


def test_one_row_batches_in_a_reused_buffer():
    table = np.random.default_rng(0).normal(size=(600, 2))
    labels = np.array(["a", "bb", "ccc"])[np.arange(600) // 200]

    def make_batches():
        row, weight = np.empty((1, 2)), np.empty(1)
        for number in range(600):
            row[:], weight[:] = table[number], number % 3
            yield row, [str(labels[number])], weight

    examples = read_batches(make_batches, AMPLE)
    assert_array_equal(examples.info.y, labels)
    whole = read_examples(table, weight=np.arange(600) % 3)
    assert_same(binned(examples, listed=None), binned(whole, listed=None))


def test_sparse_batches_and_targets_that_widen():
    source = Source([(sparse.csr_array(X[:9]), np.ones((9, 2), int)), (X[9:], X[9:, :2])])
    examples = read_batches(source, AMPLE)
    assert_array_equal(examples.info.y, np.vstack([np.ones((9, 2)), X[9:, :2]]))
    assert_same(binned(examples, listed=[1]), binned(read_examples(X), listed=[1]))


def test_columns_are_matched_by_name_among_batches_and_to_a_reference():
    frame = pd.DataFrame(X, columns=list("abc"))
    source = Source([(frame[:9], None), (pd.DataFrame(), None), (frame[9:][list("cab")], None)])
    assert_same(from_batches(source), binned(read_examples(frame), listed=None))
    expected = binned(read_examples(frame[list("ca")]), listed=None)
    examples = read_batches(source, AMPLE, keeps_sample=False).aligned(("c", "a"), 2, "the reference")
    assert_same(binned(examples, schema=expected[0]), expected)


def named(**columns):
    return pd.DataFrame(columns), None


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([(X, Y), (X[:, :2], Y)], "batch 1 has other columns than batch 0: 2 columns, against 3"),
        ([named(a=[1]), named(a=[1]), named(b=[1])], "batch 2 has other columns.*'b'.*'a'"),
        (
            [named(a=[None]), named(a=[1]), named(a=["1"])],
            "'a' holds text in batch 2, but numbers in batch 1",
        ),
        ([named(a=["1"]), named(a=[1])], "'a' holds numbers in batch 1, but text in batch 0"),
        ([named(a=[1]), named(a=np.array([1], "M8[s]"))], "holds dates or durations in batch 1"),
        ([named(a=[1]), named(a=[{1}])], "cannot read column 'a' in batch 1"),
        ([(X, Y), (X, None)], "y is absent in batch 1, but numbers in batch 0"),
        ([(X, Y), (X, Y.astype(str))], "y is text in batch 1"),
        ([(X, Y), (X, X)], "y is 3 columns of numbers in batch 1"),
        ([(X, Y), (X, Y, Y)], "sample_weight is numbers in batch 1, but absent"),
        ([(X, Y), (X, Y[1:])], "y in batch 1 has length 59"),
        ([(X, Y, Y), (X, Y, -Y)], "sample_weight in batch 1 contains a negative"),
        ([(X, Y), X], r"batch 1 must be \(X, y\)"),
        ([(X[:0], Y[:0])], "no rows"),
        ([], "no rows"),
    ],
)
def test_batches_that_do_not_fit_together_are_named(batches, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_batches(Source(batches))


WORDS = np.array(["p", "q"] * 30)
FIRST = [(X, Y, Y), (X, Y, Y)]


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (FIRST, [], "batch 0 is missing"),
        (FIRST, FIRST[:1], "batch 1 is missing"),
        (FIRST, FIRST * 2, "batch 2 was not there"),
        (FIRST, [FIRST[0], (X[1:], Y[1:], Y[1:])], "batch 1 has 59 rows, but had 60"),
        (FIRST, [FIRST[0], (X[:, 1:], Y, Y)], "batch 1 has other columns"),
        (FIRST, [FIRST[0], (X[::-1], Y, Y)], "batch 1 has other values"),
        (FIRST, [FIRST[0], (X, Y[::-1], Y)], "batch 1 has other values"),
        (FIRST, [FIRST[0], (X, Y, Y[::-1])], "batch 1 has other values"),
        ([named(a=WORDS)], [named(a=WORDS[::-1])], "batch 0 has other values"),
        ([named(a=pd.array([0, None]))], [named(a=pd.array([None, 0]))], "batch 0 has other values"),
        ([(X, WORDS.astype(object))], [(X, WORDS[::-1].astype(object))], "batch 0 has other values"),
    ],
)
def test_a_source_that_changes_is_refused(first, later, message):
    with pytest.raises(ValueError, match=message):
        from_batches(Source(first, later))


def test_an_iterator_is_no_source():
    with pytest.raises(TypeError, match="must be a function"):
        from_batches(iter(FIRST))


def test_the_first_pass_holds_the_targets_once_and_no_more_than_the_sample():
    batch = np.random.default_rng(0).normal(size=(5000, 4))
    read_batches(Source([(batch, batch[:, 0])]), AMPLE)
    tracemalloc.start()
    try:
        y = read_batches(Source([(batch, batch[:, 0])] * 100), AMPLE).info.y
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * y.nbytes


def test_an_empty_list_is_an_empty_batch():
    assert_same(from_batches(lambda: [([], []), (X.tolist(), Y.tolist())]), from_batches(lambda: [(X, Y)]))


def test_a_source_that_returns_nothing_is_named():
    with pytest.raises(TypeError, match="make_batches must return an iterator of batches, not NoneType"):
        from_batches(lambda: None)
