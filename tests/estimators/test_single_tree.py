import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.problems import CATEGORIES, estimator, make_outputs, make_problem


def test_a_loop_of_trees_is_the_estimator(device):
    X, y = make_problem("regression", 500)
    dataset, score = tb.Dataset(X, categorical_features=CATEGORIES, device=device), np.full(500, y.mean())
    for _ in range(3):
        tree = tb.grow_tree(dataset, score - y, np.ones(500), max_depth=4, colsample_bynode=1, device=device)
        score += 0.1 * tree.predict(X)
    expected = estimator("regression", colsample_bynode=1, device="cpu").fit(X, y)
    np.testing.assert_allclose(score, expected.predict(X), atol=1e-5)


@pytest.mark.parametrize("n_outputs", [3, 30])
def test_leaves_are_weighted_newton_steps(n_outputs):
    X, gradient = make_outputs(n_outputs)
    rng = np.random.default_rng(0)
    hessian, weights = rng.uniform(0.5, 2, gradient.shape), rng.uniform(1, 3, (len(X), 1))
    dataset = tb.Dataset(X, sample_weight=weights[:, 0], categorical_features=CATEGORIES)
    tree = tb.grow_tree(dataset, gradient, hessian, max_depth=3, reg_lambda=7)
    g, h = (
        pd.DataFrame(v * weights).groupby(tree.apply(dataset)).transform("sum") for v in (gradient, hessian)
    )
    np.testing.assert_allclose(tree.predict(X), -g / (h + 7), atol=1e-4)


def test_many_levels_are_ordered_by_their_gradients():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 600, (12_000, 1))
    gradient = rng.normal(size=600)[X[:, 0]]
    tree = tb.grow_tree(tb.Dataset(X, categorical_features=[0]), gradient, 1)
    assert np.corrcoef(tree.predict(X), -gradient)[0, 1] > 0.95


def test_gradients_may_be_on_the_gpu(cupy):
    X, y = make_problem("regression", 300)
    on_gpu = tb.grow_tree(tb.Dataset(cupy.asarray(X)), cupy.asarray(y), cupy.ones(300), max_depth=3)
    on_cpu = tb.grow_tree(tb.Dataset(X, device="cpu"), y, 1, max_depth=3, device="cpu")
    assert on_gpu.model_.fingerprint() == on_cpu.model_.fingerprint()
    np.testing.assert_array_equal(on_gpu.predict(tb.Dataset(X)).get(), on_cpu.predict(X))


def test_a_datasets_margin_is_no_part_of_a_tree():
    X, y = make_problem("regression", 300)
    dataset = tb.Dataset(X, y, base_margin=np.ones((300, 2)))
    tree = tb.grow_tree(dataset, y, 1)
    np.testing.assert_array_equal(tree.predict(dataset), tree.predict(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": np.zeros((9, 1))}, "needs a tallyboost.Dataset"),
        ({"gradient": np.zeros(8)}, "the dataset has 9 rows"),
        ({"hessian": -np.ones(9)}, "grow_tree.*negative Hessian"),
        ({"learning_rate": 0.1}, "takes no 'learning_rate'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tb.grow_tree(
            **{"dataset": tb.Dataset(np.zeros((9, 1))), "gradient": np.ones(9), "hessian": 1} | change
        )


def test_the_example_booster_learns(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "own_booster.py", run_name="__main__")
    plain, with_momentum = map(float, re.findall(r"MSE (\S+)", capsys.readouterr().out))
    assert with_momentum < plain / 2 < 5
