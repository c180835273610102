// Counter hashes, and which features a node may split on.
#pragma once
#include "layout.cuh"

__device__ inline u64 draw(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * GOLDEN;
  x = (x ^ x >> 30) * MIX_FIRST;
  x = (x ^ x >> 27) * MIX_SECOND;
  return x ^ x >> 31;
}

// Where a random permutation of `size` items, chosen by `key`, puts item `position`.
__device__ inline int shuffled(int position, int size, u64 key) {
  int bits = max(32 - __clz(size - 1), 1);
  u64 mask = (1ull << bits) - 1, x = position;
  do {
    for (int step = 0; step < 3; ++step) {
      u64 salt = draw(key, step + 2);
      x = (x + (salt >> 32)) * (salt | 1) & mask;
      x ^= x >> (bits + 1) / 2;
    }
  } while (x >= (u64)size);
  return (x + (key >> 32)) % size;
}

__device__ inline bool is_sampled(const Settings& plan, int feature, u64 tree_key, u64 node_key) {
  int position = feature;
  if (plan.features_per_tree < plan.n_features) {
    position = shuffled(position, plan.n_features, tree_key);
    if (position >= plan.features_per_tree) return false;
  }
  return plan.features_per_node == plan.features_per_tree ||
         shuffled(position, plan.features_per_tree, node_key) < plan.features_per_node;
}
