// What every kernel starts from: the build's primitives, and small helpers on top of them.
// Kernels use no function of the standard library, for the reason given in kernel_api.h.
#pragma once

#include "kernel_api.h"
#include SKAINET_ISA_HEADER

namespace skainet::SKAINET_BUILD {

constexpr float kInfinity = __builtin_inff();
constexpr int kCacheLine = 64;

// For numbers and vectors alike. `b` is the result if either is NaN.
template <class T>
INLINE T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
INLINE T max(T a, T b) {
  return a > b ? a : b;
}
INLINE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Floats abs(Floats x) { return (Floats)((Words)x & 0x7fffffff); }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Ints lane_numbers() {
  Ints numbers;
  UNROLLED_FOR (int i = 0; i < kLanes; i++) numbers[i] = i;
  return numbers;
}

// The four bytes at p, in every lane.
INLINE Words splat_word(const void* p) {
  uint32_t word;
  __builtin_memcpy(&word, p, 4);
  return Words{} + word;
}

// Only the first `count` floats are touched; a load fills the other lanes with zeros.
INLINE Floats load(const float* p, int count = kLanes) {
  Floats x;
  if (__builtin_expect(count >= kLanes, 1)) {
    __builtin_memcpy(&x, p, sizeof x);
  } else {
    Floats part{};
    if (count > 0) __builtin_memcpy(&part, p, 4 * count);
    x = part;
  }
  return x;
}
INLINE void store(float* p, Floats x, int count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) {
    __builtin_memcpy(p, &x, sizeof x);
  } else if (count > 0) {
    Floats part = x;
    __builtin_memcpy(p, &part, 4 * count);
  }
}

// body(start, count) for each vector of a row. The tail gets the same arithmetic as the rest.
template <class Body>
INLINE void for_vectors(int size, const Body& body) {
  int start = 0;
  for (; start + kLanes <= size; start += kLanes) body(start, kLanes);
  if (start < size) body(start, size - start);
}

// For a row so short that calling memcpy would take longer.
INLINE void copy(const float* from, float* to, int size) {
  for_vectors(size, [&](int i, int count) {
    store(to + i, load(from + i, count), count);
    asm("");  // or the compiler makes the loop that call
  });
}

// body.operator()<count>(), for a count from 1 to kMost that is known only at run time.
template <int kMost, class Body>
INLINE void with_constant(int count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 3);
}
INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// For a kernel that walks down a strip of columns, which the hardware does not follow: prefetches
// `size` floats of the row that is a few after `row`.
template <class T>
INLINE void prefetch_below(Matrix<T> matrix, int row, int column, int size, int rows_ahead = 2) {
  uintptr_t start =
      reinterpret_cast<uintptr_t>(matrix[row] + column) + 4 * rows_ahead * matrix.width;
  for (int at = 0; at < 4 * size; at += kCacheLine) prefetch(start + at);
}

// body(task, worker) for each task, on the pool.
template <class Body>
void parallel(const Context& context, int count, const Body& body) {
  Task task = [](const void* closure, int index, Worker& worker) {
    (*static_cast<const Body*>(closure))(index, worker);
  };
  run_tasks(context, count, task, &body);
}

// body(row, begin, end) over the `n_parts` parts of each row, a part being `size` values. A task
// is large enough to be worth another thread's while: several short rows, or some of a long one.
template <class Body>
void parallel_parts(const Context& context, int n_rows, int n_parts, int size, const Body& body) {
  int parts_per_task = ceil_div(context.tuning.task_values, size);
  int n_cuts = min(ceil_div(n_parts, parts_per_task), ceil_div(context.tuning.threads, n_rows));
  int step = ceil_div(parts_per_task, n_parts);
  parallel(context, ceil_div(n_rows, step) * n_cuts, [&](int task, Worker&) {
    int first = task / n_cuts * step, cut = task % n_cuts;
    int begin = start_of_share(cut, n_cuts, n_parts),
        end = start_of_share(cut + 1, n_cuts, n_parts);
    for (int row = first; row < min(n_rows, first + step); row++) body(row, begin, end);
  });
}

// body(row) for each row of `width` values.
template <class Body>
void parallel_rows(const Context& context, int n_rows, int width, const Body& body) {
  parallel_parts(context, n_rows, 1, width, [&](int row, int, int) { body(row); });
}

// body(row, column, count) for each vector of each row of the step. A column counts as `cost`
// values.
template <class Body>
void parallel_vectors(const Context& context, int width, int cost, const Body& body) {
  auto columns = [&](int row, int begin, int end) {
    int start = begin * kLanes;
    for_vectors(min(width, end * kLanes) - start,
                [&](int i, int count) ALWAYS_INLINE { body(row, start + i, count); });
  };
  parallel_parts(context, context.rows.count, ceil_div(width, kLanes), cost * kLanes, columns);
}

// The build's entries of `Kernels`.
Layout layout_for(Encoding);
size_t row_bytes(Encoding, int columns);
size_t prepared_row_bytes(Layout, int columns);
#define DECLARE(Args, name) void name(const Args&, const Context&);
SKAINET_KERNELS(DECLARE)
#undef DECLARE

}  // namespace skainet::SKAINET_BUILD
