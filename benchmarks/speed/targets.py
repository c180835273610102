"""What a workload must achieve, and the verdict on its measurements.

Times and losses are judged by their ratios alone, as the contenders may come from different runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.speed.measurement import Measurements

PEERS = ("xgboost", "lightgbm", "catboost", "py-boost")  # lightgbm-quantized is reported, but sets no bar


class Verdict(NamedTuple):
    check: str
    value: str
    target: str
    status: str  # "met", "missed", "not run" or "incomplete" (met, but a peer is absent)


@dataclass(frozen=True)
class Speedup:
    """tallyboost is `at_least` times as fast as the fastest of `peers`."""

    at_least: float
    peers: tuple[str, ...]

    def ratios(self, measurements: Measurements) -> dict[str, float]:
        return _known("time_ratio", self.peers, measurements)

    def judge(self, measurements: Measurements) -> Verdict:
        ratios, target = self.ratios(measurements), f">= {self.at_least:g}x"
        if not ratios:
            return Verdict("speed over the fastest peer", "", target, "not run")
        fastest = min(ratios, key=ratios.__getitem__)
        status = _status(ratios[fastest] >= self.at_least, complete=len(ratios) == len(self.peers))
        return Verdict(f"speed over {fastest}", f"{ratios[fastest]:.2f}x", target, status)


@dataclass(frozen=True)
class LossGap:
    """tallyboost's held-out loss exceeds the best peer's by `at_most` this share."""

    at_most: float = 0.01
    peers: tuple[str, ...] = PEERS

    def judge(self, measurements: Measurements) -> Verdict:
        ratios, target = _known("loss_ratio", self.peers, measurements), f"<= {self.at_most:+.0%}"
        if not ratios:
            return Verdict("loss over the best peer", "", target, "not run")
        best = min(ratios, key=ratios.__getitem__)
        gap = 1 / ratios[best] - 1
        complete = all(peer in ratios for peer in self.peers if peer in measurements)
        return Verdict(f"loss over {best}", f"{gap:+.2%}", target, _status(gap <= self.at_most, complete))


@dataclass(frozen=True)
class RoundCost:
    """A round of `variant` takes `under` this share longer than one with no eval set."""

    variant: str
    under: float

    def judge(self, measurements: Measurements) -> Verdict:
        check, target = f"metric cost in {self.variant}", f"< {self.under:+.0%}"
        ratio = _figure("time_ratio", self.variant, measurements)
        if ratio is None:
            return Verdict(check, "", target, "not run")
        return Verdict(check, f"{ratio - 1:+.1%}", target, _status(ratio - 1 < self.under))


@dataclass(frozen=True)
class Growth:
    """The workload takes `at_most` so many times as long as one of a tenth the size."""

    at_most: float

    def judge(self, measurements: Measurements) -> Verdict:
        return _time_over("tallyboost-tenth", "time over a tenth's", self.at_most, measurements)


@dataclass(frozen=True)
class Imports:
    """tallyboost takes `at_most` so many times as long as a process that imports `sklearn.ensemble`."""

    at_most: float

    def judge(self, measurements: Measurements) -> Verdict:
        return _time_over(
            "scikit-learn-import", "time over scikit-learn's import", self.at_most, measurements
        )


@dataclass(frozen=True)
class Seconds:
    """tallyboost takes `at_most` so long. None asks only that it works."""

    at_most: float | None

    def judge(self, measurements: Measurements) -> Verdict:
        target = "works" if self.at_most is None else f"<= {self.at_most:g} s"
        ours = _figure("seconds", "tallyboost", measurements)
        if ours is None:
            return Verdict("time", "", target, "not run")
        return Verdict("time", f"{ours:.2f} s", target, _status(self.at_most is None or ours <= self.at_most))


@dataclass(frozen=True)
class BytesPerCell:
    """tallyboost's memory grows by `at_most` so many bytes for each cell of the table."""

    at_most: float

    def judge(self, measurements: Measurements) -> Verdict:
        check, target = "peak bytes a cell", f"<= {self.at_most:g}"
        ours = _figure("bytes_per_cell", "tallyboost", measurements)
        if ours is None:
            return Verdict(check, "", target, "not run")
        return Verdict(check, f"{ours:.2f}", target, _status(ours <= self.at_most))


@dataclass(frozen=True)
class LeastMemory:
    """tallyboost's memory grows by less than a `share` of that of any of `peers`."""

    peers: tuple[str, ...]
    share: float = 1

    def judge(self, measurements: Measurements) -> Verdict:
        ours = _figure("peak_bytes", "tallyboost", measurements)
        peaks = _known("peak_bytes", self.peers, measurements)
        if ours is None or not peaks:
            return Verdict("memory over the leanest peer's", "", f"< {self.share:g}x", "not run")
        leanest = min(peaks, key=peaks.__getitem__)
        ratio = ours / max(peaks[leanest], 1)
        status = _status(ratio < self.share, complete=len(peaks) == len(self.peers))
        return Verdict(f"memory over {leanest}'s", f"{ratio:.2f}x", f"< {self.share:g}x", status)


Target = Speedup | LossGap | RoundCost | Growth | Imports | Seconds | BytesPerCell | LeastMemory


def _time_over(other: str, check: str, at_most: float, measurements: Measurements) -> Verdict:
    ratio, target = _figure("time_ratio", other, measurements), f"<= {at_most:g}x"
    if ratio is None:
        return Verdict(check, "", target, "not run")
    return Verdict(check, f"{1 / ratio:.2f}x", target, _status(1 / ratio <= at_most))


def _figure(field: str, name: str, measurements: Measurements) -> float | None:
    return getattr(measurements[name], field) if name in measurements else None


def _known(field: str, names: Iterable[str], measurements: Measurements) -> dict[str, float]:
    return {name: value for name in names if (value := _figure(field, name, measurements)) is not None}


def _status(met: bool, complete: bool = True) -> str:
    if not met:
        return "missed"
    return "met" if complete else "incomplete"
