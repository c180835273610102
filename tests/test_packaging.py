"""What users install works away from the checkout."""

import os
import subprocess
import sys
import zipfile

import tallyboost as tb
from benchmarks.speed.revisions import borrow_kernels
from tests.pages import ROOT


def run_python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_has_every_kernel_and_trains(tmp_path):
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        kernels = {path.relative_to(ROOT / "src").as_posix() for path in (ROOT / "src").rglob("*.cu*")}
        assert len(kernels) > 8
        assert {*kernels, "_tallyboost_command.py"} <= set(wheel.namelist())
    borrow_kernels(ROOT / "src", tmp_path / "site")  # test_first_run.py compiles them afresh
    script = "import runpy, sys, tallyboost; print(tallyboost.__file__); runpy.run_path(sys.argv[1])"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = run_python("-c", script, ROOT / "examples" / "demo.py", cwd=tmp_path, env=environment)
    assert output.startswith(str(tmp_path / "site"))
    assert float(output.split("Held-out accuracy:")[1].split()[0]) > 0.95


def test_importing_loads_no_compiler():
    script = (
        "import sys, tallyboost; print(*sorted({'numba', 'cupy', 'pyarrow.csv', 'dask'} & set(sys.modules)))"
    )
    assert run_python("-c", script).strip() == ""


def test_a_server_imports_nothing_that_the_smallest_set_up_leaves_out(tmp_path):
    rows = [{"plan": "ab"[i % 2], "day": f"2024-01-{i % 28 + 1:02}", "seats": i} for i in range(99)]
    tb.TallyRegressor(n_estimators=2).fit(rows, range(99)).save(tmp_path / "model")
    absent = ["pyarrow", "pandas", "rich", "xopen", "python_calamine", "charset_normalizer"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import tallyboost as tb; "
    script += f"print(tb.load('model').predict({rows[:1]}).tolist())"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert printed.stdout == f"{tb.load(tmp_path / 'model').predict(rows[:1]).tolist()}\n", printed.stderr
