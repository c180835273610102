"""Users' own losses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tallyboost.arrays import Array, read_only
from tallyboost.losses.objective import Formula, Link, Objective

_REGRESSION_LINKS = ("identity", "log", "logistic", "sorted")


class Loss:
    """Subclass this where a plain function `(y, score) -> (gradient, hessian)` is not enough."""

    link: str | None = None
    """What `predict` does to raw scores: "identity", "log" (exp), "logistic" or "sorted" (within each row).

    It is a name, so that a saved model predicts without this class. A classifier's link follows from its
    labels.
    """

    n_outputs: int | None = None
    """Raw scores for each row, if not one for each column of `y`. For the regressor only."""

    def gradients(self, y: Array, score: Array) -> tuple[Array, Array]:
        """Return the gradient and the Hessian's diagonal, in the shape of `score` and without weights.

        The arrays are the training device's: NumPy or CuPy. With several outputs, `score` is
        `(rows, outputs)`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define gradients(self, y, score)")

    def base_score(self, y: np.ndarray, weight: np.ndarray | None) -> ArrayLike | None:
        """Return the raw score that trees add to, one or one for each output. None predicts y's mean.

        It gets all of `y`, so a fit on several workers refuses a loss that defines it.
        """
        return None


class Custom(Objective):
    """A user's function or `Loss`, in the place of the estimator's `usual` loss."""

    _formula = Formula.GIVEN

    def __init__(self, given: Loss | Callable[..., Any], usual: Objective) -> None:
        self.loss = loss = given if isinstance(given, Loss) else Loss()
        self.function = given.gradients if isinstance(given, Loss) else given
        self._label, self._usual = function_name(given), usual
        links = _REGRESSION_LINKS if usual.link is Link.IDENTITY else (usual.link.name.lower(),)
        if loss.link not in (None, *links):
            raise ValueError(f"{self._name}'s link is {loss.link!r}, but here it must be one of {links}")
        self.link = Link[loss.link.upper()] if loss.link else usual.link
        if loss.n_outputs is not None and not (isinstance(loss.n_outputs, int) and loss.n_outputs > 0):
            raise ValueError(
                f"{self._name}'s n_outputs must be a whole number above 0, not {loss.n_outputs!r}"
            )

    @property
    def _name(self) -> str:
        return self._label

    @property
    def has_own_base_score(self) -> bool:
        return getattr(self.loss.base_score, "__func__", None) is not Loss.base_score

    def own_base_score(self, y: np.ndarray, weight: np.ndarray | None, n_outputs: int) -> np.ndarray | None:
        """Ask the user's loss. `y` is `(rows, columns)`."""
        if y.shape[1] == 1:
            is_whole_target = self._usual.link is Link.IDENTITY and y.dtype.kind != "f"
            y = y[:, 0].astype(np.float64) if is_whole_target else y[:, 0]
        weight = None if weight is None else read_only(weight.astype(np.float64, copy=False))
        if (given := self.loss.base_score(read_only(y), weight)) is None:
            return None
        scores = np.asarray(given, np.float64)
        if scores.shape not in ((), (1,), (n_outputs,)) or not np.isfinite(scores).all():
            raise ValueError(
                f"{self._name}.base_score must return one finite number, or {n_outputs}, not {given!r}"
            )
        return np.full(n_outputs, scores)

    @property
    def _metric(self) -> str:
        return "logloss" if self.link in (Link.LOGISTIC, Link.SOFTMAX) else "mse"

    def _n_outputs(self, n_columns: int) -> int:
        usual = self._usual._n_outputs(n_columns)
        if self._usual.link is not Link.IDENTITY and self.loss.n_outputs not in (None, usual):
            raise ValueError(
                f"{self._name}'s n_outputs is {self.loss.n_outputs}, but these labels need {usual}"
            )
        return self.loss.n_outputs or usual


def function_name(function: Any) -> str:
    function = getattr(function, "func", function)  # of a functools.partial
    return str(getattr(function, "__name__", type(function).__name__))
