// Running tasks that need memory of their own.
#pragma once

#include "cpu/kernels.h"

namespace ckconv::cpu {

// The host's pool does not tell its size, so work is cut for many threads.
inline constexpr int64_t kEnoughTasks = 16;

// Like `parallel_for`, but a task may throw std::bad_alloc, which then reaches the caller.
void run_tasks(const ParallelFor& parallel_for, int64_t count,
               const std::function<void(int64_t)>& task);

// Room for `count` floats, aligned. The thread keeps it, and hands it out again on the next call.
float* thread_scratch(int64_t count);

}  // namespace ckconv::cpu
