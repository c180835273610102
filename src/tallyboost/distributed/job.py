"""The worker's side of a job: one function that runs on several workers at once, as a team.

Workers and the client reach a job through a handler on the worker's own server. So no port is opened, and
every connection has the cluster's security settings.
"""

import asyncio
import itertools
import pickle
import threading
import traceback
import uuid
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cloudpickle
from dask.sizeof import sizeof
from distributed import Status, Worker, get_worker, secede
from distributed.comm import Comm, connect, parse_address

from tallyboost.distributed.links import CHECK_SECONDS, Links, MessageLinks, SocketLinks, Stopped
from tallyboost.distributed.team import Team, peers

HANDLER = "tallyboost"
_PATIENCE_SECONDS = 1.0
"""How long the handler keeps a caller waiting before it says that it has nothing yet."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Roster:
    job: str
    addresses: list[str]
    """By rank, and sorted."""
    stations: list[str]
    """The identity of each worker's station, which a restarted worker does not have."""


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    error: BaseException | None = None
    news: dict[int, bytes] = field(default_factory=dict)
    """The messages that the client may not have heard, by number."""

    def __sizeof__(self) -> int:
        return sizeof(self.value)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Station:
    """All that stays on a worker between jobs."""

    def __init__(self, worker: Worker) -> None:
        self.identity = uuid.uuid4().hex
        self.turn = threading.Lock()
        self.jobs: dict[str, Job] = {}
        self.changed = asyncio.Event()
        worker.handlers[HANDLER] = self._handle

    async def _handle(self, comm: Comm, job: str, rank: int | None = None, **request: Any) -> Any:
        """Serve the worker of `rank`, or else the client. Either asks again if the reply is empty."""
        if own := self.jobs.get(job):
            return await (own.news(**request) if rank is None else own.accept(rank, comm))
        # The client's last call comes after the job. If that waited, closing the cluster would log an error.
        if rank is not None:
            self.changed.clear()
            await _briefly(self.changed)
        return {}


def open_station(dask_worker: Worker) -> str:
    if HANDLER not in dask_worker.extensions:
        dask_worker.extensions[HANDLER] = Station(dask_worker)
    return dask_worker.extensions[HANDLER].identity


