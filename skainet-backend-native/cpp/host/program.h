// The dispatch loop: a list of kernels with their arguments, replayed for every step.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "host/pool.h"
#include "host/step.h"

namespace skainet {

class Program {
 public:
  Program(const Kernels& kernels, std::shared_ptr<Pool> pool, Step step)
      : kernels(kernels), step(std::move(step)), pool_(std::move(pool)) {}

  const Kernels& kernels;
  Step step;

  size_t size() const { return calls_.size(); }

  template <class Args>
  void add(Domain domain, Kernel<Args> kernel, const Args& args) {
    calls_.push_back({domain, [=](const Context& context) { kernel(args, context); }});
  }

  // Each matmul is told of the next, unless that one's experts are not chosen by then.
  void add(Domain domain, const Matmul& args) {
    Matmul* previous = matmuls_.empty() ? nullptr : &matmuls_.back();
    const Matmul& stored = matmuls_.emplace_back(args);
    const Batch* batches = args.grouping.batches;
    if (previous && (!batches || (batches == previous->grouping.batches && !regrouped_))) {
      previous->next = &stored;
    }
    regrouped_ = false;
    calls_.push_back(
        {domain, [this, &stored](const Context& context) { kernels.matmul(stored, context); }});
  }

  void add(Domain domain, const GroupByExpert& args) {
    regrouped_ = true;
    add(domain, kernels.group_by_expert, args);
  }

  // Runs a step on the pool, in its turn, and allocates nothing. `tunings` has an entry for each
  // kernel. If there is a clock, it gets the nanoseconds until each kernel's end.
  void run(const Tuning* tunings, int64_t* clock) const {
    auto start = std::chrono::steady_clock::now();
    int threads = 1;
    for (size_t i = 0; i < size(); i++) threads = std::max(threads, tunings[i].threads);
    Pool::Turn turn(*pool_, threads);
    DefaultFloatMode mode;
    for (size_t i = 0; i < size() && !is_set(step.cancelled); i++) {
      run_kernel(i, *pool_, tunings[i]);
      if (clock)
        clock[i] = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    }
  }

  void run_kernel(size_t index, Executor& executor, const Tuning& tuning) const {
    const Call& call = calls_[index];
    const Rows& rows = step.rows[static_cast<int>(call.domain)];
    if (rows.count) call.kernel({rows, &executor, tuning, step.cancelled});
  }

 private:
  struct Call {
    Domain domain;
    std::function<void(const Context&)> kernel;
  };

  std::shared_ptr<Pool> pool_;
  std::vector<Call> calls_;
  std::deque<Matmul> matmuls_;
  bool regrouped_ = false;
};

}  // namespace skainet
