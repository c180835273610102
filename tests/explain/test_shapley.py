import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tallyboost as tb
from tallyboost.explain import shapley
from tallyboost.model.ensemble import TREE_NODE, Tree, rounds_of
from tallyboost.model.schema import Column, Schema
from tallyboost.utils import host_memory
from tests.measuring import metered
from tests.problems import estimator, make_outputs, make_problem, random_case, refusal


def bins_of(schema, row):
    """The rule of docs/model-format.md, for one row of numbers."""
    values = [
        (column.levels.index(x) if x in column.levels else np.nan) if column.kind == "category" else x
        for column, x in zip(schema.columns, row.tolist(), strict=True)
    ]
    own = [0 if x != x else 1 + int((c.cuts < x).sum()) for c, x in zip(schema.columns, values, strict=True)]
    codes = [0 if values[e.column] != values[e.column] else values[e.column] + 1 for e in schema.encodings]
    return own + [int(e.level_bins[code]) for e, code in zip(schema.encodings, codes, strict=True)]


def expected_scores(players, tree, bins, known, node=0):
    """`(coalitions, the tree's outputs)`, given `known`, which is bool `(coalitions, players)`."""
    feature, left, mask = tree.nodes[node]
    if left == node:
        return np.tile(tree.weight * tree.values[node].astype(float), (len(known), 1))
    sides = [expected_scores(players, tree, bins, known, left + side) for side in (0, 1)]
    covers = tree.covers[left : left + 2]
    mixed = np.average(sides, axis=0, weights=covers if covers.any() else None)
    taken = sides[int(mask[bins[feature] // 32]) >> bins[feature] % 32 & 1]
    return np.where(known[:, players[feature], None], taken, mixed)


def shapley_values(model, bins, players):
    """Shapley's formula for one row, over all coalitions, with the bias last. Each feature has a player."""
    n = players.max() + 1
    coalitions = np.arange(2**n)
    known = coalitions[:, None] >> np.arange(n) & 1 == 1
    weights = np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
    worth, out = np.tile(model.base_score, (2**n, 1)), np.empty((n + 1, model.n_outputs))
    for tree in (tree for trees in rounds_of(model) for tree in trees):
        worth[:, tree.outputs] += expected_scores(players, tree, bins, known)
    for player in range(n):
        others = coalitions[~known[:, player]]
        out[player] = weights[known[others].sum(axis=1)] @ (worth[others | 1 << player] - worth[others])
    out[-1] = worth[0]
    return out


def brute_force(model, X):
    result = np.array(
        [shapley_values(model, bins_of(model.schema, row), model.schema.feature_columns) for row in X]
    )
    return result if model.n_outputs > 1 else result[..., 0]


def raw_scores(fitted, X, margin=None):
    return holding(replace(fitted.model_, link="identity")).predict(X, margin)


def holding(model):
    regressor = tb.TallyRegressor()
    regressor.model_ = model
    return regressor


def assert_exact(fitted, X):
    """Predictions round each tree's weight times its value to float32."""
    found = fitted.shap_values(X)
    tolerance = 1e-6 * np.abs(found).max()
    np.testing.assert_allclose(found, brute_force(fitted.model_, X), rtol=0, atol=tolerance)
    np.testing.assert_allclose(found.sum(axis=1), raw_scores(fitted, X), rtol=0, atol=tolerance)


@pytest.fixture(scope="module")
def many():
    """Eleven outputs in three groups, and encodings."""
    X, y = make_outputs(11, 600)
    groups = [[0, 10], [4], [1, 2, 3, 5, 6, 7, 8, 9]]
    return estimator("regression", multi_strategy=groups, max_bin=16).fit(X, y), X


@pytest.mark.parametrize("seed", range(54))
def test_any_fit_agrees_with_brute_force(seed):
    model, arguments = random_case(seed)
    if refusal(model, arguments["y"]):
        model.set_params(monotone_constraints=None, sketch_size=None, subsample=0.5)
    model.fit(**arguments)
    X = arguments["X"][:3].copy()
    X[0, 1:3], X[1, 3] = np.nan, 99
    assert_exact(model, X)
    for tree in (tree for trees in rounds_of(model.model_) for tree in trees):
        left = tree.nodes["child"][is_split := tree.gains > 0]
        assert (tree.covers[left] > 0).all()
        np.testing.assert_allclose(tree.covers[is_split], tree.covers[left] + tree.covers[left + 1])


def test_a_column_and_its_encodings_are_one_player(many):
    fitted, X = many
    assert (fitted.model_.nodes["feature"] >= X.shape[1]).any()
    assert_exact(fitted, X[:4])


def test_the_bias_is_the_mean_prediction_under_squared_error():
    X, y = make_problem("regression")
    weight = np.arange(len(y)) % 3
    fitted = estimator("regression", learning_rate=1.0, reg_lambda=200).fit(X, y, weight)
    np.testing.assert_allclose(
        fitted.shap_values(X[:5])[:, -1], np.average(fitted.predict(X), weights=weight)
    )


def test_any_weights_and_covers(many):
    fitted, X = many
    model, rng = fitted.model_, np.random.default_rng(0)
    covers = model.covers * rng.choice([0, 1e-300, 1, 1e200], len(model.covers))
    weights = np.resize(np.float32([0, -1.5, 0.3, 2]), model.n_trees)
    assert_exact(holding(replace(model, covers=covers, tree_weights=weights)), X[:4])


@pytest.mark.parametrize("parameters", [{"max_depth": 1}, {"min_split_loss": 1e9}, {"drop_rate": 0.7}])
def test_stumps_single_leaves_and_dropped_trees(parameters):
    X, y = make_problem("regression", 200)
    assert_exact(estimator("regression", **parameters).fit(X, y, base_margin=X[:, 0]), X[:4])


def chain(tested, n_columns, rng):
    """A tree with a leaf to the left of each split. Columns have the values 0 to 7."""
    nodes, covers = np.zeros(2 * len(tested) + 1, TREE_NODE), np.ones(2 * len(tested) + 1)
    nodes["child"] = np.arange(len(nodes))
    for depth, column in enumerate(tested):
        nodes[2 * depth] = (column, 2 * depth + 1, [0x1FF << rng.integers(2, 5) & 0x1FF] + [0] * 7)
        covers[2 * depth + 1 : 2 * depth + 3] = rng.choice([1, 2, 1000], 2)
    values = rng.normal(size=(len(nodes), 1)).astype(np.float32)
    schema = Schema((Column("number", np.arange(7) + 0.5),) * n_columns, None)
    tree = Tree(nodes, values, np.zeros(len(nodes)), covers, 1.0, np.zeros(1, np.int32))
    return tb.Model.from_trees(schema, "identity", np.zeros(1), [tree])


def test_a_deep_tree_that_repeats_its_columns():
    rng = np.random.default_rng(0)
    X = rng.choice(8, (6, 10), p=[0.03] * 3 + [0.182] * 5).astype(float)
    assert_exact(holding(chain(rng.integers(0, 10, 200), 10, rng)), X)


def test_a_path_of_many_columns_agrees_with_rational_arithmetic():
    """The last leaf alone has a value, and its game is a product, whose coalitions can be counted by size."""
    n, rng = 81, np.random.default_rng(1)
    model = chain(range(n), n, rng)
    model = replace(model, values=np.float32(np.arange(2 * n + 1) == 2 * n)[:, None])
    shares = [Fraction(int(right), int(left + right)) for left, right in model.covers[1:].reshape(n, 2)]
    X = np.full((2, n), 7.0)
    X[1, [3, 50]] = 0
    for row, found in zip(X, holding(model).shap_values(X), strict=True):
        for column in (0, 3, 41, n - 1):
            by_size = np.array([Fraction(1)])
            for other in set(range(n)) - {column}:
                by_size = np.append(by_size * shares[other], 0) + np.append(0, by_size * int(row[other] > 0))
            mean = sum(total / (n * math.comb(n - 1, size)) for size, total in enumerate(by_size))
            exact = float((int(row[column] > 0) - shares[column]) * mean)
            assert found[column] == pytest.approx(exact, rel=1e-9, abs=0)


@pytest.mark.parametrize("outputs", [4, np.uint8(10), [3], [9, 0, 9], range(1, 11), np.array([2, 4])])
def test_outputs_index_the_third_axis(many, outputs):
    fitted, X = many
    np.testing.assert_array_equal(
        fitted.shap_values(X[:9], outputs), fitted.shap_values(X[:9])[..., outputs], strict=True
    )


@pytest.mark.parametrize("outputs", [11, [0, -1], [], "a", [0.5], [[0]], [True] * 11, {0}])
def test_other_outputs_are_refused(many, outputs):
    with pytest.raises(ValueError, match=r"outputs (must be|asks for output (11|-1), but .* 0 to 10)"):
        many[0].shap_values(many[1], outputs)


def test_the_base_margin_joins_the_bias(many):
    fitted, X = many
    margin = np.random.default_rng(0).normal(size=(len(X), 11))
    expected = fitted.shap_values(X, [7, 2])
    expected[:, -1] += margin[:, [7, 2]]
    np.testing.assert_array_equal(fitted.shap_values(X, [7, 2], margin), expected)


def test_no_schedule_changes_the_bits(many, monkeypatch):
    fitted, X = many
    expected, other = fitted.shap_values(X), holding(fitted.model_)
    for n_jobs, limit in [(1, None), (7, None), (3, "900kB")]:
        np.testing.assert_array_equal(
            other.set_params(n_jobs=n_jobs, memory_limit=limit).shap_values(X), expected
        )
    monkeypatch.setattr(shapley, "_WORK_AT_ONCE", 100)
    np.testing.assert_array_equal(other.shap_values(X), expected)
    np.testing.assert_array_equal(other.shap_values(X[77:78]), expected[77:78])


def test_any_table_gives_the_same_values():
    X, y = make_problem("binary", 300)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    dataset = tb.Dataset(frame, y, categorical_features=[2, 3], max_bin=16)
    fitted = estimator("binary", max_bin=16).fit(dataset)
    expected = fitted.shap_values(frame)
    np.testing.assert_array_equal(fitted.shap_values(dataset), expected)
    unnamed = holding(replace(fitted.model_, schema=replace(fitted.model_.schema, names=None)))
    for table in (X, sparse.csr_array(X), X.tolist()):
        np.testing.assert_array_equal(unnamed.shap_values(table), expected)


def test_dask_input_gives_a_lazy_result(many):
    import dask.array

    fitted, X = many
    lazy = fitted.shap_values(dask.array.from_array(X, (250, -1)), [5, 0])
    assert lazy.chunks == ((250, 250, 100), (7,), (2,))
    np.testing.assert_array_equal(lazy.compute(scheduler="synchronous"), fitted.shap_values(X, [5, 0]))


def test_gpu_input_gives_cupy_within_the_limit(many, cupy, emulator):
    fitted, X = many
    margin = np.ones((len(X), 11), np.float32)
    limited, inputs = holding(fitted.model_).set_params(memory_limit=400_000), map(cupy.asarray, (X, margin))
    X_gpu, margin_gpu = inputs
    model_bytes = fitted.model_.nodes.nbytes + fitted.model_.values.nbytes
    with metered("cuda") as meter:
        found = limited.shap_values(X_gpu, base_margin=margin_gpu)
        assert meter.peak <= found.nbytes + model_bytes + 400_000
    np.testing.assert_array_equal(found.get(), fitted.shap_values(X, base_margin=margin))


def test_it_keeps_to_the_memory_limit(many):
    fitted, X = many
    X, limit = np.tile(X, (20, 1)), 1 << 20
    limited, margin = holding(fitted.model_).set_params(memory_limit=limit, n_jobs=4), np.ones((len(X), 11))
    limited.shap_values(X[:1])
    with metered("cpu") as meter:
        found = limited.shap_values(X, base_margin=margin)
        assert meter.peak <= found.nbytes + limit
    with pytest.raises(MemoryError, match="memory_limit=1 KiB is too small"):
        limited.set_params(memory_limit=1024).shap_values(X)


def test_a_result_too_large_is_refused(many, monkeypatch):
    fitted, X = many
    X = np.broadcast_to(X[0], (40_000, 6))
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 20 << 20)
    with pytest.raises(
        MemoryError, match=r"40,000 rows, 6 columns and 11 output\(s\) take 23.5 MiB.*outputs="
    ):
        fitted.shap_values(X)
    assert fitted.shap_values(X, outputs=4).shape == (40_000, 7)
