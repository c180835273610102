"""Regression that predicts each row's whole distribution."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.distributions.builtin import FAMILIES, Described, describe_family, family_of, restore_family
from tallyboost.distributions.calibration import Calibration
from tallyboost.distributions.family import Family
from tallyboost.estimators import tasks
from tallyboost.estimators.base import TallyEstimator, with_parameters
from tallyboost.estimators.fitted import Rounds
from tallyboost.estimators.sklearn_bases import RegressorMixin
from tallyboost.losses.likelihood import Likelihood
from tallyboost.model.container import require
from tallyboost.prediction import scoring
from tallyboost.prediction.outputs import Statistic
from tallyboost.prediction.predictor import choose_backend
from tallyboost.training.state import TrainingState
from tallyboost.training.variants.calibration_rows import calibration_of
from tallyboost.utils.arrays import to_host
from tallyboost.utils.lazy import is_lazy


@with_parameters
class TallyDistributionRegressor(RegressorMixin, params.DistributionParameters, TallyEstimator):
    """Natural-gradient boosting of a distribution's parameters, for prediction intervals.

    Held-out rows, from an `eval_set`, the folds or early stopping, calibrate `predict_interval` and
    `predict_quantiles`. The model has one raw score for each parameter, as `base_margin` must.
    """

    def _task(self, train: Examples, evals: dict[str, Examples]) -> tasks.Task:
        loss = self._loss_for(1)
        if self._initial_model and (old := self._family.family_name) != loss.name:
            raise ValueError(f"warm_start cannot continue a model of the family {old!r} with {loss.name!r}")
        _, train, evals, _ = tasks.regression(loss, train, evals)
        return loss, train, evals, {"_family": loss.family, "_calibration": None}

    def _loss_for(self, n_outputs: int) -> Likelihood:
        loss = Likelihood(family_of(self.distribution))
        loss.n_outputs(n_outputs)
        return loss

    def _keep(self, state: TrainingState) -> None:
        super()._keep(state)
        if sample := state.calibration_rows:
            with choose_backend(None, self.device_, self.n_jobs) as backend:
                raw = sample.raw_scores(backend, state.unpruned_model())
            self._calibration: Calibration | None = calibration_of(
                self._family, raw, sample.y[:, 0], sample.weight
            )
        elif held := state.out_of_fold:
            self._calibration = calibration_of(self._family, held.raw.T, held.y[:, 0], held.weight)

    def _main_output(self) -> Statistic:
        return Statistic(self._fitted_family())

    @property
    def is_calibrated_(self) -> bool:
        """Held-out rows have calibrated `predict_interval` and `predict_quantiles`."""
        check_is_fitted(self)
        return self._calibration is not None

    def predict(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return each row's mean, as float64 `(rows,)`: CuPy for input on a GPU, else NumPy."""
        return self._predict(Statistic(self._fitted_family()), X, base_margin, iteration_range)

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the means after each round."""
        return self._predictor().staged(Statistic(self._fitted_family()), X, base_margin)

    def predict_interval(
        self, X: Any, coverage: float = 0.9, base_margin: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `(lower, upper)`, which hold `coverage` of new rows and miss as many on each side.

        They are calibrated if the fit had held-out rows. Counts' intervals include their ends, and hold more.
        """
        coverage = _read_levels(coverage, "coverage must be a number", max_axes=0).item()
        levels = [(1 - coverage) / 2, min((1 + coverage) / 2, 1 - 2**-53)]
        ends = self.predict_quantiles(X, levels, base_margin=base_margin)
        return ends[:, 0], ends[:, 1]

    def predict_quantiles(self, X: Any, quantiles: ArrayLike, base_margin: Any = None) -> np.ndarray:
        """Return `(rows, quantiles)`, or `(rows,)` for a single number. They never cross.

        They are calibrated if the fit had held-out rows.
        """
        levels = _read_levels(quantiles, "quantiles must be a number, or a list of numbers,", max_axes=1)
        family, flat = self._fitted_family(), levels.reshape(-1)
        residuals = self._calibration.at(flat, family) if self._calibration else family.ideal_residuals(flat)
        values = self._predict(Statistic(family, residuals), X, base_margin)
        return values if levels.ndim else values[:, 0]

    def predict_distribution(self, X: Any, base_margin: Any = None) -> Any:
        """Return a frozen `scipy.stats` distribution, with parameters for each row. It is never calibrated.

        SciPy's arrays are on the host, so rows on a GPU or a cluster have their parameters brought here.
        """
        raw, family = self._predict("raw", X, base_margin), self._fitted_family()
        raw = to_host(raw.compute() if is_lazy(raw) else raw)
        return family.distribution(*family.parameters_at(raw.reshape(-1, len(family.parameters)).T))

    def score(self, X: Any, y: Any, sample_weight: Any = None, base_margin: Any = None) -> float:
        """Return the R² of the means."""
        means, measure = Statistic(self._fitted_family()), partial(scoring.explained, levels=None)
        return self._score(means, measure, X, MetaInfo(y, sample_weight, base_margin))

    def to_onnx(self, **options: Any) -> NoReturn:
        """Raise a ValueError: the graph would hold neither the family nor its calibration."""
        self._refuse_export("ONNX")

    def to_xgboost(self, path: str | os.PathLike[str], **options: Any) -> NoReturn:
        """Raise a ValueError: the file would hold neither the family nor its calibration."""
        self._refuse_export("XGBoost's format")

    def _refuse_export(self, form: str) -> NoReturn:
        check_is_fitted(self)
        raise ValueError(
            f"a {type(self).__name__} cannot be exported to {form}, which would hold neither its family, "
            f"{self._family.family_name!r}, nor its calibration. Use save, or for intervals in ONNX, fit "
            "TallyRegressor(loss=tallyboost.losses.Quantile([0.05, 0.95]))"
        )

    def _fitted_family(self) -> Family:
        """Return the model's family, or the user's class if that has been given back to a loaded model."""
        if not hasattr(self, "model_"):  # the check takes as long as predicting a row
            check_is_fitted(self)
        family, given = self._family, self.distribution
        is_same = isinstance(given, Family) and given.family_name == family.family_name
        return given if is_same and isinstance(family, Described) else family

    def describe_variant(self) -> dict[str, Any]:
        return {
            "task": "distribution",
            "family": describe_family(self._family),
            "calibration": self._calibration.describe() if self._calibration else None,
        }

    def restore_variant(self, stored: dict[str, Any]) -> None:
        self._family: Family = restore_family(stored["family"])
        self._calibration = None if (own := stored["calibration"]) is None else Calibration.restore(own)
        fits = (self.model_.link, self.model_.n_outputs) == ("identity", len(self._family.parameters))
        require(fits, "its family does not match its outputs")

    def __sklearn_tags__(self) -> Tags:
        tags, given = super().__sklearn_tags__(), self.distribution
        family = FAMILIES.get(given) if isinstance(given, str) else given
        tags.target_tags.multi_output = False
        tags.target_tags.positive_only = getattr(family, "support", "real") != "real"
        return tags


def _read_levels(given: Any, expected: str, max_axes: int) -> np.ndarray:
    levels = np.asarray(to_host(given))
    is_shaped = levels.dtype.kind == "f" and levels.size and levels.ndim <= max_axes
    if not (is_shaped and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(f"{expected} between 0 and 1, such as 0.9, not {given!r}")
    return levels.astype(np.float64)
