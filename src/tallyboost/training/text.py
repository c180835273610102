"""The training rows' features of free text. They are made once, for all probes and boosters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.data.binning.cuts import sample_rows
from tallyboost.data.encoding.level_sums import TargetStatistics
from tallyboost.data.text import scores
from tallyboost.data.text.documents import Documents
from tallyboost.model.schema import Schema
from tallyboost.model.text import TextFeature
from tallyboost.params import MAX_BINS, seed_of
from tallyboost.training.problem import Problem
from tallyboost.training.targets import Targets
from tallyboost.utils import phases
from tallyboost.utils.caching import Cache
from tallyboost.utils.tiles import Tiling


@dataclass(frozen=True)
class EncodedText:
    """One column's new features, and the training rows' cross-fitted bins of them, on the host."""

    features: list[TextFeature]
    bins: np.ndarray


def count_text_features(schema: Schema, n_targets: int) -> int:
    return sum(scores.count_features(own, n_targets) for own in schema.vocabularies.values())


def text_scratch(schema: Schema, documents: Mapping[int, Documents]) -> int:
    """Return the most host memory that making the features takes, beside the result."""
    pairs = [(schema.vocabularies[position], own) for position, own in documents.items()]
    encoding = max((scores.scratch_bytes(*pair) for pair in pairs), default=0)
    return encoding + sum(own.nbytes for own in documents.values())


@phases.timed("ingest", "text")
def encode_text(
    backend: Backend,
    problem: Problem,
    targets: Targets,
    schema: Schema,
    documents: Mapping[int, Documents],
    cache: Cache,
) -> list[EncodedText]:
    """Make the features of each column that has any terms. All workers take part."""
    params, weights, groups = problem.params, targets.weights, problem.sets.train.info.groups
    seed, max_bin = seed_of(params), min(int(params.max_bin), MAX_BINS)
    vocabularies = {position: own for position, own in schema.vocabularies.items() if len(own)}

    def encode() -> list[EncodedText]:
        tiling = Tiling(backend.threads)
        statistics = TargetStatistics(targets.for_encoding, weights, targets.n_classes, seed, tiling)
        folds = scores.assign_folds(weights, groups, seed, params.time_ordered)
        sample = sample_rows(weights, backend.threads)
        encoder = scores.TextEncoder(statistics, weights, folds, params.time_ordered, sample, max_bin)
        return [EncodedText(*encoder.encode(p, own, documents[p])) for p, own in vocabularies.items()]

    rows = targets.for_encoding, targets.n_classes, weights.values, groups
    return cache((vocabularies, rows, seed, params.time_ordered, max_bin), encode) if vocabularies else []
