"""The methods that explain a fitted estimator."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tallyboost.estimators.predicting import Predicting


class Explaining(Predicting):
    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain of all splits."""
        check_is_fitted(self)
        model = self.model_
        gains = np.bincount(
            model.schema.feature_columns[model.nodes["feature"]], model.gains, len(model.schema.columns)
        )
        return gains / (gains.sum() or 1.0)
