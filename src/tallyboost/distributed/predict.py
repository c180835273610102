"""Predictions and scores on a cluster.

Predictions are lazy, with a task for each partition and one that holds the model. For a score, each worker
predicts its own rows, and only sums travel.
"""

import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from distributed import get_worker

from tallyboost.data.examples import RawExamples
from tallyboost.data.inputs.frames import library_of
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.distributed.client import ClusterJob, current_client
from tallyboost.distributed.dataset import DaskDataset
from tallyboost.distributed.placement import ShardInputs, as_collection, concatenate, is_array, place, rows_of
from tallyboost.distributed.worker import TaskResult, WorkerJob
from tallyboost.utils import sizes
from tallyboost.utils.arrays import Array, beside, on_gpu, to_host
from tallyboost.utils.lazy import is_lazy


def predict_lazily(predictor: Any, output: Any, X: Any, margin: Any) -> dask.array.Array:
    """Return what `predictor.predict` would, as a Dask array with a chunk for each partition of `X`."""
    name = f"tallyboost-predict-{uuid.uuid4().hex}"
    model = dask.delayed(predictor, name=f"tallyboost-model-{uuid.uuid4().hex}", traverse=False)
    empty = predictor.empty(output)
    if isinstance(X, DaskDataset):
        X.binned_shards.empty.check_bins(predictor.model.schema)
        return _from_shards(model, output, X, margin, empty)
    X = as_collection(X)
    if X.ndim != 2:
        raise ValueError(f"X must be a 2-D table, but got a {X.ndim}-D Dask {type(X).__name__}")
    _check_columns(predictor, X)
    lengths = X.chunks[0] if is_array(X) else (np.nan,) * X.npartitions
    inputs = [_partitions(X), *([] if margin is None else [_partitions(_cut_like(margin, lengths))])]
    task = partial(_predict_partition, output)  # as an argument, Dask could take a string for a key
    layer: Any = {
        (name, part, *[0] * (empty.ndim - 1)): (task, model.key, *(own.key for own in partitions))
        for part, partitions in enumerate(zip(*inputs, strict=True))
    }
    graph = HighLevelGraph.from_collections(name, layer, [model, *(own[0] for own in inputs)])
    return dask.array.Array(graph, name, (lengths, *zip(empty.shape[1:])), meta=_like(empty, X._meta))


