// The kernels that turn scores into quantised gradient pairs.
//
// pairs       (sketch outputs, rows) of (Hessian, gradient): float32 bits until `quantize` rounds them in place
// magnitudes  (2, sketch outputs, 2): the bits of each half's largest magnitude, then its sum of magnitudes
// `weights` and `repeats` are null where all are 1.
#include "common.cuh"
#include "losses.cuh"
#include "row_sampling.cuh"

static_assert(HESSIAN == 0 && GRADIENT == 1, "a pair is an int2 with the Hessian in x");

constexpr int MAGNITUDE = 0x7fffffff;

// In the kernels that take a tile of rows for each block: this thread's i-th.
__device__ i64 tile_row(int i) { return ((i64)blockIdx.x * GRADIENT_ROWS + i) * BLOCK + threadIdx.x; }

// Writes one sketch output's pairs for a block's tile, and notes the largest.
__device__ void store(const GradientPair (&values)[GRADIENT_ROWS], int n_rows, int2* pairs, i64* largest) {
  int largest_h = 0, largest_g = 0;  // magnitudes are ordered like their bits, and NaN is above all
#pragma unroll
  for (int i = 0; i < GRADIENT_ROWS; ++i) {
    if (tile_row(i) >= n_rows) continue;
    int2 pair = {__float_as_int((float)values[i].h), __float_as_int((float)values[i].g)};
    pairs[tile_row(i)] = pair;
    largest_h = max(largest_h, pair.x & MAGNITUDE);
    largest_g = max(largest_g, pair.y & MAGNITUDE);
  }
  largest_h = block_reduce(largest_h, Larger());
  largest_g = block_reduce(largest_g, Larger());
  if (threadIdx.x < 2) atomicMax((u64*)&largest[threadIdx.x], (u64)(threadIdx.x ? largest_g : largest_h));
}

extern "C" __global__ void __launch_bounds__(BLOCK)
normalize(const float* __restrict__ scores, const double* __restrict__ base, int n_rows, int n_outputs,
          Normalizer* normalizers) {
  const i64 row = (i64)blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  normalizers[row] = normalizer_of(n_outputs, [&](int k) { return base[k] + scores[(i64)k * n_rows + row]; });
}

// Grid: (tiles of rows, sketch outputs).
extern "C" __global__ void __launch_bounds__(BLOCK)
project_gradients(const double* __restrict__ arguments, const float* __restrict__ scores,
             const float* __restrict__ target, const Normalizer* __restrict__ normalizers,
             const float* __restrict__ weights, int formula, int repeats, int n_rows, int n_sketch_outputs,
             const SketchOutput* __restrict__ sketch_outputs, const Coefficient* __restrict__ coefficients,
             int2* __restrict__ pairs, i64* magnitudes) {
  const Source source = {arguments, scores, target, normalizers, weights, formula, repeats, n_rows};
  const int k = grid_layer();
  if (k >= n_sketch_outputs) return;
  const SketchOutput sketch_output = sketch_outputs[k];
  GradientPair mixed[GRADIENT_ROWS];
  i64 rows[GRADIENT_ROWS];
#pragma unroll
  for (int i = 0; i < GRADIENT_ROWS; ++i) {
    mixed[i] = {sketch_output.fixed_hessian, 0.0}, rows[i] = min(tile_row(i), n_rows - 1ll);
  }
  for (int j = sketch_output.first; j < sketch_output.last; ++j) {
    const Coefficient coefficient = coefficients[j];
    GradientPair own[GRADIENT_ROWS];
    source.derivatives(coefficient.output, rows, own);
#pragma unroll
    for (int i = 0; i < GRADIENT_ROWS; ++i) {
      mixed[i].g += coefficient.gradient_factor * own[i].g;
      mixed[i].h += coefficient.hessian_factor * own[i].h;
    }
  }
#pragma unroll
  for (int i = 0; i < GRADIENT_ROWS; ++i) mixed[i] = source.weighed(mixed[i], rows[i]);
  store(mixed, n_rows, pairs + (i64)k * n_rows, magnitudes + 2 * k);
}

__device__ double power_of_two_above(double x) {
  constexpr i64 MANTISSA = (1ll << 52) - 1;
  return x > 0 ? from_bits((bits_of(x) + MANTISSA) & ~MANTISSA) : 1.0;
}

__device__ double magnitude_scale(i64 largest_bits) {
  return (1 << MAGNITUDE_BITS) / power_of_two_above(__int_as_float(largest_bits));
}

