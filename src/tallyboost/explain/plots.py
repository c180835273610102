"""Plots of learning curves and of importance."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tallyboost.explain import drawing
from tallyboost.explain.importance import Importance, importance
from tallyboost.explain.nodes import column_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAME_WIDTH = 40
_FEW_ROUNDS = 20  # which get a dot each
_TITLES = {"gain": "Total gain", "splits": "Number of splits", "cover": "Total cover"}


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
    totals, names = importance(model, kind), column_names(model.schema)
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
