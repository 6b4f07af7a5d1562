// The dispatch loop: a list of kernels with their arguments, replayed for every step.
#pragma once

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
  Pool& pool() { return *pool_; }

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

  // Allocates nothing. If there is a clock, it gets the nanoseconds until each kernel's end.
  void run(int64_t* clock) const {
    DefaultFloatMode mode;
    auto start = std::chrono::steady_clock::now();
    for (const Call& call : calls_) {
      if (is_set(step.cancelled)) return;
      const Rows& rows = step.rows[static_cast<int>(call.domain)];
      if (rows.count) call.kernel({rows, pool_.get(), pool_->threads(), step.cancelled});
      if (clock)
        *clock++ = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    }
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
