"""Correct kernels give correct results, and planted bugs are reported.

Tests that do not ask for the `emulator` fixture run on a GPU where there is one, which holds the emulator to
the hardware's behaviour.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import build
from tests.emulator.errors import BuildError, KernelError, WrongDeviceError
from tests.emulator.real import real_nvrtc
from tests.emulator.samples import compile_samples, load_samples

NULL = np.uint64(0)


@pytest.fixture
def samples(cupy, tmp_path):
    return load_samples(cupy, tmp_path)


def histogram_is_right(cupy, samples):
    bins = np.random.default_rng(0).integers(0, 256, 2003, dtype=np.uint8)
    totals = cupy.zeros(256, np.int64)
    samples.get_function("histogram")((3,), (256,), (cupy.asarray(bins), np.int64(bins.size), totals))
    return np.array_equal(totals.get(), np.bincount(bins, minlength=256))


def prefix_sums_are_right(cupy, samples):
    values = np.random.default_rng(0).integers(-(2**40), 2**40, (2, 1024))
    sums = cupy.empty(values.shape, np.int64)
    samples.get_function("prefix_sums")((2,), (1024,), (cupy.asarray(values), sums))
    return np.array_equal(sums.get(), values.cumsum(axis=1))


def rotation_is_right(cupy, samples):
    values = cupy.arange(64, dtype=np.int32)
    samples.get_function("rotate_lanes")((1,), (96,), (values, np.int32(64)), shared_mem=64 * 4)
    return np.array_equal(values.get(), np.roll(np.arange(64).reshape(2, 32), -1, axis=1).ravel())


def packing_is_right(cupy, samples):
    words = cupy.empty(16, np.uint32)
    samples.get_function("pack_bytes")((1,), (64,), (words,))
    return np.array_equal(words.get().view(np.uint8), np.arange(64))


def quads_are_right(cupy, samples):
    sums = cupy.empty(32, np.int32)
    samples.get_function("sum_quads")((1,), (32,), (cupy.ones(132, np.int32), sums, np.int32(2)))
    return (sums.get() == 2).all()


def swap_is_right(cupy, samples):
    pairs = np.arange(64, dtype=np.int32).reshape(32, 2)
    on_device = cupy.asarray(pairs)
    samples.get_function("swap_pairs")((1,), (32,), (on_device, NULL))
    return np.array_equal(on_device.get(), pairs[:, ::-1])


SCENARIOS = (
    histogram_is_right,
    prefix_sums_are_right,
    rotation_is_right,
    packing_is_right,
    quads_are_right,
    swap_is_right,
)


def test_the_samples_are_valid_cuda():
    assert compile_samples(real_nvrtc(), "90").startswith(b"\x7fELF")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_correct_kernels_give_correct_results(cupy, samples, scenario):
    assert scenario(cupy, samples)


@pytest.mark.parametrize(
    "settings",
    [
        {"order": "ascending"},
        {"order": "descending"},
        {"seed": 1},
        {"checks": False},
        {"portable_fibers": True},
    ],
    ids=str,
)
def test_settings_do_not_change_correct_results(emulator, cupy, samples, settings):
    with emulator.settings(**settings):
        assert all(scenario(cupy, samples) for scenario in SCENARIOS)


def test_shuffles_and_votes(cupy, samples):
    results = cupy.empty((8, 64), np.float64)
    samples.get_function("cooperate")((1,), (64,), (results,))
    thread = np.arange(64)
    expected = [
        thread // 32 * 32 + 3.5,
        np.where(thread % 32 < 30, thread + 2, thread) << 40,
        thread ^ 5,
        np.where(thread % 8, thread - 1, thread),
        np.full(64, 0xAAAAAAAA),
        thread >= 32,
        np.full(64, 16),
        np.ones(64),
    ]
    np.testing.assert_array_equal(results.get(), expected)


def test_conversions_and_bit_functions(cupy, samples):
    reals = cupy.asarray([2.5, 1e30])
    words = cupy.asarray(np.array([0x33221100, 0x77665544, 0], np.uint32))
    results = cupy.empty(10, np.int64)
    samples.get_function("arithmetic")((1,), (1,), (reals, words, results))
    assert results.tolist() == [2, 2**31 - 1, -(2**31), -2, 0x3F800000, 0x77225500, 0x44332211, 96, 8, 30]


def test_the_order_setting_decides_who_runs_first(emulator, cupy, samples):
    def arrivals(**settings):
        result = cupy.empty(192, np.int32)
        with emulator.settings(**settings):
            samples.get_function("arrival_order")((3,), (64,), (cupy.zeros(1, np.int32), result))
        return result.tolist()

    assert arrivals(order="ascending") == list(range(192))
    assert arrivals(order="descending") == list(range(192))[::-1]
    assert arrivals(seed=1) == arrivals(seed=1) != arrivals(seed=2)


# name: (scenario, correct text, wrong text, expected report)
BUGS = {
    "no barrier after clearing": (
        histogram_is_right,
        "__syncthreads();  // cleared",
        "",
        "data race.*counts",
    ),
    "no barrier after counting": (
        histogram_is_right,
        "__syncthreads();  // counted",
        "",
        "data race.*counts",
    ),
    "warp barrier for block barrier": (
        histogram_is_right,
        "__syncthreads();  // counted",
        "__syncwarp();",
        "data race.*another warp",
    ),
    "plain add in shared memory": (
        histogram_is_right,
        "atomicAdd(&counts[bins[row]], 1)",
        "counts[bins[row]] += 1",
        "data race.*counts",
    ),
    "plain add in global memory": (
        histogram_is_right,
        "atomicAdd(&totals[threadIdx.x],",
        "totals[threadIdx.x] += (",
        "data race.*totals.*another block",
    ),
    "shuffle for warp barrier": (
        rotation_is_right,
        "__syncwarp();",
        "__shfl_sync(all_lanes, 0, 0);",
        "data race.*another lane",
    ),
    "write after another lane's read": (
        rotation_is_right,
        "values[threadIdx.x] = from_later_lane<1>(values[threadIdx.x]);",
        "int sum = __shfl_sync(all_lanes, values[threadIdx.x / 32], 0); if (!threadIdx.x) *values = sum + 1;",
        "data race.*another lane.*reads",
    ),
    "byte races with word": (packing_is_right, "__syncthreads();  // words cleared", "", "data race.*words"),
    "one row too many": (
        histogram_is_right,
        "row < rows",
        "row <= rows",
        r"samples.cu:\d+.*out of bounds.*offset 2003 of bins",
    ),
    "past a shared array": (
        histogram_is_right,
        "counts[bins[row]]",
        "counts[bins[row] + 1]",
        "out of bounds.*histogram::counts",
    ),
    "before a shared array": (
        histogram_is_right,
        "counts[bins[row]]",
        "counts[bins[row] - 1]",
        "out of bounds.*histogram::counts",
    ),
    "past dynamic shared memory": (
        rotation_is_right,
        "slots[threadIdx.x] =",
        "slots[threadIdx.x + 64] =",
        "out of bounds.*dynamic shared",
    ),
    "null pointer": (
        swap_is_right,
        "offset_or_null ? *offset_or_null : 0",
        "*offset_or_null",
        "null pointer",
    ),
    "write to const": (
        quads_are_right,
        "sums[threadIdx.x] =",
        "const_cast<int*>(values)[threadIdx.x] =",
        "values, which is const",
    ),
    "misaligned wide load": (quads_are_right, "int4*>(values)", "int4*>(values + 1)", "misaligned"),
    "division by zero": (quads_are_right, "/ divisor", "/ (divisor - 2)", "by zero"),
    "barrier in a branch": (
        histogram_is_right,
        "// counted",
        "if (threadIdx.x < 64) __syncthreads();",
        "divergent barrier",
    ),
    "half a warp returns": (rotation_is_right, ">= active", ">= active - 16", "divergent warp operation"),
    "partial mask": (rotation_is_right, "__syncwarp()", "__syncwarp(0xffff)", "not the full warp"),
}


@pytest.mark.parametrize(("scenario", "old", "new", "report"), BUGS.values(), ids=BUGS)
def test_planted_bugs_are_reported_in_every_order(emulator, cupy, samples, scenario, old, new, report):
    with emulator.mutate("samples.cu", old, new):
        for order in ("ascending", "descending", "shuffled"):
            with emulator.settings(order=order), pytest.raises(KernelError, match=report):
                scenario(cupy, samples)
    assert scenario(cupy, samples)


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("__syncthreads();  // totals written", "", r"prefix_sums at warp.cuh:\d+.*data race.*warp_totals"),
        (
            "= __shfl_up_sync(",
            "= lane < distance ? 0 : __shfl_up_sync(",
            "divergent warp operation.*warp.cuh",
        ),
    ],
)
def test_bugs_in_a_headers_template_are_reported(emulator, cupy, samples, old, new, report):
    with emulator.mutate("warp.cuh", old, new), pytest.raises(KernelError, match=report):
        prefix_sums_are_right(cupy, samples)


def test_a_missing_barrier_changes_the_result_without_checks(emulator, cupy, samples):
    with emulator.settings(checks=False), emulator.mutate("samples.cu", "__syncthreads();  // counted", ""):
        assert not histogram_is_right(cupy, samples)


def test_shared_memory_starts_poisoned(emulator, cupy, samples):
    with emulator.mutate("samples.cu", "counts[threadIdx.x] = 0;", ""):
        assert not histogram_is_right(cupy, samples)


def test_a_race_between_overlapping_arguments_is_reported(emulator, cupy, samples):
    values = cupy.zeros(33, np.float32)
    with pytest.raises(KernelError, match=r"data race.*table and column"):
        samples.get_function("copy_column")((1,), (32,), (values, np.int64(1), np.float32(1), values[1:]))


@pytest.mark.parametrize(("file_name", "old"), [("samples.cu", "no such text"), ("other.cu", "rows")])
def test_a_mutation_that_changes_nothing_fails_the_test(emulator, cupy, samples, file_name, old):
    with pytest.raises(pytest.fail.Exception, match=file_name), emulator.mutate(file_name, old, ""):
        histogram_is_right(cupy, samples)


def test_a_compile_error_names_the_line(emulator, cupy, samples):
    mutation = emulator.mutate("samples.cu", "row < rows", "row < undeclared")
    with mutation, pytest.raises(BuildError, match=r"samples.cu:15"):
        histogram_is_right(cupy, samples)


def test_headers_must_be_bytes(cupy):
    with pytest.raises(TypeError, match="bytes"):
        cupy.cuda.nvrtc.createProgram("", "empty.cu", [""], ["empty.cuh"])


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=r"needs g\+\+"):
        build.require_compiler()


def test_a_kernel_that_takes_strides_accepts_a_strided_input(cupy, samples):
    table, column = cupy.arange(96, dtype=np.float32).reshape(32, 3), cupy.empty(32, np.float32)
    samples.get_function("copy_column")((1,), (32,), (table[:, 1], np.int64(3), np.float32(2), column))
    np.testing.assert_array_equal(column.get(), 2 * np.arange(1, 96, 3))


def test_wrong_arguments_are_refused(emulator, cupy, samples):
    values, sums, two = cupy.ones(128, np.int32), cupy.empty(32, np.int32), np.int32(2)
    for name, arguments, report in [
        ("sum_quads", (values, sums), "takes 3 arguments"),
        ("sum_quads", (values, sums, 2), "divisor needs a NumPy int32"),
        ("sum_quads", (values, sums, np.int64(2)), "divisor needs a NumPy int32"),
        ("sum_quads", (values.get(), sums, two), "got a host array"),
        ("sum_quads", (values.view(np.float32), sums, two), "values needs a device array of int32"),
        ("sum_quads", (values[::2], sums, two), "C-contiguous"),
        ("sum_quads", (None, sums, two), "got None"),
        ("sum_quads", (np.uint64(8), sums, two), "values needs"),
        ("swap_pairs", (cupy.zeros(12, np.uint8), NULL), "8-byte structs"),
    ]:
        with pytest.raises(TypeError, match=report):
            samples.get_function(name)((1,), (32,), arguments)
    assert not emulator.counters.launches


@pytest.mark.parametrize(
    ("grid", "block", "report"),
    [((0,), (256,), "grid"), ((1,), (2048,), "block"), ((1,), (512,), "bound of 256")],
)
def test_impossible_shapes_are_refused(emulator, cupy, samples, grid, block, report):
    arguments = (cupy.zeros(1, np.uint8), np.int64(1), cupy.zeros(256, np.int64))
    with pytest.raises(KernelError, match=report):
        samples.get_function("histogram")(grid, block, arguments)


def test_large_shared_memory_needs_opting_in(emulator, cupy, samples):
    kernel, arguments = samples.get_function("rotate_lanes"), (cupy.zeros(32, np.int32), np.int32(32))
    with pytest.raises(KernelError, match="max_dynamic_shared_size_bytes"):
        kernel((1,), (32,), arguments, shared_mem=65536)
    kernel.max_dynamic_shared_size_bytes = 65536
    kernel((1,), (32,), arguments, shared_mem=65536)


def test_kernels_and_arguments_must_be_on_the_current_device(emulator, cupy, samples):
    kernel = samples.get_function("pack_bytes")
    with cupy.cuda.Device(1):
        words = cupy.empty(8, np.uint32)
        with pytest.raises(WrongDeviceError, match="kernel pack_bytes"):
            kernel((1,), (32,), (words,))
    with pytest.raises(WrongDeviceError, match="Argument words"):
        kernel((1,), (32,), (words,))


def test_launches_from_several_threads_are_logged_on_their_streams(emulator, cupy, samples):
    def work(_):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            assert all(histogram_is_right(cupy, samples) for _ in range(5))
        return stream

    with ThreadPoolExecutor(4) as pool:
        streams = set(pool.map(work, range(4)))
    assert emulator.counters.launches == {"histogram": 20}
    assert {operation.stream for operation in emulator.counters.log} == streams
