"""Stands in for `cupy.RawModule` and its kernels."""

import math
import operator
from pathlib import Path

from tests.emulator import hardware, library
from tests.emulator.arguments import bind
from tests.emulator.errors import KernelError
from tests.emulator.program import Program
from tests.emulator.standin.cuda.context import current, require_current
from tests.emulator.standin.cuda.driver import CUDADriverError
from tests.emulator.standin.cuda.stream import log_on_stream
from tests.emulator.state import emulator

_INVALID_VALUE = 1
_INVALID_IMAGE = 200
_NOT_FOUND = 500


class RawModule:
    def __init__(self, *, path: str) -> None:
        if not isinstance(path, str):
            raise TypeError(f"path must be a str, not {type(path).__name__}.")
        try:
            self._program = Program.from_bytes(Path(path).read_bytes()).without_unused_headers()
        except (OSError, ValueError) as error:
            raise CUDADriverError(_INVALID_IMAGE) from error
        self._device = current.device

    def get_function(self, name: str) -> "RawKernel":
        require_current(self._device, f"The module {self._program.name}")
        if name not in self._program.kernels():
            raise CUDADriverError(_NOT_FOUND) from LookupError(f"{self._program.name} has no kernel {name}.")
        return RawKernel._of(self, name)


class RawKernel:
    name: str
    _module: RawModule
    _opted_in_bytes: int | None = None

    @classmethod
    def _of(cls, module: RawModule, name: str) -> "RawKernel":
        kernel = cls()
        kernel._module, kernel.name = module, name
        return kernel

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return hardware.DEFAULT_SHARED_BYTES if self._opted_in_bytes is None else self._opted_in_bytes

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size: int) -> None:
        require_current(self._module._device, f"The kernel {self.name}")
        if size > hardware.MAX_SHARED_BYTES:
            raise CUDADriverError(_INVALID_VALUE)
        self._opted_in_bytes = size

    def __call__(self, grid: tuple, block: tuple, args: tuple, *, shared_mem: int = 0) -> None:
        require_current(self._module._device, f"The kernel {self.name}")
        if not all(isinstance(value, tuple) for value in (grid, block, args)):
            raise TypeError(f"{self.name}: the grid, the block and the arguments must be tuples.")
        settings = emulator.current
        program = self._module._program.mutated(emulator.mutations)
        built = library.load(program, settings.checks, settings.portable_fibers)
        kernel = built.kernels[self.name]

        grid = self._check_shape("grid", grid, hardware.MAX_GRID_SHAPE)
        block = self._check_shape("block", block, hardware.MAX_BLOCK_SHAPE)
        self._check_resources(kernel, math.prod(block), shared_mem)
        words, arrays = bind(self.name, kernel.parameters, args)
        log_on_stream("launch", self.name, current.device)
        built.launch(kernel, grid, block, words, arrays, shared_mem, settings)

    def _check_shape(self, what: str, shape: tuple, limits: library.Shape) -> library.Shape:
        # CuPy turns an empty grid into one block, which then runs on arrays that have no rows.
        sizes = (*map(operator.index, shape), 1, 1)[:3]
        if not 1 <= len(shape) <= 3 or not all(
            1 <= size <= most for size, most in zip(sizes, limits, strict=True)
        ):
            raise KernelError(f"{self.name}: the {what} {shape} must lie between (1, 1, 1) and {limits}.")
        return sizes

    def _check_resources(self, kernel: library.Kernel, threads: int, dynamic_bytes: int) -> None:
        if threads > kernel.max_threads:
            raise KernelError(
                f"{self.name}: a block of {threads} threads exceeds its bound of {kernel.max_threads}."
            )
        total = hardware.DEFAULT_SHARED_BYTES if self._opted_in_bytes is None else hardware.MAX_SHARED_BYTES
        allowed = min(self.max_dynamic_shared_size_bytes, total - kernel.static_shared_bytes)
        if not 0 <= dynamic_bytes <= allowed:
            raise KernelError(
                f"{self.name}: shared_mem={dynamic_bytes}, but only {allowed} bytes are allowed beside its "
                f"{kernel.static_shared_bytes} static bytes. max_dynamic_shared_size_bytes allows up to "
                f"{hardware.MAX_SHARED_BYTES} in all."
            )
