// Attention over the pages of a cache.
//
// Positions are cut into tiles at absolute multiples of kTileTokens. Each tile has a softmax of its
// own, and tiles are merged in order, so it does not matter whether one thread takes them or many.

#include "kernels/attention_tile.h"

namespace skainet::SKAINET_BUILD {
namespace {

// Cuts a step into jobs: a few rows, with all the query heads of one KV head.
class Jobs {
 public:
  Jobs(const Attend& args, const Rows& rows, int threads)
      : args_(args),
        rows_(rows),
        n_heads_(args.q.width / args.pages.head_dim),
        group_(n_heads_ / args.pages.n_heads),
        rows_per_job_(
            max(1, min(kMostQueries / group_, rows.count * args.pages.n_heads / threads))),
        jobs_per_head_(ceil_div(rows.count, rows_per_job_)) {}

  int count() const { return jobs_per_head_ * args_.pages.n_heads; }
  int n_queries() const { return rows_.count * n_heads_; }

  int begin_of(int row) const { return max(0, rows_.positions[row] - args_.behind); }
  int end_of(int row) const {
    int position = rows_.positions[row];
    return position + min(args_.last_visible[row] - position, args_.ahead) + 1;
  }
  float sink_of(int query) const {
    return args_.sinks ? args_.sinks[query % n_heads_] : -kInfinity;
  }

  // body(queries) for as few sets of queries as make up the job.
  template <class Body>
  void for_queries(int job, int next_job, const Body& body) const {
    int first_row = job % jobs_per_head_ * rows_per_job_;
    int end = min(rows_.count, first_row + rows_per_job_) * group_;
    Queries queries;
    queries.head = job / jobs_per_head_;
    KVRange after_job = range_of(next_job < 0 ? job : next_job);
    for (int next = first_row * group_; next < end;) {
      queries.count = 0;
      queries.sequence = rows_.sequences[next / group_];
      while (next < end && queries.count < kMostQueries &&
             rows_.sequences[next / group_] == queries.sequence) {
        add(queries, next / group_, queries.head * group_ + next % group_);
        next++;
      }
      queries.following = next < end ? range_of(queries.head, next / group_) : after_job;
      body(queries);
    }
  }

 private:
  KVRange range_of(int head, int row) const {
    return {rows_.sequences[row], head, begin_of(row), rows_.positions[row] + 1};
  }
  KVRange range_of(int job) const {
    return range_of(job / jobs_per_head_, job % jobs_per_head_ * rows_per_job_);
  }

  float scale_of(int row) const {
    if (args_.growth == 0.0f) return args_.scale;
    auto n_periods = static_cast<float>(rows_.positions[row] / args_.growth_period);
    return args_.scale * (1.0f + args_.growth * __builtin_log1pf(n_periods));
  }

  void add(Queries& queries, int row, int head) const {
    int t = queries.count++, head_dim = args_.pages.head_dim;
    queries.position[t] = rows_.positions[row];
    queries.begin[t] = begin_of(row);
    queries.end[t] = end_of(row);
    queries.index[t] = row * n_heads_ + head;
    const float* q = args_.q[row] + head * head_dim;
    float scale = scale_of(row);
    for_vectors(head_dim,
                [&](int i, int count) { store(queries.rows[t] + i, load(q + i, count) * scale); });
    // The head's columns are a strip that the hardware does not follow.
    prefetch_below(args_.q, row, head * head_dim, head_dim, rows_per_job_);
    prefetch_below(args_.out, row, head * head_dim, head_dim, 0);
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
      for (int t = 0; t < queries.count; t++) {
        merged[t].divide(out[queries.index[t]], head_dim, jobs.sink_of(queries.index[t]));
      }
    });
  });
}

// The scratch of a split: for each query, its softmax so far, and then a slot for each of a few
// tiles, whose results wait there to be merged.
class Slots {
 public:
  Slots(const Attend& args, int n_queries)
      : scratch_(args.scratch),
        slot_floats_(kHeader + args.pages.head_dim),
        query_floats_(static_cast<int>(args.scratch_floats / n_queries)) {}

  int count() const { return (query_floats_ - kHeader) / slot_floats_; }
  Softmax& merged(int query) const { return *reinterpret_cast<Softmax*>(start_of(query)); }
  Softmax& softmax(int query, int slot) const {
    return *reinterpret_cast<Softmax*>(values(query, slot) - kHeader);
  }
  float* values(int query, int slot) const {
    return start_of(query) + 2 * kHeader + slot * slot_floats_;
  }

 private:
  static constexpr int kHeader = sizeof(Softmax) / sizeof(float);
  float* start_of(int query) const { return scratch_ + ptrdiff_t{query} * query_floats_; }

  float* scratch_;
  int slot_floats_, query_floats_;
};

