// This machine's limits, as JSON: the rate of the best plain read of a mapped file, and the peaks
// of the kernels' own multiplying instructions. Arguments: a file, and the number of threads.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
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
  for (int repeat = 0; repeat < 3; repeat++) {
    auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int i = 0; i < threads; i++) workers.emplace_back(work, i);
    for (std::thread& thread : workers) thread.join();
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

// Each thread reads its part as kStreams sequential streams, and calls hint(address) ahead of each.
template <int kStreams, class Hint>
double plain_read(const char* data, size_t size, const Hint& hint) {
  size_t part = size / threads / kStreams / 4096 * 4096 - 192;  // streams in different sets of L1
  return rate(1.0 * part * threads * kStreams, [&](int thread) {
    Words sum{};
    for (size_t at = 0; at < part; at += kCacheLine) {
      UNROLLED_FOR (int stream = 0; stream < kStreams; stream++) {
        const char* line = data + (thread * kStreams + stream) * part + at;
        hint(reinterpret_cast<uintptr_t>(line) + 2048);
        UNROLLED_FOR (int i = 0; i < kCacheLine; i += sizeof sum)
          sum += *reinterpret_cast<const Words*>(line + i);
      }
    }
    sink = sum[0];
  });
}

// Which way of reading is the fastest depends on the CPU.
double best_plain_read(const char* path) {
  int file = open(path, O_RDONLY);
  size_t size = std::min<size_t>(lseek(file, 0, SEEK_END), 1 << 30);
  auto* data = static_cast<const char*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0));
  std::vector<std::function<double()>> ways;
  auto add = [&](auto hint) {
    ways.push_back([=] { return plain_read<1>(data, size, hint); });
    ways.push_back([=] { return plain_read<4>(data, size, hint); });
  };
  add([](uintptr_t) {});
  add([](uintptr_t at) { prefetch(at); });
  add([](uintptr_t at) { prefetch_to_l2(at); });
  add([](uintptr_t at) { __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 0); });
  std::vector<double> rates;
  for (const auto& way : ways) rates.push_back(way());
  // The best way is timed afresh, as the largest of several noisy readings is too large.
  return ways[std::max_element(rates.begin(), rates.end()) - rates.begin()]();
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
  printf(R"({"read": %.1f, "int8": %.0f, "f32": %.0f, "bf16": %.0f})",
         best_plain_read(arguments[1]), int8, f32, bf16);
}
