"""The stages of a fit, in their order: a prepared problem is planned, probed, binned and trained.

The first stage, `prepare` in `estimators/base.py`, ends in `problem.make_problem`. Estimators, cluster
workers and `grow_tree` call `fit`. A search calls the stages itself, with a cache.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tallyboost.backends import open_backend
from tallyboost.backends.protocol import Backend
from tallyboost.training.automatic.probes import choose_recipe
from tallyboost.training.binning import bin_sets
from tallyboost.training.boosting import Observer
from tallyboost.training.memory.planner import device_for
from tallyboost.training.plan import make_plan, memory_limit
from tallyboost.training.problem import Problem
from tallyboost.training.state import TrainingState
from tallyboost.training.train import train
from tallyboost.utils import phases
from tallyboost.utils.sizes import MemoryLimitError


def backend_for(problem: Problem) -> Backend:
    """Open the back end that the problem is to be trained on. Rows that are on a GPU stay there."""
    params, sets, device = problem.params, problem.sets, problem.params.device
    if sets.gpu_array is None:
        n_rows = sum(examples.shard.n_rows for examples in sets.given)
        device = device_for(params, problem.loss, n_rows, sets.train.layout[1], problem.n_targets)
    return open_backend(device, params.n_jobs, sets.gpu_array)


def fit(backend: Backend, problem: Problem, observer: Observer) -> TrainingState:
    """Plan, bin and train a problem. Call this within `running`. All workers take part."""
    plan = make_plan(backend, problem, memory_limit(backend, problem.params))
    plan = choose_recipe(backend, plan)
    bins = bin_sets(backend, plan)
    return train(backend, plan, bins, observer)


@contextmanager
def running(backend: Backend, observer: Observer) -> Iterator[None]:
    """Time the block's steps by the device's clock, and give its memory back, also if it fails.

    An exception holds every frame that it left, and a notebook holds the last exception.
    """
    try:
        with phases.on_device(backend.clock):
            yield
    except BaseException as error:
        _clear_own_frames(error)
        if isinstance(error, MemoryError) and not isinstance(error, MemoryLimitError):
            n_rounds = len(observer.state.rounds) if observer.state else 0
            kept = f"The estimator keeps its {n_rounds:,} rounds so far, which warm_start=True continues. "
            raise MemoryError(
                f"{backend.name} ran out of memory in a fit that was planned to have enough: {error} "
                "Another program, or a loss, metric or callback of yours, has taken some since. "
                f"{kept if n_rounds else ''}Free that memory, or set a lower memory_limit."
            ) from error
        raise
    finally:
        memory = observer.state and observer.state.memory
        backend.trim(memory.total if memory else backend.meter.peak)


def _clear_own_frames(error: BaseException | None) -> None:
    """Clear this package's frames in a traceback. The user's keep their variables, for a debugger."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith(("tallyboost.", "contextlib")):
                with suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__cause__ or error.__context__
