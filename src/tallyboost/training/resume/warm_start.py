"""Going on from an initial model: what must match, and the bins that its trees and the new ones use."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.inputs.table import listed_positions
from tallyboost.exact import hashing
from tallyboost.exact.communicator import Shard
from tallyboost.losses.objective import Link
from tallyboost.model.ensemble import Model, Tree, rounds_of
from tallyboost.model.rebinning import rebinned
from tallyboost.model.schema import Derived, Encoding, Schema
from tallyboost.model.splits import right_levels
from tallyboost.model.text import TextFeature
from tallyboost.params import MAX_BINS, Parameters
from tallyboost.training.sets import Sets
from tallyboost.training.targets import Targets
from tallyboost.training.tree.node_values import is_monotone
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, row_ranges, to_host

_TILE_ROWS = 1 << 14
_CELL_BYTES = 64  # of scores, on their way to a residual
_MAX_RESIDUAL = 1e30


def check(initial: Model, n_estimators: int, link: Link, n_outputs: int) -> None:
    if n_estimators < (n_rounds := len(initial.round_starts) - 1):
        raise ValueError(
            f"with warm_start, n_estimators is the total, but {n_estimators} is less than the model's "
            f"{n_rounds} rounds"
        )
    if (initial.link, initial.n_outputs) != (link.name.lower(), n_outputs):
        raise ValueError(
            f"warm_start cannot continue a model with {initial.n_outputs} output(s) and the "
            f"{initial.link} link by one with {n_outputs} and the {link.name.lower()} link: "
            "keep the loss and the shape of y"
        )


def categories(
    initial: Model, categorical_features: Sequence[Any] | None, constrained: list[int]
) -> tuple[list[str | int], list[int]]:
    """Return the columns to read as categories, and those that take any order that their type has.

    `categorical_features` has a say only in the columns that were empty.
    """
    schema = initial.schema
    listed = listed_positions(*schema.layout, categorical_features)
    found = [p for p, c in enumerate(schema.columns) if c.level_types or (c.kind == "empty" and p in listed)]
    named = [schema.names[p] if schema.names else p for p in found]  # a position counts an embedding once
    return named, [p for p, column in enumerate(schema.columns) if column.is_ordered or p in constrained]


def checksum(y: np.ndarray, shard: Shard) -> str:
    """Sum the targets' bits times their rows' numbers. Every fit pays for it, so it is no strong hash."""
    total = 0
    for part, first in zip(shard.parts(), shard.firsts.tolist(), strict=True):
        for rows in row_ranges(part.stop - part.start, _TILE_ROWS):
            bits = hashing.float_words(y[part][rows]).view("<u8")
            bits ^= bits >> np.uint64(32)  # the low bits of round numbers are all zero
            odd = np.arange(2 * (first + rows.start) + 1, 2 * (first + rows.stop), 2, dtype=np.uint64)
            total += int(bits @ odd)
    return f"{shard.total_rows}:{sum(shard.comm.all_gather(total)) % 2**64:016x}"


def continued(initial: Model, learned: Schema, sets: Sets, params: Parameters, target_digest: str) -> Model:
    """Return the model on the bins that were `learned` from this fit's rows.

    The old trees take each row of a Dataset for the median of its bin, where their cuts divide that bin.
    """
    table = sets.train.binned
    if table and not table.gives_features_of(initial.schema, roughly=True):
        own, old = table.schema.vocabularies, initial.schema.vocabularies
        if differing := [p for p in sorted({*own, *old}) if own.get(p) != old.get(p)]:
            name = (initial.schema if differing[0] in old else table.schema).column_names[differing[0]]
            remedy = "" if old else ", or make the Dataset with text_features=None"
            raise ValueError(
                f"warm_start cannot run the model's trees on this Dataset, which has other words of column "
                f"{name!r}: pass the raw table{remedy}"
            )
        raise ValueError(
            "warm_start cannot run the model's trees on this Dataset, which has other columns or types, or "
            "has other bins and does not know their values: make it anew, or pass the raw table"
        )
    model = rebinned(initial, learned, min(int(params.max_bin), MAX_BINS))
    for examples in sets.evals.values():
        if not (table and examples.binned and examples.binned.schema.columns == table.schema.columns):
            examples.check_bins(model.schema)
    n_rounds = len(initial.round_starts) - 1
    has_new_targets = initial.target_digest not in (None, target_digest)
    has_new_rows = has_new_targets or _has_other_cuts(initial.schema, model.schema)
    if params.n_estimators == n_rounds and (has_new_rows or initial.target_digest is None):
        raise ValueError(
            f"warm_start would learn nothing from these rows: n_estimators={n_rounds} is the total, and the "
            f"model has {n_rounds} rounds already. Raise n_estimators, or start afresh without warm_start"
        )
    if has_new_rows and table and table.is_borrowed:
        warnings.warn(
            "warm_start cannot learn a new range or new levels from a Dataset that has its reference's bins: "
            "make it without reference",
            stacklevel=2,
        )
    return replace(model, n_inherited=n_rounds) if has_new_rows else model


def _has_other_cuts(old: Schema, new: Schema) -> bool:
    """Say whether any column has changed, except those of which the model has left levels out."""
    pairs = zip(old.columns, new.columns, strict=True)
    return any(before != after for before, after in pairs if not before.omitted)


def warn_if_idle(model: Model) -> None:
    """Say so if a fit that stopped early has kept no round of its new rows."""
    if model.n_inherited == len(model.round_starts) - 1:
        warnings.warn(
            "warm_start added no round to the model, which has learned nothing from the new rows: the fit "
            "stopped before any round improved on the eval set",
            stacklevel=2,
        )


def rounds_under(initial: Model, directions: np.ndarray) -> list[list[Tree]]:
    """Return the model's rounds, provided that they keep to the monotone `directions` of its features."""
    rounds, schema = rounds_of(initial), initial.schema
    crosses_them = any(directions[list(cross.columns)].any() for cross in schema.crosses.values())
    for trees in rounds if directions.any() else ():
        if crosses_them or not all(
            is_monotone(t, directions) and _keeps_order(t, schema, directions) for t in trees
        ):
            raise ValueError(
                "warm_start cannot add monotone_constraints that the model's trees were not grown under: "
                "fit from the start"
            )
    return rounds


