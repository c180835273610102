"""A table gives the same model as a frame, and as any file that pandas or Polars writes from it."""

import datetime
import shutil
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

import tallyboost as tb
from tallyboost.data.files import parts, text
from tests.seeds import sweep

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _small_batches_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parts, "_BATCH_CELLS", 1)
    monkeypatch.setattr(parts, "_FEWEST_ROWS", 101)
    monkeypatch.setattr(text, "BLOCK", 1000)


def random_columns(seed, n=300):
    """Return columns that any format holds, and those that only a typed one does."""
    rng = np.random.default_rng(seed)

    def gaps(values, dtype=None):
        return pd.Series(values, dtype=dtype).mask(rng.random(n) < rng.choice([0, 0.1, 0.6]))

    seconds = pd.to_timedelta(rng.integers(-(10**8), 10**8, n), "s")
    moments = pd.Series(pd.Timestamp("2020-06-01") + seconds)
    words = rng.choice(["Zürich", 'a, "b"; c', "two\nlines", "東京", "C:\\dir\\", "None"], n)
    plain = {
        "float": gaps(
            (rng.normal(size=n) * 10.0 ** rng.integers(-7, 7)).astype("f4").astype(float).round(12)
        ),
        "rounded": gaps(rng.uniform(1, 999, n).round(3)),
        "integer": gaps(rng.integers(-50, 50, n), "Int64"),
        "small": rng.integers(0, 200, n, np.uint8),
        "flag": gaps(rng.random(n) < 0.5, "boolean"),
        "word": gaps(words, "str"),
        "padded": gaps([f"{code:03}" for code in rng.integers(0, 30, n)], "str"),
        "id": [f"u{user}" for user in rng.integers(0, 2 * n, n)],
        "category": gaps(pd.Categorical(rng.choice(["b", "a"], n), ["c", "b", "a"])),
        "moment": gaps(moments),
        "date": gaps(moments.dt.date),
        "time of day": gaps(moments.dt.time),
        "decimal": gaps([Decimal(int(cents)) / 100 + Decimal("0.00") for cents in rng.integers(0, 9999, n)]),
        "amount as text": gaps([f"{amount:,.2f}" for amount in rng.uniform(0, 5000, n)], "str"),
        "date as text": gaps(
            moments.dt.strftime(str(rng.choice(["%d.%m.%Y", "%m/%d/%y %I:%M %p", "%d %b %Y"])))
        ),
        "nothing": [None] * n,
    }
    beyond_excel = {
        "huge": gaps(2**62 + rng.integers(0, 99, n), "Int64"),
        "unsigned": np.uint64(2**63) + rng.integers(0, 99, n, np.uint64),
        "zoned": gaps((moments + seconds / 10**6).dt.floor("us").dt.tz_localize("UTC").dt.tz_convert("CET")),
    }
    of_pandas = {
        "duration": gaps(seconds / 100),
        "period": gaps(moments.dt.to_period(str(rng.choice(["D", "W", "M", "Q"])))),
    }
    typed = {
        "single": gaps(rng.normal(size=n).astype("f4")),
        "code": gaps([str(code) for code in rng.integers(0, 9, n)], "str"),
        "fractions as categories": gaps(pd.Categorical(rng.choice(["1.5", "2.5"], n))),
        "markers": rng.choice(["", " a", "a", "NA", "?"], n),
        "nanoseconds": pd.to_datetime(rng.integers(0, 40, n), unit="ns"),
        "bytes": gaps(rng.choice(np.array([b"a", b"\xff"], object), n)),
        "span": gaps(seconds),
    }
    categoricals = {
        "numbered": gaps(pd.Categorical(rng.integers(0, 9, n))),
        "scale": gaps(pd.Categorical(rng.choice(["low", "high"], n), ["low", "mid", "high"], ordered=True)),
        "rank": pd.Categorical(rng.integers(1, 6, n), ordered=True),
        "days": gaps(pd.Categorical(moments.dt.floor("300D"))),
    }
    groups = {"y": rng.normal(size=n).round(6)} | plain, beyond_excel, of_pandas, typed, categoricals
    return [pd.DataFrame(group) for group in groups]


