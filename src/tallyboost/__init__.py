"""Gradient-boosted trees for NVIDIA GPUs and CPUs, with the same model, bit for bit, on both."""

from tallyboost import callbacks, distributions, losses, migration, pickling
from tallyboost import distributed as _distributed  # noqa: F401  (it lets `Dataset` take Dask collections)
from tallyboost.data.dataset import Dataset
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.distribution import TallyDistributionRegressor
from tallyboost.estimators.gam import TallyGAMClassifier, TallyGAMRegressor
from tallyboost.estimators.loading import load
from tallyboost.estimators.ranker import TallyRanker
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.estimators.single_tree import grow_tree
from tallyboost.estimators.survival import TallySurvival
from tallyboost.explain.plots import (
    plot_calibration,
    plot_importance,
    plot_learning_curves,
    plot_survival_curves,
)
from tallyboost.explain.shape_plot import plot_shape_function
from tallyboost.explain.tree_plot import plot_tree
from tallyboost.metrics.custom import Metric
from tallyboost.model.ensemble import Model
from tallyboost.search.many import fit_many
from tallyboost.search.validation import cross_validate
from tallyboost.version import __version__

__all__ = [
    "Dataset",
    "Metric",
    "Model",
    "TallyClassifier",
    "TallyDistributionRegressor",
    "TallyGAMClassifier",
    "TallyGAMRegressor",
    "TallyRanker",
    "TallyRegressor",
    "TallySurvival",
    "__version__",
    "callbacks",
    "cross_validate",
    "distributions",
    "fit_many",
    "grow_tree",
    "load",
    "losses",
    "plot_calibration",
    "plot_importance",
    "plot_learning_curves",
    "plot_shape_function",
    "plot_survival_curves",
    "plot_tree",
]

_exports = {name: globals()[name] for name in __all__}
_exports |= {
    name: vars(module)[name] for module in (callbacks, distributions, losses) for name in module.__all__
}
pickling.register(_exports)
migration.install(_exports)
