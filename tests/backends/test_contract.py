"""Each back end's kernels against plain NumPy."""

import inspect
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, huber, logsumexp, softmax

import tallyboost as tb
from tallyboost.backends import open_backend
from tallyboost.backends.layout import GRADIENT, HESSIAN
from tallyboost.backends.workspace import Rows
from tallyboost.exact import portable
from tallyboost.exact.communicator import Shard
from tallyboost.exact.weights import Weights
from tallyboost.losses.log_loss import Logistic, Softmax
from tallyboost.losses.objective import Link, Traits
from tallyboost.losses.regression import (
    REGRESSION_LOSSES,
    AbsoluteError,
    Huber,
    Quantile,
    SquaredError,
    Tweedie,
)
from tallyboost.metrics.builtin import usable_with
from tallyboost.metrics.sums import Reads
from tallyboost.model.schema import Column, Schema, row_width
from tallyboost.params import resolved
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.training.tree.features import Features
from tallyboost.training.tree.settings import Schedule, settings_for
from tallyboost.utils.arrays import to_host


@pytest.fixture
def backend(device):
    with open_backend(device, 3) as opened:
        yield opened


def set_up(backend, loss, scores, target, weights=None, bins=None):
    """Return a workspace whose sketch outputs are the outputs, and rows whose base score is 0."""
    n_outputs, n_rows = scores.shape
    weights, params = Weights.of(weights, Shard.whole(n_rows)), resolved(tb.TallyRegressor())
    bins = np.zeros((n_rows, 1), np.uint8) if bins is None else bins
    n_features = bins.shape[1]
    padded = np.pad(bins, ((0, 0), (0, row_width(n_features) - n_features)))
    arrays = (
        padded,
        np.atleast_2d(target).astype(np.float32),
        scores.astype(np.float32),
        np.zeros(n_outputs),
    )
    values = None if weights.values is None else backend.asarray(weights.values)
    rows = Rows(*map(backend.asarray, arrays), weights, values, bool(np.isnan(target).any()))
    features = Features(Schema((Column("number", np.arange(254.0)),) * n_features, None), params)
    shape = SetShape(n_rows, n_rows, has_weights=values is not None)
    spec = FitSpec(
        params, loss, {}, backend.device, 3, 1, n_features, len(rows.target), shape, {}, rows.has_missing_y
    )
    (sketch,) = spec.sketches
    work = backend.workspace(settings_for(spec, Schedule(1000, None, 3)), n_outputs, weights.shard)
    projection = sketch.projection(np.uint64(0), None, n_outputs)
    backend.write(work.features, features.records)
    backend.write(work.sketch_outputs, projection.sketch_outputs)
    backend.write(work.coefficients, projection.coefficients)
    return work, rows


def loss_kernels(backend, loss, rows):
    arguments = backend.asarray(loss.kernel_arguments(np.zeros(len(rows.scores)), Traits()))
    kernels = backend.loss_kernels(loss, arguments, rows)
    kernels.refresh()
    return kernels


def integer_pairs(backend, loss, scores, target, weights=None):
    work, rows = set_up(backend, loss, scores, target, weights)
    loss_kernels(backend, loss, rows).project_gradients(work)
    kernels = backend.pair_kernels(work, rows)
    kernels.sum_magnitudes()
    kernels.quantize(rows.weights.total if rows.weights.max_repeats else scores.shape[1])
    return to_host(work.gradient_pairs), to_host(work.steps)


def sampled_pairs(backend, gradients, choose):
    """Return the Hessians and gradients of squared error that a sample gives, which `choose` sets."""
    loss = SquaredError()
    work, rows = set_up(backend, loss, gradients[None], np.zeros(len(gradients)))
    loss_kernels(backend, loss, rows).project_gradients(work)
    kernels = backend.pair_kernels(work, rows)
    kernels.sum_magnitudes()
    choose(kernels)
    kernels.quantize(len(gradients))
    return (to_host(work.gradient_pairs)[0] * to_host(work.steps)[0]).T


@pytest.mark.parametrize(("share", "idle"), [(0.05, 0), (0.3, 0.5), (0.95, 0), (0.95, 0.5), (0.3, 1)])
def test_gradient_based_sampling_keeps_the_share_asked_for(backend, share, idle):
    sizes = np.random.default_rng(0).standard_t(2, 10_000) * (np.arange(10_000) >= 10_000 * idle)
    h, g = sampled_pairs(backend, sizes, lambda own: own.sample_share(np.uint64(1), own.count_sizes(), share))
    kept = h > 0
    assert kept.mean() == pytest.approx(share, abs=3 * np.sqrt(share * (1 - share) / 10_000))
    assert (np.diff(h[kept][np.argsort(abs(sizes[kept]))]) <= 0).all()
    np.testing.assert_allclose(g, sizes * h, atol=0.01)
    assert h.sum() == pytest.approx(10_000, rel=0.15)


