"""The generator of `layout.cuh` and `formulas.cuh`, so that what CUDA shares with Python is defined once."""

from typing import Any

import numpy as np

from tallyboost.backends import layout
from tallyboost.backends.cuda import buffers
from tallyboost.backends.tracing import to_c
from tallyboost.exact import fixed_point, formulas, hashing
from tallyboost.losses import ranking
from tallyboost.losses.log_loss import Softmax
from tallyboost.losses.objective import Link, Objective
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.losses.survival import FAILURE_TIME_LOSSES
from tallyboost.metrics.builtin import every_formula
from tallyboost.metrics.sums import Reads
from tallyboost.model import ensemble, schema

_MODULES = (fixed_point, hashing, layout, buffers, ensemble, schema, ranking)
_TYPES = {"i4": "int", "u4": "u32", "i8": "i64", "u8": "u64", "f4": "float", "f8": "double"}

# Kernels know a formula by its position in one of these.
_LOSSES = (*REGRESSION_LOSSES.values(), Softmax(3), Objective())
LOSS_FORMULAS = list(dict.fromkeys(loss.derivatives for loss in _LOSSES))
METRIC_FORMULAS = every_formula()
BOUNDS_FORMULAS: list[formulas.Formula] = [
    formula for loss in FAILURE_TIME_LOSSES for formula in (loss.risk_derivatives, loss.loss_and_slope)
]


def generate() -> str:
    """Translate the modules' public constants and records, and the enums that kernels switch on."""
    named = {name: value for module in _MODULES for name, value in vars(module).items()}
    lines = ["#pragma once", "using u8 = unsigned char;", "using u32 = unsigned;"]
    lines += ["using i64 = long long;", "using u64 = unsigned long long;"]
    lines += [_declare(name, value) for name, value in named.items() if name.isupper() and name[0] != "_"]
    for enum in (Link, Reads, ranking.Ranking):
        lines += [_declare(f"{enum.__name__.upper()}_{member.name}", member.value) for member in enum]
    return "\n".join(lines) + "\n"


def generate_formulas() -> str:
    """Translate the formulas. A `GradientPair` has the Hessian first, as `to_c` returns it."""

    def function(head: str, n_inputs: int, body: str) -> str:
        inputs = ", ".join(f"double x{position}" for position in range(n_inputs))
        return f"__device__ __forceinline__ {head}{inputs}) {body}\n"

    def switch(choices: list[formulas.Formula]) -> str:
        cases = [f"case {number}: {to_c(formula)}" for number, formula in enumerate(choices[:-1])]
        return "\n".join(["{ switch (formula) {", *cases, f"default: {to_c(choices[-1])}", "} }"])

    return (
        '#pragma once\n#include "common.cuh"\nstruct GradientPair { double h, g; };\n'
        + function("double portable_exp(", 1, to_c(formulas.exp))
        + function("double logistic(", 1, to_c(formulas.logistic))
        + function("double class_log_loss(", 3, to_c(Softmax.log_loss))
        + function("GradientPair loss_formula(int formula, ", 5, switch(LOSS_FORMULAS))
        + function("double metric_formula(int formula, ", 3, switch(METRIC_FORMULAS))
        + function("GradientPair bounds_formula(int formula, ", 4, switch(BOUNDS_FORMULAS))
        + function("GradientPair pair_derivatives(", 5, to_c(ranking.pair_derivatives))
        + function("double damping(", 1, to_c(ranking.damping))
    )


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
    return ""


def _struct(name: str, record: np.dtype) -> str:
    members = []
    for member in record.names or ():
        kind = record[member]
        members.append(f"  {_TYPES[kind.base.str[1:]]} {member}{''.join(f'[{n}]' for n in kind.shape)};\n")
    return f"struct {name} {{\n{''.join(members)}}};\nstatic_assert(sizeof({name}) == {record.itemsize});"
