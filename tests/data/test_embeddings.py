"""Columns of lists, held to the frame that has their elements as plain columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import tallyboost as tb
from tallyboost.cli import main
from tallyboost.data.inputs.table import as_table

N_ROWS, LENGTH = 300, 4
ELEMENTS = [f"emb[{index}]" for index in range(LENGTH)]


def make(has_gaps=True):
    """Return a frame with a column of lists, the frame with plain columns, and a target."""
    rng = np.random.default_rng(0)
    values, a, code = rng.normal(size=(N_ROWS, LENGTH)), rng.normal(size=N_ROWS), rng.integers(5, size=N_ROWS)
    y = values[:, 1] - values[:, 3] + a + code % 2
    cells = values.tolist()
    if has_gaps:
        values[5, 2], cells[5][2] = np.nan, None
        for row in (0, 7, *range(100, 200)):
            values[row], cells[row] = np.nan, None
    plain = pd.DataFrame({"a": a, **dict(zip(ELEMENTS, values.T, strict=True)), "code": code})
    return pd.DataFrame({"a": a, "emb": cells, "code": code}), plain, y


def fit(X, y=None, **params):
    return tb.TallyRegressor(n_estimators=6, min_samples_leaf=5, **params).fit(X, y)


def assert_same_trees(model, plain_model):
    pd.testing.assert_frame_equal(
        model.trees_to_dataframe(), plain_model.trees_to_dataframe(), check_exact=True
    )


def with_cells(frame, convert):
    return frame.assign(emb=[cell and convert(cell) for cell in frame["emb"]])


def arrow(frame, kind=None):
    lists = pa.array(frame["emb"].tolist(), kind)
    return pa.table({"a": frame["a"].to_numpy(), "emb": lists, "code": frame["code"].to_numpy()})


def in_chunks(table):
    return pa.concat_tables([table[:100], table[100:100], table[100:200], table[200:]])


FORMS = {
    "lists": lambda frame: frame,
    "tuples": lambda frame: with_cells(frame, tuple),
    "arrays": lambda frame: with_cells(frame, lambda cell: np.array(cell, float)),
    "pandas Arrow": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow list": arrow,
    "Arrow large list": lambda frame: arrow(frame, pa.large_list(pa.float64())),
    "Arrow fixed size": lambda frame: arrow(frame, pa.list_(pa.float64(), LENGTH)),
    "Arrow chunks": lambda frame: in_chunks(arrow(frame)),
    "Arrow batch": lambda frame: arrow(frame).to_batches()[0],
    "Polars list": lambda frame: pl.from_arrow(in_chunks(arrow(frame)), rechunk=False),
    "Polars array": lambda frame: pl.from_arrow(arrow(frame, pa.list_(pa.float64(), LENGTH))),
    "records": lambda frame: frame.to_dict("records"),
}


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_lists_give_the_model_of_plain_columns(form, has_gaps):
    frame, plain, y = make(has_gaps)
    X, expected = FORMS[form](frame), fit(plain, y, categorical_features=["code"])
    assert_same_trees(model := fit(X, y, categorical_features=[2]), expected)
    predictions = expected.predict(plain)
    for rows in (slice(None), slice(0, 1), slice(5, 6), slice(3, 9), slice(90, 210), slice(120, 140)):
        np.testing.assert_array_equal(model.predict(X[rows]), predictions[rows])
    np.testing.assert_array_equal(model.set_params(memory_limit="3MB").predict(X), predictions)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, np.float16, np.float32])
def test_elements_keep_their_type(dtype):
    _, plain, y = make(has_gaps=False)
    values = (plain[ELEMENTS].to_numpy() * 3).round().astype(dtype)
    values += 2**60 if dtype == np.int64 else False
    expected = fit(pd.DataFrame(values, columns=ELEMENTS), y)
    assert_same_trees(fit(pd.DataFrame({"emb": list(values)}), y), expected)
    assert_same_trees(
        fit(pa.table({"emb": pa.FixedSizeListArray.from_arrays(values.ravel(), LENGTH)}), y), expected
    )


def test_typed_lists_are_read_in_place():
    values = np.arange(40.0)
    table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(values, LENGTH)})
    for X in (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert np.shares_memory(as_table(X).column(1).values, values)


def test_explanations_speak_of_the_users_columns(tmp_path):
    frame, plain, y = make()
    expected = fit(plain, y)
    assert expected.n_features_in_ == 6 == len(expected.feature_importances_)
    tb.Dataset(frame, y).save(tmp_path / "rows")
    fit(tb.Dataset.open(tmp_path / "rows")).save(tmp_path / "model")
    for model in (fit(frame, y), tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit(frame, y)))):
        assert (model.n_features_in_, model.feature_names_in_.tolist()) == (3, ["a", "emb", "code"])
        for kind in ("gain", "splits"):
            totals = np.add.reduceat(expected.feature_importance(kind), [0, 1, 5])
            np.testing.assert_allclose(model.feature_importance(kind), totals)
        totals = np.add.reduceat(expected.shap_values(plain), [0, 1, 5, 6], axis=1)
        np.testing.assert_allclose(model.shap_values(frame), totals, atol=1e-12)


def test_importance_is_plotted_for_the_users_columns():
    ax = pytest.importorskip("matplotlib.figure").Figure().add_subplot()
    frame, _, y = make()
    tb.plot_importance(fit(frame, y), ax=ax)
    assert {label.get_text() for label in ax.get_yticklabels()} == {"a", "emb", "code"}


def test_one_record_is_one_row():
    frame, plain, y = make()
    for X, flat in ((frame, plain), (frame[["emb"]], plain[ELEMENTS])):
        model, expected = fit(X, y), fit(flat, y).predict(flat)
        for row in (0, 1, 5):
            spare = {"tags": ["a", "b"], "sizes": [[1], [2, 3]]}
            assert model.predict(X.iloc[row].to_dict() | spare) == model.predict(X.iloc[row]) == expected[row]
        np.testing.assert_array_equal(model.predict(flat.to_numpy()), expected)


def test_parameters_mean_the_users_columns():
    frame, plain, y = make()
    given = {"monotone_constraints": {2: 1, "emb[1]": -1}, "interaction_constraints": [[0, 2], [1]]}
    flat = {"monotone_constraints": {5: 1, 2: -1}, "interaction_constraints": [[0, 5], [1, 2, 3, 4]]}
    assert_same_trees(fit(frame, y, **given), fit(plain, y, **flat))
    assert_same_trees(
        fit(frame, y, categorical_features=[False, False, True]), fit(plain, y, categorical_features=[5])
    )
    for params in ({"categorical_features": [1]}, {"monotone_constraints": {"emb": 1}}):
        with pytest.raises(ValueError, match=r"has column 'emb', which holds lists.*'emb\[0\]'"):
            fit(frame, y, **params)
    with pytest.raises(ValueError, match="has position 3, but X has 3 columns"):
        fit(frame, y, categorical_features=[3])


def test_a_warm_start_and_a_list_of_directions_count_an_embedding_once():
    frame, plain, y = make()
    models = [
        fit(X, y, categorical_features=["code"], monotone_constraints=[1] + [0] * (X.shape[1] - 1))
        .set_params(warm_start=True, n_estimators=8)
        .fit(X, y)
        for X in (frame, plain)
    ]
    assert_same_trees(*models)


def test_tuples_that_hold_text_are_categories():
    frame = pd.DataFrame({"pair": [("a", row % 3) for row in range(90)]})
    assert fit(frame, np.arange(90) % 3).model_.schema.columns[0].levels == (
        "('a', 0)",
        "('a', 1)",
        "('a', 2)",
    )


def test_a_gam_has_a_shape_for_each_element():
    frame, plain, y = make()
    model, expected = (tb.TallyGAMRegressor(n_estimators=12).fit(X, y) for X in (frame, plain))
    pd.testing.assert_frame_equal(model.shape_function("emb[1]"), expected.shape_function(2))
    with pytest.raises(ValueError, match="column 'emb', which holds lists"):
        model.shape_function("emb")


def test_onnx_takes_the_elements_side_by_side():
    runtime = pytest.importorskip("onnxruntime")
    frame, plain, y = make()
    session = runtime.InferenceSession((model := fit(frame, y)).to_onnx(dtype="float64").SerializeToString())
    np.testing.assert_allclose(
        session.run(None, {"X": plain.to_numpy()})[0][:, 0], model.predict(frame), atol=1e-5
    )


@pytest.mark.parametrize(
    "form", ["lists", "arrays", "pandas Arrow", "Arrow chunks", "Polars list", "records"]
)
def test_uneven_lists_name_their_row(form):
    frame, _, y = make()
    model = fit(frame, y)
    with pytest.raises(
        ValueError, match="'emb' of X starts with a list of 8, but held lists of 4 in training"
    ):
        model.predict(FORMS[form](with_cells(frame, lambda cell: cell * 2)))
    frame.at[250, "emb"] = [1.0, 2.0]
    for call in (lambda X: fit(X, y), model.predict):
        with pytest.raises(ValueError, match="'emb' of X has a list of 2 in row 250, but one of 4 in row 1"):
            call(FORMS[form](frame))
    assert len(fit(frame[["a"]], y).predict(FORMS[form](frame))) == N_ROWS


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (["1", "2", "3", "4"], "'emb' of X has '1' in the list in row 9"),
        ([[1.0]] * 4, r"'emb' of X has \[1.0\] in the list in row 9"),
        ("text", "'emb' of X holds lists, but row 9 has 'text'"),
    ],
)
def test_lists_must_hold_numbers(cell, message):
    frame, _, y = make()
    frame.at[9, "emb"] = cell
    with pytest.raises(TypeError, match=message):
        fit(frame, y)
    for library in (pa.table, pl.DataFrame) if isinstance(cell, list) else ():
        with pytest.raises(TypeError, match=r"column 'emb'.* or a list of some numbers"):
            fit(library({"emb": [cell] * N_ROWS}), y)


def test_lists_and_single_values_do_not_stand_for_each_other():
    frame, _, y = make()
    for rows in (slice(1, 2), slice(None)):
        with pytest.raises(ValueError, match="'emb' of X must hold lists, but has single values"):
            fit(frame, y).predict(frame.assign(emb=1.0)[rows])
        with pytest.raises(ValueError, match="'emb' of X starts with a list of 4, but held no lists"):
            fit(frame.assign(emb=1.0), y).predict(frame[rows])
    with pytest.raises(ValueError, match=r"lacks 1 of the columns seen in training: 'emb'$"):
        fit(frame, y).predict(frame[["a", "code"]])


def test_batches_may_lack_lists_but_not_differ_in_length():
    frame, plain, y = make()

    def dataset(last):
        batches = [(frame[:100], y[:100]), (frame[100:200], y[100:200]), (last, y[200:])]
        return tb.Dataset.from_batches(lambda: batches)

    assert_same_trees(model := fit(dataset(frame[200:])), fit(plain, y))
    assert model.n_features_in_ == 3
    with pytest.raises(
        ValueError, match="'emb' of batch 2 starts with a list of 8, but has lists of 4 in batch 0"
    ):
        dataset(with_cells(frame[200:], lambda cell: cell * 2))


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_files_give_the_model_of_plain_columns(write, tmp_path):
    frame, plain, y = make()
    paths = [tmp_path / f"part{number}" for number in range(3)]
    frame.at[5, "emb"][2] = -999.0
    for path, first in zip(paths, range(0, N_ROWS, 100), strict=True):
        rows = slice(first, first + 100)
        write(arrow(frame[rows]).append_column("y", pa.array(y[rows])), path)
    train = tb.Dataset.from_files(paths, "y", categorical_features=[2], missing=["-999"])
    expected = fit(plain, y, categorical_features=["code"])
    assert_same_trees(model := fit(train), expected)
    assert model.feature_names_in_.tolist() == ["a", "emb", "code"]
    blank = tb.Dataset.from_files(paths[1], "y", reference=train)
    np.testing.assert_array_equal(model.predict(blank), expected.predict(plain[100:200]))

    frame.at[250, "emb"] = [1.0]
    write(arrow(frame[200:]).append_column("y", pa.array(y[200:])), paths[2])
    with pytest.raises(
        ValueError, match=r"part2: column 'emb' has a list of 1 in row 51, .* row 2 of .*part0"
    ):
        tb.Dataset.from_files(paths, "y")
    with pytest.raises(ValueError, match="column 'emb' is a list"):
        tb.Dataset.from_files(paths, "emb")


def test_the_command_line_reads_lists(tmp_path):
    frame, plain, y = make()
    rows, model, output = (str(tmp_path / name) for name in ("rows.parquet", "model", "out.parquet"))
    frame.assign(y=y).to_parquet(rows)
    flags = ["--n-estimators", "6", "--min-samples-leaf", "5", "--categorical-features", "code"]
    assert not main(["train", rows, "--target", "y", "--output", model, *flags])
    assert not main(["predict", model, rows, "--output", output])
    expected = fit(plain, y, categorical_features=["code"]).predict(plain)
    np.testing.assert_array_equal(pd.read_parquet(output)["prediction"], expected)
