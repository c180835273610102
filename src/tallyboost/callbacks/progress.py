"""Showing a fit's progress: a bar on a terminal or in a notebook, and plain lines in a log."""

import time

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from tallyboost.callbacks.base import Callback, FitState
from tallyboost.training.state import values_at

_LINES_PER_FIT = 10
_BAR_WIDTH = 20
_SECONDS_PER_REDRAW = 0.2


def reporter(verbose: bool | int, name: str = "") -> Callback:
    """Return the report that suits the output. Named fits run side by side, so they print lines, not bars."""
    is_flag = isinstance(verbose, bool | np.bool_)
    if not is_flag:
        return ProgressLines(every=int(verbose), prefix=f"{name}: " * bool(name))
    if name:
        return ProgressLines(n_lines=1, prefix=f"{name}: ")
    console = Console()
    if console.is_jupyter:
        return NotebookBar()
    if console.is_terminal and not console.is_dumb_terminal:
        return ProgressBar(console)
    return ProgressLines(n_lines=_LINES_PER_FIT)


def _latest(state: FitState) -> str:
    values = values_at(state.evals_result, -1) or {"train": state.training_metrics()}
    return "  ".join(
        f"{name} {metric} {value:.6g}"
        for name, measured in values.items()
        for metric, value in measured.items()
    )


class _Pace:
    """A timer of the rounds. The first may include compiling, so it counts only while it is the only one."""

    def __init__(self, state: FitState) -> None:
        self._since, self._first, self._seconds_per_round = time.monotonic(), state.iteration + 1, 0.0

    def note_round(self, state: FitState) -> None:
        now, n_later = time.monotonic(), state.iteration - self._first
        self._seconds_per_round = (now - self._since) / max(n_later, 1)
        if not n_later:
            self._since = now

    def summary(self, state: FitState) -> str:
        done = state.iteration + 1
        left = self._seconds_per_round * (state.n_estimators - done)
        parts = (f"round {done}/{state.n_estimators}", _latest(state), f"{left:.0f} s left")
        return "  ".join(filter(None, parts))


class ProgressLines(Callback):
    """A progress report that prints a line after `every` so many rounds, or else about `n_lines`."""

    def __init__(self, every: int = 0, n_lines: int = 0, prefix: str = "") -> None:
        self._every, self._n_lines, self._prefix = every, n_lines, prefix
        self._printed = -1

    def before_fit(self, state: FitState) -> None:
        self._pace, self._every = _Pace(state), self._every or max(state.n_estimators // self._n_lines, 1)
        if state.n_saved:
            self._write(f"resumed from the checkpoint, after round {state.n_saved}")

    def after_round(self, state: FitState) -> None:
        self._pace.note_round(state)
        if (state.iteration + 1) % self._every == 0:
            self._print(state)

    def after_fit(self, state: FitState) -> None:
        if self._printed < state.iteration:
            self._print(state)

    def _print(self, state: FitState) -> None:
        self._printed = state.iteration
        self._write(self._pace.summary(state))

    def _write(self, line: str) -> None:
        """Print a line in one piece, as fits on other threads may be printing too."""
        print(f"{self._prefix}{line}\n", end="", flush=True)


class NotebookBar(Callback):
    """A progress bar that redraws one line. In a notebook, Rich's shows nothing without ipywidgets."""

    def before_fit(self, state: FitState) -> None:
        self._pace, self._next_redraw, self._width = _Pace(state), time.monotonic(), 0

    def after_round(self, state: FitState) -> None:
        self._pace.note_round(state)
        if time.monotonic() >= self._next_redraw:
            self._draw(state, end="")

    def after_fit(self, state: FitState) -> None:
        if state.iteration >= 0:
            self._draw(state, end="\n")

    def _draw(self, state: FitState, end: str) -> None:
        filled = "\N{FULL BLOCK}" * (_BAR_WIDTH * (state.iteration + 1) // state.n_estimators)
        line = f"|{filled:{_BAR_WIDTH}}| {self._pace.summary(state)}".ljust(self._width)
        print("\r" + line, end=end, flush=True)
        self._width, self._next_redraw = len(line), time.monotonic() + _SECONDS_PER_REDRAW


class ProgressBar(Callback):
    """A progress bar for a terminal."""

    def __init__(self, console: Console) -> None:
        metrics = TextColumn("{task.description}", markup=False)
        time_left = TimeRemainingColumn(elapsed_when_finished=True)
        self._bar = Progress(BarColumn(_BAR_WIDTH), MofNCompleteColumn(), time_left, metrics, console=console)

    def before_fit(self, state: FitState) -> None:
        self._task = self._bar.add_task("", total=state.n_estimators, completed=state.iteration + 1)
        self._bar.start()

    def after_round(self, state: FitState) -> None:
        self._bar.update(
            self._task, total=state.n_estimators, completed=state.iteration + 1, description=_latest(state)
        )

    def after_fit(self, state: FitState) -> None:
        self._bar.stop()
