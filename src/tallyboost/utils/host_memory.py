"""The host's memory: how much is free, and giving it back."""

import ctypes
import functools
import mmap
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tallyboost.utils.arrays import aligned_zeros
from tallyboost.utils.threads import ThreadPool

# For each version of cgroups: its line in /proc/self/cgroup, its folder, and the names of the limit, the
# usage, and the part of that which is only cached files.
_CGROUPS = (
    (r"0::", "", "memory.max", "memory.current", "(?:in)?active_file"),
    (
        r"\d+:(?:\w+,)*memory(?:,\w+)*:",
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        "total_(?:in)?active_file",
    ),
)
_NO_LIMIT = 1 << 62
_MADV_HUGEPAGE = 14  # Linux's number, which a Python that was built with old headers has no name for
_HEAP_BLOCKS = [1 << bits for bits in (20, 20, 21, 22, 23, 24, 24)]  # larger ones may come from elsewhere


def free_bytes(root: Path = Path("/")) -> int:
    """Return what the machine has available, or the room in this process's cgroups if that is less."""
    return max(min([psutil.virtual_memory().available, *_room_in_cgroups(root)]), 0)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text()
    except OSError:
        return
    for line, mount, limit_name, usage_name, cached in _CGROUPS:
        for path in map(Path, re.findall(f"^{line}/(.*)$", memberships, re.M)):
            # Any ancestor may set the limit, and a container sees its own group at the top.
            for folder in (root / "sys/fs/cgroup" / mount / group for group in (path, *path.parents)):
                with suppress(OSError, ValueError):  # no such group here, or its limit is "max"
                    if (limit := int((folder / limit_name).read_text())) < _NO_LIMIT:
                        files = re.findall(rf"^{cached} (\d+)", (folder / "memory.stat").read_text(), re.M)
                        yield limit - int((folder / usage_name).read_text()) + sum(map(int, files))


def fresh_bytes(size: int) -> np.ndarray:
    """Return zeros that go straight back to the system when they are freed."""
    if sys.platform != "linux":
        return aligned_zeros((size,), np.uint8)
    try:
        mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size:,} bytes.") from error
    with suppress(OSError):  # as NumPy asks for its large arrays
        mapping.madvise(_MADV_HUGEPAGE)
    return np.ndarray(size, np.uint8, mapping)


def trim(threads: ThreadPool) -> None:
    """Hand the system what Arrow's pool keeps, and glibc's malloc from freed arrays of up to 32 MiB."""
    if arrow := sys.modules.get("pyarrow"):  # which frames of text are read with
        arrow.default_memory_pool().release_unused()
    if libc := _glibc():
        threads.on_each_worker(_empty_own_heap)
        if threading.current_thread() is not threading.main_thread():
            _empty_own_heap()
        libc.malloc_trim(0)


def _empty_own_heap() -> None:
    """Drop the pages at the end of this thread's heap, which `malloc_trim` spares, by allocating them."""
    libc, page = _glibc(), mmap.PAGESIZE
    blocks = []
    for size in _HEAP_BLOCKS:  # one by one, as malloc's note at a block's end may bring in a huge page
        if address := libc.malloc(size):
            libc.madvise(address + -address % page, size - page, mmap.MADV_DONTNEED)
            blocks.append(address)
    for address in blocks:
        libc.free(address)


@functools.cache
def _glibc() -> Any:
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        return None
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    libc.malloc.restype, libc.free.argtypes = pointer, [pointer]
    libc.malloc.argtypes = libc.malloc_trim.argtypes = [size]
    libc.madvise.argtypes = [pointer, size, ctypes.c_int]
    return libc