def _predict_partition(output: Any, predictor: Any, X: Any, margin: Any = None) -> Array:
    if not X.shape[0]:
        return _like(predictor.empty(output), X)
    # Dask runs a task on each of a worker's threads, so each takes one, and its share of the limit.
    n_threads, limit = _count_threads(), sizes.parse(predictor.memory_limit)
    share = limit and max(limit // n_threads, 1)
    try:
        return replace(predictor, n_jobs=predictor.n_jobs or 1, memory_limit=share).predict(output, X, margin)
    except sizes.MemoryLimitError as error:
        if not limit or n_threads == 1:
            raise
        raise sizes.MemoryLimitError(
            f"{error} That is for each of Dask's {n_threads} threads, which divide "
            f"memory_limit={sizes.describe(limit)} between them."
        ) from None


def _count_threads() -> int:
    try:
        return get_worker().state.nthreads
    except ValueError:  # one of Dask's schedulers for a single machine
        return dask.config.get("num_workers", None) or dask.system.CPU_COUNT


def _like(empty: np.ndarray, X: Any) -> Array:
    """Return `empty` on the GPU if a prediction from `X` would be there."""
    if empty.dtype.kind not in "biuf" or not (on_gpu(X) or library_of(X) == "cudf"):
        return empty
    with beside(X):
        return sys.modules["cupy"].empty(empty.shape, empty.dtype)


def _check_columns(predictor: Any, X: Any) -> None:
    """Refuse the wrong columns now, and not when the result is computed."""
    if is_array(X):
        if np.isnan(X.shape[1]):
            return
        sample = np.zeros((1, X.shape[1]))
    else:
        sample = X._meta_nonempty
    names, n_columns = predictor.model.schema.layout
    RawExamples(sample).read().aligned(names, n_columns, predictor.estimator)


def _partitions(collection: Any) -> list[Any]:
    if is_array(collection):
        return list(collection.to_delayed(optimize_graph=False).ravel())
    # Optimising reads fewer columns from files, but may merge partitions, which callers pair with their own.
    optimised = collection.to_delayed()
    return optimised if len(optimised) == collection.npartitions else collection.to_delayed(False)


def _cut_like(margin: Any, lengths: tuple[Any, ...]) -> Any:
    margin = as_collection(margin) if is_lazy(margin) else _as_array(margin)
    if is_array(margin) and not np.isnan([*lengths, margin.shape[0]]).any():
        if margin.shape[0] != sum(lengths):
            raise ValueError(f"base_margin has shape {margin.shape}, but X has {sum(lengths):,} rows")
        return margin.rechunk({0: lengths})
    if margin.npartitions != len(lengths):
        raise ValueError(
            f"base_margin has {margin.npartitions} partition(s) and X has {len(lengths)}, and their lengths "
            "are unknown until they are computed: give base_margin the partitions of X"
        )
    return margin


def _as_array(margin: Any) -> dask.array.Array:
    return dask.array.from_array(margin if on_gpu(margin) else np.atleast_1d(margin), -1, name=False)


def _from_shards(model: Any, output: Any, X: DaskDataset, margin: Any, empty: np.ndarray) -> dask.array.Array:
    bins = X.binned_shards
    with current_client() as client:
        bins.check_workers_alive(client)
    margins = margin if margin is None else _partitions(_cut_like(margin, tuple(bins.lengths)))
    chunks = {}
    for address, shard in bins.shards.items():
        own = bins.own(address)
        own_margins = margins and [margins[part] for part in own]
        whole = dask.delayed(partial(_predict_shard, output))(model, shard, own_margins)
        bounds = accumulate((bins.lengths[part] for part in own), initial=0)
        for part, (start, stop) in zip(own, pairwise(bounds), strict=True):
            rows = dask.delayed(rows_of)(whole, start, stop)
            chunks[part] = dask.array.from_delayed(rows, (stop - start, *empty.shape[1:]), meta=empty)
    return dask.array.concatenate([chunks[part] for part in sorted(chunks)])


def _predict_shard(output: Any, predictor: Any, shard: TaskResult, margins: list[Any] | None) -> np.ndarray:
    return _on_all_threads(predictor).predict(output, shard.result(), concatenate(margins))


def _on_all_threads(predictor: Any) -> Any:
    """Return the predictor for a worker's only task, which may use all its threads."""
    return replace(predictor, n_jobs=predictor.n_jobs or _count_threads())


def score_on_cluster(predictor: Any, output: Any, measure: Callable[..., float], raw: RawExamples) -> float:
    """Return `measure(info, predicted, shard)`, in which all workers take part."""

    def score_shard(job: WorkerJob, inputs: list[ShardInputs]) -> float:
        kept, parts = inputs[0]
        given = replace(reader, empty=None).read(job.comm, inputs[0])  # not a Dataset's y or weights
        tables = [kept.result()] if kept else [parts[part][0] for part in sorted(parts)]
        margins = [given.info.take(rows).margin for rows in ([slice(None)] if kept else given.shard.parts())]
        predict = partial(_on_all_threads(predictor).predict, output)
        predicted = np.concatenate([to_host(values) for values in map(predict, tables, margins)])
        held = kept.result() if kept else reader.empty
        qid = held.info.qid if held and given.info.qid is None else None
        return measure(given.info | MetaInfo(qid=qid), predicted, given.shard)

    with current_client() as client:
        (reader,), inputs, _ = place(client, [raw])
        return ClusterJob(client, score_shard, inputs, None).gather()[0]
