"""The shapes, settings, contenders and targets of every workload."""

from dataclasses import replace

import joblib

from benchmarks.speed.targets import (
    BytesPerCell,
    Growth,
    Imports,
    LeastMemory,
    LossGap,
    RoundCost,
    Seconds,
    Speedup,
)
from benchmarks.speed.workload import THREADS, Workload

_DENSE = {"max_depth": 8}
_BINARY = {"task": "binary", "max_depth": 6, "eval_set": True}
_LEAFWISE = {"max_leaves": 128, "learning_rate": 0.08, "eval_set": True, "eval_metric": "r2"}
_OUTPUTS = {"max_depth": 6, "our_rounds": 125}

_RANKING = {"task": "ranking", "max_depth": 6, "rounds": 200}
_SURVIVAL = {"task": "survival", "max_depth": 6, "rounds": 100}
_SPARSE = {"row_entries": 50, "max_depth": 8, "rounds": 100}

_CPU_PEERS = ("xgboost", "lightgbm", "catboost")
_CPU = ("tallyboost", *_CPU_PEERS, "lightgbm-quantized")
_CPU_SAMPLING = ("tallyboost", *_CPU_PEERS, "xgboost-sampled", "lightgbm-goss")
_CUDA = ("tallyboost", "xgboost", "py-boost")
_CPU_MODES = (*_CPU_PEERS, "xgboost-vector-leaf", "lightgbm-quantized")
_CUDA_MODES = ("sketchboost", "xgboost", "xgboost-vector-leaf")
_BINNERS = ("tallyboost", "xgboost")
_DEVICES = ("tallyboost-cpu", "tallyboost-cuda")

_METRICS = {
    "case": "metrics",
    "by_round": True,
    "contenders": ("tallyboost-no-eval", "tallyboost", "tallyboost-custom-metric"),
}
_CUSTOM_METRIC_COST = RoundCost("tallyboost-custom-metric", 0.1)
_SAMPLED = tuple(
    f"tallyboost-{what}" for what in ("rows-0.5", "rows-0.25", "gradient-0.25", "columns-0.5", "columns-0.25")
)
_SAMPLING = {"optional": True, "by_round": True, "contenders": ("tallyboost", *_SAMPLED), "targets": ()}

_FEWER_THREADS = tuple(name for name, n in reversed(THREADS.items()) if n < joblib.cpu_count())

_SERVED = Workload("model", "cpu", 50_000, 96, (), (), rounds=500, **_DENSE)
_SERVED_ON_CUDA = replace(_SERVED, device="cuda")
_SERVERS = ("xgboost", "lightgbm")
_ROW_ROUTES = tuple(f"{peer}{route}" for peer in _SERVERS for route in ("", "-one-thread", "-estimator"))


def _small(device: str, **settings: object) -> list[Workload]:
    """Return the `small` workloads on synthetic tables. `small.real_workloads` has those on real ones."""
    shapes = [(3_000, 60, "regression"), (15_000, 20, "binary"), (50_000, 15, "regression")]
    return [
        Workload("small", device, rows, columns, case=f"generated {rows // 1000}k", task=task,
                 rounds=300, max_depth=6, **settings)
        for rows, columns, task in shapes
    ]  # fmt: skip


