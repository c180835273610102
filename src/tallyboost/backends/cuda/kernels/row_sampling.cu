// The kernels that find the slope at which gradient-based sampling keeps a given share of the rows.
#include "row_sampling.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK)
count_sizes(const Settings* settings, const SketchOutput* __restrict__ sketch_outputs, const int2* __restrict__ pairs,
            const float* __restrict__ weights, const float* __restrict__ repeats, i64* counts) {
  __shared__ u32 own[N_SIZES];
  for (int size = threadIdx.x; size < N_SIZES; size += BLOCK) own[size] = 0;
  __syncthreads();
  for (i64 row = blockIdx.x * BLOCK + threadIdx.x; row < settings->n_rows; row += gridDim.x * BLOCK) {
    if (!weights || weights[row] > 0) atomicAdd(&own[size_of(*settings, sketch_outputs, pairs, repeats, row)], 1u);
  }
  __syncthreads();
  for (int size = threadIdx.x; size < N_SIZES; size += BLOCK) {
    if (own[size]) atomic_add(&counts[size], own[size]);
  }
}

// One block finds the slope's bits from the top down. The rows kept are summed as integers, in any order.
extern "C" __global__ void __launch_bounds__(BLOCK)
sample_share(u64 key, const i64* __restrict__ counts, double share, Sample* sample) {
  const i64 wanted = share * (1 << CHANCE_BITS);
  i64 bits = 0;
  for (int bit = 62; bit > 62 - SLOPE_BITS; --bit) {
    double slope = from_bits(bits | 1ll << bit);
    i64 excess = 0;
    for (int size = threadIdx.x; size < N_SIZES; size += BLOCK) {
      if (i64 count = counts[size]) excess += count * ((i64)(chance_of(slope, share, size) * (1 << CHANCE_BITS)) - wanted);
    }
    if (block_reduce(excess, Add()) <= 0 && slope < infinity()) bits |= 1ll << bit;
  }
  if (threadIdx.x == 0) *sample = {from_bits(bits), share, key};
}
