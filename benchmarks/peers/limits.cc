// This machine's limits, as JSON: the rate of a plain read of a mapped file, and the peak rates of
// the kernels' own multiplying instructions. Arguments: a file, and the number of threads.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "kernels/common.h"

using namespace skainet::SKAINET_BUILD;

namespace {

int threads;
volatile float sink;

// The median rate of work(thread) on all threads, in billions of `units` a second.
template <class Work>
double rate(double units, const Work& work) {
  std::vector<double> rates;
  for (int repeat = 0; repeat < 9; repeat++) {
    auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> crew;
    for (int i = 0; i < threads; i++) crew.emplace_back(work, i);
    for (std::thread& thread : crew) thread.join();
    rates.push_back(units /
                    std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() / 2];
}

template <class Vector, class Step>
double peak(int products_per_lane, const Step& step) {
  constexpr int kChains = 14, kSteps = 5'000'000;
  return rate(2.0 * products_per_lane * kLanes * kChains * kSteps * threads, [&](int thread) {
    Vector sums[kChains];
    UNROLLED_FOR (int i = 0; i < kChains; i++) sums[i] = Vector{} + static_cast<int16_t>(i);
    Words x = Words{} + 0x3c003c00 * thread;
    for (int i = 0; i < kSteps; i++)
      UNROLLED_FOR (Vector& sum : sums) sum = step(sum, x);
    UNROLLED_FOR (Vector sum : sums) sink = sum[0];
  });
}

double plain_read(const char* path) {
  constexpr int kStreams = 4;
  int file = open(path, O_RDONLY);
  size_t size = lseek(file, 0, SEEK_END), part = size / threads / kStreams / 4096 * 4096;
  auto* data = static_cast<const char*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0));
  return rate(1.0 * part * threads * kStreams, [&](int thread) {
    Words sum{};
    for (size_t at = 0; at < part; at += sizeof sum) {
      UNROLLED_FOR (int stream = 0; stream < kStreams; stream++) {
        const char* p = data + (thread * kStreams + stream) * part + at;
        prefetch(reinterpret_cast<uintptr_t>(p) + 2048);
        sum += *reinterpret_cast<const Words*>(p);
      }
    }
    sink = sum[0];
  });
}

}  // namespace

int main(int, char** arguments) {
  threads = atoi(arguments[2]);
  double int8 = peak<Ints>(4, [](Ints sum, Words x) { return Dot<15>::add(sum, x, x); });
  double f32 = peak<Floats>(1, [](Floats sum, Words x) { return fma((Floats)x, (Floats)x, sum); });
  double bf16 = f32;
#ifdef SKAINET_DOT_BFLOATS
  bf16 = peak<Floats>(2, [](Floats sum, Words x) { return dot_bfloats(sum, x, x); });
#endif
  printf(R"({"read": %.1f, "int8": %.0f, "f32": %.0f, "bf16": %.0f})", plain_read(arguments[1]),
         int8, f32, bf16);
}
