// Recurrences. Columns of a state are independent, so a task takes a few of them through all the
// rows of the step, token by token, and they stay in L1 meanwhile.
//
// Tentative rows run on a copy of the state, and their inputs go to the slot's log. The next step
// replays those that were accepted, so the state is still read and written once a step.

#include "kernels/functions.h"

namespace skainet::SKAINET_BUILD {
namespace {

// One sequence in a step, by positions. Its stored state sums up those before `stored`, and after
// the step those before `settled`. The step has the rows from `start` to `end`.
struct Sequence {
  float* state;
  Out log;
  int first_row, stored, start, settled, end;

  int row(int position) const { return first_row + position - start; }
  int after(int position, int distance) const { return min(position + distance, end - 1); }

  // A row of an input, from the step or else from the log, where it begins at `column`.
  const float* input(In rows, int column, int position) const {
    return position < start ? log[position % kMaxRollback] + column : rows[row(position)];
  }
};

INLINE Out log_of(const States& states, int sequence) {
  return {states.slots[states.slot_of_sequence[sequence]] + states.size, states.log_width};
}

template <class Body>
INLINE void for_sequences(const States& states, const Rows& rows, const Body& body) {
  for (int row = 0, next; row < rows.count; row = next) {
    const int index = rows.sequences[row];
    for (next = row + 1; next < rows.count && rows.sequences[next] == index;) next++;
    const int start = rows.positions[row], end = start + next - row;
    body(Sequence{states.slots[states.slot_of_sequence[index]], log_of(states, index), row,
                  start - states.n_replayed[index], start, end - states.n_tentative[index], end});
  }
}

// Writes the tentative rows' inputs side by side, once no task needs the entries that they replace.
template <int kCount>
void log_inputs(const Context& context, const States& states, const In (&inputs)[kCount]) {
  const Rows& rows = context.rows;
  bool has_tentative = false;
  for (int row = 0; row < rows.count; row++) {
    has_tentative |= states.n_tentative[rows.sequences[row]] > 0;
  }
  if (!has_tentative) return;
  parallel_rows(context, rows.count, states.log_width, [&](int row) {
    const int index = rows.sequences[row], later = row + states.n_tentative[index];
    if (later < rows.count && rows.sequences[later] == index) return;
    float* entry = log_of(states, index)[rows.positions[row] % kMaxRollback];
    for (In input : inputs) {
      __builtin_memcpy(entry, input[row], 4 * input.width);
      entry += input.width;
    }
  });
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

// Fetches as much of the next head's state as a strip has, at an even pace over the passes through
// this one, which leave memory idle.
struct NextStrip {
  uintptr_t address;
  int pace;  // bytes for each line of a pass

  [[gnu::always_inline]] void fetch_some() {
    prefetch_to_l2(address);
    prefetch_to_l2(address + kCacheLine);
    address += pace;
  }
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

// Within the state a strip falls into few sets of L1, so a prompt too works on a compact copy.
template <int kVectors, class Body>
INLINE void run_strip(const HeadStates& heads, const Rows& rows, Strip<kVectors> strip,
                      const Body& body) {
  alignas(kCacheLine) float compact[kMaxStateHeight * kVectors * kLanes];
  const int height = heads.height, offset = strip.head * height * heads.width + strip.column;
  for_sequences(heads.states, rows, [&](const Sequence& sequence) ALWAYS_INLINE {
    Out stored{sequence.state + offset, heads.width};
    bool is_copied = sequence.end - sequence.stored > 2 || sequence.settled < sequence.end;
    Out state = is_copied ? Out{compact, kVectors * kLanes} : stored;
    const float* next_head = sequence.state + (strip.head + 1) * height * heads.width;
    NextStrip next{reinterpret_cast<uintptr_t>(next_head) + 4 * strip.column * height,
                   ceil_div(4 * kVectors * kLanes, sequence.end - sequence.stored + 1)};
    if (sequence.stored == 0) {
      copy(strip, height, {}, state);
    } else if (is_copied) {
      copy(strip, height, stored, state);
    }
    if (sequence.stored < sequence.settled) {
      body(strip, state, &next, sequence, sequence.stored, sequence.settled);
      if (is_copied) copy(strip, height, state, stored);
    }
    if (sequence.settled < sequence.end) {
      body(strip, state, &next, sequence, sequence.settled, sequence.end);
    }
  });
}

// body(strip, state, next, sequence, begin, end) for each strip, and runs of positions.
template <class Body>
void parallel_strips(const Context& context, const HeadStates& heads, const Body& body) {
  constexpr int kVectors = 4, kColumns = kVectors * kLanes;
  int per_head = ceil_div(heads.width, kColumns);
  parallel(context, heads.n_heads * per_head, [&](int task, Worker&) {
    int head = task / per_head, column = task % per_head * kColumns;
    int start = head * heads.width + column;
    if (column + kColumns <= heads.width) {
      return run_strip(heads, context.rows, Strip<kVectors>{head, column, start, kLanes}, body);
    }
    for_vectors(heads.width - column, [&](int i, int count) {
      run_strip(heads, context.rows, Strip<1>{head, column + i, start + i, count}, body);
    });
  });
}

// body<has_result>(position) for a run of positions. Those that are replayed have no result.
template <class Body>
INLINE void for_positions(const Sequence& sequence, int begin, int end, const Body& body) {
  for (; begin < min(end, sequence.start); begin++) body.template operator()<false>(begin);
  for (; begin < end; begin++) body.template operator()<true>(begin);
}

INLINE void prefetch_floats(const float* start, int size) {
  for (int at = 0; at < 4 * size; at += kCacheLine)
    prefetch(reinterpret_cast<uintptr_t>(start) + at);
}

template <int kVectors>
INLINE void store_result(Out out, int row, Strip<kVectors> strip, const Floats (&y)[kVectors]) {
  prefetch_below(out, row, strip.start, kVectors * kLanes);
  UNROLLED_FOR (int v = 0; v < kVectors; v++)
    store(out[row] + strip.start + v * kLanes, y[v], strip.count);
}

template <int kVectors>
INLINE void delta_rows(const DeltaRule& args, Strip<kVectors> strip, Out state, NextStrip* next,
                       const Sequence& sequence, int begin, int end) {
  const int key_dim = args.key_dim, head = strip.head, start = strip.start, count = strip.count;
  const int n_key_heads = args.k.width / key_dim;
  const int key_start =
      key_dim * (args.tiled ? head % n_key_heads : head / (args.g.width / n_key_heads));
  const int v_column = args.k.width, g_column = v_column + args.v.width;
  const int beta_column = g_column + args.g.width;
  // k @ S. Each row leaves it for the next, which saves a pass over the state.
  Floats recalled[kVectors] = {};
  const float* k = sequence.input(args.k, 0, begin) + key_start;
  for (int i = 0; i < key_dim; i++) {
    next->fetch_some();
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      recalled[v] = fma(splat(k[i]), load(state[i] + v * kLanes, count), recalled[v]);
    }
  }
  for_positions(sequence, begin, end, [&]<bool kHasResult>(int position) ALWAYS_INLINE {
    const int row = sequence.row(max(position, sequence.start));
    const float* q = args.q[row] + key_start;
    const float* next_k = sequence.input(args.k, 0, sequence.after(position, 1)) + key_start;
    const float* values = sequence.input(args.v, v_column, position) + start;
    prefetch_below(args.q, row, key_start, key_dim);
    prefetch_floats(sequence.input(args.k, 0, sequence.after(position, 2)) + key_start, key_dim);
    prefetch_floats(sequence.input(args.v, v_column, sequence.after(position, 2)) + start,
                    kVectors * kLanes);
    Floats decay = exp(splat(sequence.input(args.g, g_column, position)[head]));
    float beta = sequence.input(args.beta, beta_column, position)[head];
    Floats delta[kVectors], y[kVectors] = {};
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      delta[v] = (load(values + v * kLanes, count) - recalled[v] * decay) * beta;
      recalled[v] = Floats{};
    }
    for (int i = 0; i < key_dim; i++) {
      Floats key = splat(k[i]), query = splat(q[i]), next_key = splat(next_k[i]);
      next->fetch_some();
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Floats updated = fma(key, delta[v], load(state[i] + v * kLanes, count) * decay);
        store(state[i] + v * kLanes, updated, count);
        if constexpr (kHasResult) y[v] = fma(query, updated, y[v]);
        recalled[v] = fma(next_key, updated, recalled[v]);
      }
    }
    if constexpr (kHasResult) store_result(args.out, row, strip, y);
    k = next_k;
  });
}

template <int kVectors>
INLINE void scan_rows(const SelectiveScan& args, Strip<kVectors> strip, Out state, NextStrip* next,
                      const Sequence& sequence, int begin, int end) {
  const int size = args.state_size, head = strip.head, start = strip.start, count = strip.count;
  const int group_start = size * (head / (args.dt.width / (args.b.width / size)));
  const int dt_column = args.x.width, b_column = dt_column + args.dt.width;
  for_positions(sequence, begin, end, [&]<bool kHasResult>(int position) ALWAYS_INLINE {
    const int row = sequence.row(max(position, sequence.start));
    const int later = sequence.after(position, 2);
    const float* b = sequence.input(args.b, b_column, position) + group_start;
    const float* c = args.c[row] + group_start;
    const float* values = sequence.input(args.x, 0, position) + start;
    prefetch_below(args.c, row, group_start, size);
    prefetch_floats(sequence.input(args.b, b_column, later) + group_start, size);
    prefetch_floats(sequence.input(args.x, 0, later) + start, kVectors * kLanes);
    float dt = sequence.input(args.dt, dt_column, position)[head];
    Floats decay = exp(splat(dt * args.rates[head])), written[kVectors], y[kVectors];
    UNROLLED_FOR (int v = 0; v < kVectors; v++) {
      Floats x = load(values + v * kLanes, count);
      written[v] = x * dt, y[v] = x * args.skip[head];
    }
    for (int i = 0; i < size; i++) {
      Floats write = splat(b[i]), read = splat(c[i]);
      next->fetch_some();
      UNROLLED_FOR (int v = 0; v < kVectors; v++) {
        Floats updated = fma(write, written[v], load(state[i] + v * kLanes, count) * decay);
        store(state[i] + v * kLanes, updated, count);
        if constexpr (kHasResult) y[v] = fma(read, updated, y[v]);
      }
    }
    if constexpr (kHasResult) store_result(args.out, row, strip, y);
  });
}

constexpr int kConvColumns = 512;

// The columns from `start` on. The state is only the latest inputs, so no row is computed again.
INLINE void conv_rows(const ShortConv& args, const float (&weights)[kMaxTaps][kConvColumns],
                      int start, int size, const Sequence& sequence) {
  const int n_kept = args.weight.width - 1;
  Out history{sequence.state + start, args.x.width};
  if (sequence.stored == 0) {
    for (int i = 0; i < n_kept; i++) __builtin_memset(history[i], 0, 4 * size);
  }
  auto input = [&](int position) ALWAYS_INLINE -> const float* {
    if (position < sequence.stored) return history[position - sequence.stored + n_kept];
    return sequence.input(args.x, 0, position) + start;
  };
  for (int position = sequence.start; position < sequence.end; position++) {
    const int row = sequence.row(position);
    const float* x[kMaxTaps];
    for (int tap = 0; tap <= n_kept; tap++) x[tap] = input(position - n_kept + tap);
    prefetch_below(args.x, row, start, size);
    prefetch_below(args.out, row, start, size);
    for_vectors(size, [&](int i, int count) {
      Floats y = load(x[0] + i, count) * load(weights[0] + i, count);
      for (int tap = 1; tap <= n_kept; tap++) {
        y = fma(load(x[tap] + i, count), load(weights[tap] + i, count), y);
      }
      store(args.out[row] + start + i, y, count);
    });
  }
  for (int i = 0; i < n_kept; i++) {
    __builtin_memmove(history[i], input(sequence.settled - n_kept + i), 4 * size);
  }
}

}  // namespace

