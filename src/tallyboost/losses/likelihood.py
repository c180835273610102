"""A family's negative log-likelihood, with one output for each of its parameters."""

import numpy as np

from tallyboost import portable
from tallyboost.column_statistics import Columns
from tallyboost.distributions.family import SUPPORTS, Family
from tallyboost.losses.objective import Formula, Objective

_LARGEST_LOG_STEP = 2.0  # a natural gradient grows with an outlier's square, and the best step with its log
_SPREAD_PENALTY = 200.0
"""In rows, for each parameter after the first. Unchecked, a small leaf's spread follows its training
residuals down, so its rows count for more in the next tree, which fits them more closely still."""


class Likelihood(Objective):
    _formula, _metric = Formula.GIVEN, "nll"
    _least_leaf_rows = 20.0  # a spread needs more rows than a mean

    def __init__(self, family: Family) -> None:
        self.family = family

    @property
    def _name(self) -> str:
        return self.family._name

    def _n_outputs(self, n_columns: int) -> int:
        if n_columns > 1:
            raise ValueError(f"a distribution is of one target, so y must have one column, not {n_columns}")
        return len(self.family.parameters)

    @property
    def _domain(self) -> str:
        return SUPPORTS[self.family.support]

    def _admits(self, y: np.ndarray) -> np.ndarray | bool:
        return {"positive": y > 0, "counts": y >= 0}.get(self.family.support, True)

    def _restraints(self, reg_lambda: float, max_delta_step: float) -> np.ndarray:
        is_logged = self.family._is_logged
        penalties = (np.arange(len(is_logged)) > 0) * _SPREAD_PENALTY * min(reg_lambda, 1)
        limits = np.where(is_logged & (not max_delta_step), _LARGEST_LOG_STEP, np.inf)
        return np.array([penalties, limits], np.float32)

    def start(self, y: Columns, margin: np.ndarray | None, mean_margins: np.ndarray) -> np.ndarray:
        """Return the base scores: those of one distribution for all rows. All workers take part.

        What the margin explains of y is no part of its spread, which the trees would be slow to take back.
        """

        def levelled(cells: np.ndarray, own: np.ndarray, mean: np.ndarray) -> np.ndarray:
            return self.family._less_margin(cells, own - mean)

        if margin is not None:
            y = y.derive(levelled, margin[:, :1], mean_margins[:1])
        given, is_logged = self.family._start(y), self.family._is_logged
        scores = np.array(given, np.float64, ndmin=1)
        if scores.shape != is_logged.shape or not (
            np.isfinite(scores).all() and (scores[is_logged] > 0).all()
        ):
            raise ValueError(
                f"{self._name}.start must return {len(is_logged)} finite number(s), above 0 where the link "
                f"is 'log', not {given!r}"
            )
        scores[is_logged] = [portable.log(value) for value in scores[is_logged].tolist()]
        return scores - mean_margins
