"""A strict stand-in for the part of CuPy that the library uses. Tests import it as `cupy`."""

import sys

from numpy import (
    bool_,
    dtype,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    intp,
    nan,
    uint8,
    uint16,
    uint32,
    uint64,
)

from tests.emulator.standin import cuda
from tests.emulator.standin.arrays import ndarray
from tests.emulator.standin.creation import (
    arange,
    array,
    asarray,
    ascontiguousarray,
    asfortranarray,
    asnumpy,
    empty,
    empty_like,
    from_dlpack,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tests.emulator.standin.cuda.memory import get_default_memory_pool
from tests.emulator.standin.functions import FUNCTIONS
from tests.emulator.standin.raw import RawKernel, RawModule

__version__ = "14.0.0"

__all__ = [
    "RawKernel", "RawModule", "arange", "array", "asarray", "ascontiguousarray", "asfortranarray", "asnumpy",
    "bool_", "dtype", "empty", "empty_like", "float16", "float32", "float64", "from_dlpack", "full",
    "full_like", "get_default_memory_pool", "inf", "int8", "int16", "int32", "int64", "intp", "nan",
    "ndarray", "ones", "ones_like", "uint8", "uint16", "uint32", "uint64", "zeros", "zeros_like",
]  # fmt: skip

globals().update(FUNCTIONS)
__all__ += FUNCTIONS

MODULES = {
    "cupy": sys.modules[__name__],
    "cupy.cuda": cuda,
    "cupy.cuda.device": cuda.device,
    "cupy.cuda.driver": cuda.driver,
    "cupy.cuda.memory": cuda.memory,
    "cupy.cuda.nvrtc": cuda.nvrtc,
    "cupy.cuda.nvtx": cuda.nvtx,
    "cupy.cuda.runtime": cuda.runtime,
    "cupy.cuda.stream": cuda.stream,
}
