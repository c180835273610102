"""The first fit and the first predictions after an install, when no kernel is compiled."""

import os
import re
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends.protocol import MAY_COMPILE, NotCompiledError
from tallyboost.prediction.first_calls import COMPILATION, Compilation
from tests.model import samples
from tests.pages import blocks
from tests.problems import random_case, refusal
from tests.seeds import sweep

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np, tallyboost as tb

X = np.random.default_rng(0).normal(size=(50_000, 4))
for verbose in (False, False, False, 1000):
    print("fit", file=sys.stderr)
    threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        tb.TallyRegressor(n_estimators=10**6, verbose=verbose).fit(X, X[:, 0])
    except KeyboardInterrupt:
        continue
assert tb.TallyRegressor(verbose=1000).fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99
"""


def run(script, cache, *arguments, **variables):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache), **variables}
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_usual_kernels_are_listed_as_a_default_fit_uses_them():
    script = """
import numpy as np, tallyboost as tb
from tallyboost.backends.cpu.usual_kernels import usual_kernels

X = np.random.default_rng(0).normal(size=(300, 4))
tb.TallyClassifier(n_jobs=1).fit(X, X[:, 0] > X[:, 1])
for kernel, arguments in usual_kernels():
    used = list(kernel.__wrapped__.overloads)
    kernel.compile(*arguments)
    assert used == list(kernel.__wrapped__.overloads), kernel.__wrapped__
"""
    run(script, os.environ.get("NUMBA_CACHE_DIR", ""))


COUNTING = """
import numpy as np, sys, time, tallyboost as tb
from numba.core import event

compiled = event.RecordingListener()
event.register("numba:compile", compiled)
X = np.random.default_rng(0).normal(size=(3000, 4))
"""


@pytest.mark.first
def test_a_daemonic_worker_of_a_script_without_a_main_guard_shares_the_compiling(tmp_path):
    (tmp_path / "script.py").write_text(f"""{COUNTING}
import multiprocessing
from tallyboost.backends.cpu.usual_kernels import usual_kernels

def work():
    print(tb.TallyRegressor(n_estimators=3, n_jobs=2).fit(X, X[:, 0]).model_.fingerprint())
    here = {{started.data["dispatcher"] for _, started in compiled.buffer}}
    print(sum(kernel.__wrapped__ not in here for kernel, _ in usual_kernels()) > 2)

print("once", flush=True)
worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
worker.start(), worker.join()
""")
    printed = run(
        "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')",
        tmp_path,
        tmp_path / "script.py",
    )
    X = np.random.default_rng(0).normal(size=(3000, 4))
    assert printed.split() == [
        "once",
        tb.TallyRegressor(n_estimators=3).fit(X, X[:, 0]).model_.fingerprint(),
        "True",
    ]


@pytest.mark.first
def test_a_server_answers_without_compiling_until_that_pays_and_then_compiles_meanwhile(tmp_path):
    script = f"""{COUNTING}
from tallyboost.prediction.first_calls import COMPILATION
from tests.model import samples

model, rows = tb.load(samples.CURRENT / "crosses.tally"), samples.table(10)
first = model.predict(rows).tolist()
assert not compiled.buffer
while not compiled.buffer:
    time.sleep(0.02)
    assert model.predict(rows).tolist() == first
n_meanwhile = 0
while COMPILATION.under_way.locked():
    n_meanwhile += model.predict(rows).tolist() == first
assert n_meanwhile > 1
sys.modules["tallyboost.prediction.uncompiled"] = None
assert model.predict(rows).tolist() == first
"""
    run(script, tmp_path)


def test_a_tight_loop_waits_for_the_compiler_after_a_few_calls():
    compilation, compiled = Compilation(), []

    def kernels():
        if not (compiled or MAY_COMPILE.get()):
            raise NotCompiledError
        compiled.append(threading.current_thread())
        return "kernels"

    answers = [compilation.run(kernels, lambda: time.sleep(0.005) or "plain") for _ in range(34)]
    assert answers == ["plain"] * 32 + ["kernels"] * 2
    assert set(compiled) == {threading.current_thread()}


@pytest.mark.parametrize("name", samples.NAMES)
def test_numpy_gives_the_kernels_bits(name, monkeypatch):
    model, rows = tb.load(samples.CURRENT / f"{name}.tally"), samples.table(40)
    expected = samples.answers(model), model.apply(rows).tolist()
    monkeypatch.setattr(COMPILATION, "run", lambda _, plain, *given: plain(*given))
    monkeypatch.setattr("tallyboost.prediction.uncompiled._PIECE_CELLS", 100)
    assert (samples.answers(model), model.apply(rows).tolist()) == expected


@sweep(range(40), quick=range(8))
def test_numpy_gives_the_kernels_bits_for_any_model(seed, monkeypatch):
    model, arguments = random_case(seed, 300)
    if refusal(model, arguments["y"]):
        model.set_params(monotone_constraints=None, sketch="auto", subsample=0.5)
    rows = arguments["X"][:30].astype([np.float32, np.float64][seed % 2])
    rows[0, 0], rows[1, 0] = np.inf, -np.inf
    predict = getattr(model.set_params(n_estimators=12).fit(**arguments), "predict_proba", model.predict)
    expected = predict(rows)
    monkeypatch.setattr(COMPILATION, "run", lambda _, plain, *given: plain(*given))
    assert predict(rows).tobytes() == expected.tobytes()


@pytest.mark.slow
def test_the_compile_command_fills_a_cache_that_serves_in_another_folder_on_another_cpu(tmp_path):
    (recipe,) = blocks("docs/deploying.md", "dockerfile")
    (command,) = re.findall(r"ENV NUMBA_CACHE_DIR=\S+\nRUN tallyboost (.*)", recipe)
    run("import sys, tallyboost.cli; sys.exit(tallyboost.cli.main())", tmp_path / "built", *command.split())
    (tmp_path / "built").rename(tmp_path / "image")
    script = f"""{COUNTING}
import pandas as pd

frame = pd.DataFrame(X).add_prefix("x").assign(text=["a" * int(abs(x) * 20) for x in X[:, 0]])
for table in (X, X.astype(np.float32), frame):
    for y in (X[:, 1], X[:, 1] > 0, X[:, :3].argmax(1)):
        model = (tb.TallyRegressor if y.dtype == float else tb.TallyClassifier)(effort="fast").fit(table, y)
        model.predict(table), model.predict(table[:1]), model.shap_values(table[:5])
print(model.model_.fingerprint(), {{started.data["dispatcher"] for _, started in compiled.buffer}} or "")
"""
    (fingerprint,) = run(script, tmp_path / "image", NUMBA_CPU_NAME="generic").split()
    assert run(script, os.environ.get("NUMBA_CACHE_DIR", "")).startswith(fingerprint)


@pytest.mark.first
@pytest.mark.parametrize("finishes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_compiling_can_be_interrupted_and_is_announced_only_if_verbose(tmp_path, finishes):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            notice = "tallyboost: compiling CPU kernels; later runs reuse them\n"
            assert [process.stderr.readline() for _ in range(5)] == ["fit\n"] * 4 + [notice]
            if finishes:
                assert (process.communicate(timeout=300)[1], process.returncode) == ("", 0)
        finally:
            process.kill()
