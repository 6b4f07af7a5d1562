// Recurrences. Columns of a state are independent, so a task takes a few of them through all the
// rows of the step, token by token, and they stay in L1 meanwhile.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

float* state_of(const States& states, const Rows& rows, int row) {
  return states.slots[states.slot_of_sequence[rows.sequences[row]]];
}

// kVectors vectors of one head's columns, from `column` on, each with `count` lanes.
template <int kVectors>
class DeltaColumns {
 public:
  INLINE DeltaColumns(const DeltaRule& args, int head, int column, int count)
      : args_(args),
        head_(head),
        column_(column),
        count_(count),
        value_dim_(args.v.width / args.g.width) {
    int n_key_heads = args.k.width / args.key_dim;
    key_start_ =
        args.key_dim * (args.tiled ? head % n_key_heads : head / (args.g.width / n_key_heads));
  }

  // Within the state these columns fall into few sets of L1, so a prompt works on a compact copy.
  INLINE void run(const Rows& rows) const {
    constexpr int kMostCopied = 128;
    alignas(kCacheLine) float compact[kMostCopied * kVectors * kLanes];
    for (int row = 0, end; row < rows.count; row = end) {
      for (end = row + 1; end < rows.count && rows.sequences[end] == rows.sequences[row];) end++;
      Out stored{state_of(args_.states, rows, row) + head_ * args_.key_dim * value_dim_ + column_,
                 value_dim_};
      bool is_copied = end - row > 2 && args_.key_dim <= kMostCopied;
      Out state = is_copied ? Out{compact, kVectors * kLanes} : stored;
      if (rows.positions[row] == 0) {
        copy({}, state);
      } else if (is_copied) {
        copy(stored, state);
      }
      Floats recalled[kVectors] = {};
      for (int i = 0; i < args_.key_dim; i++) {
        UNROLLED_FOR (int v = 0; v < kVectors; v++) {
          Floats value = load(state[i] + v * kLanes, count_);
          recalled[v] = fma(splat(args_.k[row][key_start_ + i]), value, recalled[v]);
        }
      }
      for (int t = row; t < end; t++) step(t, min(t + 1, end - 1), state, recalled);
      if (is_copied) copy(state, stored);
    }
  }

 private:
  // From nothing, zeros.
  INLINE void copy(Out from, Out to) const {
    for (int i = 0; i < args_.key_dim; i++) {
      UNROLLED_FOR (int at = 0; at < kVectors * kLanes; at += kLanes) {
        store(to[i] + at, from.data ? load(from[i] + at, count_) : Floats{}, count_);
      }
    }
  }

  // `recalled` is k @ S for `row`. It is left as that for `next`, which saves a pass over the
  // state.
  INLINE void step(int row, int next, Out state, Floats (&recalled)[kVectors]) const {
    const int key_dim = args_.key_dim, count = count_, start = head_ * value_dim_ + column_;
    const float *q = args_.q[row] + key_start_, *k = args_.k[row] + key_start_;
    const float* next_k = args_.k[next] + key_start_;
    prefetch_below(args_.q, row, key_start_, key_dim);
    prefetch_below(args_.k, row, key_start_, key_dim);
    prefetch_below(args_.v, row, start, kVectors * kLanes);
    prefetch_below(args_.out, row, start, kVectors * kLanes);
    Floats decay = exp(splat(args_.g[row][head_]));
    Floats delta[kVectors], y[kVectors] = {};
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats value = load(args_.v[row] + start + v * kLanes, count);
      delta[v] = (value - recalled[v] * decay) * args_.beta[row][head_];
      recalled[v] = Floats{};
    }
    for (int i = 0; i < key_dim; i++) {
      Floats key = splat(k[i]), query = splat(q[i]), next_key = splat(next_k[i]);
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Floats updated = fma(key, delta[v], load(state[i] + v * kLanes, count) * decay);
        store(state[i] + v * kLanes, updated, count);
        y[v] = fma(query, updated, y[v]);
        recalled[v] = fma(next_key, updated, recalled[v]);
      }
    }
    UNROLLED_FOR (int v = 0; v < kVectors; v++)
      store(args_.out[row] + start + v * kLanes, y[v], count);
  }

  const DeltaRule& args_;
  int head_, column_, count_, value_dim_, key_start_;
};

}  // namespace

void delta_rule(const DeltaRule& args, const Context& context) {
  constexpr int kVectors = 4, kColumns = kVectors * kLanes;
  int value_dim = args.v.width / args.g.width, per_head = ceil_div(value_dim, kColumns);
  parallel(context, args.g.width * per_head, [&](int task, Worker&) {
    int head = task / per_head, column = task % per_head * kColumns;
    if (column + kColumns <= value_dim) {
      return DeltaColumns<kVectors>(args, head, column, kLanes).run(context.rows);
    }
    for_vectors(value_dim - column, [&](int i, int count) {
      DeltaColumns<1>(args, head, column + i, count).run(context.rows);
    });
  });
}

void short_conv(const ShortConv& args, const Context& context) {
  constexpr int kColumns = 512;
  const Rows& rows = context.rows;
  int width = args.x.width, taps = args.weight.width;
  parallel(context, ceil_div(width, kColumns), [&](int task, Worker&) {
    int start = task * kColumns, size = min(kColumns, width - start);
    alignas(kCacheLine) float weights[kMaxTaps][kColumns];
    for (int tap = 0; tap < taps; tap++) {
      for (int i = 0; i < size; i++) weights[tap][i] = args.weight[start + i][tap];
    }
    for (int row = 0; row < rows.count; row++) {
      Out history{state_of(args.states, rows, row) + start, width};
      if (rows.positions[row] == 0) {
        for (int tap = 0; tap < taps - 1; tap++) __builtin_memset(history[tap], 0, 4 * size);
      }
      prefetch_below(args.x, row, start, size);
      prefetch_below(args.out, row, start, size);
      for_vectors(size, [&](int i, int count) {
        Floats y = load(history[0] + i, count) * load(weights[0] + i, count);
        for (int tap = 1; tap < taps; tap++) {
          Floats x = load((tap < taps - 1 ? history[tap] : args.x[row] + start) + i, count);
          y = fma(x, load(weights[tap] + i, count), y);
          store(history[tap - 1] + i, x, count);
        }
        store(args.out[row] + start + i, y, count);
      });
    }
  });
}

}  // namespace skainet::SKAINET_BUILD
