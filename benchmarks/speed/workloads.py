"""The shapes, settings, contenders and targets of every workload."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from benchmarks.speed.targets import (
    BytesPerCell,
    LeastMemory,
    LossGap,
    MetricCost,
    RoundShare,
    Speedup,
    Target,
)

MAX_BIN = 255
MAX_HELD_OUT_ROWS = 200_000
WARM_UP_ROUNDS = 3


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    rows: int
    columns: int
    contenders: tuple[str, ...]
    targets: tuple[Target, ...]
    variants: tuple[str, ...] = ()  # of tallyboost, compared round by round and not as whole fits
    task: str = "regression"
    outputs: int = 1
    rounds: int = 0  # 0 bins the data and stops
    our_rounds: int | None = None  # tallyboost's, where it may take more than the peers
    learning_rate: float = 0.1
    max_depth: int | None = None
    max_leaves: int | None = None  # if given, trees grow leaf by leaf
    eval_set: bool = False
    eval_metric: str | None = None  # tallyboost's. Peers evaluate their own loss, which is as much work.
    cupy_input: bool = False
    model: "Workload | None" = None  # if given, this fit is not timed, and its model answers for `rows`
    row_by_row: bool = False  # a call for each row

    @property
    def eval_rows(self) -> int:
        return self.rows // 5 if self.eval_set else 0

    @property
    def held_out_rows(self) -> int:
        return min(self.rows, MAX_HELD_OUT_ROWS) if self.rounds else 0

    @property
    def cells(self) -> int:
        """In the tables that a fit is given."""
        return (self.rows + self.eval_rows) * self.columns

    @property
    def title(self) -> str:
        outputs = f", {self.outputs} outputs" if self.outputs > 1 else ""
        rounds = f", {self.rounds} rounds" if self.rounds else ""
        ours = f" ({self.our_rounds} for tallyboost)" if self.our_rounds else ""
        source = ", from CuPy arrays" if self.cupy_input else ""
        trees = f", {self.model.rounds} trees of depth {self.model.max_depth}" if self.model else ""
        calls = ", one row at a time" if self.row_by_row else ""
        details = f"{outputs}{rounds}{ours}{trees}{calls}{source}"
        return f"{self.name} on {self.device}: {self.rows:,} x {self.columns}{details}"

    def only(self, names: Collection[str]) -> "Workload":
        contenders = tuple(name for name in self.contenders if name in names)
        variants = tuple(name for name in self.variants if name in names)
        return replace(self, contenders=contenders, variants=variants if len(variants) > 1 else ())

    def capped(self, rows: int, rounds: int) -> "Workload":
        rounds = min(self.rounds, rounds)
        ours = self.our_rounds and round(self.our_rounds * rounds / self.rounds)
        return replace(self, rows=min(self.rows, rows), rounds=rounds, our_rounds=ours)

    def quick(self) -> "Workload":
        """Small enough to show in seconds that everything runs. Its ratios say little."""
        rows = min(20_000 if self.outputs == 1 and self.name != "search" else 2_000, self.rows // 10)
        return replace(self.capped(rows, rounds=10), model=self.model and self.model.quick())

    def warm_up(self, most_rows: int) -> "Workload":
        """A search's many binnings, and a whole model's answers, cost as much in a warm-up as in a run."""
        rows = self.rows // 10 if self.model or self.name == "search" else self.rows
        return self.capped(min(rows, most_rows), WARM_UP_ROUNDS)


_DENSE = {"max_depth": 8}
_BINARY = {"task": "binary", "max_depth": 6, "eval_set": True}
_LEAFWISE = {"max_leaves": 128, "learning_rate": 0.08, "eval_set": True, "eval_metric": "r2"}
_OUTPUTS = {"max_depth": 6, "our_rounds": 125}

_CPU_PEERS = ("xgboost", "lightgbm", "catboost")
_CPU = ("tallyboost", *_CPU_PEERS, "lightgbm-quantized")
_CUDA = ("tallyboost", "xgboost", "py-boost")
_CPU_MODES = (*_CPU_PEERS, "xgboost-vector-leaf", "lightgbm-quantized")
_CUDA_MODES = ("sketchboost", "xgboost", "xgboost-vector-leaf")
_BINNERS = ("tallyboost", "xgboost")

_METRICS = ("tallyboost", "tallyboost-no-eval", "tallyboost-custom-metric")
_CUSTOM_METRIC_COST = MetricCost(0.1, "tallyboost-custom-metric")
_SAMPLED = tuple(
    f"tallyboost-{what}" for what in ("rows-0.5", "rows-0.25", "gradient-0.25", "columns-0.5", "columns-0.25")
)
_SAMPLING = {
    "contenders": (),
    "variants": ("tallyboost", *_SAMPLED),
    "targets": tuple(map(RoundShare, _SAMPLED)),
}

_SERVED = Workload("model", "cpu", 50_000, 96, (), (), rounds=500, **_DENSE)
_SERVED_ON_CUDA = replace(_SERVED, device="cuda")
_SERVERS = ("xgboost", "lightgbm")
_ROW_ROUTES = tuple(f"{peer}{route}" for peer in _SERVERS for route in ("", "-one-thread", "-estimator"))

WORKLOADS = (
    Workload("dense", "cpu", 1_000_000, 96, rounds=100, **_DENSE,
             contenders=_CPU,
             targets=(Speedup(2, _CPU_PEERS), LossGap(), BytesPerCell(1.5), LeastMemory(_CPU[1:]))),
    Workload("binary", "cpu", 1_000_000, 28, rounds=200, **_BINARY,
             contenders=_CPU, targets=(Speedup(2, _CPU_PEERS), LossGap())),
    Workload("leafwise", "cpu", 400_000, 250, rounds=100, **_LEAFWISE,
             contenders=_CPU, variants=_METRICS,
             targets=(Speedup(2, ("lightgbm",)), LossGap(), MetricCost(0.03), _CUSTOM_METRIC_COST)),
    Workload("outputs", "cpu", 50_000, 50, outputs=100, rounds=100, **_OUTPUTS,
             contenders=("tallyboost", "tallyboost-longer", *_CPU_MODES),
             targets=(Speedup(15, _CPU_MODES), LossGap(peers=_CPU_MODES))),
    Workload("sampling", "cpu", 1_000_000, 96, rounds=20, **_DENSE, **_SAMPLING),
    Workload("binning", "cpu", 1_000_000, 96,
             contenders=_BINNERS, targets=(Speedup(5, ("xgboost",)),)),
    Workload("search", "cpu", 200_000, 50, rounds=100,
             contenders=_CPU, targets=(Speedup(3, _CPU_PEERS), LossGap())),
    Workload("predict", "cpu", 1_000_000, 96, model=_SERVED,
             contenders=("tallyboost", *_SERVERS), targets=(Speedup(2, _SERVERS), LossGap())),
    Workload("predict", "cpu", 1_000, 96, model=_SERVED, row_by_row=True,
             contenders=("tallyboost", *_ROW_ROUTES), targets=(Speedup(3, _ROW_ROUTES),)),
    Workload("explain", "cpu", 2_000, 96, model=_SERVED,
             contenders=("tallyboost", *_SERVERS), targets=(Speedup(2, _SERVERS),)),

    Workload("dense", "cuda", 2_000_000, 80, rounds=300, **_DENSE,
             contenders=_CUDA, targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("binary", "cuda", 11_000_000, 28, rounds=500, **_BINARY,
             contenders=_CUDA, targets=(Speedup(2, ("xgboost",)), LossGap())),
    Workload("leafwise", "cuda", 10_000_000, 250, rounds=400, **_LEAFWISE,
             contenders=_CUDA, variants=_METRICS,
             targets=(Speedup(2, ("xgboost",)), LossGap(), MetricCost(None), _CUSTOM_METRIC_COST)),
    Workload("outputs", "cuda", 1_000_000, 100, outputs=500, rounds=100, **_OUTPUTS,
             contenders=("tallyboost", "tallyboost-longer", *_CUDA_MODES),
             targets=(Speedup(3, ("sketchboost",)), LossGap(peers=_CUDA_MODES))),
    Workload("sampling", "cuda", 2_000_000, 80, rounds=50, **_DENSE, **_SAMPLING),
    Workload("binning", "cuda", 10_000_000, 250,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
    Workload("binning", "cuda", 10_000_000, 250, cupy_input=True,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
    Workload("search", "cuda", 200_000, 50, rounds=100,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("predict", "cuda", 10_000_000, 96, model=_SERVED_ON_CUDA,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(2, ("xgboost",)), LossGap())),
    Workload("predict", "cuda", 10_000_000, 96, model=_SERVED_ON_CUDA, cupy_input=True,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(2, ("xgboost",)), LossGap())),
)  # fmt: skip
