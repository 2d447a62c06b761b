#include <algorithm>

#include "cpu/buffers.h"
#include "cpu/kernels.h"
#include "cpu/vector_path.h"
#include "cpu/window_runs.h"

namespace ckconv::cpu {

void pool(const PoolProblem& problem, const Geometry& geometry, const void* x, void* y,
          const ParallelFor& parallel_for) {
  const VectorPath& path = chosen_path();
  const auto kernel = [&](const WindowRun& run) {
    if (problem.kind == PoolKind::max) return path.max_pool(run, problem.dtype, y);
    const int64_t inside = run.taps[0] * run.taps[1] * run.taps[2];
    const int64_t count =
        problem.kind == PoolKind::average ? inside : volume(problem.window.filter);
    path.average_pool(run, float(count), problem.dtype, y);
  };
  for_each_window_run(problem.window, geometry, problem.dtype, problem.channels, problem.channels,
                      x, Placement::dense(geometry.out, problem.channels), parallel_for,
                      std::cref(kernel));
}

void global_average_pool(DType dtype, int64_t batch, int64_t pixels, int64_t channels,
                         const void* x, void* y, const ParallelFor& parallel_for) {
  constexpr int64_t kTaskSize = 1 << 15;
  const VectorPath& path = chosen_path();
  if (batch == 0) return;
  const int64_t task_channels = round_up(ceil_div(kTaskSize, pixels + 1), 2 * kMaxLanes);
  const int64_t image_tasks = ceil_div(channels, task_channels);
  parallel_for(batch * image_tasks, [&](int64_t task) {
    const int64_t image = task / image_tasks, channel = task % image_tasks * task_channels;
    path.column_means(dtype, element(x, dtype, image * pixels * channels + channel), pixels,
                      channels, std::min(task_channels, channels - channel),
                      element(y, dtype, image * channels + channel));
  });
}

}  // namespace ckconv::cpu
