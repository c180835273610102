"""Crosses: what they gain, what they hold, and all that must understand a model that has some."""

import copy
import pickle
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tallyboost.model import storage
from tallyboost.model.crosses import CategoryCross, NumberCross
from tallyboost.model.ensemble import trees_of
from tests.automatic.tables import coded, shops, shorten
from tests.damage import mutants
from tests.explain.test_interactions import brute_force
from tests.explain.test_shapley import shapley_values
from tests.export.runtimes import check_onnx, check_xgboost

X, Y = shops()
NEW_X, NEW_Y = shops(1500, seed=1, n_shops=30)
ODD_X = NEW_X[:200].assign(
    shop=np.where(np.arange(200) % 7, NEW_X["shop"][:200], "unseen"),
    price=np.where(np.arange(200) % 5, NEW_X["price"][:200], [np.inf, 0, -3, np.nan] * 50).astype(np.float32),
)


@pytest.fixture(scope="module")
def crossed():
    model = tb.TallyRegressor(effort="fast").fit(X, Y)
    assert {type(cross) for cross in model.model_.schema.crosses.values()} == {CategoryCross, NumberCross}
    return model


def bins_of(schema, row):
    """The rules of docs/model-format.md, for one row of a frame."""
    pairs = list(zip(schema.columns, row, strict=True))
    codes = [column.levels.index(x) + 1 if x in column.levels else 0 for column, x in pairs]
    values = [
        (code - 1 if code else np.nan) if c.levels else x for (c, x), code in zip(pairs, codes, strict=True)
    ]
    bins = [0 if x != x else 1 + int((c.cuts < x).sum()) for c, x in zip(schema.columns, values, strict=True)]
    for cross in schema.encodings:
        if isinstance(cross, CategoryCross):
            table, key = cross.combinations, 0
            for column, digits, radix in zip(table.columns, table.digits, table.radices, strict=True):
                key = key * radix + int(digits[codes[column]])
            bins.append(int(cross.bins[table.keys.tolist().index(key) + 1 if key in table.keys else 0]))
            continue
        a, b = (middle(schema.columns[feature].cuts, bins[feature]) for feature in cross.features)
        with np.errstate(all="ignore"):
            value = {"sum": a + cross.factor * b, "product": a * b, "ratio": a / b}[cross.operation]
        bins.append(0 if value != value else 1 + int((cross.thresholds < value).sum()))
    return bins


def middle(cuts, number):
    edges = [2 * cuts[0] - cuts[1], *cuts, 2 * cuts[-1] - cuts[-2]]
    return edges[number - 1] / 2 + edges[number] / 2 if number else np.nan


