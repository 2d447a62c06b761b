#include "cpu/conv/panels.h"

namespace ckconv::cpu {
namespace {

// Fewer weights than this are packed before another thread has woken.
constexpr int64_t kFewWeights = 1 << 16;
constexpr int64_t kTaskRows = 256;

}  // namespace

Panels::Panels(int64_t groups, int64_t depth, int64_t group_columns)
    : panel_width_(chosen_path().panel_width),
      depth_(depth),
      columns_(group_columns),
      padded_columns_(round_up(group_columns, chosen_path().lanes)),
      floats_(aligned_floats(groups * depth * padded_columns_)) {}

Panels::Panels(const ConvProblem& problem, const ReadWeights& read_weights,
               const ParallelFor& parallel_for)
    : Panels(problem.groups, problem.filter_size(), problem.out_channels / problem.groups) {
  const int64_t group_tasks = ceil_div(depth_, kTaskRows);
  const auto pack = [&](int64_t task) {
    const int64_t group = task / group_tasks, row = task % group_tasks * kTaskRows;
    const int64_t rows = std::min(kTaskRows, depth_ - row);
    for (int64_t column = 0; column < columns_; column += panel_width_) {
      const int64_t width = std::min(panel_width_, columns_ - column);
      float* to = at(group, column, row);
      if (width < stride(column)) std::fill_n(to, rows * stride(column), 0.0f);
      read_weights({group, row, rows, column, width}, to, stride(column));
    }
  };
  if (problem.out_channels * depth_ < kFewWeights) {
    serial_for(problem.groups * group_tasks, pack);
  } else {
    parallel_for(problem.groups * group_tasks, pack);
  }
}

}  // namespace ckconv::cpu
