"""The third stage of a fit: putting each set's features on the training device as bins, or paging them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.scratch import ScratchBudget
from tallyboost.data.encoding.masking import Masking
from tallyboost.data.examples import Examples
from tallyboost.model.schema import MISSING_BIN, Schema, row_width
from tallyboost.params import is_additive, seed_of
from tallyboost.training.early_stopping import is_training_set
from tallyboost.training.encoding import FeatureWriter, encoding_options
from tallyboost.training.memory.spec import SetShape
from tallyboost.training.plan import Plan
from tallyboost.training.sets import has_size_of, origin_of_bins
from tallyboost.training.variants.interactions import CellWeights
from tallyboost.utils import paging, phases
from tallyboost.utils.arrays import Array, row_ranges, to_host
from tallyboost.utils.caching import Cache, uncached


@dataclass(frozen=True)
class Bins:
    """Every set's features, as uint8 `(rows, padded features)` or `SparseBins`, on the training device."""

    schema: Schema
    """The plan's schema with this fit's target means."""
    n_retired: int
    """The number of older target means in the schema, which only a warm start's trees use."""
    members: Sequence[Array]
    """The training set's, for each booster. They differ only in target means, which leave its fold out."""
    evals: Mapping[str, Array]
    cell_weights: CellWeights | None
    """The weights of a GAM's cells, read before levels are hidden or replaced by means."""
    by_column: Array | None = None

    @property
    def train(self) -> Array:
        return self.members[0]


@phases.timed("ingest", "bins")
def bin_sets(backend: Backend, plan: Plan, cache: Cache = uncached) -> Bins:
    """Bin every set. Fits may share a `cache` if their schemas and `inputs_of_bins` agree."""
    sets, memory = plan.problem.sets, plan.memory
    with backend.scheduled(memory.schedule.n_threads, memory.schedule.page_bytes) as backend:
        sets.release(backend, memory.total)
        writer, cell_weights = _BinWriter(backend, plan, memory.binning_scratch), None
        if is_additive(plan.problem.params):
            cell_weights = CellWeights(backend, sets.for_cuts, plan.schema, writer.scratch, plan.masks)
        schema, n_retired, members = cache("training", writer.training_set)
        train, evals = members[0], {}
        for name, examples in sets.evals.items():
            if sets.held_out is not None:
                evals[name] = writer.rows_of(train, sets.held_out)
            elif sets.is_training_set(examples):
                evals[name] = train
            else:
                evals[name] = cache(
                    ("eval", name), partial(writer.plain_set, examples, schema, memory.spec.evals[name])
                )
        sets.release(backend, memory.total)
    return Bins(schema, n_retired, members, evals, cell_weights)


def has_unseen_set(backend: Backend, plan: Plan) -> bool:
    """Say whether some eval set is no copy of the training set. All workers take part."""
    sets, memory, schema = plan.problem.sets, plan.memory, replace(plan.schema, encodings=())
    if not all(has_size_of(plan.targets.weights, each.weights) for each in plan.eval_targets.values()):
        return True
    with backend.scheduled(memory.schedule.n_threads, memory.schedule.page_bytes) as backend:
        writer, columns = _BinWriter(backend, plan, memory.binning_scratch), range(len(schema.columns))
        train = (
            (writer.plain_set(sets.train, schema, memory.spec.train), plan.targets) if sets.evals else None
        )
        others = (
            (writer.plain_set(sets.evals[name], schema, memory.spec.evals[name]), own)
            for name, own in plan.eval_targets.items()
        )
        return any(train and not is_training_set(train, other, columns) for other in others)


def inputs_of_bins(plan: Plan) -> object:
    """Return all that the bins depend on, besides the table and the columns' cuts and levels."""
    if not (plan.memory.spec.n_encodings or plan.masks):
        return plan.schema.encodings, [rows.n_nonzeros is None for rows in plan.memory.spec.sets]
    targets, groups = plan.targets, plan.problem.sets.train.info.groups
    rows = (targets.for_encoding, targets.weights.values, targets.weights.max_repeats, groups)
    inherited = plan.residuals and (plan.residuals.model, targets.margin)
    return plan.schema.encodings, rows, encoding_options(plan), plan.masks, inherited


