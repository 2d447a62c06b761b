#include "cpu/support/tasks.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "cpu/support/buffers.h"

namespace ckconv::cpu {
namespace {

// A short call may end before every thread has woken, so the most of many calls counts.
class RecentMost {
 public:
  void add(int64_t value) {
    current_ = std::max(current_, value);
    if (++count_ % kPeriod == 0) previous_ = std::exchange(current_, 1);
  }

  int64_t most() const { return std::max(current_, previous_); }

 private:
  static constexpr uint64_t kPeriod = 32;

  uint64_t count_ = 0;
  int64_t current_ = 1;
  int64_t previous_ = 1;
};

thread_local RecentMost recent_threads;

}  // namespace

int64_t threads_seen() { return recent_threads.most(); }

void serial_for(size_t count, const std::function<void(size_t)>& task) {
  for (size_t index = 0; index < count; ++index) task(index);
}

void run_tasks(const ParallelFor& parallel_for, int64_t count,
               const std::function<void(int64_t)>& task) {
  static std::atomic<uint64_t> calls = 0;
  const uint64_t call = ++calls;
  std::atomic<int64_t> threads = 0;
  std::atomic<bool> out_of_memory = false;
  parallel_for(count, [&](size_t index) {
    thread_local uint64_t last_call = 0;
    if (std::exchange(last_call, call) != call) ++threads;
    try {
      task(index);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  });
  if (count > 1) recent_threads.add(threads);
  if (out_of_memory) throw std::bad_alloc();
}

void run_ranges(const ParallelFor& parallel_for, int64_t count, int64_t item_size,
                const std::function<void(int64_t, int64_t)>& task) {
  const int64_t items = even_piece(count, ceil_div(kTaskElements, item_size));
  run_tasks(parallel_for, ceil_div(count, items),
            [&](int64_t index) { task(index * items, std::min((index + 1) * items, count)); });
}

float* thread_scratch(int64_t count) {
  thread_local GrowingFloats floats;
  return floats.at_least(count);
}

}  // namespace ckconv::cpu
