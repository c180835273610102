"""The real NVRTC compiles every kernel for every supported generation. It needs no GPU."""

import re
import struct
from pathlib import Path
from typing import NamedTuple

import pytest

import tallyboost
from tests.emulator.real import real_nvrtc

STEMS = sorted(path.stem for path in Path(tallyboost.__file__).parent.rglob("*.cu"))

pytestmark = [pytest.mark.cuda, pytest.mark.first]


class Budget(NamedTuple):
    """A multiprocessor holds four blocks of 256 threads at 64 registers, three at 80, and two at 128."""

    registers: int = 64
    local_bytes: int = 0
    shared_bytes: int = 128
    """Static. Histograms take their 64 KiB at the launch."""


BUDGETS = {
    "bin_float32": Budget(shared_bytes=32768),
    "bin_float64": Budget(shared_bytes=32768),
    "project_gradients": Budget(registers=80),
    "count_sizes": Budget(registers=80, shared_bytes=32768),
    "count_residuals": Budget(registers=80, shared_bytes=32768),
    "sum_by_leaf": Budget(registers=80, shared_bytes=32832),
    "pair_gradients": Budget(registers=80, local_bytes=32, shared_bytes=16384),  # it spills only on sm_120
    "find_splits": Budget(registers=80, local_bytes=96, shared_bytes=3328),
    "find_monotone_splits": Budget(registers=128, shared_bytes=3328),
}
ATOMICS = {
    "binning": {"global.add.u32"},
    "gradients": {"global.add.u64", "global.max.u64"},
    "histogram": {"global.add.u64", "shared.add.u32"},
    "leaves": {"global.add.u64", "global.max.u64", "shared.add.u32"},
    "metrics": {"global.add.u64", "global.max.u64"},
    "partition": {"global.add.u32", "global.add.u64"},
    "sparse_histogram": {"global.add.u64"},
    "survival": {"global.add.u64", "global.max.u64"},
    "row_sampling": {"global.add.u64", "shared.add.u32"},
}


@pytest.fixture
def compile_file(monkeypatch):
    from tallyboost.backends.cuda import compiler

    monkeypatch.setattr(compiler, "nvrtc", real_nvrtc())
    return compiler.compile_file


@pytest.mark.parametrize(
    "architecture", ["70", "75", "90", *(pytest.param(sm, marks=pytest.mark.slow) for sm in ("80", "120"))]
)
@pytest.mark.parametrize("stem", STEMS)
def test_kernels_compile_to_the_cpus_arithmetic_within_their_budgets(compile_file, stem, architecture):
    if architecture == "70" and real_nvrtc().getVersion() >= (13, 0):
        pytest.skip("only CUDA 12 compiles for Volta")
    cubin, ptx, log = compile_file(stem, architecture, "--ptxas-options=-v")
    assert cubin.startswith(b"\x7fELF")
    headers_start, header_bytes, n_headers = struct.unpack_from("<Q14xHH", cubin, 32)
    assert len(cubin) >= headers_start + n_headers * header_bytes
    assert not re.search("warning(?!: Architectures prior to)", log)
    assert not re.search(rb"\b(fma|mad)\.\S*f(32|64)|\.ftz|\.approx", ptx)
    # Without a rounding mode, the assembler would be free to fuse them.
    assert not re.search(rb"\b(add|sub|mul)\.f(32|64)", ptx)
    # Any other atomic in shared memory, and any on floats, would be a compare-and-swap loop or inexact.
    atomics = re.findall(rb"\b(?:atom|red)\.(?:relaxed\.\w+\.)?(\S+)", re.sub(rb"bar\S*red\S*", b"", ptx))
    assert {name.decode() for name in atomics} == ATOMICS.get(stem, set())
    kernels = re.split(r"Compiling entry function '(\w+)'", log)[1:]
    assert kernels
    for name, report in zip(kernels[::2], kernels[1::2], strict=True):
        most = BUDGETS.get(name, Budget())
        assert max_of("registers", report) <= most.registers, name
        assert max_of("bytes (?:spill stores|stack frame)", report) <= most.local_bytes, name
        assert max_of("bytes smem", report) <= most.shared_bytes, name


def max_of(unit, report):
    return max(map(int, re.findall(rf"(\d+) {unit}", report)), default=0)
