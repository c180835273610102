"""What metrics need to know of a set's targets. It is worked out once, on the host."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from tallyboost.losses.objective import Link
from tallyboost.weights import Weights


class Truth:
    """`y` is `(rows, columns)` as given. A cell counts if it is not NaN and its row has weight."""

    def __init__(self, y: np.ndarray, weights: Weights, link: Link, n_outputs: int, has_gaps: bool) -> None:
        self.y, self.weights, self.link, self.n_outputs = y, weights, link, n_outputs
        self._has_gaps = has_gaps
        self._has_weight = np.True_ if weights.values is None else weights.values > 0

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight of each output's known rows."""
        if not self._has_gaps:
            return np.full(self.n_outputs, self.weights.total)
        return self._for_each_output(lambda _, weights: weights.total)

    @cached_property
    def row_total(self) -> float:
        """The weight of the rows in which anything is known."""
        weights = self.weights.subset(~np.isnan(self.y).all(axis=1)) if self._has_gaps else self.weights
        return weights.total

    @cached_property
    def variances(self) -> np.ndarray:
        return self._for_each_output(lambda y, weights: weights.mean((y - weights.mean(y)) ** 2))

    @cached_property
    def label_totals(self) -> np.ndarray:
        """The weight of the rows that have each label."""
        return self._for_each_output(lambda y, weights: weights.subset(y == 1).total)

    @cached_property
    def class_totals(self) -> np.ndarray:
        classes = self.weights.tamed(self.y[:, 0]).astype(np.intp)
        return self.weights.group_totals(classes, max(self.n_outputs, 2))

    def sides(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each output's masks of negative and positive rows. A class stands against the rest."""
        for output in range(self.n_outputs):
            y = self.y[:, 0] == output if self.link is Link.SOFTMAX else self.y[:, output]
            yield (y == 0) & self._has_weight, (y == 1) & self._has_weight

    def first_outside(self, admits: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int] | None:
        """Return the row and the column of the first cell that counts and is not admitted."""
        faulty = ~admits(self.y) & (self.y == self.y) & self._has_weight.reshape(-1, 1)
        return divmod(int(faulty.argmax()), self.y.shape[1]) if faulty.any() else None

    def _for_each_output(self, measure: Callable[[np.ndarray, Weights], float]) -> np.ndarray:
        """An output with no known rows gets 0. Several quantiles share one column."""
        values = np.zeros(self.y.shape[1])
        for column, given in enumerate(self.y.T):
            y = given.astype(np.float64)
            if (counts := ~np.isnan(y) & self._has_weight).any():
                values[column] = measure(y[counts], self.weights.subset(counts))
        return np.resize(values, self.n_outputs)
