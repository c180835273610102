"""Seeded reviews, whose rating follows from their words."""

import numpy as np
import pandas as pd

PRAISE, BLAME = ([f"{stem}{number}" for number in range(30)] for stem in ("good", "bad"))
FILLERS = [f"word{number}" for number in range(150)]


def make_reviews(n_rows=600, seed=0):
    """Return a frame and a target. Some reviews are missing, and some recur."""
    rng, words = np.random.default_rng(seed), np.array(FILLERS + PRAISE + BLAME)
    effects = np.repeat([0, 1, -1], [len(FILLERS), len(PRAISE), len(BLAME)])
    chances = np.append(1 / np.arange(3, 3 + len(FILLERS)), np.full(60, 0.02))
    picks = [
        np.unique(rng.choice(len(words), rng.integers(4, 16), p=chances / chances.sum()))
        for _ in range(n_rows)
    ]
    picks[1::20] = picks[::20][: len(picks[1::20])]
    texts = pd.Series([" ".join(words[own]) + "." for own in picks]).mask(np.arange(n_rows) % 50 == 49)
    X = pd.DataFrame({"price": rng.random(n_rows), "review": texts, "shop": rng.choice(list("abc"), n_rows)})
    signal = np.array([effects[own].sum() for own in picks]) * texts.notna().to_numpy()
    return X, signal + X["price"].to_numpy() + rng.normal(size=n_rows) / 4


def vocabulary_of(model, position=1):
    return model.model_.schema.columns[position].vocabulary


def fingerprint(model):
    return model.model_.fingerprint()
