"""One contender's figures on one workload."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Measurement:
    seconds: float | None = None  # the median of the runs
    spread: float | None = None  # their range, as a share of that
    runs: list[float] = field(default_factory=list)
    loss: float | None = None  # on held-out rows
    peak_bytes: int | None = None  # how far the training device's memory grew
    bytes_per_cell: float | None = None
    time_ratio: float | None = None  # over the first contender's, in the same run
    loss_ratio: float | None = None  # likewise
    capped_at: int | None = None  # if given, the times are estimates from fits of so many rounds
    leaves_per_tree: float | None = None  # of a model that was trained beforehand
    fingerprint: str | None = None  # of what tallyboost made
    not_run: str | None = None  # the reason

    def add_run(self, seconds: float) -> None:
        self.runs.append(seconds)
        self.seconds = median(self.runs)
        if len(self.runs) > 1:
            self.spread = (max(self.runs) - min(self.runs)) / self.seconds

    def set_beside(self, ours: "Measurement") -> None:
        if self.seconds and ours.seconds:
            self.time_ratio = self.seconds / ours.seconds
        if self.loss and ours.loss:
            self.loss_ratio = self.loss / ours.loss


Measurements = dict[str, Measurement]
