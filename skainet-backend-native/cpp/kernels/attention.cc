// Attention over F16 pages.
//
// Positions are cut into tiles at absolute multiples of kTileTokens. Each tile has a softmax of its
// own, and tiles are merged in order. A masked position adds exactly zero, so a query's result is
// the same whichever queries it is computed with, and whether one thread takes its tiles or many.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

constexpr int kTileTokens = 256;
constexpr int kChunk = kTileVectors * kLanes;  // the positions, or the columns, of a register tile
constexpr int kMostQueries = kFloatTileRows;
static_assert(kPageTokens % kChunk == 0);

uint16_t* keys_at(const Pages& pages, int sequence, int head, int position) {
  ptrdiff_t page = pages.tables[sequence][position / kPageTokens];
  return pages.data + (page * pages.n_heads + head) * 2 * kPageTokens * pages.head_dim;
}
uint16_t* values_at(const Pages& pages, int sequence, int head, int position) {
  return keys_at(pages, sequence, head, position) + kPageTokens * pages.head_dim;
}

// The softmax of a range of positions, not yet divided by its total.
struct Softmax {
  float largest, total;

  // Takes in a later range; `values` and `more` are the ranges' weighted sums of values.
  void merge(Softmax later, float* values, const float* more, int size) {
    if (later.total == 0.0f) return;
    if (total == 0.0f) {
      *this = later;
      __builtin_memcpy(values, more, 4 * size);
      return;
    }
    float both = max(largest, later.largest);
    Floats factors = exp((lane_numbers() == 0 ? splat(largest) : splat(later.largest)) - both);
    for_vectors(size, [&](int i, int count) {
      Floats kept = load(values + i, count) * factors[0];
      store(values + i, fma(load(more + i, count), splat(factors[1]), kept), count);
    });
    *this = {both, total * factors[0] + later.total * factors[1]};
  }

  void divide(float* values, int size) const {
    float factor = 1.0f / total;
    for_vectors(size, [&](int i, int count) {
      store(values + i, load(values + i, count) * factor, count);
    });
  }
};

// Queries of one sequence that share a KV head. Query i sees the positions [begin[i], end[i]).
struct Queries {
  int count, sequence, head;
  int begin[kMostQueries], end[kMostQueries];
  int index[kMostQueries];  // row * n_heads + query head
  // Scaled, and side by side so that one pointer serves a register tile.
  float columns[kMaxHeadDim][kMostQueries];

  int first_position() const { return begin[0]; }
  int end_position() const { return end[count - 1]; }
};

// tile[t] += sum over i < steps of a[t * a_row + i * a_step] * b[i * b_step + 0 .. kChunk).
// Both q . K and p . V are this. It prefetches as many bytes from `ahead` on as it reads.
template <int kRows, int kARow, int kAStep>
INLINE void add_products(Floats (&tile)[kRows][kTileVectors], const float* a, const uint16_t* b,
                         int b_step, int steps, const uint16_t* ahead) {
  for (int i = 0; i < steps; i++, a += kAStep, b += b_step, ahead += kChunk) {
    prefetch(reinterpret_cast<uintptr_t>(ahead));
    Floats row[kTileVectors];
    UNROLL
    for (int v = 0; v < kTileVectors; v++) row[v] = load_halves(b + v * kLanes);
    UNROLL
    for (int t = 0; t < kRows; t++) {
      UNROLL
      for (int v = 0; v < kTileVectors; v++) {
        tile[t][v] = fma(splat(a[t * kARow]), row[v], tile[t][v]);
      }
    }
  }
}

// One tile's result for each of some queries.
class Tile {
 public:
  Tile(const Attend& args, const Queries& queries, int index)
      : args_(args),
        queries_(queries),
        start_(index * kTileTokens),
        begin_(max(start_, queries.first_position())),
        end_(min(start_ + kTileTokens, queries.end_position())) {
    with_constant<kMostQueries>(queries.count, [&]<int kRows>() { score<kRows>(); });
    for (int t = 0; t < queries.count; t++) softmaxes_[t] = exponentiate(t);
    with_constant<kMostQueries>(queries.count, [&]<int kRows>() { weigh<kRows>(); });
  }

  Softmax softmax(int t) const { return softmaxes_[t]; }
  const float* values(int t) const { return values_[t] + kChunk; }

 private:
  // While it reads a page's keys, it prefetches the page's values.
  template <int kRows>
  [[gnu::noinline]] void score() {
    int head_dim = args_.pages.head_dim;
    for (int position = begin_ / kChunk * kChunk; position < end_; position += kChunk) {
      const uint16_t* keys = keys_at(args_.pages, queries_.sequence, queries_.head, position);
      int slot = position % kPageTokens;
      Floats tile[kRows][kTileVectors] = {};
      add_products<kRows, 1, kMostQueries>(tile, queries_.columns[0], keys + slot, kPageTokens,
                                           head_dim, keys + (kPageTokens + slot) * head_dim);
      UNROLL
      for (int t = 0; t < kRows; t++) UNROLL
      for (int v = 0; v < kTileVectors; v++) {
        store(scores_[t] + position - start_ + v * kLanes, tile[t][v]);
      }
    }
  }

