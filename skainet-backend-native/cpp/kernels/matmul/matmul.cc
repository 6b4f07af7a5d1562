// One matmul for every encoding and every number of rows, straight from the mapped file.
//
// A task takes a tile of kTileWidth weight rows and a batch of up to kBlockRows activation rows.
// It multiplies them (tile.h), prefetching its next tile meanwhile, and then applies the bias,
// activation and residual and writes the result.

#include "kernels/matmul/tile.h"

namespace skainet::SKAINET_BUILD {
namespace {

// Numbers the tasks of a matmul: batch by batch, projection by projection, tile by tile.
class Schedule {
 public:
  Schedule(const Matmul& args, int n_rows) : args_(args), n_rows_(n_rows) {
    for (int i = 0; i < args.n_projections; i++) n_tiles_ += tiles_of(args.projections[i]);
    n_batches_ = args.grouping.batches ? *args.grouping.n_batches : ceil_div(n_rows, kBlockRows);
  }

  struct Work {
    const Projection* projection;
    int first_output;
    Batch batch;

    Tile tile(const Weight& weight) const {
      int left = projection->out.width - first_output, n_rows = min(left, kTileWidth);
      const uint8_t* data = weight.experts[batch.expert] + first_output * weight.row_bytes;
      bool is_last = (left - n_rows) * weight.row_bytes < kOverread;
      return {&weight, {data, n_rows * weight.row_bytes}, n_rows, is_last};
    }
    Tile first_tile() const {
      return tile(projection->gate.experts ? projection->gate : projection->weight);
    }
    Extent first_extent() const { return first_read(first_tile(), batch.count); }
  };

  int n_tasks() const { return n_batches_ * n_tiles_; }

  Work operator[](int task) const {
    int tile = task % n_tiles_;
    const Projection* projection = args_.projections;
    while (tile >= tiles_of(*projection)) tile -= tiles_of(*projection++);
    return {projection, tile * kTileWidth, batch(task / n_tiles_)};
  }

 private:
  static int tiles_of(const Projection& projection) {
    return ceil_div(projection.out.width, kTileWidth);
  }

  Batch batch(int index) const {
    if (args_.grouping.batches) return args_.grouping.batches[index];
    int first = start_of_share(index, n_batches_, n_rows_);
    return {first, start_of_share(index + 1, n_batches_, n_rows_) - first, 0};
  }

  const Matmul& args_;
  int n_rows_, n_tiles_ = 0, n_batches_;
};

// The weights that a worker is likely to read after its present task, in this matmul or the next.
Extent upcoming(const Matmul& args, const Schedule& schedule, int n_rows, const Worker& worker) {
  if (worker.next_task >= 0) return schedule[worker.next_task].first_extent();
  if (!args.next) return {};
  Schedule following(*args.next, n_rows);
  int task = start_of_share(worker.index, worker.count, following.n_tasks());
  if (task >= following.n_tasks()) return {};
  Extent extent = following[task].first_extent();
  Lookahead::jump_to(extent);
  return extent;
}

}  // namespace

void matmul(const Matmul& args, const Context& context) {
  int n_rows = context.rows.count;
  Schedule schedule(args, n_rows);
  parallel(context, schedule.n_tasks(), [&](int task, Worker& worker) {
    Schedule::Work work = schedule[task];
    Operand operand{work.batch.first, work.batch.count, n_rows * args.grouping.n_chosen,
                    args.columns};
    auto multiply = [&](const Tile& tile, Extent next, TileRow* sums, const Epilogue* epilogue) {
      if (worker.prefetched != tile.extent.data) {
        Extent missed = first_read(tile, operand.count);
        Lookahead::jump_to(missed);
        Lookahead(missed, 1).advance(1);
      }
      with_encoding(tile.weight->encoding,
                    [&]<class E>() { multiply_tile<E>(tile, operand, next, sums, epilogue); });
      worker.prefetched = next.data;
    };

    TileRow sums[kBlockRows], gates[kBlockRows];
    Tile tile = work.tile(work.projection->weight);
    bool is_gated = work.projection->gate.experts;
    if (is_gated) multiply(work.first_tile(), first_read(tile, operand.count), gates, nullptr);
    Epilogue epilogue{*work.projection, work.first_output, work.batch, args.grouping.pairs,
                      is_gated ? gates : nullptr};
    multiply(tile, upcoming(args, schedule, n_rows, worker), sums, &epilogue);
  });
}

Layout layout_for(Encoding encoding) {
  Layout layout{};
  with_encoding(encoding, [&]<class E>() { layout = E::Panel::Span::kLayout; });
  return layout;
}

size_t row_bytes(Encoding encoding, int columns) {
  size_t bytes = 0;
  with_encoding(encoding, [&]<class E>() {
    if (columns > 0 && (E::kSize < 32 || columns % E::kSize == 0))
      bytes = size_t{E::kBytes} * columns / E::kSize;
  });
  return bytes;
}

// A row is decoded through the matmul's own unpackers, as lane 0 of a panel.
void embed(const Embed& args, const Context& context) {
  const int32_t* ids = args.by_position ? context.rows.positions : context.rows.tokens;
  int width = args.out.width;
  with_encoding(args.encoding, [&]<class E>() {
    using Pack = Packing<E>;
    parallel_rows(context, context.rows.count, width, [&](int row) {
      const uint8_t* span = args.table + ids[row] * args.row_bytes;
      for (int start = 0; start < width; start += Pack::kSpan, span += Pack::kSpanBytes) {
        int size = min(Pack::kSpan, width - start);
        typename E::Panel panel;
        Padded<E> padded;
        Lookahead nothing({}, 1);
        Pack::pack(padded.fill({span, 0}, 1, size), size, panel, nothing);
        for (int i = 0; i < size; i++) args.out[row][start + i] = panel.value(i);
      }
    });
  });
}

}  // namespace skainet::SKAINET_BUILD
