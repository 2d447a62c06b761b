#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/tasks.h"
#include "cpu/support/vector_path.h"
#include "cpu/support/window_runs.h"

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
  const VectorPath& path = chosen_path();
  if (batch == 0) return;
  // A large image is cut into pieces, whose sums a second pass adds up.
  constexpr int64_t kLeastPiecePixels = 64;
  const int64_t pieces = std::clamp<int64_t>(
      std::min(pixels * channels / kTaskElements, pixels / kLeastPiecePixels), 1, kEnoughTasks);
  const int64_t width = round_up(ceil_div(kTaskElements, pixels + 1), 2 * kMaxLanes);
  const int64_t across = pieces > 1 ? 1 : ceil_div(channels, width);
  thread_local std::vector<float> kept;
  if (pieces > 1 && std::ssize(kept) < batch * pieces * channels) {
    kept.resize(batch * pieces * channels);
  }
  float* partials = kept.data();
  parallel_for(batch * pieces * across, [&](int64_t task) {
    const int64_t image = task / pieces / across, piece = task % pieces;
    const int64_t first = pixels * piece / pieces, end = pixels * (piece + 1) / pieces;
    const int64_t channel = task % across * width;
    const Source rows{dtype,
                      element(x, dtype, (image * pixels + first) * channels + channel),
                      {channels, nullptr},
                      false};
    if (pieces > 1) {
      path.column_sums(rows, end - first, channels, 1,
                       {DType::f32, partials + task * channels, {}});
    } else {
      path.column_sums(rows, pixels, std::min(width, channels - channel), float(pixels),
                       {dtype, element(y, dtype, image * channels + channel), {}});
    }
  });
  for (int64_t image = 0; pieces > 1 && image < batch; ++image) {
    path.column_sums({DType::f32, partials + image * pieces * channels, {channels, nullptr}, false},
                     pieces, channels, float(pixels),
                     {dtype, element(y, dtype, image * channels), {}});
  }
}

}  // namespace ckconv::cpu
