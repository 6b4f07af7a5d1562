// The quantiser's kernels. A task of `encode` takes one span of kLanes rows, a row in each lane.

#include "kernels/quantize/search.h"

namespace skainet::SKAINET_BUILD {
namespace {

constexpr float kHeadroom = 1.06f;  // lets the widest group of a block try a larger scale too

Floats read_values(const uint8_t* row, Encoding encoding, int column) {
  Floats values;
  uint16_t halves[kLanes];
  if (encoding == Encoding::F32) {
    __builtin_memcpy(&values, row + 4 * column, sizeof values);
    return values;
  }
  __builtin_memcpy(halves, row + 2 * column, sizeof halves);
  if (encoding == Encoding::F16) return load_halves(halves);
  using Halves = uint16_t __attribute__((vector_size(sizeof halves)));
  return (Floats)(__builtin_convertvector(__builtin_bit_cast(Halves, halves), Words) << 16);
}

Ints half_bits(Floats x) {
  uint16_t halves[kLanes];
  store_halves(halves, x);
  Ints bits;
  for (int i = 0; i < kLanes; i++) bits[i] = halves[i];
  return bits;
}

class Tile {
 public:
  Tile(const Encode& args, int first_row, int span_index)
      : args_(args),
        grid_(args.grid),
        first_row_(first_row),
        n_rows_(min(kLanes, args.n_rows - first_row)),
        span_index_(span_index),
        start_(span_index * args.span),
        order_(args.order + start_) {}

  void encode() {
    read();
    if (grid_.most_multiple) choose_units();
    if (!args_.n_trials) {
      round_plainly();
    } else if (grid_.is_uneven) {
      round<true>();
    } else {
      round<false>();
    }
    for (int block = 0; block < args_.span / grid_.block_size; block++) write(block);
    store(args_.errors + ptrdiff_t{span_index_} * args_.n_rows + first_row_, error_, n_rows_);
  }

 private:
  void read() {
    for (int turn = 0; turn < args_.span; turn++) turns_[order_[turn]] = turn;
    size_t row_bytes = size_t{args_.source_encoding == Encoding::F32 ? 4u : 2u} * args_.columns;
    for (int lane = 0; lane < kLanes; lane++) {
      const uint8_t* row = args_.source + (first_row_ + min(lane, n_rows_ - 1)) * row_bytes;
      for (int column = 0; column < args_.span; column += kLanes) {
        Floats values = read_values(row, args_.source_encoding, start_ + column);
        for (int i = 0; i < kLanes; i++) x_[turns_[column + i]][lane] = values[i];
      }
    }
  }

  void gather(int group, Floats* values) const {
    for (int i = 0; i < grid_.group_size; i++) values[i] = x_[turns_[group * grid_.group_size + i]];
  }

  // A span is one block here. Its units are such that the widest group is just within reach.
  void choose_units() {
    Floats widest{}, lowest{}, values[kMaxGroup];
    for (int group = 0; group < args_.span / grid_.group_size; group++) {
      gather(group, values);
      Anchors anchors(grid_, values);
      widest = max(widest, abs(anchors.second - anchors.first));
      lowest = min(lowest, anchors.first);
    }
    float share = kHeadroom / grid_.most_multiple,
          reach = grid_.has_offset ? grid_.top : grid_.zero;
    units_ = {nearest_half(widest * (share / reach)), nearest_half(lowest * share)};
  }

  // As ggml does for Q8_0: by the unrounded scale, and halves away from zero.
  void round_plainly() {
    Floats values[kMaxGroup];
    for (int group = 0; group < args_.span / grid_.group_size; group++) {
      gather(group, values);
      Floats scale = abs(Anchors(grid_, values).second) / static_cast<float>(grid_.zero);
      Floats inverse = quotient(splat(1), scale), stored = nearest_half(scale);
      lines_[group] = {stored, Floats{}};
      for (int i = 0; i < grid_.group_size; i++) {
        int column = group * grid_.group_size + i;
        Floats place = clamp(values[i] * inverse, -grid_.zero, grid_.zero);
        Ints level = to_ints(place + (place < 0 ? splat(-0.49999997f) : splat(0.49999997f)));
        Floats miss = values[i] - stored * to_floats(level);
        codes_[column] = level + grid_.zero;
        error_ += args_.importance[start_ + column] * miss * miss;
      }
    }
  }

  Line fit(int group) const {
    Floats values[kMaxGroup];
    gather(group, values);
    auto search = grid_.is_uneven    ? best_line<true, false>
                  : grid_.has_offset ? best_line<false, true>
                                     : best_line<false, false>;
    return search(args_, values, args_.importance + start_ + group * grid_.group_size, units_);
  }