void delta_rule(const DeltaRule& args, const Context& context) {
  HeadStates heads{args.states, args.g.width, args.key_dim, args.v.width / args.g.width};
  parallel_strips(context, heads, [&](auto... part) ALWAYS_INLINE { delta_rows(args, part...); });
  log_inputs(context, args.states, {args.k, args.v, args.g, args.beta});
}

void selective_scan(const SelectiveScan& args, const Context& context) {
  HeadStates heads{args.states, args.dt.width, args.state_size, args.x.width / args.dt.width};
  parallel_strips(context, heads, [&](auto... part) ALWAYS_INLINE { scan_rows(args, part...); });
  log_inputs(context, args.states, {args.x, args.dt, args.b});
}

void short_conv(const ShortConv& args, const Context& context) {
  const int width = args.x.width, taps = args.weight.width;
  parallel(context, ceil_div(width, kConvColumns), [&](int task, Worker&) {
    int start = task * kConvColumns, size = min(kConvColumns, width - start);
    alignas(kCacheLine) float weights[kMaxTaps][kConvColumns];
    with_constant<kMaxTaps>(taps, [&]<int kTaps>() ALWAYS_INLINE {  // so that it is vectorised
      const float* given = args.weight[start];
      for (int i = 0; i < size; i++) {
        UNROLLED_FOR (int tap = 0; tap < kTaps; tap++) weights[tap][i] = given[i * kTaps + tap];
      }
    });
    for_sequences(args.states, context.rows, [&](const Sequence& sequence) ALWAYS_INLINE {
      conv_rows(args, weights, start, size, sequence);
    });
  });
  log_inputs(context, args.states, {args.x});
}

}  // namespace skainet::SKAINET_BUILD
