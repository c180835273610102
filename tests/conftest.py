"""Gives each test its device: the machine as it is, or for tests marked `cuda`, a GPU or the emulator."""

import gc
import importlib
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import pytest

from tallyboost.prediction.first_calls import COMPILATION
from tests.emulator import build, state
from tests.emulator.real import has_gpu
from tests.emulator.swap import use_modules

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

_CACHE_FOLDER = pytest.StashKey[Path]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--cuda",
        choices=("auto", "gpu", "emulator"),
        default="auto",
        help="where tests marked cuda run; auto takes a GPU if there is one",
    )
    parser.addoption("--huge", action="store_true", help="also run the fits that take minutes and gigabytes")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("cuda") == "gpu" and not has_gpu():
        raise pytest.UsageError("--cuda=gpu was given, but CuPy finds no GPU.")
    # Other libraries' OpenMP threads spin while they wait, which is ruinous beside other test processes.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    config.addinivalue_line("markers", "slow: runs in `make test-all`, and not in `make test`")
    config.addinivalue_line("markers", "first: takes long, and needs none of the cached CPU kernels")
    config.addinivalue_line("markers", "huge: runs only with --huge")
    config.addinivalue_line("markers", "emulated: runs on the emulator even where there is a GPU")
    COMPILATION.is_awaited = True  # so that tests meet the same code, whatever the cache holds
    folder = tempfile.TemporaryDirectory(prefix="tallyboost-tests-")
    config.add_cleanup(folder.cleanup)
    config.stash[_CACHE_FOLDER] = Path(folder.name)


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if {"cupy", "emulator"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.cuda)
        if "emulator" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.emulated)
        if item.path.parent.name == "benchmarks" and item.path.name != "test_pages.py":
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("huge") and not item.config.getoption("huge"):
            item.add_marker(pytest.mark.skip(reason="needs --huge"))
    # One process starts on these while another fills a cold kernel cache, instead of both filling it.
    items.sort(key=lambda item: not item.get_closest_marker("first"))
    # The shared cluster stays up to the end, and tests that trace memory would count its threads' too.
    items.sort(key=lambda item: "three_processes" in getattr(item, "fixturenames", ()))


def pytest_collection_finish() -> None:
    gc.freeze()  # else every full collection visits all imported modules and all tests


# A hook and not a fixture, so that fixtures of wider scope are set up on the test's side of the swap too.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    emulated = _is_emulated(item)
    # The stand-in's cubins are no real cubins, so the two sides must never share a cache.
    cache_folder = item.config.stash[_CACHE_FOLDER] / ("emulated" if emulated else "real")
    with pytest.MonkeyPatch.context() as patch, use_modules(emulated=emulated):
        patch.setenv("TALLYBOOST_CACHE_DIR", str(cache_folder))
        if item.get_closest_marker("cuda"):
            patch.delenv("TALLYBOOST_DEVICE", raising=False)
            patch.setattr("tallyboost.training.memory.planner.SMALL_FIT", 0)  # all their tables are small
        else:
            patch.setenv("TALLYBOOST_DEVICE", "cpu")
        state.emulator.reset()
        return (yield)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if _is_emulated(item):
        build.require_compiler()


def _is_emulated(item: pytest.Item) -> bool:
    if "emulator" in getattr(item, "fixturenames", ()):
        return True
    if not item.get_closest_marker("cuda"):
        return False
    return item.config.getoption("cuda") == "emulator" or not has_gpu()


@pytest.fixture(autouse=True)
def interruptible() -> Iterator[None]:
    """A shell starts background jobs with SIGINT ignored, which the tests of Ctrl-C would inherit."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def cupy() -> ModuleType:
    """The real CuPy on a GPU, and the stand-in on the emulator."""
    return importlib.import_module("cupy")


@pytest.fixture
def emulator() -> state.Emulator:
    """Puts the test on the emulator even where there is a GPU, with its counters reset."""
    state.emulator.reset()
    return state.emulator


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request: pytest.FixtureRequest) -> str:
    return request.param
