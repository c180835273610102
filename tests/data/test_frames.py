"""Equal data gives equal models, whichever library and column type holds it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tallyboost as tb
from tallyboost.data.inputs.table import as_table

CODES = np.random.default_rng(0).integers(0, 6, 120)
Y = np.array([3.0, -1, 4, 1, -5, 9])[CODES]


def column(*values):
    """Six values, one for each value of the target."""
    return [values[code] for code in CODES]


def fit(X, y=Y, **parameters):
    exact = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "min_child_weight": 1}
    return tb.TallyRegressor(**exact | parameters).fit(X, y)


def pandas(dtype):
    return lambda values: pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def polars(dtype):
    return lambda values: pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def arrow(dtype, cast=None):
    def make(values):
        chunks = [pa.array(part, dtype) for part in (values[:7], values[7:])]
        return pa.table({"x": pa.chunked_array([cast(chunk) for chunk in chunks] if cast else chunks)})

    return make


def arrow_backed(dtype):
    return lambda values: arrow(dtype)(values).to_pandas(types_mapper=pd.ArrowDtype)


def zoned(values):
    return pd.DataFrame({"x": pd.to_datetime(values, utc=True).tz_convert("Asia/Kolkata")})


TEXT = ["b", "", "größe", "a", "None", None]
KINDS = {
    "integers": (
        column(-3, 0, 1, 7, 100, None),
        *map(pandas, ["float32", "Int8", "Int64", "Float64", "Sparse[float]"]),
        *map(polars, [pl.Int8, pl.Int64, pl.Int128, pl.Float32, pl.Decimal(10, 2)]),
        *map(arrow, [pa.int16(), pa.float64(), pa.decimal128(10, 2)]),
        arrow(pa.float32(), lambda chunk: chunk.cast(pa.float16())),
        arrow_backed(pa.int32()),
        lambda values: pa.record_batch({"x": values}),
        lambda values: pandas(object)([pd.NA if v is None else Decimal(v) for v in values]),
    ),
    "huge": (
        column(*(2**62 + step for step in range(5)), None),
        *map(pandas, ["Int64", "UInt64"]),
        *map(polars, [pl.Int64, pl.UInt64, pl.Int128]),
        arrow(pa.uint64()),
        arrow_backed(pa.int64()),
    ),
    "booleans": (
        column(True, False, True, False, True, None),
        *map(pandas, ["boolean", float]),
        polars(pl.Boolean),
        arrow(pa.bool_()),
        arrow_backed(pa.bool_()),
    ),
    "text": (
        column(*TEXT),
        *map(pandas, ["str", "string[python]", "string[pyarrow]", "category"]),
        pandas(pd.CategoricalDtype(["unused", *TEXT[4::-1]])),
        *map(polars, [pl.String, pl.Categorical, pl.Enum(["unused", *TEXT[:5]])]),
        *map(arrow, [pa.string(), pa.large_string(), pa.string_view(), pa.binary()]),
        arrow(pa.string(), pa.Array.dictionary_encode),
        arrow(pa.string(), lambda chunk: chunk.dictionary_encode("encode")),
        *map(arrow_backed, [pa.string(), pa.dictionary(pa.int8(), pa.string())]),
    ),
    "dates": (
        column(*(datetime.date(year, 2, 3) for year in (1901, 1969, 1970, 2024, 2200)), None),
        *map(pandas, ["datetime64[s]", "datetime64[ns]", "period[D]"]),
        zoned,
        lambda values: zoned(values).astype("category"),
        polars(pl.Date),
        *map(arrow, [pa.date32(), pa.date64()]),
        arrow_backed(pa.date32()),
    ),
    "instants": (
        column(*(datetime.datetime(2024, 3, 31, 1, 0, 0, 1000 * step) for step in range(5)), None),
        *map(pandas, ["datetime64[ms]", "datetime64[us]", "datetime64[ns]"]),
        zoned,
        lambda values: zoned(values).astype(object),
        lambda values: pl.from_pandas(zoned(values)),
        *map(polars, [pl.Datetime("ms"), pl.Datetime("ns")]),
        *map(arrow, [pa.timestamp("ms"), pa.timestamp("ns", "America/New_York")]),
        arrow_backed(pa.timestamp("us", "Europe/Berlin")),
    ),
    "durations": (
        column(*(datetime.timedelta(seconds=s) for s in (-5, 0, 0.001, 60, 1e6)), None),
        *map(pandas, ["timedelta64[ms]", "timedelta64[ns]"]),
        polars(pl.Duration("us")),
        arrow(pa.duration("ms")),
    ),
    "nanoseconds": (column(*map(pd.Timedelta, range(5)), None), pandas("timedelta64[ns]")),
    "times of day": (
        column(*(datetime.time(hour, 30) for hour in (0, 5, 9, 12, 23)), None),
        polars(pl.Time),
        arrow(pa.time32("s")),
    ),
}


@pytest.mark.parametrize(("kind", "index"), [(k, i) for k in KINDS for i in range(1, len(KINDS[k]))])
def test_column_types(kind, index):
    values, make = KINDS[kind][0], KINDS[kind][index]
    expected, frame = fit(pandas(object)(values)), make(values)
    model = fit(frame)
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.feature_names_in_.tolist() == ["x"]
    assert (model.model_.schema.columns[0].kind == "category") == (kind == "text")
    means = [Y[[other == value for other in values]].mean() for value in values]
    assert_allclose(expected.predict(frame), means, atol=1e-4)


LONG_TEXT = [
    *map(pandas, ["str", "string[python]", "category"]),
    *map(polars, [pl.String, pl.Categorical]),
    *map(arrow, [pa.string(), pa.large_string(), pa.string_view()]),
    arrow(pa.string(), pa.Array.dictionary_encode),
    arrow_backed(pa.string()),
]


@pytest.mark.parametrize("make", LONG_TEXT)
@pytest.mark.parametrize("missing", [[], [None]])
def test_long_text_reads_back_on_either_side_of_a_byte(make, missing):
    for n_levels in (1, 128, 129, 257):
        values = ["", *map(str, range(1, n_levels)), *missing]
        values = [values[row % len(values)] for row in range(600)]
        read = as_table(make(values)).column(0)
        assert read.look_up(np.array(read.levels, object), None).tolist() == values


EMPTY = [
    *map(pandas, [object, float, "str", "Int64", "datetime64[ns]", pd.CategoricalDtype(["unused"])]),
    *map(polars, [pl.Null, pl.String, pl.Categorical, pl.Date]),
    *map(arrow, [pa.null(), pa.string(), pa.int8(), pa.bool_(), pa.timestamp("s")]),
]


@pytest.mark.parametrize("make", EMPTY)
def test_a_column_without_values_has_no_type(make):
    empty = make([None] * len(Y))
    for kind in ("integers", "text", "dates"):
        full = pandas(object)(KINDS[kind][0])
        assert_allclose(fit(full).predict(empty), 9, atol=1e-4)
        assert_allclose(fit(empty).predict(full), Y.mean(), atol=1e-4)


@pytest.mark.parametrize(
    ("before", "now", "message"),
    [
        ("integers", "text", "held numbers in training, but now holds text"),
        ("text", "integers", "held text in training, but now holds numbers"),
        ("dates", "integers", "held dates or durations in training, but now holds numbers"),
        ("text", "dates", "held text in training, but now holds dates"),
    ],
)
def test_a_changed_type_is_named(before, now, message):
    model = fit(pandas(object)(KINDS[before][0]))
    with pytest.raises(ValueError, match=f"column 'x' {message}"):
        model.predict(pandas(object)(KINDS[now][0]))


def test_a_far_date_among_timestamps_stays_the_latest():
    moments = [pd.Timestamp("2020-01-01").as_unit("ns"), datetime.date(9999, 12, 31)]
    model = fit(pandas(object)(column(*moments * 3)), CODES % 2)
    later = pandas("datetime64[s]")(["2021-01-01", "9000-01-01"])
    assert_allclose(model.predict(later), [0, 1], atol=1e-4)


def test_the_last_moment_in_a_western_zone_stays_the_latest():
    west = datetime.timezone(datetime.timedelta(hours=-5))
    moments = [datetime.datetime(2024, 1, 1, 0, tzinfo=west), datetime.datetime.max.replace(tzinfo=west)]
    moments.insert(0, datetime.datetime(2024, 1, 1, 4, tzinfo=datetime.UTC))
    frame, y = pandas(object)(moments), [0, 1, 2]
    assert_allclose(fit(frame, y, monotone_constraints=[1]).predict(frame), y, atol=1e-4)


def test_a_column_may_be_labelled_with_a_missing_value():
    frame = pd.get_dummies(pd.Series(column(0, 1, 2, 3, 4, None), dtype="Int64"), dummy_na=True)
    assert fit(frame).feature_names_in_.tolist() == ["0", "1", "2", "3", "4", "<NA>"]


def test_a_field_of_arrays_is_refused():
    with pytest.raises(TypeError, match="one value, but X has arrays in 'pair'"):
        fit(np.zeros(len(Y), [("x", "f4"), ("pair", "f4", 2)]))


def test_an_unseen_category_is_missing():
    model = fit(pandas("str")(column(*TEXT)))
    assert_allclose(model.predict(pandas("str")(["new", None, "b"])), [9, 9, 3], atol=1e-4)


def test_many_levels_keep_their_signal_and_unseen_ones_are_missing():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(size=600), rng.integers(0, 600, 12_000)
    X = pandas("str")([f"id{code}" for code in codes])
    model = tb.TallyRegressor(n_estimators=40).fit(X[:10_000], effects[codes[:10_000]])
    assert model.score(X[10_000:], effects[codes[10_000:]]) > 0.9
    assert np.ptp(model.predict(pandas("str")(["new", None]))) == 0


def test_columns_are_matched_by_name():
    X = pd.DataFrame({"a[0]": CODES % 2, "x<y": CODES // 2, "größe": column(*TEXT)})
    model = fit(X)
    shuffled = X[["größe", "a[0]", "x<y"]].assign(extra=[[1]] * len(X))
    for frame in (shuffled, pl.from_pandas(shuffled), pa.table(shuffled), X.to_numpy()):
        assert_array_equal(model.predict(frame), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'x<y'"):
        model.predict(X.drop(columns="x<y"))


@pytest.mark.parametrize(("trained", "given"), [([0, 1], [1, 0]), ([1, 0], [0, 1])])
def test_numbered_columns_are_matched_by_number(trained, given):
    X = pd.DataFrame({0: CODES % 2, 1: CODES // 2})
    assert_allclose(fit(X[trained]).predict(X[given]), Y, atol=1e-4)


def test_the_index_plays_no_part():
    X = pandas("category")(column(*TEXT)).set_axis(CODES[::-1])
    assert_allclose(fit(X, pd.Series(Y)).predict(X), Y, atol=1e-4)


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (pd.DataFrame(np.ones((120, 2)), columns=["a", "a"]), ValueError, "more than one column named 'a'"),
        (pd.DataFrame({"x": [["a"]] * 120}), TypeError, "column 'x'"),
        (pl.DataFrame({"x": [["a"]] * 120}), TypeError, "column 'x'"),
        (pd.DataFrame({"x": Y + 1j}), ValueError, "column 'x'.*Complex"),
        (pl.LazyFrame({"x": Y}), TypeError, "collect"),
        (pd.DataFrame({"x": []}), ValueError, "empty"),
        (pl.Series(Y), ValueError, "2-D"),
    ],
)
def test_unusable_frames_are_refused(frame, error, message):
    with pytest.raises(error, match=message):
        fit(frame)


@pytest.mark.parametrize("listed", [["b"], [1], [False, True], np.array([1]), pd.Index(["b"])])
def test_categorical_features(listed):
    X, y = pd.DataFrame({"a": 0, "b": CODES * 10 - 20}), CODES % 2
    model = fit(X, y, categorical_features=listed, max_depth=1)
    assert_allclose(model.predict(X.astype(float)), y, atol=1e-4)  # no threshold could do this
    assert model.model_.fingerprint() == fit(X.astype({"b": "category"}), y, max_depth=1).model_.fingerprint()


@pytest.mark.parametrize("listed", [["c"], [2], [-1], [True], ["when"]])
def test_wrong_categorical_features_are_refused(listed):
    X = pd.DataFrame({"a": CODES, "when": CODES.astype("M8[D]")})
    with pytest.raises(ValueError, match="categorical_features"):
        fit(X, categorical_features=listed)
