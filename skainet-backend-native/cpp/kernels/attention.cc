// Attention over F16 pages.
//
// Positions are cut into tiles at absolute multiples of kTileTokens. Each tile has a softmax of its
// own, and tiles are merged in order, so it does not matter whether one thread takes them or many.

#include "kernels/attention_tile.h"

namespace skainet::SKAINET_BUILD {
namespace {

constexpr float kLargestHalf = 65504.0f;  // caches saturate, as 0 times infinity is not 0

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
  void for_queries(int job, int next_job, const Body& body) const {
    int first_row = job % jobs_per_head_ * rows_per_job_;
    int end = min(rows_.count, first_row + rows_per_job_) * group_;
    Queries queries;
    queries.head = job / jobs_per_head_;
    Stretch after_job = stretch_of(next_job < 0 ? job : next_job);
    for (int next = first_row * group_; next < end;) {
      queries.count = 0;
      queries.sequence = rows_.sequences[next / group_];
      while (next < end && queries.count < kMostQueries &&
             rows_.sequences[next / group_] == queries.sequence) {
        add(queries, next / group_, queries.head * group_ + next % group_);
        next++;
      }
      queries.following = next < end ? stretch_of(queries.head, next / group_) : after_job;
      body(queries);
    }
  }

 private:
  Stretch stretch_of(int head, int row) const {
    return {rows_.sequences[row], head, begin_of(row), rows_.positions[row] + 1};
  }
  Stretch stretch_of(int job) const {
    return stretch_of(job / jobs_per_head_, job % jobs_per_head_ * rows_per_job_);
  }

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
  parallel(context, jobs.count(), [&](int job, Worker& worker) {
    jobs.for_queries(job, worker.next_task, [&](const Queries& queries) {
      Softmax merged[kMostQueries] = {};
      int first = queries.first_position() / kTileTokens;
      for (int index = first; index * kTileTokens < queries.end_position(); index++) {
        AttentionTile tile(args, queries, index);
        for (int t = 0; t < queries.count; t++) {
          merged[t].merge(tile.softmax(t), out[queries.index[t]], tile.values(t), head_dim);
        }
      }
      for (int t = 0; t < queries.count; t++) merged[t].divide(out[queries.index[t]], head_dim);
    });
  });
}

// Where the result of each query and tile waits to be merged.
struct Parts {
  static constexpr int kHeader = sizeof(Softmax) / sizeof(float);
  float* scratch;
  int head_dim, n_tiles;

  size_t floats_for(int n_queries) const {
    return size_t{1} * n_queries * n_tiles * (kHeader + head_dim);
  }
  float* values(int query, int tile) const {
    return scratch + floats_for(query) + tile * (kHeader + head_dim) + kHeader;
  }
  Softmax& softmax(int query, int tile) const {
    return *reinterpret_cast<Softmax*>(values(query, tile) - kHeader);
  }
};

// For too few jobs to share among the threads: a task is one tile of a job.
void attend_split(const Attend& args, const Context& context, const Jobs& jobs, int first_tile,
                  Parts parts) {
  int head_dim = parts.head_dim, n_tiles = parts.n_tiles;
  parallel(context, jobs.count() * n_tiles, [&](int task, Worker&) {
    int part = task % n_tiles, start = (first_tile + part) * kTileTokens;
    jobs.for_queries(task / n_tiles, -1, [&](const Queries& queries) {
      for (int t = 0; t < queries.count; t++) parts.softmax(queries.index[t], part) = {};
      if (start >= queries.end_position() || start + kTileTokens <= queries.first_position())
        return;
      AttentionTile tile(args, queries, first_tile + part);
      for (int t = 0; t < queries.count; t++) {
        parts.softmax(queries.index[t], part) = tile.softmax(t);
        __builtin_memcpy(parts.values(queries.index[t], part), tile.values(t), 4 * head_dim);
      }
    });
  });
  Out out{args.out.data, head_dim};
  parallel_rows(context, jobs.n_queries(), n_tiles * head_dim, [&](int query) {
    Softmax merged{};
    for (int part = 0; part < n_tiles; part++) {
      merged.merge(parts.softmax(query, part), out[query], parts.values(query, part), head_dim);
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
    int first_tile = begin / kTileTokens;
    Parts parts{args.scratch, args.pages.head_dim, ceil_div(end, kTileTokens) - first_tile};
    if (parts.n_tiles > 1 && parts.floats_for(jobs.n_queries()) <= args.scratch_floats) {
      return attend_split(args, context, jobs, first_tile, parts);
    }
  }
  attend_whole(args, context, jobs);
}

// A task writes one head for a page's worth of rows, so that threads seldom share a line of keys.
void store_kv(const StoreKV& args, const Context& context) {
  const Rows& rows = context.rows;
  int head_dim = args.pages.head_dim, n_heads = args.pages.n_heads;
  auto to_halves = [&](const float* x, uint16_t* halves) {
    for_vectors(head_dim, [&](int i, int count) {
      Floats value = load(x + i, count), fault = value - value;  // NaN unless it is finite
      store_halves(halves + i, max(splat(-kLargestHalf), min(splat(kLargestHalf), value)) + fault);
    });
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
