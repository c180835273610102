"""Reducing arrays from GPU to GPU, with NCCL.

A GPU whose peer has died would wait in NCCL's kernel for ever, and the host for that GPU. Only an abort from
another thread ends that, so one watches for the end of the job.
"""

import socket
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, Self

import cupy

from tallyboost import phases
from tallyboost.arrays import Array, on_gpu
from tallyboost.collective import Collective, Operation

_WATCH_SECONDS = 0.2
_LAUNCH_SECONDS = 1.0
"""A launch that takes longer is waiting for a peer."""


def library() -> Any:
    """Return `cupy.cuda.nccl`, or None if NCCL is not installed."""
    with warnings.catch_warnings(action="ignore"):  # CuPy's advice would go to the worker's log
        from cupy.cuda import nccl
    return nccl if nccl.available else None


def current_gpu() -> tuple[str, str]:
    """Identify the current GPU across workers, which may all call theirs number 0."""
    return socket.gethostname(), cupy.cuda.Device().pci_bus_id


class NcclGroup:
    """The current GPUs of a team's workers, which must all differ. All workers enter it together."""

    def __init__(self, team: Collective, check: Callable[[], None]) -> None:
        self._team, self._check, self._nccl = team, check, library()
        self._index = cupy.cuda.Device().id
        self._launching, self._ended = threading.Lock(), threading.Event()
        self._connected: futures.Future[Any] = futures.Future()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        team = self._team
        name = team.all_gather(self._nccl.get_unique_id() if team.rank == 0 else None)[0]
        self._watcher = threading.Thread(target=self._watch, args=(name,), name="tallyboost", daemon=True)
        self._watcher.start()
        try:
            while not futures.wait([self._connected], _WATCH_SECONDS).done:
                self._check()
        except BaseException as error:
            self._error = error  # CuPy cannot abort a connection in the making, so its thread is left to it
            self._ended.set()
            raise
        self._communicator = self._connected.result()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                cupy.cuda.get_current_stream().synchronize()
                self.check()
        finally:
            self._error = self._error or error
            self._ended.set()
            self._watcher.join()
            self._error = None  # its frames hold the fit's buffers

    def check(self) -> None:
        """After an abort the GPU goes on without the totals, so nothing that it finds may be used."""
        if self._error is not None:
            raise self._error

    def holds(self, array: Array) -> bool:
        return on_gpu(array) and array.device.id == self._index

    def all_reduce(self, arrays: Sequence[Array], operation: Operation) -> None:
        """Enqueue one fused reduction in place, on the current stream."""
        nccl = self._nccl
        kind = nccl.NCCL_INT64, {"sum": nccl.NCCL_SUM, "max": nccl.NCCL_MAX}[operation]
        with self._launching, cupy.cuda.Device(self._index):
            self.check()
            stream = cupy.cuda.get_current_stream().ptr
            nccl.groupStart()
            try:
                for array in arrays:
                    phases.count("launches")
                    self._communicator.allReduce(array.data.ptr, array.data.ptr, array.size, *kind, stream)
            finally:
                nccl.groupEnd()

    def _watch(self, name: bytes) -> None:
        with cupy.cuda.Device(self._index):
            try:
                communicator = self._nccl.NcclCommunicator(self._team.size, name, self._team.rank)
            except Exception as error:
                self._connected.set_exception(error)
                return
            self._connected.set_result(communicator)
            try:
                while not self._ended.wait(_WATCH_SECONDS):
                    self._check()
                    communicator.check_async_error()
            except Exception as error:
                self._error = error
            if self._error is None:
                communicator.destroy()
                return
            if self._launching.acquire(timeout=_LAUNCH_SECONDS):  # no launch begins once there is an error
                self._launching.release()
            communicator.abort()
