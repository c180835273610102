"""The client's side of a job: starting a task on each worker, hearing from them, and ending them together."""

import asyncio
import math
import pickle
import time
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import cloudpickle
from distributed import Client, Future, get_client, get_worker, worker_client

from tallyboost.distributed.job import HANDLER, Job, Outcome, Roster, open_station, serve
from tallyboost.distributed.links import Stopped

_ROLL_CALL_SECONDS = 1.0
_MOST_PAUSE_SECONDS, _PAUSE_SHARE = 0.5, 0.05
"""While no worker waits for an answer, news is fetched in batches, after this share of the time so far."""
_LAST_NEWS_SECONDS = 2.0
"""After an error, how long rank 0 has to hand over the rounds that it finished."""
_CAUSE_SECONDS = 15.0
"""After a broken connection, how long its cause has to come to light."""


@contextmanager
def current_client() -> Iterator[Client]:
    try:
        get_worker()
    except ValueError:
        pass
    else:  # within a task, which gives up its thread: the job may need it
        with worker_client() as client:
            yield client
        return
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask collection, which needs a cluster, but there is no Client: start one, as in "
            "client = distributed.Client(), or call X.compute() if it fits in this process"
        ) from None
    if client.asynchronous:
        raise ValueError("tallyboost waits for its workers, so it needs a Client with asynchronous=False")
    yield client


def find_absence(client: Client, addresses: list[str]) -> RuntimeError | None:
    present = client.nthreads(addresses)
    if lost := [address for address in addresses if address not in present]:
        return RuntimeError(
            f"the Dask worker at {', '.join(lost)} died or left the cluster, with its share of the rows. "
            "Its log may say why: Dask kills a worker that passes its memory limit"
        )
    return None


