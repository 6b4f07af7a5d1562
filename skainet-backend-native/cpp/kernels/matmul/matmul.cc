// One matmul for every encoding and every number of rows, straight from the mapped file.
//
// A task takes a tile of up to kTileWidth weight rows and a batch of up to kBlockRows activation
// rows. It multiplies them (tile.h), prefetching its next tile meanwhile, and then applies the
// bias, activation and residual and writes the result.

#include "kernels/matmul/tile.h"

namespace skainet::SKAINET_BUILD {
namespace {

// Numbers the tasks of a matmul: batch by batch, projection by projection, tile by tile.
class Schedule {
 public:
  Schedule(const Matmul& args, const Context& context)
      : args_(args), n_rows_(context.rows.count), direct_rows_(context.tuning.direct_rows) {
    int wanted = kTasksPerThread * context.tuning.threads;
    count_tiles();
    n_batches_ = args.grouping.batches ? *args.grouping.n_batches : count_batches(context, wanted);
    if (n_tasks() < wanted && n_rows_ <= min(direct_rows_, kMostDirectRows)) {
      tile_width_ = kLanes;  // without a panel, a tile's vectors of rows share nothing
      count_tiles();
    }
  }

  struct Work {
    const Projection* projection;
    int first_output, n_outputs;
    Batch batch;
    int direct_rows;

    Tile tile(const Weight& weight) const {
      int n_after = projection->out.width - first_output - n_outputs;
      const uint8_t* data = weight.experts[batch.expert] + first_output * weight.row_bytes;
      bool is_last = n_after * weight.row_bytes < kOverread;
      bool is_direct = batch.count <= min(direct_rows, most_direct_rows(weight.encoding));
      return {&weight, {data, n_outputs * weight.row_bytes}, n_outputs, is_last, is_direct};
    }
    Tile first_tile() const {
      return tile(projection->gate.experts ? projection->gate : projection->weight);
    }
    Extent first_extent() const { return first_tile().first_read(); }
  };

  int n_tasks() const { return n_batches_ * n_tiles_; }

  Work operator[](int task) const {
    int tile = task % n_tiles_;
    const Projection* projection = args_.projections;
    while (tile >= tiles_of(*projection)) tile -= tiles_of(*projection++);
    int first = tile * tile_width_, count = min(tile_width_, projection->out.width - first);
    return {projection, first, count, batch(task / n_tiles_), direct_rows_};
  }

 private:
  static constexpr int kTasksPerThread = 4;  // so that the last one to end is not far behind
  static constexpr int kLeastBatch = 32;     // rows; each batch decodes the weights again

  int tiles_of(const Projection& projection) const {
    return ceil_div(projection.out.width, tile_width_);
  }

  void count_tiles() {
    n_tiles_ = 0;
    for (int i = 0; i < args_.n_projections; i++) n_tiles_ += tiles_of(args_.projections[i]);
  }

  // Enough for a batch to stay in L2 from tile to tile, and for `wanted` tasks.
  int count_batches(const Context& context, int wanted) const {
    if (n_rows_ < 2 * kLeastBatch) return 1;
    size_t bytes =
        prepared_row_bytes(layout_for(args_.projections[0].weight.encoding), args_.columns);
    int fitting = max(1, static_cast<int>(context.tuning.batch_bytes / bytes));
    int count = max(ceil_div(n_rows_, fitting), ceil_div(wanted, n_tiles_));
    return max(ceil_div(n_rows_, kBlockRows), min(count, n_rows_ / kLeastBatch));
  }

  Batch batch(int index) const {
    if (args_.grouping.batches) return args_.grouping.batches[index];
    int first = start_of_share(index, n_batches_, n_rows_);
    return {first, start_of_share(index + 1, n_batches_, n_rows_) - first, 0};
  }

  const Matmul& args_;
  int n_rows_, direct_rows_, tile_width_ = kTileWidth, n_tiles_, n_batches_;
};

// The weights that a worker is likely to read after its present task, in this matmul or the next.
Extent upcoming(const Matmul& args, const Schedule& schedule, const Context& context,
                const Worker& worker) {
  if (worker.next_task >= 0) return schedule[worker.next_task].first_extent();
  if (!args.next) return {};
  Schedule following(*args.next, context);
  int n_workers = min(context.tuning.threads, following.n_tasks());
  if (worker.index >= n_workers) return {};
  int task = start_of_share(worker.index, n_workers, following.n_tasks());
  Extent extent = following[task].first_extent();
  Lookahead::jump_to(extent, context.tuning);
  return extent;
}

}  // namespace

void matmul(const Matmul& args, const Context& context) {
  int n_rows = context.rows.count;
  const Tuning& tuning = context.tuning;
  Schedule schedule(args, context);
  parallel(context, schedule.n_tasks(), [&](int task, Worker& worker) {
    Schedule::Work work = schedule[task];
    Operand operand{work.batch.first, work.batch.count, n_rows * args.grouping.n_chosen,
                    args.columns};
    auto multiply = [&](const Tile& tile, Extent next, TileRow* sums, const Epilogue* epilogue) {
      if (worker.prefetched != tile.extent.data) {
        Lookahead::jump_to(tile.first_read(), tuning);
        Lookahead all(tile.first_read(), 1, tuning);
        all.advance(1);
        all.end_span();
      }
      with_encoding(tile.weight->encoding, [&]<class E>() {
        multiply_tile<E>(tile, operand, next, tuning, sums, epilogue);
      });
      worker.prefetched = next.data;
    };

    TileRow sums[kBlockRows], gates[kBlockRows];
    Tile tile = work.tile(work.projection->weight);
    bool is_gated = work.projection->gate.experts;
    if (is_gated) multiply(work.first_tile(), tile.first_read(), gates, nullptr);
    Epilogue epilogue{*work.projection, work.first_output,   work.n_outputs,
                      work.batch,       args.grouping.pairs, is_gated ? gates : nullptr};
    multiply(tile, upcoming(args, schedule, context, worker), sums, &epilogue);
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

// A row that needs decoding goes through the matmul's own unpackers, as lane 0 of a panel.
void embed(const Embed& args, const Context& context) {
  int width = args.out.width;
  if (args.encoding == Encoding::F32) {
    return parallel_rows(context, context.rows.count, width, [&](int row) {
      __builtin_memcpy(args.out[row], args.table + args.indices[row] * args.row_bytes, 4 * width);
    });
  }
  with_encoding(args.encoding, [&]<class E>() {
    using Pack = Packing<E>;
    constexpr int kCost = kLanes * Pack::kSpan;  // a whole panel is decoded
    parallel_parts(context, context.rows.count, ceil_div(width, Pack::kSpan), kCost,
                   [&](int row, int begin, int end) {
                     for (int index = begin; index < end; index++) {
                       const uint8_t* span = args.table + args.indices[row] * args.row_bytes +
                                             index * Pack::kSpanBytes;
                       int start = index * Pack::kSpan, size = min(Pack::kSpan, width - start);
                       typename E::Panel panel;
                       Padded<E> padded;
                       Lookahead nothing({}, 1, context.tuning);
                       Pack::pack(padded.fill({span, 0}, 1, size), size, panel, nothing);
                       for (int i = 0; i < size; i++) args.out[row][start + i] = panel.value(i);
                     }
                   });
  });
}

}  // namespace skainet::SKAINET_BUILD
