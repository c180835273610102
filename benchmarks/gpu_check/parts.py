"""The parts of the check and their steps, the most valuable first."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec

import joblib


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    is_benchmark: bool = False  # it takes `--output`, and writes a results file there
    needs: tuple[str, ...] = ()  # Python packages


def parts(rehearsal: bool) -> dict[str, list[Step]]:
    """Return each part's steps. A rehearsal is a dry run of them, on the emulator and at tiny sizes."""

    def pytest(name: str, marks: str, *arguments: str) -> Step:
        place = f"--cuda={'emulator' if rehearsal else 'gpu'}"
        options = ("-q", "--tb=short", "-rfEs", "-p", "tests.skip_missing", place, "-m", marks)
        return Step(name, (sys.executable, "-m", "pytest", *options, *arguments), needs=("pytest",))

    def sanitizer(tool: str) -> Step:
        # CuPy asks for attributes that a GPU may lack, so an error from the API is no fault.
        options = (f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no")
        checker = (
            () if rehearsal else ("compute-sanitizer", *options)
        )  # the emulator makes such checks itself
        return Step(tool, (*checker, sys.executable, "-m", "tests.backends.every_kernel"))

    def harness(*arguments: str) -> tuple[str, ...]:
        return sys.executable, "-m", "benchmarks", *arguments, *(["--quick"] if rehearsal else [])

    def fingerprint(workload: str, share: float) -> Step:
        return Step(workload, harness("fingerprints", workload, f"--share={1 if rehearsal else share}"))

    def timed(workload: str, *options: str, device: str = "cuda") -> Step:
        once = ["--repeats=1"] if rehearsal else []
        return Step(
            workload, harness("run", workload, f"--device={device}", *options, *once), is_benchmark=True
        )

    on_gpu = "cuda and not emulated and not huge"
    processes = (
        (f"--numprocesses={min(joblib.cpu_count(), 8)}",) if find_spec("xdist") and not rehearsal else ()
    )
    core = ("tests/backends/test_contract.py", "tests/backends/test_cuda_fits.py")
    # Compiling needs no GPU, and the benchmarks' tests read the driver's memory, so they must run alone.
    apart = (*core, "tests/backends/test_cuda_compiles.py", "tests/benchmarks")
    few = ("-k", "no_split or gpu_input or doctor") if rehearsal else ()
    return {
        "tests": [
            pytest("kernels", on_gpu, *processes, *few, *core),
            pytest("others", on_gpu, *processes, *few, *(f"--ignore={path}" for path in apart)),
            pytest("harness", on_gpu, "tests/benchmarks"),
        ],
        "sanitizer": list(map(sanitizer, ["memcheck", "synccheck", "racecheck"])),
        "fingerprints": [
            fingerprint("dense", 1),
            *(fingerprint(workload, 0.1) for workload in ("binary", "outputs", "weights", "deep", "predict")),
            *(fingerprint(workload, 0.1) for workload in ("ranking", "survival", "sparse")),
        ],
        "speed": list(map(timed, ["dense", "binary", "sampled", "small", "search", "predict"])),
        "huge": [fingerprint("leafwise", 0.05), pytest("batches", "cuda and huge", "--huge")],
        "leafwise": [timed("leafwise", "--cap=xgboost=100")],
        "outputs": [timed("outputs", "--cap=xgboost=2", "--cap=xgboost-vector-leaf=2"), timed("binning")],
        "shapes": list(map(timed, ["growth", "sampling", "weights", "wide", "shallow", "deep"])),
        "orderings": list(map(timed, ["ranking", "survival"])),
        "sparse": [timed("sparse")],
        "scaling": [timed("scaling", device="cpu")],
    }
