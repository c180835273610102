import numpy as np

import tallyboost as tb
from benchmarks.__main__ import main
from benchmarks.floor import summed_rows


def test_the_floor_counts_the_roots_and_the_smaller_children_that_are_searched():
    X = np.arange(100.0)[:, None]
    y = 100.0 * (X[:, 0] >= 30) + (X[:, 0] >= 90)
    model = tb.TallyRegressor(n_estimators=1, max_depth=3, reg_lambda=0).fit(X, y).model_
    assert [summed_rows(model, depth) for depth in (1, 2, 3)] == [100, 130, 140]


def test_the_floor_is_reported(capsys):
    assert main(["floor", "--quick"]) == 0
    bare, ours = (line.split("|")[2:4] for line in capsys.readouterr().out.splitlines()[-2:])
    assert min(float(bare[0]), float(ours[0]), float(ours[1])) > 0
