"""The interface of a loss. The trainer and the back ends know a loss by nothing else."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from enum import IntEnum
from inspect import signature
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tallyboost.exact.column_statistics import Columns, difference
from tallyboost.exact.communicator import Shard
from tallyboost.exact.formulas import Formula, Number
from tallyboost.losses.statistics import ANY_NUMBER, LARGEST_SCORE, check_range, check_spread
from tallyboost.utils.arrays import Array

_MIN_LEAF_CURVATURE = 0.1


class Link(IntEnum):
    """How raw scores become predictions."""

    IDENTITY = 0
    LOGISTIC = 1
    SOFTMAX = 2
    LOG = 3
    SORTED = 4
    """Each row's scores in ascending order, so that quantiles never cross."""

    @property
    def is_linear(self) -> bool:
        """Scores are in the target's own units."""
        return self in (Link.IDENTITY, Link.SORTED)

    @property
    def has_scale(self) -> bool:
        """Targets can be of any size, unlike probabilities."""
        return self not in (Link.LOGISTIC, Link.SOFTMAX)


class Prepared(NamedTuple):
    """A set's targets as a loss wants them."""

    base_score: np.ndarray
    y: Columns
    origins: np.ndarray | None
    """What is subtracted from each column before it is cast to float32, if it is centred."""
    coverage: np.ndarray
    """The share of the weight for which each output is known; 0 if splits can learn nothing of it."""
    typical_row: tuple[np.ndarray, ...] = ()
    """Some y, `(1,)`, and the mean raw scores before any tree, `(outputs, 1)`, for the gradient source."""


class Traits(NamedTuple):
    """What a loss finds in the training targets, which some defaults follow."""

    has_long_tail: bool = False
    has_outliers: bool = False
    """Outliers are the extreme of a long tail."""
    has_rare_class: bool = False
    tie_widths: np.ndarray | float = 0.0
    hessian_share: float = 1.0
    """The share of the mean Hessian that is left to a typical row beside huge targets."""


class RowBytes(NamedTuple):
    """The device memory that a loss's gradients take for each row."""

    resident: int = 0
    temporary: int = 0
    in_range: int = 0
    """For each row that `SetView.write_ranges` is working on."""


class SetView(Protocol):
    """One worker's training rows as a gradient source sees them: on the device, in the user's units."""

    typical_row: list[Array]

    @property
    def y(self) -> Array: ...

    def raw_scores(self, scores: Array) -> Array:
        """Return float64 `(rows,)` or `(rows, outputs)`, with the base score and the margin."""

    def write(self, values: Array, out: Array) -> None:
        """Copy one number, or an array like the raw scores, to `out`. Cells that do not count get 0."""

    def write_ranges(
        self, function: Callable[[Array, Array], Iterable[Array]], scores: Array, outs: Sequence[Array]
    ) -> None:
        """Fill each of `outs` from `function(y, raw)` of ranges of rows. `raw` is `(outputs, rows)`."""


GradientSource: TypeAlias = Callable[[Array, Array, Array, str], None]
"""Given the scores, it writes the gradients and the Hessians, all float32 `(outputs, rows)`.

The last argument names the call in errors. All workers call it at once, so it may combine their rows.
"""


def _as_given(gradient: Number, hessian: Number) -> tuple[Number, Number]:
    """Kernels read what a gradient source wrote in the place of the scores and the targets."""
    return gradient, hessian


