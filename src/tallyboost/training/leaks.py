"""The pass over the training rows, before they are binned for good, that finds what would leak their targets.

It goes by bins, so a Dataset gives the raw table's findings.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.binning.scratch import backend_beside
from tallyboost.data.binning.sparse_binner import has_plain_numbers
from tallyboost.data.encoding import copies
from tallyboost.data.encoding.level_sums import TargetStatistics
from tallyboost.data.encoding.masking import LevelMask, LevelStatistics, may_be_an_id
from tallyboost.data.text.documents import Documents
from tallyboost.model.schema import Schema
from tallyboost.training import holdout
from tallyboost.training.memory.budget import Budget
from tallyboost.training.problem import Problem
from tallyboost.training.targets import Targets
from tallyboost.utils import phases
from tallyboost.utils.arrays import row_ranges, to_host
from tallyboost.utils.caching import Cache
from tallyboost.utils.tiles import Tiling

_SUMMED_ROWS = 1 << 12

Leaks: TypeAlias = tuple[np.ndarray | None, dict[int, LevelMask]]
"""A key for each row that its copies share, if the fit needs one, and the masks of columns that are ids."""


@phases.timed("ingest", "copies and ids")
def find_leaks(
    backend: Backend,
    problem: Problem,
    targets: Targets,
    schema: Schema,
    documents: Mapping[int, Documents],
    memory: Budget,
    cache: Cache,
) -> Leaks:
    """Look for copies of rows, and for columns that may be ids. All workers take part."""
    examples, schema = problem.sets.for_cuts, replace(schema, encodings=())
    seeks_copies = examples.info.groups is None and copies.may_hold_copies(schema, targets.weights.n_positive)
    has_folds = problem.sets.held_out is not None or problem.recipe is not None or bool(documents)
    if not (any(map(may_be_an_id, schema.columns)) or (seeks_copies and has_folds)):
        return None, {}
    make = partial(_find, backend, problem, targets, schema, documents, memory, seeks_copies)
    vectors = (examples.info.weight, examples.info.groups, targets.target, targets.weights.values)
    options = (targets.n_classes, targets.traits.has_outliers, problem.params.time_ordered)
    return cache((schema.columns, vectors, *options), make)


def _find(
    backend: Backend,
    problem: Problem,
    targets: Targets,
    schema: Schema,
    documents: Mapping[int, Documents],
    memory: Budget,
    seeks_copies: bool,
) -> Leaks:
    params, examples = problem.params, problem.sets.for_cuts
    ids = [position for position, column in enumerate(schema.columns) if may_be_an_id(column)]
    weights = examples.weights()
    keys = np.empty(examples.shard.n_rows, np.uint64) if seeks_copies else examples.info.groups
    levels: dict[int, LevelStatistics] = {}
    if ids:
        tiling = Tiling(backend.threads)
        stats = TargetStatistics(targets.for_encoding, targets.weights, targets.n_classes, 0, tiling)
        levels = {position: LevelStatistics(schema.columns[position], stats, weights) for position in ids}
    with backend_beside(examples.gpu_array, backend) as home:  # the table crosses no bus for this
        tiles = examples.tiles(schema, home, memory.schema_scratch)
        if memory.spec.is_sparse and has_plain_numbers(schema):
            tiles = examples.sparse_tiles(schema, backend, memory.schema_scratch)
        for rows, bins, codes in tiles:
            if seeks_copies and keys is not None:
                keys[rows] = copies.hash_features(bins, list(codes.values()))
                for position, own in documents.items():
                    copies.add_documents(keys[rows], position, own[rows])
            codes |= {position: to_host(bins[:, position]) for position in ids if position not in codes}
            for part in row_ranges(len(bins), _SUMMED_ROWS) if ids else ():
                in_set = slice(rows.start + part.start, rows.start + part.stop)
                sums = stats[in_set], stats.squares(in_set)
                for position, level in levels.items():
                    level.add(in_set, codes[position][part], *sums, keys)

    verdict: copies.Verdict = "chance"
    if seeks_copies and keys is not None:
        verdict = copies.judge(keys, examples.target, weights, schema, holdout.has_classes(params, examples))
        if verdict == "copies if the targets are equal":
            copies.add_targets(keys, examples.target)
    keys_are_groups = examples.info.groups is not None or verdict in ("unique", "copies")
    masks = {}
    for position, level in levels.items():
        # In time order, each level's first rows see no mean already. A lone column has no others to teach.
        has_means = schema.columns[position].has_many_levels
        by_share = not params.time_ordered if has_means else len(schema.columns) > 1
        # Without its level, a huge target would spoil ordinary leaves.
        by_share &= not targets.traits.has_outliers
        if mask := level.mask(keys_are_groups, by_share):
            masks[position] = mask
    # Unique rows are hidden by their keys too, so that a whole weight acts exactly as its copies would.
    has_groups = any(mask.share for mask in masks.values()) if verdict == "unique" else verdict != "chance"
    return keys if has_groups else None, masks
