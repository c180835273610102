"""A ranking loss's gradients, from the kernels that take a query at a time."""

from typing import Any

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import RankedLists, Rows
from tallyboost.losses import ranking
from tallyboost.training.targets import Targets
from tallyboost.utils.arrays import Array


class QueryGradients:
    """The gradient source of a ranking loss. All workers take part."""

    def __init__(self, backend: Backend, targets: Targets, rows: Rows) -> None:
        loss: Any = targets.loss
        queries, upload = targets.queries(), backend.held_copy
        gains = loss.gains(queries)
        taught = np.flatnonzero(queries.reduce(np.minimum, gains) < queries.reduce(np.maximum, gains))
        spans = np.column_stack([queries.starts[taught], queries.starts[taught + 1]]).astype(np.int32)
        discounts = ranking.discounts(ranking.TOP_ROWS), ranking.tail_discounts(queries.sizes[taught])
        self._lists = RankedLists(int(loss.method), *map(upload, (spans, queries.rows, gains, *discounts)))
        self._backend, self._shared = backend, queries.shared.moved(upload)

    def __call__(self, scores: Array, gradient: Array, hessian: Array, where: str) -> None:
        self._backend.ranking_gradients(
            self._lists, self._shared.appended_to(scores[0]), gradient[0], hessian[0]
        )
