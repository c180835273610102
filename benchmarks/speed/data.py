"""Seeded tables with nonlinear terms, interactions, useless columns and noise."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

CHUNK_ROWS = 4096  # few enough to stay in cache, many enough that threads seldom wait for the GIL
USEFUL_SHARE = 0.6
MISSING_RATE = 0.1
NOISE = 0.5  # the signal's deviation is 1


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray

    def take(self, start: int, stop: int) -> "Rows":
        return Rows(self.X[start:stop], self.y[start:stop])


class Recipe:
    """What each column does. The target reads normal values, which the table shows in disguise."""

    def __init__(self, n_columns: int, rng: np.random.Generator) -> None:
        self.useful = rng.permutation(n_columns)[: round(USEFUL_SHARE * n_columns)]
        # Strength falls slowly with rank, so that trees split on many columns.
        n_useful = len(self.useful)
        self.weights = (rng.choice([-1, 1], n_useful) / np.sqrt(np.arange(n_useful) + 2)).astype(np.float32)

        fifth, tenth = round(n_columns / 5), round(n_columns / 10)
        self.discrete, self.skewed, self.gappy, _ = np.split(
            rng.permutation(n_columns), np.cumsum([fifth, fifth, tenth])
        )
        self.levels = rng.integers(2, 20, fifth).astype(np.float32)
        pilot = self._signal(rng.standard_normal((CHUNK_ROWS, n_columns), dtype=np.float32))
        self.mean, self.deviation = pilot.mean(), pilot.std()

    def fill(self, rows: Rows, task: str, rng: np.random.Generator) -> None:
        X, y = rows
        rng.standard_normal(out=X, dtype=np.float32)
        y[:] = (self._signal(X) - self.mean) / self.deviation + rng.normal(0, NOISE, len(y))
        if task == "binary":
            y[:] = y > 0

        X[:, self.discrete] = np.clip(
            np.floor((X[:, self.discrete] + 2) / 4 * self.levels), 0, self.levels - 1
        )
        X[:, self.skewed] = np.exp(X[:, self.skewed])
        blank = rng.random((len(X), len(self.gappy)), dtype=np.float32) < MISSING_RATE
        X[:, self.gappy] = np.where(blank, np.nan, X[:, self.gappy])

    def _signal(self, X: np.ndarray) -> np.ndarray:
        values = X.T[self.useful]  # (useful columns, rows)
        terms = np.empty_like(values)
        terms[0::4] = values[0::4]
        terms[1::4] = 1.5 * np.sin(2 * values[1::4])
        terms[2::4] = 1.5 * np.abs(values[2::4])
        terms[3::4] = np.sign(values[3::4] - 0.5)
        terms[1:] += 0.5 * values[1:] * np.sign(values[:-1])  # each interacts with the next stronger
        return np.einsum("c,cr->r", self.weights, terms)  # not BLAS, whose sums depend on its threads


def generate(task: str, n_rows: int, n_columns: int, seed: int, threads: int = 1) -> Rows:
    """A float32 table for `"regression"` or `"binary"`, the same for any number of threads.

    A fifth of the columns have under 20 distinct values, a fifth are skewed, and a tenth have missing cells.
    """
    starts = range(0, n_rows, CHUNK_ROWS)
    recipe_rng, *chunk_rngs = np.random.default_rng(seed).spawn(1 + len(starts))
    recipe = Recipe(n_columns, recipe_rng)
    rows = Rows(np.empty((n_rows, n_columns), np.float32), np.empty(n_rows, np.float32))

    def fill(start: int, rng: np.random.Generator) -> None:
        recipe.fill(rows.take(start, start + CHUNK_ROWS), task, rng)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, starts, chunk_rngs))
    return rows
