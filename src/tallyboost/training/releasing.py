"""Making a fit that fails let go of its memory."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tallyboost.backends.protocol import Backend
from tallyboost.sizes import MemoryLimitError


@contextmanager
def releasing(backend: Backend, n_rounds: Callable[[], int]) -> Iterator[None]:
    """An exception holds every frame that it left, and a notebook holds the last exception."""
    try:
        yield
    except BaseException as error:
        _clear_own_frames(error)
        if isinstance(error, MemoryError) and not isinstance(error, MemoryLimitError):
            kept = f"The estimator keeps its {n_rounds():,} rounds so far, which warm_start=True continues. "
            raise MemoryError(
                f"{backend.name} ran out of memory in a fit that was planned to have enough: {error} "
                "Another program, or a loss, metric or callback of yours, has taken some since. "
                f"{kept if n_rounds() else ''}Free that memory, or set a lower memory_limit."
            ) from error
        raise


def _clear_own_frames(error: BaseException | None) -> None:
    """Frames of the user's own code keep their variables, for a debugger."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith(("tallyboost.", "contextlib")):
                with suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__cause__ or error.__context__
