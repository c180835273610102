"""Callbacks watch a fit round by round, and may end it."""

from tallyboost.training.callbacks import Callback, FitState
from tallyboost.training.checkpoint import Checkpoint

__all__ = ["Callback", "Checkpoint", "FitState"]
