// The histogram kernel, which sums gradient pairs by bin and takes most of a fit's time.
//
// bins   (rows, width) bytes, with width a multiple of 4
// pairs  (pairs, rows) of (Hessian, gradient)
// pool   (slots, pairs, features of a feature block, BINS, 2) int64
// row_order  (2, rows): a node's rows are in row_order[depth % 2], as partition.cu leaves them
//
// A thread block owns one pair, 32 features and one slice of the wave's rows, which may span nodes. It sums in
// shared memory, where only the 32-bit atomic add is native, and flushes when its node changes. A cell
// that wraps around is told by the value that the add returns, and its carry goes straight to the pool.
#include "common.cuh"

constexpr int GROUP = WARP;              // features
constexpr int PLANE = BINS * GROUP;      // the cells of one half of the pair, as [bin][feature]
constexpr int ROW_THREADS = GROUP / 4;   // each loads one word of a row: four features
constexpr int WARP_ROWS = WARP / ROW_THREADS;
constexpr int FLUSH_COST = 1024;         // in rows, for sharing the work out
constexpr i64 WRAP = 1ll << 32;

// Builds the child with fewer rows, and leaves the parent's slot to the other. All blocks clear the slots.
extern "C" __global__ void __launch_bounds__(BLOCK)
prepare_histograms(const Settings* settings, const Status* status, Node* nodes, int* slot_owners, Build* builds,
                   const Range* ranges, const i64* new_node_rows, i64* work_offsets, longlong2* pool) {
  const int n_builds = status->n_builds;
  if (blockIdx.x == 0 && warp_id() == 0) {
    auto settle = [&](int b) {
      Build& build = builds[b];
      int node = build.node, sibling = build.sibling;
      if (sibling != NONE) {
        if (new_node_rows[sibling - status->first_new] < new_node_rows[node - status->first_new]) {
          sibling = build.node, node = build.sibling;
          build.node = node, build.sibling = sibling;
        }
        nodes[sibling].slot = build.sibling_slot, slot_owners[build.sibling_slot] = sibling;
      }
      nodes[node].slot = build.slot, slot_owners[build.slot] = node;
      return ranges[node].end - ranges[node].begin + FLUSH_COST;
    };
    write_offsets(n_builds, settle, work_offsets);
  }
  if (blockIdx.x == 0 && warp_id() == 1) {
    for (int index = status->first_new + lane_id(); index < status->n_nodes; index += WARP) {
      nodes[index].wave = status->n_waves, nodes[index].n_rows = new_node_rows[index - status->first_new];
    }
  }
  static_assert(BLOCK == BINS, "a block clears one feature's histogram at a time");
  const u32 per_slot = settings->n_pairs * (cells_per_pair(*settings) / BINS);
  for (u32 i = blockIdx.x; i < n_builds * per_slot; i += gridDim.x) {
    pool[((i64)builds[i / per_slot].slot * per_slot + i % per_slot) * BINS + threadIdx.x] = {0, 0};
  }
}

// A warp holds four rows, and the threads of each start on a different byte of their words. So at every
// step its 32 threads are on 32 different features, which are 32 different banks whatever the bins.
__device__ __forceinline__ int feature_at(int step) {
  return threadIdx.x % ROW_THREADS * 4 + (threadIdx.x / ROW_THREADS + step) % 4;
}

__device__ __forceinline__ void add_word(u32 word, int2 pair, u32* cells, int n_features, i64* histogram) {
  const u32 h = pair.x, g = pair.y, turned = __funnelshift_r(word, word, threadIdx.x / ROW_THREADS % 4 * 8);
  u32 old_h[4], old_g[4], wrapped = 0;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    u32* cell = cells + __byte_perm(turned, 0, 0x4440 + step) * GROUP + feature_at(step);
    old_h[step] = atomicAdd(cell + HESSIAN * PLANE, h);
    old_g[step] = atomicAdd(cell + GRADIENT * PLANE, g);
  }
  // The sign bit says whether the unsigned Hessian or the signed gradient wrapped.
  auto h_wraps = [&](int step) { return old_h[step] & ~(old_h[step] + h); };
  auto g_wraps = [&](int step) { return (old_g[step] ^ (old_g[step] + g)) & (g ^ (old_g[step] + g)); };
#pragma unroll
  for (int step = 0; step < 4; ++step) wrapped |= h_wraps(step) | g_wraps(step);
  if ((int)wrapped >= 0) return;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    if (feature_at(step) >= n_features) continue;
    i64* cell = histogram + (feature_at(step) * BINS + (turned >> 8 * step & 0xff)) * 2;
    if ((int)h_wraps(step) < 0) atomic_add(cell + HESSIAN, WRAP);
    if ((int)g_wraps(step) < 0) atomic_add(cell + GRADIENT, (int)g < 0 ? -WRAP : WRAP);
  }
}

