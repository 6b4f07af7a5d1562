// One tile of attention: the softmax of a few queries over kTileTokens positions of F16 pages.
// A masked position adds exactly zero, so a query's result is the same whichever queries it is
// computed with.
#pragma once

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {

constexpr int kTileTokens = 256;
constexpr int kChunk = kTileVectors * kLanes;  // the positions, or the columns, of a register tile
constexpr int kMostQueries = kFloatTileRows, kVectors = kTileVectors;
static_assert(kPageTokens % kChunk == 0);

inline uint16_t* keys_at(const Pages& pages, int sequence, int head, int position) {
  ptrdiff_t page = pages.tables[sequence][position / kPageTokens];
  return pages.data + (page * pages.n_heads + head) * 2 * kPageTokens * pages.head_dim;
}
inline uint16_t* values_at(const Pages& pages, int sequence, int head, int position) {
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

  // `sink` is the score of one more position, which has no value.
  void divide(float* values, int size, float sink) const {
    float factor = 1.0f / (total + exp(splat(sink - largest))[0]);
    for_vectors(size, [&](int i, int count) {
      store(values + i, load(values + i, count) * factor, count);
    });
  }
};

// The positions [begin, end) of one KV head.
struct KVRange {
  int sequence, head, begin, end;
};

// Queries of one sequence that share a KV head. Query i sees the positions [begin[i], end[i]).
struct Queries {
  int count, sequence, head;
  int begin[kMostQueries], end[kMostQueries];
  int index[kMostQueries];  // row * n_heads + query head
  KVRange following;        // what the thread is likely to read after these queries' keys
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
    UNROLLED_FOR (int v = 0; v < kTileVectors; v++) row[v] = load_halves(b + v * kLanes);
    FOR_TILE (t, v) tile[t][v] = fma(splat(a[t * kARow]), row[v], tile[t][v]);
  }
}

// One tile's result for each of some queries.
class AttentionTile {
 public:
  AttentionTile(const Attend& args, const Queries& queries, int index)
      : args_(args),
        queries_(queries),
        start_(index * kTileTokens),
        begin_(max(start_, queries.first_position())),
        end_(min(start_ + kTileTokens, queries.end_position())) {
    if (begin_ == queries.first_position()) prefetch_keys();
    with_constant<kMostQueries>(queries.count, [&]<int kRows>() { score<kRows>(); });
    for (int t = 0; t < queries.count; t++) softmaxes_[t] = exponentiate(t);
    with_constant<kMostQueries>(queries.count, [&]<int kRows>() { weigh<kRows>(); });
  }

  Softmax softmax(int t) const { return softmaxes_[t]; }
  const float* values(int t) const { return values_[t] + kChunk; }

 private:
  // A thread's first tile has had no other to ask for its keys.
  void prefetch_keys() const {
    const Pages& pages = args_.pages;
    for (int position = begin_; position < min(end_, begin_ + 2 * kPageTokens);
         position += kPageTokens) {
      auto keys =
          reinterpret_cast<uintptr_t>(keys_at(pages, queries_.sequence, queries_.head, position));
      for (int at = 0; at < 2 * kPageTokens * pages.head_dim; at += kCacheLine) prefetch(keys + at);
    }
  }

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
      FOR_TILE (t, v) store(scores_[t] + position - start_ + v * kLanes, tile[t][v]);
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

  // The page that is read a tile later, by these queries or by the following ones.
  const uint16_t* keys_ahead_of(int position) const {
    int begin = queries_.first_position(), end = queries_.end_position();
    end = ceil_div(end, kPageTokens) * kPageTokens;
    int later = position + min(kTileTokens, end - begin);
    if (later < end) return keys_at(args_.pages, queries_.sequence, queries_.head, later);
    const KVRange& next = queries_.following;
    return keys_at(args_.pages, next.sequence, next.head,
                   min(next.begin + later - end, next.end - 1));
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
        add_products<kRows, kTileTokens, 1>(
            tile, scores_[0] + position - start_,
            values_at(pages, queries_.sequence, queries_.head, position) + slot * head_dim + column,
            head_dim, steps, keys_ahead_of(position) + chunk * kPageTokens);
      }
      FOR_TILE (t, v) store(values_[t] + kChunk + column + v * kLanes, tile[t][v]);
    }
  }

  const Attend& args_;
  const Queries& queries_;
  int start_, begin_, end_;  // the tile's first position, and the part that any query sees
  Softmax softmaxes_[kMostQueries];
  alignas(kCacheLine) float scores_[kMostQueries][kTileTokens];
  alignas(kCacheLine) float values_[kMostQueries][kChunk + kMaxHeadDim];
};

}  // namespace skainet::SKAINET_BUILD
