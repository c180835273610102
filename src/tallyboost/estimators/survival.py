"""The estimator for survival analysis, and its checks of censored times."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.estimators import tasks
from tallyboost.estimators.base import TallyEstimator, with_parameters
from tallyboost.estimators.fitted import Rounds
from tallyboost.exact.communicator import Shard
from tallyboost.exact.weights import Weights
from tallyboost.losses.statistics import LARGEST_SCORE
from tallyboost.losses.survival import FAILURE_TIME_LOSSES, LOWER, SURVIVAL_LOSSES, UPPER, SurvivalLoss
from tallyboost.metrics.survival import ComparablePairs
from tallyboost.model.container import require
from tallyboost.prediction.predictor import choose_backend
from tallyboost.prediction.survival_curves import Curves, FailureTimes, fit_curves, restore_curves
from tallyboost.training.state import TrainingState
from tallyboost.utils.arrays import Array, beside, row_ranges, taken_to, to_host
from tallyboost.utils.lazy import is_lazy

_TILE_CELLS = 1 << 14
_MANY_TIMES = 5
_FORMS = (
    "scikit-survival's structured array, which np.rec.fromarrays([has_event, time]) makes, or two columns of "
    "lower and upper bounds, with infinity for a censored row"
)


@with_parameters
class TallySurvival(params.SurvivalParameters, TallyEstimator):
    """Gradient-boosted trees for the time to an event, which may be censored.

    `y` is scikit-survival's structured array of events and times, or two columns of lower and upper bounds.
    These are equal for an event, and 0 or infinity where a time is censored on that side.
    """

    def _task(self, train: Examples, evals: dict[str, Examples]) -> tasks.Task:
        loss = self._loss_for(1)
        for examples in (train, *evals.values()):
            _check_bounds(examples.target, examples.weights(), f"{examples.prefix}y", loss)
        times = train.weights().positive(train.target)
        last = max(train.shard.comm.all_gather(float(times.max(initial=0, where=times < np.inf))))
        return loss, train, evals, {"last_time_": last}

    def _loss_for(self, n_outputs: int) -> SurvivalLoss:
        return SURVIVAL_LOSSES[self.loss]

    def _keep(self, state: TrainingState) -> None:
        self._curves: Curves = fit_curves(self._loss_for(1), *self._scored_rows(state))
        super()._keep(state)

    def _scored_rows(self, state: TrainingState) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return risks, bounds and weights: of the folds, unless those are the last rows or only a few.

        The risks of training rows are too good, so their curves fall too steeply.
        """
        held, sample = state.out_of_fold, state.calibration_rows
        assert sample is not None
        with choose_backend(None, state.attributes["device_"], self.n_jobs) as backend:
            trained = sample.raw_scores(backend, state.unpruned_model())[0]
        if not held or len(held.y) < len(sample.y) or self.time_ordered:
            return trained, sample.y, sample.weight
        risks = held.raw[:, 0]
        if self.loss == "cox":  # nothing fixes its risks' level, which drifts in the rounds after the stop
            risks = risks + (_mean(trained, sample.weight) - _mean(risks, held.weight))
        return risks, held.y, held.weight

    @property
    def scale_(self) -> float:
        """The scale of an accelerated failure time's logarithm. For Weibull it is 1 over the shape."""
        check_is_fitted(self)
        if not isinstance(self._curves, FailureTimes):
            raise AttributeError("scale_ is set only by an accelerated failure time's loss, and not by Cox's")
        return self._curves.scale

    def predict(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return each row's risk, as float64 `(rows,)`. A higher one means an earlier event.

        It is the logarithm of Cox's hazard ratio, or else that of the speed at which the row's time passes.
        """
        return self._predict("values", X, base_margin, iteration_range)

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the risks after each round."""
        return self._predictor().staged("values", X, base_margin)

    def predict_survival_function(
        self, X: Any, times: ArrayLike | None = None, base_margin: Any = None
    ) -> Any:
        """Return `(rows, times)`: the chance that each row's event comes after each time.

        Without `times`, return a list with a function of times for each row, as scikit-survival does.
        """
        risks: Array = self.predict(X, base_margin)
        if times is None:
            risks = to_host(risks.compute() if is_lazy(risks) else risks)
            return [partial(_curve_at, self._curves, risk) for risk in risks[:, None]]
        read = _read_times(times)
        return _of_risks(partial(self._curves.survival, times=read), read.shape, risks)

    def predict_median_time(self, X: Any, base_margin: Any = None) -> np.ndarray:
        """Return the time at which each row's curve reaches a half, or infinity where Cox's never does."""
        risks = self.predict(X, base_margin)
        return _of_risks(self._curves.medians, (), risks)

    def score(self, X: Any, y: Any, sample_weight: Any = None, base_margin: Any = None) -> float:
        """Return Harrell's concordance: the share of comparable pairs whose earlier row is the riskier."""
        return self._score("values", _concordance, X, MetaInfo(y, sample_weight, base_margin))

    def describe_variant(self) -> dict[str, Any]:
        return {"task": "survival", "curves": self._curves.describe(), "last_time": self.last_time_}

    def restore_variant(self, stored: dict[str, Any]) -> None:
        self._curves, self.last_time_ = restore_curves(stored["curves"]), float(stored["last_time"])
        require(
            (self.model_.link, self.model_.n_outputs) == ("identity", 1), "its task does not match its link"
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = True, False
        return tags


def _mean(values: np.ndarray, weight: np.ndarray) -> float:
    return math.fsum(values * weight) / math.fsum(weight)


def _concordance(info: MetaInfo, risks: np.ndarray, shard: Shard) -> float:
    info = info.read(shard.n_rows, warn=False)
    weights = Weights.of(info.weight, shard)
    _check_bounds(y := np.asarray(info.y), weights, "y", None)
    if not (pairs := ComparablePairs(y, weights, np.asarray)).total:
        raise ValueError("y has no comparable pair: no row is known to outlast another's event")
    return pairs.concordance(risks)


def _check_bounds(y: np.ndarray, weights: Weights, name: str, loss: SurvivalLoss | None) -> None:
    """Refuse a `y` that is not censored times of a kind that `loss` takes. All workers take part."""
    if y.ndim != 2 or y.shape[1] != 2:
        raise ValueError(f"{name} has shape {y.shape}, but must be {_FORMS}")
    shard, lower, upper = weights.shard, y[:, LOWER], y[:, UPPER]
    has_event = upper < np.inf
    if all(shard.comm.all_gather(has_event.all())) and _are_times_and_events(y, shard):
        raise ValueError(f"{name} seems to have a column of times and one of events, but must be {_FORMS}")
    faults = {
        "a missing time": np.isnan(lower) | np.isnan(upper),
        "a negative time": (lower < 0) | (upper < 0),
        f"an infinite time, or one above {LARGEST_SCORE:g},": np.where(has_event, upper, lower)
        > LARGEST_SCORE,
        "a lower bound above its upper bound": lower > upper,
    }
    for fault, is_faulty in faults.items():
        if (row := shard.first_row(is_faulty)) is not None:
            raise ValueError(f"{name} has {fault} in row {row}. It must be {_FORMS}")
    if not any(shard.comm.all_gather(weights.positive(has_event).any())):
        raise ValueError(f"{name} has no events: every row that has weight is censored")
    if loss in FAILURE_TIME_LOSSES:
        if (row := shard.first_row(upper == 0)) is not None:
            raise ValueError(
                f"{name} has an event at time 0 in row {row}, and the loss {loss.name!r} takes logarithms: "
                "give it an upper bound above 0, such as one day, or use loss='cox'"
            )
    elif loss and (row := shard.first_row(has_event & (lower < upper))) is not None:
        raise ValueError(
            f"{name} has an interval in row {row}, but Cox's loss takes only exact and right-censored times: "
            "use loss='weibull', 'lognormal' or 'loglogistic'"
        )


def _are_times_and_events(y: np.ndarray, shard: Shard) -> bool:
    """Say whether one column has many values, and the other is a status: of 0 and 1, or R's 1 and 2."""
    gathered = shard.comm.all_gather([np.unique(column)[:_MANY_TIMES].tolist() for column in y.T])
    few, many = sorted((set[float]().union(*column) for column in zip(*gathered, strict=True)), key=len)
    return few in ({0, 1}, {1}, {1, 2}) and len(many) >= _MANY_TIMES


def _read_times(given: Any) -> np.ndarray:
    times = np.asarray(to_host(given))
    if times.dtype.kind not in "iuf" or times.ndim > 1 or not (times >= 0).all():
        raise ValueError(
            f"times must be a list of numbers of at least 0, in the units of y, not {given!r:.80}"
        )
    return times.astype(np.float64).reshape(-1)


def _curve_at(curves: Curves, risk: np.ndarray, times: ArrayLike) -> np.ndarray:
    return curves.survival(risk, _read_times(times)).reshape(np.shape(times))


def _of_risks(function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...], risks: Any) -> Array:
    """Return a function's values, of this `shape` for each row, where the risks are."""
    if is_lazy(risks):
        axes = {"new_axis": [1] * len(shape), "chunks": (risks.chunks[0], *shape), "dtype": np.float64}
        return risks.map_blocks(partial(_of_risks, function, shape), **axes)
    on_host, values = to_host(risks), np.empty((len(risks), *shape))
    for rows in row_ranges(len(values), _TILE_CELLS // max(values[:1].size, 1)):
        values[rows] = function(on_host[rows])
    with beside(risks):
        return taken_to(risks, values)