// A warp takes 32 rows at a time. Each lane fetches one row's number and pair, and passes them on to the
// threads that add that row. The next numbers are fetched early, as all other loads wait for them.
__device__ __forceinline__ void add_rows(const u32* rows, int begin, int end, const u8* words, u32 width,
                                         const int2* pairs, u32* cells, int n_features, i64* histogram) {
  auto from_owner = [](int value, int i) {
    return __shfl_sync(ALL_LANES, value, i * WARP_ROWS + lane_id() / ROW_THREADS);
  };
  int position = begin + threadIdx.x;
  u32 row = rows[min(position, end - 1)];
  for (; position - lane_id() < end; position += HISTOGRAM_BLOCK) {
    const int2 pair = position < end ? pairs[row] : int2{0, 0};
    u32 word[ROW_THREADS];
#pragma unroll
    for (int i = 0; i < ROW_THREADS; ++i) word[i] = *(const u32*)(words + (u64)(u32)from_owner(row, i) * width);
    row = rows[min(position + HISTOGRAM_BLOCK, end - 1)];
#pragma unroll
    for (int i = 0; i < ROW_THREADS; ++i) {
      add_word(word[i], {from_owner(pair.x, i), from_owner(pair.y, i)}, cells, n_features, histogram);
    }
  }
}

// Four neighbouring threads write one 32-byte sector of the pool: two bins of one feature.
__device__ void flush(u32* cells, int n_features, i64* histogram) {
  const int half = threadIdx.x % 2, feature = threadIdx.x / 4 % GROUP;
#pragma unroll 4
  for (int bin = threadIdx.x / (4 * GROUP) * 2 + threadIdx.x / 2 % 2; bin < BINS;
       bin += HISTOGRAM_BLOCK / (2 * GROUP)) {
    u32& cell = cells[half * PLANE + bin * GROUP + feature];
    i64 sum = half == HESSIAN ? (i64)cell : (i64)(int)cell;
    cell = 0;
    if (sum != 0 && feature < n_features) atomic_add(&histogram[(feature * BINS + bin) * 2 + half], sum);
  }
}

// Grid: (pairs * groups of features, slices). Blocks on the same rows run together and share them in L2.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_BLOCK, 1)
build_histograms(const Settings* settings, const Status* status, const Node* nodes, const Build* builds,
                 const i64* work_offsets, const Range* ranges, const u32* __restrict__ row_order,
                 const u8* __restrict__ bins, int width, const int2* __restrict__ pairs, i64* pool, int first_feature) {
  extern __shared__ u32 cells[];
  const int n_builds = status->n_builds, n_groups = gridDim.x / settings->n_pairs;
  const i64 total = work_offsets[n_builds], share = max((total + gridDim.y - 1) / gridDim.y, (i64)FLUSH_COST);
  const i64 slice_begin = blockIdx.y * share, slice_end = min(slice_begin + share, total);
  if (slice_begin >= slice_end) return;

  const int k = blockIdx.x / n_groups, in_block = blockIdx.x % n_groups * GROUP;
  const int n_features = min(settings->block_features, settings->n_features - first_feature) - in_block;
  if (n_features <= 0) return;  // the last block of features may be narrower
  // Threads past the end of a row repeat its last word, into cells that are never flushed.
  const u8* words = bins + min(first_feature + in_block + (int)threadIdx.x % ROW_THREADS * 4, width - 4);
  pairs += (i64)k * settings->n_rows;
  for (int i = threadIdx.x; i < 2 * PLANE; i += HISTOGRAM_BLOCK) cells[i] = 0;

  for (int b = find_offset(work_offsets, n_builds, slice_begin); b < n_builds && work_offsets[b] < slice_end; ++b) {
    const Build build = builds[b];
    const Range range = ranges[build.node];
    const int begin = max(slice_begin - work_offsets[b], 0ll);
    const int end = min(slice_end - work_offsets[b], (i64)range.end - range.begin);
    if (begin >= end) continue;
    const u32* rows = row_order + (i64)(nodes[build.node].depth % 2) * settings->n_rows + range.begin;
    i64* histogram =
        pool + (((i64)build.slot * settings->n_pairs + k) * settings->block_features + in_block) * BINS * 2;

    __syncthreads();  // the cells are clear
    add_rows(rows, begin, end, words, width, pairs, cells, n_features, histogram);
    __syncthreads();  // the sums are complete
    flush(cells, n_features, histogram);
  }
}
