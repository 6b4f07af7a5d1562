// The process's thread pool, in which the calling thread is worker 0.
//
// Each worker is dealt a range of tasks, which keeps its reads in a straight line, and takes from
// the far end of a few others' when it runs out. A job ends when its tasks have, not when every
// worker has arrived, so a thread that the system has set aside delays nobody unless it holds a
// task. Waiting threads spin, then yield, then sleep: an idle pool uses no CPU.
#pragma once

#include <atomic>
#include <cfenv>
#include <memory>
#include <vector>

#include "kernel_api.h"

namespace skainet {

// What `run_tasks` hands its tasks to.
class Executor {
 public:
  virtual void run(const Context& context, int count, Task task, const void* closure) = 0;

 protected:
  ~Executor() = default;
};

class Pool final : public Executor {
  struct State;

 public:
  // Worker i keeps to the CPUs in affinities[i], if there is such an entry.
  explicit Pool(std::vector<std::vector<int>> affinities);
  ~Pool();

  // The use of the pool for one step, with at least `threads` threads. Turns go in order of
  // arrival.
  class Turn {
   public:
    Turn(Pool& pool, int threads);
    ~Turn();

   private:
    State* state_;  // null for one thread, which needs no pool
  };

  // Only during a turn.
  void run(const Context& context, int count, Task task, const void* closure) override;

 private:
  // This process's workers and locks. A fork gets new ones.
  State* own_state();

  std::vector<std::vector<int>> affinities_;
  std::atomic<State*> state_;
};

// While it lives, this thread rounds to nearest and keeps subnormals, whatever another library set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

inline bool is_set(const int32_t* flag) { return __atomic_load_n(flag, __ATOMIC_RELAXED); }

}  // namespace skainet