// Grid: (blocks that stride over the rows, sketch outputs).
extern "C" __global__ void __launch_bounds__(BLOCK)
sum_magnitudes(const int2* __restrict__ pairs, const float* __restrict__ repeats, int n_rows, int n_sketch_outputs,
               i64* magnitudes) {
  const int k = grid_layer();
  if (k >= n_sketch_outputs) return;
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
  if (threadIdx.x < 2) atomic_add(&magnitudes[2 * (n_sketch_outputs + k) + threadIdx.x], threadIdx.x ? sum_g : sum_h);
}

__device__ double total_magnitude(const i64* magnitudes, int n_sketch_outputs, int i) {
  return magnitudes[2 * n_sketch_outputs + i] / magnitude_scale(magnitudes[i]);
}

// One thread. A share p adds `spread * (1 / p - 1)` to a gain, if the chances are in proportion to the sizes.
extern "C" __global__ void __launch_bounds__(WARP)
sample_within(u64 key, double noise, double least_share, double most_share, i64 n_rows, int n_sketch_outputs,
              const SketchOutput* sketch_outputs, const i64* magnitudes, Sample* sample) {
  double spread = 0.0, mean_size = 0.0;
  for (int k = 0; k < n_sketch_outputs; ++k) {
    double size = sqrt(sketch_outputs[k].gain_weight) * total_magnitude(magnitudes, n_sketch_outputs, 2 * k + GRADIENT);
    double hessian = total_magnitude(magnitudes, n_sketch_outputs, 2 * k + HESSIAN);
    mean_size += size / n_rows;
    spread += size ? size / n_rows * size / hessian : 0.0;
  }
  double share = larger(least_share, spread / (spread + noise));
  *sample = {share <= most_share && spread > 0 ? share / mean_size : 0.0, share, key};
}

// Also clears the magnitudes for the next tree.
extern "C" __global__ void __launch_bounds__(BLOCK)
choose_steps(const Sample* sample, double total_repeats, double max_repeats, int n_sketch_outputs, i64* magnitudes,
             double* steps) {
  const double share = sample->slope ? sample->share : 1.0, least_chance = sample->slope ? MIN_CHANCE * share : 1.0;
  for (int i = threadIdx.x; i < 2 * n_sketch_outputs; i += BLOCK) {
    double largest = __int_as_float(magnitudes[i]) / least_chance;
    double mean = total_magnitude(magnitudes, n_sketch_outputs, i) / total_repeats / share;
    double least = larger(mean / (1 << MEAN_BITS), largest * max_repeats / (1 << MAX_BITS));
    steps[i] = largest < infinity() ? power_of_two_above(larger(least, SMALLEST_STEP)) : infinity();
    magnitudes[i] = magnitudes[2 * n_sketch_outputs + i] = 0;
  }
}

// Grid: tiles of rows. A thread takes all of a row's pairs, as its chance depends on them together.
extern "C" __global__ void __launch_bounds__(BLOCK)
quantize(const Settings* device_settings, const i64* __restrict__ parts, const Sample* device_sample,
         const SketchOutput* __restrict__ sketch_outputs, const float* __restrict__ repeats,
         const double* __restrict__ steps, int2* pairs) {
  const Settings& settings = *device_settings;
  const Sample sample = *device_sample;
  const int n_rows = settings.n_rows;
  double factors[GRADIENT_ROWS];
#pragma unroll
  for (int i = 0; i < GRADIENT_ROWS; ++i) {
    const i64 row = tile_row(i);
    factors[i] = 1.0;
    if (sample.slope && row < n_rows) {
      int size = size_of(settings, sketch_outputs, pairs, repeats, row);
      factors[i] = draw_factor(sample, row_number(settings, parts, row), size);
    }
  }
  for (int k = 0; k < settings.n_sketch_outputs; ++k, pairs += n_rows) {
    const double scale_h = 1.0 / steps[2 * k], scale_g = 1.0 / steps[2 * k + 1];
    int2 floats[GRADIENT_ROWS];
#pragma unroll
    for (int i = 0; i < GRADIENT_ROWS; ++i) floats[i] = tile_row(i) < n_rows ? pairs[tile_row(i)] : int2{0, 0};
#pragma unroll
    for (int i = 0; i < GRADIENT_ROWS; ++i) {
      if (tile_row(i) >= n_rows) continue;
      int count = repeats ? (int)repeats[tile_row(i)] : 1;
      double h = larger(__int_as_float(floats[i].x) * scale_h * factors[i], smaller(factors[i], 1.0));
      double g = __int_as_float(floats[i].y) * scale_g * factors[i];
      pairs[tile_row(i)] = {__double2int_rn(h) * count, __double2int_rn(g) * count};
    }
  }
}