def in_polars(*frames):
    frame = pl.from_pandas(pd.concat(frames, axis=1))
    return frame.with_columns(
        wide=pl.col("integer").cast(pl.Int128) * 2**40, enum=pl.col("category").cast(pl.Enum(["b", "c", "a"]))
    )


def shuffled(*frames):
    return pd.concat(frames, axis=1).sample(frac=1, random_state=0)


WRITERS = {
    "pandas.csv": lambda a, b, c, d, e: (shuffled(a, b, c), pd.DataFrame.to_csv),
    "pandas.xlsx": lambda a, b, c, d, e: (shuffled(a), pd.DataFrame.to_excel),
    "pandas.parquet": lambda *all: (shuffled(*all), lambda f, path: f.to_parquet(path, row_group_size=128)),
    "pandas.feather": lambda *all: (shuffled(*all), pd.DataFrame.to_feather),
    "polars.csv": lambda a, b, c, d, e: (in_polars(a, b), pl.DataFrame.write_csv),
    "polars.xlsx": lambda a, b, c, d, e: (in_polars(a).drop("wide", "enum"), pl.DataFrame.write_excel),
    "polars.parquet": lambda a, b, c, d, e: (in_polars(a, b, d).drop("wide"), pl.DataFrame.write_parquet),
    "polars.feather": lambda a, b, c, d, e: (in_polars(a, b, d).drop("wide"), pl.DataFrame.write_ipc),
    "int128.parquet": lambda a, b, c, d, e: (in_polars(a, b, d), pl.DataFrame.write_parquet),
    "int128.feather": lambda a, b, c, d, e: (in_polars(a, b, d), pl.DataFrame.write_ipc),
}


def assert_same_model(frame, path, **options):
    X = frame[[name for name in frame.columns if name != "y"]]
    expected, dataset = tb.Dataset(X, frame["y"]), tb.Dataset.from_files(path, "y", **options)
    assert dataset.binned.schema.names == expected.binned.schema.names
    for name, own, other in zip(
        X.columns, *(d.binned.schema.columns for d in (dataset, expected)), strict=True
    ):
        assert (own, own.is_duration) == (other, other.is_duration), name
    assert dataset.binned.bins.tolist() == expected.binned.bins.tolist()
    of_file, of_frame = (
        tb.TallyRegressor(n_estimators=3).fit(*data) for data in ([dataset], (X, frame["y"]))
    )
    assert of_file.model_.fingerprint() == of_frame.model_.fingerprint()
    read_later = tb.Dataset.from_files(path, None, reference=expected, **options)
    assert of_file.predict(X).tolist() == of_frame.predict(read_later).tolist()


@sweep(range(12), quick=(0, 1))
@pytest.mark.parametrize("name", WRITERS)
def test_a_random_frame_of_every_type(name, seed):
    frame, write = WRITERS[name](*random_columns(seed))
    write(frame, name)
    assert_same_model(frame, name)


RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "amount": RNG.normal(size=240).round(2),
        "y": RNG.normal(size=240).round(2),
        "year": np.repeat([9, 10, 11], 80),
        "region": np.tile(np.repeat(np.array(["a/b = c", "north", "süd", None]), 20), 3),
    }
)


@pytest.mark.parametrize("given", ["lake", "lake/*/*/*", "lake/year=*", "lake/**/*.parquet", "list"])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_partition_columns_are_features(library, given):
    if library == "pandas":
        shuffled(SALES).to_parquet("lake", partition_cols=["year", "region"])
    else:
        pl.from_pandas(SALES).write_parquet("lake", partition_by=["year", "region"])
    files = sorted(Path("lake").rglob("*.parquet"))
    for name in (
        "_SUCCESS",
        "_temporary/0/part.parquet",
        "year=9/.part.crc",
        f"{files[0].relative_to('lake')}.md5",
    ):
        Path("lake", name).parent.mkdir(parents=True, exist_ok=True)
        Path("lake", name).write_text("not data")
    X, y = SALES.drop(columns="y"), SALES["y"]
    dataset = tb.Dataset.from_files(files if given == "list" else given, "y")
    models = [tb.TallyRegressor(n_estimators=3).fit(*data) for data in ([dataset], (X, y))]
    assert models[0].model_.fingerprint() == models[1].model_.fingerprint()
    one = tb.Dataset.from_files("lake/year=10/region=north", "y", reference=dataset)
    assert sorted(models[0].predict(one)) == sorted(models[0].predict(X[100:120]))


