"""The placement of training and eval sets: which worker holds which rows, and how it reads them.

The client handles futures and lengths, and never the rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, TypeAlias

import dask.array
import numpy as np
from distributed import Client, Future, futures_of, wait

from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.data.inputs.meta_info import ARGUMENTS, MetaInfo
from tallyboost.distributed.client import lost_worker_error
from tallyboost.exact.communicator import Communicator
from tallyboost.utils.lazy import is_lazy

ShardInputs: TypeAlias = tuple[Any, dict[int, tuple[Any, dict[str, Any]]]]
"""One worker's rows of a set: the `TaskResult` with its bins if the set is a `Dataset`, and its partitions.

A partition is its X, unless that is binned, and the chunks of each field of its `MetaInfo`. These are plain
containers, in which Dask replaces each future with its data.
"""


@dataclass(frozen=True)
class Layout:
    """The rows in each partition of a set, and the worker that trains on it: none, if it is empty."""

    lengths: list[int]
    addresses: Sequence[str | None]

    @property
    def workers(self) -> set[str]:
        return set(filter(None, self.addresses))

    def own(self, address: str) -> list[int]:
        return [part for part, holder in enumerate(self.addresses) if holder == address]


@dataclass(frozen=True)
class Partitions(Layout):
    """The layout of a collection that has been computed, with the future of each partition."""

    futures: list[Future]


class Placement:
    """Dask collections that are computed on the cluster, and stay there for as long as this object lives."""

    def __init__(self, client: Client, inputs: Sequence[Any]) -> None:
        self._client = client
        collections = {id(data): as_collection(data) for data in inputs if is_lazy(data)}
        futures = _persist(client, list(collections.values()))
        self._partitions = {
            key: self._measure(collections[key], own) for key, own in zip(collections, futures, strict=True)
        }

    def table(self, X: Any, name: str) -> Partitions:
        """Return a table's partitions.

        Persisted ones stay where they are. Those computed just now are balanced, which Dask does not do.
        """
        if not is_lazy(X):  # an eval set that the client holds
            address = min(self._client.nthreads())
            return Partitions([_length(X, name)], [address], self._scatter([X], address))
        if X.ndim != 2:
            raise ValueError(f"{name} must be a 2-D table, but got a {X.ndim}-D Dask {type(X).__name__}")
        found = self._partitions[id(X)]
        if not found.workers:
            raise ValueError(f"{name} is empty: it has 0 sample(s) while a minimum of 1 is required.")
        if futures_of(X):
            return found
        return replace(found, addresses=balance(found, sorted(self._client.nthreads())))

    def align(self, layout: Layout, info: MetaInfo, prefix: str) -> list[dict[str, list[Future]]]:
        """Return, for each part, the chunks of each field of `info` that hold its rows."""
        cut = {
            name: self._cut(layout, data, prefix + ARGUMENTS[name]) for name, data in info.arrays().items()
        }
        return [{name: chunks[part] for name, chunks in cut.items()} for part in range(len(layout.lengths))]

    def _cut(self, layout: Layout, vector: Any, name: str) -> list[list[Any]]:
        if isinstance(vector, str):  # the name of a column
            return [[vector]] * len(layout.lengths)
        lengths = self._partitions[id(vector)].lengths if is_lazy(vector) else [_length(vector, name)]
        if sum(lengths) != sum(layout.lengths):
            raise ValueError(
                f"inconsistent numbers of samples: {name} has length {sum(lengths):,}, "
                f"but X has {sum(layout.lengths):,} rows"
            )
        ranges = list(pairwise(accumulate(layout.lengths, initial=0)))
        if is_lazy(vector):
            futures, bounds = self._partitions[id(vector)].futures, np.cumsum([0, *lengths])
            return [list(self._chunks(futures, bounds, *rows)) for rows in ranges]
        chunks: list[list[Future]] = [[] for _ in ranges]
        for address in layout.workers:
            own = layout.own(address)
            sent = self._scatter([rows_of(vector, *ranges[part]) for part in own], address)
            for part, future in zip(own, sent, strict=True):
                chunks[part] = [future]
        return chunks

    def _chunks(self, futures: list[Future], bounds: np.ndarray, start: int, stop: int) -> Iterator[Future]:
        """Yield the futures of a range of rows. A partition is cut in place, so only those rows travel."""
        for index in range(bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)):
            first, length = int(bounds[index]), int(bounds[index + 1] - bounds[index])
            rows = max(start - first, 0), min(stop - first, length)
            if rows[0] < rows[1]:
                whole = futures[index]
                yield whole if rows == (0, length) else self._client.submit(rows_of, whole, *rows)

    def _scatter(self, items: list[Any], address: str) -> list[Future]:
        return self._client.scatter(items, workers=[address], hash=False)

    def _measure(self, collection: Any, futures: list[Future]) -> Partitions:
        holders: dict[Any, Sequence[str]] = {}
        while not all(holders.get(future.key) for future in futures):  # again, if a worker died meanwhile
            wait(futures)
            for future in futures:
                if future.status == "error":
                    future.result()
            holders = self._client.who_has(futures)
        lengths = collection.chunks[0] if is_array(collection) else [np.nan]
        if np.isnan(lengths).any():
            lengths = self._client.gather(self._client.map(_length, futures))
        # Where several workers hold a partition, they take turns.
        choices = (sorted(holders[future.key]) for future in futures)
        addresses = [own[part % len(own)] if lengths[part] else None for part, own in enumerate(choices)]
        return Partitions(list(map(int, lengths)), addresses, futures)


def balance(layout: Layout, workers: list[str]) -> list[str | None]:
    """Return a worker for each part: its holder, unless that has its fair share of the rows already."""
    lengths, holders = layout.lengths, layout.addresses
    loads, fair = dict.fromkeys([*workers, *layout.workers], 0), sum(lengths) / len(workers)
    chosen, surplus = list(holders), []
    for part, (length, holder) in enumerate(zip(lengths, holders, strict=True)):
        if holder and loads[holder] and loads[holder] + length > fair:
            surplus.append(part)
        elif holder:
            loads[holder] += length
    for part in sorted(surplus, key=lambda part: -lengths[part]):
        chosen[part] = idlest = min(loads, key=lambda worker: (loads[worker], worker != holders[part]))
        loads[idlest] += lengths[part]
    return chosen


def is_array(collection: Any) -> bool:
    return isinstance(collection, dask.array.Array)


def as_collection(data: Any) -> Any:
    """Return a Dask frame, series or array whose partitions have whole rows."""
    if is_array(data) and data.ndim:
        return data.rechunk({axis: -1 for axis in range(1, data.ndim) if data.numblocks[axis] > 1})
    if hasattr(type(data), "index") and hasattr(type(data), "map_partitions"):
        return data
    raise TypeError(
        f"a cluster takes Dask arrays, data frames and series with rows, but got a {type(data).__name__}"
    )


def rows_of(data: Any, start: int, stop: int) -> Any:
    data = data.tocsr() if hasattr(type(data), "tocsr") else data
    return data.iloc[start:stop] if hasattr(type(data), "iloc") else data[start:stop]


def concatenate(chunks: Sequence[Any] | None) -> Any:
    """Join the chunks of one field of a `MetaInfo`."""
    if chunks is None or len(chunks) == 1:
        return chunks and chunks[0]
    if hasattr(type(chunks[0]), "iloc"):
        from dask.dataframe.dispatch import concat  # it needs pandas

        return concat(list(chunks))
    return dask.array.core.concatenate_lookup.dispatch(type(chunks[0]))(list(chunks))


def _length(data: Any, name: str = "a partition") -> int:
    try:
        return int(data.shape[0]) if hasattr(data, "shape") else len(data)
    except (TypeError, IndexError):
        raise TypeError(f"{name} must have one entry for each row, but is a {type(data).__name__}") from None


def _persist(client: Client, collections: list[Any]) -> list[list[Future]]:
    """Return each collection's partitions, in order.

    Collections of a kind are computed as one, so that X and y come from the same run of a shuffle.
    """
    persisted = list(collections)
    for is_wanted in (is_array, _is_unfinished_frame):
        chosen = [index for index, collection in enumerate(collections) if is_wanted(collection)]
        results = client.persist([collections[index] for index in chosen]) if chosen else []
        for index, own in zip(chosen, results, strict=True):
            persisted[index] = own
    return [sorted(futures_of(own), key=attrgetter("key")) for own in persisted]


def _is_unfinished_frame(collection: Any) -> bool:
    """Tell whether a frame needs persisting. Doing so twice makes keys that Dask counts as more memory."""
    if is_array(collection):
        return False
    is_graph = type(collection.expr).__name__ == "FromGraph"
    return not (is_graph and len(futures_of(collection)) == collection.npartitions)


@dataclass(frozen=True)
class BinnedShards(Layout):
    """Rows that were binned on the workers, and have stayed there."""

    shards: dict[str, Future]
    """Each worker's `TaskResult`, whose value is its `Examples`."""
    empty: Examples
    """The shard of a worker without rows."""

    def check_workers_alive(self, client: Client) -> None:
        if error := lost_worker_error(client, list(self.shards)):
            raise error


