import gzip
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tallyboost as tb
from tallyboost.data.columns import Categories, Times
from tallyboost.data.files.table import open_table

CLEAN = "a,b\n1,x\n2,y\n"


def read(contents=None, name="file.csv"):
    if contents is not None:
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    with open_table([Path(name)], 1) as table:
        wanted = [(cells, cells.guess_kind("use the flag")) for cells in table.select(table.names)]
        (batch,) = table.reader(wanted)()
        return dict(zip(table.names, map(as_list, batch), strict=True))


def as_list(values):
    if isinstance(values, Categories):
        return [values.levels[code] if code >= 0 else None for code in values.codes]
    if isinstance(values, Times):
        return values.ticks.values.astype("M8[us]").tolist()
    return np.ma.array(values.values, mask=values.missing).tolist()


def column(*cells):
    return read("a|b\n" + "".join(f"{cell}|0\n" for cell in cells))["a"]


@pytest.mark.parametrize(
    "contents",
    [
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("x\n", "x\n\n"),
        CLEAN.encode("utf-8-sig"),
        gzip.compress(CLEAN.encode(), mtime=0),
        '"a","b"\n"1","x"\n"2","y"',
    ],
)
def test_ways_to_save_one_table(contents):
    assert read(contents) == {"a": [1, 2], "b": ["x", "y"]}


