"""Every parameter is documented, and checked before the data is touched."""

import inspect
import re

import numpy as np
import pytest

import tallyboost as tb

ESTIMATORS = [tb.TallyRegressor, tb.TallyClassifier]
WRONG = {
    "n_estimators": [0, 1.5, True, "10", None],
    "learning_rate": [0, -0.1, np.nan, np.inf],
    "loss": ["hinge"],
    "eval_metric": [[], [1]],
    "early_stopping_rounds": [0],
    "validation_fraction": [0, 1],
    "callbacks": [[print], [tb.callbacks.Callback], tb.callbacks.Callback()],
    "random_state": [-1, 2**64, 0.5],
    "max_depth": [-1],
    "max_leaves": [-1],
    "grow_policy": ["leafwise"],
    "min_child_weight": [-1],
    "min_samples_leaf": [0, 0.1],
    "reg_lambda": [-1],
    "reg_alpha": [-1],
    "min_split_loss": [-1],
    "max_delta_step": [-1],
    "max_bin": [1, 257],
    "categorical_features": ["a", [0.5]],
    "time_ordered": ["yes"],
    "subsample": [0, 1.1],
    "colsample_bytree": [0, 1.1],
    "colsample_bynode": [0, 1.1],
    "device": ["gpu", "cuda:x", 0],
    "n_jobs": [0, 1.5],
    "verbose": [-1, "yes"],
}


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_value_is_named_before_the_data_is_read(estimator, name):
    for value in WRONG[name]:
        with pytest.raises(ValueError, match=re.escape(f"{name}={value!r} is not valid")):
            estimator(**{name: value}).fit(None, None)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_parameter_is_documented_and_refuses_nonsense(estimator):
    for name in inspect.signature(estimator).parameters:
        assert f"\n{name} : " in estimator.__doc__
        with pytest.raises(ValueError, match=name):
            estimator(**{name: object()}).fit(None, None)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_unknown_parameter_is_named(estimator):
    with pytest.raises(TypeError, match="num_leaves"):
        estimator(num_leaves=3)
    with pytest.raises(ValueError, match="num_leaves"):
        estimator().set_params(num_leaves=3)


def test_numpy_scalars_act_as_python_ones():
    X = np.random.default_rng(0).normal(size=(400, 3))
    given = {
        "n_estimators": np.uint8(5),
        "learning_rate": np.float32(0.5),
        "max_depth": np.int8(8),
        "max_leaves": np.int8(100),
        "max_bin": np.uint8(255),
        "min_samples_leaf": np.int8(2),
        "early_stopping_rounds": np.uint8(3),
        "validation_fraction": np.float16(0.25),
        "subsample": np.float32(0.5),
        "random_state": np.uint64(2**64 - 1),
        "n_jobs": np.int8(-1),
    }
    plain = {name: value.item() for name, value in given.items()}
    first, second = (tb.TallyRegressor(**p).fit(X, X[:, 0]).model_.fingerprint() for p in (given, plain))
    assert first == second


@pytest.mark.parametrize("name", ["n_estimators", "max_bin", "max_delta_step"])
def test_unsigned_numpy_integers_act_as_their_values(name):
    X = np.random.default_rng(0).normal(size=(200, 3))
    plain, unsigned = (
        tb.TallyGAMRegressor(**{"n_estimators": 6, "interactions": 1, name: six}).fit(X, X[:, 0] * X[:, 1])
        for six in (6, np.uint8(6))
    )
    assert unsigned.evals_result_ == plain.evals_result_
    assert unsigned.memory_.total == plain.memory_.total
