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

namespace skainet {
namespace {

// Longer than Python takes between two steps, so that workers sleep only when the model is idle.
constexpr auto kPatience = std::chrono::milliseconds(2);
constexpr int kSpinsPerYield = 512;  // about 10 microseconds
constexpr uint32_t kMostStolen = 16;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether the condition came true before patience ran out.
template <class Condition>
bool spin_until(const Condition& condition) {
  std::chrono::steady_clock::time_point deadline;
  for (bool is_first = true;; is_first = false) {
    for (int i = 0; i < kSpinsPerYield; i++) {
      if (condition()) return true;
      relax();
    }
    auto now = std::chrono::steady_clock::now();
    if (is_first) deadline = now + kPatience;
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

struct alignas(8) Range {  // aligned, so that its atomic needs no library
  uint32_t begin, end;
  bool empty() const { return begin >= end; }
};

// A worker's tasks. 128 bytes is a cache line on Apple's cores, and a prefetched pair on Intel's.
struct alignas(128) Share {
  std::atomic<Range> range{};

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

}  // namespace

class Pool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads), caller_{0, threads, -1, nullptr} {
    try {
      for (int i = 1; i < threads; i++) threads_.emplace_back([this, i] { serve(i); });
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that there are take the others' shares.
    }
  }

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& thread : threads_) thread.join();
  }

  const int process = getpid();

  void run(int count, Task task, const void* closure, const int32_t* cancelled) {
    std::lock_guard turn(turn_);
    job_ = {task, closure, cancelled};
    unfinished_.store(count, std::memory_order_relaxed);
    int workers = static_cast<int>(shares_.size());
    for (int i = 0; i < workers; i++) {
      auto first = [&](int worker) {
        return static_cast<uint32_t>(start_of_share(worker, workers, count));
      };
      shares_[i].range.store({first(i), first(i + 1)}, std::memory_order_release);
    }
    announce();
    work(caller_);
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
  }

 private:
  void announce() {
    jobs_++;
    if (sleepers_ > 0) {
      std::lock_guard lock(bed_);
      alarm_.notify_all();
    }
  }

  // Holding a task keeps its job alive, so `job_` is read only after one has been taken.
  void work(Worker& worker) {
    int finished = 0, following = -1;
    for (int i = 0; i < worker.count; i++) {
      Share& share = shares_[(worker.index + i) % worker.count];
      for (Range taken; !(taken = share.take(i == 0, &following)).empty();) {
        for (uint32_t task = taken.begin; task < taken.end; task++, finished++) {
          worker.next_task = task + 1 < taken.end ? static_cast<int>(task + 1) : following;
          if (!is_set(job_.cancelled)) job_.task(job_.closure, static_cast<int>(task), worker);
        }
      }
    }
    if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  void serve(int index) {
    DefaultFloatMode mode;
    Worker worker{index, static_cast<int>(shares_.size()), -1, nullptr};
    for (uint64_t seen = 0;;) {
      auto has_news = [&] { return jobs_ != seen; };
      if (!spin_until(has_news)) {
        std::unique_lock lock(bed_);
        sleepers_++;
        alarm_.wait(lock, has_news);
        sleepers_--;
      }
      seen = jobs_;
      if (stopping_) return;
      work(worker);
    }
  }

  struct Job {
    Task task;
    const void* closure;
    const int32_t* cancelled;
  };

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  alignas(128) std::atomic<uint64_t> jobs_{0};
  std::atomic<bool> stopping_{false};
  Job job_{};
  alignas(128) std::atomic<int> unfinished_{0};
  alignas(128) std::mutex turn_;
  Worker caller_;
  std::atomic<int> sleepers_{0};
  std::mutex bed_;
  std::condition_variable alarm_;
};

Pool::Pool(int threads) : threads_(threads), crew_(std::make_unique<Crew>(threads)) {}

// In a fork the workers are gone and the locks are in any state, so the crew is left untouched.
Pool::~Pool() {
  if (crew_->process != getpid()) (void)crew_.release();
}

void Pool::adopt() {
  if (crew_->process == getpid()) return;
  (void)crew_.release();
  crew_ = std::make_unique<Crew>(threads_);
}

void Pool::run(int count, Task task, const void* closure, const int32_t* cancelled) {
  if (count == 1) {
    Worker alone{0, threads_, -1, nullptr};
    task(closure, 0, alone);
  } else if (count > 1) {
    crew_->run(count, task, closure, cancelled);
  }
}

void run_tasks(const Context& context, int count, Task task, const void* closure) {
  context.pool->run(count, task, closure, context.cancelled);
}

}  // namespace skainet