@dataclass(frozen=True)
class SetReader:
    """What all workers know of a set, with which each reads its `ShardInputs`."""

    lengths: list[int]
    prefix: str
    empty: Examples | None
    """The shard without rows, if the set is binned already."""
    is_training_table: bool
    qid_column: str | None

    def read(self, comm: Communicator, inputs: ShardInputs) -> Examples:
        kept, chunks = inputs
        parts = {}
        for part, (X, fields) in chunks.items():
            table = np.broadcast_to(0, (self.lengths[part], 1)) if X is None else X  # bins have a stand-in
            parts[part] = table, MetaInfo(**fields).map(concatenate)
        given = Examples.of_parts(parts, len(self.lengths), comm, self.prefix)
        if self.empty is None:
            return replace(given, qid_column=self.qid_column)
        held = self.empty if kept is None else kept.result()
        return replace(held, info=held.info | given.info, shard=given.shard, prefix=self.prefix)


def place(
    client: Client, sets: Sequence[RawExamples]
) -> tuple[list[SetReader], dict[str, list[ShardInputs]], Layout]:
    """Return each set's reader, each worker's inputs for each set, and the layout of the first."""
    placement = Placement(client, [data for raw in sets for data in (raw.X, *raw.info.arrays().values())])
    readers: list[SetReader] = []
    layouts: list[Layout] = []
    chunks = []
    for raw in sets:
        is_training_table = bool(layouts) and raw.X is sets[0].X
        layout = layouts[0] if is_training_table else _layout(client, placement, raw.X, raw.prefix)
        empty = layout.empty if isinstance(layout, BinnedShards) else None
        readers.append(SetReader(layout.lengths, raw.prefix, empty, is_training_table, raw.qid_column))
        layouts.append(layout)
        chunks.append(placement.align(layout, raw.info, raw.prefix))
    addresses = {address for layout in layouts for address in layout.workers}
    inputs = {address: list(map(partial(_inputs_of, address), layouts, chunks)) for address in addresses}
    return readers, inputs, layouts[0]


def _layout(client: Client, placement: Placement, X: Any, prefix: str) -> Layout:
    if not isinstance(X, Dataset):
        return placement.table(X, f"{prefix}X")
    if not isinstance(bins := getattr(X, "binned_shards", None), BinnedShards):
        raise TypeError(
            f"{prefix}Dataset is in this process, but the fit runs on a cluster: pass the raw table, or make "
            "the Dataset from a Dask array or frame"
        )
    bins.check_workers_alive(client)
    return bins


def _inputs_of(address: str, layout: Any, chunks: list[dict[str, list[Future]]]) -> ShardInputs:
    if isinstance(layout, BinnedShards):
        return layout.shards.get(address), {part: (None, chunks[part]) for part in layout.own(address)}
    return None, {part: (layout.futures[part], chunks[part]) for part in layout.own(address)}
