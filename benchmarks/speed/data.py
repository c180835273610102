"""Seeded tables with nonlinear terms, interactions, useless columns and noise."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from benchmarks.scoring import QUERY_ROWS

CHUNK_ROWS = 4096  # few enough to stay in cache, many enough that threads seldom wait for the GIL
USEFUL_SHARE = 0.6
MISSING_RATE = 0.1
NOISE = 0.5  # the signal's deviation is 1
LATENT_SIGNALS = 10  # shared by all outputs
LATENT_DECAY = 0.8  # each one's strength over that of the one before
OWN_SHARE = 0.05  # of an output's signal variance, which it shares with no other
SPARSE_USEFUL_SHARE, SPARSE_PAIRS = 0.1, 20
QUERY_COLUMNS = 3  # of a ranking table, which are the same in all of a query's rows
GRADE_SHARES = (0.5, 0.75, 0.9, 0.97)  # of the rows that are below each grade from 1


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray

    def take(self, start: int, stop: int) -> "Rows":
        return Rows(self.X[start:stop], self.y[start:stop])


class Projection:
    """The role of each column. The target depends on normal values, of which the table has transforms."""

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
        pilot = self._combine(rng.standard_normal((CHUNK_ROWS, n_columns), dtype=np.float32).T[self.useful])
        self.mean, self.deviation = pilot.mean(), pilot.std()

    def fill(self, rows: Rows, task: str, rng: np.random.Generator) -> None:
        X, y = rows
        rng.standard_normal(out=X, dtype=np.float32)
        y[:] = self._target(X, rng)
        if task == "binary":
            y[:] = y > 0

        X[:, self.discrete] = np.clip(
            np.floor((X[:, self.discrete] + 2) / 4 * self.levels), 0, self.levels - 1
        )
        X[:, self.skewed] = np.exp(X[:, self.skewed])
        blank = rng.random((len(X), len(self.gappy)), dtype=np.float32) < MISSING_RATE
        X[:, self.gappy] = np.where(blank, np.nan, X[:, self.gappy])

    def _target(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._signal(X, self.useful) + rng.normal(0, NOISE, len(X))

    def _signal(self, X: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A function of `columns`, strongest first, with mean 0 and deviation 1."""
        return (self._combine(X.T[columns]) - self.mean) / self.deviation

    def _combine(self, values: np.ndarray) -> np.ndarray:
        terms = np.empty_like(values)  # (useful columns, rows)
        terms[0::4] = values[0::4]
        terms[1::4] = 1.5 * np.sin(2 * values[1::4])
        terms[2::4] = 1.5 * np.abs(values[2::4])
        terms[3::4] = np.sign(values[3::4] - 0.5)
        terms[1:] += 0.5 * values[1:] * np.sign(values[:-1])  # each interacts with the next stronger
        return np.einsum("c,cr->r", self.weights, terms)  # not BLAS, whose sums depend on its threads


