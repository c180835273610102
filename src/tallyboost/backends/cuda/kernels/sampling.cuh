// Counter hashes, and which features a node may split on.
#pragma once
#include "common.cuh"

__device__ inline u64 draw(u64 key, u64 counter) {
  u64 x = key + (counter + 1) * GOLDEN;
  x = (x ^ x >> 30) * MIX_FIRST;
  x = (x ^ x >> 27) * MIX_SECOND;
  return x ^ x >> 31;
}

// A row's number in the whole set. `parts` is (2, parts + 1): where each starts here, and there.
__device__ inline u64 row_number(const Settings& settings, const i64* parts, i64 row) {
  const int part = find_offset(parts, settings.n_parts, row);
  return parts[settings.n_parts + 1 + part] + row - parts[part];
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

// Whether some group holds `feature` and all the features that the node's ancestors split on.
__device__ inline bool may_interact(const u64* groups, int n_words, const Node* nodes, int index, int feature) {
  for (int word = 0; word < n_words; ++word) {
    u64 shared = groups[(i64)feature * n_words + word];
    for (int ancestor = nodes[index].parent; shared && ancestor != NONE; ancestor = nodes[ancestor].parent) {
      shared &= groups[(i64)nodes[ancestor].feature * n_words + word];
    }
    if (shared) return true;
  }
  return n_words == 0;
}

__device__ inline bool may_split_on(const Settings& settings, const u64* groups, const Node* nodes,
                                    int index, int feature) {
  bool sampled = settings.features_per_node == settings.n_features ||
                 shuffled(feature, settings.n_features, nodes[index].key) < settings.features_per_node;
  return sampled && may_interact(groups, settings.group_words, nodes, index, feature);
}

// Where a node's random quantiles of a feature start, as a share of their spacing.
__device__ inline double threshold_offset(u64 key, int feature) {
  return (int)(draw(key, THRESHOLD_KEY + feature) >> 40) * 0x1p-24;
}
