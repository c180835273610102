"""Checks a launch's arguments against the kernel's parameters, which CuPy itself never does."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulator.standin.arrays import ndarray
from tests.emulator.standin.cuda.context import require_current


class Space(IntEnum):
    READ_ONLY = 0
    GLOBAL = 1
    SHARED = 2


class Region(NamedTuple):
    """Memory that a launch may touch."""

    start: int
    size: int
    space: Space
    name: str

    @property
    def end(self) -> int:
        return self.start + self.size


# atomicAdd has no signed 64-bit form, so kernels add into int64 arrays through unsigned pointers.
_ALSO_ACCEPTED = {np.dtype(np.uint64): np.dtype(np.int64), np.dtype(np.uint8): np.dtype(np.bool_)}


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # NumPy's letter for the scalar or the pointee; "V" for a struct
    size: int
    is_pointer: bool
    is_const: bool

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(f"{self.kind}{self.size}")

    def accepts_array(self, array: np.ndarray) -> bool:
        if self.kind == "V":
            return array.nbytes % self.size == 0
        return array.dtype in (self.dtype, _ALSO_ACCEPTED.get(self.dtype, self.dtype))

    def describe(self) -> str:
        if not self.is_pointer:
            return f"a NumPy {self.dtype} scalar"
        return f"a device array of {f'{self.size}-byte structs' if self.kind == 'V' else self.dtype}"


def bind(kernel: str, parameters: Sequence[Parameter], arguments: Sequence) -> tuple[list[int], list[Region]]:
    """Returns each argument as a 64-bit word, and the memory that the arguments give the kernel."""
    if len(arguments) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters)
        raise TypeError(f"{kernel} takes {len(parameters)} arguments ({names}), but got {len(arguments)}.")
    # A kernel gets only an address, so it can follow a view's strides only if it is told them.
    takes_strides = any(parameter.name.endswith("_stride") for parameter in parameters)
    words, regions = [], []
    for parameter, argument in zip(parameters, arguments, strict=True):
        if not _matches(parameter, argument):
            raise TypeError(
                f"{kernel}: {parameter.name} needs {parameter.describe()}, got {_describe(argument)}."
            )
        if not isinstance(argument, ndarray):
            words.append(int.from_bytes(argument.tobytes(), sys.byteorder))
            continue
        require_current(argument.device.id, f"Argument {parameter.name} of {kernel}")
        if not (argument.flags.c_contiguous or (takes_strides and parameter.is_const)):
            raise TypeError(
                f"{kernel}: {parameter.name} needs a C-contiguous array, got strides {argument.strides}."
            )
        words.append(argument.data.ptr)
        regions.append(_region(parameter, argument._values))
    return words, _merge_overlaps(regions)


def _matches(parameter: Parameter, argument: object) -> bool:
    if not parameter.is_pointer:
        return isinstance(argument, np.generic) and argument.dtype == parameter.dtype
    if isinstance(argument, ndarray):
        return parameter.accepts_array(argument._values)
    return isinstance(argument, np.uint64 | np.int64) and argument == 0


def _describe(argument: object) -> str:
    if isinstance(argument, ndarray | np.ndarray):
        place = "device" if isinstance(argument, ndarray) else "host"
        return f"a {place} array of {argument.dtype} with shape {argument.shape}"
    return f"{argument!r} of type {type(argument).__name__}"


def _region(parameter: Parameter, values: np.ndarray) -> Region:
    start, end = byte_bounds(values)
    space = Space.READ_ONLY if parameter.is_const else Space.GLOBAL
    return Region(start, end - start if values.size else 0, space, parameter.name)


def _merge_overlaps(regions: list[Region]) -> list[Region]:
    """Memory that two arguments share needs one history, or a race between them would go unseen."""
    merged: list[Region] = []
    for region in sorted(regions):
        if merged and region.start < merged[-1].end:
            first = merged.pop()
            size = max(first.end, region.end) - first.start
            region = Region(
                first.start, size, max(first.space, region.space), f"{first.name} and {region.name}"
            )
        merged.append(region)
    return merged
