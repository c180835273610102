"""What the formulas of losses and metrics are made of.

A formula is a function of float64 numbers. The back ends trace it (`backends/tracing.py`), so both devices
do the same operations in the same order. It may use `+ - * /`, `< <= == > >=`, `&`, `|`, `abs`,
`np.sqrt`, `np.where` in the place of `if`, and other formulas, such as these. A constant comes from
`math` or a literal. A formula also runs on NumPy's arrays as it is.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tallyboost.exact import portable
from tallyboost.exact.fixed_point import ROUNDER

Number: TypeAlias = Any
"""A float64: a symbol while the formula is traced, or else an array."""

Formula: TypeAlias = Callable[..., Any]

_ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
_LARGEST_LOG_LOSS = 36.04365338911715  # -log(2**-52), where scikit-learn clips too


def larger(a: Number, b: Number) -> Number:
    return np.where(a > b, a, b)


def smaller(a: Number, b: Number) -> Number:
    return np.where(a < b, a, b)


def exp(x: Number) -> Number:
    """The libraries' versions differ in the last bits. This one has no branch, so loops over it vectorise."""
    x = smaller(larger(x, -portable.LARGEST_EXPONENT), portable.LARGEST_EXPONENT)
    shifted = x * portable.LOG2_E + ROUNDER
    exponent = shifted - ROUNDER
    remainder = (x - exponent * portable.LN2_HIGH) - exponent * portable.LN2_LOW
    mantissa = polynomial(portable.EXP_SERIES, remainder)
    return (mantissa.view(np.int64) + (shifted.view(np.int64) << 52)).view(np.float64)


def log(x: Number) -> Number:
    """It is for x that is positive, finite and not subnormal. `log(0)` is finite."""
    whole = (x.view(np.int64) - portable.SQRT_HALF_BITS) >> 52
    mantissa = (x.view(np.int64) - (whole << 52)).view(np.float64)
    exponent = (_ROUNDER_BITS + whole).view(np.float64) - ROUNDER
    s = (mantissa - 1.0) / (mantissa + 1.0)
    small_part = s * polynomial(portable.ATANH_SERIES, s * s) + exponent * portable.LN2_LOW
    return small_part + exponent * portable.LN2_HIGH


def log1p(x: Number) -> Number:
    rounded = 1.0 + x  # the quotient undoes this rounding
    is_tiny = rounded == 1.0
    return np.where(is_tiny, x, log(rounded) * (x / np.where(is_tiny, 1.0, rounded - 1.0)))


def probabilities(logit: Number) -> tuple[Number, Number]:
    """Return the probabilities of class 0 and class 1, each to full precision."""
    odds = exp(-abs(logit))
    likely = 1.0 / (1.0 + odds)
    unlikely, is_positive = odds * likely, logit >= 0
    return np.where(is_positive, unlikely, likely), np.where(is_positive, likely, unlikely)


def logistic(logit: Number) -> Number:
    return probabilities(logit)[1]


def clipped_log_loss(loss: Number) -> Number:
    return smaller(loss, _LARGEST_LOG_LOSS)


def newton_step(
    gradient: Number, hessian: Number, reg_lambda: Number, reg_alpha: Number, limit: Number
) -> Number:
    """Return the best value for a leaf with these sums, up to a `limit` on its size."""
    stiffness = hessian + reg_lambda
    size = smaller(larger(abs(gradient) - reg_alpha, 0.0) / np.where(stiffness > 0, stiffness, 1.0), limit)
    return np.where(gradient > 0, 0.0 - size, size)


def polynomial(series: tuple[float, ...], x: Number) -> Number:
    """Highest power first. It takes two terms at a time, which halves the chain of dependent operations."""
    square, total = x * x, series[0] * x + series[1]
    for high, low in zip(series[2::2], series[3::2], strict=True):
        total = total * square + (high * x + low)
    return total