def test_a_folder_is_read_in_the_order_of_its_numbers():
    Path("run=7").mkdir()
    Path("run=7/part.99.csv").touch()
    for number in range(12):
        SALES[20 * number : 20 * number + 20].to_csv(f"run=7/part.{number}.csv", index=False)
    assert_same_model(SALES, "run=7")


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compression_goes_by_the_contents(suffix):
    contents = SALES.to_csv(sep=";", decimal=",").encode("cp1252")
    if suffix == "zip":
        with zipfile.ZipFile("file.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/sales.csv", contents)
            archive.writestr("__MACOSX/export/._sales.csv", b"\0\5")
    else:
        with xopen(f"file.{suffix}", "wb", threads=0) as file:
            file.write(contents)
    assert_same_model(SALES, shutil.copy(f"file.{suffix}", "misnamed.bz2"))
    Path("short").write_bytes(Path(f"file.{suffix}").read_bytes()[:-30])
    with pytest.raises(ValueError, match="cannot read short, which may be damaged or cut short"):
        tb.Dataset.from_files("short", "y")


@pytest.mark.parametrize("write", ["to_csv", "to_parquet", "to_excel"])
def test_an_index_of_several_levels_is_no_feature(write):
    frame = SALES.set_axis(pd.MultiIndex.from_product([range(120), ["a", "b"]]))
    getattr(frame, write)(name := "file.xlsx")
    assert_same_model(frame, name)


def test_a_named_index_is_there_for_those_who_ask():
    SALES.set_index("y").to_parquet("file.parquet")
    assert_same_model(SALES, "file.parquet")
    assert tb.Dataset.from_files("file.parquet", "amount").binned.schema.names == ("year", "region")


def test_a_workbook_as_people_keep_it():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Read me": ["Sales are on the next sheet"]}).to_excel(
            book, sheet_name="Notes", index=False
        )
        pd.DataFrame().to_excel(book, sheet_name="Blank")
        SALES.to_excel(book, sheet_name="Sales", startrow=3, startcol=2, index=False, na_rep="n/a")
        book.sheets["Sales"].write(1, 2, "Sales by region")
    assert_same_model(SALES, "book.xlsx")
    with pytest.warns(
        UserWarning, match=r"read sheet 'Notes', and not 'Sales'. To choose, pass sheet='Sales'"
    ):
        assert tb.Dataset.from_files("book.xlsx", None).shape == (1, 1)
    with pytest.raises(ValueError, match=r"has no sheet 'Costs'. It has 'Notes', 'Blank', 'Sales'"):
        tb.Dataset.from_files("book.xlsx", "y", sheet="Costs")
    with pytest.raises(ValueError, match="column 'region' has 'a/b = c' in row 5, but needs a plain number"):
        tb.Dataset.from_files("book.xlsx", "y", weight="region", sheet="Sales")


def test_spark_escapes_quotes_with_backslashes():
    Path("file.csv").write_text('a,y\n"12\\" pipe, south",1\n"5\\"",2\n"a,\\\\\\"",3\nC:\\dir,4\n"x,\\",5\n')
    assert_same_model(
        pd.DataFrame({"a": ['12" pipe, south', '5"', 'a,\\"', "C:\\dir", "x,\\"], "y": range(1, 6)}),
        "file.csv",
    )


