"""Callbacks watch a fit round by round, and may end it."""

from tallyboost.training.callbacks import Callback, FitState

__all__ = ["Callback", "FitState"]
