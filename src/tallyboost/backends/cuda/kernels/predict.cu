// Walking trees, for training scores, eval sets and predictions alike. One thread for each row.
//
// bins (rows, width), values (nodes, outputs), scores (outputs, rows)
#include "common.cuh"
#include "portable.cuh"

__device__ u32 walk(const TreeNode* __restrict__ tree, const u8* __restrict__ row_bins) {
  for (u32 position = 0;;) {
    const TreeNode& node = tree[position];
    if (node.child == position) return position;
    position = node.child + bit_of(node.right_bins, row_bins[node.feature]);
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
add_trees(const i64* __restrict__ tree_starts, int n_trees, const TreeNode* __restrict__ nodes,
          const u8* __restrict__ bins, int n_rows, int width, const float* __restrict__ tree_weights,
          const float* __restrict__ values, int n_outputs, float* __restrict__ scores) {
  const i64 row = blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  float first_score = scores[row];  // usually the only one, so it stays in a register
  for (int t = 0; t < n_trees; ++t) {
    const float* leaf = values + (tree_starts[t] + walk(nodes + tree_starts[t], bins + row * width)) * n_outputs;
    first_score += tree_weights[t] * leaf[0];
    for (int k = 1; k < n_outputs; ++k) scores[(i64)k * n_rows + row] += tree_weights[t] * leaf[k];
  }
  scores[row] = first_score;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
find_leaves(const i64* __restrict__ tree_starts, int n_trees, const TreeNode* __restrict__ nodes,
            const u8* __restrict__ bins, int n_rows, int width, int* __restrict__ leaves) {
  const i64 row = blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  for (int t = 0; t < n_trees; ++t) leaves[row * n_trees + t] = walk(nodes + tree_starts[t], bins + row * width);
}

// raw (rows, outputs), out (rows, classes)
extern "C" __global__ void __launch_bounds__(BLOCK)
probabilities(int link, int n_rows, int n_outputs, const double* __restrict__ raw, double* __restrict__ out) {
  const i64 row = blockIdx.x * BLOCK + threadIdx.x;
  if (row >= n_rows) return;
  if (link == LINK_LOGISTIC) {
    Logistic p(raw[row]);
    out[2 * row] = p.no, out[2 * row + 1] = p.yes;
    return;
  }
  Softmax softmax;
  softmax.measure(n_outputs, [&](int k) { return raw[row * n_outputs + k]; });
  for (int k = 0; k < n_outputs; ++k) out[row * n_outputs + k] = softmax.probability(raw[row * n_outputs + k]);
}
