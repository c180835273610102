#pragma once

constexpr unsigned all_lanes = 0xffffffffu;

// The sum of `value` over this thread and those before it in the block.
template <class T>
__device__ T block_prefix_sum(T value) {
    __shared__ T warp_totals[32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        T before = __shfl_up_sync(all_lanes, value, distance);
        if (lane >= distance) value += before;
    }
    if (lane == 31) warp_totals[warp] = value;
    __syncthreads();  // totals written
    for (int earlier = 0; earlier < warp; ++earlier) value += warp_totals[earlier];
    return value;
}
