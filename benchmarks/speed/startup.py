"""Start-up times, each measured in a new interpreter."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.worker import ROOT

_IMPORT = """
import sklearn, time
start = time.perf_counter()
import tallyboost
print(time.perf_counter() - start)
"""

_TABLE = """
import numpy as np, tallyboost as tb, time
X = np.random.default_rng(0).normal(size=(1000, 10)).astype(np.float32)
"""

_FIT = _TABLE + "tb.TallyRegressor(n_estimators=1, device='cpu').fit(X, X[:, 0]); print(time.time())"


def time_import(source: Path) -> float:
    """Time the import of tallyboost after that of scikit-learn."""
    return float(_python(_IMPORT, source).stdout)


def time_first_tree(source: Path, **environment: str) -> float:
    """Time from the interpreter's launch to its first tree."""
    launch = time.time()
    return float(_python(_FIT, source, **environment).stdout.split()[-1]) - launch


def time_readme(source: Path) -> float:
    """Time the README's first example with an empty cache."""
    example = (ROOT / "README.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    with TemporaryDirectory() as folder:
        return _time_process(f"import os; os.chdir({folder!r})\n{example}", source, NUMBA_CACHE_DIR=folder)


def time_first_prediction(source: Path) -> float:
    """Time a process that loads a default model and predicts ten rows, with an empty cache."""
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "model.tally"))
        _python(f"{_TABLE}tb.TallyRegressor(device='cpu').fit(X, X[:, 0] * X[:, 1]).save({path!r})", source)
        return _time_process(f"{_TABLE}tb.load({path!r}).predict(X[:10])", source, NUMBA_CACHE_DIR=folder)


def time_scikit_learn(source: Path) -> float:
    return _time_process("import sklearn.ensemble", source)


def _time_process(script: str, source: Path, **environment: str) -> float:
    start = time.perf_counter()
    _python(script, source, **environment)
    return time.perf_counter() - start


def time_read_only_install(source: Path) -> float:
    """Time a fit with no cache. Permissions do not stop root, so files block the cache's folders."""
    with TemporaryDirectory() as name:
        install = shutil.copytree(source, Path(name, "site"), ignore=shutil.ignore_patterns("__pycache__"))
        for folder in [install, *(path for path in install.rglob("*") if path.is_dir())]:
            (folder / "__pycache__").touch()
        homes = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TALLYBOOST_CACHE_DIR")
        return time_first_tree(install, **dict.fromkeys(homes, str(install / "__pycache__")))


def _python(script: str, source: Path, **environment: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONPATH": str(source), **environment}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an install comes with its bytecode
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
    return done


STARTUPS: dict[str, Callable[[Path], float]] = {
    "import": time_import,
    "first tree": time_first_tree,
    "first fit": time_readme,
    "first prediction": time_first_prediction,
    "read-only install": time_read_only_install,
}
