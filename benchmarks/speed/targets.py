"""What a workload must achieve, and the verdict on its measurements."""

from dataclasses import dataclass, field
from operator import truediv
from statistics import median
from typing import NamedTuple

PEERS = ("xgboost", "lightgbm", "catboost", "py-boost")  # lightgbm-quantized is reported, but sets no bar


@dataclass
class Measurement:
    """One contender on one workload."""

    runs: list[float] = field(default_factory=list)  # seconds
    loss: float | None = None
    not_run: str | None = None  # the reason
    capped_at: int | None = None  # if given, `runs` are estimates from fits of so many rounds
    rounds: list[float] = field(
        default_factory=list
    )  # seconds, taken in turn with the other variants' rounds
    peak_bytes: int | None = None  # how far the training device's memory grew
    bytes_per_cell: float | None = None
    leaves_per_tree: float | None = None  # of a model that was trained beforehand

    @property
    def seconds(self) -> float | None:
        return median(self.runs) if self.runs else None

    @property
    def spread(self) -> float | None:
        """The range of the runs, as a share of their median."""
        return (max(self.runs) - min(self.runs)) / median(self.runs) if len(self.runs) > 1 else None


Measurements = dict[str, Measurement]


class Verdict(NamedTuple):
    check: str
    value: str
    target: str
    status: str  # "met", "missed", "not run", "incomplete" (met, but a peer is absent) or "" (no target)


@dataclass(frozen=True)
class Speedup:
    """tallyboost is `at_least` times as fast as the fastest of `peers`."""

    at_least: float
    peers: tuple[str, ...]

    def judge(self, measurements: Measurements) -> Verdict:
        seconds = _seconds(measurements)
        target = f">= {self.at_least:g}x"
        present = [peer for peer in self.peers if peer in seconds]
        if "tallyboost" not in seconds or not present:
            return Verdict(f"speed over {', '.join(self.peers)}", "", target, "not run")
        fastest = min(present, key=seconds.__getitem__)
        ratio = seconds[fastest] / seconds["tallyboost"]
        status = _status(ratio >= self.at_least, complete=len(present) == len(self.peers))
        return Verdict(f"speed over {fastest}", f"{ratio:.2f}x", target, status)


@dataclass(frozen=True)
class LossGap:
    """tallyboost's held-out loss exceeds the best peer's by `at_most` this share."""

    at_most: float = 0.01
    peers: tuple[str, ...] = PEERS

    def judge(self, measurements: Measurements) -> Verdict:
        losses = {name: each.loss for name, each in measurements.items() if each.loss is not None}
        target = f"<= {self.at_most:+.0%}"
        present = [peer for peer in self.peers if peer in losses]
        if "tallyboost" not in losses or not present:
            return Verdict("loss over the best peer", "", target, "not run")
        best = min(present, key=losses.__getitem__)
        gap = losses["tallyboost"] / losses[best] - 1
        complete = not any(measurements[peer].capped_at for peer in self.peers if peer in measurements)
        return Verdict(f"loss over {best}", f"{gap:+.2%}", target, _status(gap <= self.at_most, complete))


@dataclass(frozen=True)
class MetricCost:
    """A round of `variant` takes `under` this share longer than with no eval set. None only reports it."""

    under: float | None
    variant: str = "tallyboost"

    def judge(self, measurements: Measurements) -> Verdict:
        check = f"metric cost in {self.variant}"
        target = "" if self.under is None else f"< {self.under:+.0%}"
        ratio = _round_ratio(measurements, self.variant, "tallyboost-no-eval")
        if ratio is None:
            return Verdict(check, "", target, "not run")
        status = "" if self.under is None else _status(ratio - 1 < self.under)
        return Verdict(check, f"{ratio - 1:+.1%}", target, status)


@dataclass(frozen=True)
class RoundShare:
    """Reports the time of a round of `variant`, as a share of plain tallyboost's."""

    variant: str

    def judge(self, measurements: Measurements) -> Verdict:
        check = f"time per round of {self.variant}"
        ratio = _round_ratio(measurements, self.variant, "tallyboost")
        return Verdict(check, "", "", "not run") if ratio is None else Verdict(check, f"{ratio:.0%}", "", "")


@dataclass(frozen=True)
class BytesPerCell:
    """tallyboost's memory grows by `at_most` so many bytes for each cell of the table."""

    at_most: float

    def judge(self, measurements: Measurements) -> Verdict:
        check, target = "peak bytes a cell", f"<= {self.at_most:g}"
        ours = measurements.get("tallyboost", Measurement()).bytes_per_cell
        if ours is None:
            return Verdict(check, "", target, "not run")
        return Verdict(check, f"{ours:.2f}", target, _status(ours <= self.at_most))


@dataclass(frozen=True)
class LeastMemory:
    """tallyboost's memory grows by less than that of any of `peers`."""

    peers: tuple[str, ...]

    def judge(self, measurements: Measurements) -> Verdict:
        peaks = {name: each.peak_bytes for name, each in measurements.items() if each.peak_bytes is not None}
        present = [peer for peer in self.peers if peer in peaks]
        if "tallyboost" not in peaks or not present:
            return Verdict("memory over the leanest peer's", "", "< 1x", "not run")
        leanest = min(present, key=peaks.__getitem__)
        ratio = peaks["tallyboost"] / max(peaks[leanest], 1)
        status = _status(ratio < 1, complete=len(present) == len(self.peers))
        return Verdict(f"memory over {leanest}'s", f"{ratio:.2f}x", "< 1x", status)


Target = Speedup | LossGap | MetricCost | RoundShare | BytesPerCell | LeastMemory


def _round_ratio(measurements: Measurements, variant: str, baseline: str) -> float | None:
    """The median over pairs of rounds that ran back to back."""
    ours, theirs = (measurements.get(name, Measurement()).rounds for name in (variant, baseline))
    return median(map(truediv, ours, theirs)) if ours and theirs else None


def _seconds(measurements: Measurements) -> dict[str, float]:
    return {name: each.seconds for name, each in measurements.items() if each.seconds is not None}


def _status(met: bool, complete: bool = True) -> str:
    if not met:
        return "missed"
    return "met" if complete else "incomplete"
