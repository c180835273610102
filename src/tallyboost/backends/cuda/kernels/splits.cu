// The search for each new node's best split, by the rules and the arithmetic of cpu/kernels/splits.py.
//
// pool    (slots, pairs, features of a block, BINS) of (Hessian, gradient), or as in sparse_histogram.cu
// splits  (new nodes, features of a block)
// A block takes one feature of one node, and thread i the split that sends the first i + 1 bins left.
#include "common.cuh"
#include "sampling.cuh"

static_assert(BLOCK == BINS && HESSIAN == 0 && GRADIENT == 1);

struct alignas(16) Sums {
  i64 h, g;
};

// A score and what earned it. Of equal scores, the one with the lower tag is the larger.
struct Candidate {
  double score;
  int tag;

  __device__ bool operator<(Candidate other) const {
    return score < other.score || (score == other.score && tag > other.tag);
  }
};

__device__ Candidate from_other_lane(Candidate value, int distance) {
  return {from_other_lane(value.score, distance), from_other_lane(value.tag, distance)};
}

// One feature of one node.
struct Histogram {
  const Sums* cells;
  i64 pair_stride;
  int n_bins;

  __device__ Sums operator()(int k, int bin) const { return bin < n_bins ? cells[k * pair_stride + bin] : Sums{0, 0}; }
};

// Where a feature's cells start among those of one pair.
__device__ u32 first_cell(const Settings& settings, Feature feature, u32 in_block) {
  return settings.n_cells ? feature.first_cell : in_block * BINS;
}

// Replaces `value` with the sum over this thread and those before it, and returns the block's total.
__device__ Sums block_scan(Sums& value) {
  __shared__ Sums by_warp[WARPS];
  value = {warp_scan(value.h), warp_scan(value.g)};
  __syncthreads();  // an earlier call may still be reading
  if (lane_id() == WARP - 1) by_warp[warp_id()] = value;
  __syncthreads();
  Sums total = {0, 0};
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) {
    if (warp == warp_id()) value.h += total.h, value.g += total.g;
    total.h += by_warp[warp].h, total.g += by_warp[warp].g;
  }
  return total;
}

// Twice the fall in the loss that the best leaf value brings.
__device__ double score_of(const Settings& settings, double g, double h) {
  double pull = larger(fabs(g) - settings.reg_alpha, 0.0), stiffness = h + settings.reg_lambda;
  double value = smaller(pull / stiffness, settings.max_delta_step);
  return value * ((pull + pull) - stiffness * value);
}

struct Bounds {
  double lower, upper;
};

// The best leaf value within some bounds, and its score.
struct Bounded {
  double value, score;

  __device__ Bounded(const Settings& settings, double g, double h, Bounds bounds) {
    double stiffness = h + settings.reg_lambda;
    double size = smaller(larger(fabs(g) - settings.reg_alpha, 0.0) / stiffness, settings.max_delta_step);
    value = smaller(larger(g > 0 ? -size : size, bounds.lower), bounds.upper);
    score = -(value * ((g + g) + stiffness * value) + (settings.reg_alpha + settings.reg_alpha) * fabs(value));
  }
};

// One node's bounds for each sketch output.
struct NodeBounds {
  const Bounds* own = nullptr;

  __device__ NodeBounds(const Settings& settings, const Node* nodes, int index, const Bounds* side_bounds) {
    int parent = nodes[index].parent;
    if (parent != NONE) own = side_bounds + (2ll * parent + index - nodes[parent].left) * settings.n_sketch_outputs;
  }

  __device__ Bounds operator()(int k) const { return own ? own[k] : Bounds{-infinity(), infinity()}; }
};