class Job:
    """Its coroutines run on the worker's event loop, and all else on the thread of its task."""

    def __init__(self, roster: Roster, rank: int, worker: Any) -> None:
        self.worker, self.address = worker, roster.addresses[rank]
        self._roster, self._rank = roster, rank
        self._task = worker.state.tasks[worker.get_current_task()]
        self._loop = worker.loop.asyncio_loop
        self.unheard: dict[int, bytes] = {}
        self._numbers = itertools.count()
        self._answers: asyncio.Queue[bytes] = asyncio.Queue()
        self._accepted: asyncio.Queue[int] = asyncio.Queue()
        self._has_news, self._ended = asyncio.Event(), asyncio.Event()
        has_sockets = all(parse_address(own)[0] in ("tcp", "tls") for own in roster.addresses)
        self._links: Links = SocketLinks(self.check) if has_sockets else MessageLinks(self._run, self._loop)
        self.team = Team(rank, len(roster.addresses), self._links, self.check)

    def check(self) -> None:
        """Dask cancels the task when the client gives it up, and also when the client dies."""
        if self._task.state == "cancelled" or self.worker.status in (Status.closing, Status.closed):
            raise Stopped("its task was cancelled, or it is shutting down")

    def tell(self, *message: Any, wait: bool = False) -> Any:
        """Send rank 0's message to the client. With `wait`, all workers take part and get its answer."""
        self.check()
        if self.team.gpus:
            self.team.gpus.check()
        answer = None
        if self._rank == 0:
            self._loop.call_soon_threadsafe(self._post, cloudpickle.dumps((message, wait)))
            answer = pickle.loads(self._run(self._answers.get())) if wait else None
        return self.team.all_gather(answer)[0] if wait else None

    @contextmanager
    def running(self, station: Station) -> Iterator[None]:
        """Connect to the other workers, and wait until all of them are free of other jobs."""
        with ExitStack() as stack:
            stack.callback(delattr, self, "team")  # its buffers would wait for the garbage collector
            stack.callback(lambda: self._run(self._close(station), check=False))
            self._run(self._open(station))
            for rank in range(self.team.size):  # all jobs lock in the order of addresses, so none deadlock
                if rank == self._rank:
                    while not station.turn.acquire(timeout=CHECK_SECONDS):
                        self.check()
                    stack.callback(station.turn.release)
                self.team.all_gather(None)
            yield

    async def news(self, heard: int, answer: bytes | None) -> dict[int, bytes]:
        self.unheard = {number: message for number, message in self.unheard.items() if number >= heard}
        if answer is not None:
            self._answers.put_nowait(answer)
        if not self.unheard:
            self._has_news.clear()
            await _briefly(self._has_news)
        return dict(self.unheard)

    async def accept(self, rank: int, comm: Comm) -> Status:
        await comm.write(True)
        await self._links.adopt(rank, comm, is_caller=False)
        self._accepted.put_nowait(rank)
        await self._ended.wait()  # the server would read from the connection again
        comm.abort()
        return Status.dont_reply

    async def _open(self, station: Station) -> None:
        station.jobs[self._roster.job] = self
        station.changed.set()
        for rank in sorted(peers(self._rank, len(self._roster.addresses))):
            await (self._call(rank) if rank < self._rank else self._accepted.get())

    async def _call(self, rank: int) -> None:
        address = self._roster.addresses[rank]
        request = {"op": HANDLER, "job": self._roster.job, "rank": self._rank}
        comm = None
        try:
            comm = await connect(address, **self.worker.connection_args)
            while (reply := await _request(comm, request)) is not True:
                if reply:
                    raise RuntimeError(f"the worker at {address} refused: {reply.get('exception_text')}")
            await self._links.adopt(rank, comm, is_caller=True)
        except BaseException as error:
            if comm is not None:
                comm.abort()
            if isinstance(error, OSError):
                raise Stopped(f"it cannot reach the worker at {address}: {error}") from None
            raise

    async def _close(self, station: Station) -> None:
        station.jobs.pop(self._roster.job, None)
        self._links.close()
        self._ended.set()
        self._has_news.set()

    def _post(self, message: bytes) -> None:
        self.unheard[next(self._numbers)] = message
        self._has_news.set()

    def _run(self, coroutine: Coroutine[Any, Any, Result], check: bool = True) -> Result:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            while not futures.wait([future], CHECK_SECONDS).done:
                if check or not self._loop.is_running():
                    self.check()
            return future.result()
        finally:
            future.cancel()


def serve(pickled_roster: bytes, rank: int, work: bytes, data: Any) -> Outcome:
    """The task of one worker. It returns its error, as Dask would log one with the rows in its arguments."""
    worker, roster = get_worker(), pickle.loads(pickled_roster)
    station = worker.extensions.get(HANDLER)
    if station is None or station.identity != roster.stations[rank]:
        return Outcome(error=RuntimeError("the worker was restarted, and has lost its share of the rows"))
    secede()  # or two jobs could each hold the only thread of a worker that the other waits for
    job = Job(roster, rank, worker)
    try:
        with job.running(station):
            function: Callable[[Job, Any], Any] = pickle.loads(work)
            value = function(job, data)
    except BaseException as error:
        return Outcome(error=_portable(error), news=job.unheard)
    return Outcome(value, news=job.unheard)


def _portable(error: BaseException) -> BaseException:
    """Return a copy that pickles, with its traceback as text: the frames hold the fit's buffers."""
    text = "".join(traceback.format_exception(error))
    traceback.clear_frames(error.__traceback__)
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(text)
    return copy


async def _request(comm: Comm, message: dict[str, Any]) -> Any:
    await comm.write(dict(message))  # within a process, the server would take "op" out of ours
    return await comm.read()


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), _PATIENCE_SECONDS)
