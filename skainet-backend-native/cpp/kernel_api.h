// What the host (bindings, dispatch loop, pool) and the kernels agree on.
//
// The kernels are compiled once for each instruction set. So that the linker cannot pick one set's
// copy of a function for another's use, this header has plain data and forced inlining only.
// Formulas are those of skainet.graph.ops. A kernel allocates nothing and keeps no state, and the
// bits of a row's result depend neither on the other rows nor on the `Tuning`.
#pragma once

#include <cstddef>
#include <cstdint>

#include "encoding_api.h"

namespace skainet {

constexpr int kPageTokens = 32;
constexpr int kCacheBlock = 32;  // the columns of a head that share a scale in a Q8_0 cache
constexpr int kMaxHeadDim = 512;
constexpr int kMaxTaps = 8;
constexpr int kMaxRollback = 15;
constexpr int kMaxStateHeight = 256;
constexpr int kMaxProjections = 4;
constexpr int kBlockRows = 256;  // the most activation rows that a task takes through its weights
constexpr int kLogitsPerRun = 256;  // see `Candidates`

enum class Function { identity, silu, gelu_tanh, gelu_erf, sigmoid, tanh, softplus, relu2 };

// The constants of a clamped SwiGLU. A limit of 0 stands for none.
struct Swiglu {
  float gain, limit;
};

// The form in which a matmul reads its activations.
enum class Layout { floats, bfloats, q8_per_32, q8_with_sums, q8_with_partials };

template <class T>
struct Matrix {
  T* data;
  int width;
  [[gnu::always_inline]] T* operator[](int row) const { return data + ptrdiff_t{row} * width; }
};
using In = Matrix<const float>;
using Out = Matrix<float>;

// --- What a kernel is given ---------------------------------------------------------------------

struct Rows {
  int count;
  const int32_t *positions, *sequences;
};

// Where weights are prefetched to. `streaming` is `l1_twice` with a hint that they are used once,
// which leaves the KV cache and Python in the outer caches.
enum class Prefetch : int32_t { l2, l1_twice, streaming };

// The choices that change a kernel's speed and never its bits. tuning.py has their values.
struct Tuning {
  int32_t threads;
  int32_t task_values;  // the fewest values that a task of a row-wise kernel takes
  Prefetch prefetch;
  int32_t lead_bytes;   // how far prefetches run ahead of an even pace
  int32_t direct_rows;  // the most rows that skip the panel, where the build can
  int32_t batch_bytes;  // the most prepared activations that a task sweeps over its weights
};

// A thread of the pool, as a task sees it.
struct Worker {
  int index;
  int next_task;           // the task that it expects to run after this one, or -1
  const void* prefetched;  // kept between tasks for the kernels' own use
};

class Executor;
struct Context {
  Rows rows;
  Executor* executor;
  Tuning tuning;
  const int32_t* cancelled;
};

// Runs tasks 0 to count - 1, unless the step is cancelled, and returns when all have ended.
// They are dealt to the threads in shares, one task each if there are fewer. Worker i starts on the
// i-th share, and helps others when it runs out.
using Task = void (*)(const void* closure, int task, Worker& worker);
void run_tasks(const Context& context, int count, Task task, const void* closure);

// Where one of `n_shares` nearly equal shares of `total` items begins.
[[gnu::always_inline]] inline int start_of_share(int share, int n_shares, int total) {
  return static_cast<int>((int64_t{total} * share + n_shares - 1) / n_shares);
}

// --- Matmul -------------------------------------------------------------------------------------

// Activation rows that meet the same matrix.
struct Batch {
  int32_t first, count, expert;
};

// The (row, choice) pairs of a step, sorted by expert. Without it, rows stay as they are.
struct Grouping {
  int n_chosen;
  int32_t* n_batches;
  Batch* batches;
  int32_t* pairs;  // row * n_chosen + choice, for each sorted place
};

struct GroupByExpert {
  Matrix<const int32_t> ids;
  int n_experts;
  int32_t* cursors;  // scratch, one for each expert
  Grouping grouping;
};

// Writes x, or its RMS norm if there is a weight, in a layout.
struct Prepare {
  In x;  // with a grouping, as wide as one choice's input
  bool is_per_choice;
  const float* norm_weight;
  float eps;
  Grouping grouping;
  Layout layout;
  void* out;
};

struct Weight {
  const uint8_t* const* experts;  // one matrix unless there is a grouping; null for no weight
  Encoding encoding;
  size_t row_bytes;
  const float* bias;  // a row for each expert
  const void* activations;
};

// out = function(weight x) + residual, or with a gate, function(gate x) * (weight x) + residual.
struct Projection {
  Weight weight, gate;
  Function function;
  Swiglu swiglu;  // takes the place of the function and the product
  In residual;
  Out out;  // with a grouping, a row for each pair
};

struct Matmul {
  Projection projections[kMaxProjections];
  int n_projections;
  int columns;
  Grouping grouping;
  const Matmul* next;  // whose first weights are worth prefetching, or null
};

struct Embed {
  const uint8_t* table;
  Encoding encoding;
  size_t row_bytes;
  const int32_t* indices;  // for each row, a row of the table
  Out out;
};

// --- Attention ----------------------------------------------------------------------------------

// out = for each rotary dimension of a head its own factor, then for each its partner's.
struct RopeAngles {
  const float* frequencies;
  Matrix<const int32_t> positions;  // (axis, row)
  const int32_t* axes;              // for each frequency
  int stride;                       // the distance between the two columns of a pair
  float scale;
  Out out;
};

struct Rope {
  In x, angles;
  int head_dim, stride;
  Out out;
};

// (page, head, keys then values), as skainet.graph.KVCache lays them out.
struct Pages {
  uint8_t* data;
  int n_heads, head_dim;
  int part_bytes;  // of one head's keys in a page, and as many of its values
  bool is_q8;      // or else F16
  Matrix<const int32_t> tables;
};

struct StoreKV {
  In k, v;
  Pages pages;
};

struct Attend {
  In q;
  Pages pages;
  int behind, ahead;            // how many positions before and after its own a row may see
  const int32_t* last_visible;  // for each row; it never falls along a sequence
  float scale, softcap;         // softcap is 0 for none
  float growth;                 // of the scale, with the logarithm of the periods passed
  int growth_period;
  const float* sinks;  // for each query head, or null
  In position_bias;    // for each query head, or null
  float* scratch;
  size_t scratch_floats;
  Out out;
};

// --- Row by row ---------------------------------------------------------------------------------

struct Norm {
  In x;
  int size;
  float eps;
  const float *weight, *bias;
  bool center;
  Out out;
};

// out = function(clamp(x) * factor * weight + bias) * times + plus, where null stands for nothing.
struct Elementwise {
  In x;
  const float *low, *high;  // one value each
  float factor;
  const float *weight, *bias;
  Function function;
  In times, plus;  // a column of `times` may serve a run of columns
  Out out;
};

struct ClampedSwiglu {
  In gate, up;
  Swiglu swiglu;
  Out out;
};

// Slice and Select. Values are moved as bits, so they may as well be integers.
struct Gather {
  In x;
  const int32_t* rows;  // null for the same row
  int start, size, period;
  Out out;
};

// In the order of the core's `POOLING_METHODS`.
enum class PoolingMethod : int32_t { cls, max, mean, mean_sqrt_len, weighted_mean, last };

// Reduces the rows of a sequence, from the position `first` to that of a wanted row, to one.
struct PoolRows {
  In x;
  const int32_t* rows;  // for each wanted row, its row of x
  const int32_t* first;
  const int32_t* methods;  // a PoolingMethod for each run of `out` that is as wide as x
  Out out;
};

struct Where {
  const int32_t* condition;
  In given, otherwise;
  Out out;
};

struct Route {
  In scores, given;  // without given shares, they are the scores' softmax
  bool normalize;
  Matrix<int32_t> ids;
  Out shares;
};

struct ExpertSum {
  In y;
  Matrix<const int32_t> ids;
  In shares;
  const float* scales;
  Out out;
};

struct Candidates {
  In logits;
  const float* temperatures;  // null for all 0
  Out scratch;                // three floats for each run of kLogitsPerRun logits
  Matrix<int32_t> ids;
  Out top, totals;
};

// --- Recurrences --------------------------------------------------------------------------------

// A slot has a state of `size` floats, and then a log of kMaxRollback rows; see `StateCache`.
struct States {
  Out slots;
  int size, log_width;
  const int32_t *slot_of_sequence, *n_replayed, *n_tentative;  // by sequence
};

struct ShortConv {
  In x, weight;
  States states;
  Out out;
};

struct DeltaRule {
  In q, k, v, g, beta;
  int key_dim;
  bool tiled;
  States states;
  Out out;
};

struct SelectiveScan {
  In x, dt, b, c;
  const float *rates, *skip;
  int state_size;
  States states;
  Out out;
};

// --- One build ----------------------------------------------------------------------------------

// Each kernel's arguments and its function, which every build defines in its own namespace.
// clang-format off
#define SKAINET_KERNELS(X)          \
  X(GroupByExpert, group_by_expert) \
  X(Prepare, prepare)               \
  X(Matmul, matmul)                 \
  X(Embed, embed)                   \
  X(RopeAngles, rope_angles)        \
  X(Rope, rope)                     \
  X(StoreKV, store_kv)              \
  X(Attend, attend)                 \
  X(Norm, norm)                     \
  X(Elementwise, elementwise)       \
  X(ClampedSwiglu, clamped_swiglu)  \
  X(Gather, gather)                 \
  X(Where, where)                   \
  X(PoolRows, pool_rows)            \
  X(Route, route)                   \
  X(ExpertSum, expert_sum)          \
  X(Candidates, candidates)         \
  X(ShortConv, short_conv)          \
  X(DeltaRule, delta_rule)          \
  X(SelectiveScan, selective_scan)
// clang-format on

template <class Args>
using Kernel = void (*)(const Args&, const Context&);

struct Kernels {
  Layout (*layout_for)(Encoding);
  size_t (*row_bytes)(Encoding, int columns);  // 0 unless the columns are whole blocks
  size_t (*prepared_row_bytes)(Layout, int columns);
#define MEMBER(Args, name) Kernel<Args> name;
  SKAINET_KERNELS(MEMBER)
#undef MEMBER
};

}  // namespace skainet
