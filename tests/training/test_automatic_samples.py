"""`subsample="auto"`, which gives each tree of a large table as few rows as it needs."""

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends.cpu.tree_kernels import CpuTreeKernels
from tallyboost.training.tree import row_sampling
from tests.backends.test_cuda_fits import fit_on_both
from tests.problems import estimator, make_problem, random_weights
from tests.training.test_workers import fit_on_workers

N_ROWS = 200_000


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS + 50_000, 24)).astype(np.float32)
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * (X[:, 3] > 0), rng.normal(size=len(X))


@pytest.fixture
def shares(monkeypatch):
    """The share of the rows that each tree's root gets."""
    found, start = [], CpuTreeKernels.start_tree

    def start_tree(self, key):
        start(self, key)
        found.append(np.diff(self._buffers.ranges[0]).sum() / len(self._bins))

    monkeypatch.setattr(CpuTreeKernels, "start_tree", start_tree)
    return found


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(row_sampling, "share_limits", lambda *_: (0.3, 0.95))


def fit(large, y, **options):
    model = tb.TallyRegressor(**{"n_estimators": 10, "max_depth": 4, **options})
    return model.fit(large[0][:N_ROWS], y[:N_ROWS])


def test_the_share_rises_to_all_rows_as_the_signal_is_learnt_and_the_loss_is_that_of_all(large, shares):
    X, signal, noise = large
    models = [fit(large, signal + noise, n_estimators=90, subsample=share) for share in ("auto", 1)]
    assert shares[0] == 1
    assert shares[1:20] == pytest.approx([62_500 / N_ROWS] * 19, rel=0.1)
    assert shares[85:] == [1] * 95
    sampled, whole = (np.std((model.predict(X) - signal - noise)[N_ROWS:]) for model in models)
    assert sampled < 1.002 * whole


def test_a_weak_signal_gets_all_rows_and_so_their_model(large):
    y = large[1] / 100 + large[2]
    assert fit(large, y).model_.fingerprint() == fit(large, y, subsample=1).model_.fingerprint()


def test_the_choice_does_not_depend_on_the_unit_of_the_target(large, shares):
    for unit in (1, 2.0**20):
        fit(large, unit * (large[1] / 5 + large[2]), n_estimators=6)
    assert shares[:6] == shares[6:]
    assert min(shares) < 1


@pytest.mark.parametrize(
    "options",
    [{"min_child_weight": 50}, {"min_samples_leaf": 2}, {"loss": "absolute_error"}, {"max_depth": 8}],
)
def test_limits_on_leaves_refitted_leaves_and_large_trees_get_all_rows(large, shares, options):
    fit(large, large[1], n_estimators=3, **options)
    assert set(shares) == {1}


def test_a_few_huge_targets_get_all_rows(large, shares):
    fit(large, large[1] + 1e6 * (large[0][:, 5] > 3.7), n_estimators=3)
    assert set(shares) == {1}


def test_the_nodes_of_a_large_table_see_all_features(large):
    default, whole = (fit(large, large[1], n_estimators=2, colsample_bynode=share) for share in (None, 1))
    assert default.model_.fingerprint() == whole.model_.fingerprint()


def test_threads_limits_and_a_warm_start_from_a_file_give_the_same_model(large, tmp_path):
    y = large[1] / 3 + large[2]
    fit(large, y, n_estimators=4, n_jobs=1).save(tmp_path / "half")
    resumed = tb.load(tmp_path / "half").set_params(warm_start=True, n_estimators=10, memory_limit="17MiB")
    resumed.fit(large[0][:N_ROWS], y[:N_ROWS])
    assert resumed.model_.fingerprint() == fit(large, y, n_jobs=3).model_.fingerprint()


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(4))
def test_a_gpu_draws_the_same_samples(as_if_large, shares, seed):
    task = ["regression", "binary", "multiclass", "multiclass"][seed]
    weights = {"sample_weight": random_weights(np.random.default_rng(seed), 2500)}
    strategy = "one_output_per_tree" if seed == 3 else "auto"
    fit_on_both(task, *make_problem(task, 2500), weights, max_depth=2, multi_strategy=strategy)
    assert min(shares) < 0.6


def test_workers_draw_the_same_samples(as_if_large, shares):
    X, y = make_problem("binary", 3000)
    fit_on_workers(estimator("binary", max_depth=2), {"X": X, "y": y}, 3, 1, "cpu")
    assert shares[1] < 0.9
