// Summing a metric's terms in fixed point.
//
// scores (outputs, rows); `weights` is null where all are 1
// result: the bits of the largest weighted term, then the sum. Both start at zero.
#include "common.cuh"
#include "portable.cuh"

template <class Raw>
__device__ double classification_term(int term, int n_outputs, Raw raw, double y) {
  if (term == TERM_LOGISTIC_HIT) return (raw(0) > 0) == (y > 0);
  if (term == TERM_LOGISTIC_LOSS) {
    double z = raw(0);
    return smaller((larger(z, 0.0) - z * y) + portable_log(1.0 + portable_exp(-fabs(z))), LARGEST_LOG_LOSS);
  }
  if (term == TERM_SOFTMAX_LOSS) {
    Softmax softmax;
    softmax.measure(n_outputs, raw);
    return smaller((softmax.top - raw((int)y)) + portable_log(softmax.total), LARGEST_LOG_LOSS);
  }
  int best = 0;
  for (int k = 1; k < n_outputs; ++k) best = raw(k) > raw(best) ? k : best;
  return best == y;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
sum_terms(int term, int n_outputs, int n_rows, const float* __restrict__ scores, const double* __restrict__ base,
          const float* __restrict__ target, const float* __restrict__ weights, double scale, u64* result) {
  u64 largest_bits = 0, total = 0;
  for (i64 row = blockIdx.x * BLOCK + threadIdx.x; row < n_rows; row += gridDim.x * BLOCK) {
    auto raw = [&](int k) { return base[k] + scores[(i64)k * n_rows + row]; };
    double y = target[row], error = fabs(scores[row] - y);
    double value = term == TERM_SQUARED_ERROR    ? error * error
                   : term == TERM_ABSOLUTE_ERROR ? error
                                                 : classification_term(term, n_outputs, raw, y);
    if (weights) value *= weights[row];
    largest_bits = Larger()(largest_bits, (u64)bits_of(fabs(value)));
    total += nearest_integer(value * scale);
  }
  largest_bits = block_reduce(largest_bits, Larger());
  total = block_reduce(total, Add());
  if (threadIdx.x == 0) {
    atomicMax(&result[0], largest_bits);
    atomicAdd(&result[1], total);
  }
}
