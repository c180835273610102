// exp and log with the same bits as the CPU's: the same operations in the same order.
#pragma once
#include "layout.cuh"

__device__ inline double larger(double a, double b) { return a > b ? a : b; }
__device__ inline double smaller(double a, double b) { return a < b ? a : b; }
__device__ inline i64 bits_of(double x) { return __double_as_longlong(x); }
__device__ inline double from_bits(i64 bits) { return __longlong_as_double(bits); }
__device__ inline double infinity() { return from_bits(0x7ffll << 52); }

__device__ inline i64 nearest_integer(double x) { return bits_of(x + ROUNDER) - bits_of(ROUNDER); }

template <class... Terms>
__device__ double polynomial(double x, Terms... terms) {
  const double series[] = {terms...};
  double square = x * x, total = series[0] * x + series[1];
#pragma unroll
  for (int term = 2; term < sizeof...(terms); term += 2) total = total * square + (series[term] * x + series[term + 1]);
  return total;
}

__device__ inline double portable_exp(double x) {
  x = smaller(larger(x, -LARGEST_EXPONENT), LARGEST_EXPONENT);
  double shifted = x * LOG2_E + ROUNDER;
  double exponent = shifted - ROUNDER;
  double remainder = (x - exponent * LN2_HIGH) - exponent * LN2_LOW;
  return from_bits(bits_of(polynomial(remainder, EXP_SERIES)) + ((u64)bits_of(shifted) << 52));
}

// For x that is positive, finite and not subnormal.
__device__ inline double portable_log(double x) {
  i64 whole = (bits_of(x) - SQRT_HALF_BITS) >> 52;
  double mantissa = from_bits(bits_of(x) - ((u64)whole << 52));
  double exponent = from_bits(bits_of(ROUNDER) + whole) - ROUNDER;
  double s = (mantissa - 1.0) / (mantissa + 1.0);
  double small_part = s * polynomial(s * s, ATANH_SERIES) + exponent * LN2_LOW;
  return small_part + exponent * LN2_HIGH;
}

struct Logistic {
  double no, yes;

  __device__ explicit Logistic(double x) {
    double odds = portable_exp(-fabs(x));
    double likely = 1.0 / (1.0 + odds);
    double unlikely = odds * likely;
    no = x >= 0 ? unlikely : likely;
    yes = x >= 0 ? likely : unlikely;
  }
};

// One row's largest raw score, and its sum of exp(raw - largest).
struct Softmax {
  double top, total;

  template <class Raw>
  __device__ void measure(int n_outputs, Raw raw) {
    top = -infinity();
    total = 0.0;
    for (int k = 0; k < n_outputs; ++k) top = larger(raw(k), top);
    for (int k = 0; k < n_outputs; ++k) total += portable_exp(raw(k) - top);
  }

  __device__ double probability(double raw) const { return portable_exp(raw - top) / total; }
};
