"""Counter hashes, the only source of randomness.

A draw is a pure function of the seed, its purpose and a counter (a round, a row or a node), so it
does not depend on which thread, device or worker asks for it, or when.
"""

from enum import IntEnum
from typing import Any

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIX_FIRST = np.uint64(0xBF58476D1CE4E5B9)
MIX_SECOND = np.uint64(0x94D049BB133111EB)
_GOLDEN, _MIX_FIRST, _MIX_SECOND, _ALL_BITS = int(GOLDEN), int(MIX_FIRST), int(MIX_SECOND), 2**64 - 1


class Purpose(IntEnum):
    CUT_SAMPLE = 1
    VALIDATION = 2
    FOLDS = 3
    CLASS_SKETCH = 4
    TREES = 5
    DROPS = 6
    PAIR_SAMPLE = 9
    CALIBRATION_ROWS = 11
    CALIBRATION_TIES = 12
    COPIES = 13
    HIDING = 14


def draw(key: Any, counter: Any) -> Any:
    """Return output number `counter` of the SplitMix64 generator seeded with `key` (both uint64)."""
    x = key + (counter + np.uint64(1)) * GOLDEN
    x = (x ^ (x >> np.uint64(30))) * MIX_FIRST
    x = (x ^ (x >> np.uint64(27))) * MIX_SECOND
    return x ^ (x >> np.uint64(31))


def draw_one(key: int | np.uint64, counter: int) -> np.uint64:
    """Return what `draw` would, in Python's integers, which take a fifth of the time."""
    x = int(key) + (int(counter) + 1) * _GOLDEN & _ALL_BITS
    x = (x ^ x >> 30) * _MIX_FIRST & _ALL_BITS
    x = (x ^ x >> 27) * _MIX_SECOND & _ALL_BITS
    return np.uint64(x ^ x >> 31)


def draws_key(seed: int, purpose: Purpose) -> np.uint64:
    """Return the key that `draws` gives to `draw`."""
    return draw_one(seed, purpose)


def draws(seed: int, purpose: Purpose, start: int, stop: int) -> np.ndarray:
    """Return one uint64 for each counter from `start` up to `stop`."""
    return draw(draws_key(seed, purpose), np.arange(start, stop, dtype=np.uint64))


def odd_factors(key: np.uint64, counters: np.ndarray) -> np.ndarray:
    """Return an odd draw for each counter. A product with one loses no bits of a word."""
    return draw(key, counters.astype(np.uint64)) | np.uint64(1)


def threshold(fraction: float) -> np.uint64:
    """Return the largest draw that counts as a hit, for hits to have probability `fraction`."""
    return np.uint64(min(int(float(fraction) * 2**64), 2**64 - 1))


def float_words(values: np.ndarray) -> np.ndarray:
    """Return uint32 to hash. Equal numbers give equal words, whatever their type, and so do all NaNs."""
    floats = np.add(values, 0.0, dtype="<f8", order="C")
    floats[np.isnan(floats)] = np.inf
    return floats.view("<u4")
