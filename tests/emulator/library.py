"""Loads a compiled program and runs its kernels. The structures mirror those under native/."""

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.emulator import build
from tests.emulator.arguments import Parameter, Region, Space
from tests.emulator.errors import KernelError
from tests.emulator.program import Declaration, Program
from tests.emulator.state import ORDERS, Settings

Shape = tuple[int, int, int]

# The scheduler's state and the kernels' shared memory are globals.
_one_launch_at_a_time = threading.Lock()


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_char),
        ("is_pointer", ctypes.c_bool),
        ("is_const", ctypes.c_bool),
        ("size", ctypes.c_int),
    )


class _Export(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("parameter_count", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class _Region(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("space", ctypes.c_int),
        ("name", ctypes.c_char_p),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_uint64)),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("regions", ctypes.POINTER(_Region)),
        ("region_count", ctypes.c_int),
        ("order", ctypes.c_int),
        ("seed", ctypes.c_uint),
    )


class _Failure(ctypes.Structure):
    _fields_ = (("instruction", ctypes.c_size_t), ("message", ctypes.c_char * 512))


@dataclass(frozen=True)
class Kernel:
    name: str
    entry: int
    parameters: tuple[Parameter, ...]
    max_threads: int
    static_shared_bytes: int  # of its own variables; those of the functions that it calls are not counted


class Library:
    """One build of one program."""

    def __init__(self, program: Program, checks: bool, portable_fibers: bool) -> None:
        scheduler = build.build_scheduler(portable_fibers)
        self._path = build.build_program(program, scheduler, checks)
        # Symbols that the program lacks are looked up in the scheduler, which it links to.
        self._native = ctypes.CDLL(str(self._path))
        self._native.emulator_launch.restype = ctypes.POINTER(_Failure)
        self._native.emulator_dynamic_shared_memory.restype = ctypes.c_size_t
        self._base, end = (ctypes.c_size_t * 2).in_dll(self._native, "emulator_image")
        self._constants = Region(self._base, end - self._base, Space.READ_ONLY, "the module's constants")
        self._shared_variables = self._find_shared_variables()
        self.kernels = {name: self._read_kernel(name, found) for name, found in program.kernels().items()}

    def launch(
        self,
        kernel: Kernel,
        grid: Shape,
        block: Shape,
        words: Sequence[int],
        arrays: Sequence[Region],
        shared_bytes: int,
        settings: Settings,
    ) -> None:
        dynamic_start = self._native.emulator_dynamic_shared_memory()
        dynamic = Region(dynamic_start, shared_bytes, Space.SHARED, "dynamic shared memory")
        regions = [
            (region.start, region.size, region.space, region.name.encode())
            for region in (*arrays, dynamic, *self._shared_variables, self._constants)
        ]
        request = _Launch(
            run=kernel.entry,
            arguments=(ctypes.c_uint64 * len(words))(*words),
            grid=grid,
            block=block,
            regions=(_Region * len(regions))(*regions),
            region_count=len(regions),
            order=ORDERS.index(settings.order),
            seed=settings.seed,
        )
        with _one_launch_at_a_time:
            if failure := self._native.emulator_launch(ctypes.byref(request)):
                place = self._locate(failure.contents.instruction)
                raise KernelError(f"{kernel.name}{place}, {failure.contents.message.decode()}")

    def _read_kernel(self, name: str, declaration: Declaration) -> Kernel:
        export = _Export.in_dll(self._native, f"emulator_export_{name}")
        types = export.parameters[: export.parameter_count]
        parameters = tuple(
            Parameter(parameter_name, found.kind.decode(), found.size, found.is_pointer, found.is_const)
            for parameter_name, found in zip(declaration.parameter_names, types, strict=True)
        )
        own_variables = [region for region in self._shared_variables if region.name.startswith(f"{name}::")]
        shared_bytes = sum(region.size for region in own_variables)
        return Kernel(name, export.run, parameters, export.max_threads, shared_bytes)

    def _find_shared_variables(self) -> list[Region]:
        """The symbol table knows every variable's place and size, even inside templates."""
        variables = []
        for line in build.run_tool(
            "nm", "--print-size", "--demangle", "--defined-only", self._path
        ).splitlines():
            offset, *details = line.split(maxsplit=3)
            start = self._base + int(offset, 16)
            if len(details) == 3 and start >= self._constants.end:
                size, _, name = details
                variables.append(Region(start, int(size, 16), Space.SHARED, name))
        return variables

    def _locate(self, instruction: int) -> str:
        """Names the innermost line of the program, passing over the emulator's own inlined functions."""
        if not instruction:
            return ""
        call = hex(instruction - self._base - 1)  # the address is that of the instruction after the call
        for line in build.run_tool("addr2line", "--inlines", "--exe", self._path, call).splitlines():
            file_name, _, number = line.split(" (discriminator")[0].rpartition(":")
            if Path(file_name).suffix in (".cu", ".cuh"):
                return f" at {Path(file_name).name}:{number}"
        return ""


load = cache(Library)
