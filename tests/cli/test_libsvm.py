"""LibSVM files give the model of the matrix that they were written from, in Python and by the commands."""

import bz2
import gzip
import io
import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import tallyboost as tb
from tallyboost.data.inputs.sparse_rows import SparseRows
from tests.sparse.tables import is_sparse, make_sparse

CLEAN = "1 1:0.5 3:2\n-1 2:1e-3\n1\n-1 1:-4 2:nan 4:7\n"
DENSE, LABELS = np.array([[0.5, 0, 2, 0], [0, 1e-3, 0, 0], [0, 0, 0, 0], [-4, np.nan, 0, 7]]), [1, -1, 1, -1]
FEW = "--n-estimators 3 --output model"


def matrix(seed=0):
    """Return values that text holds exactly. Only seed 0 has the first and the last column, which matter."""
    X, y = make_sparse(400, seed=seed, dtype=np.float64)
    X = np.nan_to_num(X.toarray()).round(3)
    X[:, [0, -1]] = np.random.default_rng(0).integers(0, 2, (400, 2)) * (seed == 0)
    return sparse.csr_array(X), (y + 9 * X[:, 0] - 9 * X[:, -1]).round(3)


def dump(name, X, y, **options):
    X = sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    dump_svmlight_file(X, y, file := io.BytesIO(), **options)
    compress = {".gz": gzip.compress, ".bz2": bz2.compress}.get(Path(name).suffix, bytes)
    Path(name).write_bytes(compress(file.getvalue()))
    return name


def load(contents, name="rows", **options):
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return tb.Dataset.from_files(name, **options)


def contents_of(dataset):
    table, info = dataset.binned, dataset.as_examples().info
    return table.schema.columns, table.bins.tolist(), None if info.y is None else info.y.tolist()


def fingerprint(model):
    return model.model_.fingerprint()


def predictions():
    return np.loadtxt("out.csv", skiprows=1, ndmin=1)


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr("tallyboost.data.files.text.BLOCK", 500)
    monkeypatch.setattr("tallyboost.data.files.libsvm._BATCH_ENTRIES", 700)


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("zero_based", [True, False])
def test_several_files_and_an_eval_set_that_lacks_the_outer_columns(zero_based, monkeypatch):
    (X, y), (other, labels) = matrix(), matrix(1)
    both, targets = sparse.vstack([other, X], "csr"), np.r_[labels, y]
    model = tb.TallyRegressor(n_estimators=3).fit(
        both.toarray(), targets, eval_set=[(other.toarray(), labels)]
    )
    expected = fingerprint(model), model.evals_result_
    monkeypatch.delattr(SparseRows, "__getitem__")  # which makes dense blocks
    files = dump("a.gz", other, labels, zero_based=zero_based), dump("b.bz2", X, y, zero_based=zero_based)
    tb.Dataset.from_files(files).save("rows.bins")
    train = tb.Dataset.open("rows.bins")
    assert is_sparse(model.fit(train, eval_set=[tb.Dataset.from_files("a.gz", reference=train)]))
    assert (fingerprint(model), model.evals_result_) == expected


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("zero_based", [True, False])
def test_train_and_predict(zero_based, succeeds):
    (X, y), (other, labels) = matrix(), matrix(1)
    dump("train", X, y, zero_based=zero_based), dump("test", other, labels, zero_based=zero_based)
    printed = succeeds(f"train train {FEW}")
    assert f"number columns (200): the indices {1 - zero_based} to {200 - zero_based}" in printed
    assert "held-out mse" in printed
    expected = tb.TallyRegressor(n_estimators=3).fit(X.toarray(), y, eval_set=[(other.toarray(), labels)])
    assert fingerprint(tb.load("model")) == fingerprint(expected)
    succeeds(f"train train --valid test {FEW}")
    assert tb.load("model").evals_result_ == expected.evals_result_
    pickle.loads(pickle.dumps(tb.load("model"))).save("model")
    succeeds("predict model test --output out.csv")
    assert np.array_equal(predictions(), expected.predict(other.toarray()))