@pytest.mark.parametrize(("noise", "share"), [(2, None), (1000, 0.1), (0.5, 1), (0, 1)])
def test_a_sample_has_the_noise_allowed_within_the_limits_on_its_share(backend, noise, share):
    sizes = np.random.default_rng(0).normal(size=10_000)
    h, g = sampled_pairs(
        backend, sizes, lambda own: own.sample_within(np.uint64(1), noise, (0.1, 0.5), 10_000)
    )
    if share:
        assert (h > 0).mean() == pytest.approx(share, rel=0.1)
    else:  # the variance of the gradients' sum, over that of the Hessians
        assert ((g - sizes) ** 2).mean() == pytest.approx(noise, rel=0.25)


def half_deviance(power):
    def value(s, y):
        observed = -y * s if power == 1 else -y * np.exp((1 - power) * s) / (1 - power)
        return observed + (s if power == 2 else np.exp((2 - power) * s) / (2 - power))

    return lambda s, y: value(s[0], y)


# The loss, its outputs, its targets, its value, and whether 1 stands in for its second derivative.
LOSSES = {
    "squared": (SquaredError(), 1, [0, 1], lambda s, y: (s[0] - y) ** 2 / 2, False),
    "absolute": (AbsoluteError(), 1, [0, 1], lambda s, y: abs(s[0] - y) / 2, True),
    "quantile": (Quantile(0.8), 1, [0, 1], lambda s, y: np.maximum(0.8 * (y - s[0]), 0.2 * (s[0] - y)), True),
    "huber": (Huber(0.75), 1, [0, 1], lambda s, y: huber(0.75, s[0] - y), True),
    "poisson": (Tweedie(1), 1, [0, 1, 3], half_deviance(1), False),
    "tweedie": (Tweedie(1.3), 1, [0, 0.5, 3], half_deviance(1.3), False),
    "gamma": (Tweedie(2), 1, [0.25, 3], half_deviance(2), False),
    "logistic": (Logistic(), 1, [0, 0.25, 1], lambda s, y: np.logaddexp(0, s[0]) - y * s[0], False),
    "softmax": (Softmax(4), 4, range(4), lambda s, y: logsumexp(s, axis=0) - s[y, np.arange(len(y))], False),
}


@pytest.mark.parametrize(
    "weights", [None, np.arange(1100) % 4, np.linspace(0.3, 9, 1100)], ids=["ones", "whole", "real"]
)
@pytest.mark.parametrize(("loss", "n_outputs", "targets", "value", "is_bound"), LOSSES.values(), ids=LOSSES)
def test_gradients_and_hessians_match_finite_differences(
    backend, loss, n_outputs, targets, value, is_bound, weights
):
    rng = np.random.default_rng(0)
    scores = (rng.integers(-96, 96, (n_outputs, 1100)) + 0.5) / 32  # away from every kink
    y, factors = rng.choice(targets, 1100), 1 if weights is None else weights
    pairs, steps = integer_pairs(backend, loss, scores, y, weights)
    for k, nudge in enumerate(1e-3 * np.eye(n_outputs)[:, :, None]):
        below, at, above = (value(scores + n * nudge, y) * factors for n in (-1, 0, 1))
        np.testing.assert_allclose(
            pairs[k, :, GRADIENT] * steps[k, GRADIENT], (above - below) / 2e-3, atol=1e-3
        )
        hessian, curvature = pairs[k, :, HESSIAN] * steps[k, HESSIAN], (above - 2 * at + below) / 1e-6
        np.testing.assert_allclose(hessian, factors if is_bound else curvature, atol=1e-3)
        assert (hessian >= curvature - 1e-3).all()


# A default such as a level of 0.5 can hide a wrong sign.
OTHER_ARGUMENTS = [
    replace(loss, **{name: 0.8 * value for name, value in vars(loss).items()})
    for loss in REGRESSION_LOSSES.values()
    if "__dataclass_fields__" in vars(type(loss)) and loss == type(loss)()
]


