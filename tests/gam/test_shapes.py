"""Shape functions, as tables and as pictures."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError

import tallyboost as tb
from tallyboost.model import storage
from tests.gam.tables import PAIRS, gam, mixed, rows_in, score_from_tables, scores_of

X, y = mixed()
FRESH = mixed(150, seed=1)[0].replace({"Oslo": "unseen", "u7": "unseen"})
CLASSES = np.array(["low", "middle", "high"])[np.digitize(y, [2, 3.5])]
WEIGHTS = np.random.default_rng(0).integers(0, 9, len(y)) / 2


@pytest.fixture(scope="module")
def model():
    options = {"n_estimators": 80, "learning_rate": 0.5, "early_stopping_rounds": 80}
    return gam(interactions=PAIRS, **options).fit(X, y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    ("kind", "target", "parameters"),
    [
        (tb.TallyGAMRegressor, y, {"loss": "absolute_error", "drop_rate": 0.2, "colsample_bytree": 0.1}),
        (tb.TallyGAMRegressor, np.abs(y), {"loss": "poisson", "interactions": 2}),
        (
            tb.TallyGAMRegressor,
            np.c_[y, X["x"]],
            {"multi_strategy": "one_output_per_tree", "interactions": 2},
        ),
        (tb.TallyGAMClassifier, y > 3, {}),
        (tb.TallyGAMClassifier, CLASSES, {}),
    ],
)
def test_the_intercept_and_the_tables_give_the_raw_score(kind, target, parameters):
    model = gam(kind, **{"interactions": PAIRS} | parameters).fit(X, target)
    raw = getattr(model, "decision_function", model.predict)(FRESH)
    raw = np.log(raw) if model.loss == "poisson" else raw
    np.testing.assert_allclose(score_from_tables(model, FRESH), raw, atol=1e-5)
    assert len(model.interactions_) >= 2


def test_saved_and_pickled_models_have_the_same_tables(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, unpickled = tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(score_from_tables(loaded, FRESH), model.predict(FRESH), atol=1e-5)
    for other in (loaded, unpickled):
        assert (type(other), other.interactions_) == (tb.TallyGAMRegressor, model.interactions_)
        for feature in ("user", PAIRS[0]):
            pd.testing.assert_frame_equal(other.shape_function(feature), model.shape_function(feature))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda terms: terms.pop(),
        lambda terms: terms.pop(0),
        lambda terms: terms[0]["weights"].pop(),
        lambda terms: terms[0]["weights"].__setitem__(0, -1),
        lambda terms: terms[-1].update(columns=[0, 99]),
    ],
)
def test_terms_that_do_not_match_the_trees_are_refused(model, tmp_path, spoil):
    model.save(path := tmp_path / "model")
    trees, stored = storage.read(path)
    spoil(stored["terms"])
    storage.write(path, trees, stored)
    with pytest.raises(storage.ModelFileError, match="corrupt"):
        tb.load(path)


def test_weights_are_the_training_rows_and_centre_the_shapes(model):
    for feature in [*X, *PAIRS]:
        table = model.shape_function(feature)
        expected = np.bincount(rows_in(table, feature, X), WEIGHTS, len(table))
        np.testing.assert_allclose(table["weight"], expected)
        assert expected @ table["score"] == pytest.approx(0, abs=1e-9)
    assert model.intercept_ == pytest.approx(np.average(model.predict(X), weights=WEIGHTS))


def test_tables_are_in_the_columns_own_units(model):
    day, user = model.shape_function("day"), model.shape_function(4)
    assert list(day) == ["lower", "upper", "missing", "score", "weight"]
    assert day["upper"].dropna().between("2020-01-01", "2022-07-01").tolist() == [True] * (len(day) - 2)
    assert set(user["level"][~user["missing"]]) == set(X["user"])
    assert model.model_.nodes["feature"].max() >= X.shape[1]  # an encoding
    assert list(model.shape_function((1, 2)))[:4] == [
        "size_lower",
        "size_upper",
        "size_missing",
        "city_level",
    ]


def test_main_effects_do_not_leak_into_pairs():
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (4000, 2)), columns=["a", "b"])
    model = gam(interactions=[(0, 1)], n_estimators=200, learning_rate=0.3).fit(X, 2 * X.a + X.a * X.b)
    for feature, expected in {"a": 2 * X.a, "b": 0, ("a", "b"): X.a * X.b}.items():
        table = model.shape_function(feature)
        assert np.std(scores_of(table)[rows_in(table, feature, X), 0] - expected) < 0.07


def test_monotone_shapes_and_predictions():
    model = gam(interactions=PAIRS, monotone_constraints={"x": 1, "size": -1}, learning_rate=0.5).fit(X, y)
    rising, falling = (np.diff(model.shape_function(name)["score"][:-1]) for name in ("x", "size"))
    assert len(rising) > 3
    assert (rising >= 0).all()
    assert (falling <= 0).all()
    swept = [model.predict(FRESH.assign(x=x)) for x in np.linspace(-3, 3, 15)]
    assert (np.diff(swept, axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("nope", "not a column"),
        (8, "8 columns"),
        (("x", "size"), "no pair"),
        ((0, "x"), "two different"),
        (1.5, "name or"),
    ],
)
def test_bad_features_are_refused(model, feature, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.shape_function(feature)
    with pytest.raises(NotFittedError):
        gam().shape_function(feature)


@pytest.fixture
def no_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("no_screen")
def test_pictures_show_the_tables_scores_and_the_density(model):
    for feature in ("size", "city", "day", "empty"):
        ax, table = tb.plot_shape_function(model, feature), model.shape_function(feature)
        ax.figure.draw_without_rendering()
        assert {score for line in ax.lines[1:] for score in line.get_ydata()} == set(table["score"])
        heights = np.array([bar.get_height() for bar in ax.patches])
        assert heights[-1] / heights.sum() == pytest.approx(table["weight"].iloc[-1] / WEIGHTS.sum())
        assert [text.get_text() for text in ax.get_xticklabels(minor=True)] == ["missing"]
    ax = tb.plot_shape_function(model, ("size", "city"))
    drawn = {score for mesh in ax.collections[:-1] for score in mesh.get_array().ravel()}
    assert drawn == set(model.shape_function(("size", "city"))["score"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("size", "city")


@pytest.mark.usefixtures("no_screen")
@pytest.mark.parametrize("unit", ["seconds", "minutes", "hours", "days"])
def test_a_duration_is_drawn_in_its_own_unit(unit):
    table = pd.DataFrame({"wait": pd.to_timedelta(np.arange(20), unit)})
    ax = tb.plot_shape_function(gam(n_estimators=1).fit(table, np.arange(20)), "wait")
    assert ax.get_xlabel() == f"wait ({unit})"
    assert ax.get_xlim() == pytest.approx((-0.5, 19.5))


@pytest.mark.usefixtures("no_screen")
def test_pictures_of_several_classes():
    model = gam(tb.TallyGAMClassifier, interactions=PAIRS[:1], n_estimators=4).fit(X, CLASSES)
    assert [text.get_text() for text in tb.plot_shape_function(model, "x").get_legend().texts] == [
        *model.classes_
    ]
    assert tb.plot_shape_function(model, PAIRS[0], output="low").figure.axes[1].get_ylabel() == "Score of low"
    with pytest.raises(ValueError, match="'high', 'low', 'middle'"):
        tb.plot_shape_function(model, PAIRS[0])
    with pytest.raises(TypeError, match="needs a GAM"):
        tb.plot_shape_function(tb.TallyRegressor(n_estimators=1).fit(X, y), "x")
