// Puts a matmul's input into its layout, once for all the matrices that read it.

#include "kernels/matmul/layouts.h"

namespace skainet::SKAINET_BUILD {
namespace {

constexpr int kReadAhead = 2048;  // bytes

// Writes the spans [begin, end) of a row. `out` is its first span; the next is n_rows further on.
template <class Span>
void prepare_spans(const Prepare& args, const float* x, int begin, int end, Span* out, int n_rows) {
  int width = args.x.width;
  const float* weight = args.norm_weight;
  float factor = weight ? inverse_deviation(x, width, 0.0f, args.eps) : 1.0f;
  for (int index = begin; index < end; index++) {
    int start = index * Span::kSize, size = min(Span::kSize, width - start);
    Span* to = out + ptrdiff_t{index} * n_rows;
    // The next rows' spans lie in as many streams as a row has spans.
    for (size_t at = 0; at < sizeof(Span); at += kCacheLine)
      prefetch(reinterpret_cast<uintptr_t>(to + 2) + at);
    Floats span[Span::kSize / kLanes];
    for_vectors(size, [&](int i, int count) {
      prefetch(reinterpret_cast<uintptr_t>(x + start + i) + kReadAhead);
      Floats value = load(x + start + i, count);
      if (weight) value = value * factor * load(weight + start + i, count);
      span[i / kLanes] = value;
    });
    for (int i = ceil_div(size, kLanes); i < Span::kSize / kLanes; i++) span[i] = Floats{};
    to->fill(span, size);
  }
}

}  // namespace

size_t prepared_row_bytes(Layout layout, int columns) {
  return with_layout(layout,
                     [&]<class Span>() { return ceil_div(columns, Span::kSize) * sizeof(Span); });
}

void prepare(const Prepare& args, const Context& context) {
  const Grouping& grouping = args.grouping;
  int n_rows = context.rows.count * grouping.n_chosen;
  with_layout(args.layout, [&]<class Span>() {
    int n_spans = ceil_div(args.x.width, Span::kSize);
    parallel_parts(context, n_rows, n_spans, Span::kSize, [&](int place, int begin, int end) {
      int pair = grouping.pairs ? grouping.pairs[place] : place;
      const float* x = args.x[args.is_per_choice ? pair : pair / grouping.n_chosen];
      prepare_spans(args, x, begin, end, static_cast<Span*>(args.out) + place, n_rows);
    });
  });
}

}  // namespace skainet::SKAINET_BUILD
