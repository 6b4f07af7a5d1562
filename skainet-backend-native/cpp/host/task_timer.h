// Runs a kernel's tasks one by one and times them. That shows how a step would split among any
// number of threads, on a machine that has few.
#pragma once

#include <chrono>
#include <vector>

#include "host/pool.h"

namespace skainet {

class TaskTimer final : public Executor {
 public:
  // For each job, the nanoseconds of each of its tasks.
  std::vector<std::vector<int64_t>> jobs;

  void run(const Context&, int count, Task task, const void* closure) override {
    std::vector<int64_t>& times = jobs.emplace_back(count);
    Worker worker{0, -1, nullptr};
    auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < count; index++) {
      worker.next_task = index + 1 < count ? index + 1 : -1;
      task(closure, index, worker);
      auto end = std::chrono::steady_clock::now();
      times[index] = std::chrono::nanoseconds(end - start).count();
      start = end;
    }
  }
};

}  // namespace skainet
