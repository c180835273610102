"""Plots of learning curves, feature importance, the coverage of prediction intervals and survival curves."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from tallyboost.explain import drawing
from tallyboost.explain.nodes import Importance, importance
from tallyboost.model.elements import user_names
from tallyboost.utils.arrays import to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME_WIDTH = 40
_FEW_ROUNDS = 20  # which get a dot each
_TITLES = {"gain": "Total gain", "splits": "Number of splits", "cover": "Total cover"}
_PERCENTS = np.array([*range(5, 100, 5), 99])
_QUOTED = 90  # the coverage that the legend quotes
_MAX_CURVES, _TIME_STEPS = 20, 1001


def plot_learning_curves(estimator: Any, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a metric against the round, for each eval set, and mark the round that early stopping chose.

    `metric` is a name in `evals_result_`: by default the first, which decides early stopping.
    """
    drawing.fitted_model(estimator)
    history = estimator.evals_result_
    metrics = list(dict.fromkeys(name for results in history.values() for name in results))
    if not metrics:
        raise ValueError("the fit recorded no learning curves: give it an eval_set, or early_stopping_rounds")
    metric = metrics[0] if metric is None else metric
    if metric not in metrics:
        raise ValueError(f"the fit recorded no metric {metric!r}, only {', '.join(map(repr, metrics))}")

    ax = drawing.axes_or_new(ax, 6.4, 4)
    for name, results in history.items():
        if values := results.get(metric):
            indent = " " * name.startswith("_")  # or the legend would skip it
            label = indent + drawing.shortened(name, _NAME_WIDTH)
            ax.plot(values, marker="." if len(values) <= _FEW_ROUNDS else None, label=label)
    if estimator.early_stopping_rounds:
        best = estimator.best_iteration_
        ax.axvline(best, color=drawing.GREY, linestyle="--", linewidth=1, label=f"best round: {best}")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.set(xlabel="Round", ylabel=drawing.shortened(metric, _NAME_WIDTH))
    drawing.tidy(ax, "y")
    drawing.show_verbatim([ax.yaxis.label, *ax.legend(frameon=False).get_texts()])
    return ax


def plot_importance(
    estimator: Any, kind: Importance = "gain", *, max_features: int | None = 20, ax: "Axes | None" = None
) -> "Axes":
    """Draw a bar for each of the `max_features` columns with the largest `feature_importance(kind)`."""
    model = drawing.fitted_model(estimator)
    drawing.check_count("max_features", max_features, 1)
    totals, names = importance(model, kind), user_names(model.schema.column_names)
    shown = np.argsort(-totals, kind="stable")[:max_features]

    ax = drawing.axes_or_new(ax, 7, 1.1 + 0.25 * len(shown))
    bars = ax.barh(range(len(shown)), totals[shown], height=0.7)
    shares = [f"{share:.1%}" for share in totals[shown] / (totals.sum() or 1)]
    ax.bar_label(bars, shares, padding=3, color=drawing.GREY, fontsize="small")
    ax.set_yticks(range(len(shown)), [drawing.shortened(names[position], _NAME_WIDTH) for position in shown])
    ax.set(xlabel=_TITLES[kind], xlim=(0, 1.15 * totals.max() or 1), ylim=(len(shown) - 0.4, -0.6))
    if len(shown) < len(names):
        ax.set_title(f"The top {len(shown):,} of {len(names):,} columns", loc="left", fontsize="medium")
    ax.locator_params("x", nbins=5, integer=kind == "splits")
    ax.tick_params("y", length=0)
    drawing.tidy(ax, "x")
    drawing.show_verbatim(ax.get_yticklabels())
    return ax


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


def plot_survival_curves(
    estimator: Any,
    X: Any,
    labels: Any = None,
    base_margin: Any = None,
    *,
    until: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a `TallySurvival`'s curve for each of a few rows, under their `labels` or else their numbers.

    The time runs from 0 to `until`, which is by default the last in the training rows.
    """
    drawing.fitted_model(estimator)
    if not hasattr(estimator, "predict_survival_function"):
        raise TypeError(f"plot_survival_curves needs a TallySurvival, not a {type(estimator).__name__}")
    if (n_rows := len(estimator.predict(X, base_margin))) > _MAX_CURVES:
        raise ValueError(
            f"X has {n_rows:,} rows, and at most {_MAX_CURVES} curves can be told apart: pass fewer"
        )
    names = [f"row {row}" for row in range(n_rows)] if labels is None else list(map(str, labels))
    if len(names) != n_rows:
        raise ValueError(f"labels has length {len(names):,}, but X has {n_rows} rows")
    times = np.linspace(0, estimator.last_time_ if until is None else until, _TIME_STEPS)
    curves = to_host(estimator.predict_survival_function(X, times, base_margin))

    ax = drawing.axes_or_new(ax, 6.4, max(4, 0.26 * n_rows))  # tall enough for the legend
    lines = [ax.plot(times, curve, "-" if row < 10 else "--")[0] for row, curve in enumerate(curves)]
    ax.set(xlabel="Time", ylabel="Chance of no event yet", ylim=(0, 1.02))
    ax.margins(x=0)
    drawing.tidy(ax, "both")
    names = [" " * name.startswith("_") + drawing.shortened(name, _NAME_WIDTH) for name in names]
    drawing.show_verbatim(
        ax.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1)).get_texts()
    )
    return ax