class Objective:
    """A loss. The defaults suit one of residuals, with an identity link and an output for each column."""

    name: str
    link = Link.IDENTITY
    domain = ANY_NUMBER
    derivatives: Formula = staticmethod(_as_given)
    """The formula `(score, y, *arguments) -> (gradient, hessian)`, unless there is a `gradient_source`.

    With a linear link, `score` and `y` are both less the base score. Otherwise `score` is the raw score.
    """
    value: Formula
    """The formula `(prediction, y, first argument)`, whose mean is the metric with this loss's name.

    With a linear link, both are less the base score, so it must depend only on their difference.
    """
    has_constant_hessian = False
    may_start_flat = False
    """Most rows may have no curvature at first, so the default penalty counts rows by their Hessians."""
    n_classes = 0
    """If it is not 0, `y` holds class numbers, and there is an output for each class."""
    is_distribution = False
    """The outputs are the parameters of a distribution, which has `means` and `scoring_rules`."""
    runs_user_code = False
    task = ""
    """This is "ranking" or "survival" for such a loss. Errors quote it; code asks the properties below."""
    has_exponential_gain = True
    """NDCG's gain is 2^label - 1, and not the label."""
    kernels = ""
    """The name of the kernels that write the gradients, if there is no formula and no gradient source."""

    table_bytes = 0
    """What `target_table` takes for each row, if it is no view."""

    takes_newton_steps = True
    min_leaf_rows = 5.0
    largest_step = np.inf
    """Limits leaf values where `max_delta_step` does not."""
    joint_curvature = 1.0
    """Outputs that move together curve the loss up to this many times as much as their Hessians say."""

    # The task

    @property
    def is_ranking(self) -> bool:
        """The rows belong to queries, and are compared only within those."""
        return self.task == "ranking"

    @property
    def is_survival(self) -> bool:
        """`y` has two columns, which are the bounds of a censored time."""
        return self.task == "survival"

    @property
    def only_orders_rows(self) -> bool:
        """The scores put the rows in order, and do not predict `y`."""
        return self.is_ranking or self.is_survival

    # Arguments, as scikit-learn's searches see them

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, which an estimator lists as `loss__power` and so on."""
        return {own.name: getattr(self, own.name) for own in fields(self)} if is_dataclass(self) else {}

    def with_params(self, **values: Any) -> Self:
        """Return a loss like this one, but for some arguments."""
        current = self.get_params()
        for name in values.keys() - current.keys():
            takes = f"takes {' and '.join(current)}" if current else "has no arguments"
            raise ValueError(f"loss__{name} is not valid: the loss {self.name!r} {takes}")
        return type(self)(**current | values)

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    # Targets

    def n_outputs(self, n_columns: int) -> int:
        """Return the number of raw scores for each row, given the columns of `y`."""
        return self.n_classes or n_columns

    def target_table(self, y: np.ndarray) -> np.ndarray:
        """Return what `prepare` is to see of `y`. Both are `(rows, columns)`."""
        return y

    @property
    def fits_residuals(self) -> bool:
        """The margin is taken off the targets. Otherwise the scores start from it."""
        return self.link.is_linear and not self.only_orders_rows

    def matches_outputs(self, n_columns: int) -> bool:
        """Return False if only the user's code knows what the outputs have to do with `y`."""
        return True

    def given_base_score(self, y: np.ndarray, weight: np.ndarray | None, n_workers: int) -> np.ndarray | None:
        """Return the base score if the user's code sets it. `y` is this worker's `(rows, columns)`."""
        return None

    def prepare(
        self, y: Columns, margin: np.ndarray | None, base_score: np.ndarray | None, name: Callable[[int], str]
    ) -> Prepared:
        """Check a set's targets, and find the base score unless it is given. `name` names a column."""
        coverage, is_linear = y.totals / y.weights.total, self.link.is_linear
        if margin is None:
            coverage[y.lows == y.highs] = 0
        elif is_linear:
            y, margin = y.derive(difference, margin), None
        if base_score is None:
            if is_linear:
                check_spread(y)
            base_score = np.where(y.totals > 0, self.base_score(y, margin), 0)
        origins = base_score if is_linear else np.zeros(y.n_columns)
        with np.errstate(over="ignore", invalid="ignore"):
            reaches = np.where(y.totals > 0, np.maximum(y.highs - origins, origins - y.lows), 0)
        column = int(np.argmin(reaches <= LARGEST_SCORE))
        check_range(reaches[column], name(column) + (", less its mean," if is_linear else ""))
        return Prepared(base_score, y, origins if is_linear else None, coverage)

    def base_score(self, y: Columns, margin: np.ndarray | None) -> np.ndarray:
        """Return the score that each output's trees add to. With a linear link, `y` is less the margin."""
        return y.means()

    def survey(self, y: Columns) -> Traits:
        """Look for rare classes, ties or outliers in the prepared training targets."""
        return Traits()

    # Gradients

    def arguments(self, traits: Traits) -> tuple[ArrayLike, ...]:
        """Return up to two further inputs of the formulas, each a number or one for each output."""
        return ()

    def kernel_arguments(self, base_score: np.ndarray, traits: Traits) -> np.ndarray:
        """Return `(outputs, 3)`: what kernels add to each output's scores, and then its `arguments`."""
        offsets = base_score if self.adds_base_score else np.zeros(len(base_score))
        arguments = self.arguments(traits)
        if not self.has_normalizers and len(signature(self.derivatives).parameters) != 2 + len(arguments):
            raise TypeError(
                f"{type(self).__name__}.derivatives must be a static method of score, y and the "
                f"{len(arguments)} value(s) that its `arguments` returns"
            )
        return np.column_stack(np.broadcast_arrays(offsets, *(*arguments, 0, 0)[:2]))

    @property
    def has_formula(self) -> bool:
        """Kernels work the gradients out from the scores. Otherwise there is a `gradient_source`."""
        return self.derivatives is not _as_given

    @property
    def has_normalizers(self) -> bool:
        """The formula also takes each row's largest raw score, and its sum of exponentials."""
        return self.has_formula and self.n_classes > 0

    @property
    def adds_base_score(self) -> bool:
        return self.has_formula and not self.link.is_linear

    def gradient_source(self, view: SetView) -> GradientSource:
        raise NotImplementedError(f"{type(self).__name__} needs a formula or a gradient source")

    def row_bytes(self, n_columns: int, has_weights: bool, on_gpu: bool) -> RowBytes:
        return RowBytes()

    def n_borrowed_rows(self, qid: np.ndarray | None, shard: Shard) -> int:
        """Return how many rows a worker needs `row_bytes` for, besides its own. All workers take part."""
        return 0

    # Leaves

    def leaf_quantiles(self, n_outputs: int) -> np.ndarray | None:
        """Return the quantile of each output's residuals that its leaves start from, if they do."""
        return None

    def leaf_restraints(self, reg_lambda: float, max_delta_step: float) -> np.ndarray | None:
        """Return a further L2 penalty and a limit on leaf values, `(2, outputs)`. Splits do not see them."""
        return None

    def largest_move(self, traits: Traits) -> float:
        """Return the limit on leaf values times the learning rate, for a fit without `max_delta_step`."""
        return np.inf

    def min_leaf_weight(self, total_weight: float, typical_hessian: float) -> float:
        """Return the default `min_child_weight`, which is less in a table that could hardly be split."""
        if not self.link.has_scale:
            return _MIN_LEAF_CURVATURE
        return min(total_weight // 20, self.min_leaf_rows) * typical_hessian

    # Metrics

    @property
    def metric(self) -> str:
        """The name of the default metric."""
        return self.name

    def scoring_rules(self) -> dict[str, Callable[[Array, Array], Array]]:
        """Return by name the functions of y and raw scores, `(outputs, rows)`, whose means are metrics."""
        return {}

    def means(self, raw: Array) -> Array:
        """Return the mean of each row's distribution, given raw scores `(outputs, rows)`."""
        raise NotImplementedError(f"{self.name} predicts no distribution")