@dataclass(frozen=True)
class _BinWriter:
    """The writer of a plan's bins, which takes at most `scratch` bytes beside them."""

    backend: Backend
    plan: Plan
    scratch: int

    def training_set(self) -> tuple[Schema, int, list[Array]]:
        """Return the schema with this fit's encodings, how many older ones precede them, and the features."""
        backend, plan, schema, train = self.backend, self.plan, self.plan.schema, self.plan.problem.sets.train
        spec, target = plan.memory.spec, plan.targets.for_encoding
        if not ((n_new := spec.n_encodings + spec.n_crosses) or plan.masks):
            return schema, len(schema.encodings), [self.plain_set(train, schema, spec.train)] * spec.n_members
        max_bytes = ScratchBudget.of(self.scratch, 0, backend.on_gpu).host
        if spec.is_sparse:  # all new features are crosses, and so follow from their schema
            bins = train.sparse_bins(schema, backend, self.scratch)
            schema, n_retired = FeatureWriter(backend, plan, bins, target, max_bytes, []).write({}, None)
            del bins
            return schema, n_retired, [train.sparse_bins(schema, backend, self.scratch)] * spec.n_members
        bins = backend.new_bins((train.shard.n_rows, row_width(schema.n_features + n_new)))
        codes = train.write_bins(schema, backend, bins, self.scratch)
        if plan.residuals and codes:
            max_bytes -= backend.device.host_bytes(plan.residuals.n_bytes)
            target = plan.residuals.compute(backend, bins, self.scratch if backend.on_gpu else max_bytes)
        seed = seed_of(plan.problem.params)
        masking = Masking(plan.masks, plan.targets.weights, train.info.groups, seed) if plan.masks else None
        if masking:
            self._mask(masking, schema, bins, codes)
        writer = FeatureWriter(backend, plan, bins, target, max_bytes, self._ranges(len(bins), bins))
        return *writer.write(codes, masking), writer.members

    def _mask(self, masking: Masking, schema: Schema, bins: Array, codes: Mapping[int, np.ndarray]) -> None:
        """Give hidden rows a missing value's bin, in a column and in the encodings that older trees use."""
        xp, sources = self.backend.xp, schema.feature_columns
        features = {column: np.flatnonzero(sources == column).tolist() for column in self.plan.masks}
        for rows in self._ranges(len(bins), bins):
            for column, column_features in features.items():
                levels = codes[column][rows] if column in codes else to_host(bins[rows, column])
                is_masked = self.backend.asarray(masking.is_masked(column, rows, levels))
                for feature in column_features:
                    missing = schema.feature(feature).level_bins[0] if feature > column else MISSING_BIN
                    bins[rows, feature] = xp.where(is_masked, np.uint8(missing), bins[rows, feature])
            paging.release(bins[rows])

    def plain_set(self, examples: Examples, schema: Schema, shape: SetShape) -> Array:
        """Return the features that `schema` gives, as prediction would."""
        if shape.n_nonzeros is not None:
            return examples.sparse_bins(schema, self.backend, self.scratch)
        for _, matrix in examples.sparse_matrices or ():
            matrix.drop_copy()  # an earlier plan may have had room for it
        table = examples.binned
        if table and not table.is_sparse and origin_of_bins(examples, self.backend, schema) != "made":
            return table.bins
        bins = self.backend.new_bins((examples.shard.n_rows, row_width(schema.n_features)))
        examples.write_features(schema, self.backend, bins, self.scratch, warns=bool(examples.prefix))
        return bins

    def rows_of(self, bins: Array, rows: np.ndarray) -> Array:
        """Return a copy of `rows`, which ascend."""
        if isinstance(bins, SparseBins):
            return self.backend.held_bins(bins.take(rows))
        chosen = self.backend.new_bins((len(rows), bins.shape[1]))
        for source in self._ranges(len(bins), bins):
            target = slice(*rows.searchsorted([source.start, source.stop]).tolist())
            chosen[target] = bins[self.backend.asarray(rows[target])]
            if self.backend.page_bytes:
                paging.release(bins[source])
                paging.release(chosen[target])
        return chosen

    def _ranges(self, n_rows: int, bins: Array) -> list[slice]:
        """Return ranges that fit in the scratch, and in half a page, together with their row numbers."""
        max_bytes = min(self.scratch, self.backend.page_bytes or self.scratch)
        return row_ranges(n_rows, max_bytes // (2 * bins.shape[1] + 16))
