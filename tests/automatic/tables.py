"""Seeded tables in which a cross is worth much, and a way to make automatic fits short."""

import numpy as np
import pandas as pd

from tallyboost.training.automatic import probes, recipe


def shorten(monkeypatch, n_rounds=4, n_probe_rounds=6):
    for name, effort in recipe.EFFORTS.items():
        monkeypatch.setitem(
            recipe.EFFORTS, name, effort._replace(n_rounds=n_rounds, n_leading=3, n_crosses=4)
        )
    monkeypatch.setattr(recipe, "_MIN_REJOINED", 2)
    monkeypatch.setattr(recipe, "_UNPROBED_ROUNDS", 3 * n_rounds)
    monkeypatch.setattr(probes, "_MAX_ROUNDS", n_probe_rounds)


def shops(n_rows=3000, seed=0, n_shops=30):
    """The target has an effect for each pair of a shop and an item, and follows price over cost."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    shop, item = rng.integers(n_shops, size=n_rows), rng.integers(12, size=n_rows)
    cost = rng.lognormal(size=n_rows).astype(np.float32)
    price = (cost * rng.uniform(1, 2, n_rows)).astype(np.float32)
    y = fixed.normal(size=(n_shops, 12))[shop, item] + 4 * price / cost + rng.normal(size=n_rows) / 3
    columns = {
        "shop": [f"shop {number}" for number in shop],
        "item": np.where(item == 0, None, [f"item {number}" for number in item]),
        "cost": np.where(rng.random(n_rows) < 0.03, np.nan, cost).astype(np.float32),
        "price": price,
        "noise": rng.normal(size=n_rows).astype(np.float32),
    }
    return pd.DataFrame(columns), y


def coded(frame):
    """Return `shops` as an array, whose first two columns are categories."""
    numbers = {name: frame[name].str.split().str[1].astype(float) for name in ("shop", "item")}
    return frame.assign(**numbers).to_numpy(np.float32)
