"""Seeded tables of queries and of censored times."""

import numpy as np

import tallyboost as tb

RANKING_LOSSES = ["ndcg", "map", "pairwise", "listwise"]
SURVIVAL_LOSSES = ["cox", "weibull", "lognormal", "loglogistic"]


def make_queries(n_rows=600, seed=0):
    """Return X, grades from 0 to 4, and interleaved queries of one row to a third of all."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    y = np.clip(np.round(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows) / 2), 0, 4)
    return X, y, (n_rows / 12 * rng.random(n_rows) ** 4).astype(int)


def make_times(n_rows=600, seed=0, scale=0.5, decimals=2):
    """Return X and scikit-survival's y. The times are Weibull's, with ties, and a third are censored."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    times = np.exp(scale * np.log(rng.exponential(size=n_rows)) - true_risk(X))
    ends = rng.exponential(2.5, n_rows)
    return X, np.rec.fromarrays([times < ends, np.minimum(times, ends).round(decimals) + 10.0**-decimals])


def true_risk(X):
    return X[:, 0] * 0.7 + (X[:, 1] > 0) * 0.5


def bounds_of(y):
    return np.column_stack([y["f1"], np.where(y["f0"], y["f1"], np.inf)])


def make_case(loss, n_rows=400, seed=0, **options):
    """Return an estimator with any of these losses, and the arguments of its fit, with an eval set."""
    options = {"loss": loss, "n_estimators": 4, "max_depth": 3, **options}
    if loss in SURVIVAL_LOSSES:
        (X, y), held_out = make_times(n_rows, seed), make_times(n_rows // 3, seed + 1)
        weight = np.random.default_rng(seed).choice([0, 0.7, 2.5], n_rows)
        model = tb.TallySurvival(**{"eval_metric": ["nll", "concordance"], **options})
        return model, {
            "X": X,
            "y": y,
            "sample_weight": weight,
            "eval_set": [(*held_out, weight[: n_rows // 3])],
        }
    (X, y, qid), (*held_out, eval_qid) = make_queries(n_rows, seed), make_queries(n_rows // 3, seed + 1)
    model = tb.TallyRanker(**{"eval_metric": ["ndcg@5", "map", "mrr"], "subsample": 0.8, **options})
    ranked = {"qid": qid, "eval_qid": [eval_qid], "position": np.arange(n_rows) % 7}
    return model, {
        "X": X,
        "y": y,
        "sample_weight": (qid + 1) % 4 / 3,
        "eval_set": [tuple(held_out)],
        **ranked,
    }
