"""The real NVRTC compiles every kernel for every supported generation. It needs no GPU."""

import re
import struct
from pathlib import Path

import pytest

import tallyboost

STEMS = sorted(path.stem for path in Path(tallyboost.__file__).parent.rglob("*.cu"))

pytestmark = pytest.mark.cuda


@pytest.fixture
def compile_file(monkeypatch):
    from tallyboost.backends.cuda import compiler
    from tests.emulator.real import real_nvrtc

    monkeypatch.setattr(compiler, "nvrtc", real_nvrtc())
    return compiler.compile_file


@pytest.mark.parametrize("architecture", ["75", "80", "90", "120"])
@pytest.mark.parametrize("stem", STEMS)
def test_kernels_compile_to_the_cpus_arithmetic(compile_file, stem, architecture):
    cubin, ptx, log = compile_file(stem, architecture, "--ptxas-options=-v")
    assert cubin.startswith(b"\x7fELF")
    headers_start, header_bytes, n_headers = struct.unpack_from("<Q14xHH", cubin, 32)
    assert len(cubin) >= headers_start + n_headers * header_bytes
    assert "warning" not in log
    assert not re.search(rb"\b(fma|mad)\.\S*f(32|64)|\.ftz|\.approx", ptx)
    # Without a rounding mode, the assembler would be free to fuse them.
    assert not re.search(rb"\b(add|sub|mul)\.f(32|64)", ptx)
    assert max(map(int, re.findall(r"(\d+) bytes spill stores", log))) <= 128


def test_histograms_use_only_native_shared_atomics(compile_file):
    _, ptx, _ = compile_file("histogram", "75")
    assert set(re.findall(rb"atom\S*\.shared\S*", ptx)) == {b"atom.shared.add.u32"}
