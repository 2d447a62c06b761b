// The weights of a dense or grouped convolution, as fp32 panels one register tile wide.
#pragma once

#include <algorithm>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

// [group][panel][depth][the panel's width, rounded up to whole vectors]
class Panels {
 public:
  // Leaves them unwritten.
  Panels(int64_t groups, int64_t depth, int64_t group_columns);
  Panels(const ConvProblem& problem, const ReadWeights& read_weights,
         const ParallelFor& parallel_for);

  // The output channels of a group.
  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return padded_columns_; }

  // These take a panel's first column.
  int64_t stride(int64_t column) const { return std::min(panel_width_, padded_columns_ - column); }
  float* at(int64_t group, int64_t column, int64_t row) const {
    return &floats_[(group * padded_columns_ + column) * depth_ + row * stride(column)];
  }

 private:
  int64_t panel_width_;
  int64_t depth_;
  int64_t columns_;
  int64_t padded_columns_;
  AlignedFloats floats_;
};

}  // namespace ckconv::cpu
