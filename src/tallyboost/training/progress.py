"""Showing a fit's progress: a bar on a terminal or in a notebook, and plain lines in a log."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tallyboost.training.callbacks import Callback, FitState

_LINES_PER_FIT = 10


def reporter(verbose: bool | int, n_estimators: int) -> Callback:
    if verbose is not True:
        return ProgressLines(int(verbose))
    console = Console()
    if console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal):
        return ProgressBar(console)
    return ProgressLines(max(n_estimators // _LINES_PER_FIT, 1))


def _latest(state: FitState) -> str:
    return "  ".join(
        f"{name} {metric} {history[-1]:.6g}"
        for name, metrics in state.evals_result.items()
        for metric, history in metrics.items()
    )


class ProgressLines(Callback):
    def __init__(self, every: int) -> None:
        self._every = every
        self._printed = -1

    def before_fit(self, state: FitState) -> None:
        self._start = time.monotonic()

    def after_round(self, state: FitState) -> None:
        if (state.iteration + 1) % self._every == 0:
            self._print(state)

    def after_fit(self, state: FitState) -> None:
        if self._printed < state.iteration:
            self._print(state)

    def _print(self, state: FitState) -> None:
        self._printed, done = state.iteration, state.iteration + 1
        left = (time.monotonic() - self._start) * (state.n_estimators - done) / done
        parts = (f"round {done}/{state.n_estimators}", _latest(state), f"{left:.0f} s left")
        print("  ".join(filter(None, parts)), flush=True)


class ProgressBar(Callback):
    def __init__(self, console: Console) -> None:
        metrics = TextColumn("{task.description}", markup=False)
        columns = (
            BarColumn(20),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            metrics,
        )
        self._bar = Progress(*columns, console=console)

    def before_fit(self, state: FitState) -> None:
        self._task = self._bar.add_task("", total=state.n_estimators)
        self._bar.start()

    def after_round(self, state: FitState) -> None:
        self._bar.update(self._task, completed=state.iteration + 1, description=_latest(state))

    def after_fit(self, state: FitState) -> None:
        self._bar.stop()
