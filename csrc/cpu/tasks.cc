#include "cpu/tasks.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "cpu/buffers.h"

namespace ckconv::cpu {

void serial_for(size_t count, const std::function<void(size_t)>& task) {
  for (size_t index = 0; index < count; ++index) task(index);
}

void run_tasks(const ParallelFor& parallel_for, int64_t count,
               const std::function<void(int64_t)>& task) {
  std::atomic<bool> out_of_memory = false;
  parallel_for(count, [&](size_t index) {
    try {
      task(index);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  });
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
