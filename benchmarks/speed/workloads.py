"""The shapes, settings, contenders and targets of every workload."""

from dataclasses import dataclass, replace

from benchmarks.speed.targets import LossGap, MetricCost, Speedup, Target

MAX_BIN = 255
MAX_HELD_OUT_ROWS = 200_000


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    rows: int
    columns: int
    contenders: tuple[str, ...]
    targets: tuple[Target, ...]
    task: str = "regression"
    rounds: int = 0  # 0 bins the data and stops
    learning_rate: float = 0.1
    max_depth: int | None = None
    max_leaves: int | None = None  # if given, trees grow leaf by leaf
    eval_set: bool = False
    eval_metric: str | None = None  # tallyboost's. Peers evaluate their own loss, which is as much work.
    cupy_input: bool = False

    @property
    def eval_rows(self) -> int:
        return self.rows // 5 if self.eval_set else 0

    @property
    def held_out_rows(self) -> int:
        return min(self.rows, MAX_HELD_OUT_ROWS) if self.rounds else 0

    @property
    def title(self) -> str:
        rounds = f", {self.rounds} rounds" if self.rounds else ""
        source = ", from CuPy arrays" if self.cupy_input else ""
        return f"{self.name} on {self.device}: {self.rows:,} x {self.columns}{rounds}{source}"

    def capped(self, rows: int, rounds: int) -> "Workload":
        return replace(self, rows=min(self.rows, rows), rounds=min(self.rounds, rounds))

    def quick(self) -> "Workload":
        """Small enough to show in seconds that everything runs. Its ratios say little."""
        return self.capped(rows=20_000, rounds=10)


_DENSE = {"max_depth": 8}
_BINARY = {"task": "binary", "max_depth": 6, "eval_set": True}
_LEAFWISE = {"max_leaves": 128, "learning_rate": 0.08, "eval_set": True, "eval_metric": "r2"}

_CPU_PEERS = ("xgboost", "lightgbm", "catboost")
_CPU = ("tallyboost", *_CPU_PEERS, "lightgbm-quantized")
_CUDA = ("tallyboost", "xgboost", "py-boost")
_BINNERS = ("tallyboost", "xgboost")

WORKLOADS = (
    Workload("dense", "cpu", 1_000_000, 96, rounds=100, **_DENSE,
             contenders=_CPU, targets=(Speedup(2, _CPU_PEERS), LossGap())),
    Workload("binary", "cpu", 1_000_000, 28, rounds=200, **_BINARY,
             contenders=_CPU, targets=(Speedup(2, _CPU_PEERS), LossGap())),
    Workload("leafwise", "cpu", 400_000, 250, rounds=100, **_LEAFWISE,
             contenders=(*_CPU, "tallyboost-no-eval"),
             targets=(Speedup(2, ("lightgbm",)), LossGap(), MetricCost(0.03))),
    Workload("binning", "cpu", 1_000_000, 96,
             contenders=_BINNERS, targets=(Speedup(5, ("xgboost",)),)),

    Workload("dense", "cuda", 2_000_000, 80, rounds=300, **_DENSE,
             contenders=_CUDA, targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("binary", "cuda", 11_000_000, 28, rounds=500, **_BINARY,
             contenders=_CUDA, targets=(Speedup(2, ("xgboost",)), LossGap())),
    Workload("leafwise", "cuda", 10_000_000, 250, rounds=400, **_LEAFWISE,
             contenders=(*_CUDA, "tallyboost-no-eval"),
             targets=(Speedup(2, ("xgboost",)), LossGap(), MetricCost(None))),
    Workload("binning", "cuda", 10_000_000, 250,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
    Workload("binning", "cuda", 10_000_000, 250, cupy_input=True,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
)  # fmt: skip
