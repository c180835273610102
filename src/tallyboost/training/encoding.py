"""The training rows' features that follow their columns: target means, text, and a recipe's crosses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.data.binning.cuts import sample_rows
from tallyboost.data.encoding import crossing
from tallyboost.data.encoding.crossing import Candidate
from tallyboost.data.encoding.masking import Masking
from tallyboost.data.encoding.target_means import Encoded, Levels, TargetEncoder
from tallyboost.model.crosses import CategoryCross, Cross
from tallyboost.model.schema import Encoding, Schema
from tallyboost.model.text import TextFeature
from tallyboost.params import seed_of
from tallyboost.training.automatic.shapes import crossing_scratch
from tallyboost.training.plan import Plan
from tallyboost.training.resume import warm_start
from tallyboost.utils import paging
from tallyboost.utils.arrays import Array, row_ranges, to_host


def encoding_options(plan: Plan) -> tuple[int | None, int, bool]:
    params = plan.problem.params
    return plan.targets.n_classes, seed_of(params), params.time_ordered


class FeatureWriter:
    """The writer of those features into `bins`, and into a copy for each further booster if they differ.

    A booster's target means leave its fold out, or its held-out rows would flatter it. They have the cuts of
    the whole set's means, which are the ones that new rows get. All workers take part.
    """

    def __init__(
        self, backend: Backend, plan: Plan, bins: Array, target: np.ndarray, scratch: int, ranges: list[slice]
    ) -> None:
        """`ranges` are as many rows of `bins` as may be in memory at a time."""
        self._backend, self._plan, self._ranges, spec = backend, plan, ranges, plan.memory.spec
        differ = spec.n_encodings or spec.n_category_crosses
        self.members = [bins, *(self._copy(bins) if differ else bins for _ in range(spec.n_members - 1))]
        self._distinct = self.members if differ else [bins] * (not spec.is_sparse)  # those are binned anew
        context = backend.threads, scratch - crossing_scratch(spec), plan.problem.sets.train.info.groups
        self._whole = TargetEncoder(target, plan.targets.weights, *encoding_options(plan), *context)
        weights = plan.folds.weights[: spec.n_members] if plan.folds else []
        self._encoders = [replace(self._whole, weights=own) for own in weights]

    def write(self, codes: Mapping[int, np.ndarray], masking: Masking | None) -> tuple[Schema, int]:
        """Return the schema with the new features, and the number of older encodings that precede them."""
        schema, recipe = self._plan.schema, self._plan.problem.recipe
        columns = [Levels(own, len(schema.columns[p].levels) + 1) for p, own in codes.items()]
        if masking:
            columns = [
                replace(levels, mask=masking.masks[p], is_masked=partial(masking.is_masked, p))
                for p, levels in zip(codes, columns, strict=True)
            ]
        whole = self._whole.encode(columns) if columns else None
        level_bins = whole.level_bins if whole else []
        sources = np.repeat(list(codes), len(level_bins) // (len(codes) or 1)).tolist()
        of_text = [feature for text in self._plan.texts for feature in text.features]
        encodings: tuple[Encoding | TextFeature, ...] = (*map(Encoding, sources, level_bins), *of_text)
        retired = warm_start.retired_encodings(schema.encodings, encodings)
        schema = replace(schema, encodings=retired + encodings)
        first = schema.n_features - len(encodings)
        if whole:
            self._write_means(columns, whole, range(len(level_bins)), first)
        first += len(level_bins)
        for text in self._plan.texts:
            for bins in self._distinct:
                self._put([(slice(0, len(bins)), text.bins)], bins, first)
            first += len(text.features)
        crosses = self._crosses(schema, recipe.crosses, codes, masking) if recipe and recipe.crosses else ()
        return replace(schema, encodings=(*schema.encodings, *crosses)), len(retired)

    def _crosses(
        self,
        schema: Schema,
        wanted: Sequence[Candidate],
        codes: Mapping[int, np.ndarray],
        masking: Masking | None,
    ) -> Iterator[Cross]:
        plan, feature, max_bin = self._plan, schema.n_features, self._plan.problem.params.max_bin
        weights, sample = plan.targets.weights, sample_rows(plan.targets.weights, self._backend.threads)
        cells = {p: self._cells(p, codes, masking) for p in {p for each in wanted for p in each.columns}}
        for columns, group in groupby(wanted, lambda each: each.columns):
            if schema.columns[columns[0]].kind == "number":
                for candidate in group:
                    cross, row_bins = crossing.cross_numbers(
                        schema, candidate, cells, sample, weights, max_bin
                    )
                    for bins in self._distinct:
                        self._put([(slice(0, len(bins)), row_bins[:, None])], bins, feature)
                    feature += 1
                    yield cross
                continue
            table, levels = crossing.combine(schema, columns, cells, plan.masks, weights)
            whole = self._whole.encode([levels], min(max_bin, crossing.CATEGORY_BINS))
            statistics = [int(candidate.formula) for candidate in group]
            self._write_means([levels], whole, statistics, feature)
            feature += len(statistics)
            yield from (
                CategoryCross(table, own, whole.cuts[own], whole.level_bins[own]) for own in statistics
            )

    def _cells(self, position: int, codes: Mapping[int, np.ndarray], masking: Masking | None) -> np.ndarray:
        """Return a column's bins on the host, or its codes if it has many levels. Masked rows have 0."""
        if (own := codes.get(position)) is not None:
            return np.where(masking.is_masked(position, slice(None), own), 0, own) if masking else own
        if isinstance(bins := self.members[0], SparseBins):
            return bins.column(position)
        cells = np.empty(len(bins), np.uint8)
        for rows in self._ranges:
            cells[rows] = to_host(bins[rows, position])
            paging.release(bins[rows])
        return cells

    def _write_means(
        self, columns: Sequence[Levels], whole: Encoded, kept: Sequence[int], first: int
    ) -> None:
        """Write the `kept` ones among some encodings, as each booster's features from `first` on."""
        members = (encoder.encode(columns, like=whole) for encoder in self._encoders)
        for bins, encoded in zip(self.members, members if self._encoders else [whole], strict=True):
            is_all = len(kept) == len(whole.cuts)
            self._put(
                ((rows, own if is_all else own[:, kept]) for rows, own in encoded.row_bins), bins, first
            )

    def _put(self, blocks: Iterable[tuple[slice, np.ndarray]], bins: Array, first: int) -> None:
        for rows, values in blocks:
            features = bins[rows, first : first + values.shape[1]]
            for part in row_ranges(len(features), self._ranges[0].stop if self._ranges else 1):
                features[part] = self._backend.asarray(values[part])
                paging.release(features[part])

    def _copy(self, bins: Array) -> Array:
        copy = self._backend.new_bins(bins.shape)
        for rows in self._ranges:
            copy[rows] = bins[rows]
            paging.release(bins[rows])
            paging.release(copy[rows])
        return copy
