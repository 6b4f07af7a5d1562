// Puts a matmul's input into its layout, once for all the matrices that read it.

#include "kernels/matmul/layouts.h"

namespace skainet::SKAINET_BUILD {
namespace {

// Writes the spans [begin, end) of a row. `out` is its first span; the next is n_rows further on.
template <class Span>
void prepare_spans(const Prepare& args, const float* x, int begin, int end, Span* out, int n_rows) {
  int width = args.x.width;
  float factor = args.norm_weight ? inverse_deviation(x, width, 0.0f, args.eps) : 1.0f;
  for (int index = begin; index < end; index++) {
    int start = index * Span::kSize, size = min(Span::kSize, width - start);
    Floats span[Span::kSize / kLanes];
    for_vectors(size, [&](int i, int count) {
      Floats value = load(x + start + i, count);
      if (args.norm_weight) value = value * factor * load(args.norm_weight + start + i, count);
      span[i / kLanes] = value;
    });
    for (int i = ceil_div(size, kLanes); i < Span::kSize / kLanes; i++) span[i] = Floats{};
    out[ptrdiff_t{index} * n_rows].fill(span, size);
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