// For too few jobs to share among the threads: a task is one tile of a job. The tiles
// [first_tile, end_tile) go in rounds of as many as have slots, so any length can be split.
void attend_split(const Attend& args, const Context& context, const Jobs& jobs, int first_tile,
                  int end_tile, Slots slots) {
  int head_dim = args.pages.head_dim;
  Out out{args.out.data, head_dim};
  for (int first = first_tile; first < end_tile; first += slots.count()) {
    int n_tiles = min(slots.count(), end_tile - first);
    parallel(context, jobs.count() * n_tiles, [&](int task, Worker&) {
      int slot = task % n_tiles, start = (first + slot) * kTileTokens;
      jobs.for_queries(task / n_tiles, -1, [&](const Queries& queries) {
        for (int t = 0; t < queries.count; t++) slots.softmax(queries.index[t], slot) = {};
        if (start >= queries.end_position() || start + kTileTokens <= queries.first_position())
          return;
        AttentionTile tile(args, queries, first + slot);
        for (int t = 0; t < queries.count; t++) {
          slots.softmax(queries.index[t], slot) = tile.softmax(t);
          copy(tile.values(t), slots.values(queries.index[t], slot), head_dim);
        }
      });
    });
    parallel_rows(context, jobs.n_queries(), n_tiles * head_dim, [&](int query) {
      Softmax merged = first == first_tile ? Softmax{} : slots.merged(query);
      for (int slot = 0; slot < n_tiles; slot++) {
        merged.merge(slots.softmax(query, slot), out[query], slots.values(query, slot), head_dim);
      }
      slots.merged(query) = merged;
      if (first + n_tiles == end_tile) merged.divide(out[query], head_dim, jobs.sink_of(query));
    });
  }
}

// Prefetches one of kPageTokens shares of a head's keys and values in a page.
void prefetch_share_of_page(const Pages& pages, int sequence, int head, int position, int share) {
  int size = 2 * pages.part_bytes / kPageTokens;
  auto start = reinterpret_cast<uintptr_t>(keys_at(pages, sequence, head, position)) + share * size;
  for (int at = 0; at < size; at += kCacheLine) prefetch(start + at);
}

}  // namespace

void attend(const Attend& args, const Context& context) {
  int threads = context.tuning.threads;
  Jobs jobs(args, context.rows, threads);
  if (jobs.count() < 4 * threads && jobs.count() % threads) {
    int begin = jobs.begin_of(0), end = 0;
    for (int row = 0; row < context.rows.count; row++) {
      begin = min(begin, jobs.begin_of(row)), end = max(end, jobs.end_of(row));
    }
    int first_tile = begin / kTileTokens, end_tile = ceil_div(end, kTileTokens);
    Slots slots(args, jobs.n_queries());
    if (end_tile - first_tile > 1 && slots.count() > 1) {
      return attend_split(args, context, jobs, first_tile, end_tile, slots);
    }
  }
  attend_whole(args, context, jobs);
}

// A task writes one head for a page's worth of rows, so that threads seldom share a line of keys.
// As in `attend`, tasks go head by head, so a thread mostly reads what it wrote.
void store_kv(const StoreKV& args, const Context& context) {
  const Rows& rows = context.rows;
  int head_dim = args.pages.head_dim, n_heads = args.pages.n_heads;
  int parts_per_head = ceil_div(rows.count, kPageTokens);
  // A key touches as many lines as a page of them, and in decoding those are seldom in a cache.
  parallel_rows(context, parts_per_head * n_heads, kPageTokens * head_dim, [&](int part) {
    int head = part / parts_per_head, first = part % parts_per_head * kPageTokens;
    for (int row = first; row < min(rows.count, first + kPageTokens); row++) {
      int position = rows.positions[row], slot = position % kPageTokens;
      prefetch_below(args.k, row, head * head_dim, head_dim);
      prefetch_below(args.v, row, head * head_dim, head_dim);
      if (int later = row + kPageTokens; later < rows.count) {
        prefetch_share_of_page(args.pages, rows.sequences[later], head, rows.positions[later],
                               slot);
      }
      uint8_t* keys = keys_at(args.pages, rows.sequences[row], head, position);
      uint8_t* values = keys + args.pages.part_bytes;
      with_items(args.pages, [&]<class Items>() {
        typename Items::Item encoded[kMaxHeadDim];
        Items::encode(args.k[row] + head * head_dim, head_dim, encoded, keys, slot);
        Items::encode(args.v[row] + head * head_dim, head_dim,
                      items<Items>(values) + slot * head_dim, values, slot);
        for (int i = 0; i < head_dim; i++) items<Items>(keys)[i * kPageTokens + slot] = encoded[i];
      });
    }
  });
}

}  // namespace skainet::SKAINET_BUILD
