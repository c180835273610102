"""Queries and risk sets that span workers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import tallyboost as tb
from tests.distributed.clusters import pinned
from tests.orderings.tables import make_case, make_queries, make_times
from tests.orderings.test_fits import outcome


@pytest.mark.parametrize("loss", ["ndcg", "map", "pairwise", "listwise", "cox", "lognormal"])
def test_a_cluster_gives_the_bits_of_one_process(client, loss):
    model, arguments = make_case(loss, 900)
    expected = clone(model).fit(**arguments)
    X, (X_val, *held_out) = (
        pinned(client, arguments["X"], [5, 300, 301], [1, 0, 2, 1]),
        arguments["eval_set"][0],
    )
    eval_set = [(pinned(client, X_val, [100], [2, 0]), *held_out)]
    assert outcome(model.fit(**arguments | {"X": X, "eval_set": eval_set})) == outcome(expected)
    scored = {name: arguments[name] for name in ("y", "sample_weight", "qid") if name in arguments}
    assert model.score(X, **scored) == expected.score(arguments["X"], **scored)


def test_an_automatic_ranker_takes_its_queries_from_a_frames_column(client):
    X, y, qid = make_queries()
    table = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(q=[f"q{n}" for n in qid], y=y)
        .sort_values("q", ignore_index=True)
    )
    lazy, model = dd.from_pandas(table, 4), tb.TallyRanker(effort="fast", crosses=False, learning_rate=0.7)
    expected = clone(model).fit(table.drop(columns="y"), table["y"], qid="q")
    assert outcome(model.fit(lazy.drop(columns="y"), lazy["y"], qid="q")) == outcome(expected)
    assert model.score(lazy, lazy["y"]) == expected.score(table, table["y"])
    dataset = tb.Dataset(lazy.drop(columns="y"), lazy["y"], qid="q")
    assert outcome(model.fit(dataset)) == outcome(expected)
    assert model.score(dataset, lazy["y"]) == expected.score(table, table["y"])


def test_weights_must_agree_across_the_workers_of_a_query(client):
    X, y, _ = make_queries(40)
    with pytest.raises(ValueError, match="weights go by query"):
        tb.TallyRanker(n_estimators=1).fit(
            pinned(client, X, [20], [0, 1]), y, np.repeat([1, 2], 20), qid=y * 0
        )


def test_curves_are_lazy_and_equal(client):
    X, y = make_times()
    lazy, model = (
        pinned(client, X, [200], [0, 1]),
        tb.TallySurvival(effort="fast", crosses=False, learning_rate=0.7),
    )
    expected = clone(model).fit(X, y)
    assert outcome(model.fit(lazy, pinned(client, y, [77], [2, 0]))) == outcome(expected)
    assert np.array_equal(model.predict_median_time(lazy).compute(), expected.predict_median_time(X))
    curves = model.predict_survival_function(lazy, [0.5, 1, 2])
    assert curves.shape == (len(X), 3)
    assert np.array_equal(curves.compute(), expected.predict_survival_function(X, [0.5, 1, 2]))
