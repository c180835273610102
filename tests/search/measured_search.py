"""Prints the growth of resident memory in a search whose limit holds two fits of four, and that limit."""

import json

import numpy as np

import tallyboost as tb
from tests.resident import growth

if __name__ == "__main__":
    X = np.random.default_rng(0).random((300_000, 40), np.float32)
    y = X[:, 0] + X[:, 1]
    template = tb.TallyRegressor(n_estimators=3, n_jobs=4)
    tb.fit_many(template, [{}] * 4, X[:20_000], y[:20_000])
    plan = template.plan_memory(*X.shape)
    template.memory_limit = limit = 2 * plan.total - plan.buffers["bins"] + (5 << 20)
    candidates = [{"max_bin": max_bin} for max_bin in (255, 63) for _ in range(4)]
    print(json.dumps([growth(lambda: tb.fit_many(template, candidates, X, y))[0], limit]))
