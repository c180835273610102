"""The constants of our own `exp` and `log`.

CUDA's, libm's and NumPy's differ in the last bits. Ours use only + - * / and bit operations, in one
order and without fused multiply-add, so they give the same bits everywhere.
"""

import math

LOG2_E = 1.4426950408889634
LN2_HIGH = 0.6931471803691238  # its low bits are zero, so a product with an exponent is exact
LN2_LOW = 1.9082149292705877e-10
LOWEST_EXPONENT = -700.0
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD

EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
"""exp(r) for |r| <= ln(2) / 2, highest power first."""

ATANH_SERIES = tuple(2 / n for n in range(23, 0, -2))
"""2 atanh(s) / s in powers of s * s, highest first; log(m) = 2 atanh((m - 1) / (m + 1))."""

LARGEST_LOG_LOSS = 36.04365338911715
"""-log(2**-52), where scikit-learn clips too."""
