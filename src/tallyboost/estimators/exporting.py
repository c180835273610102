"""The methods that write a fitted estimator in other libraries' formats."""

from tallyboost.model.ensemble import Model


class Exporting:
    model_: Model
