"""A workload's results, as tables for people and as JSON with the versions and hardware behind them."""

import platform
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

import joblib

from benchmarks.speed import gpu
from benchmarks.speed.targets import Measurement, Measurements, Verdict
from benchmarks.speed.workloads import Workload
from benchmarks.text import format_number, format_table

MODULES = ("tallyboost", "xgboost", "lightgbm", "catboost", "py_boost", "numpy", "numba", "cupy")


@dataclass(frozen=True)
class Result:
    workload: Workload
    measurements: Measurements

    @property
    def verdicts(self) -> list[Verdict]:
        return [target.judge(self.measurements) for target in self.workload.targets]

    def to_json(self) -> dict[str, Any]:
        settings = asdict(self.workload)
        del settings["contenders"], settings["variants"], settings["targets"]
        return {
            "workload": settings,
            "contenders": {
                name: {"seconds": each.seconds, "spread": each.spread, **asdict(each)}
                for name, each in self.measurements.items()
            },
            "verdicts": [verdict._asdict() for verdict in self.verdicts],
        }

    def __str__(self) -> str:
        ours = self.measurements.get("tallyboost", Measurement()).seconds
        timings = [["contender", "seconds", "spread", "held-out loss", "time over tallyboost's"]]
        peaks = [["contender", "peak MiB", "bytes a cell"]]
        rounds = [["variant", "median ms a round"]]
        models = [["contender", "leaves a tree", "microseconds a row"]]
        notes = []
        for name, each in self.measurements.items():
            if each.not_run:
                notes.append(f"{name} not run: {each.not_run}")
            if each.capped_at:
                notes.append(
                    f"{name}'s time is estimated from {each.capped_at} rounds, and its memory is theirs"
                )
            if each.peak_bytes is not None:
                peaks.append([name, f"{each.peak_bytes / 2**20:,.1f}", f"{each.bytes_per_cell:.2f}"])
            if each.rounds:
                rounds.append([name, f"{median(each.rounds) * 1e3:.2f}"])
            if each.runs and each.leaves_per_tree:
                microseconds = each.seconds / self.workload.rows * 1e6
                models.append([name, f"{each.leaves_per_tree:.1f}", f"{microseconds:,.2f}"])
            if each.runs:
                ratio = f"{each.seconds / ours:.2f}x" if ours else ""
                spread, loss = format_number(each.spread, ".1%"), format_number(each.loss, ".5f")
                timings.append([name, f"{each.seconds:.3f}", spread, loss, ratio])
        verdicts = [list(Verdict._fields), *map(list, self.verdicts)]
        tables = [format_table(rows) for rows in (timings, models, peaks, rounds, verdicts) if len(rows) > 1]
        return "\n\n".join([f"## {self.workload.title}", *tables, *notes])


def versions() -> dict[str, str]:
    """Of the libraries that the run has imported."""
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in MODULES}
    return {"python": platform.python_version()} | {name: text for name, text in loaded.items() if text}


def hardware(device: str) -> dict[str, Any]:
    found = {"platform": platform.platform(), "cpu": _cpu_name(), "cores": joblib.cpu_count(), "gpu": None}
    if device == "cuda":
        with suppress(Exception):  # each contender's `not_run` holds the reason
            found["gpu"] = gpu.name()
    return found


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()
