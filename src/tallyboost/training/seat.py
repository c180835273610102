"""Where a fit runs, and who watches it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tallyboost.arrays import Array
from tallyboost.backends import open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.params import Parameters
from tallyboost.training.callbacks import Callback


class Seat:
    """That of a fit by itself. `search/members.py` has the other kind."""

    def backend(
        self, params: Parameters, device: str, X: Any, evals: Mapping[str, Sequence[Any]], near: Array | None
    ) -> AbstractContextManager[Backend]:
        """`X`, and the first of each eval set's parts, are the tables as they were given."""
        return open_backend(device, params.n_jobs, near)

    def watchers(self, params: Parameters) -> Sequence[Callback] | None:
        """Return what takes the place of the progress report and the user's callbacks, if anything."""
        return None
