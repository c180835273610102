// The gradients of the ranking losses; cpu/kernels/ranking.py is the twin. A warp takes a query at a time.
//
// spans        (queries, 2): where each query starts and stops in `rows` and `gains`
// scores       (rows and more): a row from `n_rows` on is another worker's, and gets no derivatives
//
// Each lane keeps one of the query's top rows, and 32 of all its rows pass at a time. Lane i meets top row
// i + step in each step, and hands that row's sums on to its neighbour. So no pair needs a reduction, and
// shared memory has no conflicts. Sums over pairs are integers.
#include "formulas.cuh"

static_assert(TOP_ROWS == WARP);
constexpr i64 LAST_PLACE = 0x7fffffff, NO_KEY = -0x7fffffffffffffffll;

// MAP has one discount for where the upper row is relevant, and one for where it is not.
struct TopRows {
  i64 key[WARP], g[WARP], h[WARP];
  double score[WARP], odds[WARP], gain[WARP], discount[2][WARP];
};

// An integer that is larger for a row that ranks higher.
__device__ i64 key_of(float score, int place) {
  const i64 bits = __float_as_int(score);
  return (bits < 0 ? -(bits & LAST_PLACE) : bits) * (1ll << 32) + (LAST_PLACE - place);
}

__device__ double sum_scale(int n_rows) { return (double)(1ll << QUERY_BITS) / max(n_rows, 1 << 10); }

// The key of the row whose rank is this lane.
__device__ i64 find_top(const float* scores, const int* rows, int n) {
  i64 own = NO_KEY;
  for (int first = 0; first < n; first += WARP) {
    const int place = first + lane_id();
    const i64 key = place < n ? key_of(scores[rows[place]], place) : NO_KEY;
    const i64 last = __shfl_sync(ALL_LANES, own, WARP - 1);
    for (u32 waiting = __ballot_sync(ALL_LANES, key > last); waiting; waiting &= waiting - 1) {
      const i64 entering = __shfl_sync(ALL_LANES, key, __ffs(waiting) - 1);
      const i64 above = __shfl_up_sync(ALL_LANES, own, 1);
      if (entering > own) own = lane_id() == 0 || above > entering ? entering : above;
    }
  }
  return own;
}

// Writes this lane's discounts, and returns that of the rows below the top.
__device__ double set_discounts(int method, const double* discounts, double tail, TopRows& top) {
  const int lane = lane_id();
  if (method != RANKING_MAP) {
    top.discount[0][lane] = top.discount[1][lane] = discounts[lane];
    return tail;
  }
  const u32 relevant = __ballot_sync(ALL_LANES, top.gain[lane] > 0);
  double precisions = 0.0, before = 0.0;
  for (int rank = 0; rank < WARP; ++rank) {
    if (rank == lane) before = precisions;
    if (relevant >> rank & 1) precisions += 1.0 / (rank + 1);
  }
  const double inverse = 1.0 / (lane + 1), n_relevant = rank_in(relevant);
  top.discount[0][lane] = (n_relevant + 1.0) * inverse - before;
  top.discount[1][lane] = n_relevant * inverse - before;
  return -precisions;
}

