"""A fit's training and eval sets, once unknown rows and held-out rows have been dealt with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.examples import Examples
from tallyboost.exact.weights import Weights
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters, holds_rows_out, weighs_classes
from tallyboost.training import holdout
from tallyboost.training.memory.spec import HELD_OUT
from tallyboost.training.resume.identity import digest
from tallyboost.training.targets import without_unknown_rows
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array
from tallyboost.utils.tiles import Tiling


def origin_of_bins(
    examples: Examples, backend: Backend, schema: Schema | None = None
) -> Literal["made", "mapped", "given"]:
    """Say where a set's bins come from. A Dataset's serve, unless they are elsewhere or lack features."""
    table = examples.binned
    if table is None or table.codes or table.documents or not backend.holds(table.storage):
        return "made"
    if schema and not table.has_features_of(schema):
        return "made"
    return "mapped" if paging.is_mapped(table.storage) else "given"


def has_size_of(trained: Weights, other: Weights) -> bool:
    """Say whether a set has as many rows as a copy of the training set would."""
    return other.n_positive in (trained.n_positive, trained.shard.total_rows)


@dataclass(frozen=True)
class Sets:
    """A fit's training set and eval sets."""

    train: Examples
    evals: Mapping[str, Examples]
    for_cuts: Examples
    """The training set with its held-out rows, which have a say in the cuts."""
    n_derived_weights: int
    """The number of weight arrays that were made for this fit."""
    held_out: np.ndarray | None = None
    """This worker's rows of the training table that make up the one eval set."""
    is_automatic: bool = False
    """True if a recipe holds rows out later, so that no eval set can share the training set's scores."""

    @classmethod
    def of(cls, params: Parameters, train: Examples, evals: Mapping[str, Examples]) -> "Sets":
        known = without_unknown_rows(train)
        return cls(known, evals, known, (known is not train) + weighs_classes(params))

    def for_early_stopping(self, params: Parameters) -> "Sets":
        """Hold rows out if a plain booster is to stop early and has no eval set. All workers take part."""
        known, may_hold_out = self.train, params.early_stopping_rounds and not self.evals
        if not (may_hold_out and holds_rows_out(params, known.weights().n_positive)):
            return self
        remaining, validation, held_out = holdout.split(params, known, by_class=known.info.groups is None)
        return Sets(remaining, {HELD_OUT: validation}, known, self.n_derived_weights + 1, held_out)

    def with_copies(self, params: Parameters, copies: np.ndarray) -> "Sets":
        """Make each row's copies a group, and hold out other rows to match. All workers take part."""
        known = self.for_cuts.with_info(groups=copies)
        if self.held_out is None:
            return replace(self, train=known, for_cuts=known)
        remaining, validation, held_out = holdout.split(params, known)
        n_derived = self.n_derived_weights + 1  # the fit still holds those of the first hold-out
        return Sets(remaining, {HELD_OUT: validation}, known, n_derived, held_out)

    @property
    def every(self) -> list[Examples]:
        return [self.train, *self.evals.values()]

    @property
    def given(self) -> list[Examples]:
        """The sets as the user gave them, before any rows were held out."""
        return self.every if self.held_out is None else [self.for_cuts]

    @property
    def gpu_array(self) -> Array | None:
        """An array of the sets' rows that is on a GPU, if there is any."""
        return next((each.gpu_array for each in self.given if each.gpu_array is not None), None)

    def release(self, backend: Backend, n_bytes: int) -> None:
        """Give back what the last step of a fit of `n_bytes` has freed or mapped, before the next one."""
        for examples in (self.for_cuts, *self.evals.values()):
            examples.release()
        backend.trim(n_bytes)

    def last_unseen(self) -> str | None:
        """Return the last eval set whose rows are not trained on. All workers take part."""
        if self.held_out is not None:
            return HELD_OUT
        unseen = (name for name in reversed(list(self.evals)) if not self._is_seen(self.evals[name]))
        return next(unseen, None)

    def _is_seen(self, examples: Examples) -> bool:
        """Say whether a set is the training set, or by its targets a copy, as `frame[columns]` makes."""
        if examples.table is self.train.table:
            return True
        if examples.shard.total_rows != self.train.shard.total_rows:
            return False
        given, trained = (digest(each.target, each.shard, Tiling()) for each in (examples, self.train))
        return given == trained

    def is_training_set(self, examples: Examples) -> bool:
        """Say whether an eval set can share the training set's bins and scores."""
        same = examples.table is self.train.table and examples.info.margin is self.train.info.margin
        return same and self.held_out is None and not self.is_automatic and self.train.info.position is None