def _growth(device: str, rows: int) -> list[Workload]:
    contenders = ("tallyboost", "tallyboost-tenth")
    plain = Workload("growth", device, rows, 96, contenders, (Growth(12),), rounds=30, **_DENSE)
    return [
        replace(plain, case="rows", tenth="rows"),
        replace(plain, case="features", tenth="columns", rows=rows // 5, columns=500),
        replace(plain, case="outputs", tenth="outputs", rows=rows // 20, outputs=100, max_depth=6),
    ]


def _startup(case: str, seconds: float | None, cold: bool = False) -> Workload:
    return Workload("startup", "cpu", 0, 0, ("tallyboost",), (Seconds(seconds),), case, cold=cold, once=cold)


def _first(case: str, n_imports: float) -> Workload:
    contenders = ("tallyboost", "scikit-learn-import")
    return Workload("startup", "cpu", 0, 0, contenders, (Imports(n_imports),), case, cold=True)


def _like_dense(device: str, rows: int, columns: int, **settings: object) -> list[Workload]:
    """Return variations of `dense`, which check that its speed-up holds on other shapes."""
    dense = Workload("", device, rows, columns, optional=True, **_DENSE, **settings)
    return [
        replace(dense, name="weights", weighted=True),
        replace(dense, name="wide", rows=20_000, columns=500),
        replace(dense, name="shallow", max_depth=3),
        replace(dense, name="deep", max_depth=12),
    ]


WORKLOADS = (
    Workload("dense", "cpu", 1_000_000, 96, rounds=100, **_DENSE,
             contenders=_CPU,
             targets=(Speedup(3, _CPU_PEERS), LossGap(), BytesPerCell(1.5), LeastMemory(_CPU[1:]))),
    Workload("sampled", "cpu", 1_000_000, 96, rounds=100, **_DENSE, case="dense", sampled=True,
             contenders=_CPU_SAMPLING, targets=(Speedup(6, _CPU_PEERS), LossGap())),
    Workload("binary", "cpu", 1_000_000, 28, rounds=200, **_BINARY,
             contenders=_CPU, targets=(Speedup(2.5, _CPU_PEERS), LossGap())),
    Workload("sampled", "cpu", 1_000_000, 28, rounds=200, **_BINARY, case="binary", sampled=True,
             contenders=_CPU_SAMPLING, targets=(Speedup(3.5, _CPU_PEERS), LossGap())),
    Workload("leafwise", "cpu", 400_000, 250, rounds=100, **_LEAFWISE,
             contenders=_CPU, targets=(Speedup(3, _CPU_PEERS), LossGap())),
    Workload("leafwise", "cpu", 400_000, 250, rounds=100, **_LEAFWISE, **_METRICS,
             targets=(RoundCost("tallyboost", 0.03), _CUSTOM_METRIC_COST)),
    Workload("outputs", "cpu", 50_000, 50, outputs=100, rounds=100, max_depth=6, our_rounds=220,
             contenders=("tallyboost", *_CPU_MODES),
             targets=(Speedup(15, _CPU_MODES), LossGap(peers=_CPU_MODES))),
    *_small("cpu", contenders=_CPU, targets=(Speedup(1.2, _CPU_PEERS),)),
    Workload("search", "cpu", 200_000, 50, rounds=100,
             contenders=_CPU, targets=(Speedup(3, _CPU_PEERS), LossGap())),
    Workload("ranking", "cpu", 400_000, 60, **_RANKING,
             contenders=_CPU[:3], targets=(Speedup(2, _CPU_PEERS[:2]), LossGap(peers=_CPU_PEERS[:2]))),
    Workload("survival", "cpu", 1_000_000, 50, **_SURVIVAL,
             contenders=_CPU[:2], targets=(Speedup(2, ("xgboost",)), LossGap(peers=("xgboost",)))),
    Workload("sparse", "cpu", 100_000, 20_000, **_SPARSE, contenders=_CPU[:3],
             targets=(Speedup(3, _CPU_PEERS[:2]), LossGap(peers=_CPU_PEERS[:2]),
                      LeastMemory(("lightgbm",), 0.25))),
    Workload("binning", "cpu", 1_000_000, 96,
             contenders=_BINNERS, targets=(Speedup(5, ("xgboost",)),)),
    Workload("predict", "cpu", 1_000_000, 96, model=_SERVED,
             contenders=("tallyboost", *_SERVERS), targets=(Speedup(4, _SERVERS), LossGap())),
    Workload("predict", "cpu", 1_000, 96, model=_SERVED, case="row by row", row_by_row=True,
             contenders=("tallyboost", *_ROW_ROUTES), targets=(Speedup(4, _ROW_ROUTES),)),
    Workload("explain", "cpu", 2_000, 96, model=_SERVED,
             contenders=("tallyboost", *_SERVERS), targets=(Speedup(8, _SERVERS),)),
    Workload("interactions", "cpu", 500, 96, model=_SERVED,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(2, ("xgboost",)),)),
    *_growth("cpu", 1_000_000),
    Workload("growth", "cpu", 1_000_000, 96, rounds=30, **_DENSE, case="threads", threads=2,
             contenders=("tallyboost", "tallyboost-one-thread"),
             targets=(Speedup(1.8, ("tallyboost-one-thread",)),)),
    _startup("import", 0.3),
    _startup("first tree", 2),
    _first("first fit", 8),
    _first("first prediction", 1.5),
    _startup("read-only install", None, cold=True),
    *_like_dense("cpu", 1_000_000, 96, rounds=100,
                 contenders=_CPU, targets=(Speedup(2, _CPU_PEERS), LossGap())),
    Workload("sampling", "cpu", 1_000_000, 96, rounds=20, **_DENSE, **_SAMPLING),
    Workload("scaling", "cpu", 2_000_000, 96, rounds=30, **_DENSE, optional=True,
             contenders=("tallyboost", *_FEWER_THREADS), targets=()),

    Workload("dense", "cuda", 2_000_000, 80, rounds=300, **_DENSE,
             contenders=_CUDA, targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("sampled", "cuda", 2_000_000, 80, rounds=300, **_DENSE, case="dense", sampled=True,
             contenders=(*_CUDA[:2], "xgboost-sampled"), targets=(Speedup(5, ("xgboost",)), LossGap())),
    Workload("binary", "cuda", 11_000_000, 28, rounds=500, **_BINARY,
             contenders=_CUDA, targets=(Speedup(2, ("xgboost",)), LossGap())),
    Workload("sampled", "cuda", 11_000_000, 28, rounds=500, **_BINARY, case="binary", sampled=True,
             contenders=(*_CUDA[:2], "xgboost-sampled"), targets=(Speedup(4, ("xgboost",)), LossGap())),
    Workload("leafwise", "cuda", 10_000_000, 250, rounds=400, **_LEAFWISE,
             contenders=_CUDA[:2], targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("leafwise", "cuda", 10_000_000, 250, rounds=400, **_LEAFWISE, **_METRICS,
             targets=(_CUSTOM_METRIC_COST,)),
    Workload("outputs", "cuda", 1_000_000, 100, outputs=500, rounds=100, **_OUTPUTS,
             contenders=("tallyboost", "tallyboost-longer", *_CUDA_MODES),
             targets=(Speedup(3, ("sketchboost",)), LossGap(peers=_CUDA_MODES))),
    # Here `tallyboost` has device="auto". It chose well if it is within noise of the faster device.
    *_small("cuda", contenders=("tallyboost", *_DEVICES), targets=(Speedup(0.9, _DEVICES),)),
    Workload("search", "cuda", 200_000, 50, rounds=100,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("ranking", "cuda", 400_000, 60, **_RANKING,
             contenders=_CUDA[:2], targets=(Speedup(2, ("xgboost",)), LossGap(peers=("xgboost",)))),
    Workload("survival", "cuda", 1_000_000, 50, **_SURVIVAL,
             contenders=_CUDA[:2], targets=(LossGap(peers=("xgboost",)),)),
    Workload("sparse", "cuda", 100_000, 20_000, **_SPARSE,
             contenders=_CUDA[:2], targets=(Speedup(2, ("xgboost",)), LossGap(peers=("xgboost",)))),
    Workload("binning", "cuda", 10_000_000, 250,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
    Workload("binning", "cuda", 10_000_000, 250, case="from CuPy", cupy_input=True,
             contenders=_BINNERS, targets=(Speedup(2, ("xgboost",)),)),
    Workload("predict", "cuda", 10_000_000, 96, model=_SERVED_ON_CUDA,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(2, ("xgboost",)), LossGap())),
    Workload("predict", "cuda", 10_000_000, 96, model=_SERVED_ON_CUDA, case="from CuPy", cupy_input=True,
             contenders=("tallyboost", "xgboost"), targets=(Speedup(2, ("xgboost",)), LossGap())),
    *_growth("cuda", 10_000_000),
    *_like_dense("cuda", 2_000_000, 80, rounds=300,
                 contenders=_CUDA, targets=(Speedup(3, ("xgboost",)), LossGap())),
    Workload("sampling", "cuda", 2_000_000, 80, rounds=50, **_DENSE, **_SAMPLING),
)  # fmt: skip

DENSE = next(workload for workload in WORKLOADS if (workload.name, workload.device) == ("dense", "cpu"))
