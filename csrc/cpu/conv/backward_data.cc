#include <algorithm>
#include <array>
#include <vector>

#include "cpu/conv/packed_kernel.h"
#include "cpu/conv/phases.h"
#include "cpu/kernels.h"
#include "cpu/ops/layout.h"
#include "cpu/support/lines.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

// The forward convolution that one phase is.
ConvProblem phase_problem(ConvProblem problem, const Phase& phase) {
  std::swap(problem.in_channels, problem.out_channels);
  problem.window = phase.window();
  return problem;
}

std::vector<PackedKernel> pack_dense(const ConvProblem& problem, const std::vector<Phase>& phases,
                                     const void* weights, const ParallelFor& parallel_for) {
  const VectorPath& path = chosen_path();
  const int64_t filters = problem.out_channels / problem.groups, size = problem.filter_size();
  const int64_t channels = problem.in_channels / problem.groups;
  std::vector<PackedKernel> kernels;
  for (const Phase& phase : phases) {
    // A row is one filter's channels at one tap, which is how they are stored.
    const auto read = [&](const WeightBlock& block, float* to, int64_t stride) {
      for (int64_t done = 0, rows = 0; done < block.rows; done += rows) {
        const int64_t tap = (block.row + done) / filters, filter = (block.row + done) % filters;
        const int64_t first = (block.group * filters + filter) * size +
                              phase.forward_tap(tap) * channels + block.column;
        rows = std::min(filters - filter, block.rows - done);
        path.widen_rows(problem.dtype, element(weights, problem.dtype, first), size, rows,
                        block.columns, to + done * stride, stride);
      }
    };
    const ConvProblem forward = phase_problem(problem, phase);
    if (SlidingConv::suits(forward)) {
      kernels.emplace_back(SlidingConv(forward, read));
    } else {
      kernels.emplace_back(DenseConv(forward, read, parallel_for));
    }
  }
  return kernels;
}

std::vector<PackedKernel> pack_depthwise(const ConvProblem& problem,
                                         const std::vector<Phase>& phases, const void* weights) {
  const int64_t taps = volume(problem.window.filter), channels = problem.out_channels;
  const AlignedFloats by_tap = aligned_floats(taps * channels);
  transpose(chosen_path(), {problem.dtype, weights, taps}, channels, taps,
            {DType::f32, by_tap.get(), channels});
  std::vector<PackedKernel> kernels;
  for (const Phase& phase : phases) {
    const auto read = [&](const WeightBlock& block, float* to, int64_t stride) {
      for (int64_t row = 0; row < block.rows; ++row) {
        std::copy_n(&by_tap[phase.forward_tap(block.row + row) * channels + block.column],
                    block.columns, to + row * stride);
      }
    };
    const ConvProblem forward = phase_problem(problem, phase);
    if (SlidingConv::suits(forward)) {
      kernels.emplace_back(SlidingConv(forward, read));
    } else {
      kernels.emplace_back(Depthwise(forward, read));
    }
  }
  return kernels;
}

// Gives the pixels of the phases that have no taps a sum of zero.
void fill_unreached(const ConvProblem& problem, const std::vector<Phase>& phases,
                    const Geometry& geometry, const Output& output,
                    const ParallelFor& parallel_for) {
  // Along each axis, whether a tap reaches each pixel of the first stride.
  std::array<std::vector<bool>, 3> reached;
  bool any_left = false;
  for (int axis = 0; axis < 3; ++axis) {
    reached[axis].resize(std::min(problem.window.strides[axis], geometry.in[axis]));
    for (const Phase& phase : phases) {
      const int64_t first = phase.first_pixel(geometry)[axis];
      if (first < geometry.in[axis]) reached[axis][first] = true;
    }
    any_left |= std::ranges::count(reached[axis], false) > 0;
  }
  if (!any_left) return;

  const VectorPath& path = chosen_path();
  const auto is_reached = [&](int axis, int64_t position) -> bool {
    return reached[axis][position % problem.window.strides[axis]];
  };
  const int64_t channels = problem.in_channels, pixels = geometry.batch * volume(geometry.in);
  run_ranges(parallel_for, pixels, channels, [&](int64_t first, int64_t end) {
    for_each_line(geometry.in, first, end, [&](const Line& line) {
      const bool line_is_reached = is_reached(0, line.d) && is_reached(1, line.h);
      for (int64_t w = line.begin; w < line.end; ++w) {
        if (line_is_reached && is_reached(2, w)) continue;
        const int64_t offset = (line.start + w) * channels;
        if (output.fused) {
          constexpr float kZero = 0;
          output.fused->finish({DType::f32, &kZero, {}, true}, {offset, {}, 1, 0, channels});
        } else {
          path.finish_zeros(output, offset, channels);
        }
      }
    });
  });
}

}  // namespace

struct BackwardData::Packed {
  ConvProblem problem;
  std::vector<Phase> phases;
  std::vector<PackedKernel> kernels;  // One for each phase.
};

BackwardData::BackwardData(const ConvProblem& problem, const void* weights,
                           const ParallelFor& parallel_for) {
  const std::vector<Phase> phases = Phase::all_of(problem.window);
  packed_.reset(new Packed{problem, phases,
                           is_depthwise(problem)
                               ? pack_depthwise(problem, phases, weights)
                               : pack_dense(problem, phases, weights, parallel_for)});
}

BackwardData::~BackwardData() = default;

void BackwardData::run(const Geometry& geometry, const void* dy, const EpilogueInputs& inputs,
                       void* dx, const ParallelFor& parallel_for) const {
  if (geometry.batch == 0) return;
  const auto& [problem, phases, kernels] = *packed_;
  std::optional<FusedEpilogue> fused;
  const Output output = output_of(problem, inputs, dx, fused);
  fill_unreached(problem, phases, geometry, output, parallel_for);
  for (size_t index = 0; index < phases.size(); ++index) {
    const Geometry sizes = phases[index].geometry(geometry);
    if (volume(sizes.out) == 0) continue;
    const Placement placement = phases[index].placement(geometry, problem.in_channels);
    std::visit([&](const auto& kernel) { kernel.run(sizes, dy, output, placement, parallel_for); },
               kernels[index]);
  }
}

}  // namespace ckconv::cpu
