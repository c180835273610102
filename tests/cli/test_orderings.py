"""Ranking and survival from files."""

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.orderings.tables import make_queries, make_times

SMALL = "--n-estimators 5 --output model.tb"


def frame_of(X, **columns):
    return pd.DataFrame(X.round(3)).add_prefix("x").assign(**columns)


@pytest.mark.parametrize("form", [int, "query {}".format])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_ranker_is_that_of_the_frame(succeeds, form, suffix):
    X, y, qid = make_queries()
    table = frame_of(X, q=list(map(form, qid)))
    getattr(table.assign(grade=y), f"to_{suffix}")(name := f"rows.{suffix}", index=False)
    printed = succeeds(f"train {name} --target grade --qid q --loss pairwise {SMALL}")
    assert "task: ranking of 'grade'" in printed
    assert "held-out ndcg@10: 0." in printed
    model = tb.TallyRanker(n_estimators=5, loss="pairwise")
    expected = model.fit(table, y, qid="q").predict(table)
    succeeds(f"predict model.tb {name} --id q --output out.parquet")
    assert np.array_equal(pd.read_parquet("out.parquet")["prediction"], expected)
    assert tb.load("model.tb").score(table, y) == model.score(table, y)
    assert np.array_equal(model.fit(tb.Dataset.from_files(name, "grade", qid="q")).predict(table), expected)
    assert "held-out mrr" in succeeds(
        f"train {name} --target grade --qid q --valid {name} --eval-metric mrr {SMALL}"
    )


@pytest.mark.parametrize(
    "flags", ["--target t --event died", "--target t --event flag", "--targets t,end", "--targets t,upper"]
)
def test_a_survival_model_is_that_of_the_frame(succeeds, flags):
    X, y = make_times()
    times = y["f1"].round(2)
    others = {"died": y["f0"] * 1, "flag": y["f0"], "end": np.where(y["f0"], times, np.nan)}
    others["upper"] = np.where(y["f0"], times, np.inf)
    frame_of(X, t=times, **{name: own for name, own in others.items() if name in flags}).to_csv(
        "rows.csv", index=False
    )
    assert f"events: {y['f0'].sum()}" in succeeds(f"train rows.csv {flags} --loss weibull {SMALL}")
    model = tb.TallySurvival(n_estimators=5, loss="weibull").fit(
        frame_of(X), np.rec.fromarrays([y["f0"], times])
    )
    succeeds("predict model.tb rows.csv --times 0.5,2 --output out.parquet")
    written = pd.read_parquet("out.parquet")
    assert np.array_equal(written["median_time"], model.predict_median_time(frame_of(X)))
    assert np.array_equal(
        written[["survival_0.5", "survival_2"]], model.predict_survival_function(frame_of(X), [0.5, 2])
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target y --task ranking", "name that column in --qid"),
        ("--target y --loss ndcg", "name that column in --qid"),
        ("--target y --qid q --task regression", "--qid is for ranking, but --task is regression"),
        ("--target y --qid gaps", "needs a query in every row"),
        ("--target x0 --qid q", "needs a relevance of at least 0"),
        ("--target y --loss cox", "survival needs two columns"),
        ("--targets q,y --loss cox", "or else is for --event"),
        ("--target y --event q", "needs 1 for an event or 0 for a censored row"),
        ("--target x0 --event q", "needs a number of at least 0"),
    ],
)
def test_mistakes_are_named(fails, flags, message):
    X, y, qid = make_queries()
    frame_of(X, y=y, q=qid, gaps=np.where(qid == 3, np.nan, qid)).to_csv("rows.csv", index=False)
    assert message in fails(f"train rows.csv {flags} {SMALL}")


def test_another_librarys_loss_is_answered_with_ours(fails):
    assert "another library's name: use cox" in fails("train rows.csv --target y --loss survival:cox", 2)


def test_times_need_a_survival_model(fails):
    X, y, _ = make_queries()
    frame_of(X).to_csv("rows.csv", index=False)
    tb.TallyRegressor(n_estimators=1).fit(frame_of(X), y).save("model.tb")
    assert "--times needs a survival model" in fails("predict model.tb rows.csv --times 1 --output out.csv")
