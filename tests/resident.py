"""Measuring a process from outside: the growth of its resident size, and the threads that fits leave.

Resident size means little in pytest's own process. Earlier tests leave the heap in fragments and partly in
huge pages, which can treble what the same fit touches. So it is measured in a new process.
"""

import ctypes
import gc
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def status(field):
    assert "PYTEST_CURRENT_TEST" not in os.environ, "measure resident memory in a new process"
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def growth(work):
    """Return the most bytes that `work` adds, and those that it leaves behind."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # else memory that was freed earlier would serve unseen
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before, status("VmRSS") - before


def in_new_process(target, *arguments, timeout=900):
    """Return what a function of the tests returns, or the JSON that one of their modules prints."""
    if callable(target):
        call = f"from {target.__module__} import {target.__name__} as f; print(json.dumps(f(*sys.argv[1:])))"
        command = [sys.executable, "-c", f"import json, sys; {call}", *arguments]
    else:
        command = [sys.executable, "-m", target, *arguments]
    root, env = Path(__file__).parents[1], {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def leaving_no_threads():
    """Fail if a thread that tallyboost starts in the block outlives it. Others may come and go."""
    before = set(threading.enumerate())
    yield
    assert not [each for each in set(threading.enumerate()) - before if each.name == "tallyboost"]