  // Turns a query's scores into weights, which are zero wherever it may not look.
  Softmax exponentiate(int t) {
    int begin = queries_.begin[t] - start_, end = queries_.end[t] - start_;
    int first = (begin_ - start_) / kLanes * kLanes, last = end_ - start_;
    float* scores = scores_[t];
    float cap = args_.softcap;
    Floats largest = splat(-kInfinity);
    for (int i = first; i < last; i += kLanes) {
      Floats score = load(scores + i);
      if (cap != 0.0f || i < begin || i + kLanes > end) {
        if (cap != 0.0f) score = cap * tanh(score / cap);
        Ints position = lane_numbers() + i;
        score = (Words)(position - begin) < static_cast<uint32_t>(end - begin) ? score
                                                                               : splat(-kInfinity);
        store(scores + i, score);
      }
      largest = max(score, largest);
    }
    float top = max(reduce_max(largest), -__FLT_MAX__);
    Floats total{};
    for (int i = first; i < last; i += kLanes) {
      Floats weight = exp(load(scores + i) - top);
      store(scores + i, weight);
      total += weight;
    }
    return {top, reduce_sum(total)};
  }

  // While it reads a page's values, it prefetches keys of the next tile. The last chunk of columns
  // ends with the head; if that is narrower than a chunk, what lies before it is read and dropped.
  template <int kRows>
  [[gnu::noinline]] void weigh() {
    const Pages& pages = args_.pages;
    int head_dim = pages.head_dim;
    for (int chunk = 0; chunk < head_dim; chunk += kChunk) {
      int column = min(chunk, head_dim - kChunk);
      Floats tile[kRows][kTileVectors] = {};
      for (int position = begin_, steps; position < end_; position += steps) {
        int slot = position % kPageTokens;
        steps = min(kPageTokens - slot, end_ - position);
        int later = min(position + kTileTokens, queries_.end_position() - 1);
        add_products<kRows, kTileTokens, 1>(
            tile, scores_[0] + position - start_,
            values_at(pages, queries_.sequence, queries_.head, position) + slot * head_dim + column,
            head_dim, steps,
            keys_at(pages, queries_.sequence, queries_.head, later) + chunk * kPageTokens);
      }
      UNROLL
      for (int t = 0; t < kRows; t++) UNROLL
      for (int v = 0; v < kTileVectors; v++) {
        store(values_[t] + kChunk + column + v * kLanes, tile[t][v]);
      }
    }
  }

  const Attend& args_;
  const Queries& queries_;
  int start_, begin_, end_;  // the tile's first position, and the part that any query sees
  Softmax softmaxes_[kMostQueries];
  alignas(kCacheLine) float scores_[kMostQueries][kTileTokens];
  alignas(kCacheLine) float values_[kMostQueries][kChunk + kMaxHeadDim];
};

// Cuts a step into jobs: a few rows, with all the query heads of one KV head.
class Jobs {
 public:
  Jobs(const Attend& args, const Rows& rows)
      : args_(args),
        rows_(rows),
        n_heads_(args.q.width / args.pages.head_dim),
        group_(n_heads_ / args.pages.n_heads),
        rows_per_job_(max(1, kMostQueries / group_)),
        jobs_per_head_(ceil_div(rows.count, rows_per_job_)) {}

  int count() const { return jobs_per_head_ * args_.pages.n_heads; }
  int n_queries() const { return rows_.count * n_heads_; }

  int begin_of(int row) const {
    return args_.window ? max(0, rows_.positions[row] + 1 - args_.window) : 0;
  }
  int end_of(int row) const {
    while (!args_.causal && row + 1 < rows_.count &&
           rows_.sequences[row + 1] == rows_.sequences[row])
      row++;
    return rows_.positions[row] + 1;
  }

  // body(queries) for as few sets of queries as make up the job.
  template <class Body>
  void for_queries(int job, const Body& body) const {
    int first_row = job % jobs_per_head_ * rows_per_job_;
    int end = min(rows_.count, first_row + rows_per_job_) * group_;
    Queries queries;
    queries.head = job / jobs_per_head_;
    for (int next = first_row * group_; next < end;) {
      queries.count = 0;
      queries.sequence = rows_.sequences[next / group_];
      while (next < end && queries.count < kMostQueries &&
             rows_.sequences[next / group_] == queries.sequence) {
        add(queries, next / group_, queries.head * group_ + next % group_);
        next++;
      }
      body(queries);
    }
  }

