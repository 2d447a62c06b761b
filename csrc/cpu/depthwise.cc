#include "cpu/depthwise.h"

#include <algorithm>

#include "cpu/layout.h"
#include "cpu/window_runs.h"

namespace ckconv::cpu {

Depthwise::Depthwise(const ConvProblem& problem, const void* weights)
    : path_(chosen_path()),
      problem_(problem),
      padded_channels_(round_up(problem.out_channels, path_.lanes)),
      weights_(aligned_zeros(volume(problem.window.filter) * padded_channels_)) {
  const int64_t taps = volume(problem.window.filter);
  transpose(path_, {problem.dtype, weights, taps}, problem.out_channels, taps,
            {DType::f32, weights_.get(), padded_channels_});
  if (const int64_t multiplier = problem.out_channels / problem.groups; multiplier > 1) {
    for (int64_t channel = 0; channel < padded_channels_; ++channel) {
      sources_.push_back(int32_t(std::min(channel / multiplier, problem.in_channels - 1)));
    }
  }
}

void Depthwise::run(const Geometry& geometry, const void* x, const Output& output,
                    const ParallelFor& parallel_for) const {
  const DepthwiseFilter filter{
      .weights = weights_.get(),
      .padded_channels = padded_channels_,
      .sources = sources_.empty() ? nullptr : sources_.data(),
  };
  const auto kernel = [&](const WindowRun& pixels) { path_.depthwise(pixels, filter, output); };
  for_each_window_run(problem_.window, geometry, problem_.dtype, problem_.in_channels,
                      problem_.out_channels, x, parallel_for, std::cref(kernel));
}

}  // namespace ckconv::cpu
