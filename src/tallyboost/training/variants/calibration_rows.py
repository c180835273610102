"""A bounded sample of rows, with which any round's model gets its intervals or its curves after the fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.distributions.calibration import Calibration
from tallyboost.distributions.family import Family
from tallyboost.exact import hashing
from tallyboost.exact.weights import Weights
from tallyboost.losses.survival import UPPER
from tallyboost.model.ensemble import Model, rounds_of
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.targets import Targets
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, to_host

MAX_ROWS = 1 << 15
"""So many rows fix the coverage of a 90% interval to a sixth of a percent."""

_TILE_ROWS = 1 << 10
_CALIBRATING_BYTES = 128  # for each row, in a family's functions


def footprint(spec: FitSpec) -> Footprint:
    """Return what the sample takes: on the host, where its pieces are joined, or on its way to a GPU."""
    unseen = [rows.total_rows for rows in spec.evals.values() if not rows.shares_scores]
    n_rows, device = min(max(unseen, default=0), MAX_ROWS) * spec.loss.is_distribution, spec.device
    if spec.loss.is_survival:
        n_rows = min(spec.train.total_rows, 2 * MAX_ROWS)
    bins = max(spec.bins_bytes(rows.subset(n_rows)) for rows in spec.sets)
    kept = bins + nbytes(
        np.float64, n_rows, 2 + spec.n_targets + spec.n_outputs
    )  # its number, y, weight and margin
    sent = bins + nbytes(np.int64, n_rows) + nbytes(np.float32, n_rows, spec.n_outputs)
    temporary = device.host_bytes(max(2 * kept, n_rows * _CALIBRATING_BYTES)) + device.copy_bytes(sent)
    return Footprint({"calibration rows": device.host_bytes(kept)}, temporary)


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """A sample of a set's rows, which is on the host and the same on every worker."""

    bins: Array
    y: np.ndarray
    weight: np.ndarray
    margin: np.ndarray

    @classmethod
    def of(cls, backend: Backend, bins: Array, targets: Targets) -> "CalibrationRows":
        """Take a random row from each of `MAX_ROWS` even stretches of the set. All workers take part."""
        weights, n_rows = targets.weights, min(targets.weights.n_positive, MAX_ROWS)
        edges = np.arange(n_rows + 1) * weights.n_positive // n_rows
        draws = hashing.draws(0, hashing.Purpose.CALIBRATION_ROWS, 0, n_rows)
        wanted = edges[:-1] + (draws % np.diff(edges).astype(np.uint64)).astype(np.int64)
        pieces, margin = {}, targets.margin
        for tile, ranks in weights.ranked_tiles(_TILE_ROWS):
            if len(found := wanted[slice(*wanted.searchsorted([ranks.start, ranks.stop]))]):
                rows = weights.positive(np.arange(tile.start, tile.stop), tile)[found - ranks.start]
                pieces[ranks.start] = (
                    bins.take(rows) if isinstance(bins, SparseBins) else to_host(bins[backend.asarray(rows)]),
                    targets.y[rows].astype(np.float64),
                    np.ones(len(rows)) if weights.values is None else weights.values[rows].astype(np.float64),
                    np.zeros((len(rows), targets.n_outputs)) if margin is None else margin[rows],
                )
                if paging.is_mapped(bins):
                    paging.release(bins[tile])
        pieces = {
            rank: piece for found in weights.shard.comm.all_gather(pieces) for rank, piece in found.items()
        }
        return cls(*map(_joined, zip(*(pieces[rank] for rank in sorted(pieces)), strict=True)))

    @classmethod
    def by_event(cls, backend: Backend, bins: Array, targets: Targets) -> "CalibrationRows":
        """Sample the events and the censored rows apart, as either may be rare. All workers take part."""
        weights, has_event, samples = targets.weights, targets.y[:, UPPER] < np.inf, []
        values = np.float32(1) if weights.values is None else weights.values
        for side, total in enumerate(weights.group_totals(has_event, 2).tolist()):
            if total:
                own = cls.of(
                    backend, bins, targets.weighted(Weights.of(values * (has_event == side), weights.shard))
                )
                samples.append(
                    vars(replace(own, weight=own.weight * (total / math.fsum(own.weight)))).values()
                )
        return cls(*map(_joined, zip(*samples, strict=True)))

    def raw_scores(self, backend: Backend, model: Model) -> np.ndarray:
        """Return float64 `(outputs, rows)`."""
        bins, scores = backend.held_bins(self.bins), backend.zeros(self.margin.shape[::-1], np.float32)
        for trees in rounds_of(model):
            backend.add_trees(backend.forest_of(trees), bins, scores)
        return to_host(scores) + model.base_score[:, None] + self.margin.T


def _joined(parts: Sequence[Array]) -> Array:
    return SparseBins.joined(parts) if isinstance(parts[0], SparseBins) else np.concatenate(parts)


def calibration_of(family: Family, raw: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Calibration:
    """Calibrate by held-out rows, whose `raw` scores are `(outputs, rows)`."""
    draws = (hashing.draws(0, hashing.Purpose.CALIBRATION_TIES, 0, len(y)) >> np.uint64(11)) / 2**53
    return Calibration.of(
        family.residuals_at(y, draws, *family.parameters_at(raw)), weight.astype(np.float64)
    )