// Orders the bins by their smoothed leaf value, for the sketch output on which they differ most. Gives the
// place of this thread's bin, and the bin in this thread's place.
__device__ void sort_categories(const Settings& settings, Histogram histogram, const SketchOutput* sketch_outputs,
                                const double* steps, int& rank, int& bin) {
  __shared__ double keys[BINS];
  __shared__ int order[BINS];
  auto gradient = [&](int k, int b) { return histogram(k, b).g * steps[2 * k + GRADIENT]; };
  auto smoothed = [&](int k, int b) {
    return histogram(k, b).h * steps[2 * k + HESSIAN] + settings.category_smoothing;
  };
  Candidate strongest = {0.0, 0};
  for (int k = threadIdx.x; k < settings.n_sketch_outputs && settings.n_sketch_outputs > 1; k += BLOCK) {
    double spread = 0.0;
    for (int b = 0; b < histogram.n_bins; ++b) spread += gradient(k, b) * gradient(k, b) / smoothed(k, b);
    strongest = Larger()(Candidate{spread * sketch_outputs[k].gain_weight, k}, strongest);
  }
  int k = block_reduce(strongest, Larger()).tag, own = threadIdx.x;
  double key = gradient(k, own) / smoothed(k, own);
  keys[own] = key = key == key ? key : 0.0;  // after an overflow, NaN would leave gaps in `order`
  __syncthreads();
  if (own < histogram.n_bins) {
    rank = 0;
    for (int other = 0; other < histogram.n_bins; ++other) {
      rank += keys[other] < key || (keys[other] == key && other < own);
    }
    order[rank] = own;
  }
  __syncthreads();
  if (own < histogram.n_bins) bin = order[own];
}

// Whether one of the evenly spaced quantiles is in a bin beside this thread's threshold. `left` is the sum of
// the Hessians up to it.
__device__ bool is_drawn(int n_thresholds, double offset, Histogram histogram, i64 left, i64 total) {
  // Missing values can always go to a side of their own.
  if (threadIdx.x == MISSING_BIN || threadIdx.x == histogram.n_bins - 1) return true;
  const double scale = n_thresholds / (double)total;
  const double before = left - histogram(0, threadIdx.x).h, after = left + histogram(0, threadIdx.x + 1).h;
  return threadIdx.x + 1 < histogram.n_bins && floor(after * scale + offset) > floor(before * scale + offset);
}

template <bool MONOTONE>
__device__ __forceinline__ void best_split(const Settings& settings, Histogram histogram, Feature feature, double offset,
                                           const SketchOutput* sketch_outputs, const double* steps, NodeBounds bounds,
                                           Split& split) {
  const bool is_category = feature.is_category;
  const int position = threadIdx.x;
  int rank = position, bin = position;
  if (is_category) sort_categories(settings, histogram, sketch_outputs, steps, rank, bin);
  const bool has_missing = histogram(0, MISSING_BIN).h > 0;
  const int n_passes = has_missing && !is_category ? 2 : 1;  // the second moves missing values right

  double score[2] = {}, weight[2] = {}, count[2] = {}, parent_score = 0.0, total_weight = 0.0, total_count = 0.0;
  bool is_allowed = true;
  for (int k = 0; k < settings.n_pairs; ++k) {
    const bool is_sketch_output = k < settings.n_sketch_outputs;
    const double step_g = is_sketch_output ? steps[2 * k + GRADIENT] : 1.0;
    const double step_h = is_sketch_output ? steps[2 * k + HESSIAN] : 1.0;
    Sums left = histogram(k, bin);
    const Sums total = block_scan(left), missing = histogram(k, MISSING_BIN);
    if (k == 0 && settings.n_thresholds && !is_category) {
      is_allowed = is_drawn(settings.n_thresholds, offset, histogram, left.h, total.h);
    }
    const double total_g = total.g * step_g, total_h = total.h * step_h;
    const SketchOutput& sketch_output = sketch_outputs[is_sketch_output ? k : 0];
    // Bounded scores may be negative, so they are summed as gains over the parent's.
    const double unsplit = MONOTONE && is_sketch_output ? Bounded(settings, total_g, total_h, bounds(k)).score : 0.0;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side == n_passes) break;
      double g = ((double)left.g - (side ? missing.g : 0)) * step_g;
      double h = ((double)left.h - (side ? missing.h : 0)) * step_h;
      if (!is_sketch_output) {
        count[side] = h;
        continue;
      }
      double own;
      if (MONOTONE) {
        Bounded low(settings, g, h, bounds(k)), high(settings, total_g - g, total_h - h, bounds(k));
        own = feature.direction * (high.value - low.value) < 0 ? 0.0 : (low.score + high.score) - unsplit;
      } else {
        own = score_of(settings, g, h) + score_of(settings, total_g - g, total_h - h);
      }
      score[side] += sketch_output.gain_weight * own;
      weight[side] += sketch_output.share * h;
    }
    if (is_sketch_output && warp_id() == 0) {
      parent_score += sketch_output.gain_weight * (MONOTONE ? fabs(unsplit) : score_of(settings, total_g, total_h));
    }
    if (is_sketch_output) total_weight += sketch_output.share * total_h;
    else total_count = total_h;
  }

  Candidate best = {0.0, 0};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    double right_weight = total_weight - weight[side];
    bool enough_rows =
        settings.n_pairs == settings.n_sketch_outputs ||
        smaller(count[side], total_count - count[side]) >= settings.min_child_rows;
    if (is_allowed && side < n_passes && score[side] > best.score && enough_rows &&
        smaller(weight[side], right_weight) >= settings.min_child_weight) {
      best = {score[side], 4 * position + 2 * side + (right_weight > weight[side])};
    }
  }
  best = block_reduce(best, Larger());

  // Values that this node has not seen follow the heavier side.
  const int own = threadIdx.x;
  bool goes_right = rank > best.tag / 4;
  const bool seen = is_category && histogram(0, own).h > 0;
  const double discount = is_category ? smaller(settings.free_levels / __syncthreads_count(seen), 1.0) : 1.0;
  if (is_category ? !seen : own == MISSING_BIN) {
    goes_right = !is_category && has_missing ? best.tag & 2 : best.tag & 1;
  }
  u32 word = __ballot_sync(ALL_LANES, goes_right && own < histogram.n_bins);
  if (lane_id() == 0) split.right_bins[warp_id()] = word;
  if (threadIdx.x == 0) {
    double gain = MONOTONE ? best.score : best.score - parent_score;
    double noise = (MONOTONE ? best.score + parent_score : best.score) * RELATIVE_NOISE;
    split.gain = gain > settings.min_split_loss && gain > noise ? gain * discount : 0.0;
  }
}

