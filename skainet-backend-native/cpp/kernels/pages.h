// How keys and values are written to a cache's pages, and read back, in each of its encodings.
//
// One head's keys in a page, or its values, are a part: the items, and after them any scales.
#pragma once

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {

constexpr float kLargestHalf = 65504.0f;  // caches saturate, as 0 times infinity is not 0

// x within F16's range, or NaN unless it is finite.
INLINE Floats saturated(Floats x) {
  return max(splat(-kLargestHalf), min(splat(kLargestHalf), x)) + (x - x);
}

INLINE uint8_t* keys_at(const Pages& pages, int sequence, int head, int position) {
  ptrdiff_t page = pages.tables[sequence][position / kPageTokens];
  return pages.data + (page * pages.n_heads + head) * 2 * pages.part_bytes;
}

// Of a Q8_0 part: the scale of each slot, for the block that has this column.
INLINE uint16_t* scales_of(uint8_t* part, int head_dim, int column) {
  auto* scales = reinterpret_cast<uint16_t*>(part + kPageTokens * head_dim);
  return scales + column / kCacheBlock * kPageTokens;
}

// What store(items, x) does, to the first `count` items only.
template <class Item, class Vector>
INLINE void store_some(Item* items, int count, void store(Item*, Vector), Vector x) {
  if (count >= kLanes) return store(items, x);
  Item all[kLanes];
  store(all, x);
  for (int i = 0; i < count; i++) items[i] = all[i];
}

struct F16Items {
  using Item = uint16_t;
  static constexpr bool kHasScales = false;

  INLINE static Floats decode(const Item* items) { return load_halves(items); }

  INLINE static void encode(const float* x, int head_dim, Item* items, uint8_t*, int) {
    for_vectors(head_dim, [&](int i, int count) {
      store_some(items + i, count, store_halves, saturated(load(x + i, count)));
    });
  }
};

struct Q8Items {
  using Item = int8_t;
  static constexpr bool kHasScales = true;

  INLINE static Floats decode(const Item* items) { return to_floats(load_bytes(items)); }

  // The scales go straight to their slot of the part. A block that is not finite has a NaN one.
  static void encode(const float* x, int head_dim, Item* items, uint8_t* part, int slot) {
    for (int start = 0; start < head_dim; start += kCacheBlock) {
      Floats block[kCacheBlock / kLanes], largest{}, fault{};
      UNROLLED_FOR (int v = 0; v < kCacheBlock / kLanes; v++) {
        block[v] = saturated(load(x + start + v * kLanes, head_dim - start - v * kLanes));
        largest = max(abs(block[v]), largest), fault += block[v] - block[v];
      }
      uint16_t halves[kLanes];
      store_halves(halves, splat(reduce_max(largest) / 127.0f + reduce_sum(fault)));
      scales_of(part, head_dim, start)[slot] = halves[0];
      Floats scale = load_halves(halves);
      UNROLLED_FOR (int v = 0; v < kCacheBlock / kLanes; v++) {
        Floats code = scale > 0.0f ? block[v] / scale : Floats{};
        int i = start + v * kLanes;
        store_some(items + i, head_dim - i, store_bytes,
                   nearest_ints(max(splat(-127.0f), min(splat(127.0f), code))));
      }
    }
  }
};

template <class Items>
INLINE typename Items::Item* items(uint8_t* part) {
  return reinterpret_cast<typename Items::Item*>(part);
}

// body.operator()<Items>() for the encoding of the pages.
template <class Body>
INLINE void with_items(const Pages& pages, const Body& body) {
  pages.is_q8 ? body.template operator()<Q8Items>() : body.template operator()<F16Items>();
}

}  // namespace skainet::SKAINET_BUILD
