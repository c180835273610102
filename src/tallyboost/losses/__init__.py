"""Losses that take arguments, and the base class of users' own."""

from tallyboost.losses.custom import Loss
from tallyboost.losses.regression import Huber, Quantile, Tweedie

__all__ = ["Huber", "Loss", "Quantile", "Tweedie"]