def test_columns_between_spaces():
    np.savetxt(
        "file.data", numbers := SALES[["amount", "year", "y"]], "%8.2f", header="amount year y", comments=""
    )
    assert_same_model(numbers, "file.data")
    Path("file.csv").write_text("start time\n" + "2024-01-01 10:00\n" * 3)
    assert tb.Dataset.from_files("file.csv", None).binned.schema.names == ("start time",)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        (
            "file",
            "% A comment\n\n@RELATION demo\n@attribute y real\n",
            "an ARFF file. .* scipy.io.arff.loadarff",
        ),
        ("file", '{"a": 1, "y": 2}\n', "a JSON file"),
        ("s3://bucket/*.parquet", None, "only local files are read. Download it"),
        ("delta/_delta_log/0.json", "{}", "Delta Lake .* deleted rows"),
    ],
)
def test_what_is_not_read_is_named_with_a_way_out(name, contents, message):
    if contents:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(contents)
    with pytest.raises(ValueError, match=message):
        tb.Dataset.from_files(name.partition("/_")[0], "y")


def test_a_model_that_took_durations_for_numbers_still_reads_them():
    spans = pd.DataFrame({"a": pa.array([datetime.timedelta(days=day) for day in range(60)]).to_pandas()})
    spans.to_parquet("file.parquet")
    ticks = spans.astype("int64")
    model = tb.TallyRegressor(n_estimators=3).fit(train := tb.Dataset(ticks, np.arange(60)))
    with pytest.warns(UserWarning, match="holds durations, but held numbers in training, so they count in"):
        new = tb.Dataset.from_files("file.parquet", None, reference=train)
    assert model.predict(new).tolist() == model.predict(ticks).tolist()


def test_the_far_dates_of_databases():
    ends = [datetime.datetime(2024, 1, 1), datetime.datetime(9999, 12, 31), None]
    frame = pa.table({"end": ends, "y": [0, 1, 2]})
    pq.write_table(frame, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert_same_model(frame.to_pandas(), "spark.parquet")
    for kind, largest in ((pa.date32(), np.int32(2**31 - 1)), (pa.timestamp("us"), np.int64(2**63 - 1))):
        ticks = np.array([1, 2, largest, -largest], largest.dtype)
        pq.write_table(pa.table({"end": pa.array(ticks).view(kind)}), "infinite.parquet")
        assert tb.Dataset.from_files("infinite.parquet", None).binned.bins[:, 0].tolist() == [1, 2, 0, 0]


def test_parquets_own_intervals():
    """DuckDB wrote the file, with intervals of 1 month, 36 hours and NULL."""
    frame = pd.DataFrame({"a": pd.to_timedelta(["30D", "36h", None]), "y": [0, 1, 2]})
    assert_same_model(frame, Path(__file__).parent / "fixtures" / "intervals.parquet")


def test_columns_that_cannot_be_one_are_refused():
    pd.DataFrame({"a": pd.to_datetime([1]), "b": pd.interval_range(0, 1)}).to_parquet("1.parquet")
    pd.DataFrame({"a": pd.to_timedelta([1]), "b": pd.interval_range(0, 1)}).to_parquet("2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet: column 'a' holds durations, but dates in 1\.parquet"):
        tb.Dataset.from_files(".", None, ignore="b")
    with pytest.raises(ValueError, match=r"column 'b' is a .*: flatten or remove it"):
        tb.Dataset.from_files("1.parquet", None)


@pytest.mark.parametrize("labels", [[False, True], [3, 7], ["no", "yes"]])
def test_a_categorical_target_keeps_its_labels(labels):
    SALES.assign(y=pd.Categorical(labels * 120)).to_parquet("file.parquet")
    model = tb.TallyClassifier(n_estimators=1).fit(tb.Dataset.from_files("file.parquet", "y"))
    assert list(map(repr, model.classes_.tolist())) == list(map(repr, labels))


def test_a_folders_name_does_not_count_among_a_headerless_files_columns():
    Path("run=1").mkdir()
    SALES.to_csv("run=1/file.csv", header=False, index=False)
    train = tb.Dataset.from_files("run=1", "column2", header=False)
    new = tb.Dataset.from_files(shutil.copy("run=1/file.csv", "."), None, reference=train)
    assert new.binned.bins.tolist() == train.binned.bins.tolist()
