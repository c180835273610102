"""Measuring memory from outside: the growth of a process's peak resident size."""

import ctypes
import gc
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def growth(work):
    """Return the most bytes that `work` adds, and those that it leaves behind."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # else memory that was freed earlier would serve unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work()
    return status("VmHWM") - before, status("VmRSS") - before


def in_new_process(module, *arguments, timeout=900):
    """Run a module of the tests, and return the JSON that it prints."""
    command = [sys.executable, "-m", module, *arguments]
    root = Path(__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