def test_queries_make_a_ranker(succeeds, fails):
    (X, y), qid = matrix(), np.arange(400) % 30
    grades = np.digitize(y, [-3, 0, 4])
    dump("rows", X, grades, query_id=qid), dump("plain", X, grades)
    expected = fingerprint(tb.TallyRanker(n_estimators=3).fit(X.toarray(), grades, qid=qid))
    assert fingerprint(tb.TallyRanker(n_estimators=3).fit(tb.Dataset.from_files("rows"))) == expected
    assert "task: ranking" in succeeds(f"train rows {FEW}")
    assert fingerprint(tb.load("model")) == expected
    assert "task: regression" in succeeds(f"train rows --valid plain --task regression {FEW}")
    assert "plain has no qid" in fails(f"train rows --valid plain {FEW}")
    assert "plain has no qid" in fails(f"train plain --task ranking {FEW}")


def test_whole_labels_are_the_classes(succeeds):
    Path("rows").write_text(CLEAN.replace("\n1", "\n+1") * 9)
    assert "classes (2): -1, 1" in succeeds(f"train rows --no-score {FEW}")
    succeeds("predict model rows --proba --output out.csv")
    assert (
        Path("out.csv").read_text().replace('"', "").startswith("prediction,probability_-1,probability_1\n1,")
    )


