from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb


def saved(values):
    model = tb.TallyRegressor(n_estimators=2).fit(pd.DataFrame({"stamp": values}), np.arange(len(values)))
    model.save("m.tally")
    return model


def test_the_suffix_or_the_flag_picks_the_format(succeeds):
    model = saved(np.arange(30))
    for flags, dtype in {"m.ONNX": "float32", "m.bin --format onnx --dtype float64": "float64"}.items():
        assert "for ONNX" in succeeds(f"export m.tally --output {flags}")
        assert Path(flags.split()[0]).read_bytes() == model.to_onnx(dtype=dtype).SerializeToString()
    for flags, twin in {"m.json": "a.json", "m.ubj": "a.ubj", "m.model --format xgboost": "a.ubj"}.items():
        succeeds(f"export m.tally --output {flags}")
        model.to_xgboost(twin)
        assert Path(flags.split()[0]).read_bytes() == Path(twin).read_bytes()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("m.bin", "or else give --format"),
        ("m.json --format onnx", "is a name for xgboost"),
        ("m.json --dtype float64", "is for ONNX"),
        ("m.onnx --no-recode", "is for XGBoost"),
        ("m.tally --format onnx", "would overwrite the input"),
        ("nowhere/m.onnx", "does not exist"),
        ("m.onnx", "--dtype float64"),
        ("m.json", "column 'stamp'"),
    ],
)
def test_errors(flags, words, fails):
    saved(1.7e9 + np.arange(30))
    assert words in fails(f"export m.tally --output {flags}")


def test_the_recoding_table_can_be_left_out(succeeds):
    saved(["a", "b", "c"] * 5)
    for flag, has_table in {"": True, "--no-recode": False}.items():
        succeeds(f"export m.tally --output m.json {flag}")
        assert ('"cats"' in Path("m.json").read_text()) == has_table
