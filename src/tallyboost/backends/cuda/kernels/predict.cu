// The walk of trees, for training scores, eval sets and predictions alike. Each row has a thread.
//
// bins (rows, width), values (nodes, n_values), tree_outputs (trees, n_values), scores (outputs, rows)
#include "common.cuh"
#include "losses.cuh"

// `bin_of(feature)` reads this thread's row.
template <class Bin>
__device__ u32 walk(const TreeNode* __restrict__ tree, Bin bin_of) {
  for (u32 position = 0;;) {
    const TreeNode& node = tree[position];
    if (node.child == position) return position;
    position = node.child + bit_of(node.right_bins, bin_of(node.feature));
  }
}

// In global memory a warp's rows lie in up to 32 cache lines, and each step reads them all. So if `in_shared`,
// a thread first copies its row to shared memory, (width / 4, BLOCK) words, where it has a bank to itself.
// No thread reads another's words, so there is no barrier.
extern "C" __global__ void __launch_bounds__(BLOCK)
add_trees(const i64* __restrict__ tree_starts, int n_trees, const TreeNode* __restrict__ nodes,
          const u8* __restrict__ bins, int n_rows, int width, const float* __restrict__ tree_weights,
          const float* __restrict__ values, const int* __restrict__ tree_outputs, int n_values,
          int in_shared, float* __restrict__ scores) {
  extern __shared__ u32 words[];
  constexpr int AT_ONCE = 8;  // outputs whose loads are in flight together
  const i64 row = (i64)blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  const u8* row_bins = bins + row * width;
  if (in_shared) {
    for (int word = 0; word < width / 4; ++word) words[word * BLOCK + threadIdx.x] = ((const u32*)row_bins)[word];
  }
  const auto shared_bin = [&](u32 feature) { return words[feature / 4 * BLOCK + threadIdx.x] >> feature % 4 * 8 & 255; };
  const auto global_bin = [&](u32 feature) { return row_bins[feature]; };
  float first_score = scores[row];  // usually the only one, so it stays in a register
  for (int t = 0; t < n_trees; ++t) {
    const TreeNode* tree = nodes + tree_starts[t];
    const u32 position = in_shared ? walk(tree, shared_bin) : walk(tree, global_bin);
    const float* leaf = values + (tree_starts[t] + position) * n_values;
    const int* outputs = tree_outputs + (i64)t * n_values;
    if (outputs[0] == 0) first_score += tree_weights[t] * leaf[0];
    for (int first = outputs[0] == 0; first < n_values; first += AT_ONCE) {
      int output[AT_ONCE];
      float score[AT_ONCE];
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) {
        output[j] = first + j < n_values ? outputs[first + j] : NO_OUTPUT;
        if (output[j] != NO_OUTPUT) score[j] = scores[(i64)output[j] * n_rows + row] + tree_weights[t] * leaf[first + j];
      }
#pragma unroll
      for (int j = 0; j < AT_ONCE; ++j) {
        if (output[j] != NO_OUTPUT) scores[(i64)output[j] * n_rows + row] = score[j];
      }
    }
  }
  scores[row] = first_score;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
find_leaves(const i64* __restrict__ tree_starts, int n_trees, const TreeNode* __restrict__ nodes,
            const u8* __restrict__ bins, int n_rows, int width, int* __restrict__ leaves) {
  const i64 row = blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  const auto bin_of = [&](u32 feature) { return bins[row * width + feature]; };
  for (int t = 0; t < n_trees; ++t) leaves[row * n_trees + t] = walk(nodes + tree_starts[t], bin_of);
}

// Fills `leaves` unless that is null, and else adds to `scores`.
extern "C" __global__ void __launch_bounds__(BLOCK)
walk_sparse(const i64* __restrict__ tree_starts, int n_trees, const TreeNode* __restrict__ nodes, const i64* starts,
            const u32* entries, const u8* defaults, int n_rows, const float* __restrict__ tree_weights,
            const float* __restrict__ values, const int* __restrict__ tree_outputs, int n_values, float* scores,
            int* leaves) {
  const i64 row = (i64)blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  const SparseRow bins = {entries, starts[row], starts[row + 1], defaults};
  for (int t = 0; t < n_trees; ++t) {
    const u32 position = walk(nodes + tree_starts[t], bins);
    if (leaves) leaves[row * n_trees + t] = position;
    for (int k = 0; k < n_values && !leaves; ++k) {
      const i64 output = tree_outputs[(i64)t * n_values + k];
      if (output == NO_OUTPUT) break;
      scores[output * n_rows + row] += tree_weights[t] * values[(tree_starts[t] + position) * n_values + k];
    }
  }
}

// raw and out (rows, outputs)
extern "C" __global__ void __launch_bounds__(BLOCK)
apply_link(int link, int n_rows, int n_outputs, const double* __restrict__ raw, double* __restrict__ out) {
  const i64 row = blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  if (link != LINK_SOFTMAX) {
    for (i64 i = row * n_outputs; i < (row + 1) * n_outputs; ++i) {
      out[i] = link == LINK_LOG ? portable_exp(raw[i]) : logistic(raw[i]);
    }
    return;
  }
  const Normalizer normalizer = normalizer_of(n_outputs, [&](int k) { return raw[row * n_outputs + k]; });
  for (i64 i = row * n_outputs; i < (row + 1) * n_outputs; ++i) {
    out[i] = portable_exp(raw[i] - normalizer.top) / normalizer.total;
  }
}
