"""A formula is written once, and both back ends make the same operations of it."""

import math
import re

import numba
import numpy as np
import pytest
from scipy.special import expit

import tallyboost as tb
from tallyboost.backends import open_backend, tracing
from tallyboost.backends.cpu.kernels import losses, metrics
from tallyboost.backends.cpu.runtime import formulas as cpu_formulas
from tallyboost.backends.cpu.runtime import jit
from tallyboost.exact import formulas
from tallyboost.losses.log_loss import Softmax
from tallyboost.losses.objective import Link
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.metrics.builtin import every_formula
from tallyboost.utils.arrays import to_host
from tests.metrics import oracles


def test_the_building_blocks_are_accurate():
    x = np.linspace(-30, 30, 601)
    np.testing.assert_allclose(formulas.exp(x), np.exp(x), rtol=1e-15)
    np.testing.assert_allclose(formulas.log(np.exp(x)), np.log(np.exp(x)), rtol=1e-15)
    np.testing.assert_allclose(formulas.log1p(np.exp(x)), np.log1p(np.exp(x)), rtol=1e-15)
    np.testing.assert_allclose(formulas.probabilities(x), [expit(-x), expit(x)], rtol=1e-15)


def test_kernels_give_the_bits_that_numpy_does(device):
    raw = 50 * np.random.default_rng(0).normal(size=(1000, 1))
    with open_backend(device, 1) as backend:
        for link, formula in ((Link.LOG, formulas.exp), (Link.LOGISTIC, formulas.logistic)):
            np.testing.assert_array_equal(
                to_host(backend.apply_link(link, backend.asarray(raw))), formula(raw)
            )


@pytest.mark.cuda
@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_every_loss_lowers_its_metric_alike_on_both_devices(name):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = expit(X[:, 0])
    cpu, cuda = (
        tb.TallyRegressor(loss=name, n_estimators=2, max_depth=2, device=device).fit(X, y, eval_set=[(X, y)])
        for device in ("cpu", "cuda")
    )
    assert (cuda.model_.fingerprint(), cuda.evals_result_) == (cpu.model_.fingerprint(), cpu.evals_result_)
    ((first, second),) = cpu.evals_result_["valid_0"].values()
    assert second < first


@pytest.mark.parametrize("name", [name for name, loss in REGRESSION_LOSSES.items() if loss.link.is_linear])
def test_every_loss_of_residuals_learns_large_targets(name):
    """A Hessian that vanishes makes steps diverge, and a bounded gradient makes them crawl."""
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y = 100 * (X[:, 0] + X[:, 1] ** 2)
    assert tb.TallyRegressor(n_estimators=100, loss=name, max_depth=4).fit(X, y).score(X, y) > 0.85


def test_every_loss_has_an_oracle_for_its_metric():
    assert {loss.metric for loss in REGRESSION_LOSSES.values()} <= {*oracles.NUMBERS, *oracles.CLASSES}


def test_a_formula_whose_argument_is_not_given_is_refused():
    class Forgetful(tb.losses.Huber):
        def arguments(self, traits):
            return ()

    with pytest.raises(TypeError, match=r"Forgetful.derivatives must be .* the 0 value"):
        tb.TallyRegressor(loss=Forgetful()).fit(np.eye(3), np.arange(3))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x if x > 0 else -x, "use np.where"),
        (lambda x: np.exp(x), "cannot use np.exp. It may use .* exp, log"),
        (lambda x: math.exp(x), "cannot use the math module"),
        (lambda x: (x > 0) + (x > 1), "combines conditions"),
    ],
)
def test_what_could_differ_between_devices_is_refused(formula, message):
    with pytest.raises(TypeError, match=message):
        tracing.trace(formula)


@pytest.fixture
def loops(tmp_path, monkeypatch):
    """The loops that are compiled or loaded from now on, with an empty cache."""
    made = []
    monkeypatch.setattr(cpu_formulas, "cached", lambda *a, **k: made.append(jit.cached(*a, **k)) or made[-1])
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return made


def test_the_cache_notices_a_changed_formula(loops):
    def scaled(factor):
        return lambda value, y: factor * (value - y)

    for factor in (2.0, 2.0, 3.0):
        metrics.loop_over(scaled(factor), False, np.dtype(np.float64))
    assert [bool(loop.stats.cache_misses) for loop in loops] == [True, False, True]


def test_the_loop_of_every_formula_vectorises(loops):
    for derivatives in {loss.derivatives for loss in REGRESSION_LOSSES.values()}:
        losses.loop_over.__wrapped__(derivatives, True, False)
    losses.loop_over.__wrapped__(Softmax.derivatives, True, True)
    for formula in every_formula():
        metrics.loop_over.__wrapped__(formula, False, np.dtype(np.float32))
    for loop in loops:
        assert re.search(r"store <(vscale x )?\d+ x double>", loop.inspect_llvm(loop.signatures[0]))
