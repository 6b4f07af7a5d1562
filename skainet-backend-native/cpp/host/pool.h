// A persistent pool in which the calling thread is worker 0.
//
// Each worker is dealt a range of tasks, which keeps its reads in a straight line, and takes from
// the far end of the others' when it runs out. A job ends when its tasks have, not when every
// worker has arrived, so a thread that the system has set aside delays nobody unless it holds a
// task. Waiting threads spin, then yield, then sleep: an idle pool uses no CPU.
#pragma once

#include <cfenv>
#include <memory>

#include "kernel_api.h"

namespace skainet {

class Pool {
 public:
  explicit Pool(int threads);
  ~Pool();

  int threads() const { return threads_; }

  // Starts the workers anew if this process is a fork of the one that has them.
  void adopt();

  // See `run_tasks`. Any thread may call this; jobs run one after another.
  void run(int count, Task task, const void* closure, const int32_t* cancelled);

 private:
  class Crew;
  int threads_;
  std::unique_ptr<Crew> crew_;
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
