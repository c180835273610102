import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import tallyboost as tb
from tallyboost.explain.drawing import shortened, show_verbatim
from tests.problems import estimator, make_outputs, make_problem

PLOTS = [tb.plot_learning_curves, tb.plot_importance, tb.plot_tree]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # as for a missing glyph or a collapsed layout


def boxes_of(ax):
    """Return a tree's texts, having checked that they lie apart and within the figure."""
    ax.figure.draw_without_rendering()
    texts = [text for text in ax.texts if text.get_bbox_patch()]
    boxes = [text.get_window_extent() for text in texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("plot", PLOTS)
def test_each_draws_on_the_axes_given(plot, mixed):
    ax = pyplot.subplots(1, 2)[1][1]
    assert plot(mixed[0], ax=ax) is ax
    assert ax.has_data()
    assert len(pyplot.get_fignums()) == 1
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("plot", PLOTS)
def test_each_says_what_it_lacks(plot, mixed, monkeypatch):
    with pytest.raises(NotFittedError):
        plot(tb.TallyRegressor())
    with pytest.raises(TypeError, match="not a Pipeline"):
        plot(make_pipeline(mixed[0]))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ImportError, match="extra `plot`"):
            plot(mixed[0])


def test_learning_curves():
    X, y = make_problem("binary", 600)
    model = estimator("binary", n_estimators=60, learning_rate=1, eval_metric=["logloss", "auc"])
    with pytest.raises(ValueError, match="give it an eval_set"):
        tb.plot_learning_curves(estimator("binary").fit(X, y))
    sets = {"_train": (X[:300], y[:300]), "valid": (X[300:], y[300:])}
    model.set_params(early_stopping_rounds=3).fit(*sets["_train"], eval_set=sets)
    for metric, shown in [(None, "logloss"), ("auc", "auc")]:
        ax = tb.plot_learning_curves(model, metric)
        assert [list(line.get_ydata()) for line in ax.lines[:2]] == [
            model.evals_result_[s][shown] for s in sets
        ]
        assert ax.lines[2].get_xdata()[0] == model.best_iteration_ < 50
        assert [text.get_text().strip() for text in ax.get_legend().get_texts()][:2] == list(sets)
    with pytest.raises(ValueError, match="no metric 'rmse', only 'logloss', 'auc'"):
        tb.plot_learning_curves(model, "rmse")


def test_importance(mixed):
    fitted, X = mixed
    ax = tb.plot_importance(fitted, "cover", max_features=5)
    order = np.argsort(-fitted.feature_importance("cover"))[:5]
    assert [bar.get_width() for bar in ax.patches] == fitted.feature_importance("cover")[order].tolist()
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        shortened(n, 40) for n in X.columns[order]
    ]
    with pytest.raises(ValueError, match="max_features must be"):
        tb.plot_importance(fitted, max_features=0)


def test_trees_show_names_levels_and_units(mixed):
    fitted, _ = mixed
    words = "\n\n".join(text for tree in range(4) for text in boxes_of(tb.plot_tree(fitted, tree)))
    for expected in ["price in $ or $_{\n≤ ", "Größe der", "$5-$10, Oslo}", " more}", "note\nis missing"]:
        assert expected in words
    for expected in ["opened\n≤ 2020-0", "wait\n≤ 3 days, ", "serial\n≤ 11529215046068470"]:
        assert expected in words


def test_a_stump_reads_as_it_predicts():
    X = np.array([[7073], [7074], [7074], [np.nan]] * 10)
    fitted = tb.TallyRegressor(n_estimators=1, learning_rate=0.5, reg_lambda=0).fit(X, [0, 8, 8, 0] * 10)
    ax = tb.plot_tree(fitted)
    assert boxes_of(ax) == ["x0\n≤ 7073.5\nor missing", "-2  (50.0%)", "+2  (50.0%)"]
    heights = {text.get_text()[:3]: text.get_position()[1] for text in ax.texts}
    assert heights["yes"] == pytest.approx(heights["-2 "], abs=0.2)


@pytest.mark.parametrize(("seconds", "shown"), [([1, 2], "0:00:01.5"), ([-7200, 0], "-1:00:00")])
def test_durations_read_as_on_a_clock(seconds, shown):
    X = pd.DataFrame({"wait": pd.to_timedelta(seconds * 20, "s")})
    ax = tb.plot_tree(tb.TallyRegressor(n_estimators=1).fit(X, [0, 1] * 20))
    assert f"≤ {shown}" in {line for text in ax.texts for line in text.get_text().splitlines()}


def test_deep_trees_fold_unless_asked():
    fitted = estimator("regression", n_estimators=1, max_depth=9).fit(*make_problem("regression"))
    n_leaves = fitted.model_.is_leaf.sum()
    texts = boxes_of(ax := tb.plot_tree(fitted))
    assert ax.get_title("left").endswith("of 9")
    assert sum(int(t.split()[0]) if "leaves" in t else 1 for t in texts if t.endswith("%)")) == n_leaves
    assert sum(t.get_text().endswith("%)") for t in tb.plot_tree(fitted, max_depth=99).texts) == n_leaves
    assert boxes_of(tb.plot_tree(fitted, max_depth=0)) == [f"{n_leaves} leaves  (100.0%)"]


def test_leaves_name_their_classes_and_outputs():
    X, y = make_problem("multiclass", 300)
    classifier = estimator("multiclass", max_depth=2).fit(X, np.array(["low", "mid", "top"])[y])
    assert all(f"{label}: " in boxes_of(tb.plot_tree(classifier))[-1] for label in ("low", "mid", "top"))
    regressor = estimator("regression", max_depth=1).fit(*make_outputs(30, 300))
    largest = np.abs(regressor.model_.values[2]).argmax()
    assert boxes_of(tb.plot_tree(regressor))[-1].startswith(f"y{largest}: ")


def test_a_model_without_splits():
    fitted = tb.TallyRegressor(n_estimators=1).fit(np.ones((9, 2)), np.arange(9))
    assert boxes_of(tb.plot_tree(fitted)) == ["+0  (100.0%)"]
    tb.plot_importance(fitted).figure.draw_without_rendering()


def test_names_are_shortened_in_the_middle():
    assert shortened("a\nb", 3) == "a b"
    assert shortened("temperature_at_noon_17", 11) == "tempe…on_17"
    assert shortened("東京都千代田区丸の内", 9) == "東京…の内"


def test_other_fonts_supply_missing_characters():
    text = pyplot.figure().text(0, 0, "\N{SCRIPT SMALL G}")  # in STIX, but not in DejaVu Sans
    show_verbatim([text])
    text.figure.draw_without_rendering()
