#include "host/pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#ifdef _WIN32
#include <process.h>
#define getpid _getpid
#else
#include <unistd.h>
#endif
#ifdef __GLIBC__
#include <pthread.h>
#endif

namespace skainet {
namespace {

// Longer than Python takes between two steps, so that workers sleep only when the model is idle.
constexpr auto kSpinTimeout = std::chrono::milliseconds(2);
constexpr int kSpinsPerYield = 512;  // about 10 microseconds
constexpr uint32_t kMostStolen = 16;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether the condition came true before the spin timeout.
template <class Condition>
bool spin_until(const Condition& condition) {
  std::chrono::steady_clock::time_point deadline;
  for (bool is_first = true;; is_first = false) {
    for (int i = 0; i < kSpinsPerYield; i++) {
      if (condition()) return true;
      relax();
    }
    auto now = std::chrono::steady_clock::now();
    if (is_first) deadline = now + kSpinTimeout;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

// Where the system cannot or will not, the thread runs anywhere, which is only slower.
void keep_to([[maybe_unused]] std::thread& thread, [[maybe_unused]] const std::vector<int>& cpus) {
#ifdef __GLIBC__
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int cpu : cpus) CPU_SET(cpu, &set);
  if (!cpus.empty()) pthread_setaffinity_np(thread.native_handle(), sizeof set, &set);
#endif
}

struct alignas(8) Range {  // aligned, so that its atomic needs no library
  uint32_t begin, end;
  bool empty() const { return begin >= end; }
};

// A worker's tasks, and all that it and the caller tell each other. As no two workers wait on or
// count in the same cache line, a job costs each of them the same however many there are.
// 128 bytes is a line on Apple's cores, and a prefetched pair on Intel's.
struct alignas(128) Share {
  std::atomic<Range> range{};
  std::atomic<int> unfinished{0};
  std::atomic<uint32_t> n_jobs{0};
  std::atomic<bool> is_asleep{false};
  std::mutex mutex;
  std::condition_variable wake_up;

  void deal(Range tasks) {
    unfinished.store(static_cast<int>(tasks.end - tasks.begin), std::memory_order_relaxed);
    range.store(tasks, std::memory_order_release);
    n_jobs.store(n_jobs.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  // A worker that is just falling asleep may miss this. The others then take its share of one job.
  void wake() {
    if (!is_asleep.load(std::memory_order_relaxed)) return;
    std::lock_guard lock(mutex);
    is_asleep = false;
    wake_up.notify_one();
  }

  // The first task for the owner; up to half of them, from the end, for anyone else.
  Range take(bool is_owner, int* following) {
    Range seen = range.load(std::memory_order_relaxed);
    while (!seen.empty()) {
      uint32_t cut = is_owner ? seen.begin + 1
                              : seen.end - std::min(kMostStolen, (seen.end - seen.begin + 1) / 2);
      Range front{seen.begin, cut}, back{cut, seen.end};
      if (range.compare_exchange_weak(seen, is_owner ? back : front, std::memory_order_acquire,
                                      std::memory_order_relaxed)) {
        *following = is_owner && !back.empty() ? static_cast<int>(cut) : -1;
        return is_owner ? front : back;
      }
    }
    return {};
  }
};

class Workers {
 public:
  Workers(int count, const std::vector<std::vector<int>>& affinities) : shares_(count) {
    try {
      for (size_t i = 1; i < shares_.size(); i++) {
        threads_.emplace_back([this, i] { serve(static_cast<int>(i)); });
        if (i < affinities.size()) keep_to(threads_.back(), affinities[i]);
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that there are take the others' shares.
    }
  }

  ~Workers() {
    for (Share& share : shares_) {
      std::lock_guard lock(share.mutex);
      stopping_ = true;
      share.wake_up.notify_one();
    }
    for (std::thread& thread : threads_) thread.join();
  }

  int count() const { return static_cast<int>(shares_.size()); }

  void run(const Context& context, int n_tasks, Task task, const void* closure) {
    int n_workers = std::min(context.tuning.threads, n_tasks);
    job_ = {task, closure, context.cancelled};
    n_workers_.store(n_workers, std::memory_order_relaxed);
    auto start = [&](int i) {
      return static_cast<uint32_t>(start_of_share(i, n_workers, n_tasks));
    };
    for (int i = 0; i < n_workers; i++) shares_[i].deal({start(i), start(i + 1)});
    for (int i = 1; i < n_workers; i++) shares_[i].wake();
    // The caller alone looks at every share, so that none is left if its worker is not running.
    for (int i = 0; i < n_workers; i++) work_on(i, caller_);
    for (int i = 0; i < n_workers; i++) {
      auto is_done = [&] { return shares_[i].unfinished.load(std::memory_order_acquire) == 0; };
      while (!spin_until(is_done)) {
      }
    }
  }

 private:
  // Holding a task keeps its job alive, so `job_` is read only after one has been taken.
  void work_on(int index, Worker& worker) {
    Share& share = shares_[index];
    int finished = 0, following = -1;
    for (Range taken; !(taken = share.take(index == worker.index, &following)).empty();) {
      for (uint32_t task = taken.begin; task < taken.end; task++, finished++) {
        worker.next_task = task + 1 < taken.end ? static_cast<int>(task + 1) : following;
        if (!is_set(job_.cancelled)) job_.task(job_.closure, static_cast<int>(task), worker);
      }
    }
    if (finished) share.unfinished.fetch_sub(finished, std::memory_order_release);
  }

  void serve(int index) {
    DefaultFloatMode mode;
    Share& own = shares_[index];
    Worker worker{index, -1, nullptr};
    for (uint32_t seen = 0;;) {
      auto has_news = [&] { return own.n_jobs != seen || stopping_; };
      if (!spin_until(has_news)) {
        std::unique_lock lock(own.mutex);
        own.is_asleep = true;
        own.wake_up.wait(lock, has_news);
        own.is_asleep = false;
      }
      if (stopping_) return;
      seen = own.n_jobs;
      work_on(index, worker);
      // It has reported its own share by now. It helps those at distances of 1, 2, 4 and so on.
      int n_workers = n_workers_.load(std::memory_order_relaxed);
      for (int distance = 1; distance < n_workers; distance *= 2) {
        work_on((index + distance) % n_workers, worker);
      }
    }
  }

  struct Job {
    Task task;
    const void* closure;
    const int32_t* cancelled;
  };

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::atomic<bool> stopping_{false};
  alignas(128) Job job_{};
  std::atomic<int> n_workers_{0};
  alignas(128) Worker caller_{0, -1, nullptr};
};

}  // namespace

struct Pool::State {
  const int process = getpid();
  std::unique_ptr<Workers> workers;
  std::mutex mutex;
  std::condition_variable turn_ended;
  uint64_t n_turns_asked = 0, n_turns_ended = 0;
};

Pool::Pool(std::vector<std::vector<int>> affinities)
    : affinities_(std::move(affinities)), state_(new State) {}

// In a fork the workers are gone and the locks are in any state, so they are left untouched.
Pool::~Pool() {
  if (State* state = state_; state->process == getpid()) delete state;
}

Pool::State* Pool::own_state() {
  State* seen = state_;
  if (seen->process == getpid()) return seen;
  auto fresh = std::make_unique<State>();
  return state_.compare_exchange_strong(seen, fresh.get()) ? fresh.release() : seen;
}

Pool::Turn::Turn(Pool& pool, int threads) : state_(threads > 1 ? pool.own_state() : nullptr) {
  if (!state_) return;
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  uint64_t ticket = state.n_turns_asked++;
  state.turn_ended.wait(lock, [&] { return state.n_turns_ended == ticket; });
  if (!state.workers || state.workers->count() < threads) {
    state.workers.reset();
    state.workers = std::make_unique<Workers>(threads, pool.affinities_);
  }
}

Pool::Turn::~Turn() {
  if (!state_) return;
  std::lock_guard lock(state_->mutex);
  state_->n_turns_ended++;
  state_->turn_ended.notify_all();
}

void Pool::run(const Context& context, int count, Task task, const void* closure) {
  if (count > 1 && context.tuning.threads > 1) {
    return state_.load()->workers->run(context, count, task, closure);
  }
  Worker alone{0, -1, nullptr};
  for (int index = 0; index < count && !is_set(context.cancelled); index++) {
    alone.next_task = index + 1 < count ? index + 1 : -1;
    task(closure, index, alone);
  }
}

void run_tasks(const Context& context, int count, Task task, const void* closure) {
  context.executor->run(context, count, task, closure);
}

}  // namespace skainet
