"""A kernel whose file is stale or damaged, or cannot be written, is compiled again."""

import errno
import importlib
import os
import shutil
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from unittest import mock

import numba
import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends.cpu.runtime import jit, kernel_cache

PACKAGE = Path(tb.__file__).parent
DAMAGES = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "a zeroed page": lambda data: data[:512] + bytes(min(4096, len(data) - 512)) + data[4608:],
    "a flipped bit": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
}


def triple(number):
    return 3 * number


def is_compiled_anew(number=5):
    """Each new dispatcher looks on the disk, as a new process would."""
    kernel = jit.kernel(triple)
    assert kernel(number) == 3 * number
    return bool(kernel.__wrapped__.stats.cache_misses)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.core.config.reload_config()
    yield tmp_path
    monkeypatch.undo()
    numba.core.config.reload_config()


def fail_to_write(monkeypatch, code):
    write = Path.write_bytes

    def write_part(path, data):
        if path.parts[1] == "proc":
            return write(path, data)
        write(path, data[:9])
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", write_part)


def test_a_damaged_or_stale_file_is_replaced(folder, monkeypatch):
    assert [is_compiled_anew(), is_compiled_anew()] == [True, False]
    (path,) = folder.glob("*/*")
    for damage in DAMAGES.values():
        path.write_bytes(damage(path.read_bytes()))
        assert [is_compiled_anew(), is_compiled_anew()] == [True, False]
    monkeypatch.setattr(kernel_cache, "_VERSION", b"other sources")
    assert [is_compiled_anew(), is_compiled_anew()] == [True, False]
    assert list(folder.glob("*/*")) == [path]


def test_the_code_for_one_signature_never_serves_another(folder):
    assert is_compiled_anew(5)
    (for_integers,) = folder.glob("*/*")
    assert is_compiled_anew(0.5)
    (for_floats,) = set(folder.glob("*/*")) - {for_integers}
    shutil.copy(for_integers, for_floats)
    assert [is_compiled_anew(0.5), is_compiled_anew(5)] == [True, False]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_nothing_only_costs_compiling(folder, monkeypatch, code):
    fail_to_write(monkeypatch, code)
    assert [is_compiled_anew(), is_compiled_anew()] == [True, True]
    assert not list(folder.glob("*/*"))


def test_a_folder_that_has_become_read_only_is_still_read(folder, monkeypatch):
    assert is_compiled_anew()
    kernel_cache._folders.cache_clear()
    monkeypatch.setattr(kernel_cache, "scratch_folder", mock.Mock(side_effect=PermissionError))
    assert [is_compiled_anew(), is_compiled_anew(0.5), is_compiled_anew(0.5)] == [False, True, True]
    kernel_cache._folders.cache_clear()


def test_the_hash_covers_what_kernels_can_reach_and_not_the_layers_above():
    sources = kernel_cache.kernel_sources(PACKAGE)
    reached = set()
    for path in PACKAGE.glob("backends/cpu/**/[!_]*.py"):
        module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for value in (module, *vars(module).values()):
            value = getattr(value, "py_func", value)
            if isinstance(value, type | FunctionType):
                value = sys.modules[value.__module__]
            if isinstance(value, ModuleType) and value.__name__.startswith("tallyboost."):
                reached.add(Path(value.__file__).relative_to(PACKAGE).as_posix())
    assert {"exact/hashing.py", "exact/formulas.py", "losses/objective.py"} <= reached <= set(sources)
    assert "exact/portable.py" in sources
    assert not [name for name in sources if name.startswith(("estimators/", "data/", "training/"))]


def test_the_hash_follows_imports_of_imports(tmp_path):
    texts = {
        "backends/cpu/a.py": "from tallyboost import (\n first,\n)\nfrom tallyboost.part import N  # unused",
        "first.py": "from tallyboost.part.second import LIMIT\n",
        "part/__init__.py": "N = 1",
        "part/second.py": "LIMIT = 2",
    }
    for name, text in {**texts, "part/unused.py": "", "__init__.py": ""}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert kernel_cache.kernel_sources(tmp_path) == texts


@pytest.fixture
def predict_on_a_gpu(cupy, tmp_path, monkeypatch):
    """Load the kernels as a new process would, check what they give, and count the compilations."""
    compiler, compiled = importlib.import_module("tallyboost.backends.cuda.compiler"), []
    compile_file = compiler.compile_file
    monkeypatch.setattr(compiler, "compile_file", lambda *given: compiled.append(1) or compile_file(*given))
    monkeypatch.setenv("TALLYBOOST_CACHE_DIR", str(tmp_path))
    X = np.random.default_rng(1).normal(size=(40, 2))
    model = tb.TallyRegressor(n_estimators=1, device="cpu").fit(X, X[:, 0])
    expected = model.predict(X)

    def predict():
        compiled.clear()
        compiler.kernel.cache_clear()
        compiler._module.cache_clear()
        np.testing.assert_array_equal(model.predict(cupy.asarray(X)).get(), expected)
        return len(compiled)

    return predict


def test_a_damaged_cubin_is_replaced(predict_on_a_gpu, tmp_path):
    assert predict_on_a_gpu() > 0
    (path,) = tmp_path.glob("binning-*")
    for damage in DAMAGES.values():
        path.write_bytes(damage(path.read_bytes()))
        assert predict_on_a_gpu() == 1
    assert predict_on_a_gpu() == 0


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs files in memory")
def test_cubins_load_when_every_disk_is_full(predict_on_a_gpu, tmp_path, monkeypatch):
    fail_to_write(monkeypatch, errno.ENOSPC)
    assert predict_on_a_gpu() > 0
    assert not list(tmp_path.iterdir())