def leaf_of(tree, bins):
    node = 0
    while (split := tree.nodes[node])["child"] != node:
        value = bins[split["feature"]]
        node = int(split["child"]) + (int(split["right_bins"][value // 32]) >> value % 32 & 1)
    return node


@pytest.mark.parametrize("kind", ["categories", "numbers"])
def test_each_kind_lowers_the_loss_and_can_be_switched_off(crossed, kind):
    other = tb.TallyRegressor(effort="fast", crosses=kind).fit(X, Y)
    wanted = CategoryCross if kind == "categories" else NumberCross
    assert {type(cross) for cross in other.model_.schema.crosses.values()} <= {wanted}
    assert 1 - crossed.score(NEW_X, NEW_Y) < 0.9 * (1 - other.score(NEW_X, NEW_Y))


def test_rows_reach_the_leaves_that_the_formats_rules_give(crossed):
    model, rows = crossed.model_, ODD_X[:40]
    every = (bins_of(model.schema, row) for row in rows.itertuples(index=False))
    expected = [[leaf_of(tree, bins) for tree in trees_of(model)[:40]] for bins in every]
    np.testing.assert_array_equal(crossed.apply(rows)[:, :40], expected)


def test_a_combinations_bins_rise_with_its_rows_and_their_mean_target(crossed):
    cross = next(c for c in crossed.model_.schema.crosses.values() if c.name(list(X)) == "mean(shop, item)")
    feature = next(f for f, c in crossed.model_.schema.crosses.items() if c is cross)
    groups = pd.Series(Y - Y.mean()).groupby([X["shop"], X["item"].fillna("none")]).agg(["sum", "size"])
    bins = [bins_of(crossed.model_.schema, (*key, 1.0, 1.0, 0.0))[feature] for key in groups.index]
    means = groups["sum"] / (groups["size"] + 3)
    np.testing.assert_array_equal(bins, cross.thresholds.searchsorted(means) + 1)
    assert len(cross.combinations.keys) == len(groups)


def test_new_rows_gain_as_much_as_held_out_rows_where_combinations_have_few_rows():
    rng = np.random.default_rng(0)
    pairs = rng.integers(100, size=(9000, 2))
    y = rng.normal(size=(100, 100))[*pairs.T] + rng.normal(size=9000) / 10
    model = tb.TallyRegressor(effort="fast", categorical_features=[0, 1]).fit(pairs[:6000], y[:6000])
    assert np.mean((model.predict(pairs[6000:]) - y[6000:]) ** 2) < 1.05 * model.best_score_ < 0.8 * y.var()


def test_every_way_to_predict_agrees(crossed, tmp_path):
    many = pd.concat([ODD_X] * 4)
    expected = crossed.predict(many)
    np.testing.assert_array_equal(crossed.predict(ODD_X), expected[:200])
    assert [crossed.predict(row)[0] for row in ODD_X[1:5].to_dict("records")] == expected[1:5].tolist()
    tight = copy.copy(crossed).set_params(memory_limit="1MiB", n_jobs=2)
    np.testing.assert_array_equal(tight.predict(many), expected)
    np.testing.assert_array_equal(crossed.predict(tb.Dataset(many, reference=tb.Dataset(X))), expected)
    crossed.save(tmp_path / "model")
    for other in (tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(crossed))):
        np.testing.assert_array_equal(other.predict(many), expected)
        assert other.model_.fingerprint() == crossed.model_.fingerprint()


def test_rows_on_a_gpu_get_the_same_predictions(short, cupy):
    model = tb.TallyRegressor(categorical_features=[0, 1], device="cpu").fit(coded(X), Y)
    assert {type(cross) for cross in model.model_.schema.crosses.values()} == {CategoryCross, NumberCross}
    rows = coded(NEW_X[:300])
    np.testing.assert_array_equal(model.predict(cupy.asarray(rows)).get(), model.predict(rows))


def test_shap_values_share_each_cross_equally_among_its_columns(monkeypatch):
    shorten(monkeypatch, 1)
    fitted = tb.TallyRegressor(n_bags=2, max_depth=3).fit(X, Y)
    model, sources = fitted.model_, fitted.model_.schema.feature_sources
    assert model.schema.crosses
    players = list(dict.fromkeys(sources))
    for row, found in zip(ODD_X[:3].itertuples(index=False), fitted.shap_values(ODD_X[:3]), strict=True):
        *values, bias = shapley_values(
            model, bins_of(model.schema, row), np.array(list(map(players.index, sources)))
        )[:, 0]
        expected = np.zeros(5)
        for columns, value in zip(players, values, strict=True):
            expected[list(columns)] += value / len(columns)
        np.testing.assert_allclose(found, [*expected, bias], atol=1e-9)
        by_player = brute_force(
            model, bins_of(model.schema, row), np.array(list(map(players.index, sources)))
        )
        expected = np.zeros((5, 5))
        for (p, first), (q, second) in product(enumerate(players), repeat=2):
            cells = list(permutations(first, 2) if p == q and first[1:] else product(first, second))
            np.add.at(expected, tuple(zip(*cells, strict=True)), by_player[p, q, 0] / len(cells))
        np.testing.assert_allclose(fitted.shap_interaction_values([row])[0, :5, :5], expected, atol=1e-9)


def test_shap_values_sum_to_the_score_and_importance_to_the_gain(crossed):
    np.testing.assert_allclose(crossed.shap_values(ODD_X).sum(axis=1), crossed.predict(ODD_X), rtol=1e-5)
    gains = crossed.feature_importance()
    assert gains.sum() == pytest.approx(crossed.model_.gains.sum())
    assert gains[:4].min() > 4 * gains[4]


def test_trees_show_a_cross_by_its_columns_names(crossed):
    nodes = crossed.trees_to_dataframe()
    ratios = nodes[nodes["feature"] == "cost / price"]
    assert 0.5 < ratios["threshold"].median() < 1
    assert (nodes["feature"] == "mean(shop, item)").any()
    texts = tb.plot_tree(crossed, tree=int(ratios[ratios["depth"] < 2]["tree"].iloc[0])).texts
    assert any(text.get_text().startswith("cost / price\n≤ 0.") for text in texts)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_holds_crosses(crossed, short, dtype):
    check_onnx(crossed, ODD_X, dtype=dtype)
    of_array = tb.TallyClassifier(categorical_features=[0, 1]).fit(coded(X), np.digitize(Y, [5, 7]))
    assert of_array.model_.schema.crosses
    check_onnx(of_array, coded(NEW_X), dtype=dtype)


def test_xgboost_names_the_setting_that_avoids_them(crossed, short, tmp_path):
    with pytest.raises(ValueError, match=r"a cross of columns.*crosses=False"):
        crossed.to_xgboost(tmp_path / "model.json")
    numbers = X[["cost", "price"]].to_numpy()
    check_xgboost(tb.TallyRegressor(crosses=False).fit(numbers, Y), numbers, tmp_path / "model.json")


def test_monotone_constraints_hold_exactly(short):
    model = tb.TallyRegressor(monotone_constraints={"price": 1}).fit(X, Y)
    assert model.model_.schema.crosses
    grid = (
        NEW_X[:30].drop(columns="price").merge(pd.DataFrame({"price": np.geomspace(0.01, 99, 60)}), "cross")
    )
    assert np.diff(model.predict(grid).reshape(30, 60)).min() >= 0


def test_interaction_constraints_hold_on_every_path(short):
    groups = [{0, 1}, {2, 3}, {1, 2, 4}]
    model = tb.TallyRegressor(interaction_constraints=groups).fit(X, Y).model_
    assert model.schema.crosses
    for tree in trees_of(model):
        on_path = {0: set()}
        for node, (feature, child, _) in enumerate(tree.nodes.tolist()):
            if child != node:
                on_path[child] = on_path[child + 1] = on_path[node] | {*model.schema.feature_sources[feature]}
        assert all(any(columns <= group for group in groups) for columns in on_path.values())


@pytest.mark.parametrize("n_estimators", ["auto", 3])
def test_a_warm_start_on_other_rows_leaves_the_old_trees_as_they_were(crossed, short, n_estimators):
    later, y = shops(1000, seed=2, n_shops=40)
    later, n_old = later.assign(cost=later["cost"] * 3), crossed.n_estimators_
    total = n_estimators if n_estimators == "auto" else n_old + n_estimators
    model = copy.copy(crossed).set_params(warm_start=True, n_estimators=total, effort="balanced")
    model.fit(later[:800], y[:800], eval_set=[(later[800:], y[800:])])
    rows = pd.concat([ODD_X, later[:200]])
    np.testing.assert_array_equal(model.apply(rows)[:, :n_old], crossed.apply(rows))
    assert model.score(later, y) > crossed.score(later, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))
    check_onnx(model, rows)


def test_a_warm_start_cannot_constrain_a_crossed_column(crossed):
    options = {
        "n_estimators": crossed.n_estimators_ + 1,
        "effort": "balanced",
        "monotone_constraints": {"cost": -1},
    }
    with pytest.raises(ValueError, match="cannot add monotone_constraints"):
        copy.copy(crossed).set_params(warm_start=True, **options).fit(X, Y)


def test_a_damaged_file_is_refused_or_predicts_without_harm(monkeypatch):
    shorten(monkeypatch, 1)
    fitted = tb.TallyRegressor(n_bags=1, max_depth=2).fit(X, Y)
    contents, n_refused = storage.to_bytes(fitted.model_, {}), 0
    for _, mutant in mutants(contents, lambda own: storage.from_bytes(own, "file"), range(300)):
        try:
            fitted.model_ = storage.from_bytes(mutant, "file")[0]
        except storage.ModelFileError:
            n_refused += 1
            continue
        if fitted.model_.schema.names == tuple(X) and all(
            c.kind in ("number", "category") for c in fitted.model_.schema.columns
        ):
            assert len(fitted.apply(NEW_X[:3])) == 3
    assert 100 < n_refused < 300