  // Rounds the columns in their order. A group is fitted when its first column's turn comes, and
  // each column's error is made up for in those that are still to be rounded.
  template <bool kUneven>
  void round() {
    const int span = args_.span, group_shift = __builtin_ctz(grid_.group_size);
    const float zero = grid_.zero;
    bool is_fitted[kMaxGroups] = {};
    Floats inverses[kMaxGroups];
    for (int turn = 0; turn < span; turn++) {
      int column = order_[turn], group = column >> group_shift;
      Line& line = lines_[group];
      if (!is_fitted[group]) {
        line = fit(group), inverses[group] = quotient(splat(1), line.scale);
        is_fitted[group] = true;
      }
      Floats value = x_[turn] - line.offset;
      Rounded rounded = nearest_level<kUneven>(grid_, fma(value, inverses[group], splat(zero)));
      Floats excess = line.scale * (rounded.level - zero) - value;
      codes_[column] = rounded.code;
      error_ += args_.importance[start_ + column] * excess * excess;
      if (!args_.feedback) continue;
      const float* shares = args_.feedback + ptrdiff_t{start_ + turn} * span;
      _Pragma("GCC unroll 4") for (int later = turn + 1; later < span; later++) {
        x_[later] = fma(excess, splat(shares[later]), x_[later]);
      }
    }
  }

  void write(int block) const {
    Ints fields[kFields] = {};
    if (grid_.most_multiple) {
      for (int group = 0; group < grid_.block_size / grid_.group_size; group++) {
        const Line& line = lines_[group];
        fields[kScales + group] = to_ints(nearest_integer(quotient(line.scale, units_.scale)));
        fields[kMinimums + group] = to_ints(nearest_integer(quotient(line.offset, units_.offset)));
      }
    }
    fields[kUnit] = half_bits(grid_.most_multiple ? units_.scale : lines_[block].scale);
    fields[kMinimumUnit] = half_bits(grid_.most_multiple ? -units_.offset : lines_[block].offset);
    const int size = grid_.block_size, n_words = ceil_div(grid_.block_bytes, 4);
    Words words[kMaxBlockBytes / 4];
    for (int i = 0; i < n_words; i++) words[i] = Words{};
    for (const Piece* piece = grid_.pieces; piece < grid_.pieces + grid_.n_pieces; piece++) {
      int index = piece->field;
      Ints field = index < size ? codes_[block * size + index] : fields[index - size];
      Words bits = (Words)(field + piece->bias) >> piece->shift & ((1u << piece->n_bits) - 1);
      words[piece->position >> 5] |= bits << (piece->position & 31);
    }
    for (int lane = 0; lane < n_rows_; lane++) {
      uint32_t packed[kMaxBlockBytes / 4];
      for (int i = 0; i < n_words; i++) packed[i] = words[i][lane];
      size_t index = (size_t{1} * (first_row_ + lane) * args_.columns + start_) / size + block;
      __builtin_memcpy(args_.out + index * grid_.block_bytes, packed, grid_.block_bytes);
    }
  }

  const Encode& args_;
  const Grid& grid_;
  const int first_row_, n_rows_, span_index_, start_;
  const int32_t* order_;
  int turns_[kMaxSpan];  // the inverse of `order_`
  Floats x_[kMaxSpan];   // by turn
  Ints codes_[kMaxSpan];
  Line lines_[kMaxGroups], units_{};
  Floats error_{};
};

// A thread's tasks go down the rows of a span, whose feedback then stays in its cache.
void encode(const Encode& args, const Context& context) {
  int n_tiles = ceil_div(args.n_rows, kLanes), n_spans = args.columns / args.span;
  parallel(context, n_tiles * n_spans, [&](int task, Worker&) {
    int tile = args.feedback ? task % n_tiles : task / n_spans;
    Tile(args, tile * kLanes, args.feedback ? task / n_tiles : task % n_spans).encode();
  });
}

// A span is a multiple of 32, and so of a register tile's sides. A vector that crosses the diagonal
// adds zeros to the next line; the last line ends with a whole vector.
void add_moments(const AddMoments& args, const Context& context) {
  constexpr int kRows = kFloatTileRows < 8 ? 4 : 8, kVectors = 2;
  const int span = args.span;
  parallel(context, args.x.width / span, [&](int index, Worker&) {
    float* moments = args.moments + ptrdiff_t{index} * span * (span + 1) / 2;
    for (int i = 0; i < span; i += kRows) {
      for (int j = 0; j < i + kRows; j += kVectors * kLanes) {
        Floats sums[kRows][kVectors] = {};
        for (int row = 0; row < args.n_rows; row++) {
          const float* x = args.x[row] + index * span;
          FOR_TILE (t, v) sums[t][v] = fma(splat(x[i + t]), load(x + j + v * kLanes), sums[t][v]);
        }
        FOR_TILE (t, v) {
          int line = i + t, column = j + v * kLanes, count = line + 1 - column;
          if (count <= 0) continue;
          float* at = moments + line * (line + 1) / 2 + column;
          store(at, load(at) + (lane_numbers() < count ? sums[t][v] : Floats{}));
        }
      }
    }
  });
}

void factor(const Factor& args, const Context& context) {
  const int span = args.span;
  parallel(context, args.count, [&](int index, Worker&) {
    Out matrix{args.matrices + ptrdiff_t{index} * span * span, span};
    for (int last = span - 1; last > 0; last--) {
      const float* pivot = matrix[last];
      for (float* row = matrix[0]; row < pivot; row += span) {
        float share = -row[last] / pivot[last];
        for (int i = 0; i < span; i += kLanes) {
          store(row + i, fma(splat(share), load(pivot + i), load(row + i)));
        }
        row[last] = share;
      }
    }
  });
}

}  // namespace

extern const QuantizeKernels kQuantizeKernels;
const QuantizeKernels kQuantizeKernels = {encode, add_moments, factor};

}  // namespace skainet::SKAINET_BUILD
