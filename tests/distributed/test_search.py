"""Searches on a cluster."""

import dask.array as da
import pytest

import tallyboost as tb
from tests.problems import estimator, make_problem


def test_candidates_take_the_cluster_in_turn_and_folds_refuse_it(client):
    data, candidates = make_problem("regression", 300), [{"max_depth": 2}, {"subsample": 0.5}]
    template, lazy = estimator("regression", device="cpu"), [da.from_array(part, 100) for part in data]
    there, here = (tb.fit_many(template, candidates, *given) for given in (lazy, data))
    assert [model.model_.fingerprint() for model in there] == [model.model_.fingerprint() for model in here]
    with pytest.raises(ValueError, match="candidate 1"):
        tb.fit_many(template, [{}, {"max_depth": -1}], *lazy)
    with pytest.raises(TypeError, match="X is a Dask collection"):
        tb.cross_validate(template, *lazy)
