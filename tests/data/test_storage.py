"""Dataset files and pickles: what they keep, and what they refuse."""

import pickle
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tallyboost as tb
from tallyboost.data import storage
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.utils import paging
from tests import damage
from tests.resident import in_new_process, status

FIXTURES = Path(__file__).parent / "fixtures"
ROW = np.arange(64)
X = pd.DataFrame(
    {
        "number": np.where(ROW % 9 == 0, np.nan, ROW * 7 % 64 / 4),
        "few": np.array(["a", "b", "é"])[ROW % 3],
        "many": (ROW * 5 % 13).astype(str),
        "day": np.datetime64("2024-01-01") + ROW % 5,
        "nothing": np.nan,
    }
)
LABELS = np.array(["no", "yes"], object)[ROW * 7 % 64 // 32]
WEIGHT, MARGIN = 1.0 + ROW % 3, ROW % 2 / 4
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or limits a file's size")


def sample(y=LABELS, **options):
    return tb.Dataset(X, y, WEIGHT, MARGIN, max_bin=8, **options)


def fingerprint(*data, **given):
    model = tb.TallyClassifier(n_estimators=3, max_bin=8, min_samples_leaf=1).fit(*data, **given).model_
    assert not model.is_leaf.all()
    return model.fingerprint()


@pytest.fixture(scope="module")
def expected():
    return fingerprint(X, LABELS, WEIGHT, base_margin=MARGIN)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.bins"


def test_an_opened_dataset_is_mapped_and_trains_as_its_table(path, device, expected):
    sample(device=device).save(path)
    opened = tb.Dataset.open(path)
    assert paging.is_mapped(opened.binned.bins)
    assert opened.shape == X.shape
    assert fingerprint(opened, eval_set=[tb.Dataset(X, LABELS, None, MARGIN, reference=opened)]) == expected
    with pytest.raises(ValueError, match="binned with max_bin=8"):
        tb.TallyClassifier(max_bin=9).fit(opened)


def test_format_1_is_read_and_written_as_documented(path):
    sample(reference=tb.Dataset.open(FIXTURES / "v1.bins")).save(path)
    assert path.read_bytes() == (FIXTURES / "v1.bins").read_bytes()


def test_format_2_holds_the_queries(path):
    stored = tb.Dataset.open(FIXTURES / "v2.bins")
    made = tb.Dataset(X.assign(q=ROW // 8), ROW % 3, max_bin=8, qid="q", reference=stored)
    made.save(path)
    assert path.read_bytes() == (FIXTURES / "v2.bins").read_bytes()
    first, second = (tb.TallyRanker(n_estimators=2, max_bin=8).fit(own).model_ for own in (stored, made))
    assert (first.fingerprint(), stored.qid_column) == (second.fingerprint(), "q")


@pytest.mark.parametrize("name", ["v1.bins", "v1.pickle"])
def test_old_files_and_pickles_train_as_their_rows_do_on_the_same_cuts(name):
    path = FIXTURES / name
    old = tb.Dataset.open(path) if path.suffix == ".bins" else pickle.loads(path.read_bytes())
    assert fingerprint(old) == fingerprint(sample(reference=tb.Dataset.open(FIXTURES / "v1.bins")))


def test_a_pickle_is_the_file_and_takes_labels_that_a_file_cannot(path):
    sample(ROW / 2).save(path)
    pickled = pickle.dumps(sample(ROW / 2))
    assert path.read_bytes() in pickled
    assert b"BinnedTable" not in pickled
    paths = [PurePosixPath(str(row % 2)) for row in ROW]
    assert pickle.loads(pickle.dumps(sample(paths)))._examples.info.y.tolist() == paths
    with pytest.raises(TypeError, match="cannot save the label PurePosixPath"):
        sample(paths).save(path)


@pytest.mark.parametrize(
    "y",
    [
        None,
        ROW > 9,
        ROW.astype(">i2"),
        ROW.astype(np.float32),
        LABELS.astype("U"),
        LABELS.astype("S"),
        LABELS.astype("T"),
        np.array(["a", 1, 2.5, "1"], object)[ROW % 4],
        ROW.astype("M8[D]"),
        np.asfortranarray(np.column_stack([ROW, np.where(ROW % 2, np.nan, 1)])),
    ],
)
def test_targets_come_back_as_given(path, y):
    tb.Dataset(X, y).save(path)
    held = tb.Dataset.open(path)._examples
    assert_array_equal(held.info.y, y)
    assert y is None or held.info.y.dtype == (object if y.dtype.kind == "T" else y.dtype.newbyteorder("="))
    assert held.info.weight is held.info.margin is None


def test_saving_over_the_open_file(path, expected):
    sample().save(path)
    first = tb.Dataset.open(path)
    first.save(path)
    second = tb.Dataset.open(path)
    tb.Dataset(X[:3]).save(path)
    assert fingerprint(first) == fingerprint(second) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is truncated"),
        (b"a,b\n1,2\n" * 9, "is not a tallyboost dataset file"),
        (b"\x89TALLY\r\n" + bytes(99), "is not a tallyboost dataset file"),
        (storage.MAGIC + struct.pack("<IQQ", 3, 0, 0), "needs a newer tallyboost"),
        (storage.MAGIC + struct.pack("<IQQ", 1, 2**63, 2**63), "is truncated"),
    ],
)
def test_other_files_are_named(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=f"rows.bins .*{message}"):
        tb.Dataset.open(path)
    with pytest.raises(OSError, match="it is a folder"):
        tb.Dataset.open(path.parent)


def forged(entries=(), **cells):
    """Return the fixture with other header entries or first bytes of arrays, and a checksum that fits."""
    contents = (FIXTURES / "v1.bins").read_bytes()
    header, body = damage.unpack(contents)
    start = 64 * sum(column["n_cuts"] > 0 for column in header["columns"])
    for name, width in {"bins": 8, "codes": 4, "y": 4, "weight": 8, "margin": 8}.items():
        replacement = cells.get(name, b"")
        body[start : start + len(replacement)] = replacement
        start += 64 * width
    assert start == len(body)
    return damage.pack(contents, header | dict(entries), body)


def target(dtype, shape=(), labels=None):
    return {"y": {"dtype": dtype, "shape": shape}, "labels": labels}


def test_the_last_valid_bins_and_codes_pass():
    storage.from_bytes(forged(bins=bytes([8, 3, 8, 5, 1, 0]), codes=struct.pack("<i", 13)), "file")


@pytest.mark.parametrize(
    ("entries", "cells", "message"),
    [
        ({}, {"bins": bytes([9])}, "a bin is out of range"),
        ({}, {"bins": bytes([0, 4])}, "a bin is out of range"),
        ({}, {"bins": bytes([0, 0, 0, 0, 0, 1])}, "a bin is out of range"),
        ({}, {"codes": struct.pack("<i", 14)}, "a level's code"),
        ({}, {"codes": struct.pack("<i", -1)}, "a level's code"),
        ({}, {"y": struct.pack("<i", 2)}, "a label's code"),
        ({}, {"weight": struct.pack("<d", -1)}, "negative weight"),
        ({}, {"weight": struct.pack("<d", np.nan)}, "NaN"),
        ({}, {"weight": bytes(8 * 64)}, "weights are all 0"),
        ({}, {"margin": struct.pack("<d", np.inf)}, "margins are not all finite"),
        ({"n_rows": 2**30}, {}, "shorter than its header says"),
        ({"n_rows": 0}, {}, "number of rows"),
        ({"n_rows": 64.0}, {}, "not a whole number"),
        ({"margin": {"dtype": "<f8", "shape": [2**60]}}, {}, "shorter than its header says"),
        ({"margin": {"dtype": "<f8", "shape": []}}, {}, "not a table of numbers"),
        ({"weight": {"dtype": "|S8", "shape": []}}, {}, "not a list of numbers"),
        ({"weight": None}, {}, "longer than its header says"),
        ({"max_bin": 7}, {}, "more bins than max_bin"),
        ({"max_bin": 999}, {}, "max_bin=999"),
        ({"encodings": [2]}, {}, "it has encodings"),
        (target("|O"), {}, "type is unknown"),
        (target("<i4", [1]), {}, "shape is wrong"),
        (target("<i4", labels=[[], []]), {}, "not text or a number"),
        (target("<i4", labels="ab"), {}, "labels are not a list"),
        (target("<f4"), {"y": struct.pack("<f", np.nan)}, "targets are not all finite"),
        (target("<U1"), {"y": b"\xff" * 4}, "not of its array's type"),
        (target("|b1", [4]), {"y": b"\x02"}, "not of its array's type"),
    ],
)
def test_a_valid_checksum_does_not_excuse_invalid_contents(entries, cells, message):
    with pytest.raises(storage.DatasetFileError, match=f"file is corrupt: .*{message}"):
        storage.from_bytes(forged(entries, **cells), "file")


def save_and_open_a_large_file(path):
    """Return the most that Python allocates, and the resident bytes that are left."""
    small = tb.Dataset(np.eye(40))._examples
    table = type(small.table)(small.table.schema, np.ones((1_000_000, 40), np.uint8), {})
    large = tb.Dataset._of(small.of_table(table, MetaInfo(np.ones(1_000_000))))
    before = status("VmRSS")
    tracemalloc.start()
    large.save(path)
    opened = tb.Dataset.open(path)
    opened.save(path)
    return tracemalloc.get_traced_memory()[1], status("VmRSS") - before


@linux_only
def test_a_large_file_is_neither_copied_nor_left_in_memory(path):
    allocated, left = in_new_process(save_and_open_a_large_file, path)
    assert allocated < 8 << 20
    assert left < 16 << 20 < path.stat().st_size / 2


@linux_only
def test_a_full_disk_leaves_the_old_file_and_nothing_else(path):
    script = f"""
import resource, sys, tallyboost
dataset = tallyboost.Dataset.open({str(FIXTURES / "v1.bins")!r})
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
dataset.save({str(path)!r})
"""
    path.write_text("old")
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f"File too large: {str(path)!r}" in result.stderr
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]
