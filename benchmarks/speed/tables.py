"""Each workload's table, made once and left in a file for the contenders' processes."""

from collections.abc import Iterable
from pathlib import Path

import joblib

from benchmarks.speed import small
from benchmarks.speed.data import Rows, generate, generate_sparse
from benchmarks.speed.workload import Workload


class Tables:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.seed = seed

    def file(self, workload: Workload) -> Path:
        """Return the path of a workload's table: its training rows, then eval rows, then test rows."""
        path = self._path(workload)
        if not path.exists():
            joblib.dump(self._make(workload) if workload.rows else None, path)
        return path

    def keep_only(self, workloads: Iterable[Workload]) -> None:
        """Delete all other workloads' tables, which on a GPU take many gigabytes each."""
        for path in set(self.folder.glob("*.table")) - set(map(self._path, workloads)):
            path.unlink()

    def _path(self, workload: Workload) -> Path:
        text = workload.case if workload.name == "small" else None
        key = (workload.task, _span(workload), workload.columns, workload.outputs, workload.row_entries, text)
        return self.folder / f"{joblib.hash(key)}.table"

    def _make(self, workload: Workload) -> Rows:
        start, stop = _span(workload)
        if workload.name == "small":
            return small.table(workload, self.seed).take(start, stop)
        if workload.row_entries:
            return generate_sparse(stop, workload.columns, workload.row_entries, self.seed).take(start, stop)
        rows = generate(
            workload.task, stop, workload.columns, self.seed, joblib.cpu_count(), workload.outputs
        )
        return rows.take(start, stop)


def _span(workload: Workload) -> tuple[int, int]:
    start = workload.model.rows if workload.model else 0  # past the rows that trained it
    return start, start + workload.rows + workload.eval_rows + workload.held_out_rows
