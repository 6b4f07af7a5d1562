// One tile of attention: the softmax of a few queries over kTileTokens positions.
// A masked position adds exactly zero, so a query's result is the same whichever queries it is
// computed with.
#pragma once

#include "kernels/pages.h"

namespace skainet::SKAINET_BUILD {

constexpr int kTileTokens = 256;
constexpr int kChunk = kTileVectors * kLanes;  // the positions, or the columns, of a register tile
constexpr int kMostQueries = kFloatTileRows, kVectors = kTileVectors;
static_assert(kPageTokens % kChunk == 0 && kCacheBlock % kChunk == 0);

// The softmax of a range of positions, not yet divided by its total.
struct Softmax {
  float largest, total;

  // Takes in a later range; `values` and `more` are the ranges' weighted sums of values.
  void merge(Softmax later, float* values, const float* more, int size) {
    if (later.total == 0.0f) return;
    if (total == 0.0f) {
      *this = later;
      copy(more, values, size);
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
    float factor = 1.0f / (sink == -kInfinity ? total : total + exp(splat(sink - largest))[0]);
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
  int position[kMostQueries], begin[kMostQueries], end[kMostQueries];
  int index[kMostQueries];  // row * n_heads + query head
  KVRange following;        // what the thread is likely to read after these queries' keys
  // Scaled. The rows are a line longer than can be needed, so that they fall in different sets of
  // L1.
  static constexpr int kStride = kMaxHeadDim + kCacheLine / 4;
  alignas(kCacheLine) float rows[kMostQueries][kStride];

  int first_position() const { return begin[0]; }
  int end_position() const { return end[count - 1]; }
};

// tile[t] += sum over i < steps of a[t * kARow + i] * b[i * b_step + 0 .. kChunk).
// Both q . K and p . V are this. It prefetches as many bytes from `ahead` on as it reads.
template <class Items, int kRows, int kARow>
INLINE void add_products(Floats (&tile)[kRows][kTileVectors], const float* a,
                         const typename Items::Item* b, int b_step, int steps,
                         const typename Items::Item* ahead) {
  auto step = [&](bool prefetches) ALWAYS_INLINE {
    if (prefetches) prefetch(reinterpret_cast<uintptr_t>(ahead));
    Floats row[kTileVectors];
    UNROLLED_FOR (int v = 0; v < kTileVectors; v++) row[v] = Items::decode(b + v * kLanes);
    FOR_TILE (t, v) tile[t][v] = fma(splat(a[t * kARow]), row[v], tile[t][v]);
    a++, b += b_step, ahead += kChunk;
  };
#ifdef SKAINET_BY_LANE
  static_assert(kChunk == 16);
  for (; steps >= 4; steps -= 4, a += 4, b += 4 * b_step, ahead += 4 * kChunk) {
    UNROLLED_FOR (size_t at = 0; at < 4 * kChunk * sizeof *b; at += kCacheLine)
      prefetch(reinterpret_cast<uintptr_t>(ahead) + at);
    fma_tile(
        tile, [&](int v, int i) ALWAYS_INLINE { return quarter_of(b + i * b_step, v); },
        [&](int t) ALWAYS_INLINE { return load(a + t * kARow); });
  }
#else
  // With few rows, the loop's own instructions would be a good part of it.
  if constexpr (Items::kHasScales && kRows <= 4) {
    constexpr int kUnrolled = 8;
    for (; steps >= kUnrolled; steps -= kUnrolled) {
      UNROLLED_FOR (int i = 0; i < kUnrolled; i++) step(i * kChunk % kCacheLine == 0);
    }
  }
#endif
  for (; steps > 0; steps--) step(true);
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
    for (int position = begin_; position < end_; position += kPageTokens - position % kPageTokens) {
      keys_[page_of(position)] = keys_at(args.pages, queries.sequence, queries.head, position);
      ahead_[page_of(position)] = keys_ahead_of(position);
    }
    if (begin_ == queries.first_position()) prefetch_keys();
    with_items(args.pages, [&]<class Items>() {
      with_constant<kMostQueries>(queries.count, [&]<int kRows>() { score<Items, kRows>(); });
      exponentiate();
      with_constant<kMostQueries>(queries.count, [&]<int kRows>() { weigh<Items, kRows>(); });
    });
  }

  Softmax softmax(int t) const { return softmaxes_[t]; }
  const float* values(int t) const { return values_[t] + kChunk; }

 private:
  unsigned page_of(int position) const { return unsigned(position - start_) / kPageTokens; }

  // A thread's first tile has had no other to ask for its keys.
  void prefetch_keys() const {
    const Pages& pages = args_.pages;
    for (int position = begin_; position < min(end_, begin_ + 2 * kPageTokens);
         position += kPageTokens) {
      auto keys = reinterpret_cast<uintptr_t>(keys_[page_of(position)]);
      for (int at = 0; at < pages.part_bytes; at += kCacheLine) prefetch(keys + at);
    }
  }

  // While it reads a page's keys, it prefetches the page's values. The products of a block of
  // codes are scaled as one sum.
  template <class Items, int kRows>
  [[gnu::noinline]] void score() {
    const Pages& pages = args_.pages;
    int head_dim = pages.head_dim, run = Items::kHasScales ? kCacheBlock : head_dim;
    for (int position = begin_ / kChunk * kChunk; position < end_; position += kChunk) {
      uint8_t* keys = keys_[page_of(position)];
      uint8_t* values = keys + pages.part_bytes;
      int slot = position % kPageTokens;
      for (int column = 0; column < head_dim; column += run) {
        Floats tile[kRows][kTileVectors] = {};
        add_products<Items, kRows, Queries::kStride>(
            tile, queries_.rows[0] + column, items<Items>(keys) + column * kPageTokens + slot,
            kPageTokens, min(run, head_dim - column),
            items<Items>(values) + slot * head_dim + column * kChunk);
        if (Items::kHasScales)
          prefetch(reinterpret_cast<uintptr_t>(scales_of(values, head_dim, column)));
        FOR_TILE (t, v) {
          float* scores = scores_[t] + position - start_ + v * kLanes;
          if constexpr (Items::kHasScales) {
            Floats scales = load_halves(scales_of(keys, head_dim, column) + slot + v * kLanes);
            tile[t][v] = fma(tile[t][v], scales, column ? load(scores) : Floats{});
          }
          store(scores, tile[t][v]);
        }
      }
    }
  }

  // Distances beyond the table's ends have the bias of the end.
  void add_position_bias(int t) {
    In table = args_.position_bias;
    const float* bias = table[queries_.index[t] % (args_.q.width / args_.pages.head_dim)];
    int origin = queries_.position[t] - table.width / 2, i = begin_;
    for (; i < min(end_, origin); i++) scores_[t][i - start_] += bias[0];
    for (; i < min(end_, origin + table.width); i++) scores_[t][i - start_] += bias[i - origin];
    for (; i < end_; i++) scores_[t][i - start_] += bias[table.width - 1];
  }

  // Caps a query's scores, and makes them minus infinity wherever it may not look.
  void adjust(int t, int first, int last) {
    int begin = queries_.begin[t] - start_, end = queries_.end[t] - start_;
    float* scores = scores_[t];
    if (args_.position_bias.data) add_position_bias(t);
    if (float cap = args_.softcap) {
      for (int i = first; i < last; i += kLanes)
        store(scores + i, cap * tanh(load(scores + i) / cap));
    }
    auto mask = [&](int i) {
      Ints position = lane_numbers() + i;
      auto is_seen = (Words)(position - begin) < static_cast<uint32_t>(end - begin);
      store(scores + i, is_seen ? load(scores + i) : splat(-kInfinity));
    };
    for (int i = first; i < min(begin, last); i += kLanes) mask(i);
    for (int i = max(first, end) / kLanes * kLanes; i < last; i += kLanes) mask(i);
  }

  // Turns the scores into weights. Each pass takes all the queries, so that their waits overlap.
  void exponentiate() {
    int first = (begin_ - start_) / kLanes * kLanes, last = end_ - start_;
    for (int t = 0; t < queries_.count; t++) {
      adjust(t, first, last);
      Floats largest = splat(-__FLT_MAX__);
      for (int i = first; i < last; i += kLanes) largest = max(load(scores_[t] + i), largest);
      softmaxes_[t].largest = reduce_max(largest);
    }
    for (int t = 0; t < queries_.count; t++) {
      Floats top = splat(softmaxes_[t].largest), total{};
      for (int i = first; i < last; i += kLanes) {
        Floats weight = decay(load(scores_[t] + i) - top);
        store(scores_[t] + i, weight);
        total += weight;
      }
      softmaxes_[t].total = reduce_sum(total);
    }
  }

  // The page that is read a tile later, by these queries or by the following ones.
  uint8_t* keys_ahead_of(int position) const {
    int begin = queries_.first_position(), end = queries_.end_position();
    end = ceil_div(end, kPageTokens) * kPageTokens;
    int later = position + min(kTileTokens, end - begin);
    if (later < end) return keys_at(args_.pages, queries_.sequence, queries_.head, later);
    const KVRange& next = queries_.following;
    return keys_at(args_.pages, next.sequence, next.head,
                   min(next.begin + later - end, next.end - 1));
  }

  // Multiplies the weights by the scales of the values' block that has this column.
  template <int kRows>
  void scale_weights(int column) {
    const Pages& pages = args_.pages;
    for (int position = begin_ / kLanes * kLanes; position < end_; position += kLanes) {
      uint8_t* values = keys_[page_of(position)] + pages.part_bytes;
      Floats scales =
          load_halves(scales_of(values, pages.head_dim, column) + position % kPageTokens);
      UNROLLED_FOR (int t = 0; t < kRows; t++) {
        int i = position - start_;
        store(scaled_weights_[t] + i, load(scores_[t] + i) * scales);
      }
    }
  }

  // While it reads a page's values, it prefetches keys of the next tile. The last chunk of columns
  // may not fit the head: what is read beside it is dropped. Of codes that is what follows, as a
  // chunk stays within a block. Of F16 it is what comes before, as the cache may end there.
  template <class Items, int kRows>
  [[gnu::noinline]] void weigh() {
    const Pages& pages = args_.pages;
    int head_dim = pages.head_dim;
    const float* weights = Items::kHasScales ? scaled_weights_[0] : scores_[0];
    for (int chunk = 0; chunk < head_dim; chunk += kChunk) {
      int column = Items::kHasScales ? chunk : min(chunk, head_dim - kChunk);
      if (Items::kHasScales && column % kCacheBlock == 0) scale_weights<kRows>(column);
      Floats tile[kRows][kTileVectors] = {};
      for (int position = begin_, steps; position < end_; position += steps) {
        int slot = position % kPageTokens;
        steps = min(kPageTokens - slot, end_ - position);
        uint8_t* values = keys_[page_of(position)] + pages.part_bytes;
        uint8_t* ahead = ahead_[page_of(position)];
        if (Items::kHasScales)
          prefetch(reinterpret_cast<uintptr_t>(scales_of(ahead, head_dim, column)));
        add_products<Items, kRows, kTileTokens>(
            tile, weights + position - start_, items<Items>(values) + slot * head_dim + column,
            head_dim, steps, items<Items>(ahead) + chunk * kPageTokens);
      }
      FOR_TILE (t, v) store(values_[t] + kChunk + column + v * kLanes, tile[t][v]);
    }
  }

  const Attend& args_;
  const Queries& queries_;
  int start_, begin_, end_;  // the tile's first position, and the part that any query sees
  // For each page: its keys, and those to prefetch while its values are read.
  uint8_t *keys_[kTileTokens / kPageTokens], *ahead_[kTileTokens / kPageTokens];
  Softmax softmaxes_[kMostQueries];
  alignas(kCacheLine) float scores_[kMostQueries][kTileTokens];
  alignas(kCacheLine) float scaled_weights_[kMostQueries][kTileTokens];
  alignas(kCacheLine) float values_[kMostQueries][kChunk + kMaxHeadDim];
};

}  // namespace skainet::SKAINET_BUILD