@pytest.mark.parametrize("name", ["it's.csv", "[f]ile.csv", "*.csv", "~", "key=value/file.csv"])
def test_a_file_name_is_taken_literally(name):
    Path("key=value").mkdir()
    Path("file.csv").write_text("a,b\n9,other\n")
    assert read(CLEAN, name) == {"a": [1, 2], "b": ["x", "y"]}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "7", ""], ["007", "7", None]),
        (["1.5", "NA", "?", "", "-inf", "1e3"], [1.5, np.nan, np.nan, np.nan, -np.inf, 1000]),
        (["NA", "None", "#1", '"x|""y""\nz"'], [None, "None", "#1", 'x|"y"\nz']),
        (["TRUE", "false", ""], [True, False, None]),
        ([2**62 + 1, "", -3], [2**62 + 1, None, -3]),
        ([2**64 - 1, 0], [2**64 - 1, 0]),
        ([1] * 30_000 + [1.5], [1] * 30_000 + [1.5]),
        (
            ["2024-01-02", "2024-01-02T03:00+02:00"],
            np.array(["2024-01-02", "2024-01-02T01"], "M8[s]").tolist(),
        ),
    ],
)
def test_values(cells, expected):
    np.testing.assert_equal(column(*cells), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "oops"], "column 'a' has 'oops' in line 4, but needs a plain number"),
        (["$5", "$6"], "use the flag"),
        (["2024-01-31", "2024-02-31"], "'2024-02-31' in line 3"),
        ([1, 10**30], "fit 64 bits"),
    ],
)
def test_unclear_cells_are_refused(cells, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        column(*cells)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no header"),
        ("a,b\n", "no data rows"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 does not have"),
        ("a,b\n1,2\n3\n5,6\n", "line 3 does not have"),
        ('a,b\n1,"x\n3,4\n', "quote that is not closed"),
        pytest.param(f"a,b\n1,2\n{'x' * 9_000_000},4\n", "line 3 is longer", id="long line"),
        (b"PK\x03\x04", "workbook"),
        (b"PAR1 cut short", "cannot read file.csv"),
    ],
)
def test_broken_files_are_refused(contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


def test_parquet_keeps_its_names_and_types():
    columns = {"a": ["1", "2"], "A": [2**62 + 1, None], "d": [Decimal(2**62 + 1), Decimal(0)]}
    pq.write_table(pa.table(columns), "file.parquet")
    assert read(name="file.parquet") == columns


def test_the_flag_settles_a_mixed_column(succeeds, fails):
    Path("file.csv").write_text("a,b,y\n1,1,1\n2,2,2\nmany,1,3\n")
    command = "train file.csv --target y --output model --n-estimators 1"
    assert "--categorical-features" in fails(command)
    succeeds(f"{command} --categorical-features a,b")
    assert [c.levels for c in tb.load("model").model_.schema.columns] == [("1", "2", "many"), (1, 2)]
    succeeds("predict model file.csv --output out.csv")


def test_a_separator_at_the_end_of_each_line_adds_no_feature(succeeds):
    Path("file.csv").write_text("a,y,\n1,1,\n2,2,\n")
    succeeds("train file.csv --target y --output model --n-estimators 1")
    assert tb.load("model").model_.schema.names == ("a",)


def predictions(succeeds, contents, flags=""):
    Path("new.csv").write_text(contents)
    printed = succeeds(f"predict model new.csv --output out.csv {flags}")
    return Path("out.csv").read_text().split()[1:], printed


@pytest.mark.parametrize("in_python", [False, True])
def test_predict_keeps_to_what_training_was_told(succeeds, fails, in_python):
    rows = [f"0{i % 9 + 1}/0{i % 7 + 1}/2024;{i % 5 + 1},234;{i % 7 + i % 5}\n" for i in range(300)]
    Path("file.csv").write_text("day;size;y\n" + "".join(rows) + "-;-;0\n")
    if in_python:
        dataset = tb.Dataset.from_files("file.csv", "y", day_first=True, decimal=".", missing="-")
        tb.TallyRegressor(n_estimators=9).fit(dataset).save("model")
    else:
        command = "train file.csv --target y --output model --n-estimators 9 --missing=-"
        assert "Pass --day-first or --month-first" in fails(command)
        succeeds(f"{command} --day-first --decimal . --valid file.csv")
    expected, _ = predictions(succeeds, "day,size\n2024-07-01,5234\n,\n2024-01-07,5234\n")
    assert len(set(expected)) == 3
    assert predictions(succeeds, "SIZE;Day\n5,234;01/07/2024\n-;-\n5,234;07/01/2024\n")[0] == expected
    assert predictions(succeeds, "day,size\n07/01/2024,5234\n", "--month-first")[0] == expected[:1]
    found, printed = predictions(succeeds, "day,size\n07/01/2024,5234\n07/13/2024,1\n")
    assert found[0] == expected[0]
    assert "'07/13/2024' in line 3, so it is read with the month first, unlike in training" in printed


def test_a_file_without_a_header(succeeds, fails):
    Path("file.csv").write_text("".join(f"{'ab'[i % 2]}, {i % 2}, ?\n" for i in range(99)) + "a, 0, x\n")
    command = "train file.csv --target column1 --output model --n-estimators 9"
    assert "--no-header" in fails(command)
    succeeds(f"{command} --no-header")
    for contents in ("a, 1, x\nb, 0, x\n", "1, x\n0, ?\n", "column3,column2\nx,1\nx,0\n"):
        assert predictions(succeeds, contents)[0] == ["b", "a"]
    Path("new.csv").write_text("7, 1, x\n")
    assert "'column2' could be a feature" in fails("predict model new.csv --id column2 --output out.csv")


def test_advice_can_be_pasted_into_a_shell(fails):
    Path("file.csv").write_text("a,y\n1,1\n2,1\n#DIV/0!,1\n")
    assert "--missing '#DIV/0!' " in fails("train file.csv --target y --output model")


def test_an_ignored_column_shifts_no_other(succeeds, fails):
    Path("file.csv").write_text("".join(f"0,{'ab'[i % 2]},{i % 2},{i}\n" for i in range(99)))
    printed = succeeds(
        "train file.csv --no-header --target column2 --ignore column4 --output model --no-score"
    )
    assert "number columns (2): 'column1', 'column3'\n" in printed
    for contents, flags in {"0,?,1,0\n": "", "0,1\n": "", "0,1,0\n": "--ignore column3"}.items():
        assert predictions(succeeds, contents, flags)[0] == ["b"]
    assert "takes exactly 2 columns" in fails("predict model new.csv --output out.csv")
    assert "column that is needed" in fails("predict model file.csv --ignore column3 --output out.csv")


@pytest.mark.parametrize(
    ("contents", "flags", "n_rows", "told"),
    [
        ("a,b\n1,2\n\n,\n3,4\n", "", 3, "read the empty row in line 4 as missing values"),
        ("a,b\n1,2\n,\n3,4\n", "--skip-empty-rows", 2, ""),
        ("a,b\n1,2\n,\n,\n", "", 1, "skipped the empty row in line 3 and 1 more"),
        ("a,b\n1,2\n,\n,\n", "--keep-empty-rows", 3, ""),
        ("id,a,b\n1,,\n,,\n2,3,4\n", "", 2, "skipped the empty row in line 3"),
    ],
)
def test_predict_tells_what_it_does_with_empty_rows(succeeds, contents, flags, n_rows, told):
    tb.TallyRegressor(n_estimators=1).fit(pa.table({"a": [1, 2], "b": [3, 4]}), [1, 2]).save("model")
    found, printed = predictions(succeeds, contents, flags)
    assert len(found) == n_rows
    assert told in printed


def test_a_word_that_was_a_category_in_training_stays_one(succeeds):
    X = pa.table({"a": ["NA", "Zürich", None] * 40})
    model = tb.TallyRegressor(n_estimators=3).fit(X, [0, 1, 2] * 40)
    model.save("model")
    found, printed = predictions(succeeds, "a\nNA\nZu\N{COMBINING DIAERESIS}rich\n?\n")
    assert found == list(map(str, model.predict(X[:3]).tolist()))
    assert "warning" not in printed
