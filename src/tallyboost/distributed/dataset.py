"""A Dataset whose bins stay on a cluster's workers."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from dask.sizeof import sizeof

from tallyboost.data.binning.binner import BinnedTable
from tallyboost.data.building import Binning
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.distributed import resources
from tallyboost.distributed.client import ClusterJob, current_client
from tallyboost.distributed.placement import BinnedShards, SetReader, place
from tallyboost.distributed.worker import WorkerJob
from tallyboost.exact.communicator import Shard


class DaskDataset(Dataset):
    """The `Dataset` of a Dask array or frame. The workers free its bins when it is deleted."""

    is_on_cluster = True

    def _bin(self, raw: RawExamples, options: Binning) -> None:
        options = replace(options, reference=options.reference and options.reference.without_rows())
        receiver = _SchemaReceiver()
        with current_client() as client:
            (reader,), inputs, layout = place(client, [raw])
            shards = ClusterJob(client, partial(_bin_shard, reader, options), inputs, receiver).persist()
        self.binned_shards = BinnedShards(layout.lengths, layout.addresses, shards, receiver.empty)

    @property
    def binned(self) -> BinnedTable:
        assert self.binned_shards.empty.binned is not None
        return self.binned_shards.empty.binned

    @property
    def qid_column(self) -> str | None:
        return self.binned_shards.empty.qid_column

    def as_examples(self) -> NoReturn:
        _refuse("be used by a call that works in one process")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        _refuse("be saved")

    def __getstate__(self) -> NoReturn:
        _refuse("be pickled or copied")

    def __len__(self) -> int:
        return sum(self.binned_shards.lengths)


def _refuse(action: str) -> NoReturn:
    raise TypeError(f"a Dataset of a Dask collection has its rows on the workers, so it cannot {action}")


class _SchemaReceiver:
    """The client's handler, to which the workers send a shard without rows."""

    def describe(self, empty: Examples) -> None:
        self.empty = empty


def _bin_shard(reader: SetReader, options: Binning, job: WorkerJob, inputs: list[Any]) -> Examples:
    given = reader.read(job.comm, inputs[0])
    given = replace(given, info=given.info.map(np.ndarray.copy))  # a view would keep X
    with resources.acquire(job, options.device, options.n_jobs, given.gpu_array, options.memory_limit) as own:
        # Half of the default limit is left to the fit.
        limit = options.memory_limit or (own.default_limit and own.default_limit // 2)
        options = replace(options, device=own.backend.name, n_jobs=own.n_jobs, memory_limit=limit)
        built = options.build(given)
    assert built.binned is not None
    empty = Examples.of_table(built.binned.without_rows(), given.info.without_rows())
    job.call_client("describe", replace(empty, qid_column=given.qid_column))
    return replace(built, shard=Shard.whole(given.shard.n_rows))


@sizeof.register(Examples)
def _size_of_shard(shard: Examples) -> int:
    """Let Dask count the bins in a worker's memory, and take tasks to them."""
    return shard.info.nbytes + sum(array.nbytes for array in (shard.binned.arrays() if shard.binned else ()))
