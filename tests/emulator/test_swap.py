"""Each test sees the CuPy that it should, and its own side's copy of the CUDA back end."""

import importlib
import os
import sys
from types import ModuleType

from tests.emulator import standin
from tests.emulator.real import real_cupy
from tests.emulator.swap import use_modules


def test_an_unmarked_test_sees_the_machine_as_it_is():
    assert sys.modules.get("cupy") is not standin
    assert os.environ["TALLYBOOST_DEVICE"] == "cpu"


def test_an_emulated_test_imports_the_standin_and_can_still_reach_the_real_cupy(emulator, request):
    from cupy.cuda import nvrtc

    assert nvrtc is standin.cuda.nvrtc
    assert request.node.get_closest_marker("cuda")
    assert real_cupy() is not standin
    assert importlib.import_module("cupy") is standin


def test_each_side_keeps_its_own_backend(emulator, monkeypatch):
    backends = importlib.import_module("tallyboost.backends")
    emulated_backend = ModuleType("tallyboost.backends.cuda")
    monkeypatch.setitem(sys.modules, emulated_backend.__name__, emulated_backend)
    monkeypatch.setattr(backends, "cuda", emulated_backend, raising=False)
    with use_modules(emulated=False):
        assert sys.modules.get(emulated_backend.__name__) is not emulated_backend
        assert getattr(backends, "cuda", None) is not emulated_backend
    assert backends.cuda is sys.modules[emulated_backend.__name__] is emulated_backend
