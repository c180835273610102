"""Inputs at the edge of what users try first."""

import numpy as np
import pandas as pd
import pytest

import tallyboost as tb
from tests.problems import estimator, make_problem


def test_a_tiny_table_is_fitted():
    x = np.arange(9.0)
    np.testing.assert_allclose(tb.TallyRegressor().fit(x[:, None], x).predict(x[:, None]), x, atol=0.1)


def test_tiny_equal_weights_act_as_one_beside_class_weight():
    X, y = make_problem("binary")
    model = estimator("binary", class_weight={True: 5, False: 1})
    assert model.fit(X, y, np.full(len(y), 1e-9)).model_.fingerprint() == model.fit(X, y).model_.fingerprint()


def test_a_frame_with_default_labels_names_its_missing_column():
    X, y = make_problem("regression")
    model = estimator("regression").fit(pd.DataFrame(X), y)
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'0'"):
        model.predict(pd.DataFrame(X).drop(columns=0).assign(z=1))


def test_extreme_but_valid_parameters():
    X, y = make_problem("regression", 200)
    odd = estimator(
        "regression", max_depth=10**12, max_leaves=10**12, subsample=np.float16(0.5), n_jobs=10**6
    )
    plain = estimator("regression", max_depth=None, subsample=0.5)
    assert odd.fit(X, y).model_.fingerprint() == plain.fit(X, y).model_.fingerprint()


def test_a_target_too_small_for_float32_is_refused():
    X, y = make_problem("regression", 200)
    with pytest.raises(ValueError, match=r"y varies by only.*rescale"):
        estimator("regression").fit(X, y * 1e-50)
