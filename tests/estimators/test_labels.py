"""Labels come back as they were given, and class weights are row weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

import tallyboost as tb

CODES = np.arange(120)
X = np.random.default_rng(0).normal(size=(120, 3))
Y = np.digitize(X[:, 0], [0.3, 1])
LABELS = [
    np.array(["yes", "no"]),
    np.array(["größe", "a", ""], object),
    np.array(["b", "a"], np.dtypes.StringDType()),
    np.array([b"\xff", b"a"]),
    np.array([True, False]),
    np.array([11, 3, 7]),
    np.array([-1, 1], ">i2"),
    np.array([2.0, -1.0], np.float32),
    np.array([2**64 - 1, 2**64 - 2], np.uint64),
    np.array([2**70, 2**70 + 1], object),
    np.array(["2024-01-02", "2020-01-01"], "M8[ns]"),
    np.arange(12) * -5,
    np.array(["only"]),
]


def fit(*arguments, **parameters):
    return tb.TallyClassifier(n_estimators=10, learning_rate=0.5, **parameters).fit(*arguments)


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: f"{len(labels)} of {labels.dtype}")
def test_labels_survive_eval_sets_predictions_and_files(labels, tmp_path):
    table = CODES[:, None] % len(labels)
    y = labels[table[:, 0]]
    model = fit(table, y, None, [(table[1::2], y[1::2])], eval_metric="accuracy")
    assert model.evals_result_["valid_0"]["accuracy"][-1] == 1
    assert model.predict(table).dtype.type is labels.dtype.type
    model.save(tmp_path / "model")
    for own in (model, tb.load(tmp_path / "model")):
        assert own.classes_.tolist() == sorted(labels.tolist())
        assert own.predict(table).tolist() == y.tolist()
        assert own.classes_[own.predict_proba(table).argmax(axis=1)].tolist() == y.tolist()


@pytest.mark.parametrize("values", [["no", "yes"], [False, True]])
@pytest.mark.parametrize("container", [list, pl.Series, pd.Categorical, pd.array])
def test_label_containers(container, values):
    y = [values[int(label > 0)] for label in Y]
    predicted = fit(X, container(y)).predict(X).tolist()
    assert predicted == y
    assert type(predicted[0]) is type(y[0])


def test_a_class_that_first_appears_late():
    y = np.append(np.arange(5000) % 2, 7)
    assert fit(y[:, None], y).classes_.tolist() == [0, 1, 7]


def test_wrong_labels_are_refused():
    with pytest.raises(ValueError, match=r"eval_set\[0\]'s y has the label 3"):
        fit(X, Y, None, [(X, Y + 1)])
    with pytest.raises(ValueError, match="has the label '0'"):
        fit(X, Y, None, [(X, (Y * 0).astype(str))])
    for continuous in (X[:, 0], X[:, 0].astype(object)):
        with pytest.raises(ValueError, match="continuous"):
            fit(X, continuous)
    with pytest.raises(ValueError, match="mixes labels"):
        fit(X, ["a", 1] * 60)


@pytest.mark.parametrize("class_weight", [{0: 2, 2: 5}, {0: 1, 1: 2, 2: 3, 9: 4}, "balanced"])
def test_class_weights_are_row_weights(class_weight):
    expected = fit(X, Y, compute_sample_weight(class_weight, Y))
    assert fit(X, Y, class_weight=class_weight).model_.fingerprint() == expected.model_.fingerprint()


def test_class_weights_multiply_row_weights():
    weight = CODES % 3
    assert_array_equal(
        fit(X, Y, weight, class_weight={1: 4}).predict_proba(X),
        fit(X, Y, weight * np.where(Y == 1, 4, 1)).predict_proba(X),
    )
    balanced = fit(0 * X, Y, weight, class_weight="balanced")
    assert balanced.predict_proba(X) == pytest.approx(1 / 3, abs=1e-5)


@pytest.mark.parametrize("class_weight", [{"1": 2}, {0: 0, 1: 0, 2: 0}, {0: -1}, {0: 1e300}, "even"])
def test_wrong_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        fit(X, Y, class_weight=class_weight)


def test_polars_text_gives_classes_in_numpys_own_type():
    y = pytest.importorskip("polars").Series(["a", "bb"] * 10)
    for arguments in ([np.eye(20), y], [tb.Dataset(np.eye(20), y)]):
        assert tb.TallyClassifier(n_estimators=1).fit(*arguments).classes_.dtype == np.asarray(y).dtype
