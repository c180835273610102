"""Importing large libraries without the garbage collector looking on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports that run once in a process.

    scikit-learn and Numba make some 200,000 objects, nearly all for good. The collector would go through them
    several times as they age, in a tenth of the time that a new process takes to its first tree.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # what the program has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, without a visit
        gc.enable()
