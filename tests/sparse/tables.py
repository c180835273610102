"""Seeded sparse tables with every kind of column."""

import numpy as np
from scipy import sparse


def make_sparse(n_rows=600, n_columns=200, seed=0, dtype=np.float32):
    """Return CSR whose columns are ever rarer, and a target. Some hold signs, counts, flags or NaN."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, n_columns))
    values[:, 1::4], values[:, 2::4], values[:, 3::8] = abs(values[:, 1::4]), rng.poisson(1, (n_rows, 1)), 1
    values[:, 7::8] = -abs(values[:, 7::8]).round(1)
    if np.dtype(dtype).kind == "f":
        values[:, ::5][rng.random(values[:, ::5].shape) < 0.2] = np.nan
    values *= 1 if np.dtype(dtype).kind == "f" else 3
    values[rng.random(values.shape) > 1.6 / (1.0 + np.arange(n_columns))] = 0
    known = np.nan_to_num(values, nan=1.5)
    y = known @ np.random.default_rng(0).normal(size=n_columns) + 2 * known[:, 0] * known[:, 1]
    order = np.random.default_rng(0).permutation(n_columns)
    return sparse.csr_array(values[:, order].astype(dtype)), y + rng.normal(size=n_rows) / 4


def is_sparse(model):
    return "sparse bins" in model.memory_.schedule
