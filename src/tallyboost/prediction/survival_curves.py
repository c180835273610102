"""From a survival model's risks to its curves. They are fitted after the trees, and run on the host."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tallyboost.backends import open_backend
from tallyboost.backends.layout import LEAST_LOG_RISK
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.distributions.special import log
from tallyboost.exact import formulas, portable
from tallyboost.exact.communicator import Shard
from tallyboost.losses.survival import FAILURE_TIME_LOSSES, LOWER, UPPER, SurvivalLoss
from tallyboost.model.container import require
from tallyboost.training.targets import Targets
from tallyboost.training.variants.survival import FailureTimeLikelihood

MAX_STEPS = 4096
_LOG_2 = 1 / portable.LOG2_E
_NEARLY_ALL = 1 - 2.0**-53
_FAILURE_TIMES = {loss.name: loss for loss in FAILURE_TIME_LOSSES}


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """Cox's curves: the cumulative hazard after each of `times`, for a row whose risk is `origin`."""

    origin: float
    times: np.ndarray
    hazards: np.ndarray

    @classmethod
    def of(cls, risks: np.ndarray, y: np.ndarray, weight: np.ndarray) -> "BaselineHazard":
        """Take Kalbfleisch and Prentice's steps, which at equal risks are those of Kaplan and Meier."""
        times, sets = np.unique(y[:, LOWER], return_inverse=True)
        origin, has_event = float(risks.max()), y[:, UPPER] < np.inf
        masses = weight * portable.exp(np.maximum(risks - origin, LEAST_LOG_RISK))
        events, lost = (np.bincount(sets, own * has_event) for own in (weight, masses))
        at_risk, steps = np.bincount(sets, masses)[::-1].cumsum()[::-1], np.flatnonzero(events)
        shares = np.minimum(lost[steps] / at_risk[steps], _NEARLY_ALL)
        hazards = (-formulas.log1p(-shares) * events[steps] / lost[steps]).cumsum()
        kept = np.linspace(0, len(steps) - 1, min(len(steps), MAX_STEPS)).round().astype(np.intp)
        return cls(origin, times[steps[kept]], hazards[kept])

    def survival(self, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
        hazards = np.append(0.0, self.hazards)[self.times.searchsorted(times, "right")]
        with np.errstate(over="ignore"):
            return portable.exp(-portable.exp(risks - self.origin)[:, None] * hazards)

    def medians(self, risks: np.ndarray) -> np.ndarray:
        reached = self.hazards.searchsorted(_LOG_2 * (1 - 1e-12) * portable.exp(self.origin - risks))
        return np.append(self.times, np.inf)[reached]

    def describe(self) -> dict[str, Any]:
        return {"origin": self.origin, "times": self.times.tolist(), "hazards": self.hazards.tolist()}


@dataclass(frozen=True)
class FailureTimes:
    """An accelerated failure time's curves, in which log(time) = scale * noise - (risk + shift)."""

    loss: str
    shift: float
    scale: float

    @classmethod
    def of(cls, loss: SurvivalLoss, risks: np.ndarray, y: np.ndarray, weight: np.ndarray) -> "FailureTimes":
        examples = Examples.without_table(MetaInfo(y, weight, risks[:, None]), Shard.whole(len(y)))
        with open_backend("cpu", 1) as backend:
            targets = Targets(examples, loss, backend.threads, np.zeros(1))
            rows = targets.rows(backend, backend.zeros((len(y), 0), np.uint8))
            return cls(loss.name, *FailureTimeLikelihood(backend, targets, rows).fit(rows.scores))

    def survival(self, risks: np.ndarray, times: np.ndarray) -> np.ndarray:
        logarithms = log(np.clip(times, 1e-300, 1e300))
        z = (logarithms + (risks + self.shift)[:, None]) / self.scale
        curves = portable.exp(-_FAILURE_TIMES[self.loss].noise(z).cumulative_hazard)
        return np.where(times == 0, 1.0, curves)

    def medians(self, risks: np.ndarray) -> np.ndarray:
        return portable.exp(self.scale * _FAILURE_TIMES[self.loss].median - (risks + self.shift))

    def describe(self) -> dict[str, Any]:
        return dict(vars(self))


Curves: TypeAlias = BaselineHazard | FailureTimes


def fit_curves(loss: SurvivalLoss, risks: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Curves:
    weight = weight.astype(np.float64)
    if loss.name in _FAILURE_TIMES:
        return FailureTimes.of(loss, risks, y, weight)
    return BaselineHazard.of(risks, y, weight)


def restore_curves(stored: dict[str, Any]) -> Curves:
    """Check what `describe` gave, which may come from any file."""
    if "loss" in stored:
        curves = FailureTimes(stored["loss"], float(stored["shift"]), float(stored["scale"]))
        require(curves.loss in _FAILURE_TIMES, "its curves' loss is unknown")
        require(np.isfinite(curves.shift) and 0 < curves.scale < np.inf, "its curves' scale is out of range")
        return curves
    steps, origin = np.array([stored["times"], stored["hazards"]], np.float64), float(stored["origin"])
    require(
        steps.ndim == 2 and steps.size and np.isfinite([*steps.flat, origin]).all(),
        "its curves are not finite",
    )
    require((np.diff(steps, prepend=0) >= 0).all(), "its curves do not fall with time")
    return BaselineHazard(origin, *steps)
