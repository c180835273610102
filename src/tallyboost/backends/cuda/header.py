"""Generates `layout.cuh`, so that what CUDA shares with Python is defined once, in Python."""

from typing import Any

import numpy as np

from tallyboost import fixed_point, hashing, portable
from tallyboost.backends import blocks, layout
from tallyboost.backends.cuda import geometry
from tallyboost.losses.objective import Formula, Link
from tallyboost.metrics.terms import Term
from tallyboost.model import ensemble, schema

_MODULES = (fixed_point, hashing, layout, portable, blocks, geometry, ensemble, schema)
_TYPES = {"i4": "int", "u4": "u32", "i8": "i64", "u8": "u64", "f4": "float", "f8": "double"}


def generate() -> str:
    """Translate the modules' public constants and records, and the enums that kernels switch on."""
    named = {name: value for module in _MODULES for name, value in vars(module).items()}
    lines = ["#pragma once", "using u8 = unsigned char;", "using u32 = unsigned;"]
    lines += ["using i64 = long long;", "using u64 = unsigned long long;"]
    lines += [_declare(name, value) for name, value in named.items() if name.isupper() and name[0] != "_"]
    for enum in (Formula, Link, Term):
        lines += [_declare(f"{enum.__name__.upper()}_{member.name}", member.value) for member in enum]
    return "\n".join(lines) + "\n"


def _declare(name: str, value: Any) -> str:
    match value:
        case np.dtype():
            return _struct(name.title().replace("_", ""), value)
        case np.unsignedinteger():
            return f"constexpr u64 {name} = {value}ull;"
        case int():
            return f"constexpr {'int' if abs(value) < 2**31 else 'i64'} {name} = {value};"
        case float():
            return f"constexpr double {name} = {value.hex()};"
        case (float(), *_):
            return f"#define {name} {', '.join(item.hex() for item in value)}"
    return ""


def _struct(name: str, record: np.dtype) -> str:
    members = []
    for member in record.names or ():
        kind = record[member]
        members.append(f"  {_TYPES[kind.base.str[1:]]} {member}{''.join(f'[{n}]' for n in kind.shape)};\n")
    return f"struct {name} {{\n{''.join(members)}}};\nstatic_assert(sizeof({name}) == {record.itemsize});"
