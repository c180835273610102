import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import tallyboost as tb


@pytest.fixture(autouse=True)
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def mixed():
    """A regressor, and its table of every kind of column, under names that are hard to draw."""
    rng, n_rows = np.random.default_rng(0), 1500
    steps = rng.integers(0, 200, (4, n_rows))
    X = pd.DataFrame(
        {
            "price in $ or $_{": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "Größe der Wohnung in Quadratmetern laut Kaufvertrag (2024)": rng.normal(size=n_rows),
            "city": rng.choice(np.array(["Zürich", "$5-$10", "Москва", "Oslo", None]), n_rows),
            "shop": rng.integers(0, 60, n_rows).astype(str),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(steps[0], "D"),
            "tick": pd.Timestamp("2020-01-01") + pd.to_timedelta(steps[1] * 7, "ns"),
            "wait": pd.to_timedelta(steps[2], "h"),
            "serial": 2**60 + steps[3],
            "note": np.where(rng.random(n_rows) < 0.5, np.nan, 1.0),
        }
    )
    y = (X.iloc[:, :2] > 0).sum(axis=1) + X["city"].isin(["Oslo", "$5-$10"]) + X["shop"].astype(int) % 2
    y += (steps > 90).sum(axis=0) + X["note"].isna()
    parameters = {"n_estimators": 8, "learning_rate": 0.5, "max_depth": 4, "max_bin": 32}
    return tb.TallyRegressor(**parameters).fit(X, y, eval_set={"$train$": (X, y)}), X
