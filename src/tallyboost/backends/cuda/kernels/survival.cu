// The steps of the survival losses; cpu/kernels/survival.py is the twin. `RiskSets` has the shapes of Cox's.
//
// Rows come sorted by their sets, so a warp that lies within one set needs only one atomic. The floats of a
// chunk of times must be added in order, so each chunk has one thread, whose lines stay in the L1 cache.
#include "formulas.cuh"

constexpr i64 EXPONENT = 0x7ffll << 52, INVERTING = 0x7fell << 52;

__device__ i64 thread_number() { return (i64)blockIdx.x * BLOCK + threadIdx.x; }
__device__ double risk_of(double score, double top) {
    return portable_exp(smaller(larger(score - top, LEAST_LOG_RISK), 0.0));
}

// Says whether this lane has something to write. If the warp has one set, its first lane takes all values.
template <class Combine>
__device__ bool combine_in_warp(int set, u64& value, Combine combine) {
  if (!__all_sync(ALL_LANES, set == __shfl_sync(ALL_LANES, set, 0))) return set != NONE;
  value = warp_reduce(value, combine);
  return lane_id() == 0 && set != NONE;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
find_risks(int n, const float* __restrict__ scores, double top, const float* __restrict__ weights,
           const int* __restrict__ order, const int* __restrict__ sets, double* risks, u64* largest) {
  const i64 i = thread_number();
  const int set = i < n ? sets[i] : NONE;
  u64 bits = 0;
  if (i < n) bits = bits_of(risks[i] = risk_of(scores[order[i]], top) * (weights ? weights[order[i]] : 1.0f));
  if (combine_in_warp(set, bits, Larger())) atomicMax(&largest[set], bits);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
sum_risks(int n, const int* __restrict__ sets, const double* __restrict__ risks, const i64* __restrict__ largest,
          double scale, u64* sums) {
  const i64 i = thread_number();
  const int set = i < n ? sets[i] : NONE;
  u64 term = i < n ? nearest_integer(risks[i] * from_bits(INVERTING - (largest[set] & EXPONENT)) * scale) : 0;
  if (combine_in_warp(set, term, Add())) atomicAdd(&sums[set], term);
}

// It clears `largest` and `sums` for the next round.
extern "C" __global__ void __launch_bounds__(BLOCK)
scan_risks(int n_times, int n_chunks, i64* largest, i64* sums, double scale, double* at_risk, double* offsets) {
  const i64 chunk = thread_number(), stop = min((chunk + 1) * TIME_CHUNK, (i64)n_times);
  if (chunk >= n_chunks) return;
  const double step = 1.0 / scale;
  double total = 0.0;
  for (i64 k = chunk * TIME_CHUNK; k < stop; ++k) {
    at_risk[k] = total += sums[k] * step * from_bits(largest[k] & EXPONENT);
    largest[k] = sums[k] = 0;
  }
  offsets[chunk] = total;
}

// One thread replaces each chunk's total with that of the chunks before it, or in the second row after it.
extern "C" __global__ void scan_chunks(int n_chunks, double* offsets, int is_backward) {
  double *own = offsets + is_backward * n_chunks, total = 0.0;
  for (int step = 0; step < n_chunks; ++step) {
    const int chunk = is_backward ? n_chunks - 1 - step : step;
    const double before = total;
    total += own[chunk];
    own[chunk] = before;
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
scan_hazards(int n_times, int n_chunks, const double* __restrict__ events, double* at_risk, double* hazards,
             double* offsets) {
  const i64 chunk = thread_number();
  if (chunk >= n_chunks) return;
  const double before = offsets[chunk];
  double total = 0.0;
  for (i64 k = min((chunk + 1) * TIME_CHUNK, (i64)n_times) - 1; k >= chunk * TIME_CHUNK; --k) {
    hazards[k] = total += events[k] / (at_risk[k] += before);
  }
  offsets[n_chunks + chunk] = total;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
cox_gradients(int n_rows, int n_chunks, const float* __restrict__ scores, double top, const int* __restrict__ row_sets,
              const u8* __restrict__ has_event, const double* __restrict__ hazards,
              const double* __restrict__ offsets, float* gradient, float* hessian) {
  const i64 row = thread_number();
  if (row >= n_rows) return;
  const int set = row_sets[row];
  const double expected = risk_of(scores[row], top) * (hazards[set] + offsets[n_chunks + set / TIME_CHUNK]);
  gradient[row] = expected - has_event[row], hessian[row] = expected;
}

// `bounds` is (2, rows). The formula's two results go to `first` and `second`.
extern "C" __global__ void __launch_bounds__(BLOCK)
map_bounds(int formula, int n_rows, const float* __restrict__ scores, const double* __restrict__ bounds,
           double offset, double scale, float* first, float* second) {
  const i64 row = thread_number();
  if (row >= n_rows) return;
  const GradientPair pair = bounds_formula(formula, offset + scores[row], bounds[row], bounds[n_rows + row], scale);
  first[row] = pair.g, second[row] = pair.h;
}
