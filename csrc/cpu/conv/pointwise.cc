#include "cpu/conv/pointwise.h"

#include <algorithm>

#include "cpu/conv/fused_epilogue.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

// The weights of a task, for the second-level cache. Those of the next task join them there.
constexpr int64_t kTaskWeights = 32 << 10;
// In multiply-adds. A task is cut down to the second figure only to make enough of them.
constexpr int64_t kTaskWork = 1 << 22, kLeastTaskWork = 1 << 18;
// With fewer rows than this, fetching the weights takes longer than using them.
constexpr int64_t kLeastRows = 8 * kTileRows;
// These outputs are still in the first-level cache when the expression comes to them.
constexpr int64_t kFusedOutputs = 4 << 10;
constexpr int64_t kRowUnit = 2 * kTileRows;

}  // namespace

bool Pointwise::suits(const ConvProblem& problem) {
  const Window& window = problem.window;
  constexpr Dims kOnes{1, 1, 1}, kZeros{};
  return problem.dtype == DType::f32 && problem.groups == 1 && window.filter == kOnes &&
         window.strides == kOnes && window.pads_begin == kZeros && window.pads_end == kZeros &&
         problem.out_channels >= chosen_path().lanes;
}

Pointwise::Pointwise(const ConvProblem& problem, const ReadWeights& read_weights,
                     const ParallelFor& parallel_for)
    : path_(chosen_path()),
      depth_(problem.in_channels),
      channels_(problem.out_channels),
      panels_(std::max<int64_t>(ceil_div(channels_ - path_.lanes, path_.panel_width), 1)),
      weights_(aligned_floats(depth_ * round_up(channels_, path_.lanes))) {
  const int64_t lanes = path_.lanes;
  run_ranges(parallel_for, panels_, depth_ * path_.panel_width, [&](int64_t panel, int64_t end) {
    for (; panel < end; ++panel) {
      const int64_t first = start_of(panel), width = start_of(panel + 1) - first;
      const int64_t whole = width / lanes * lanes, stride = round_up(width, lanes);
      float* to = &weights_[first * depth_];
      read_weights({0, 0, depth_, first, whole}, to, stride);
      if (whole < width) read_weights({0, 0, depth_, channels_ - lanes, lanes}, to + whole, stride);
    }
  });
}

Pointwise::Extent Pointwise::task_size(int64_t pixels) const {
  // A lone row waits for its weights as long as several would.
  const int64_t work = std::max(pixels, kTileRows) * depth_ * channels_;
  const int64_t wanted = std::max(work / kTaskWork, std::min(kEnoughTasks, work / kLeastTaskWork));
  const int64_t most = std::max<int64_t>(kTaskWeights / (depth_ * path_.panel_width), 2);
  int64_t across = ceil_div(panels_, most);
  const int64_t down =
      std::clamp<int64_t>(ceil_div(wanted, across), 1, std::max<int64_t>(pixels / kLeastRows, 1));
  across = std::max(across, std::min(wanted / down, panels_));
  return {down > 1 ? round_up(ceil_div(pixels, down), kRowUnit) : pixels,
          ceil_div(panels_, across)};
}

void Pointwise::run(const Geometry& geometry, const void* x, const Output& output, const Placement&,
                    const ParallelFor& parallel_for) const {
  const int64_t pixels = geometry.batch * volume(geometry.out);
  if (pixels == 0) return;
  const Extent size = task_size(pixels);
  const int64_t across = ceil_div(panels_, size.panels);
  const auto task = [&](int64_t index) {
    const int64_t panel = index % across * size.panels, top = index / across * size.rows;
    const int64_t bottom = std::min(top + size.rows, pixels);
    PointwiseBlock block;
    block.depth = depth_;
    block.first_channel = start_of(panel);
    block.channels = start_of(panel + size.panels) - block.first_channel;
    block.weights = &weights_[block.first_channel * depth_];
    block.y_stride = channels_;
    block.output = output;
    // A thread most often goes on to the neighbouring task.
    const int64_t next = (index + 1) % across * size.panels;
    const int64_t next_size = (start_of(next + size.panels) - start_of(next)) * depth_;
    const int64_t piece =
        output.fused ? round_up(ceil_div(kFusedOutputs, block.channels), kLeastRows) : size.rows;
    for (int64_t row = top; row < bottom; row += block.rows) {
      block.rows = bottom - row < piece + kRowUnit ? bottom - row : piece;
      block.x = static_cast<const float*>(x) + row * depth_;
      block.y_offset = row * channels_;
      block.next_weights =
          &weights_[start_of(next) * depth_ + next_size * (row - top) / (bottom - top)];
      block.next_weights_size = across > 1 ? next_size * block.rows / (bottom - top) : 0;
      path_.pointwise(block);
      if (!output.fused) continue;
      output.fused->finish_in_place(
          {block.y_offset, {channels_, nullptr}, block.rows, block.first_channel, block.channels});
    }
  };
  run_tasks(parallel_for, ceil_div(pixels, size.rows) * across, std::cref(task));
}

}  // namespace ckconv::cpu
