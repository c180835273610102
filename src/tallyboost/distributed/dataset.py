"""A Dataset whose bins stay on a cluster's workers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from dask.sizeof import sizeof

from tallyboost import params
from tallyboost.arrays import to_host
from tallyboost.collective import Shard
from tallyboost.data.binning import BinnedTable
from tallyboost.data.dataset import Dataset, check_options
from tallyboost.data.examples import Examples
from tallyboost.distributed import resources
from tallyboost.distributed.job import Job
from tallyboost.distributed.launch import Launch, current_client
from tallyboost.distributed.sets import Bins, Reading, place


class DaskDataset(Dataset):
    """What `Dataset` makes of a Dask array or frame. The workers free its bins when it is deleted."""

    _is_on_cluster = True

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        max_bin: int = params.MOST_BINS,
        categorical_features: Sequence[str | int] | None = None,
        reference: Dataset | None = None,
        *,
        device: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        check_options(max_bin, categorical_features, reference, device, n_jobs, memory_limit)
        if reference is not None:
            reference._check_agrees(max_bin, categorical_features)
        lent = None if reference is None else (_without_rows(reference._table), reference._max_bin)
        summary = _Summary()
        with current_client() as client:
            (reading,), shares, layout = place(client, [(X, y, sample_weight, base_margin, "")])
            work = _Binning(reading, max_bin, categorical_features, lent, device, n_jobs, memory_limit)
            shards = Launch(client, work, shares, summary).keep()
        self._bins = Bins(layout.lengths, layout.addresses, shards, summary.empty)
        self._max_bin = summary.max_bin

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._table.schema.columns)

    @property
    def _table(self) -> BinnedTable:
        assert self._bins.empty.binned is not None
        return self._bins.empty.binned

    @property
    def _examples(self) -> NoReturn:  # type: ignore[override]
        _refuse("be used by a call that works in one process")

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        _refuse("be saved")

    def __getstate__(self) -> NoReturn:
        _refuse("be pickled or copied")

    def __len__(self) -> int:
        return sum(self._bins.lengths)


def _refuse(action: str) -> NoReturn:
    raise TypeError(f"a Dataset of a Dask collection has its rows on the workers, so it cannot {action}")


class _Summary:
    def describe(self, empty: Examples, max_bin: int) -> None:
        self.empty, self.max_bin = empty, max_bin


@dataclass(frozen=True)
class _Binning:
    reading: Reading
    max_bin: int
    categorical_features: Sequence[str | int] | None
    reference: tuple[Examples, int] | None
    device: str
    n_jobs: int | None
    memory_limit: int | str | None

    def __call__(self, job: Job, shares: list[Any]) -> Examples:
        given = self.reading.read(job.team, shares[0])
        vectors = {
            name: own for name in ("y", "weight", "margin") if (own := getattr(given, name)) is not None
        }
        given = replace(given, **{name: own.copy() for name, own in vectors.items()})  # a view would keep X
        with (
            resources.claim(job, self.device, self.n_jobs, given.gpu_array) as own,
            resources.explaining_default(self.memory_limit),
        ):
            limit = self.memory_limit or (own.room and own.room // 2)  # half is left to the fit
            options = self.max_bin, self.categorical_features, self.reference and Dataset._of(*self.reference)
            built = Dataset._built(lambda: given, *options, own.backend.name, own.n_jobs, limit)
        empty = replace(
            _without_rows(built._table), **{name: own[:0].copy() for name, own in vectors.items()}
        )
        job.tell("describe", empty, built._max_bin)
        return replace(built._examples, shard=Shard.whole(given.shard.n_rows))


@sizeof.register(Examples)
def _size_of_shard(shard: Examples) -> int:
    """So that Dask counts the bins in a worker's memory, and takes tasks to them."""
    table = [shard.binned.bins, *shard.binned.codes.values()] if shard.binned else []
    return sum(own.nbytes for own in (*table, shard.y, shard.weight, shard.margin) if own is not None)


def _without_rows(table: BinnedTable) -> Examples:
    bins = np.zeros((0, table.bins.shape[1]), np.uint8)
    codes = {column: to_host(own[:0]).copy() for column, own in table.codes.items()}
    return Examples(BinnedTable(table.schema, bins, codes), None, None, None, Shard.whole(0))
