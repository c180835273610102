"""Sparse bins on a cluster."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import tallyboost as tb
from tests.distributed.clusters import addresses_of, from_futures
from tests.sparse.tables import is_sparse, make_sparse


def spread(client, parts, ranks):
    addresses = addresses_of(client)
    futures = [
        client.scatter([part], workers=[addresses[rank]], hash=False)[0]
        for part, rank in zip(parts, ranks, strict=True)
    ]
    return from_futures(futures, [part.shape[0] for part in parts], sparse.csr_array(parts[0][:0]))


@pytest.mark.parametrize(
    "options", [{"colsample_bytree": 0.5}, {"early_stopping_rounds": 2, "max_leaves": 7}]
)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_cluster_gives_the_dense_arrays_bits(client, options, is_mixed):
    (X, y), weight = make_sparse(900), np.arange(900) % 3
    model = tb.TallyRegressor(n_estimators=4, **options)
    expected = clone(model).fit(X.toarray(), y, weight)
    parts = [X[:5], X[5:300], X[300:300], X[300:].toarray() if is_mixed else X[300:]]
    model.fit(lazy := spread(client, parts, [1, 0, 2, 1]), y, weight)
    assert is_sparse(model) != is_mixed
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert np.array_equal(model.predict(lazy).compute(), expected.predict(X.toarray()))


def test_a_clusters_dataset_holds_sparse_bins(client):
    (X, y), (other, labels) = make_sparse(900), make_sparse(300, seed=1)
    dataset = tb.Dataset(spread(client, [X[:5], X[5:300], X[300:300], X[300:]], [1, 0, 2, 1]), y)
    valid = tb.Dataset(spread(client, [other], [0]), labels, reference=dataset)
    model = tb.TallyRegressor(n_estimators=4)
    expected = clone(model).fit(X.toarray(), y, eval_set=[(other.toarray(), labels)])
    assert is_sparse(model.fit(dataset, eval_set=[valid]))
    assert model.model_.fingerprint() == expected.model_.fingerprint()
    assert model.evals_result_ == expected.evals_result_
