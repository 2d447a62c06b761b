// Running tasks that need memory of their own.
#pragma once

#include "cpu/kernels.h"

namespace ckconv::cpu {

// The host's pool does not tell its size, so work is cut for many threads.
inline constexpr int64_t kEnoughTasks = 16;

// How many elements make a task of an op that does little with each: some microseconds.
inline constexpr int64_t kTaskElements = 1 << 15;

// Like `parallel_for`, but a task may throw std::bad_alloc, which then reaches the caller.
void run_tasks(const ParallelFor& parallel_for, int64_t count,
               const std::function<void(int64_t)>& task);

// The most threads that lately shared the tasks of one call from this thread. It serves kernels for
// which a finer cut costs work, and varies from run to run, so no result may depend on it.
int64_t threads_seen();

// Cuts `count` items of `item_size` elements into tasks, and calls task(first, end) as above.
void run_ranges(const ParallelFor& parallel_for, int64_t count, int64_t item_size,
                const std::function<void(int64_t, int64_t)>& task);

// Room for `count` floats, aligned. The thread keeps it, and hands it out again on the next call.
float* thread_scratch(int64_t count);

}  // namespace ckconv::cpu