class Launch:
    """Runs `work(job, shares[address])` on each worker, with the data of the futures in its share.

    The methods of `listener` get what the workers `tell`, on the calling thread.
    """

    def __init__(
        self, client: Client, work: Callable[[Job, Any], Any], shares: Mapping[str, Any], listener: object
    ) -> None:
        self._client, self._work, self._shares, self._listener = client, work, shares, listener
        self._name, self._addresses = f"{HANDLER}-{uuid.uuid4().hex}", sorted(shares)
        self._heard, self._began = 0, time.monotonic()
        self._tasks: list[Future] = []
        self._outcomes: list[futures.Future[Outcome]] = []
        self._poll: futures.Future[dict[int, bytes]] | None = None

    def gather(self) -> list[Any]:
        """Return each worker's result."""
        with self._running():
            return self._supervise(self._tasks)

    def keep(self) -> dict[str, Future]:
        """Leave each worker's `Outcome` on that worker."""
        with self._running():
            reports = [
                self._client.submit(replace, task, value=None, workers=[address], pure=False)
                for task, address in zip(self._tasks, self._addresses, strict=True)
            ]
            self._supervise(reports)
            return dict(zip(self._addresses, self._tasks, strict=True))

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            work = cloudpickle.dumps(self._work)
            if error := find_absence(self._client, self._addresses):
                raise error
            stations = self._client.run(open_station, workers=self._addresses)
            roster = Roster(self._name, self._addresses, [stations[own] for own in self._addresses])
            for rank, address in enumerate(self._addresses):
                arguments = pickle.dumps(roster), rank, work, self._shares[address]
                options = {"key": f"{self._name}-{rank}", "workers": [address], "retries": 0}
                self._tasks.append(self._client.submit(serve, *arguments, **options))
            yield
        except BaseException:
            with suppress(Exception):  # without a scheduler, the workers end by themselves
                self._client.cancel(self._tasks)
            raise
        finally:
            self._shares, self._tasks = {}, []  # or a traceback would keep their data on the cluster
            for pending in filter(None, [*self._outcomes, self._poll]):
                pending.cancel()

    def _supervise(self, tasks: list[Future]) -> list[Any]:
        """Listen to rank 0 until all tasks have ended, or for a short while after one has failed."""
        self._outcomes = [self._start(self._outcome(task)) for task in tasks]
        self._poll = self._start(self._news(None))
        running, trouble, roll_call = dict(enumerate(self._outcomes)), _Trouble(), time.monotonic()
        while running and not trouble.is_settled(has_all_news=0 not in running):
            awaited: list[Any] = [*running.values(), *filter(None, [self._poll])]
            futures.wait(awaited, _ROLL_CALL_SECONDS, futures.FIRST_COMPLETED)
            trouble.add(self._listen())
            for rank in [rank for rank, own in running.items() if own.done()]:
                outcome = running.pop(rank).result()
                self._hear(outcome.news)
                trouble.add(outcome.error and _named(outcome.error, self._addresses[rank]))
            if time.monotonic() > roll_call + _ROLL_CALL_SECONDS:
                trouble.add(find_absence(self._client, self._addresses))
                roll_call = time.monotonic()
        if running or any(own.result().error for own in self._outcomes):
            trouble.add(find_absence(self._client, self._addresses))
            raise trouble.cause or RuntimeError(f"a worker could not go on: {trouble.symptom}")
        return [own.result().value for own in self._outcomes]

    def _listen(self) -> BaseException | None:
        """Hear what has arrived, and ask for more."""
        if self._poll is None or not self._poll.done():
            return None
        poll, self._poll = self._poll, None
        if error := poll.exception():
            return _named(Stopped(f"the scheduler cannot reach it: {error}"), self._addresses[0])
        self._poll = self._start(self._news(self._hear(poll.result())))
        return None

    def _hear(self, news: dict[int, bytes]) -> bytes | None:
        """Return the answer, if the last message asks for one."""
        answer = None
        while self._heard in news:
            (method, *arguments), is_awaited = pickle.loads(news[self._heard])
            self._heard += 1
            reply = (warnings.warn if method == "warn" else getattr(self._listener, method))(*arguments)
            answer = pickle.dumps(reply) if is_awaited else None
        return answer

    async def _news(self, answer: bytes | None) -> dict[int, bytes]:
        """Through the scheduler, as a client may have no route to the workers."""
        if answer is None:
            await asyncio.sleep(min(_PAUSE_SHARE * (time.monotonic() - self._began), _MOST_PAUSE_SECONDS))
        request = {"op": HANDLER, "job": self._name, "heard": self._heard, "answer": answer}
        return await self._client.scheduler.proxy(msg=request, worker=self._addresses[0])

    async def _outcome(self, task: Future) -> Outcome:
        try:
            return await task
        except futures.CancelledError as error:  # as when scattered rows are lost
            return Outcome(error=Stopped(f"Dask cancelled its task: {error}"))
        except Exception as error:
            return Outcome(error=error)

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> futures.Future:
        loop: Any = self._client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)


class _Trouble:
    """When one worker fails, the others stop too, and the news of that may arrive first."""

    def __init__(self) -> None:
        self.cause: BaseException | None = None
        self.symptom: BaseException | None = None
        self._deadline = math.inf

    def add(self, error: BaseException | None) -> None:
        if isinstance(error, Stopped):
            self.symptom = self.symptom or error
            self._deadline = min(self._deadline, time.monotonic() + _CAUSE_SECONDS)
        elif error is not None:
            self.cause = self.cause or error
            self._deadline = min(self._deadline, time.monotonic() + _LAST_NEWS_SECONDS)

    def is_settled(self, has_all_news: bool) -> bool:
        return time.monotonic() > self._deadline or (self.cause is not None and has_all_news)


def _named(error: BaseException, address: str) -> BaseException:
    where = f"on the Dask worker at {address}"
    if len(error.args) == 1 and str(error) == str(error.args[0]):
        error.args = (f"{error} ({where})",)
    else:
        error.add_note(f"Raised {where}")
    return error
