"""A fit on a cluster: every worker runs the ordinary fit on its shard, and the client collects the trees."""

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from tallyboost import phases
from tallyboost.data.examples import Examples
from tallyboost.distributed import resources
from tallyboost.distributed.job import Job
from tallyboost.distributed.launch import Launch, current_client
from tallyboost.distributed.relay import KeepingRelay, Mirror, Relay
from tallyboost.distributed.sets import Given, Reading, place
from tallyboost.profiling.profiler import profilers_among
from tallyboost.profiling.recorder import Recorder, Recording
from tallyboost.profiling.report import WORKERS
from tallyboost.training.callbacks import watchers_of
from tallyboost.training.fit import fit
from tallyboost.training.memory_plan import MemoryPlan
from tallyboost.training.state import FitState


def fit_on_cluster(estimator: Any, train: Given, evals: Mapping[str, Given]) -> None:
    """Fit a `TallyEstimator`. After an error or Ctrl-C it holds the rounds that reached the client."""
    stack = ExitStack()
    mirror = Mirror(estimator, watchers_of(estimator), stack)
    try:
        with current_client() as client, stack:
            launch = _launch(client, estimator, train, evals, mirror)
            with phases.step(*WORKERS):
                results = launch.gather()
            assert mirror.state is not None
            mirror.state._memory = _largest([result.memory for result in results])
            if isinstance(recorder := phases.current_listener(), Recorder):
                recorder.recording.workers = {result.address: result.recording for result in results}
    finally:
        if mirror.state is not None and mirror.state.iteration >= 0:
            estimator._keep(mirror.attributes, mirror.state)


@phases.timed("cluster", "placing")
def _launch(client: Any, estimator: Any, train: Given, evals: Mapping[str, Given], mirror: Mirror) -> Launch:
    readings, shares, _ = place(client, [train, *evals.values()])
    sent = copy.copy(estimator)  # less the user's code that stays here, which need not pickle
    sent.callbacks = None
    if callable(estimator.learning_rate):
        sent.learning_rate = None
    if not estimator.warm_start:
        vars(sent).pop("model_", None)
    n_profilers = len(profilers_among(estimator.callbacks))  # workers need not wait for those
    has_callbacks = estimator.callbacks is not None and len(estimator.callbacks) > n_profilers
    relay = KeepingRelay if mirror.recall else Relay
    work = _ShardFit(sent, readings, list(evals), relay, has_callbacks, n_profilers > 0)
    return Launch(client, work, shares, mirror)


class _Result(NamedTuple):
    address: str
    memory: MemoryPlan | None
    recording: Recording | None


@dataclass(frozen=True)
class _ShardFit:
    estimator: Any
    readings: list[Reading]
    eval_names: list[str]
    relay: type[Relay]
    has_callbacks: bool
    is_profiled: bool

    def __call__(self, job: Job, shares: list[Any]) -> _Result:
        recorder = Recorder() if self.is_profiled else None
        with phases.telling(recorder):
            memory = self._fit(job, shares)
        return _Result(job.address, memory, recorder.finish() if recorder else None)

    def _fit(self, job: Job, shares: list[Any]) -> MemoryPlan | None:
        estimator = self.estimator
        with phases.step("ingest", "reading"):
            loss, train, evals, attributes = estimator._prepare(*self._read(job, shares))
        on_gpu = (own.gpu_array for own in (train, *evals.values()) if own.gpu_array is not None)
        states: list[FitState] = []
        with (
            resources.claim(job, estimator.device, estimator.n_jobs, next(on_gpu, None)) as own,
            resources.explaining_default(estimator.memory_limit),
        ):
            relay = self.relay(job, {**attributes, "device_": own.backend.name}, self.has_callbacks)
            estimator.n_jobs, estimator.memory_limit = own.n_jobs, estimator.memory_limit or own.room
            if estimator.learning_rate is None:
                estimator.learning_rate = relay.learning_rate
            fit(own.backend, estimator, loss, train, evals, states.append, estimator._earlier, [relay])
        return states[0]._memory

    def _read(self, job: Job, shares: list[Any]) -> tuple[Examples, dict[str, Examples], set[str]]:
        train, *evals = (own.read(job.team, share) for own, share in zip(self.readings, shares, strict=True))
        named = zip(self.eval_names, self.readings[1:], strict=True)
        same = {name for name, reading in named if reading.is_training_table}
        return train, dict(zip(self.eval_names, evals, strict=True)), same


def _largest(plans: list[MemoryPlan]) -> MemoryPlan:
    return max(plans, key=lambda plan: plan.total)
