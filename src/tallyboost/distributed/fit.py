"""A fit on a cluster: each worker runs the ordinary stages on its shard, and the client gets the trees.

Callbacks, the progress report and a learning-rate function run on the client.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tallyboost.callbacks.callback_list import open_checkpoint
from tallyboost.callbacks.profiling.profiler import profilers_among
from tallyboost.callbacks.profiling.recorder import Recorder, Recording
from tallyboost.callbacks.profiling.report import WORKERS
from tallyboost.data.examples import RawExamples
from tallyboost.distributed import resources
from tallyboost.distributed.client import ClusterJob, current_client
from tallyboost.distributed.placement import SetReader, place
from tallyboost.distributed.worker import WorkerJob
from tallyboost.model.ensemble import Tree
from tallyboost.params import Parameters, learning_rate_of
from tallyboost.training.boosting import Observer
from tallyboost.training.fit import fit, running
from tallyboost.training.problem import Problem
from tallyboost.training.resume.checkpoint import OpenCheckpoint
from tallyboost.training.state import Measured, OutOfFold, TrainingState, values_at
from tallyboost.utils import phases

_CHANGING = (
    "best_iteration",
    "is_over",
    "loss_sums",
    "is_rate_steered",
    "term_weights",
    "position_bias",
    "tree_scale",
    "base_shift",
    "n_estimators",
)
"""The fields of the state that a round may replace."""


def fit_on_cluster(
    params: Parameters,
    prepare: Callable[..., Problem],
    train: RawExamples,
    evals: Mapping[str, RawExamples],
    observer: Observer,
) -> None:
    """Fit on the workers. `prepare` is the first stage, and `observer` sees rounds reach the client."""
    stack, checkpoint = ExitStack(), open_checkpoint(params)
    with current_client() as client, stack:
        with phases.step("cluster", "placing"):
            readers, inputs, _ = place(client, [train, *evals.values()])
        n_profilers = len(profilers_among(params.callbacks))  # workers need not wait for those
        has_callbacks = params.callbacks is not None and len(params.callbacks) > n_profilers
        flags = checkpoint is not None, has_callbacks, n_profilers > 0
        work = _ShardFit(_for_workers(params), prepare, readers, list(evals), *flags)
        with phases.step(*WORKERS):
            handler = _ClientObserver(params, observer, checkpoint, stack)
            results = ClusterJob(client, work, inputs, handler).gather()
        assert observer.state is not None
        observer.state.memory = max((result.memory for result in results), key=lambda plan: plan.total)
        observer.state.out_of_fold = next(filter(None, (result.out_of_fold for result in results)), None)
        if isinstance(recorder := phases.current_listener(), Recorder):
            recorder.recording.workers = {result.address: result.recording for result in results}


def _for_workers(params: Any) -> Any:
    """Return a copy of the estimator without the user's code that stays here, which need not pickle."""
    sent = copy.copy(params)
    sent.callbacks = None
    if callable(params.learning_rate):
        sent.learning_rate = None
    if not params.warm_start:
        vars(sent).pop("model_", None)
    return sent


class _Result(NamedTuple):
    address: str
    memory: Any
    out_of_fold: OutOfFold | None
    recording: Recording | None


@dataclass(frozen=True)
class _ShardFit:
    """The work of one worker."""

    params: Any
    prepare: Callable[..., Problem]
    readers: list[SetReader]
    eval_names: list[str]
    has_checkpoint: bool
    has_callbacks: bool
    is_profiled: bool

    def __call__(self, job: WorkerJob, inputs: list[Any]) -> _Result:
        params, observer = self.params, _WorkerObserver(job, self.has_callbacks)
        with phases.use_listener(recorder := Recorder() if self.is_profiled else None):
            if params.learning_rate is None:
                params.learning_rate = observer.learning_rate
            problem = self._prepare(job, inputs)
            wanted = params.device, params.n_jobs, problem.sets.gpu_array, params.memory_limit
            with resources.acquire(job, *wanted) as own, running(own.backend, observer):
                for each in (params, problem.params):
                    each.n_jobs, each.memory_limit = own.n_jobs, each.memory_limit or own.default_limit
                state = fit(own.backend, problem, observer)
        out_of_fold = state.out_of_fold if job.comm.rank == 0 else None
        return _Result(job.address, state.memory, out_of_fold, recorder.finish() if recorder else None)

    @phases.timed("ingest", "reading")
    def _prepare(self, job: WorkerJob, inputs: list[Any]) -> Problem:
        train, *evals = (own.read(job.comm, shard) for own, shard in zip(self.readers, inputs, strict=True))
        named = zip(self.eval_names, self.readers[1:], strict=True)
        same_table = {name for name, reader in named if reader.is_training_table}
        checkpoint = job.call_client("checkpoint", wait=True) if self.has_checkpoint else None
        by_name = dict(zip(self.eval_names, evals, strict=True))
        return self.prepare(self.params, train, by_name, same_table, checkpoint)


class _WorkerObserver:
    """A worker's observer, which calls `_ClientObserver` and waits only if the user's code has a say."""

    def __init__(self, job: WorkerJob, has_callbacks: bool) -> None:
        self._job, self._has_callbacks = job, has_callbacks
        self.state: TrainingState | None = None

    @contextmanager
    def observing(self, state: TrainingState) -> Iterator[None]:
        self.state, self._sent = state, replace(state, training_metrics=None)
        wait = bool(state.stopped_by)
        state.is_over |= bool(self._job.call_client("start", self._sent, state.measure_training(), wait=wait))
        yield

    def after_round(self) -> None:
        state, sent = self.state, vars(self._sent)
        assert state is not None
        changes = {name: value for name in _CHANGING if (value := getattr(state, name)) is not sent[name]}
        sent.update(changes)
        update = (
            state.rounds[-1],
            values_at(state.history, state.iteration),
            changes,
            state.measure_training(),
        )
        with phases.opaque_step("callbacks", "waiting for the client"):
            state.is_over |= bool(self._job.call_client("add_round", *update, wait=self._has_callbacks))

    def learning_rate(self, iteration: int) -> float:
        return self._job.call_client("learning_rate", iteration, wait=True)


class _ClientObserver:
    """The client's copy of the training state, which it shows to `observer` until `stack` closes."""

    def __init__(
        self, params: Parameters, observer: Observer, checkpoint: OpenCheckpoint | None, stack: ExitStack
    ) -> None:
        self._params, self._observer, self._checkpoint, self._stack = params, observer, checkpoint, stack

    def checkpoint(self) -> OpenCheckpoint | None:
        return self._checkpoint

    def start(self, state: TrainingState, training: dict[str, float]) -> bool:
        self._state, state.training_metrics = state, lambda _: training
        self._stack.callback(setattr, state, "training_metrics", None)
        self._stack.enter_context(self._observer.observing(state))
        return state.is_over

    def add_round(
        self, trees: list[Tree], measured: Measured, changes: dict[str, Any], training: dict[str, float]
    ) -> bool:
        self._state.record(trees, measured)
        vars(self._state).update(changes, training_metrics=lambda _: training)
        self._observer.after_round()
        return self._state.is_over

    def learning_rate(self, iteration: int) -> float:
        return learning_rate_of(self._params, iteration)
