// Runs the native matmul on one thread, for arm_instructions.py, which says what a run looks like.
// ENCODINGS(X) lists those to compile, such as X(Q4_0) X(Q8_0).

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "kernel_api.h"
#undef SKAINET_ENCODINGS
#define SKAINET_ENCODINGS ENCODINGS
#include "kernels/matmul/matmul.cc"
#include "kernels/matmul/prepare.cc"

namespace skainet {

Codebook codebooks[static_cast<int>(Encoding::IQ1_M) + 1];

void run_tasks(const Context&, int count, Task task, const void* closure) {
  Worker worker{};
  for (int index = 0; index < count; index++) {
    worker.next_task = index + 1 < count ? index + 1 : -1;
    task(closure, index, worker);
  }
}

namespace {

namespace build = SKAINET_BUILD;

template <class T>
T* filled(size_t count) {
  size_t bytes = (count * sizeof(T) + 63) / 64 * 64;
  return static_cast<T*>(memset(aligned_alloc(64, bytes), 0x11, bytes));
}

void multiply(Encoding encoding, int outputs, int columns, int rows) {
  Context context{{rows, nullptr, nullptr}, nullptr, {1, 8192, Prefetch::l2, 4096, 8, 4 << 20}, {}};
  Layout layout = build::layout_for(encoding);
  size_t row_bytes = build::row_bytes(encoding, columns);
  const uint8_t* weights = filled<uint8_t>(outputs * row_bytes);

  Prepare prepare{};
  prepare.x = {filled<float>(rows * columns), columns};
  prepare.grouping.n_chosen = 1;
  prepare.layout = layout;
  prepare.out = filled<uint8_t>(rows * build::prepared_row_bytes(layout, columns));

  Matmul matmul{};
  matmul.projections[0].weight = {&weights, encoding, row_bytes, nullptr, prepare.out};
  matmul.projections[0].out = {filled<float>(rows * outputs), outputs};
  matmul.n_projections = matmul.grouping.n_chosen = 1;
  matmul.columns = columns;

  fputs("start\n", stderr);
  build::prepare(prepare, context);
  build::matmul(matmul, context);
  fputs("stop\n", stderr);
}

}  // namespace
}  // namespace skainet

int main(int n_arguments, char** arguments) {
  for (char** product = arguments + 1; product + 4 <= arguments + n_arguments; product += 4) {
    int outputs = atoi(product[1]), columns = atoi(product[2]), rows = atoi(product[3]);
#define X(name)                   \
  if (!strcmp(product[0], #name)) \
    skainet::multiply(skainet::Encoding::name, outputs, columns, rows);
    ENCODINGS(X)
  }
}
