"""Each back end's kernels against plain NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import tallyboost as tb
from tallyboost.arrays import to_host
from tallyboost.backends import layout, open_backend
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.backends.workspace import Rows, Workspace
from tallyboost.losses import Link, LogLoss, SquaredError
from tallyboost.model.schema import row_width
from tallyboost.training.plan import Shape, plan_trees
from tallyboost.weights import Weights


@pytest.fixture
def backend(device):
    with open_backend(device, 3) as opened:
        yield opened


def set_up(backend, loss, scores, target, weights=None, bins=None):
    n_rows, weights = len(target), Weights.of(weights, len(target))
    bins = np.zeros((n_rows, 1), np.uint8) if bins is None else bins
    n_features = bins.shape[1]
    settings = plan_trees(
        tb.TallyRegressor(), loss, Shape(n_rows, n_features, 0, n_rows, weights.total, True)
    )
    work = Workspace(backend, settings, np.array([(256, 0)] * n_features, layout.FEATURE))
    padded = np.pad(bins, ((0, 0), (0, row_width(n_features) - n_features)))
    arrays = (padded, target.astype(np.float32), scores.astype(np.float32), np.zeros(loss.n_outputs))
    values = None if weights.values is None else backend.asarray(weights.values)
    return work, Rows(*map(backend.asarray, arrays), weights, values)


def integer_pairs(backend, loss, scores, target, weights=None):
    work, rows = set_up(backend, loss, scores, target, weights)
    kernels = backend.gradient_kernels(work, rows)
    kernels.compute(loss.link)
    kernels.sum_magnitudes()
    kernels.quantize(rows.weights.total if rows.weights.most_repeats else len(target))
    return to_host(work.pairs), to_host(work.steps)


LOSSES = {
    "squared": (SquaredError(), lambda s, y: (s[0] - y) ** 2 / 2),
    "logistic": (LogLoss(2), lambda s, y: np.logaddexp(0, s[0]) - y * s[0]),
    "softmax": (LogLoss(4), lambda s, y: logsumexp(s, axis=0) - s[y, np.arange(len(y))]),
}


@pytest.mark.parametrize(
    "weights", [None, np.arange(1100) % 4, np.linspace(0.3, 9, 1100)], ids=["ones", "whole", "real"]
)
@pytest.mark.parametrize(("loss", "value"), LOSSES.values(), ids=LOSSES)
def test_gradients_and_hessians_match_finite_differences(backend, loss, value, weights):
    rng = np.random.default_rng(0)
    scores = (3 * rng.normal(size=(loss.n_outputs, 1100))).astype(np.float32).astype(float)
    y = rng.integers(0, max(loss.n_outputs, 2), 1100)
    pairs, steps = integer_pairs(backend, loss, scores, y, weights)
    for k, nudge in enumerate(1e-3 * np.eye(loss.n_outputs)[:, :, None]):
        below, at, above = (
            value(scores + n * nudge, y) * (1 if weights is None else weights) for n in (-1, 0, 1)
        )
        np.testing.assert_allclose(
            pairs[k, :, GRADIENT] * steps[k, GRADIENT], (above - below) / 2e-3, atol=2e-4
        )
        np.testing.assert_allclose(
            pairs[k, :, HESSIAN] * steps[k, HESSIAN], (above - 2 * at + below) / 1e-6, atol=1e-4
        )


@pytest.mark.parametrize("outlier", [0, 1e9])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e12])
def test_the_step_follows_the_mean_until_the_largest_would_overflow(backend, scale, outlier):
    y = np.random.default_rng(0).standard_cauchy(20_000)
    y[5] += outlier
    y = (y * scale).astype(np.float32).astype(float)
    pairs, steps = integer_pairs(backend, SquaredError(), np.zeros((1, len(y))), y)
    step = 2 ** np.ceil(np.log2(max(abs(y).mean() / 2**17, abs(y).max() / 2**30)))
    assert steps[0, GRADIENT] == step
    np.testing.assert_array_equal(pairs[0, :, GRADIENT], np.rint(-y / step))


@pytest.mark.parametrize("n_features", [1, 7, 12, 29, 35, 133])
@pytest.mark.parametrize("largest", [2**17, 2**30])
def test_histograms_are_exact_sums(backend, n_features, largest):
    rng = np.random.default_rng(n_features)
    n_rows = 60_000 // (n_features + 2)
    bins = rng.integers(0, rng.choice([2, 256], n_features), (n_rows, n_features)).astype(np.uint8)
    counted = rng.random(n_rows) < 0.9
    work, rows = set_up(backend, LogLoss(3), np.zeros((3, n_rows)), np.zeros(n_rows), counted * 1.0, bins)
    pairs = rng.integers([1, -largest], largest, (3, n_rows, 2), np.int32, endpoint=True)
    work.pairs[...] = backend.asarray(pairs)
    kernels = backend.tree_kernels(work, rows)
    kernels.start_tree(np.uint64(0))
    kernels.build_histograms()
    expected = np.zeros((3, n_features, 256, 2), np.int64)
    for k, feature in np.ndindex(3, n_features):
        np.add.at(expected[k, feature], bins[counted, feature], pairs[k, counted])
    np.testing.assert_array_equal(to_host(work.pool[0]), expected)


def test_probabilities_are_accurate_to_the_last_bits(backend):
    raw = np.concatenate([np.linspace(-690, 690, 3001), np.linspace(-2, 2, 3001)])[:, None]
    both = to_host(backend.probabilities(Link.LOGISTIC, backend.asarray(raw)))
    np.testing.assert_allclose(both, expit(raw * [-1, 1]), rtol=1e-15)
    raw = 20 * np.random.default_rng(0).normal(size=(500, 5))
    np.testing.assert_allclose(
        to_host(backend.probabilities(Link.SOFTMAX, backend.asarray(raw))), softmax(raw, 1), 2e-15
    )


def test_cpu_kernels_stay_in_bounds_and_have_one_signature_each(tmp_path):
    """Numba checks no index unless told to, so this compiles everything again, with checks."""
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.backends.checked_fits"]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