def _keeps_order(tree: Tree, schema: Schema, directions: np.ndarray) -> bool:
    """Tell whether its splits on constrained categories part the lower levels from the higher ones."""
    nodes, sources = tree.nodes[directions[tree.nodes["feature"]] != 0], schema.feature_columns
    ordered = (node for node in nodes if schema.columns[sources[node["feature"]]].is_ordered)
    return all((right[:-1] <= right[1:]).all() for right in (right_levels(schema, node) for node in ordered))


def retired_encodings(
    old: tuple[Encoding | Derived, ...], new: tuple[Encoding | TextFeature, ...]
) -> tuple[Encoding | Derived, ...]:
    """Return the encodings that stay in the model for its old trees only.

    They may hold this fit's own targets, so new trees use the `new` ones, which are cross-fitted on its rows.
    On the same rows as before, those are the model's last ones over again.
    """
    n_older = len(old) - len(new)
    return old[:n_older] if n_older >= 0 and all(map(_is_repeated, old[n_older:], new)) else old


def _is_repeated(old: Encoding | Derived, new: Encoding | TextFeature) -> bool:
    if isinstance(new, TextFeature):
        return new.is_like(old)
    return isinstance(old, Encoding) and old.is_like(new)


@dataclass(frozen=True)
class Residuals:
    """The residuals of the rounds that `model` grew on other rows, for the new trees' target means.

    A level's mean target would not tell those trees whether the older ones have accounted for it already.
    """

    model: Model
    targets: Targets

    @classmethod
    def of(cls, initial: Model | None, targets: Targets) -> "Residuals | None":
        """Return None if there are no such rounds, or if only a user's loss knows what they predict.

        Classes need none either: their shares say which way a level's scores must go, wherever they start.
        Nor do scores that only order the rows have residuals.
        """
        loss = targets.loss
        if not (initial and initial.n_inherited) or not loss.link.has_scale or loss.only_orders_rows:
            return None
        return cls(initial, targets) if loss.matches_outputs(targets.y.shape[1]) else None

    @property
    def n_bytes(self) -> int:
        return 4 * self.targets.y.size

    def compute(self, backend: Backend, bins: Array, scratch: int) -> np.ndarray:
        """Return float32 `(columns of y, rows)`, given `bins` with the model's features."""
        model, targets = self.model, self.targets
        rounds = rounds_of(model)[: model.n_inherited]
        residuals = np.empty(targets.y.shape[::-1], np.float32)
        max_bytes = min(scratch, backend.page_bytes or scratch)
        for rows in row_ranges(len(bins), max_bytes // (_CELL_BYTES * model.n_outputs + bins.shape[1])):
            scores = backend.zeros((model.n_outputs, rows.stop - rows.start), np.float32)
            for trees in rounds:
                backend.add_trees(backend.forest_of(trees), bins[rows], scores)
            paging.release(bins[rows])
            raw = to_host(scores).T + model.base_score
            if targets.margin is not None:
                raw += targets.margin[rows]
            differences = targets.y[rows] - self._predictions(backend, raw)
            residuals[:, rows] = differences.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL).T
        return residuals

    def _predictions(self, backend: Backend, raw: np.ndarray) -> np.ndarray:
        loss = self.targets.loss
        if loss.is_distribution:
            with np.errstate(all="ignore"):
                return np.nan_to_num(loss.means(raw.T))[:, None]
        values = to_host(backend.apply_link(loss.link, backend.asarray(raw)))
        middle_quantile = values.shape[1] // 2
        return values[:, [middle_quantile]] if loss.link is Link.SORTED else values
