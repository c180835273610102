// Correct kernels for the emulator's own tests, which plant bugs in them by mutation.
#include "warp.cuh"

struct Pair {
    int first, second;
};

extern "C" __global__ void __launch_bounds__(256)
    histogram(const unsigned char* __restrict__ bins, long long rows, unsigned long long* totals) {
    __shared__ int counts[256];
    __shared__ int neighbour[256];
    counts[threadIdx.x] = 0;
    neighbour[threadIdx.x] = 0;
    __syncthreads();  // cleared
    for (long long row = blockIdx.x * 256 + threadIdx.x; row < rows; row += gridDim.x * 256) {
        atomicAdd(&counts[bins[row]], 1);
    }
    __syncthreads();  // counted
    atomicAdd(&totals[threadIdx.x], (unsigned long long)counts[threadIdx.x]);
}

extern "C" __global__ void prefix_sums(const long long* values, long long* sums) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    sums[index] = block_prefix_sum(values[index]);
}

template <int step>
__device__ int from_later_lane(int value) {
    extern __shared__ int slots[];
    slots[threadIdx.x] = value;
    __syncwarp();
    return slots[threadIdx.x / 32 * 32 + (threadIdx.x + step) % 32];
}

// Warps at or beyond `active` return at once.
extern "C" __global__ void rotate_lanes(int* values, int active) {
    if (threadIdx.x >= active) return;
    values[threadIdx.x] = from_later_lane<1>(values[threadIdx.x]);
}

// Neighbouring threads write neighbouring bytes of one word, after the first has cleared it whole.
extern "C" __global__ void pack_bytes(unsigned* words) {
    if (threadIdx.x % 4 == 0) words[threadIdx.x / 4] = 0;
    __syncthreads();  // words cleared
    reinterpret_cast<unsigned char*>(words)[threadIdx.x] = threadIdx.x;
}

extern "C" __global__ void sum_quads(const int* values, int* sums, int divisor) {
    int4 quad = __ldg(reinterpret_cast<const int4*>(values) + threadIdx.x);
    sums[threadIdx.x] = (quad.x + quad.y + quad.z + quad.w) / divisor;
}

extern "C" __global__ void swap_pairs(Pair* pairs, const int* offset_or_null) {
    Pair pair = pairs[threadIdx.x];
    int offset = offset_or_null ? *offset_or_null : 0;
    pairs[threadIdx.x] = Pair{pair.second + offset, pair.first + offset};
}

extern "C" __global__ void copy_column(const float* table, long long row_stride, float scale, float* column) {
    column[threadIdx.x] = scale * table[threadIdx.x * row_stride];
}

extern "C" __global__ void arrival_order(int* next, int* arrivals) {
    arrivals[atomicAdd(next, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

// results: [8][64]
extern "C" __global__ void cooperate(double* results) {
    int thread = threadIdx.x;
    auto put = [&](int row, double value) { results[row * 64 + thread] = value; };
    put(0, __shfl_sync(all_lanes, thread + 0.5, 3));
    put(1, __shfl_down_sync(all_lanes, (long long)thread << 40, 2));
    put(2, __shfl_xor_sync(all_lanes, thread, 5));
    put(3, __shfl_up_sync(all_lanes, thread, 1, 8));
    put(4, __ballot_sync(all_lanes, thread % 2));
    put(5, __any_sync(all_lanes, thread == 40));
    put(6, __syncthreads_count(thread % 4 == 0));
    put(7, __syncthreads_or(thread == 40));
}

// The inputs come from memory, so that no compiler works the results out by rules of its own.
extern "C" __global__ void arithmetic(const double* reals, const unsigned* words, long long* results) {
    const int table[4] = {10, 20, 30, 40};
    results[0] = __double2int_rn(reals[0]);
    results[1] = __double2int_rn(reals[1]);
    results[2] = __float2int_rn(float(-reals[1]));
    results[3] = __double2ll_rn(-reals[0]);
    results[4] = __float_as_uint(fminf(fabsf(float(reals[0])), 1.0f));
    results[5] = __byte_perm(words[0], words[1], 0x7250);
    results[6] = __funnelshift_r(words[0], words[1], 8);
    results[7] = __clz(words[2]) + __clzll(words[2]) + __ffs(words[2]);
    results[8] = __popc(words[0]);
    results[9] = table[min(words[0], 2u)];
}
