"""Checking a set's targets against the loss, and putting them in the form that the kernels take."""

from dataclasses import replace

import numpy as np

from tallyboost.arrays import Array, read_only, row_ranges
from tallyboost.backends.protocol import Backend
from tallyboost.backends.threads import ThreadPool
from tallyboost.backends.workspace import Rows
from tallyboost.data.examples import Examples
from tallyboost.data.vectors import check_margin_outputs
from tallyboost.losses.custom import Custom
from tallyboost.losses.log_loss import log_priors
from tallyboost.losses.objective import Link, Objective
from tallyboost.weights import Weights

_LARGEST_SCORE = 1e30
_COLUMNS_PER_TASK = 16  # one cache line of each row
_TRANSPOSED_ROWS = 2048


class Targets:
    """Without `base_score`, this is the training set, which decides it."""

    def __init__(
        self, examples: Examples, loss: Objective, threads: ThreadPool, base_score: np.ndarray | None = None
    ) -> None:
        self.y = examples.target.reshape(len(examples.target), -1)
        """As given, `(rows, columns)`. For a classifier, class numbers."""
        self.given_weights, self.margin, self.prefix = examples.weight, examples.margin, examples.prefix
        n_rows, n_columns = self.y.shape
        self.loss, self.weights = loss, Weights.of(examples.weight, examples.shard)
        self.n_outputs = n_outputs = loss._n_outputs(n_columns)
        check_margin_outputs(self.margin, n_outputs, f"{self.prefix}base_margin")
        self.matches_outputs = (
            n_columns == n_outputs or not isinstance(loss, Custom) or loss.link is Link.SOFTMAX
        )
        """False where only a user's loss knows what the outputs have to do with `y`."""
        self.has_gaps = False
        self.coverage = np.ones(n_outputs)
        """The share of the weight for which each output is known; 0 if splits can learn nothing of it."""

        if base_score is None and isinstance(loss, Custom):
            base_score = self._own_base_score(loss)
        self._finds_base = base_score is None
        self.base_score = np.zeros(n_outputs) if base_score is None else base_score
        n_targets = n_outputs if self.matches_outputs and loss.link is not Link.SOFTMAX else n_columns
        self.target = np.empty((n_targets, n_rows), np.float32)
        if loss.link is Link.SOFTMAX:
            self.target[0] = self.y[:, 0]
            if self._finds_base and self.margin is None:  # a margin is the user's own prior
                self.base_score = log_priors(self.y[:, 0], self.weights, n_outputs)
        else:
            for error in threads.map(self._prepare_some, row_ranges(n_targets, _COLUMNS_PER_TASK)):
                if error:
                    raise error

    def rows(self, backend: Backend, bins: Array, scores: Array | None = None) -> Rows:
        if scores is None and self.margin is not None and not self.loss.link.is_linear:
            self._check_range(self.margin.min(), self.margin.max(), "base_margin")
            scores = backend.asarray(np.ascontiguousarray(self.margin.T, np.float32))
        elif scores is None:
            scores = backend.zeros((self.n_outputs, len(self.y)), np.float32)
        values = None if self.weights.values is None else backend.asarray(self.weights.values)
        target, base_score = backend.asarray(self.target), backend.asarray(self.base_score)
        return Rows(bins, target, scores, base_score, self.weights, values, self.has_gaps)

    def _own_base_score(self, loss: Custom) -> np.ndarray | None:
        y = read_only(self.y[:, 0] if self.y.shape[1] == 1 else self.y)
        given = loss.loss.base_score(y, None if self.given_weights is None else read_only(self.given_weights))
        if given is None:
            return None
        scores = np.asarray(given, np.float64)
        if scores.shape not in ((), (1,), (self.n_outputs,)) or not np.isfinite(scores).all():
            raise ValueError(
                f"{loss._name}.base_score must return one finite number, or {self.n_outputs}, not {given!r}"
            )
        return np.full(self.n_outputs, scores)

    def _prepare_some(self, outputs: slice) -> ValueError | None:
        """The error is returned, so that the first output's wins whichever thread is faster."""
        columns = self.y.T if self.y.shape[1] == 1 else _transposed(self.y[:, outputs], self.target[outputs])
        try:
            for number, output in enumerate(range(outputs.start, outputs.stop)):
                self._prepare(output, self.weights.tamed(columns[number % len(columns)]))
        except ValueError as error:
            return error
        return None

    def _prepare(self, output: int, y: np.ndarray) -> None:
        name = "y" if self.y.shape[1] == 1 else f"y[:, {output}]"
        margin = None
        if self.margin is not None and self.matches_outputs:
            margin = self.weights.tamed(self.margin[:, output])
        known_y, known_margin, weights = y, margin, self.weights
        if y.dtype.kind == "f" and np.isnan(y.min()):
            known, self.has_gaps = ~np.isnan(y), True
            known_y, weights = y[known], weights.subset(known)
            known_margin = None if margin is None else margin[known]
        if self.matches_outputs:
            self.coverage[output] = weights.total / self.weights.total
        if not weights.n_positive:
            self.target[output] = np.nan
            return
        extremes = np.array([known_y.min(), known_y.max()], np.float64)
        if not self._admits(extremes).all():
            row = np.flatnonzero(
                ~self._admits(y) & (y == y) & (self.given_weights is None or self.given_weights > 0)
            )[0]
            raise ValueError(
                f"the loss {self.loss._name!r} needs {self.prefix}{name} to hold finite {self.loss._domain}, "
                f"but row {row} has {y[row]:g}"
            )
        if not self.matches_outputs:
            self.target[output] = y - np.float64(weights.mean(known_y))
            return
        if extremes[0] == extremes[1] and margin is None and not isinstance(self.loss, Custom):
            self.coverage[output] = 0
        if self._finds_base:
            self.base_score[output] = self.loss._base_score(known_y, weights, known_margin, output)
        origin = 0.0
        if self.loss.link.is_linear:
            origin, name = self.base_score[output], f"{name}, less its mean,"
            if margin is not None:
                y = y - margin
                extremes = np.array([np.fmin.reduce(y), np.fmax.reduce(y)])
        self._check_range(extremes[0] - origin, extremes[1] - origin, name)
        # Centred in float64, so that a large offset costs none of float32's 24 bits.
        np.subtract(y, origin, out=self.target[output], dtype=np.float64)

    def _admits(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y) & self.loss._admits(y)

    def _check_range(self, least: float, most: float, name: str) -> None:
        if not (largest := max(most, -least)) <= _LARGEST_SCORE:
            raise ValueError(
                f"{self.prefix}{name} reaches {largest:.3g}, and the limit is {_LARGEST_SCORE:g}: rescale it"
            )


def _transposed(columns: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """In tiles, which NumPy's own copy is not, so that each cache line is read once.

    The result is `spare` if that has the right type, as touching fresh memory costs more than the copy.
    """
    out = spare if spare.dtype == columns.dtype else np.empty(spare.shape, columns.dtype)
    for rows in row_ranges(len(columns), _TRANSPOSED_ROWS):
        out[:, rows] = columns[rows].T
    return out


def without_unknown_rows(examples: Examples) -> Examples:
    """Give weight 0 to the rows that have no known target at all."""
    y = examples.target
    if y.ndim == 1 or y.dtype.kind != "f":
        return examples
    suspects = np.flatnonzero(np.isnan(y[:, 0]))
    unknown = suspects[np.isnan(y[suspects]).all(axis=1)]
    if not len(unknown):
        return examples
    weight = np.ones(len(y)) if examples.weight is None else examples.weight.copy()
    weight[unknown] = 0
    if not weight.any():
        raise ValueError(f"{examples.prefix}y is NaN in every row that has weight: nothing is known")
    return replace(examples, weight=weight)
