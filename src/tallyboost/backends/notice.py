"""Saying why a first fit pauses, without breaking the silence of a library call in a pipe or a log."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_verbose_fits: list[None] = []
_announced: list[None] = []


@contextmanager
def announcing(verbose: object) -> Iterator[None]:
    if verbose:
        _verbose_fits.append(None)
    try:
        yield
    finally:
        if verbose:
            _verbose_fits.pop()


def announce_compiling() -> None:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if (watched or _verbose_fits) and not _announced:
        _announced.append(None)
        print("tallyboost: compiling CPU kernels; later runs reuse them", file=sys.stderr, flush=True)
