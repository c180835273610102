"""Pickles that do not depend on where a class is defined.

A pickle names one function of ours, `tallyboost.pickling.restore`, so that function must never move. It is
given the exported name of a public class, or else a key of `_VALUES` and the plain values to rebuild from.
"""

import copyreg
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from tallyboost.callbacks.base import FitState
from tallyboost.callbacks.profiling.recorder import Depths, Recording
from tallyboost.data.files.options import Conventions
from tallyboost.distributions.builtin import FAMILIES, Described, StudentT, describe_family, restore_family
from tallyboost.distributions.calibration import Calibration
from tallyboost.estimators.single_tree import FittedTree
from tallyboost.model import storage
from tallyboost.model.ensemble import Model
from tallyboost.params.rules import Unsaved
from tallyboost.prediction.survival_curves import BaselineHazard, FailureTimes, restore_curves
from tallyboost.search.validation import CrossValidation
from tallyboost.training.automatic.recipe import RecipeReport
from tallyboost.training.memory.budget import MemoryPlan
from tallyboost.utils.phases import Step


class _Codec(NamedTuple):
    """How instances of some classes become plain values, and come back."""

    classes: tuple[type, ...]
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _by_fields(kind: type) -> _Codec:
    """Store a dataclass as a dict. If its fields change, it needs a decoder that also takes the old ones."""
    return _Codec((kind,), vars, lambda fields: kind(**fields))


def decode_model(contents: bytes) -> Model:
    return storage.from_bytes(contents, "the pickled model")[0]


def _encode_fit_state(state: FitState) -> tuple[Any, ...]:
    return state.model(), state.evals_result, state.n_estimators, state.iteration, state.best_iteration


def decode_fit_state(values: tuple[Any, ...]) -> FitState:
    """Return a view of a fit as it stood, without the trainer's own state."""
    model, *others = values
    names = ("history", "n_estimators", "iteration", "best_iteration")
    snapshot: Any = SimpleNamespace(model=lambda: model, **dict(zip(names, others, strict=True)))
    return FitState(snapshot)


_PRIVATE_FAMILIES = {type(family) for family in FAMILIES.values()} - {StudentT}
_VALUES = {  # pickles hold these keys, so they never change
    "calibration": _by_fields(Calibration),
    "conventions": _by_fields(Conventions),
    "cross-validation": _by_fields(CrossValidation),
    "depths": _by_fields(Depths),
    "family": _Codec((Described, *_PRIVATE_FAMILIES), describe_family, restore_family),
    "fit state": _Codec((FitState,), _encode_fit_state, decode_fit_state),
    "fitted tree": _by_fields(FittedTree),
    "memory plan": _by_fields(MemoryPlan),
    "model": _Codec((Model,), lambda model: storage.to_bytes(model, {}), decode_model),
    "recipe": _by_fields(RecipeReport),
    "recording": _by_fields(Recording),
    "step": _Codec((Step,), tuple, Step._make),
    "survival curves": _Codec((BaselineHazard, FailureTimes), lambda own: own.describe(), restore_curves),
    "unsaved": _by_fields(Unsaved),
}
_public_classes: dict[str, type] = {}


def restore(name: str, *values: Any) -> Any:
    """Return the object that `values` encode, or an empty instance for pickle to fill with its attributes."""
    if name in _VALUES:
        return _VALUES[name].decode(*values)
    if name not in _public_classes:
        raise ValueError(f"the pickle holds a {name!r}, which needs a newer tallyboost")
    return object.__new__(_public_classes[name])


def register(exports: Mapping[str, Any]) -> None:
    """Have the exported classes, and those in `_VALUES`, pickled through `restore`. Subclasses are not."""
    _public_classes.update({name: value for name, value in exports.items() if isinstance(value, type)})
    for name, kind in _public_classes.items():
        copyreg.pickle(kind, partial(_reduce_instance, name))
    for name, codec in _VALUES.items():
        for kind in codec.classes:
            copyreg.pickle(kind, partial(_reduce_value, name))


def _reduce_instance(name: str, instance: Any) -> Any:
    return restore, (name,), instance.__getstate__()


def _reduce_value(name: str, value: Any) -> Any:
    return restore, (name, _VALUES[name].encode(value))