extern "C" __global__ void __launch_bounds__(BLOCK, 3)
pair_gradients(int method, int n_queries, const int* __restrict__ spans, const int* __restrict__ all_rows,
               const double* __restrict__ all_gains, const double* __restrict__ discounts,
               const double* __restrict__ tail_discounts, const float* __restrict__ scores, int n_rows,
               float* gradient, float* hessian) {
  __shared__ TopRows by_warp[WARPS];
  TopRows& top = by_warp[warp_id()];
  const int lane = lane_id(), neighbour = (lane + 1) % WARP;
  const double least_discount = method == RANKING_PAIRWISE;
  for (i64 query = blockIdx.x * WARPS + warp_id(); query < n_queries; query += gridDim.x * WARPS) {
    const int start = spans[2 * query], n = spans[2 * query + 1] - start, n_top = min(n, WARP);
    const int* rows = all_rows + start;
    const double *gains = all_gains + start, scale = sum_scale(n);
    const i64 top_key = find_top(scores, rows, n);
    const int top_place = lane < n_top ? LAST_PLACE - (top_key & LAST_PLACE) : 0, top_row = rows[top_place];
    const double top_score = scores[top_row], best = __shfl_sync(ALL_LANES, top_score, 0);
    const double least_gap = best > __shfl_sync(ALL_LANES, top_score, n_top - 1) ? LEAST_SCORE_GAP : 1.0;
    top.key[lane] = top_key, top.score[lane] = top_score, top.odds[lane] = portable_exp(top_score - best);
    top.gain[lane] = lane < n_top ? gains[top_place] : 0.0;
    const double tail = set_discounts(method, discounts, tail_discounts[query], top);
    __syncwarp();

    i64 upper_g = 0, upper_h = 0, total = 0;
    for (int first = 0; first < n; first += WARP) {
      const bool exists = first + lane < n;
      const int place = exists ? first + lane : 0, row = rows[place];
      const i64 key = key_of(scores[row], place);
      const double score = scores[row], odds = portable_exp(score - best), gain = gains[place];
      int rank = 0;
#pragma unroll 4
      for (int other = 0; other < WARP; ++other) rank += top.key[other] > key;
      const double if_not = rank < WARP ? top.discount[0][rank] : tail;
      const double if_relevant = rank < WARP ? top.discount[1][rank] : tail;
      i64 own_g = 0, own_h = 0;
      for (int step = 0; step < WARP; ++step) {
        const int upper = (lane + step) % WARP;
        const double upper_gain = top.gain[upper];
        if (exists && upper < rank && upper_gain != gain) {
          const double discount_gap = top.discount[upper_gain > 0][upper] - (upper_gain > 0 ? if_relevant : if_not);
          const GradientPair pair = pair_derivatives(upper_gain - gain, larger(fabs(discount_gap), least_discount),
                                                     least_gap + (top.score[upper] - score), top.odds[upper], odds);
          const i64 g = nearest_integer(pair.g * scale), h = nearest_integer(pair.h * scale);
          own_g -= g, own_h += h, upper_g += g, upper_h += h, total += g < 0 ? -g : g;
        }
        upper_g = __shfl_sync(ALL_LANES, upper_g, neighbour), upper_h = __shfl_sync(ALL_LANES, upper_h, neighbour);
      }
      if (exists && rank < WARP) {
        top.g[rank] = own_g, top.h[rank] = own_h;
      } else if (exists && row < n_rows) {
        gradient[row] = own_g, hessian[row] = own_h;
      }
    }
    __syncwarp();
    if (lane < n_top && top_row < n_rows) {
      gradient[top_row] = upper_g + top.g[lane], hessian[top_row] = upper_h + top.h[lane];
    }
    const double factor = damping(2 * warp_reduce(total, Add()) / scale) / scale;
    __syncwarp();
    for (int place = lane; place < n; place += WARP) {
      const int row = rows[place];
      if (row < n_rows) gradient[row] = gradient[row] * factor, hessian[row] = hessian[row] * factor;
    }
  }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
list_gradients(int n_queries, const int* __restrict__ spans, const int* __restrict__ rows,
               const double* __restrict__ gains, const float* __restrict__ scores, int n_rows, float* gradient,
               float* hessian) {
  for (i64 query = blockIdx.x * WARPS + warp_id(); query < n_queries; query += gridDim.x * WARPS) {
    const int first = spans[2 * query] + lane_id(), stop = spans[2 * query + 1];
    const double scale = sum_scale(stop - spans[2 * query]);
    double top = -infinity();
    for (int i = first; i < stop; i += WARP) top = larger(scores[rows[i]], top);
    top = warp_reduce(top, Larger());
    i64 total = 0;
    for (int i = first; i < stop; i += WARP) total += nearest_integer(portable_exp(scores[rows[i]] - top) * scale);
    total = warp_reduce(total, Add());
    for (int i = first; i < stop; i += WARP) {
      if (rows[i] >= n_rows) continue;
      const double share = portable_exp(scores[rows[i]] - top) * (scale / total);
      gradient[rows[i]] = share - gains[i], hessian[rows[i]] = share * larger(1.0 - share, 0.0);
    }
  }
}
