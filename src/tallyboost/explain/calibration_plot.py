"""The plot of how many rows a model's prediction intervals hold."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from tallyboost.arrays import to_host
from tallyboost.explain import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PERCENTS = np.array([*range(5, 100, 5), 99])
_QUOTED = 90


def plot_calibration(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    base_margin: Any = None,
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the share of rows that a `TallyDistributionRegressor`'s intervals hold, against their coverage.

    Give it rows that the fit has not seen. Below the diagonal, intervals are too narrow. A calibrated
    estimator gets a second curve, for the intervals of its `predict_distribution`.
    """
    drawing.fitted_model(estimator)
    if not hasattr(estimator, "predict_interval"):
        raise TypeError(
            f"plot_calibration needs a TallyDistributionRegressor, not a {type(estimator).__name__}. "
            "For a classifier, use scikit-learn's CalibrationDisplay"
        )
    y = column_or_1d(to_host(y), dtype=np.float64)
    if np.isnan(y).any():
        raise ValueError(f"y is missing in row {np.isnan(y).argmax()}: leave such rows out")
    weight = None if sample_weight is None else np.asarray(to_host(sample_weight))
    levels = np.concatenate([100 - _PERCENTS, 100 + _PERCENTS]) / 200
    curves = {"predict_interval": np.asarray(to_host(estimator.predict_quantiles(X, levels, base_margin))).T}
    check_consistent_length(curves["predict_interval"].T, y, weight)
    if estimator.is_calibrated_:
        frozen = estimator.predict_distribution(X, base_margin)
        curves["predict_distribution"] = np.array([frozen.ppf(level) for level in levels])

    ax = drawing.axes_or_new(ax, 5, 4.6)
    ax.axline((0, 0), slope=1, color=drawing.GREY, linestyle="--", linewidth=1)
    for name, ends in curves.items():
        lower, upper = np.split(ends, 2)
        held = 100 * np.average((lower <= y) & (y <= upper), axis=1, weights=weight)
        quoted = held[_PERCENTS.searchsorted(_QUOTED)]
        ax.plot(_PERCENTS, held, marker=".", label=f"{name}: {quoted:.1f}% at {_QUOTED}%")
    ax.set(xlabel="Coverage asked for (%)", ylabel="Rows in the interval (%)", xlim=(0, 101), ylim=(0, 101))
    drawing.tidy(ax, "both")
    ax.legend(frameon=False)
    return ax
