"""The stand-in's arrays behave as CuPy's do. Tests without the `emulator` fixture check that on a GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator.errors import WrongDeviceError

HOST = np.array([[3.0, 1.0, 2.0], [0.0, 5.0, 1.0]], np.float32)

# Each takes NumPy or CuPy, and an array of that library.
EXPRESSIONS = {
    "operators": lambda library, table: (2 - table * table / 4 > 0) & ~(table == 1),
    "numpy scalar first": lambda library, table: np.float32(2) * table,
    "bits": lambda library, table: table.view(np.uint32) >> 23 ^ 1,
    "reduction": lambda library, table: table.sum(axis=0) + table.max(),
    "numpy dispatch": lambda library, table: np.sum(np.isnan(table)),
    "element": lambda library, table: table[1, 1],
    "gather": lambda library, table: table.T[library.asarray([2, 0]), 1:],
    "host indices": lambda library, table: library.take(table, [2, 0], axis=1)[:, [1]],
    "mask": lambda library, table: table[table > 1],
    "sort": lambda library, table: library.sort(table.ravel()) + library.argsort(table[0]).astype("f4")[0],
    "search": lambda library, table: library.searchsorted(library.unique(table), table[0], side="right"),
    "join": lambda library, table: library.concatenate([table, library.ones_like(table)], axis=1),
    "where": lambda library, table: library.where(table > 1, table, library.minimum(table, 0.5)),
    "count": lambda library, table: library.cumsum(library.bincount(library.nonzero(table)[1], minlength=4)),
    "contiguous": lambda library, table: library.ascontiguousarray(table.T).reshape(-1),
    "empty": lambda library, table: library.zeros((0, 3), np.int32)[:, 1] + 1,
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_results_equal_numpys_and_stay_on_the_device(cupy, expression):
    result = expression(cupy, cupy.asarray(HOST))
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(result.get(), expression(np, HOST), strict=True)


def test_views_write_through_and_copies_do_not(cupy):
    table = cupy.zeros((2, 3), np.int32)
    table[0] += 1
    table.reshape(-1)[4].fill(7)
    table[1, cupy.asarray([0, 2])] = cupy.asarray([8, 9])
    cupy.add(table[0], 1, out=table[0])
    table.copy().fill(0)
    table.astype(np.int32).fill(0)
    assert table.tolist() == [[2, 2, 2], [8, 7, 9]]


MISUSES = {
    "asarray": lambda cupy, table: np.asarray(table),
    "device + host": lambda cupy, table: table + HOST,
    "host + device": lambda cupy, table: HOST + table,
    "device + list": lambda cupy, table: table + [1, 2, 3],  # noqa: RUF005
    "host into slice": lambda cupy, table: table.__setitem__(0, HOST[0]),
    "device into host": lambda cupy, table: HOST.copy().__setitem__(0, table[0]),
    "host to ufunc": lambda cupy, table: cupy.isnan(HOST),
    "host to function": lambda cupy, table: cupy.concatenate([table, HOST]),
    "set of another type": lambda cupy, table: table.set(HOST.astype(np.float64)),
    "set of another shape": lambda cupy, table: table.set(HOST[0]),
    "set of a strided view": lambda cupy, table: table[:, 0].set(HOST[:, 0]),
    "objects": lambda cupy, table: cupy.asarray(np.array([None])),
}


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
def test_what_cupy_refuses_is_refused(cupy, misuse):
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        misuse(cupy, cupy.asarray(HOST))


def test_foreign_arrays_are_taken_without_a_copy(cupy):
    table = cupy.asarray(HOST)
    view = table[:, 1:]

    class ByInterface:
        __cuda_array_interface__ = view.__cuda_array_interface__

    class ByDLPack:
        __dlpack__ = staticmethod(view.__dlpack__)
        __dlpack_device__ = staticmethod(view.__dlpack_device__)

    cupy.asarray(ByInterface())[0] = -1
    cupy.from_dlpack(ByDLPack())[1] = -2
    assert table.tolist() == [[3, -1, -1], [0, -2, -2]]


def test_pinned_memory_is_a_writable_buffer(cupy):
    staging = np.frombuffer(cupy.cuda.alloc_pinned_memory(24), np.float32, count=6)
    staging[:] = HOST.ravel()
    table = cupy.empty(6, np.float32)
    table.set(staging)
    np.testing.assert_array_equal(table.get(), HOST.ravel())


def test_empty_is_poisoned(emulator, cupy):
    assert all(cupy.empty(1, dtype).item() < -1e8 for dtype in ("i4", "i8", "f4", "f8"))


def test_syncs_and_copies_are_counted(emulator, cupy):
    table = cupy.asarray(HOST)
    largest = (table * 2).max()
    assert (emulator.counters.syncs, emulator.counters.bytes_to_device) == (0, 24)
    assert (int(largest), float(largest), bool(largest), largest.item()) == (10, 10.0, True, 10.0)
    assert (emulator.counters.syncs, emulator.counters.bytes_to_host) == (4, 16)
    emulator.reset()
    cupy.unique(table)
    table[table > 1]
    cupy.cuda.get_current_stream().record().synchronize()
    assert emulator.counters.syncs == 3


def test_memory_is_live_until_its_last_view_goes(emulator, cupy):
    before = emulator.counters.live_bytes
    view = cupy.empty(1000, np.uint8)[:1]
    assert emulator.counters.live_bytes == before + 1024
    del view
    assert (emulator.counters.live_bytes, emulator.counters.peak_bytes) == (before, before + 1024)


def test_memory_runs_out(emulator, cupy):
    with emulator.settings(memory_bytes=2**20), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2**20 + 1, np.uint8)


def test_devices_do_not_mix(emulator, cupy):
    with cupy.cuda.Device(1):
        table, stream = cupy.asarray(HOST), cupy.cuda.Stream()
    assert (table[0].device.id, cupy.asarray(table).device.id) == (1, 0)
    np.testing.assert_array_equal(table.get(), HOST)
    for misuse in (table.sum, stream.use, lambda: table.fill(0), lambda: table.astype(np.int32)):
        with pytest.raises(WrongDeviceError):
            misuse()
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.Device(2).use()


def test_the_current_device_and_stream_belong_to_the_thread(emulator, cupy):
    def current():
        return cupy.cuda.Device().id, cupy.cuda.get_current_stream()

    with cupy.cuda.Device(1), cupy.cuda.Stream() as stream, ThreadPoolExecutor(1) as pool:
        assert current() == (1, stream)
        assert pool.submit(current).result() == (0, cupy.cuda.Stream.null)
    assert current() == (0, cupy.cuda.Stream.null)
