// Recurrences. Columns of a state are independent, so a task takes a few of them through all the
// rows of the step, token by token, and they stay in L1 meanwhile.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

float* state_of(const States& states, const Rows& rows, int row) {
  return states.slots[states.slot_of_sequence[rows.sequences[row]]];
}

// kVectors vectors of one head's columns, from `column` on; the last may have only `count` lanes.
template <int kVectors>
INLINE void delta_columns(const DeltaRule& args, const Rows& rows, int head, int column,
                          int count) {
  int n_heads = args.g.width, key_dim = args.key_dim, value_dim = args.v.width / n_heads;
  int n_key_heads = args.k.width / key_dim;
  int key_start = key_dim * (args.tiled ? head % n_key_heads : head / (n_heads / n_key_heads));
  int value_start = head * value_dim + column;
  for (int row = 0; row < rows.count; row++) {
    Out state{state_of(args.states, rows, row) + head * key_dim * value_dim + column, value_dim};
    const float *q = args.q[row] + key_start, *k = args.k[row] + key_start;
    if (rows.positions[row] == 0) {
      for (int i = 0; i < key_dim; i++) {
        UNROLLED_FOR (int v = 0; v < kVectors; v++) store(state[i] + v * kLanes, Floats{}, count);
      }
    }
    Floats decay = exp(splat(args.g[row][head]));
    Floats recalled[kVectors] = {}, delta[kVectors], y[kVectors] = {};
    for (int i = 0; i < key_dim; i++) {
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        recalled[v] = fma(splat(k[i]), load(state[i] + v * kLanes, count), recalled[v]);
      }
    }
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats value = load(args.v[row] + value_start + v * kLanes, count);
      delta[v] = (value - recalled[v] * decay) * args.beta[row][head];
    }
    for (int i = 0; i < key_dim; i++) {
      Floats key = splat(k[i]), query = splat(q[i]);
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Floats updated = fma(key, delta[v], load(state[i] + v * kLanes, count) * decay);
        store(state[i] + v * kLanes, updated, count);
        y[v] = fma(query, updated, y[v]);
      }
    }
    UNROLLED_FOR (int v = 0; v < kVectors; v++)
      store(args.out[row] + value_start + v * kLanes, y[v], count);
  }
}

}  // namespace

void delta_rule(const DeltaRule& args, const Context& context) {
  constexpr int kVectors = 4, kColumns = kVectors * kLanes;
  int value_dim = args.v.width / args.g.width, per_head = ceil_div(value_dim, kColumns);
  parallel(context, args.g.width * per_head, [&](int task, Worker&) {
    int head = task / per_head, column = task % per_head * kColumns;
    if (column + kColumns <= value_dim) {
      return delta_columns<kVectors>(args, context.rows, head, column, kLanes);
    }
    for_vectors(value_dim - column, [&](int i, int count) {
      delta_columns<1>(args, context.rows, head, column + i, count);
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
