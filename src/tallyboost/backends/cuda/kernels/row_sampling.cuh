// Gradient-based sampling: a row's size and its chance.
#pragma once
#include "sampling.cuh"

// The leading bits of the sum of the magnitudes of a row's gradients. `repeats` is null unless weights are repeats.
__device__ inline int size_of(const Settings& settings, const SketchOutput* sketch_outputs, const int2* pairs,
                              const float* repeats, i64 row) {
  double size = 0.0;
  for (int k = 0; k < settings.n_sketch_outputs; ++k) {
    double g = __int_as_float(pairs[(i64)k * settings.n_rows + row].y);
    size += sqrt(sketch_outputs[k].gain_weight) * fabs(g);
  }
  return bits_of(repeats ? size * repeats[row] : size) >> SIZE_SHIFT & (N_SIZES - 1);
}

__device__ inline double chance_of(double slope, double share, i64 leading_bits) {
  double size = larger(from_bits((2 * leading_bits + 1) << (SIZE_SHIFT - 1)), SMALLEST_STEP);
  return smaller(larger(slope * size, MIN_CHANCE * share), 1.0);
}

// 1 over its chance if the row of that number is drawn, and else 0.
__device__ inline double draw_factor(const Sample& sample, u64 number, int size) {
  double uniform = (int)(draw(draw(sample.key, ROW_KEY), number) >> 33) * 0x1p-31;
  double chance = chance_of(sample.slope, sample.share, size);
  return (uniform < chance) / chance;
}
