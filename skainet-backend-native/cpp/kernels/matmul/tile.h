// The product of one tile of weight rows with a batch of activation rows, span by span.
//
// Many rows are swept over panels in L1; a few are multiplied as the weights are decoded. Both ways
// do the same arithmetic in the same order.
#pragma once

#include "kernels/matmul/direct_by_lane.h"
#include "kernels/matmul/epilogue.h"

namespace skainet::SKAINET_BUILD {

// A task's share of one matrix.
struct Tile {
  const Weight* weight;
  Extent extent;
  int n_rows;
  bool is_last;    // nothing past the extent may be read
  bool is_direct;  // it skips the panel

  // What is read of it before it prefetches anything of its own.
  Extent first_read() const {
    return {extent.data, (is_direct ? min(n_rows, kLanes) : n_rows) * weight->row_bytes};
  }
};

struct Operand {
  int first, count;  // the batch's rows...
  int total;         // ...among all prepared ones
  int columns;
};

// In register tiles that are as tall as can be, except that the last two share what is left. The
// sweep over the last span has the epilogue, if there is one.
template <class Panel>
[[gnu::noinline]] void sweep(const Panel* panels, const typename Panel::Span* x, int n_rows,
                             int size, TileRow* sums, Lookahead& shared, const Epilogue* epilogue) {
  Lookahead lookahead = shared;  // in registers
  constexpr int kMost = Panel::kMostRows;
  for (int t = 0, height; t < n_rows; t += height) {
    int left = n_rows - t;
    height = left >= 2 * kMost ? kMost : left > kMost ? (left + 1) / 2 : left;
    if (epilogue) epilogue->expect(t, height);
    with_constant<kMost>(height, [&]<int kRows>() ALWAYS_INLINE {
      Panel::template multiply<kRows>(panels, x + t, size, sums + t, lookahead);
    });
    lookahead.end_span();
    if (epilogue) epilogue->write(t, height, sums + t);
  }
  shared = lookahead;
}

// Finds the spans of a tile's vectors of rows, through a padded copy at its edges.
template <class E>
class Spans {
 public:
  using Pack = Packing<E>;
  Spans(const Tile& tile, Operand operand) : tile_(tile), operand_(operand) {}

  int count() const { return ceil_div(operand_.columns, Pack::kSpan); }
  int size(int span) const { return min(Pack::kSpan, operand_.columns - span * Pack::kSpan); }

  const auto* activations(int span) const {
    const auto* all = static_cast<const typename E::Panel::Span*>(tile_.weight->activations);
    return all + ptrdiff_t{span} * operand_.total + operand_.first;
  }

  INLINE RowSpans weights(int span, int v) {
    size_t stride = tile_.weight->row_bytes, start = span * Pack::kSpanBytes;
    RowSpans rows{tile_.extent.data + min(v * kLanes, tile_.n_rows - 1) * stride + start, stride};
    bool is_near_end = tile_.is_last && start + Pack::kSpanBytes + kOverread > stride;
    if (tile_.n_rows >= (v + 1) * kLanes && size(span) % E::kSize == 0 && !is_near_end) return rows;
    return padded_.fill(rows, tile_.n_rows - v * kLanes, size(span));
  }

  // The end of the spans from `span` on that are alike, and follow each other in memory.
  int end_of_run(int span, int v) const {
    if (tile_.n_rows < (v + 1) * kLanes) return span + 1;
    return max(span + 1, operand_.columns / Pack::kSpan - tile_.is_last);
  }

 private:
  Tile tile_;
  Operand operand_;
  Padded<E> padded_;
};

// Where a block has few scales, 32 registers hold the sums of twice as many rows beside them.
template <class E>
constexpr int kDirectRowsThatFit =
    kMostDirectRows * (kLanes == 16 && kHasFewScales<typename E::Panel::Scheme> ? 2 : 1);
template <class E>
constexpr int kDirectRows =
    kDirectRowsThatFit<E> < E::kMostDirectRows ? kDirectRowsThatFit<E> : E::kMostDirectRows;

INLINE int most_direct_rows(Encoding encoding) {
  int most = 0;
  with_encoding(encoding, [&]<class E>() { most = kDirectRows<E>; });
  return most;
}

// One vector of rows at a time, so that it and the next one fit into L1 together more often.
template <class E, int kRows>
[[gnu::noinline]] void multiply_directly(const Tile& tile, Operand operand, Extent next,
                                         const Tuning& tuning, TileRow* sums) {
  Spans<E> spans(tile, operand);
  int cost = Packing<E>::cost(operand.columns) + E::Panel::cost(operand.columns, kRows);
  for (int v = 0; v * kLanes < tile.n_rows; v++) {
    size_t stride = tile.weight->row_bytes;
    int left = tile.n_rows - (v + 1) * kLanes;
    Lookahead lookahead(
        left > 0 ? Extent{tile.extent.data + (v + 1) * kLanes * stride, min(left, kLanes) * stride}
                 : next,
        cost, tuning);
    Floats column[kRows][1] = {};
#ifdef SKAINET_BY_LANE
    for (int span = 0, end; span < spans.count(); span = end) {
      end = spans.end_of_run(span, v);
      SpanRun<E, kRows> run(spans.weights(span, v));
      const auto* x = spans.activations(span);
      for (int left = end - span, size = spans.size(span); left > 0; left--, x += operand.total) {
        run.multiply(size, x, column, lookahead);
        lookahead.keep_pace<kLanes * Packing<E>::kSpanBytes>();
      }
    }
#else
    for (int span = 0; span < spans.count(); span++) {
      Packing<E>::multiply(spans.weights(span, v), spans.size(span), spans.activations(span),
                           column, lookahead);
    }
#endif
    UNROLLED_FOR (int t = 0; t < kRows; t++) sums[t][v] = column[t][0];
  }
}

template <class E>
[[gnu::noinline]] void multiply_through_panels(const Tile& tile, Operand operand, Extent next,
                                               const Tuning& tuning, TileRow* sums,
                                               const Epilogue* epilogue) {
  Spans<E> spans(tile, operand);
  Lookahead lookahead(next,
                      kTileVectors * Packing<E>::cost(operand.columns) +
                          E::Panel::cost(operand.columns, operand.count * kTileVectors),
                      tuning);
  __builtin_memset(sums, 0, operand.count * sizeof(TileRow));
  for (int span = 0; span < spans.count(); span++) {
    typename E::Panel panels[kTileVectors];
    for (int v = 0; v < kTileVectors; v++) {
      Packing<E>::pack(spans.weights(span, v), spans.size(span), panels[v], lookahead);
    }
    sweep(panels, spans.activations(span), operand.count, spans.size(span), sums, lookahead,
          span == spans.count() - 1 ? epilogue : nullptr);
  }
}

// Sets sums[t] to the tile's product with row t of the batch, and prefetches `next`.
template <class E>
void multiply_tile(const Tile& tile, Operand operand, Extent next, const Tuning& tuning,
                   TileRow* sums, const Epilogue* epilogue) {
  if (!tile.is_direct) {
    multiply_through_panels<E>(tile, operand, next, tuning, sums, epilogue);
  } else if constexpr (kDirectRows<E> > 0) {
    if (epilogue) epilogue->expect(0, operand.count);
    with_constant<kDirectRows<E>>(operand.count, [&]<int kRows>() {
      multiply_directly<E, kRows>(tile, operand, next, tuning, sums);
    });
    if (epilogue) epilogue->write(0, operand.count, sums);
  }
}

}  // namespace skainet::SKAINET_BUILD
