// From scores to integer pairs.
//
// scores      (outputs, rows)
// pairs       (outputs, rows) of (Hessian, gradient): float32 bits until `quantize` rounds them in place
// magnitudes  (2, outputs, 2): the bits of each lane's largest magnitude, then its sum of magnitudes
// `weights` and `repeats` are null where all are 1.
#include "common.cuh"
#include "portable.cuh"

static_assert(HESSIAN == 0 && GRADIENT == 1, "a pair is an int2 with the Hessian in x");

constexpr int MAGNITUDE = 0x7fffffff;

extern "C" __global__ void __launch_bounds__(BLOCK)
compute_gradients(int link, const float* __restrict__ scores, const double* __restrict__ base,
                  const float* __restrict__ target, const float* __restrict__ weights, int weights_repeat,
                  int n_rows, int n_outputs, int2* __restrict__ pairs, i64* magnitudes) {
  int first_row = blockIdx.x * BLOCK * GRADIENT_ROWS + threadIdx.x;
  Softmax softmax[GRADIENT_ROWS];
#pragma unroll
  for (int i = 0; i < GRADIENT_ROWS; ++i) {
    i64 row = first_row + i * BLOCK;
    if (link == LINK_SOFTMAX && row < n_rows) {
      softmax[i].measure(n_outputs, [&](int k) { return base[k] + scores[(i64)k * n_rows + row]; });
    }
  }
  for (int k = 0; k < n_outputs; ++k) {
    int largest_h = 0, largest_g = 0;  // magnitudes are ordered like their bits, and NaN is above all
#pragma unroll
    for (int i = 0; i < GRADIENT_ROWS; ++i) {
      i64 row = first_row + i * BLOCK;
      if (row >= n_rows) continue;
      double score = scores[(i64)k * n_rows + row], y = target[row], g = score - y, h = 1.0;
      if (link == LINK_LOGISTIC) {
        Logistic p(base[k] + score);
        g = p.yes - y, h = p.yes * p.no;
      } else if (link == LINK_SOFTMAX) {
        double p = softmax[i].probability(base[k] + score);
        g = p - (y == k ? 1.0 : 0.0), h = p * (1.0 - p);
      }
      double factor = !weights ? 1.0 : weights_repeat ? weights[row] > 0 : weights[row];
      int2 pair = {__float_as_int((float)(h * factor)), __float_as_int((float)(g * factor))};
      pairs[(i64)k * n_rows + row] = pair;
      largest_h = max(largest_h, pair.x & MAGNITUDE);
      largest_g = max(largest_g, pair.y & MAGNITUDE);
    }
    largest_h = block_reduce(largest_h, Larger());
    largest_g = block_reduce(largest_g, Larger());
    if (threadIdx.x < 2) atomicMax((u64*)&magnitudes[2 * k + threadIdx.x], (u64)(threadIdx.x ? largest_g : largest_h));
  }
}

__device__ double power_of_two_above(double x) {
  constexpr i64 MANTISSA = (1ll << 52) - 1;
  return x > 0 ? from_bits((bits_of(x) + MANTISSA) & ~MANTISSA) : 1.0;
}

__device__ double magnitude_scale(i64 largest_bits) {
  return (1 << MAGNITUDE_BITS) / power_of_two_above(__int_as_float(largest_bits));
}

// Grid: (blocks that stride over the rows, outputs).
extern "C" __global__ void __launch_bounds__(BLOCK)
sum_magnitudes(const int2* __restrict__ pairs, const float* __restrict__ repeats, int n_rows, i64* magnitudes) {
  int k = blockIdx.y;
  double scale_h = magnitude_scale(magnitudes[2 * k]), scale_g = magnitude_scale(magnitudes[2 * k + 1]);
  i64 sum_h = 0, sum_g = 0;
#pragma unroll 4
  for (i64 row = blockIdx.x * BLOCK + threadIdx.x; row < n_rows; row += gridDim.x * BLOCK) {
    int2 pair = pairs[(i64)k * n_rows + row];
    i64 count = repeats ? (int)repeats[row] : 1;
    sum_h += (int)(__int_as_float(pair.x & MAGNITUDE) * scale_h) * count;
    sum_g += (int)(__int_as_float(pair.y & MAGNITUDE) * scale_g) * count;
  }
  sum_h = block_reduce(sum_h, Add());
  sum_g = block_reduce(sum_g, Add());
  if (threadIdx.x < 2) atomic_add(&magnitudes[2 * (gridDim.y + k) + threadIdx.x], threadIdx.x ? sum_g : sum_h);
}

// Also clears the magnitudes for the next round.
extern "C" __global__ void __launch_bounds__(BLOCK)
choose_steps(double total_repeats, double most_repeats, int n_outputs, i64* magnitudes, double* steps) {
  for (int i = threadIdx.x; i < 2 * n_outputs; i += BLOCK) {
    i64 &largest_bits = magnitudes[i], &sum = magnitudes[2 * n_outputs + i];
    double largest = __int_as_float(largest_bits);
    double mean = sum / magnitude_scale(largest_bits) / total_repeats;
    double least = larger(mean / (1 << MEAN_BITS), largest * most_repeats / (1 << MAX_BITS));
    steps[i] = largest < infinity() ? power_of_two_above(least) : infinity();
    largest_bits = sum = 0;
  }
}

// Grid: (blocks that stride over the rows, outputs).
extern "C" __global__ void __launch_bounds__(BLOCK)
quantize(const float* __restrict__ repeats, int n_rows, const double* __restrict__ steps, int2* __restrict__ pairs) {
  int k = blockIdx.y;
  double scale_h = 1.0 / steps[2 * k], scale_g = 1.0 / steps[2 * k + 1];
#pragma unroll 4
  for (i64 row = blockIdx.x * BLOCK + threadIdx.x; row < n_rows; row += gridDim.x * BLOCK) {
    int2& pair = pairs[(i64)k * n_rows + row];
    int2 floats = pair;
    int count = repeats ? (int)repeats[row] : 1;
    pair = {__double2int_rn(larger(__int_as_float(floats.x) * scale_h, 1.0)) * count,
            __double2int_rn(__int_as_float(floats.y) * scale_g) * count};
  }
}
