// An fp32 convolution of one tap over every pixel, or a matrix product: it needs no patches.
#pragma once

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

class Pointwise {
 public:
  static bool suits(const ConvProblem& problem);

  Pointwise(const ConvProblem& problem, const ReadWeights& read_weights,
            const ParallelFor& parallel_for);

  // The output is dense.
  void run(const Geometry& geometry, const void* x, const Output& output, const Placement&,
           const ParallelFor& parallel_for) const;

 private:
  struct Extent {
    int64_t rows;
    int64_t panels;
  };

  Extent task_size(int64_t pixels) const;
  // The last panel takes all that is left.
  int64_t start_of(int64_t panel) const {
    return panel < panels_ ? panel * path_.panel_width : channels_;
  }

  const VectorPath& path_;
  int64_t depth_;
  int64_t channels_;
  int64_t panels_;
  AlignedFloats weights_;  // As a PointwiseBlock has them.
};

}  // namespace ckconv::cpu
