"""Small models with every kind of column.

`python -m tests.model.samples` stores them for a new format version. Stored files are never rewritten.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import tallyboost as tb
from tallyboost.model import storage

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = ["regressor", "classifier"]


def table(n_rows=400):
    """Made by arithmetic, as a random generator's stream may change between releases."""
    row = np.arange(n_rows)
    return pd.DataFrame(
        {
            "a[0]": np.where(row % 11 == 0, np.nan, row * 7 % 13 / 4),
            "x<y": 2**60 + row * 5 % 9,
            "when": np.datetime64("2024-01-01", "ms") + row * 3 % 7 * 86_400_250,
            "größe": np.array(["S", "M", "größer", None], object)[row // 3 % 4],
            "code": pd.Categorical(np.array([-1, 2.5, np.inf])[row // 7 % 3]),
            "many": [f"id{number}" for number in row % 40],
            "flag": row % 17 < 6,
            "empty": None,
        }
    )


def fit(name):
    X, row = table(), np.arange(400)
    y = X["a[0]"].fillna(4) + row * 5 % 9 / 3 + row * 3 % 7 / 2 + row // 3 % 4 + row // 7 % 3 + row % 40 / 9
    kind = tb.TallyRegressor
    if name == "classifier":
        kind, y = tb.TallyClassifier, np.array(["low", "mid", "high"])[np.digitize(y, [8, 10.5])]
    model = kind(n_estimators=4, max_depth=4, learning_rate=0.5, max_bin=32, device="cpu")
    return model.fit(X, y, eval_set=[(X, y)])


def answers(estimator):
    X = table(40)
    X.loc[0, ["größe", "many"]] = "unseen"
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(estimator, m)]
    return {
        "fingerprint": estimator.model_.fingerprint(),
        **{method: getattr(estimator, method)(X).tolist() for method in methods},
    }


if __name__ == "__main__":
    folder = FIXTURES / f"v{storage.VERSION}"
    folder.mkdir()
    for name in NAMES:
        estimator = fit(name)
        estimator.save(folder / f"{name}.tally")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator, protocol=4))
        (folder / f"{name}.json").write_text(json.dumps(answers(estimator)) + "\n")
