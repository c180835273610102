// The row partition, which hands rows from nodes to their children in one pass.
//
// row_order is (2, rows): a node's rows are in row_order[depth % 2], within its range, and its
// children share the same range of the other half. The left child grows up from the start and the
// right child down from the end, so neither size need be known. Tiles land in any order, which exact
// sums do not mind; within a tile the rows keep their order, which keeps their bins close in memory.
#include "common.cuh"
#include "sampling.cuh"

constexpr int TILE = BLOCK * PARTITION_ROWS;
constexpr int LEFT = 0, RIGHT = 1, NEITHER = 2;

// Which of a tile's rows this thread's i-th is. Each warp takes a run of its own.
__device__ int position_in_tile(int i) { return (warp_id() * PARTITION_ROWS + i) * WARP + lane_id(); }

// Appends a tile's rows to the two ranges at `children`, with one atomic for each side.
__device__ __forceinline__ void scatter(const u32 (&rows)[PARTITION_ROWS], const int (&sides)[PARTITION_ROWS],
                                        Range* children, i64* child_rows, u32* out) {
  __shared__ int starts[2][WARPS];
  int places[PARTITION_ROWS], n_left = 0, n_right = 0;
#pragma unroll
  for (int i = 0; i < PARTITION_ROWS; ++i) {
    u32 left = __ballot_sync(ALL_LANES, sides[i] == LEFT), right = __ballot_sync(ALL_LANES, sides[i] == RIGHT);
    places[i] = sides[i] == LEFT ? n_left + rank_in(left) : n_right + rank_in(right);
    n_left += __popc(left), n_right += __popc(right);
  }
  if (lane_id() < 2) starts[lane_id()][warp_id()] = lane_id() == LEFT ? n_left : n_right;
  __syncthreads();
  if (threadIdx.x < 2) {
    int side = threadIdx.x, count = 0;
    for (int warp = 0; warp < WARPS; ++warp) count += starts[side][warp];
    if (count > 0) {
      int* cursor = side == LEFT ? &children[LEFT].end : &children[RIGHT].begin;
      int end = atomicAdd(cursor, side == LEFT ? count : -count) + (side == LEFT ? count : 0);
      if (child_rows) atomic_add(&child_rows[side], count);
      for (int warp = WARPS - 1; warp >= 0; --warp) starts[side][warp] = end -= starts[side][warp];
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < PARTITION_ROWS; ++i) {
    if (sides[i] != NEITHER) out[starts[sides[i]][warp_id()] + places[i]] = rows[i];
  }
  __syncwarp();  // the next tile overwrites this warp's starts
}

// Gives the root the rows of positive weight that this round samples. `sample_keys` may be null.
extern "C" __global__ void __launch_bounds__(BLOCK)
sample_rows(const Settings* settings, const i64* __restrict__ parts, u64 key, const u64* __restrict__ sample_keys,
            const float* __restrict__ weights, const Sample* sample, const int2* __restrict__ pairs, u32* row_order,
            Range* root) {
  const int n_rows = settings->n_rows;
  const u64 threshold = settings->row_threshold, row_key = draw(key, ROW_KEY);
  const bool is_drawn = sample->slope;  // and the other rows have no Hessian
  if (!weights && !is_drawn && threshold == ~0ull) {
    for (i64 row = blockIdx.x * BLOCK + threadIdx.x; row < n_rows; row += gridDim.x * BLOCK) row_order[row] = row;
    if (blockIdx.x == 0 && threadIdx.x == 0) root->end = n_rows;
    return;
  }
  for (i64 first = (i64)blockIdx.x * TILE; first < n_rows; first += gridDim.x * TILE) {
    u32 rows[PARTITION_ROWS];
    int sides[PARTITION_ROWS];
#pragma unroll
    for (int i = 0; i < PARTITION_ROWS; ++i) {
      u32 row = rows[i] = first + position_in_tile(i);
      bool counts = row < n_rows && (!weights || weights[row] > 0);
      auto number = [&] { return sample_keys ? sample_keys[row] : row_number(*settings, parts, row); };
      counts = counts && (is_drawn ? pairs[row].x > 0 : draw(row_key, number()) <= threshold);
      sides[i] = counts ? LEFT : NEITHER;
    }
    scatter(rows, sides, root, nullptr, row_order);
  }
}

// `bin_of(row, feature)` reads the bins.
template <class Bin>
__device__ __forceinline__ void split_rows(const Settings* settings, const Status* status, const Node* __restrict__ nodes,
                                           Bin bin_of, const i64* __restrict__ tile_offsets, u32* row_order,
                                           Range* ranges, i64* new_node_rows) {
  const int n_parents = (status->n_nodes - status->first_new) / 2;
  const i64 n_rows = settings->n_rows;
  for (i64 tile = blockIdx.x; tile < tile_offsets[n_parents]; tile += gridDim.x) {
    int split = find_offset(tile_offsets, n_parents, tile), left = status->first_new + 2 * split;
    const Node& parent = nodes[nodes[left].parent];
    Range range = ranges[nodes[left].parent];
    int first = range.begin + (tile - tile_offsets[split]) * TILE;
    const u32* in = row_order + parent.depth % 2 * n_rows;
    const int feature = parent.feature;

    // Three passes, so that each has all its loads in flight at once.
    u32 rows[PARTITION_ROWS];
    int sides[PARTITION_ROWS];
#pragma unroll
    for (int i = 0; i < PARTITION_ROWS; ++i) rows[i] = in[min(first + position_in_tile(i), range.end - 1)];
#pragma unroll
    for (int i = 0; i < PARTITION_ROWS; ++i) sides[i] = bin_of(rows[i], feature);
#pragma unroll
    for (int i = 0; i < PARTITION_ROWS; ++i) {
      sides[i] = first + position_in_tile(i) < range.end ? bit_of(parent.right_bins, sides[i]) : NEITHER;
    }
    scatter(rows, sides, ranges + left, new_node_rows + 2 * split, row_order + (parent.depth + 1) % 2 * n_rows);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
partition(const Settings* settings, const Status* status, const Node* __restrict__ nodes,
          const u8* __restrict__ bins, int width, const i64* __restrict__ tile_offsets, u32* row_order,
          Range* ranges, i64* new_node_rows) {
  auto bin_of = [&](u32 row, int feature) { return (bins + feature)[(i64)row * width]; };
  split_rows(settings, status, nodes, bin_of, tile_offsets, row_order, ranges, new_node_rows);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
partition_sparse(const Settings* settings, const Status* status, const Node* __restrict__ nodes, const i64* starts,
                 const u32* entries, const u8* defaults, const Feature* features, const i64* __restrict__ tile_offsets,
                 u32* row_order, Range* ranges, i64* new_node_rows) {
  auto bin_of = [&](u32 row, int feature) {
    return SparseRow{entries, starts[row], starts[row + 1], defaults}(features[feature].stored);
  };
  split_rows(settings, status, nodes, bin_of, tile_offsets, row_order, ranges, new_node_rows);
}
