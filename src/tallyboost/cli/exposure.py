"""`--exposure` names a column that each row's expected target is proportional to."""

from typing import Any

import numpy as np

from tallyboost.distributions.builtin import FAMILIES
from tallyboost.losses.objective import Link
from tallyboost.losses.regression import REGRESSION_LOSSES

_LOSSES = [name for name, loss in REGRESSION_LOSSES.items() if loss.link is Link.LOG]
_FAMILIES = [name for name, family in FAMILIES.items() if family.parameters.get("mean") == "log"]


def check_exposure(values: dict[str, Any]) -> None:
    """Refuse parameters under which the raw score is not the logarithm of the mean."""
    if values.get("loss") not in _LOSSES and values.get("distribution") not in _FAMILIES:
        raise ValueError(
            f"--exposure needs a model of the mean's logarithm: pass --loss {' or '.join(_LOSSES)}, or else "
            f"--distribution {' or '.join(_FAMILIES)}"
        )


def exposure_margin(estimator: Any, logarithms: np.ndarray | None) -> np.ndarray | None:
    """Return the base margin for `(rows, 1)`. Of a distribution's parameters, it moves only the mean."""
    if logarithms is None or not hasattr(estimator, "distribution"):
        return logarithms
    return np.pad(logarithms, ((0, 0), (0, len(FAMILIES[estimator.distribution].parameters) - 1)))
