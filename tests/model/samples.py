"""Small models with every kind of column.

`python -m tests.model.samples` stores those that this format version lacks. Stored files are never rewritten.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import tallyboost as tb
from tallyboost.model import storage

FIXTURES = Path(__file__).parent / "fixtures"
CURRENT = FIXTURES / f"v{storage.VERSION}"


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


def target(n_rows=400):
    row = np.arange(n_rows)
    numbers = table(n_rows)["a[0]"].fillna(4).to_numpy() + row * 5 % 9 / 3 + row * 3 % 7 / 2
    return numbers + row // 3 % 4 + row // 7 % 3 + row % 40 / 9


def pseudo_huber(y, score):
    residual = score - y
    root = (1 + residual * residual) ** 0.5
    return residual / root, 1 / root


def decay(iteration):
    return 0.5 / (1 + iteration)


def _cases():
    y = target()
    several = np.column_stack([y, y % 3, np.where(np.arange(400) % 5, -y, np.nan)])
    labels = np.where(np.isnan(several), np.nan, several > [9, 1, -11])
    constraints = {"monotone_constraints": {"a[0]": 1, 1: -1}, "interaction_constraints": [["a[0]", 1], [2]]}
    return {
        "regressor": (tb.TallyRegressor(), y),
        "classifier": (tb.TallyClassifier(), np.array(["low", "mid", "high"])[np.digitize(y, [8, 10.5])]),
        "binary": (tb.TallyClassifier(), y > 9),
        "multilabel": (tb.TallyClassifier(multi_strategy="one_output_per_tree"), labels),
        "shares": (tb.TallyRegressor(loss="log_loss"), y / 20),
        "tweedie": (tb.TallyRegressor(loss=tb.losses.Tweedie(1.2), **constraints), y),
        "quantiles": (tb.TallyRegressor(loss=tb.losses.Quantile([0.1, 0.5, 0.9])), y),
        "grouped": (tb.TallyRegressor(loss=tb.losses.Huber(2.5), multi_strategy=[[1], [0, 2]]), several),
        "custom": (tb.TallyRegressor(loss=pseudo_huber, learning_rate=decay), y),
        "dart": (tb.TallyRegressor(drop_rate=0.9), y),
        "warm": (tb.TallyRegressor(warm_start=True), y),
        "ordered": (tb.TallyRegressor(monotone_constraints={"größe": 1}), y),
        "crosses": (tb.TallyRegressor(effort="fast", n_bags=2, early_stopping_rounds=1), y),
        "text": (tb.TallyRegressor(colsample_bynode=1.0), y + 4 * (np.arange(400) % 40 % 3)),
        "gam": (tb.TallyGAMRegressor(interactions=[("a[0]", "größe")]), y),
        "gam_of_classes": (tb.TallyGAMClassifier(), y.astype(int) % 3),
        "distribution": (tb.TallyDistributionRegressor(distribution="student_t", early_stopping_rounds=3), y),
        "ranker": (tb.TallyRanker(), y // 4),
        "cox": (tb.TallySurvival(), times := np.rec.fromarrays([np.arange(400) % 5 > 0, y.round()])),
        "weibull": (tb.TallySurvival(loss="weibull"), times),
    }


NAMES = list(_cases())


def fit(name):
    X, (model, y) = table(), _cases()[name]
    model.set_params(n_estimators=3, max_depth=3, max_bin=32, device="cpu")
    if name == "ordered":
        X["größe"] = pd.Categorical(X["größe"], ["XS", "S", "M", "größer"], ordered=True)
    if name == "crosses":  # of both kinds, in a bag
        X["x<y"] = np.arange(400) * 11 % 29 / 7
        y = 3 * ((X["größe"] == "M") ^ (X["code"] == 2.5)) + 2 * (X["a[0]"].fillna(0) > X["x<y"])
        model.set_params(n_estimators="auto", max_depth=2, learning_rate=0.7)
    if name == "text":
        X["many"] += [f" Wört{row % 7} 字{row % 3}!" for row in range(400)]
    if name == "warm":  # its first trees have other cuts and levels
        earlier = X.assign(**{"a[0]": X["a[0]"] + 0.05, "many": X["many"].str.replace("id3", "id9")})
        model.fit(earlier, y).set_params(n_estimators=5)
    if name == "ranker":
        return model.fit(X.assign(q=np.arange(400) // 10), y, qid="q", position=1 + np.arange(400) % 10)
    return model.fit(X, y, eval_set=[(X, y)] if name in ("regressor", "classifier") else None)


def answers(estimator):
    X = table(40)
    X.loc[0, ["größe", "many"]] = "unseen"
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(estimator, m)]
    found = {method: getattr(estimator, method)(X).tolist() for method in methods}
    if hasattr(estimator, "predict_interval"):  # SciPy's last bits may change
        found["predict_interval"] = np.round(estimator.predict_interval(X), 5).tolist()
    if hasattr(estimator, "predict_survival_function"):
        found["predict_survival_function"] = estimator.predict_survival_function(X, [8, 11]).tolist()
    if hasattr(estimator, "position_bias_"):
        found["position_bias_"] = np.nan_to_num(estimator.position_bias_, nan=1).tolist()
    if hasattr(estimator, "shape_function"):
        shape = estimator.shape_function((estimator.interactions_ or ["a[0]"])[0])
        found["shape_function"] = shape.filter(regex="score|weight").round(5).to_numpy().tolist()
    return {"fingerprint": estimator.model_.fingerprint(), **found}


if __name__ == "__main__":
    CURRENT.mkdir(exist_ok=True)
    for name in sorted(set(NAMES) - {path.stem for path in CURRENT.iterdir()}):
        estimator = fit(name)
        estimator.save(CURRENT / f"{name}.tally")
        if name == "custom":  # its own pickle would need this module's functions
            estimator = tb.load(CURRENT / f"{name}.tally")
        (CURRENT / f"{name}.pickle").write_bytes(pickle.dumps(estimator, protocol=4))
        (CURRENT / f"{name}.json").write_text(json.dumps(answers(estimator)) + "\n")