 private:
  void add(Queries& queries, int row, int head) const {
    int t = queries.count++, head_dim = args_.pages.head_dim;
    queries.begin[t] = begin_of(row);
    queries.end[t] = args_.causal || t == 0 ? end_of(row) : queries.end[0];
    queries.index[t] = row * n_heads_ + head;
    const float* q = args_.q[row] + head * head_dim;
    for (int i = 0; i < head_dim; i++) queries.columns[i][t] = q[i] * args_.scale;
  }

  const Attend& args_;
  const Rows& rows_;
  int n_heads_, group_, rows_per_job_, jobs_per_head_;
};

void attend_whole(const Attend& args, const Context& context, const Jobs& jobs) {
  int head_dim = args.pages.head_dim;
  Out out{args.out.data, head_dim};
  parallel(context, jobs.count(), [&](int job, Worker&) {
    jobs.for_queries(job, [&](const Queries& queries) {
      Softmax merged[kMostQueries] = {};
      int first = queries.first_position() / kTileTokens;
      for (int index = first; index * kTileTokens < queries.end_position(); index++) {
        Tile tile(args, queries, index);
        for (int t = 0; t < queries.count; t++) {
          merged[t].merge(tile.softmax(t), out[queries.index[t]], tile.values(t), head_dim);
        }
      }
      for (int t = 0; t < queries.count; t++) merged[t].divide(out[queries.index[t]], head_dim);
    });
  });
}

// For too few jobs to share among the threads: a task is one tile of a job, and its result waits
// in the scratch, as the softmax and then the values.
void attend_split(const Attend& args, const Context& context, const Jobs& jobs, int first,
                  int n_tiles) {
  int head_dim = args.pages.head_dim;
  Out out{args.out.data, head_dim}, parts{args.scratch, head_dim + 2};
  parallel(context, jobs.count() * n_tiles, [&](int task, Worker&) {
    int part = task % n_tiles, start = (first + part) * kTileTokens;
    jobs.for_queries(task / n_tiles, [&](const Queries& queries) {
      for (int t = 0; t < queries.count; t++) parts[queries.index[t] * n_tiles + part][1] = 0.0f;
      if (start >= queries.end_position() || start + kTileTokens <= queries.first_position())
        return;
      Tile tile(args, queries, first + part);
      for (int t = 0; t < queries.count; t++) {
        float* result = parts[queries.index[t] * n_tiles + part];
        result[0] = tile.softmax(t).largest, result[1] = tile.softmax(t).total;
        __builtin_memcpy(result + 2, tile.values(t), 4 * head_dim);
      }
    });
  });
  parallel_rows(context, jobs.n_queries(), n_tiles * head_dim, [&](int query) {
    Softmax merged{};
    for (int part = 0; part < n_tiles; part++) {
      const float* result = parts[query * n_tiles + part];
      merged.merge({result[0], result[1]}, out[query], result + 2, head_dim);
    }
    merged.divide(out[query], head_dim);
  });
}

}  // namespace

void attend(const Attend& args, const Context& context) {
  Jobs jobs(args, context.rows);
  if (jobs.count() < 4 * context.threads && jobs.count() % context.threads) {
    int begin = jobs.begin_of(0), end = 0;
    for (int row = 0; row < context.rows.count; row++) {
      begin = min(begin, jobs.begin_of(row)), end = max(end, jobs.end_of(row));
    }
    int first = begin / kTileTokens, n_tiles = ceil_div(end, kTileTokens) - first;
    size_t needed = size_t{1} * jobs.n_queries() * n_tiles * (args.pages.head_dim + 2);
    if (n_tiles > 1 && needed <= args.scratch_floats) {
      return attend_split(args, context, jobs, first, n_tiles);
    }
  }
  attend_whole(args, context, jobs);
}

// A task writes one head for a page's worth of rows, so that threads seldom share a line of keys.
void store_kv(const StoreKV& args, const Context& context) {
  const Rows& rows = context.rows;
  int head_dim = args.pages.head_dim, n_heads = args.pages.n_heads;
  auto to_halves = [&](const float* x, uint16_t* halves) {
    for_vectors(head_dim, [&](int i, int count) { store_halves(halves + i, load(x + i, count)); });
  };
  int n_parts = ceil_div(rows.count, kPageTokens) * n_heads;
  parallel_rows(context, n_parts, 4 * min(rows.count, kPageTokens) * head_dim, [&](int part) {
    int head = part % n_heads, first = part / n_heads * kPageTokens;
    for (int row = first; row < min(rows.count, first + kPageTokens); row++) {
      int position = rows.positions[row], slot = position % kPageTokens;
      uint16_t halves[kMaxHeadDim];
      uint16_t* keys = keys_at(args.pages, rows.sequences[row], head, position);
      to_halves(args.k[row] + head * head_dim, halves);
      for (int i = 0; i < head_dim; i++) keys[i * kPageTokens + slot] = halves[i];
      to_halves(args.v[row] + head * head_dim, halves);
      __builtin_memcpy(keys + (kPageTokens + slot) * head_dim, halves, 2 * head_dim);
    }
  });
}

}  // namespace skainet::SKAINET_BUILD
