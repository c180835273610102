"""One fit among many: a candidate of `fit_many`, or a fold of `cross_validate`.

Every fit is planned before any is trained, which meets every check and shows which fits will have the same
bins. A plan holds the targets, so it is not kept: the fit plans again, from the cache, when its turn comes.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tallyboost.backends import open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.callbacks.callback_list import CallbackList
from tallyboost.callbacks.profiling.profiler import profilers_among, recording_for
from tallyboost.estimators.base import TallyEstimator, given_sets, keeping, read_problem
from tallyboost.model.schema import row_width
from tallyboost.params import RankerParameters
from tallyboost.search.cache import SharedBins, TableCache
from tallyboost.training.automatic.probes import choose_recipe
from tallyboost.training.binning import bin_sets
from tallyboost.training.fit import backend_for, running
from tallyboost.training.plan import make_plan, memory_limit
from tallyboost.training.problem import Problem
from tallyboost.training.train import train
from tallyboost.utils.phases import compile_notice
from tallyboost.utils.threads import ThreadLimit


class Resources(NamedTuple):
    """What a fit runs on. Fits with equal resources share them, and others wait."""

    device: str
    n_threads: int
    memory_limit: Hashable


class Candidate:
    """One fit of a search. `read` returns its `X` and keyword arguments, copying `read_bytes` of them."""

    def __init__(
        self,
        name: str,
        estimator: TallyEstimator,
        read: Callable[[], tuple[Any, dict[str, Any]]],
        cache: TableCache,
        read_bytes: int = 0,
    ) -> None:
        self.name, self.estimator, self.thread_limit, self.is_fitted = name, estimator, ThreadLimit(), False
        self._read, self._cache, self.own_bytes = read, cache, read_bytes
        self.bins: SharedBins | None = None

    @property
    def shared_bytes(self) -> int:
        """The bytes that fits with the same bins hold only once."""
        return self._bins_bytes + (bins.transposed_bytes if (bins := self.bins) else 0)

    def fit_alone(self) -> None:
        """Call the estimator's own `fit`, which shares nothing."""
        X, arguments = self._read()
        self.estimator.fit(X, **arguments)
        self.is_fitted = True

    def plan(self) -> None:
        """Check the fit, and settle its `resources`, `limit`, `bins` and `own_bytes`."""
        params, problem = self.estimator, self._prepare()
        with compile_notice(params.verbose), backend_for(problem) as backend:
            # Less is free once others run, but they are let in only as far as this plan allows.
            self.limit = memory_limit(backend, params)
            self.resources = Resources(backend.name, backend.threads.size, params.memory_limit)
            plan = make_plan(backend, problem, self.limit, self._cache.learned)
            backend.synchronize()
        memory, evals = plan.memory, problem.sets.evals if problem.sets.held_out is None else ()
        names = ["bins", *(f"{name} bins" for name in evals)]
        self._bins_bytes = sum(memory.report.buffers.get(name, 0) for name in names)
        self.own_bytes += memory.total - self._bins_bytes
        self.bins = self._cache.bins_for(plan, self.resources)
        width = row_width(plan.schema.n_features + memory.spec.n_encodings)
        has_use = not (memory.schedule.page_bytes or backend.on_gpu or memory.spec.is_sparse)
        self.bins.admit(len(plan.targets.y) * width, ((self.limit or 0) - memory.total) * has_use)

    def fit(self) -> None:
        """Train on this thread, once `plan` has run."""
        params = self.estimator
        callbacks = CallbackList(params, self.name)
        with recording_for(profilers_among(params.callbacks)), compile_notice(params.verbose):
            problem = self._prepare()
            # Each thread has a current GPU of its own, so the device is the one that the plan found.
            with open_backend(self.resources.device, params.n_jobs) as backend:
                backend.threads.limit = self.thread_limit
                backend.synchronize()  # the input may still be being written, on the stream that is current
                with backend.own_stream(), keeping(params, callbacks, backend), running(backend, callbacks):
                    try:
                        self._run_stages(backend, problem, callbacks)
                    finally:
                        del problem  # it may hold a copy of the rows, and an error keeps this frame
        self.is_fitted = True

    def _run_stages(self, backend: Backend, problem: Problem, callbacks: CallbackList) -> None:
        shared = self.bins
        assert shared is not None

        def once(inputs: object, make: Callable[[], Any]) -> Any:
            def finished() -> Any:
                made = make()
                backend.synchronize()  # other threads have other streams
                return made

            return shared(inputs, finished)

        try:
            plan = make_plan(backend, problem, self.limit, self._cache.learned)
            plan = choose_recipe(backend, plan)
            bins = bin_sets(backend, plan, once)
            if shared.transposed_bytes and problem.params.colsample_bytree == 1:  # else trees copy the bins
                bins = replace(bins, by_column=shared("by column", partial(backend.transposed, bins.train)))
            train(backend, plan, bins, callbacks)
        finally:
            backend.synchronize()
            self.bins = None  # the last to let go frees them

    def _prepare(self) -> Problem:
        X, arguments = self._read()
        return read_problem(self.estimator, *given_sets(self.estimator, X, **arguments))


def check_template(estimator: Any) -> None:
    if not isinstance(estimator, TallyEstimator):
        raise TypeError(f"estimator must be one of tallyboost's, such as TallyRegressor(), not {estimator!r}")


def ranking_arguments(estimator: TallyEstimator, **arguments: Any) -> dict[str, Any]:
    """Return those that are given, which only a ranker takes."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if given and not isinstance(estimator, RankerParameters):
        raise TypeError(
            f"{' and '.join(given)} can only go to a TallyRanker: to keep rows together, pass groups"
        )
    return given
