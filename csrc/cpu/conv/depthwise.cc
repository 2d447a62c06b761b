#include "cpu/conv/depthwise.h"

#include <algorithm>

#include "cpu/conv/fused_epilogue.h"
#include "cpu/support/tasks.h"
#include "cpu/support/window_runs.h"

namespace ckconv::cpu {

std::vector<int32_t> source_channels(const ConvProblem& problem) {
  const int64_t multiplier = problem.out_channels / problem.groups;
  std::vector<int32_t> sources(multiplier > 1 ? round_up(problem.out_channels, kMaxLanes) : 0);
  for (int64_t channel = 0; channel < std::ssize(sources); ++channel) {
    sources[channel] = int32_t(std::min(channel / multiplier, problem.in_channels - 1));
  }
  return sources;
}

Depthwise::Depthwise(const ConvProblem& problem, const ReadWeights& read_weights)
    : path_(chosen_path()),
      problem_(problem),
      channels_(std::max(problem.in_channels, problem.out_channels)),
      padded_channels_(round_up(channels_, path_.lanes)),
      weights_(aligned_zeros(volume(problem.window.filter) * padded_channels_)),
      sources_(source_channels(problem)) {
  read_weights({0, 0, volume(problem.window.filter), 0, channels_}, weights_.get(),
               padded_channels_);
}

void Depthwise::run(const Geometry& geometry, const void* x, const Output& output,
                    const Placement& placement, const ParallelFor& parallel_for) const {
  const DepthwiseFilter filter{
      .weights = weights_.get(),
      .padded_channels = padded_channels_,
      .sources = sources_.empty() ? nullptr : sources_.data(),
  };
  const auto kernel = [&](const WindowRun& pixels) {
    if (output.fused || problem_.in_channels > problem_.out_channels) {
      return run_in_pieces(pixels, filter, output);
    }
    path_.depthwise(pixels, filter, output);
  };
  for_each_window_run(problem_.window, geometry, problem_.dtype, problem_.in_channels, channels_, x,
                      placement, parallel_for, std::cref(kernel));
}

// For sums that pass through the cache: to be added up by group, or for an expression.
void Depthwise::run_in_pieces(WindowRun run, const DepthwiseFilter& filter,
                              const Output& output) const {
  constexpr int64_t kPieceSums = 4096, kTilePixels = 4;
  const int64_t piece = round_up(ceil_div(kPieceSums, channels_), kTilePixels);
  const int64_t outputs = problem_.out_channels, group_size = channels_ / outputs;
  float* sums = thread_scratch(piece * channels_);
  for (int64_t left = run.pixels; left > 0; left -= piece) {
    run.pixels = std::min(left, piece);
    path_.depthwise_sums(run, filter, problem_.dtype, sums);
    if (group_size > 1) path_.join_groups(sums, run.pixels * outputs, group_size);
    if (output.fused) {
      output.fused->finish({DType::f32, sums, {outputs, nullptr}, false},
                           {run.y_offset, {run.y_stride, nullptr}, run.pixels, 0, outputs});
    } else {
      path_.finish_pixels(sums, run.pixels, outputs, output, run.y_offset, run.y_stride);
    }
    run.x = element(run.x, problem_.dtype, run.pixels * run.pixel_stride);
    run.y_offset += run.pixels * run.y_stride;
  }
}

}  // namespace ckconv::cpu