class ManyOutputsProjection(Projection):
    """Each output is its own mix of a few shared signals, plus a wave in one column, plus noise."""

    def __init__(self, n_columns: int, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__(n_columns, rng)
        # A column's rank decides its term, strength and partners, so each order is another signal.
        self.orders = [rng.permutation(self.useful) for _ in range(LATENT_SIGNALS)]
        mixes = rng.standard_normal((n_outputs, LATENT_SIGNALS)) * LATENT_DECAY ** np.arange(LATENT_SIGNALS)
        pilot = self._latents(rng.standard_normal((CHUNK_ROWS, n_columns), dtype=np.float32))
        mixes *= np.sqrt(1 - OWN_SHARE) / np.einsum("os,sr->or", mixes, pilot).std(axis=1, keepdims=True)
        self.mixes = np.ascontiguousarray(mixes.T, np.float32)  # (signals, outputs)

        self.own_columns = rng.choice(self.useful, n_outputs)
        self.frequencies = rng.uniform(1, 3, n_outputs).astype(np.float32)
        self.phases = rng.uniform(0, 2 * np.pi, n_outputs).astype(np.float32)

    def _target(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        y = np.einsum("sr,so->ro", self._latents(X), self.mixes)
        waves = np.sin(X.take(self.own_columns, axis=1) * self.frequencies + self.phases)
        y += (2 * OWN_SHARE) ** 0.5 * waves  # a wave's variance is a half
        y += NOISE * rng.standard_normal(y.shape, dtype=np.float32)
        return y

    def _latents(self, X: np.ndarray) -> np.ndarray:
        return np.stack([self._signal(X, columns) for columns in self.orders])


def generate(task: str, n_rows: int, n_columns: int, seed: int, threads: int = 1, n_outputs: int = 1) -> Rows:
    """A float32 table for "regression", "binary", "ranking" or "survival", the same on any threads.

    A fifth of the columns have under 20 distinct values, a fifth are skewed, and a tenth have missing cells.
    `y` is `(rows,)` for one output, and else `(rows, outputs)`.
    """
    starts = range(0, n_rows, CHUNK_ROWS)
    projection_rng, *chunk_rngs = np.random.default_rng(seed).spawn(1 + len(starts))
    if n_outputs == 1:
        projection, y_shape = Projection(n_columns, projection_rng), (n_rows,)
    else:
        projection, y_shape = ManyOutputsProjection(n_columns, n_outputs, projection_rng), (n_rows, n_outputs)
    rows = Rows(np.empty((n_rows, n_columns), np.float32), np.empty(y_shape, np.float32))

    def fill(start: int, rng: np.random.Generator) -> None:
        projection.fill(rows.take(start, start + CHUNK_ROWS), task, rng)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, starts, chunk_rngs))
    if task == "ranking":
        _grade(rows, np.setdiff1d(range(n_columns), projection.useful)[:QUERY_COLUMNS], projection_rng)
    elif task == "survival":
        _censor(rows.y, projection_rng)
    return rows


def generate_sparse(n_rows: int, n_columns: int, row_entries: int, seed: int) -> Rows:
    """A float32 CSR table for regression, like weighted words: a column's frequency falls as its rank.

    The columns are in random order. A tenth of them matter, and the commonest few in pairs too.
    """
    rng, shares = np.random.default_rng(seed), 1 / np.arange(1, n_columns + 1)
    scale = optimize.brentq(lambda scale: -np.expm1(-scale * shares).sum() - row_entries, 0, n_columns)
    starts = np.append(0, rng.poisson(scale * shares.sum(), n_rows).cumsum())
    ranks = rng.choice(n_columns, starts[-1], p=shares / shares.sum())
    X = sparse.csr_matrix((rng.random(len(ranks), np.float32), ranks, starts), (n_rows, n_columns))
    X.sum_duplicates()
    effects = rng.standard_normal(n_columns) * (rng.random(n_columns) < SPARSE_USEFUL_SHARE)
    common = X[:, : 2 * SPARSE_PAIRS].toarray() > 0.5
    signal = X.sqrt() @ effects + (common[:, ::2] & common[:, 1::2]) @ rng.standard_normal(SPARSE_PAIRS)
    y = (signal - signal.mean()) / signal.std() + rng.normal(0, NOISE, n_rows)
    return Rows(X[:, rng.permutation(n_columns)].sorted_indices(), y.astype(np.float32))


def _grade(rows: Rows, columns: np.ndarray, rng: np.random.Generator) -> None:
    """Give each query a level, which orders nothing: half shows in `columns`. Then cut `y` into grades."""
    own = rng.standard_normal((-(-len(rows.y) // QUERY_ROWS), len(columns) + 1), dtype=np.float32)
    own = own.repeat(QUERY_ROWS, axis=0)[: len(rows.y)]
    rows.X[:, columns] = own[:, 1:]
    values = rows.y + own[:, 0] + np.sin(2 * own[:, 1:]).sum(axis=1)
    rows.y[:] = np.digitize(values, np.quantile(values, GRADE_SHARES))


def _censor(y: np.ndarray, rng: np.random.Generator) -> None:
    """Make `y` the log hazard of a time, and negate the times of the third or so that are censored."""
    times, ends = rng.exponential(np.exp(-y)), rng.exponential(2.5, len(y))
    y[:] = np.where(times < ends, times, -ends)
