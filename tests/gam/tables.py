"""Generated tables, and an oracle that scores rows from a GAM's shape functions alone."""

import numpy as np
import pandas as pd

import tallyboost as tb

PAIRS = [("x", "day"), ("city", "size"), ("x", "user")]


def mixed(n_rows=1200, seed=0):
    """Every kind of column. With the `max_bin` of `gam`, "user" has more levels than bins."""
    rng = np.random.default_rng(seed)
    x, size, days = rng.normal(size=n_rows), rng.gamma(2, size=n_rows), rng.integers(0, 900, n_rows)
    city, user = rng.integers(0, 4, n_rows), rng.integers(0, 60, n_rows)
    y = np.sin(2 * x) + size * (1 + (city == 2)) / 3 + days / 500 + user % 3 + x * (days > 450)
    X = pd.DataFrame(
        {
            "x": x,
            "size": pd.Series(size).mask(rng.random(n_rows) < 0.1),
            "city": pd.Series(np.array(["Oslo", "Lima", "Pune", "$Kobe$"])[city]).mask(
                rng.random(n_rows) < 0.1
            ),
            "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).where(days % 20 > 0),
            "user": [f"u{number}" for number in user],
            "serial": 2**60 + rng.integers(0, 9, n_rows) + (y > 2),
            "constant": 1.0,
            "empty": np.nan,
        }
    )
    return X, y + rng.normal(size=n_rows) / 4


def planted(n_rows=800, n_columns=6, seed=0):
    """Columns 1 and 4 only interact, and 0 and 2 only have main effects, which are stronger."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, 3 * X[:, 0] + 3 * np.sin(X[:, 2]) + X[:, 1] * X[:, 4] + rng.normal(size=n_rows) / 4


def gam(kind=tb.TallyGAMRegressor, **parameters):
    return kind(**{"n_estimators": 30, "early_stopping_rounds": None, "max_bin": 24, **parameters})


def scores_of(table):
    return table.filter(regex="^score").to_numpy()


def matches(table, prefix, values):
    """Return bool `(values, rows of the table)`."""
    if f"{prefix}level" in table:
        levels = [level if isinstance(level, tuple) else (level,) for level in table[f"{prefix}level"]]
        found = (
            np.array([[value in own for own in levels] for value in values])
            & values.notna().to_numpy()[:, None]
        )
    else:
        lower, upper = (table[prefix + edge].to_numpy() for edge in ("lower", "upper"))
        own = values.to_numpy(lower.dtype)[:, None]
        with np.errstate(invalid="ignore"):
            found = ~((own <= lower) | (own > upper)) & (own == own)
    found = found & ~table[f"{prefix}missing"].to_numpy()
    return np.where(found.any(axis=1, keepdims=True), found, table[f"{prefix}missing"].to_numpy())


def rows_in(table, feature, X):
    """Return the one row of the table that each row of `X` falls in."""
    if isinstance(feature, tuple):
        found = np.logical_and(*(matches(table, f"{name}_", X[name]) for name in feature))
    else:
        found = matches(table, "", X[feature])
    assert (found.sum(axis=1) == 1).all()
    return found.argmax(axis=1)


def score_from_tables(model, X):
    tables = {feature: model.shape_function(feature) for feature in [*X, *model.interactions_]}
    total = sum(scores_of(table)[rows_in(table, feature, X)] for feature, table in tables.items())
    return (model.intercept_ + total).squeeze()
