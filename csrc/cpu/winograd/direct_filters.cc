#include "cpu/winograd/direct_filters.h"

#include <algorithm>
#include <cmath>

namespace ckconv::cpu {
namespace {

ConvProblem narrowed(ConvProblem problem, const FilterLists& filters) {
  size_t longest = 0;
  for (const auto& list : filters) longest = std::max(longest, list.size());
  problem.out_channels = problem.groups * int64_t(longest);
  problem.epilogue = {};
  return problem;
}

ReadWeights reader_of(const Panels& weights, const FilterLists& filters) {
  return [&](const WeightBlock& block, float* to, int64_t stride) {
    const std::vector<int64_t>& list = filters[block.group];
    for (int64_t i = 0; i < block.columns; ++i) {
      const bool is_listed = block.column + i < std::ssize(list);
      const int64_t filter = is_listed ? list[block.column + i] : 0;
      const int64_t lane = filter % chosen_path().panel_width;
      for (int64_t row = 0; row < block.rows; ++row) {
        to[row * stride + i] =
            is_listed ? weights.at(block.group, filter - lane, block.row + row)[lane] : 0;
      }
    }
  };
}

}  // namespace

DirectFilters::DirectFilters(const ConvProblem& problem, const Panels& weights, FilterLists filters,
                             const ParallelFor& parallel_for)
    : filters_(std::move(filters)),
      problem_(narrowed(problem, filters_)),
      weights_(problem_, reader_of(weights, filters_), parallel_for),
      direct_(problem_, weights_) {}

DirectFilters::Sums DirectFilters::sum(const Geometry& geometry, const void* x,
                                       const ParallelFor& parallel_for) const {
  Sums sums(*this, geometry.batch * volume(geometry.out));
  const Output output{.dtype = DType::f32,
                      .y = sums.floats_.get(),
                      .residual = nullptr,
                      .bias = nullptr,
                      .clamp_min = problem_.epilogue.clamp_min,
                      .clamp_max = problem_.epilogue.clamp_max,
                      .fused = nullptr};
  direct_.run(geometry, x, output, Placement::dense(geometry.out, problem_.out_channels),
              parallel_for);
  return sums;
}

DirectFilters::Sums::Sums(const DirectFilters& owner, int64_t pixels)
    : owner_(owner), floats_(aligned_floats(pixels * owner.problem_.out_channels)) {}

void DirectFilters::Sums::replace(int64_t pixel, int64_t group, int64_t column, int64_t columns,
                                  float* row) const {
  const std::vector<int64_t>& list = owner_.filters_[group];
  const float* sums =
      &floats_[pixel * owner_.problem_.out_channels + group * owner_.weights_.columns()];
  for (auto filter = std::ranges::lower_bound(list, column);
       filter != list.end() && *filter < column + columns; ++filter) {
    row[*filter - column] = sums[filter - list.begin()];
  }
}

}  // namespace ckconv::cpu
