import numpy as np
import pytest

import tallyboost as tb
from tallyboost.model.schema import NO_COLUMN
from tallyboost.model.splits import Splits, right_levels


def make_table(n_rows, seed):
    """Infinities, a column that matters only by being missing, few levels, and more levels than bins."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).round(1)
    X[:, 2], X[:, 3] = rng.integers(0, 6 + seed, n_rows), rng.integers(0, 60 + 9 * seed, n_rows)
    X[:, :2][rng.random((n_rows, 2)) < 0.1] = -np.inf
    X[rng.random(X.shape) < 0.15] = np.nan
    known = np.nan_to_num(X, nan=1, neginf=-4)
    return X, known[:, 0] + 2 * np.isnan(X[:, 1]) + np.sin(known[:, 2]) + np.sin(known[:, 3])


def walk(model, splits, row, start):
    node = start
    while (position := splits.columns[node]) != NO_COLUMN:
        value, levels = row[position], model.schema.columns[position].levels
        if np.isnan(value) or (splits.by_level[node] and value not in levels):
            right = splits.missing_right[node]
        elif splits.by_level[node]:
            right = right_levels(model.schema, model.nodes[node])[levels.index(value)]
        else:
            right = not value <= splits.thresholds[node]
        node = start + int(model.nodes["child"][node]) + int(right)
    return node - start


@pytest.mark.parametrize("max_bin", [16, 255])
def test_thresholds_and_levels_lead_to_the_leaves_that_the_masks_do(max_bin):
    fitted = tb.TallyRegressor(
        n_estimators=6, learning_rate=0.5, max_depth=5, max_bin=max_bin, categorical_features=[2, 3]
    ).fit(*make_table(2000, 0))
    model = fitted.model_
    splits = Splits.of(model.schema, model.nodes)
    assert np.isnan(splits.thresholds[splits.columns == 1]).any()
    assert (model.nodes["feature"] > 3).any() == (max_bin == 16)

    X = make_table(300, 1)[0]
    on_cuts = splits.thresholds[splits.columns == 0][:100]
    X[: 2 * len(on_cuts), 0] = np.concatenate([on_cuts, np.nextafter(on_cuts, np.inf)])
    X[-20:, :2] = np.inf
    leaves = [[walk(model, splits, row, start) for start in model.tree_starts[:-1]] for row in X]
    np.testing.assert_array_equal(leaves, fitted.apply(X))
