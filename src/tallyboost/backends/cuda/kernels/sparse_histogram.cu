// The histograms of sparse bins. They come out whole, so split search treats them as it does dense ones.
//
// pool  (slots, pairs, cells, 2) int64. Cell 0 has the node's totals, and a feature starts at its first_cell.
// Most features are too rare to repay a place in shared memory, so all sums go straight to the pool.
#include "common.cuh"

// Grid: (blocks whose warps stride over the wave's rows, pairs). A warp takes one row's entries.
extern "C" __global__ void __launch_bounds__(BLOCK)
add_entries(const Settings* settings, const Status* status, const Node* nodes, const Build* builds,
            const Range* ranges, const u32* __restrict__ row_order, const i64* __restrict__ starts,
            const u32* __restrict__ entries, const int* __restrict__ first_cells, const int2* __restrict__ pairs,
            i64* pool) {
  const int k = grid_layer();
  if (k >= settings->n_pairs) return;
  pairs += (i64)k * settings->n_rows;
  for (int b = 0; b < status->n_builds; ++b) {
    const Build build = builds[b];
    const Range range = ranges[build.node];
    const u32* rows = row_order + (i64)(nodes[build.node].depth % 2) * settings->n_rows;
    i64* cells = pool + ((i64)build.slot * settings->n_pairs + k) * settings->n_cells * 2;
    i64 h = 0, g = 0;
    for (i64 i = range.begin + blockIdx.x * WARPS + warp_id(); i < range.end; i += gridDim.x * WARPS) {
      const u32 row = rows[i];
      const int2 pair = pairs[row];
      h += pair.x, g += pair.y;
      for (i64 j = starts[row] + lane_id(); j < starts[row + 1]; j += WARP) {
        const u32 entry = entries[j];
        const int first = first_cells[entry >> BIN_BITS];
        if (first == NONE) continue;
        i64* cell = cells + 2 * ((i64)first + entry % BINS);
        atomic_add(cell + HESSIAN, pair.x), atomic_add(cell + GRADIENT, pair.y);
      }
    }
    if (lane_id() == 0 && (h || g)) atomic_add(cells + HESSIAN, h), atomic_add(cells + GRADIENT, g);
  }
}

// Gives each default bin what the other bins lack of the totals. Grid: (a warp for each feature, pairs).
extern "C" __global__ void __launch_bounds__(BLOCK)
fill_defaults(const Settings* settings, const Status* status, const Build* builds, const Feature* features, i64* pool) {
  const i64 number = (i64)blockIdx.x * WARPS + warp_id();
  if (number >= settings->n_features || grid_layer() >= settings->n_pairs) return;
  const Feature feature = features[number];
  const int half = lane_id() % 2;
  for (int b = 0; b < status->n_builds; ++b) {
    i64* totals = pool + ((i64)builds[b].slot * settings->n_pairs + grid_layer()) * settings->n_cells * 2;
    i64* cells = totals + 2ll * feature.first_cell;
    i64 sum = 0;
    for (int i = lane_id(); i < 2 * feature.n_bins; i += WARP) sum += i / 2 == feature.default_bin ? 0 : cells[i];
    for (int distance = 2; distance < WARP; distance *= 2) sum += from_other_lane(sum, distance);
    if (lane_id() < 2) cells[2 * feature.default_bin + half] = totals[half] - sum;
  }
}