@pytest.mark.parametrize("loss", [*REGRESSION_LOSSES.values(), *OTHER_ARGUMENTS], ids=lambda loss: loss.name)
def test_every_registered_loss_descends_its_own_metric(backend, loss):
    """The metric may be any multiple of the loss, and the Hessian any bound on the second derivative."""
    rng = np.random.default_rng(0)
    scores, y = (rng.integers(-96, 96, 600) + 0.5) / 32, rng.choice([0.25, 0.5, 1], 600)
    pairs, steps = integer_pairs(backend, loss, scores[None], y)
    gradient, hessian = (pairs[0, :, lane] * steps[0, lane] for lane in (GRADIENT, HESSIAN))

    reads, formula, (argument,) = usable_with(loss)[loss.metric].summed
    link = {Link.LOG: np.exp, Link.LOGISTIC: expit}[loss.link] if reads is Reads.PREDICTION else np.asarray
    assert len(inspect.signature(formula).parameters) <= 3, "a metric takes only its loss's first argument"
    others = (y, argument)[: len(inspect.signature(formula).parameters) - 1]
    below, at, above = (formula(link(scores + nudge), *others) for nudge in (-1e-3, 0, 1e-3))
    slope, curvature = (above - below) / 2e-3, (above - 2 * at + below) / 1e-6
    factor = abs(gradient).sum() / abs(slope).sum()
    np.testing.assert_allclose(gradient, factor * slope, atol=1e-3)
    assert (hessian >= factor * curvature - 1e-3).all()
    assert (hessian == 1).all() or not loss.has_constant_hessian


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
@pytest.mark.parametrize("n_pairs", [2, 3, 5])
def test_histograms_are_exact_sums(backend, n_features, largest, n_pairs):
    rng = np.random.default_rng(n_features)
    n_rows = 60_000 // (n_features + 2)
    bins = rng.integers(0, rng.choice([2, 256], n_features), (n_rows, n_features)).astype(np.uint8)
    counted = rng.random(n_rows) < 0.9
    work, rows = set_up(
        backend, Softmax(n_pairs), np.zeros((n_pairs, n_rows)), np.zeros(n_rows), counted * 1.0, bins
    )
    pairs = rng.integers([1, -largest], largest, (n_pairs, n_rows, 2), np.int32, endpoint=True)
    work.gradient_pairs[...] = backend.asarray(pairs)
    kernels = backend.tree_kernels(work, rows)
    kernels.start_tree(np.uint64(0))
    kernels.build_histograms(0)
    expected = np.zeros((n_pairs, n_features, 256, 2), np.int64)
    for k, feature in np.ndindex(n_pairs, n_features):
        np.add.at(expected[k, feature], bins[counted, feature], pairs[k, counted])
    np.testing.assert_array_equal(to_host(work.pool[0]), expected)


@pytest.mark.parametrize("n_nodes", [1, 100, 3000])  # shared sums with copies, without, and too many
def test_leaf_sums_and_residual_counts_are_exact(backend, n_nodes):
    rng = np.random.default_rng(n_nodes)
    scores, y = rng.integers(-(2**20), 2**20, (2, 3, 5000)).astype(float)
    y[rng.random(y.shape) < 0.1] = np.nan
    weights, leaves = rng.integers(0, 4, 5000), rng.integers(0, n_nodes, 5000).astype(np.int32)
    _, rows = set_up(backend, SquaredError(), scores, y, weights)
    kernels, outputs = loss_kernels(backend, SquaredError(), rows), np.array([2, 0], np.int32)
    inputs = (outputs, backend.asarray(leaves))
    largest, sums = map(to_host, kernels.sum_by_leaf(*inputs, n_nodes, np.full((2, 2), 2.0**20), False))
    counts = to_host(kernels.count_residuals(*inputs, np.zeros((2, n_nodes), np.uint32), 31, 1, 1.0))
    for j, k in enumerate(outputs):
        known, gradient = ~np.isnan(y[k]) * weights, np.nan_to_num(scores[k] - y[k])
        assert largest[j].view(np.float64).tolist() == [1, abs(gradient[known > 0]).max()]
        np.testing.assert_array_equal(sums[j, :, HESSIAN], np.bincount(leaves, known, n_nodes) * 2**20)
        np.testing.assert_array_equal(
            sums[j, :, GRADIENT], np.bincount(leaves, gradient * known, n_nodes) * 2**20
        )
        np.testing.assert_array_equal(
            counts[j].ravel(), np.bincount(2 * leaves + (gradient <= 0), known, 2 * n_nodes)
        )


def test_links_are_accurate_to_the_last_bits(backend):
    raw = np.concatenate([np.linspace(-690, 690, 3001), np.linspace(-2, 2, 3001)])[:, None]
    for link, expected in ((Link.LOGISTIC, expit(raw)), (Link.LOG, np.exp(raw))):
        np.testing.assert_allclose(
            to_host(backend.apply_link(link, backend.asarray(raw))), expected, rtol=1e-15
        )
    np.testing.assert_allclose(portable.exp(raw), np.exp(raw), rtol=1e-15)
    raw = 20 * np.random.default_rng(0).normal(size=(500, 5))
    np.testing.assert_allclose(
        to_host(backend.apply_link(Link.SOFTMAX, backend.asarray(raw))), softmax(raw, 1), 2e-15
    )


@pytest.mark.first
def test_cpu_kernels_stay_in_bounds_and_have_one_signature_each(tmp_path):
    """Numba checks no index unless told to, so this compiles everything again, with checks."""
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.backends.checked_fits"]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
