// Recurrences. Columns of a state are independent, so a task takes a few of them through all the
// rows of the step, token by token, and they stay in L1 meanwhile.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

float* state_of(const States& states, const Rows& rows, int row) {
  return states.slots[states.slot_of_sequence[rows.sequences[row]]];
}

// A part of one head's state: kVectors vectors of columns, from `column` on, each with `count`
// lanes. In a row of all heads' values, they begin at `start`.
template <int kVectors>
struct Strip {
  int head, column, start, count;
};

// A state for each sequence, as (heads, height, width).
struct HeadStates {
  States states;
  int n_heads, height, width;
};

// From nothing, zeros.
template <int kVectors>
INLINE void copy(Strip<kVectors> strip, int height, Out from, Out to) {
  for (int i = 0; i < height; i++) {
    UNROLLED_FOR (int at = 0; at < kVectors * kLanes; at += kLanes) {
      store(to[i] + at, from.data ? load(from[i] + at, strip.count) : Floats{}, strip.count);
    }
  }
}

// Within the state a strip falls into few sets of L1, so a prompt works on a compact copy.
template <int kVectors, class Body>
INLINE void for_sequences(const HeadStates& heads, const Rows& rows, Strip<kVectors> strip,
                          const Body& body) {
  constexpr int kMostCopied = 128;
  alignas(kCacheLine) float compact[kMostCopied * kVectors * kLanes];
  const int height = heads.height, offset = strip.head * height * heads.width + strip.column;
  for (int row = 0, end; row < rows.count; row = end) {
    for (end = row + 1; end < rows.count && rows.sequences[end] == rows.sequences[row];) end++;
    Out stored{state_of(heads.states, rows, row) + offset, heads.width};
    bool is_copied = end - row > 2 && height <= kMostCopied;
    Out state = is_copied ? Out{compact, kVectors * kLanes} : stored;
    if (rows.positions[row] == 0) {
      copy(strip, height, {}, state);
    } else if (is_copied) {
      copy(strip, height, stored, state);
    }
    body(strip, state, row, end);
    if (is_copied) copy(strip, height, state, stored);
  }
}

// body(strip, state, begin, end) for each strip of the states, and the rows of each sequence.
template <class Body>
void parallel_strips(const Context& context, const HeadStates& heads, const Body& body) {
  constexpr int kVectors = 4, kColumns = kVectors * kLanes;
  int per_head = ceil_div(heads.width, kColumns);
  parallel(context, heads.n_heads * per_head, [&](int task, Worker&) {
    int head = task / per_head, column = task % per_head * kColumns;
    int start = head * heads.width + column;
    if (column + kColumns <= heads.width) {
      return for_sequences(heads, context.rows, Strip<kVectors>{head, column, start, kLanes}, body);
    }
    for_vectors(heads.width - column, [&](int i, int count) {
      for_sequences(heads, context.rows, Strip<1>{head, column + i, start + i, count}, body);
    });
  });
}

template <int kVectors>
INLINE void delta_rows(const DeltaRule& args, Strip<kVectors> strip, Out state, int begin,
                       int end) {
  const int key_dim = args.key_dim, head = strip.head, start = strip.start, count = strip.count;
  const int n_key_heads = args.k.width / key_dim;
  const int key_start =
      key_dim * (args.tiled ? head % n_key_heads : head / (args.g.width / n_key_heads));
  // k @ S. Each row leaves it for the next, which saves a pass over the state.
  Floats recalled[kVectors] = {};
  for (int i = 0; i < key_dim; i++) {
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats value = load(state[i] + v * kLanes, count);
      recalled[v] = fma(splat(args.k[begin][key_start + i]), value, recalled[v]);
    }
  }
  for (int row = begin; row < end; row++) {
    const float *q = args.q[row] + key_start, *k = args.k[row] + key_start;
    const float* next_k = args.k[min(row + 1, end - 1)] + key_start;
    prefetch_below(args.q, row, key_start, key_dim);
    prefetch_below(args.k, row, key_start, key_dim);
    prefetch_below(args.v, row, start, kVectors * kLanes);
    prefetch_below(args.out, row, start, kVectors * kLanes);
    Floats decay = exp(splat(args.g[row][head]));
    Floats delta[kVectors], y[kVectors] = {};
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats value = load(args.v[row] + start + v * kLanes, count);
      delta[v] = (value - recalled[v] * decay) * args.beta[row][head];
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
      store(args.out[row] + start + v * kLanes, y[v], count);
  }
}

template <int kVectors>
INLINE void scan_rows(const SelectiveScan& args, Strip<kVectors> strip, Out state, int begin,
                      int end) {
  const int size = args.state_size, head = strip.head, start = strip.start, count = strip.count;
  const int group_start = size * (head / (args.dt.width / (args.b.width / size)));
  for (int row = begin; row < end; row++) {
    const float *b = args.b[row] + group_start, *c = args.c[row] + group_start;
    prefetch_below(args.b, row, group_start, size);
    prefetch_below(args.c, row, group_start, size);
    prefetch_below(args.x, row, start, kVectors * kLanes);
    prefetch_below(args.out, row, start, kVectors * kLanes);
    float dt = args.dt[row][head];
    Floats decay = exp(splat(dt * args.rates[head])), written[kVectors], y[kVectors];
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats x = load(args.x[row] + start + v * kLanes, count);
      written[v] = x * dt, y[v] = x * args.skip[head];
    }
    for (int i = 0; i < size; i++) {
      Floats write = splat(b[i]), read = splat(c[i]);
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Floats updated = fma(write, written[v], load(state[i] + v * kLanes, count) * decay);
        store(state[i] + v * kLanes, updated, count);
        y[v] = fma(read, updated, y[v]);
      }
    }
    UNROLLED_FOR (int v = 0; v < kVectors; v++)
      store(args.out[row] + start + v * kLanes, y[v], count);
  }
}

}  // namespace

void delta_rule(const DeltaRule& args, const Context& context) {
  HeadStates heads{args.states, args.g.width, args.key_dim, args.v.width / args.g.width};
  parallel_strips(context, heads, [&](auto... part) ALWAYS_INLINE { delta_rows(args, part...); });
}

void selective_scan(const SelectiveScan& args, const Context& context) {
  HeadStates heads{args.states, args.dt.width, args.state_size, args.x.width / args.dt.width};
  parallel_strips(context, heads, [&](auto... part) ALWAYS_INLINE { scan_rows(args, part...); });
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
