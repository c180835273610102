import numpy as np
import pytest

from benchmarks.speed.data import CHUNK_ROWS, LATENT_SIGNALS, NOISE, generate

ROWS = 2 * CHUNK_ROWS + 5


@pytest.mark.parametrize("n_outputs", [1, 20])
def test_the_seed_alone_decides_the_table(n_outputs: int) -> None:
    first, again = (generate("regression", ROWS, 28, 1, threads, n_outputs) for threads in (1, 3))
    np.testing.assert_array_equal(first.X, again.X)
    np.testing.assert_array_equal(first.y, again.y)
    assert not np.array_equal(first.y, generate("regression", ROWS, 28, seed=2, n_outputs=n_outputs).y)


@pytest.mark.parametrize("n_columns", [28, 96, 250])
def test_column_mix(n_columns: int) -> None:
    X, y = generate("regression", ROWS, n_columns, seed=0)
    assert X.dtype == y.dtype == np.float32
    assert sum(len(np.unique(column)) < 20 for column in X.T) == round(n_columns / 5)
    assert np.isnan(X).any(axis=0).sum() == round(n_columns / 10)
    assert np.isfinite(y).all()


def test_binary_classes_are_balanced() -> None:
    y = generate("binary", ROWS, 28, seed=0).y
    assert set(y) == {0, 1}
    assert y.mean() == pytest.approx(0.5, abs=0.05)


def test_outputs_share_a_few_signals() -> None:
    y = generate("regression", ROWS, 50, seed=0, n_outputs=100).y
    assert (y.shape, y.dtype) == ((ROWS, 100), np.float32)
    np.testing.assert_allclose(y.var(axis=0), 1 + NOISE**2, rtol=0.15)
    variances = np.linalg.eigvalsh(np.cov(y.T))[::-1]
    assert 0.7 < variances[:LATENT_SIGNALS].sum() / variances.sum() < 0.85
    assert variances[0] > 10 * variances[LATENT_SIGNALS - 1]
