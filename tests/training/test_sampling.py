import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends.cpu.kernels.sampling import shuffled
from tallyboost.backends.cpu.runtime.jit import kernel


@pytest.fixture(scope="module")
def equal_features():
    X = np.random.default_rng(0).normal(size=(4000, 10))
    return X, X.sum(axis=1)


def split_features(model):
    starts = model.tree_starts
    trees = [slice(starts[t], starts[t + 1]) for t in range(model.n_trees)]
    return [model.nodes["feature"][tree][~model.is_leaf[tree]] for tree in trees]


def test_subsample_draws_that_share_of_new_rows_each_round(equal_features):
    model = tb.TallyRegressor(n_estimators=40, max_depth=1, subsample=0.3).fit(*equal_features).model_
    root_rows = model.covers[model.tree_starts[:-1]]
    assert root_rows.mean() == pytest.approx(1200, rel=0.02)
    assert root_rows.std() == pytest.approx(np.sqrt(4000 * 0.3 * 0.7), rel=0.4)


def test_rows_outside_the_sample_get_their_scores_too(equal_features):
    X, y = equal_features
    model = tb.TallyRegressor(n_estimators=10, subsample=0.3).fit(X, y, eval_set=[(X, y)])
    assert model.evals_result_["valid_0"]["mse"][-1] == pytest.approx(np.mean((model.predict(X) - y) ** 2))


def test_each_tree_gets_its_own_share_of_features(equal_features):
    model = tb.TallyRegressor(n_estimators=30, colsample_bytree=0.3, learning_rate=0.01).fit(*equal_features)
    used = [frozenset(features.tolist()) for features in split_features(model.model_)]
    assert {len(features) for features in used} == {3}
    assert len(set(used)) > 20
    assert len(frozenset().union(*used)) == 10


@pytest.mark.parametrize(("share", "expected"), [(0.2, 0.2), (None, 0.5), (1, 1)])
def test_a_node_sees_the_best_feature_as_often_as_the_share_says(equal_features, share, expected):
    X, _ = equal_features
    model = tb.TallyRegressor(n_estimators=400, max_depth=1, learning_rate=1e-4, colsample_bynode=share)
    roots = np.concatenate(split_features(model.fit(X, X[:, 7]).model_))
    assert (roots == 7).mean() == pytest.approx(expected, abs=0.07)


def test_the_seed_decides_the_sample_and_none_means_zero(equal_features):
    zero, none, one = (
        tb.TallyRegressor(n_estimators=2, subsample=0.5, random_state=seed)
        .fit(*equal_features)
        .model_.fingerprint()
        for seed in (0, None, 1)
    )
    assert zero == none != one


@kernel
def permutations(size, keys):
    return np.array([[shuffled(position, size, key) for position in range(size)] for key in keys])


@pytest.mark.parametrize("size", [1, 2, 3, 8, 9, 100])
def test_features_are_shuffled_evenly(size):
    orders = permutations(size, np.random.default_rng(0).integers(2**64, size=4000, dtype=np.uint64))
    assert (np.sort(orders, axis=1) == np.arange(size)).all()
    half = size // 2
    chosen = (orders < half).astype(float)
    together = chosen.T @ chosen / len(orders)
    np.testing.assert_allclose(np.diag(together), half / size, atol=0.04)
    np.testing.assert_allclose(
        together[np.triu_indices(size, 1)], half * (half - 1) / max(size**2 - size, 1), atol=0.07
    )


def test_gradient_based_sampling_is_unbiased_and_less_noisy():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (5000, 1))
    y = X[:, 0] / 4 + rng.standard_t(2, 5000)

    def steps(**sampling):
        model = tb.TallyRegressor(n_estimators=1, learning_rate=1, **sampling)
        return [model.set_params(random_state=seed).fit(X, y).predict([[1]])[0] for seed in range(100)]

    uniform, based = (steps(subsample=0.2, sampling_method=m) for m in ("uniform", "gradient_based"))
    assert np.std(based) < np.std(uniform) / 1.5
    assert np.mean(based) == pytest.approx(y[X[:, 0] == 1].mean(), abs=0.3 * np.std(based))
