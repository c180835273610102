"""Opening a saved estimator."""

import os
from typing import Any

from tallyboost.estimators import saving
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.distribution import TallyDistributionRegressor
from tallyboost.estimators.gam import TallyGAMClassifier, TallyGAMRegressor
from tallyboost.estimators.ranker import TallyRanker
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.estimators.survival import TallySurvival
from tallyboost.model import storage

_KINDS = {
    "regression": TallyRegressor,
    "classification": TallyClassifier,
    "gam_regression": TallyGAMRegressor,
    "gam_classification": TallyGAMClassifier,
    "distribution": TallyDistributionRegressor,
    "ranking": TallyRanker,
    "survival": TallySurvival,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator that `save` wrote to `path`. No code in the file is run, and no GPU is needed."""
    model, stored = storage.read(path)
    try:
        return saving.restore(_KINDS, model, stored)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise storage.ModelFileError(f"{path} is corrupt: {error}") from error
