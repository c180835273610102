// Small helpers, then reductions and scans over a warp or a block of BLOCK threads, which every thread must call.
#pragma once
#include "layout.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;
constexpr int WARPS = BLOCK / WARP;

// Where a node's rows are in its row order.
struct Range {
  int begin, end;
};

__device__ inline double larger(double a, double b) { return a > b ? a : b; }
__device__ inline double smaller(double a, double b) { return a < b ? a : b; }
__device__ inline i64 bits_of(double x) { return __double_as_longlong(x); }
__device__ inline double from_bits(i64 bits) { return __longlong_as_double(bits); }
__device__ inline double infinity() { return from_bits(0x7ffll << 52); }
__device__ inline i64 nearest_integer(double x) { return bits_of(x + ROUNDER) - bits_of(ROUNDER); }

__device__ inline int lane_id() { return threadIdx.x % WARP; }
__device__ inline int warp_id() { return threadIdx.x / WARP; }

// A grid's y ends at 65,535, so a longer list of sketch outputs or sums goes on in z.
__device__ inline int grid_layer() { return blockIdx.z * gridDim.y + blockIdx.y; }

// How many of the lanes in `votes` come before this one.
__device__ inline int rank_in(u32 votes) { return __popc(votes & ((1u << lane_id()) - 1)); }

__device__ inline void atomic_add(i64* total, i64 value) { atomicAdd((u64*)total, (u64)value); }

template <class T>
__device__ T from_other_lane(T value, int distance) {
  return __shfl_xor_sync(ALL_LANES, value, distance);
}

struct Add {
  template <class T>
  __device__ T operator()(T a, T b) const { return a + b; }
};

struct Larger {
  template <class T>
  __device__ T operator()(T a, T b) const { return b < a ? a : b; }
};

template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = WARP / 2; distance > 0; distance /= 2) {
    value = combine(value, from_other_lane(value, distance));
  }
  return value;
}

template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine) {
  __shared__ T by_warp[WARPS];
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane_id() == 0) by_warp[warp_id()] = value;
  __syncthreads();
  value = by_warp[0];
#pragma unroll
  for (int warp = 1; warp < WARPS; ++warp) value = combine(value, by_warp[warp]);
  return value;
}

// The sum over this lane and those before it.
template <class T>
__device__ T warp_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    T earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane_id() >= distance) value += earlier;
  }
  return value;
}

// One warp writes the running totals of size_of(0), ..., size_of(count - 1), starting with 0.
template <class Size>
__device__ void write_offsets(int count, Size size_of, i64* offsets) {
  i64 before = 0;
  if (lane_id() == 0) offsets[0] = 0;
  for (int first = 0; first < count; first += WARP) {
    int i = first + lane_id();
    i64 through = before + warp_scan<i64>(i < count ? size_of(i) : 0);
    if (i < count) offsets[i + 1] = through;
    before = __shfl_sync(ALL_LANES, through, WARP - 1);
  }
}

// The last i below `count` with offsets[i] <= position.
__device__ inline int find_offset(const i64* offsets, int count, i64 position) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    int middle = (low + high) / 2;
    (offsets[middle] <= position ? low : high) = middle;
  }
  return low;
}

__device__ inline u32 bit_of(const u32* mask, u32 bin) { return mask[bin / 32] >> bin % 32 & 1; }

__device__ inline i64 cells_per_pair(const Settings& settings) {
  return settings.n_cells ? settings.n_cells : (i64)settings.block_features * BINS;
}

// One row of sparse bins. Called with a feature, it gives the bin.
struct SparseRow {
  const u32* entries;
  i64 first, last;
  const u8* defaults;

  __device__ u32 operator()(u32 feature) const {
    for (i64 low = first, high = last; low < high;) {
      const i64 middle = (low + high) / 2;
      const u32 entry = entries[middle];
      if (entry >> BIN_BITS == feature) return entry % BINS;
      if (entry >> BIN_BITS < feature) low = middle + 1;
      else high = middle;
    }
    return defaults[feature];
  }
};
