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
        (["NA", "DE", "#1", '"x|""y""\nz"'], ["NA", "DE", "#1", 'x|"y"\nz']),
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
        ([1, 2, "oops"], "column 'a' has 'oops' in data row 3, but needs a plain number"),
        (["1,5", "2,5"], "'1,5' in data row 1"),
        (["$5", "$6"], "use the flag"),
        (["01/02/2024"], "'01/02/2024' in data row 1, but needs a date"),
        (["2024-01-31", "2024-02-31"], "'2024-02-31' in data row 2"),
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
        ("a,b\n1,2\n3,4\n5,6,7\n", "Line: 4"),
        ("a,b\n1,2\n3\n5,6\n", "Line: 3"),
        ('a,b\n1,"x\n3,4\n', "unterminated quote"),
        pytest.param(f"a,b\n1,2\n{'x' * 9_000_000},4\n", "Line: 3", id="long line"),
        (CLEAN.encode("utf-16"), "UTF-8"),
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