SAVED = {
    "a byte-order mark": "\ufeff" + CLEAN,
    "joined files with marks": "\ufeff" + CLEAN.replace("\n1\n", "\n\ufeff1\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\n\n"),
    "comments": ('# "Grüße"\n' + CLEAN.replace("\n", " # 9:9 é\n")).encode("cp1252"),
    "tabs and spaces": " " + CLEAN.replace(" ", "\t ").replace("\n", " \n"),
    "signs and points": CLEAN.replace("1 1:", "1.0 1:").replace("\n1\n", "\n+1\n").replace("3:2", "3:+2."),
    "unsorted indices": CLEAN.replace("1:0.5 3:2", "3:2 1:0.5"),
    "explicit zeros": CLEAN.replace("\n1\n", "\n1 2:0 3:-0.0\n"),
    "from 0": re.sub(r"(\d):", lambda index: f"{int(index[1]) - 1}:", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_to_save_give_the_arrays_dataset(way):
    assert contents_of(load(SAVED[way], "rows.csv")) == contents_of(tb.Dataset(DENSE, LABELS))


def test_options_that_apply():
    assert contents_of(load("4 4\n" + CLEAN, skip_lines=1)) == contents_of(tb.Dataset(DENSE, LABELS))
    assert contents_of(load(CLEAN.encode("utf-16-be"), encoding="utf-16-be", target=None)) == contents_of(
        tb.Dataset(DENSE)
    )
    assert load(CLEAN, zero_based=True).shape == (4, 5)
    listed = {"categorical_features": [2]}
    assert contents_of(load(CLEAN, **listed)) == contents_of(tb.Dataset(DENSE, LABELS, **listed))


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yes 1:2", "'yes' in line 203, but needs a finite number there, as the row's label"),
        ("nan 1:2", "'nan' in line 203, but needs a finite number"),
        ("1:2 3:4", "'1:2' in line 203, .* To predict, any will do"),
        ("1,2 1:2", "'1,2' in line 203, .* Lists of labels are not read"),
        ("1 2:", "'2:' in line 203, but needs index:value"),
        ("1 2:1,5", "'2:1,5' in line 203, but needs index:value"),
        ("1 2 : 5", "'2' in line 203, but needs index:value"),
        ("1 -2:5", "'-2:5' in line 203, but needs index:value"),
        ("1 age:5", "'age:5' in line 203, but needs index:value"),
        ("1 1:5\xa02:5", "in line 203, but needs index:value"),
        ("1 3:5 1:1 3:6", "'3:6' in line 203, but needs each index once, and has '3:5' there too"),
        ("1 10000000:5", "'10000000:5' in line 203, but needs indices below 10,000,000"),
        (f"1 {'9' * 5000}:5", "'99.*' in line 203, but needs indices below 10,000,000"),
        ("1 qid:a 1:5", "'qid:a' in line 203, but needs a whole number"),
        ("1 qid:3 1:5", "a qid in line 203, but the first row has none"),
        ("1 1:5" + " " * 2_100_000, "line 203 is longer than 2,000,000 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(line, message):
    with pytest.raises(ValueError, match=f"^rows.*{message}"):
        load(f"# rows\n\n{CLEAN * 50}{line}\n{CLEAN}")


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("1 qid:1 1:1\n0 1:2\n", {}, "no qid in line 2, but the first row has one"),
        ("# nothing\n", {}, "rows has no data rows"),
        ("1\n0\n", {}, "no index:value, and so no features"),
        (gzip.compress(CLEAN.encode())[:-20], {}, "cut short"),
        ("1 1:1\n0 0:1\n", {"zero_based": False}, "index 0 in line 2, but zero_based=False says"),
        (CLEAN, {"target": "y"}, "LibSVM file, whose columns have no names: leave out target"),
        (CLEAN, {"weight": "w"}, "leave out weight"),
        (CLEAN, {"qid": "qid"}, "leave out qid"),
        (CLEAN, {"separator": " "}, "separator=' ' does not apply to rows, which is a LibSVM file"),
        (CLEAN, {"header": False}, "header=False does not apply"),
        (CLEAN, {"missing": "0"}, r"missing=\['0'\] does not apply"),
        ("a,y\n1,2\n", {"target": "y", "zero_based": True}, "zero_based=True is for LibSVM, but rows is not"),
        ("a,y\n1,2\n", {}, "no LibSVM file, so target must name a column"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_does_not_fit_the_format_is_refused(contents, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load(contents, **options)


def test_a_table_with_times_of_day_stays_a_table():
    assert load("y\tat\n1\t08:30\n0\t09:15\n", target="y").binned.schema.columns[0].kind == "time"
    assert load("1\t08:30\n0\t09:15\n", target="column1", header=False).binned.schema.names == ("column2",)


def test_the_commands_refuse_what_does_not_fit(fails):
    Path("rows").write_text("# rows\n" + CLEAN)
    Path("table").write_text("a,y\n1,2\n")
    for flags, message in {
        "--target y": "leave out --target",
        "--categorical-features a": "leave out --categorical-features",
        "--ignore a": "--ignore a does not apply to rows",
        "--task survival": "has one label",
        "--loss poisson": "rows has the label '-1' in line 3, but needs",
        "--valid table": "table has 'a,y' in line 1",
    }.items():
        assert message in fails(f"train rows {flags} {FEW}")
    assert "--target must name the column" in fails(f"train table {FEW}")


def test_indices_outside_those_of_the_training_files(succeeds, fails):
    Path("rows").write_text(CLEAN * 9)
    succeeds(f"train rows --task regression --no-score {FEW}")
    expected = tb.load("model").predict(DENSE[[0, 2, 1]])
    Path("later").write_text("0 1:0.5 3:2\n0 5:1 77:1\n0 2:1e-3\n")
    printed = succeeds("predict model later --output out.csv")
    assert "warning: later has the index 77 in line 2, but the columns in training were 1 to 4" in printed
    assert np.array_equal(predictions(), expected)
    Path("later").write_text("0 0:0.5 2:2\n0\n0 1:1e-3\n")
    assert "index 0 in line 1, but those in training started at 1" in fails(
        "predict model later --output a.csv"
    )
    succeeds("predict model later --zero-based --output out.csv")
    assert np.array_equal(predictions(), expected)
    assert "leave out --id" in fails("predict model rows --id a --output a.csv")


def test_a_model_of_other_data_needs_to_know_the_first_index(succeeds, fails):
    model = tb.TallyRegressor(n_estimators=3).fit(DENSE.repeat(9, axis=0), np.arange(36) // 9)
    model.save("model")
    Path("rows").write_text(CLEAN)
    succeeds("predict model rows --output out.csv")
    assert np.array_equal(predictions(), model.predict(DENSE))
    Path("rows").write_text("0 1:0.5 3:2\n")
    assert "Pass --zero-based or --one-based" in fails("predict model rows --output a.csv")
    succeeds("predict model rows --one-based --output out.csv")
    assert np.array_equal(predictions(), model.predict(DENSE[:1]))
    Path("rows").write_text("0 0:1 4:2\n")
    assert "index 4 in line 1, but the columns in training were 0 to 3" in fails(
        "predict model rows --output a.csv"
    )


@pytest.mark.slow
def test_memory_does_not_follow_the_files_size():
    lines = "".join(
        f"{row % 2} {' '.join(f'{100 * i + row % 97}:1' for i in range(40))}\n" for row in range(5000)
    )
    load(lines)
    Path("large").write_text(lines * 16)
    tracemalloc.start()
    try:
        dataset = tb.Dataset.from_files("large", max_bin=4, memory_limit="24MB", device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert dataset.binned.nonzeros.n_entries == 3_200_000
    assert peak < 36e6, "the limit and a batch, where the matrix alone takes 38 MB"