// Grid: (features from `first_feature` on, blocks that stride over the builds).
template <bool MONOTONE>
__device__ __forceinline__ void
search(const Settings* __restrict__ device_settings, const Status* __restrict__ status,
       const Node* __restrict__ nodes, const Build* __restrict__ builds, const Feature* __restrict__ features,
       const u64* groups, const SketchOutput* __restrict__ sketch_outputs, const double* __restrict__ steps,
       const Bounds* side_bounds, Sums* pool, Split* splits, int first_feature) {
  const Settings& settings = *device_settings;
  const int feature = first_feature + blockIdx.x, n_bins = features[feature].n_bins;
  const i64 pair_stride = cells_per_pair(settings);
  const u32 first = first_cell(settings, features[feature], blockIdx.x);
  auto cells_in = [&](int slot) { return pool + slot * settings.n_pairs * pair_stride + first; };
  for (int b = blockIdx.y; b < status->n_builds; b += gridDim.y) {
    const Build build = builds[b];
    for (int k = 0; k < settings.n_pairs && build.sibling != NONE && threadIdx.x < n_bins; ++k) {
      Sums& parent = cells_in(build.sibling_slot)[k * pair_stride + threadIdx.x];
      Sums child = cells_in(build.slot)[k * pair_stride + threadIdx.x];
      parent = {parent.h - child.h, parent.g - child.g};
    }
    for (int side = 0; side < (build.sibling == NONE ? 1 : 2); ++side) {
      int index = side ? build.sibling : build.node;
      Split& split = splits[(i64)(index - status->first_new) * settings.block_features + blockIdx.x];
      // A node's rows leave most sparse features untouched. They are all in one bin, so there is no split.
      const Sums* cells = cells_in(side ? build.sibling_slot : build.slot);
      const bool is_varied = !settings.n_cells || __syncthreads_count(threadIdx.x < n_bins && cells[threadIdx.x].h) > 1;
      // This barrier also completes the subtraction.
      if (is_varied && __syncthreads_or(threadIdx.x == 0 && may_split_on(settings, groups, nodes, index, feature))) {
        Histogram histogram = {cells, pair_stride, n_bins};
        NodeBounds bounds(settings, nodes, MONOTONE ? index : 0, side_bounds);
        const double offset = settings.n_thresholds ? threshold_offset(nodes[index].key, feature) : 0.0;
        best_split<MONOTONE>(settings, histogram, features[feature], offset, sketch_outputs, steps, bounds, split);
      } else if (threadIdx.x == 0) {
        split.gain = 0.0;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK, 3)
find_splits(const Settings* settings, const Status* status, const Node* nodes, const Build* builds,
            const Feature* features, const u64* groups, const SketchOutput* sketch_outputs, const double* steps,
            const Bounds* side_bounds, Sums* pool, Split* splits, int first_feature) {
  search<false>(settings, status, nodes, builds, features, groups, sketch_outputs, steps, side_bounds, pool, splits,
                first_feature);
}

// A kernel of its own, as it needs more registers.
extern "C" __global__ void __launch_bounds__(BLOCK, 2)
find_monotone_splits(const Settings* settings, const Status* status, const Node* nodes, const Build* builds,
                     const Feature* features, const u64* groups, const SketchOutput* sketch_outputs,
                     const double* steps, const Bounds* side_bounds, Sums* pool, Split* splits,
                     int first_feature) {
  search<true>(settings, status, nodes, builds, features, groups, sketch_outputs, steps, side_bounds, pool, splits,
                first_feature);
}

// Gives each side of one sketch output its bounds. The sides are `stride` apart in `sums` and `out`.
__device__ void divide_bounds(const Settings& settings, int direction, Bounds bounds, const Sums* sums, int stride,
                              const double* steps, Bounds* out) {
  double left_g = sums[0].g * steps[GRADIENT], left_h = sums[0].h * steps[HESSIAN];
  double right_g = sums[stride].g * steps[GRADIENT], right_h = sums[stride].h * steps[HESSIAN];
  double left = Bounded(settings, left_g, left_h, bounds).value;
  double right = Bounded(settings, right_g, right_h, bounds).value;
  double parent = Bounded(settings, left_g + right_g, left_h + right_h, bounds).value;
  double middle = direction * (right - left) < 0 ? parent : (left + right) / 2;
  for (int side = 0; side < 2; ++side) {
    int rise = direction * (2 * side - 1);
    out[side * stride] = {rise > 0 ? middle : bounds.lower, rise < 0 ? middle : bounds.upper};
  }
}

// A block for each new node. side_sums is (nodes, 2 sides, sketch outputs), and so is side_bounds.
extern "C" __global__ void __launch_bounds__(BLOCK)
choose_splits(const Settings* settings, const Status* status, Node* nodes, const Split* splits,
              const Feature* features, const double* steps, const Sums* pool, Sums* side_sums, Bounds* side_bounds,
              int first_feature) {
  const int index = status->first_new + blockIdx.x, n_sketch_outputs = settings->n_sketch_outputs;
  const int n_features = min(settings->block_features, settings->n_features - first_feature);
  if (index >= status->n_nodes) return;
  const Split* candidates = splits + (i64)blockIdx.x * settings->block_features;
  const int slot = nodes[index].slot;
  const double earlier_gain = nodes[index].gain;
  Candidate best = {0.0, 0};
  for (int feature = threadIdx.x; feature < n_features; feature += BLOCK) {
    best = Larger()(Candidate{candidates[feature].gain, feature}, best);
  }
  best = block_reduce(best, Larger());
  if (first_feature > 0 && !(best.score > earlier_gain)) return;
  features += first_feature;
  auto word_of = [&](int word) { return best.score > 0 ? candidates[best.tag].right_bins[word] : 0; };
  if (threadIdx.x < MASK_WORDS) nodes[index].right_bins[threadIdx.x] = word_of(threadIdx.x);
  if (threadIdx.x == 0) nodes[index].gain = best.score, nodes[index].feature = first_feature + best.tag;

  const i64 pair_stride = cells_per_pair(*settings);
  pool += slot * settings->n_pairs * pair_stride + first_cell(*settings, features[best.tag], best.tag);
  const Histogram histogram = {pool, pair_stride, features[best.tag].n_bins};
  for (int task = warp_id(); task < 2 * n_sketch_outputs; task += WARPS) {
    int side = task / n_sketch_outputs, k = task % n_sketch_outputs;
    Sums sums = {0, 0};
#pragma unroll
    for (int word = 0; word < MASK_WORDS; ++word) {
      Sums cell = histogram(k, word * WARP + lane_id());
      if ((word_of(word) >> lane_id() & 1) == side) sums.h += cell.h, sums.g += cell.g;
    }
    sums = {warp_reduce(sums.h, Add()), warp_reduce(sums.g, Add())};
    if (lane_id() == 0) side_sums[(i64)index * 2 * n_sketch_outputs + task] = sums;
  }
  if (!settings->is_monotone || !(best.score > 0)) return;
  __syncthreads();
  const NodeBounds bounds(*settings, nodes, index, side_bounds);
  for (int k = threadIdx.x; k < n_sketch_outputs; k += BLOCK) {
    i64 own = (i64)index * 2 * n_sketch_outputs + k;
    divide_bounds(*settings, features[best.tag].direction, bounds(k), side_sums + own, n_sketch_outputs, steps + 2 * k,
                  side_bounds + own);
  }
}
